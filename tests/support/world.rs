//! A throwaway user: an empty home, a git repository, one pinned agent and the scripted model.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Agent, Finished, Model, Running, agents::which, eventually};

pub const AGENTPROXY: &str = env!("CARGO_BIN_EXE_agentproxy");
pub const BASE_URL: &str = "AGENTPROXY_OPENCODE_RUNTIME_BASE_URL";

pub struct World {
    pub agent: Agent,
    pub model: Model,
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The whole environment of every command.
    pub vars: BTreeMap<String, String>,
    /// The made-up key in the agent's config.
    pub api_key: String,
    _folder: TempDir,
}

/// Without 4 or 5, since OpenCode 1 retries an error whose message holds a number like 429 or 503.
pub fn random_text() -> String {
    uuid::Uuid::new_v4().simple().to_string().replace('4', "g").replace('5', "h")
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().expect("a parent")).expect("create the folder");
    fs::write(path, content).expect("write the file");
}

impl World {
    pub fn new(agent: Agent) -> Self {
        let folder = tempfile::Builder::new().prefix("apx").tempdir_in("/tmp").expect("a temporary folder");
        let root = folder.path().canonicalize().expect("its real path");
        let [home, workspace, bin, tmp] = ["home", "project", "bin", "tmp"].map(|name| root.join(name));
        [&home, &bin, &tmp].into_iter().for_each(|dir| fs::create_dir(dir).expect("create a folder"));
        symlink(agent.binary(), bin.join("opencode")).expect("link the agent");
        symlink(which("git"), bin.join("git")).expect("link git");
        let vars = [
            ("HOME", home.display().to_string()),
            ("TMPDIR", tmp.display().to_string()),
            ("PATH", format!("{}:/usr/bin:/bin", bin.display())),
            ("LANG", "C.UTF-8".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1".into()),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1".into()),
            ("OPENCODE_DISABLE_FREE_MODELS", "1".into()),
            ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1".into()),
            ("npm_config_offline", "true".into()),
        ];
        let vars = vars.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let world = Self {
            agent,
            model: Model::start(),
            root,
            home,
            workspace,
            vars,
            api_key: random_text(),
            _folder: folder,
        };
        world.configure_agent(json!({}));
        world.create_repository(&world.workspace);
        world
    }

    /// Loading its catalog of hosted models is nearly half of OpenCode's start, and the scripted one is not in it.
    pub fn without_catalog(mut self) -> Self {
        let catalog = self.root.join("catalog.json");
        write(&catalog, "{}");
        self.set("OPENCODE_MODELS_PATH", &catalog.to_string_lossy());
        self
    }

    pub fn create_repository(&self, dir: &Path) {
        write(dir.join("notes.txt"), "one\n");
        self.git(dir, &["init", "-q"]);
        self.commit(dir);
    }

    pub fn commit(&self, dir: &Path) {
        self.git(dir, &["add", "."]);
        self.git(
            dir,
            &["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Start"],
        );
    }

    pub fn git(&self, dir: &Path, args: &[&str]) -> Finished {
        Running::start(self.program("git", args).current_dir(dir)).finish().exits(0)
    }

    pub fn agent_config_path(&self) -> PathBuf {
        self.home.join(".config/opencode/opencode.json")
    }

    pub fn provider_config(&self, url: &str) -> Value {
        let priced = json!({ "cost": { "input": 3, "output": 15 }, "limit": { "context": 100_000_000, "output": 8000 } });
        let options = json!({ "baseURL": url, "apiKey": self.api_key });
        json!({ "scripted": { "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "main": priced, "other": priced } } })
    }

    /// The user's own OpenCode config: the scripted model alone, with `extra` on top.
    pub fn configure_agent(&self, extra: Value) {
        let mut config = json!({ "model": "scripted/main", "enabled_providers": ["scripted"], "provider": self.provider_config(&self.model.url) });
        extra.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
        write(self.agent_config_path(), config.to_string());
    }

    /// The user's own agentproxy config.
    pub fn configure(&self, config: Value) {
        write(self.home.join(".config/agentproxy/config.json"), config.to_string());
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.vars.insert(name.into(), value.into());
    }

    /// The text of a file in the workspace.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.workspace.join(file)).expect("read the file")
    }

    pub fn has(&self, file: &str) -> bool {
        self.workspace.join(file).exists()
    }

    pub fn index_path(&self) -> PathBuf {
        self.home.join(".local/share/agentproxy/agentproxy.sqlite3")
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(&self.vars).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(AGENTPROXY, args)
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }

    #[track_caller]
    pub fn run_in(&self, dir: &Path, args: &[&str]) -> Finished {
        Running::start(self.command(args).current_dir(dir)).finish()
    }

    #[track_caller]
    pub fn pipe(&self, input: impl AsRef<[u8]>, args: &[&str]) -> Finished {
        let mut running = Running::start(self.command(args).stdin(Stdio::piped()));
        // A refusal can come before all of the input is read.
        let _ = running.stdin.take().expect("piped").write_all(input.as_ref());
        running.finish()
    }

    /// The object that a command prints with `--json`, which must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).exits(0).json()
    }

    /// Checks that the exit code, `ok`, the error's code and the stored status all agree.
    #[track_caller]
    pub fn ends(&self, finished: Finished, exit: i32, status: &str, code: Option<&str>) -> Value {
        let result = finished.exits(exit).json();
        assert_eq!(
            (&result["ok"], &result["status"], &result["error"]["code"]),
            (&json!(exit == 0), &json!(status), &json!(code)),
            "{result}"
        );
        if let Some(id) = result["sessionId"].as_str() {
            assert_eq!(self.json(&["sessions", "show", id])["session"]["status"], status);
        }
        result
    }

    #[track_caller]
    pub fn completes(&self, finished: Finished) -> Value {
        self.ends(finished, 0, "completed", None)
    }

    #[track_caller]
    pub fn fails(&self, finished: Finished, exit: i32, code: &str) -> Value {
        self.ends(finished, exit, "failed", Some(code))
    }

    pub fn runtimes(&self) -> Vec<Value> {
        self.json(&["runtime", "list"])["runtimes"].as_array().cloned().unwrap_or_default()
    }

    /// The process id that a tool writes to this file in the workspace.
    pub fn pid_in(&self, file: &str) -> u32 {
        let read = || fs::read_to_string(self.workspace.join(file)).ok()?.strip_suffix('\n')?.parse().ok();
        eventually("the tool starts", || read().is_some());
        read().expect("just read")
    }

    /// Every byte that agentproxy has stored.
    pub fn stored(&self) -> String {
        let files = walkdir::WalkDir::new(self.home.join(".local/share/agentproxy")).into_iter().flatten();
        files
            .filter_map(|file| fs::read(file.path()).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.command(&["runtime", "stop", "--all"]).current_dir(&self.root).output();
    }
}
