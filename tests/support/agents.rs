//! The pinned agents, installed from npm under `target/` on first use.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command, sync::Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent {
    /// The provider, which is also its command.
    pub id: &'static str,
    pub package: &'static str,
    pub version: &'static str,
}

impl Agent {
    pub const V1: Self = Self { id: "opencode", package: "opencode-ai", version: "1.19.5" };
    pub const V2: Self = Self { id: "opencode", package: "@opencode/cli", version: "2.2.5" };
    pub const OLDEST: Self = Self { version: "1.18.33", ..Self::V1 };
    pub const TOO_OLD: Self = Self { version: "1.18.3", ..Self::V1 };
    pub const CLAUDE: Self = Self { id: "claude", package: "@anthropic-ai/claude-code", version: "2.1.358" };
    pub const CODEX: Self = Self { id: "codex", package: "@openai/codex", version: "0.177.4" };
    pub const GEMINI: Self = Self { id: "gemini", package: "@google/gemini-cli", version: "0.72.0" };
    pub const PI: Self = Self { id: "pi", package: "@earendil-works/pi-coding-agent", version: "1.11.0" };

    pub fn is_opencode(self) -> bool {
        self.id == Self::V1.id
    }

    /// The default model, and another. Where the agent knows prices, each costs $3 and $15 a million tokens.
    pub fn models(self) -> [&'static str; 2] {
        match self {
            Self::CLAUDE => ["claude-sonnet-4-6", "claude-sonnet-4-5"],
            Self::CODEX => ["main", "other"],
            Self::GEMINI => ["gemini-2.5-pro", "gemini-3.5-flash-lite"],
            _ => ["scripted/main", "scripted/other"],
        }
    }

    pub fn binary(self) -> PathBuf {
        let script = match self {
            Self::CLAUDE => Some("install.cjs"),
            _ => self.is_opencode().then_some("postinstall.mjs"),
        };
        install(self.id, self.package, &self.installed_version(), script)
    }

    /// With `NEWEST_AGENTS` set, the latest release takes the pinned one's place.
    pub fn installed_version(self) -> String {
        static NEWEST: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());
        if std::env::var_os("NEWEST_AGENTS").is_none() {
            return self.version.into();
        }
        let ask = || succeed(Command::new("npm").args(["view", self.package, "version"])).trim().into();
        NEWEST.lock().expect("npm has not failed").entry(self.package).or_insert_with(ask).clone()
    }
}

/// Pi needs a newer Node.js than Debian has.
pub fn node() -> PathBuf {
    let system = if cfg!(target_os = "macos") { "bin-darwin" } else { "linux" };
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    install("node", &format!("node-{system}-{architecture}"), "22.24.0", None)
}

/// Returns the path of the package's `command`.
pub fn install(command: &str, package: &str, version: &str, script: Option<&str>) -> PathBuf {
    let folder = root().join(format!("{command}-{version}"));
    fs::create_dir_all(&folder).expect("create the agent's folder");
    let lock = fs::File::create(folder.join("lock")).expect("create the lock");
    lock.lock().expect("lock");
    if !folder.join("installed").exists() {
        eprintln!("Installing {package}@{version} under target/");
        let manifest = serde_json::json!({ "dependencies": { package: version } });
        fs::write(folder.join("package.json"), manifest.to_string()).expect("write the manifest");
        let mut npm = Command::new("npm");
        npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--cache"]).arg(npm_cache());
        succeed(npm.current_dir(&folder));
        // The install script starts the agent, so it runs apart from npm, which needs this machine's variables.
        if let Some(script) = script {
            let mut node = Command::new(which("node"));
            node.arg(script).current_dir(folder.join("node_modules").join(package));
            succeed(node.env_clear().env("PATH", "/usr/bin:/bin:/usr/sbin").env("HOME", &folder));
        }
        fs::write(folder.join("installed"), "").expect("mark as installed");
    }
    folder.join("node_modules/.bin").join(command)
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?} needs Node.js: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).with_file_name("agents")
}

/// Holds every pinned package, so that the product's installer can be tested offline.
pub fn npm_cache() -> PathBuf {
    root().join("npm-cache")
}

pub fn which(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} must be on PATH"))
}
