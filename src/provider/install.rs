//! Finds an agent's binary, and installs a tested release into the user's data folder.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use semver::Version;
use serde_json::json;
use tokio::process::Command;

use super::{Package, Provider};
use crate::{
    config::{Environment, Variables, allowlist, files, program::output},
    model::{Code, Error, Result},
};

const INSTALL_LIMIT: Duration = Duration::from_secs(15 * 60);
const VERSION_LIMIT: Duration = Duration::from_secs(30);

/// The user's own binary wins, unless it is too old and ours is installed.
pub async fn locate(provider: &dyn Provider, configured: &str, env: &Environment) -> Result<PathBuf> {
    let own = match configured.contains('/') {
        true => Some(PathBuf::from(configured)).filter(|path| files::is_program(path)),
        false => env.find_program(configured),
    };
    let is_default = configured == provider.id() && provider.is_built_in();
    let ours = (is_default && root(provider, env).exists()).then(|| {
        let mut binaries =
            provider.packages(&env.vars).into_iter().map(|package| binary(provider, package, env));
        binaries.find(|path| files::is_program(path))
    });
    match (own, ours.flatten()) {
        (Some(own), Some(ours)) if !is_supported(provider, &own, env).await => Ok(ours),
        (Some(path), _) | (None, Some(path)) => Ok(path),
        (None, None) if is_default => Err(Error::new(
            Code::ProviderMissing,
            format!("{} is not installed: there is no `{configured}` on PATH.", provider.name()),
            format!("Run `agentproxy providers install {}`, or add --install.", provider.id()),
        )),
        (None, None) => Err(Error::new(
            Code::ProviderMissing,
            format!("The configured {} binary `{configured}` is not a program.", provider.name()),
            match provider.is_built_in() {
                true => {
                    format!("Correct `providers.{}.binary`, or remove it to use the default.", provider.id())
                }
                false => format!("Install it, or correct `{}` in `acpAgents`.", provider.id()),
            },
        )),
    }
}

pub async fn is_supported(provider: &dyn Provider, binary: &Path, env: &Environment) -> bool {
    let version = version(provider, binary, &allowlist::select(&env.vars, [])).await;
    version.is_ok_and(|version| provider.require_supported(&version).is_ok())
}

pub async fn version(provider: &dyn Provider, binary: &Path, env: &Variables) -> Result<Version> {
    if let Some(version) = provider.version_on_disk(binary) {
        return Ok(version);
    }
    let mut command = Command::new(binary);
    command.arg("--version").env_clear().envs(env).current_dir("/");
    let failed = |problem: &str| {
        let message = format!("`{} --version` {problem}", binary.display());
        Error::new(Code::ProviderMissing, message, format!("Reinstall {}.", provider.name()))
    };
    let printed = output(command, Stdio::null(), VERSION_LIMIT).await.map_err(|problem| failed(&problem))?;
    let mut versions = printed.split_whitespace().map(|word| Version::parse(word.trim_start_matches('v')));
    versions.find_map(Result::ok).ok_or_else(|| failed("printed no version."))
}

/// Running the binary can cost a second, and npm leaves a manifest a few folders above it.
pub(super) fn version_in_manifest(binary: &Path, packages: &[Package]) -> Option<Version> {
    #[derive(serde::Deserialize)]
    struct Manifest {
        name: String,
        version: String,
    }
    binary.canonicalize().ok()?.ancestors().skip(2).take(2).find_map(|folder| {
        let Manifest { name, version } =
            serde_json::from_slice(&std::fs::read(folder.join("package.json")).ok()?).ok()?;
        Version::parse(&version).ok().filter(|_| packages.iter().any(|package| package.name == name))
    })
}

pub fn binary(provider: &dyn Provider, package: Package, env: &Environment) -> PathBuf {
    root(provider, env).join(package.version).join("node_modules/.bin").join(package.command)
}

fn root(provider: &dyn Provider, env: &Environment) -> PathBuf {
    env.data_dir().join("agents").join(provider.id())
}

/// Installs the tested release of this major version, or the best one.
pub async fn tested(
    provider: &dyn Provider,
    major: Option<u32>,
    env: &Environment,
    progress: impl Fn(&str),
) -> Result<(Package, PathBuf)> {
    let packages = provider.packages(&env.vars);
    if !provider.is_built_in() {
        let message =
            format!("{} is declared in the config, so agentproxy cannot install it.", provider.name());
        return Err(Error::new(Code::Unsupported, message, "Install it as its makers say."));
    }
    let is_wanted =
        |package: &&Package| major.is_none_or(|major| package.version.starts_with(&format!("{major}.")));
    let package = *packages.iter().find(is_wanted).ok_or_else(|| {
        let next =
            Error::choices("", packages.iter().filter_map(|package| package.version.split('.').next()));
        Error::new(
            Code::Usage,
            format!("No tested release of {} has that major version.", provider.name()),
            next,
        )
    })?;
    if !files::is_program(&binary(provider, package, env)) {
        progress(&format!("Installing {}@{} with npm…", package.name, package.version));
    }
    Ok((package, install(provider, package, env).await?))
}

/// Installs into a temporary folder and renames it, so a failure leaves nothing half done.
async fn install(provider: &dyn Provider, package: Package, env: &Environment) -> Result<PathBuf> {
    let spec = format!("{}@{}", package.name, package.version);
    let failed = |problem: &str, next| {
        Error::new(Code::InstallFailed, format!("Cannot install {spec}: {problem}"), next)
    };
    let (root, binary) = (root(provider, env), binary(provider, package, env));
    let npm =
        env.find_program("npm").ok_or_else(|| failed("there is no `npm` on PATH.", "Install Node.js."))?;
    let _only_installer = files::lock(&root.with_extension("lock")).await?;
    if files::is_program(&binary) {
        return Ok(binary);
    }
    files::create_private_dir(&root)?;
    let staging = tempfile::Builder::new().prefix(".installing-").tempdir_in(&root)?;
    // The package's own install script picks the build for this machine.
    let manifest =
        json!({ "dependencies": { package.name: package.version }, "allowScripts": { package.name: true } });
    fs_err::write(staging.path().join("package.json"), manifest.to_string())?;
    let npm_env =
        allowlist::select(&env.vars, ["npm_config_*", "NPM_CONFIG_*", "NPM_TOKEN", "NODE_AUTH_TOKEN"]);
    let mut command = Command::new(npm);
    command.args([
        "install",
        "--no-audit",
        "--no-fund",
        "--loglevel=error",
        "--ignore-scripts=false",
        "--prefix",
    ]);
    command.arg(staging.path()).current_dir(staging.path()).env_clear().envs(npm_env);
    let installed = output(command, Stdio::null(), INSTALL_LIMIT).await;
    installed.map_err(|problem| failed(&format!("npm {problem}"), "Check npm's access to its registry."))?;
    let folder = root.join(package.version);
    if folder.exists() {
        fs_err::remove_dir_all(&folder)?;
    }
    fs_err::rename(staging.path(), folder)?;
    Ok(binary)
}
