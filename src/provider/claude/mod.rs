//! Claude Code, through `stream-json` and its control channel.

mod history;
mod requests;
mod tools;
mod turn;

use std::path::Path;

use async_trait::async_trait;
use serde_json::json;

use self::turn::{Turn, control, reply};
use super::{
    Capability::*,
    Launch, Package, Start, failure,
    piped::{DEFAULT, Dialect, Layout, Loose, PLAN, Pipe, Piped, Project, Protocol, active_markdown, folder},
};
use crate::{config::files, model::Result};

/// Near the longest time that JavaScript can wait, in seconds. The turn has its own limit for an answer.
const HOOK_TIMEOUT: u32 = 2_000_000;
const HARMLESS: &[&str] = &[
    "$schema",
    "permissions.deny",
    "permissions.ask",
    "permissions.disableBypassPermissionsMode",
    "model",
    "effortLevel",
    "alwaysThinkingEnabled",
    "attribution",
    "includeCoAuthoredBy",
    "language",
    "outputStyle",
    "respectGitignore",
    "disabledMcpjsonServers",
];
/// A result is not the end while a subagent works in the background; only these events tell.
const STATE_EVENTS: &str = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS";
/// With it, hooks are taken and never called.
const NO_HOOKS: &str = "CLAUDE_CODE_SIMPLE";

pub static CLAUDE: Piped = Piped {
    id: "claude",
    name: "Claude Code",
    capabilities: &[
        Run,
        Resume,
        Chat,
        Attachments,
        Agents,
        Cost,
        Guard,
        Reasons,
        Questions,
        Plans,
        History,
        Delete,
    ],
    package: Some(Package { name: "@anthropic-ai/claude-code", version: "2.1.358", command: "claude" }),
    login: "claude auth login",
    resume: "--resume",
    layout: Layout {
        variables: &[
            "ANTHROPIC_* CLAUDE_* DISABLE_* ENABLE_TOOL_SEARCH MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS \
            MCP_TIMEOUT MCP_TOOL_TIMEOUT BASH_DEFAULT_TIMEOUT_MS BASH_MAX_* API_TIMEOUT_MS USE_BUILTIN_RIPGREP",
        ],
        clouds: &[
            ("CLAUDE_CODE_USE_BEDROCK", "AWS_*"),
            ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_* GCLOUD_PROJECT CLOUD_ML_REGION VERTEX_REGION_*"),
            ("CLAUDE_CODE_USE_FOUNDRY", "AZURE_*"),
        ],
        path_variables: &["CLAUDE_CONFIG_DIR"],
        home: |env| folder(env, "CLAUDE_CONFIG_DIR", ".claude"),
        settings: &["settings.json"],
        logins: &[".credentials.json", ".claude.json", "../.claude.json"],
        project: &[
            Project::Settings(".claude/settings.json", HARMLESS),
            Project::Settings(".claude/settings.local.json", HARMLESS),
            Project::Settings(".mcp.json", &[]),
            Project::Checked(".claude/agents", active_part),
            Project::Checked(".claude/skills", active_part),
            Project::Checked(".claude/commands", active_part),
            Project::Text(
                "CLAUDE.md CLAUDE.local.md AGENTS.md .claude/CLAUDE.md .claude/rules .claude/output-styles",
            ),
            Project::Code(".claude/plugins"),
            Project::Code(".claude/workflows"),
        ],
        rules: &[
            "permissions.deny",
            "permissions.ask",
            "permissions.disableBypassPermissionsMode",
            "sandbox",
        ],
        ..Layout::NONE
    },
    protocol: &StreamJson,
    records: Some(&history::Projects),
};

/// A folder there can also be a plugin.
fn active_part(file: &Path) -> Option<String> {
    let manifest =
        ["plugin.json", "hooks.json", ".mcp.json", ".lsp.json"].into_iter().find(|it| file.ends_with(it));
    manifest.map(String::from).or_else(|| active_markdown(file))
}

struct StreamJson;

#[async_trait]
impl Protocol for StreamJson {
    fn launch(&self, start: Start) -> Result<Launch> {
        let fixed = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
            --forward-subagent-text --permission-prompt-tool stdio";
        let mut args: Vec<_> = fixed.split(' ').map(String::from).collect();
        args.push(
            start
                .session()
                .map_or(format!("--session-id={}", start.new_session), |id| format!("--resume={id}")),
        );
        args.extend(start.model().map(|model| format!("--model={model}")));
        args.extend(match start.agent() {
            None | Some(DEFAULT) => None,
            Some(PLAN) => Some("--permission-mode=plan".into()),
            Some(agent) => Some(format!("--agent={agent}")),
        });
        // While it plans, it would have a model approve commands instead of asking.
        let settings = json!({ "env": { STATE_EVENTS: "1" }, "useAutoModeDuringPlan": false });
        args.push(format!("--settings={settings}"));
        Ok(Launch { args, env: start.env.clone(), ..Launch::default() })
    }

    async fn greet(&self, pipe: &mut Pipe, start: Start<'_>) -> Result<Box<dyn Dialect>> {
        let mut hello = json!({ "subtype": "initialize" });
        if start.is_guarded {
            let hook =
                json!({ "matcher": tools::SHELLS, "hookCallbackIds": ["guard"], "timeout": HOOK_TIMEOUT });
            hello["hooks"] = json!({ "PreToolUse": [hook] });
        }
        let asked = [control(pipe, hello), control(pipe, json!({ "subtype": "get_settings" }))];
        let (hello, settings) = (reply(pipe, &asked[0]).await?, reply(pipe, &asked[1]).await?);
        if start.is_guarded && hello["hooks_applied"] != true {
            return Err(failure::unguarded(
                "Claude Code did not take its hook",
                "Allow hooks in its managed settings",
            ));
        }
        let simple =
            settings["effective"]["env"][NO_HOOKS].as_str().or(start.env.get(NO_HOOKS).map(String::as_str));
        if start.is_guarded && simple.is_some_and(|value| !["", "0", "false"].contains(&value)) {
            return Err(failure::unguarded(format!("{NO_HOOKS} turns hooks off"), "Unset it"));
        }
        // It would go on without that file, and so without its denies.
        if let Some(error) = settings["errors"].items().iter().find(|error| error["severity"] != "warning") {
            let problem = format!("`{}`: {}", error["path"].text(), error["message"].text());
            let problem = problem.trim_start_matches("``: ");
            return Err(files::invalid(error["file"].text(), problem, "Correct that setting."));
        }
        let model = settings["applied"]["model"].text();
        Ok(Box::new(Turn::new(hello, start, model)))
    }
}
