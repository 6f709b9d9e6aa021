//! Codex, through its app-server.

mod asides;
mod history;
pub mod hook;
mod requests;
mod turn;

use std::{
    env::consts::{ARCH, OS},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};

use self::{hook::Hook, turn::Turn};
use super::{
    Capability::*,
    Launch, Package, Start, failure,
    piped::{Dialect, Layout, Loose, Pipe, Piped, Project, Protocol, folder},
};
use crate::{
    config::files,
    model::{Result, Usage},
};

const HARMLESS: &[&str] = &[
    "model",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "personality",
    "project_doc_max_bytes",
    "developer_instructions",
];

pub static CODEX: Piped = Piped {
    id: "codex",
    name: "Codex",
    capabilities: &[Run, Resume, Chat, Attachments, Agents, Guard, Reasons, Questions, Plans, History],
    package: Some(Package { name: "@openai/codex", version: "0.177.4", command: "codex" }),
    login: "codex login",
    resume: "resume",
    layout: Layout {
        variables: &["CODEX_* OPENAI_* AZURE_OPENAI_API_KEY AWS_BEARER_TOKEN_BEDROCK AWS_REGION"],
        path_variables: &["CODEX_HOME"],
        home: |env| folder(env, "CODEX_HOME", ".codex"),
        settings: &["config.toml"],
        logins: &["auth.json", ".credentials.json"],
        project: &[
            Project::Settings(".codex/config.toml", HARMLESS),
            Project::Settings(".codex/hooks.json", &[]),
            Project::Text("AGENTS.md AGENTS.override.md .agents/skills .codex/skills"),
            // They are programs, and a rule that names no decision allows.
            Project::Code(".codex/rules"),
            Project::Code(".codex/agents"),
        ],
        rules: &["sandbox_mode", "approval_policy", ".codex/rules/"],
        ..Layout::NONE
    },
    protocol: &AppServer,
    records: Some(&history::Rollouts),
};

struct AppServer;

#[async_trait]
impl Protocol for AppServer {
    fn launch(&self, start: Start) -> Result<Launch> {
        let mut args = Vec::new();
        if start.is_guarded {
            let command = json!(hook::command(start)?);
            let handler =
                format!(r#"{{type="command",onFailure="block",timeout=31536000,command={command}}}"#);
            let hook = format!(r#"hooks.PreToolUse=[{{matcher="Bash",hooks=[{handler}]}}]"#);
            // What is typed into an open terminal reaches no hook.
            args = ["-c", &hook, "--disable", "unified_exec_tty"].map(String::from).into();
        }
        args.push("app-server".into());
        Ok(Launch { program: behind_launcher(start.binary), args, env: start.env.clone(), creates: None })
    }

    async fn greet(&self, pipe: &mut Pipe, start: Start<'_>) -> Result<Box<dyn Dialect>> {
        let client = json!({ "name": "agentproxy", "version": env!("CARGO_PKG_VERSION") });
        pipe.call("initialize", json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }))
            .await?;
        pipe.notify("initialized", json!({}));
        if !start.is_guarded {
            return Ok(Box::new(Turn::new(None, json!({}))));
        }
        // A hook is inactive until it is trusted, which this does for one thread and writes nowhere.
        let (listed, command) = (pipe.call("hooks/list", json!({})).await?, hook::command(start)?);
        let found = &listed["data"][0];
        if let Some(error) = found["errors"].items().first() {
            return Err(files::invalid("Codex", error["message"].text(), "Correct its config."));
        }
        let ours =
            found["hooks"].items().iter().find(|hook| hook["command"] == command && hook["enabled"] == true);
        let ours = ours
            .ok_or_else(|| failure::unguarded("Codex has hooks turned off", "Turn them on in its config"))?;
        let trust = json!({ "hooks.state": { ours["key"].text(): { "trusted_hash": ours["currentHash"] } } });
        Ok(Box::new(Turn::new(Some(Hook::listen(start.socket, pipe)?), trust)))
    }
}

/// npm's `codex` starts Node.js only to find this program, which takes a fifth of a short turn.
fn behind_launcher(binary: &Path) -> Option<PathBuf> {
    let launcher = binary.canonicalize().ok().filter(|path| path.ends_with("@openai/codex/bin/codex.js"))?;
    let (system, target) =
        if OS == "macos" { ("darwin", "apple-darwin") } else { (OS, "unknown-linux-musl") };
    let processor = if ARCH == "aarch64" { "arm64" } else { "x64" };
    let program = format!("node_modules/@openai/codex-{system}-{processor}/vendor/{ARCH}-{target}/bin/codex");
    // Where Node.js would look: inside the package, and then beside it.
    launcher
        .ancestors()
        .skip(2)
        .take(4)
        .map(|folder| folder.join(&program))
        .find(|path| files::is_program(path))
}

/// Its input includes what was cached, and its output includes reasoning.
fn usage(counts: &Value, keys: [&str; 4]) -> Usage {
    let [input, cached, output, reasoning] = keys.map(|key| counts[key].count());
    Usage {
        input_tokens: input.saturating_sub(cached),
        cache_read_tokens: cached,
        output_tokens: output.saturating_sub(reasoning),
        reasoning_tokens: reasoning,
        ..Usage::default()
    }
}
