//! Pi, through its RPC mode.

mod history;
mod turn;

use std::path::Path;

use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::turn::{Turn, call};
use super::{
    Capability::*,
    Launch, Package, Start,
    patch::Edit,
    piped::{Dialect, Layout, Loose, Pipe, Piped, Project, Protocol, document, folder},
    tools::SHELL,
};
use crate::{
    config::{allowlist::MODEL_KEYS, files},
    model::{Change, Digest, Result, Usage},
};

const EXTENSION: &str = include_str!("../../../assets/pi/guard-extension.cjs");
const HARMLESS: &[&str] =
    &["$schema", "theme", "defaultModel", "defaultThinkingLevel", "compaction", "hideThinkingBlock"];

pub static PI: Piped = Piped {
    id: "pi",
    name: "Pi",
    capabilities: &[Run, Resume, Chat, Attachments, Cost, Guard, Reasons, Questions, History, Delete],
    package: Some(Package { name: "@earendil-works/pi-coding-agent", version: "1.11.0", command: "pi" }),
    login: "pi auth login",
    resume: "--session",
    layout: Layout {
        variables: &["PI_* ANTHROPIC_OAUTH_TOKEN AZURE_OPENAI_*", MODEL_KEYS],
        path_variables: &["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"],
        home: |env| folder(env, "PI_CODING_AGENT_DIR", ".pi/agent"),
        settings: &["settings.json", "models.json", "mcp.json"],
        logins: &["auth.json"],
        project: &[
            Project::Settings(".pi/settings.json", HARMLESS),
            Project::Settings(".pi/mcp.json", &[]),
            Project::Text("AGENTS.md AGENTS.override.md AGENTS.MD CLAUDE.md CLAUDE.MD .agents/skills"),
            Project::Text(".pi/SYSTEM.md .pi/APPEND_SYSTEM.md .pi/skills .pi/prompts"),
            Project::Code(".pi/extensions"),
        ],
        ..Layout::NONE
    },
    protocol: &Rpc,
    records: Some(&history::Sessions),
};

struct Rpc;

#[async_trait]
impl Protocol for Rpc {
    fn launch(&self, start: Start) -> Result<Launch> {
        for folder in [(PI.layout.home)(start.env), start.workspace.join(".pi")] {
            require_strict_json(&folder.join("settings.json"))?;
        }
        let mut args = ["--mode", "rpc"].map(String::from).to_vec();
        args.extend(start.session().into_iter().flat_map(|id| ["--session".into(), id.into()]));
        // Pi does not start if an extension fails to load.
        if start.is_guarded {
            let file = start.folder.join(format!("pi-guard-{}.cjs", &Digest::of(EXTENSION)[..12]));
            files::ensure(&file, EXTENSION.as_bytes())?;
            args.extend(["--extension".into(), file.display().to_string()]);
        }
        Ok(Launch { args, env: start.env.clone(), ..Launch::default() })
    }

    async fn greet(&self, pipe: &mut Pipe, start: Start<'_>) -> Result<Box<dyn Dialect>> {
        let state = call(pipe, json!({ "type": "get_state" })).await?;
        let settings = document(&(PI.layout.home)(start.env).join("settings.json"))?.unwrap_or_default();
        let default = settings["defaultProvider"].as_str().zip(settings["defaultModel"].as_str());
        let default =
            default.filter(|_| start.session().is_none()).map(|(provider, id)| format!("{provider}/{id}"));
        Ok(Box::new(Turn::new(&state, default)))
    }
}

/// Pi would go on without the file, and so with another model and all its tools.
fn require_strict_json(file: &Path) -> Result<()> {
    let text = files::read_text(file)?.filter(|text| !text.is_empty());
    let Some(Err(error)) = text.map(|text| serde_json::from_str::<IgnoredAny>(&text)) else { return Ok(()) };
    let problem = format!("Pi cannot read it: {error}");
    Err(files::invalid(file.display(), problem, "Remove its comments and trailing commas."))
}

fn common_name(tool: &str) -> &str {
    if tool == "bash" || tool == "powershell" { SHELL } else { tool }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["input"].count(),
        output_tokens: usage["output"].count(),
        reasoning_tokens: 0,
        cache_read_tokens: usage["cacheRead"].count(),
        cache_write_tokens: usage["cacheWrite"].count(),
        cost_usd: usage["cost"]["total"].as_f64().unwrap_or_default(),
    }
}

/// Pi does not say what a `write` replaced.
fn made_edit(tool: &str, input: &Value, result: &Value) -> Option<Edit> {
    let path = input["path"].as_str()?;
    match tool {
        "write" => Some(Edit::between(path, Some(""), input["content"].as_str())),
        "edit" => Some(Edit {
            path: path.into(),
            change: Change::Modified,
            hunks: result["details"]["patch"].text().into(),
        }),
        _ => None,
    }
}
