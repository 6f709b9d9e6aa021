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
    /// With the agent as users run it.
    pub fn untuned(agent: Agent) -> Self {
        let folder = tempfile::Builder::new().prefix("apx").tempdir_in("/tmp").expect("a temporary folder");
        let root = folder.path().canonicalize().expect("its real path");
        let [home, workspace, bin, tmp] = ["home", "project", "bin", "tmp"].map(|name| root.join(name));
        [&home, &bin, &tmp].into_iter().for_each(|dir| fs::create_dir(dir).expect("create a folder"));
        symlink(agent.binary(), bin.join(agent.id)).expect("link the agent");
        symlink(which("git"), bin.join("git")).expect("link git");
        let vars = [
            ("HOME", home.display().to_string()),
            ("TMPDIR", tmp.display().to_string()),
            ("PATH", format!("{}:/usr/bin:/bin", bin.display())),
            ("LANG", "C.UTF-8".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("npm_config_offline", "true".into()),
        ];
        let vars = vars.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let mut world = Self {
            agent,
            model: Model::start(agent),
            root,
            home,
            workspace,
            vars,
            api_key: random_text(),
            _folder: folder,
        };
        world.use_model(&world.model.url.clone());
        world.create_repository(&world.workspace);
        world
    }

    /// With an agent that starts in as little processor time as it can, since that is most of what the tests take.
    pub fn new(agent: Agent) -> Self {
        let mut world = Self::untuned(agent);
        // OpenCode's catalog of hosted models is nearly half of its start, and the scripted one is not in it.
        let catalog = world.root.join("catalog.json");
        write(&catalog, "{}");
        world.set("OPENCODE_MODELS_PATH", &catalog.to_string_lossy());
        world.set("NODE_COMPILE_CACHE", &super::agents::root().join("node-cache").to_string_lossy());
        // Bun's optimising compiler and parallel collector do not pay off in so short a life.
        world.set("BUN_JSC_useDFGJIT", "0");
        world.set("BUN_JSC_numberOfGCMarkers", "1");
        world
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

    /// Whether the provider declares this capability.
    pub fn can(&self, capability: &str) -> bool {
        let providers = self.json(&["providers", "list"])["providers"].take();
        let own = providers.as_array().into_iter().flatten().find(|provider| provider["id"] == self.agent.id);
        own.and_then(|own| own["capabilities"].as_array())
            .expect("its capabilities")
            .contains(&capability.into())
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
