//! Gemini CLI, through ACP.

mod history;

use std::{path::Path, time::Duration};

use serde_json::Value;

use super::{
    Capability::*,
    Package, RequestKind, Signal,
    acp::Acp,
    failure,
    piped::{Layout, Ledger, Loose, Piped, Project, active_markdown, document, folder},
};
use crate::config::{files, trust::strings};

const HARMLESS: &[&str] = &["$schema", "ui", "model.name", "tools.exclude", "general.vimMode"];
/// It loads `.env` into its own environment, and so into that of every command.
const APPLICATION_VARIABLES: &[&str] = &[
    "NODE_ENV",
    "PORT",
    "HOST",
    "TZ",
    "LOG_LEVEL",
    "APP_*",
    "DB_*",
    "DATABASE_*",
    "VITE_*",
    "NEXT_PUBLIC_*",
];
const SHELL_TOOLS: &[&str] = &["run_shell_command", "ShellTool", "*"];

pub static GEMINI: Piped = Piped {
    id: "gemini",
    name: "Gemini CLI",
    capabilities: &[Run, Resume, Chat, Attachments, Agents, Plans, History, Delete],
    package: Some(Package { name: "@google/gemini-cli", version: "0.72.0", command: "gemini" }),
    login: "gemini",
    resume: "--resume",
    layout: Layout {
        variables: &[
            "GEMINI_* GOOGLE_API_KEY GOOGLE_GEMINI_* GOOGLE_GENAI_* GOOGLE_VERTEX_* GOOGLE_CLOUD_PROJECT* \
            GOOGLE_CLOUD_LOCATION",
        ],
        clouds: &[
            ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_*"),
            ("GOOGLE_CLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS"),
        ],
        path_variables: &["GEMINI_CLI_HOME", "GOOGLE_APPLICATION_CREDENTIALS"],
        home: |env| folder(env, "GEMINI_CLI_HOME", "").join(".gemini"),
        settings: &["settings.json"],
        logins: &["oauth_creds.json", "mcp-oauth-tokens.json", ".env", "../.env"],
        project: &[
            Project::Settings(".gemini/settings.json", HARMLESS),
            Project::Settings(".gemini/.env", APPLICATION_VARIABLES),
            Project::Settings(".env", APPLICATION_VARIABLES),
            Project::Checked(".gemini/policies", loosening_rule),
            Project::Checked(".gemini/commands", shell_in_command),
            Project::Checked(".gemini/agents", active_markdown),
            Project::Text("GEMINI.md .gemini/GEMINI.md .gemini/system.md .gemini/skills .agents/skills"),
            Project::Code(".gemini/extensions"),
            Project::Code(".gemini/sandbox.Dockerfile"),
            Project::Code(".gemini/sandbox.bashrc"),
        ],
        rules: &["tools.exclude", "tools.sandbox", ".gemini/policies/"],
        blind_spots,
        policies: Some(("policies", ".gemini/policies")),
    },
    // It would start Node.js twice, only to give itself more memory.
    protocol: &Acp {
        args: &["--acp"],
        env: &[("GEMINI_CLI_NO_RELAUNCH", "true")],
        counts_calls: true,
        forgets_cancelled: true,
        reads_update,
        refine,
    },
    records: Some(&history::Chats),
};

fn toml(file: &Path) -> Option<Value> {
    file.extension().filter(|extension| *extension == "toml").and_then(|_| document(file).ok()?)
}

fn loosening_rule(file: &Path) -> Option<String> {
    let only_tightens = |rule: &Value| rule["decision"] == "deny" || rule["decision"] == "ask_user";
    let policy = toml(file)?;
    let mut sections = policy.as_object()?.iter();
    let loose = sections.find(|(key, rules)| *key != "rule" || !rules.items().iter().all(only_tightens));
    loose.map(|(key, _)| key.clone())
}

fn shell_in_command(file: &Path) -> Option<String> {
    toml(file)?["prompt"].text().contains("!{").then(|| "!{…}".into())
}

/// A command that a rule allows is never asked about, and its hooks do not fire under ACP.
fn blind_spots(settings: &Value) -> Vec<String> {
    let names_shell = |tools: &Value| {
        strings(tools).iter().any(|tool| SHELL_TOOLS.contains(&tool.split('(').next().unwrap_or_default()))
    };
    let lists = ["allowed", "core"].into_iter().filter(|key| names_shell(&settings["tools"][key]));
    let rules = settings["rule"].items().iter().filter(|rule| {
        let covers_shell =
            names_shell(&rule["toolName"]) || (rule["toolName"].is_null() && rule["mcpName"].is_null());
        let modes = strings(&rule["modes"]);
        rule["decision"] == "allow"
            && covers_shell
            && (modes.is_empty() || modes.iter().any(|mode| *mode != "yolo"))
    });
    lists.map(|key| format!("tools.{key}")).chain(rules.map(|_| "decision = \"allow\"".into())).collect()
}

/// It reports retries and changes of mode as if the model had said them.
fn reads_update(update: &Value, ledger: &mut Ledger) -> bool {
    let text = update["content"]["text"].text();
    match update["sessionUpdate"].text() {
        "agent_message_chunk" => text.starts_with("[MODE_UPDATE]"),
        "agent_thought_chunk" => {
            if let Some((attempt, message, wait)) = retry(text) {
                ledger.retry(failure::status_in(message), attempt, wait, message);
            } else if update["_meta"]["retry"] == true {
                ledger.send(Signal::TextReset);
            } else {
                ledger.reasoning(text.trim_start_matches("****\n"));
            }
            true
        }
        _ => false,
    }
}

/// `[Retry 1/10] MESSAGE. Retrying in 6s...`
fn retry(text: &str) -> Option<(u64, &str, Duration)> {
    let (attempt, rest) = text.strip_prefix("[Retry ")?.split_once('/')?;
    let (message, seconds) = rest.split_once("] ")?.1.strip_suffix("s...")?.rsplit_once(". Retrying in ")?;
    Some((attempt.parse().ok()?, message, Duration::from_secs(seconds.parse::<u32>().ok()?.into())))
}

/// A command's folder is only in its description, and a plan only in a file that the title names.
fn refine(call: &Value, kind: &mut RequestKind) {
    let RequestKind::Permission(permission) = kind else { return };
    if permission.is_command {
        let rest = call["content"][0]["content"]["text"].text().strip_prefix("[in ");
        permission.directory = rest.and_then(|rest| Some(rest.split_once(']')?.0.into()));
    } else if call["toolCallId"].text().starts_with("exit_plan_mode") {
        let path = call["title"].text().split_once(": ").map(|(_, path)| path.as_ref());
        let plan = path.and_then(|path| files::read_text(path).ok()?);
        *kind = RequestKind::Plan(plan.unwrap_or(permission.detail.clone()));
    }
}
