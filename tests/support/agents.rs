//! The pinned agents, installed from npm under `target/` on first use.

use std::{fs, path::PathBuf, process::Command};

#[derive(Clone, Copy, PartialEq)]
pub struct Agent {
    pub package: &'static str,
    pub version: &'static str,
}

impl Agent {
    pub const V1: Self = Self { package: "opencode-ai", version: "1.19.5" };
    pub const V2: Self = Self { package: "@opencode/cli", version: "2.2.5" };
    pub const OLDEST: Self = Self { package: "opencode-ai", version: "1.18.33" };
    pub const TOO_OLD: Self = Self { package: "opencode-ai", version: "1.18.3" };

    pub fn binary(self) -> PathBuf {
        let folder = root().join(format!("opencode-{}", self.version));
        fs::create_dir_all(&folder).expect("create the agent's folder");
        let lock = fs::File::create(folder.join("lock")).expect("create the lock");
        lock.lock().expect("lock");
        if !folder.join("installed").exists() {
            let (package, version) = (self.package, self.version);
            eprintln!("Installing {package}@{version} under target/");
            let manifest = serde_json::json!({ "dependencies": { package: version } });
            fs::write(folder.join("package.json"), manifest.to_string()).expect("write the manifest");
            let mut npm = Command::new("npm");
            npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--cache"]).arg(npm_cache());
            succeed(npm.current_dir(&folder));
            // The install script starts the agent, so it runs apart from npm, which needs this machine's variables.
            let mut script = Command::new(which("node"));
            script.arg("postinstall.mjs").current_dir(folder.join("node_modules").join(package));
            succeed(script.env_clear().env("PATH", "/usr/bin:/bin:/usr/sbin").env("HOME", &folder));
            fs::write(folder.join("installed"), "").expect("mark as installed");
        }
        folder.join("node_modules/.bin/opencode")
    }
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?} needs Node.js: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn root() -> PathBuf {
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
