//! The scripts name tools as OpenCode 2 does. This gives each agent its own.

use serde_json::{Value, json};

use super::{
    Agent, Step,
    model::{call, say},
};

/// Stands for the file that the agent has told its model to write the plan in.
const PLAN_FILE: &str = "PLAN_FILE";

/// The steps in which a model in plan mode puts a plan forward.
pub fn propose(agent: Agent, plan: &str) -> Vec<Step> {
    let write = call("write", json!({ "path": PLAN_FILE, "content": plan }));
    match agent {
        Agent::CLAUDE => vec![write, call("ExitPlanMode", json!({}))],
        Agent::GEMINI => vec![write, call("exit_plan_mode", json!({ "plan_filename": "plan.md" }))],
        _ => vec![say(&format!("<proposed_plan>\n{plan}\n</proposed_plan>"))],
    }
}

fn plan_file(request: &Value) -> String {
    let text = request.to_string();
    let mut words = text.split([' ', '`', '"', '\\']);
    let path =
        words.find(|word| word.starts_with("/tmp") && word.contains("/plans")).expect("a place for plans");
    if path.ends_with(".md") { path.into() } else { format!("{}/plan.md", path.trim_end_matches(['/', '.'])) }
}

/// A tool in a namespace is `namespace.name`.
pub fn native(agent: Agent, request: &Value, tool: &'static str, mut input: Value) -> (&'static str, Value) {
    if input.get("path").is_some_and(|path| path == PLAN_FILE) {
        input["path"] = plan_file(request).into();
    }
    let text = |key: &str| input[key].as_str().unwrap_or_default();
    let (name, rename) = match (agent, tool) {
        (Agent::V2, _) => (tool, None),
        (Agent::CLAUDE, "shell") => ("Bash", None),
        (Agent::CLAUDE, "write") => ("Write", Some(("path", "file_path"))),
        (Agent::CLAUDE, "subagent") => {
            return ("Agent", json!({ "description": text("description"), "prompt": text("prompt") }));
        }
        (Agent::CLAUDE, "question") => {
            input["questions"][0]["multiSelect"] = false.into();
            ("AskUserQuestion", None)
        }
        (Agent::CODEX, "shell") => {
            return (
                "exec_command",
                json!({ "cmd": text("command"), "login": false, "yield_time_ms": 30_000 }),
            );
        }
        (Agent::CODEX, "write") => {
            let lines: String = text("content").lines().map(|line| format!("+{line}\n")).collect();
            let patch = format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch", text("path"));
            return ("exec_command", json!({ "cmd": format!("apply_patch <<'EOF'\n{patch}\nEOF") }));
        }
        (Agent::CODEX, "subagent") => {
            return ("multi_agent_v1.spawn_agent", json!({ "message": text("prompt") }));
        }
        (Agent::CODEX, "question") => {
            input["questions"][0]["id"] = "choice".into();
            ("message_user.request_user_input", None)
        }
        (Agent::GEMINI, "shell") => ("run_shell_command", None),
        (Agent::GEMINI, "write") => ("write_file", Some(("path", "file_path"))),
        (Agent::GEMINI, "subagent") => {
            return ("invoke_agent", json!({ "agent_name": "generalist", "prompt": text("prompt") }));
        }
        (_, "shell") => ("bash", None),
        (Agent::PI, _) => (tool, None),
        (_, "subagent") => ("task", Some(("agent", "subagent_type"))),
        (_, "read" | "write" | "edit") => (tool, Some(("path", "filePath"))),
        _ => (tool, None),
    };
    if let Some(((from, to), fields)) = rename.zip(input.as_object_mut()) {
        let value = fields.remove(from).unwrap_or_default();
        fields.insert(to.into(), value);
    }
    (name, input)
}
