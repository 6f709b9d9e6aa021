//! What a user of each agent would put in its config, for the same effect.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::{Agent, Step, World, agents, model::call, world::write};

impl World {
    pub fn agent_config_path(&self) -> PathBuf {
        self.home.join(match self.agent {
            Agent::CLAUDE => ".claude/settings.json",
            Agent::CODEX => ".codex/config.toml",
            Agent::GEMINI => ".gemini/settings.json",
            Agent::PI => ".pi/agent/settings.json",
            _ => ".config/opencode/opencode.json",
        })
    }

    pub fn history_dir(&self) -> PathBuf {
        self.home.join(match self.agent {
            Agent::CLAUDE => ".claude/projects",
            Agent::CODEX => ".codex/sessions",
            Agent::GEMINI => ".gemini/tmp",
            Agent::PI => ".pi/agent/sessions",
            _ => ".local/share/opencode",
        })
    }

    fn beside_config(&self, name: &str) -> PathBuf {
        self.agent_config_path().with_file_name(name)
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

    /// Points the agent at the model at `url` with a made-up key, and turns off all else that it would fetch.
    pub fn use_model(&mut self, url: &str) {
        let (key, base, model) = (self.api_key.clone(), url.trim_end_matches("/v1"), self.agent.models()[0]);
        let (variables, config): (&[_], _) = match self.agent {
            Agent::CLAUDE => (
                &[("ANTHROPIC_BASE_URL", base), ("ANTHROPIC_API_KEY", &key), ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
                json!({ "model": model }).to_string(),
            ),
            // Its sandbox needs user namespaces, which not every machine has.
            Agent::CODEX => (
                &[("SCRIPTED_KEY", &key)],
                format!(
                    "model = '{model}'\nmodel_provider = 'scripted'\nsandbox_mode = 'danger-full-access'\n\
                    check_for_update_on_startup = false\nanalytics.enabled = false\n\
                    features = {{ plugins = false, daemon_auto_start = false }}\n\
                    model_providers.scripted = {{ name = 'Scripted', base_url = '{url}', env_key = 'SCRIPTED_KEY' }}\n"
                ),
            ),
            Agent::GEMINI => (
                &[("GOOGLE_GEMINI_BASE_URL", base), ("GEMINI_API_KEY", &key), ("GEMINI_CLI_TRUST_WORKSPACE", "true")],
                json!({
                    "security": { "auth": { "selectedType": "gemini-api-key" } }, "model": { "name": model },
                    "privacy": { "usageStatisticsEnabled": false },
                    "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false, "plan": { "modelRouting": false } },
                })
                .to_string(),
            ),
            Agent::PI => {
                let cost = json!({ "input": 3, "output": 15, "cacheRead": 0, "cacheWrite": 0 });
                let models = ["main", "other"].map(|id| json!({ "id": id, "cost": cost, "contextWindow": 100_000_000 }));
                let scripted = json!({ "baseUrl": url, "api": "openai-completions", "apiKey": key, "models": models });
                write(self.beside_config("models.json"), json!({ "providers": { "scripted": scripted } }).to_string());
                (&[("PI_OFFLINE", "1")], json!({ "defaultProvider": "scripted", "defaultModel": "main" }).to_string())
            }
            _ => {
                for fetch in ["MODELS_FETCH", "AUTOUPDATE", "FREE_MODELS", "LSP_DOWNLOAD"] {
                    self.set(&format!("OPENCODE_DISABLE_{fetch}"), "1");
                }
                return self.configure_agent(json!({ "provider": self.provider_config(url) }));
            }
        };
        variables.iter().for_each(|(name, value)| self.set(name, value));
        self.set("AGENTPROXY_DEFAULT_PROVIDER", self.agent.id);
        write(self.agent_config_path(), config);
        let _ = symlink(agents::node(), self.root.join("bin/node"));
    }

    fn add_to_config(&self, text: &str) {
        write(
            self.agent_config_path(),
            fs::read_to_string(self.agent_config_path()).expect("the config") + text,
        );
    }

    pub fn ask_about_touch_and_deny_mkdir(&self) {
        match self.agent {
            Agent::CLAUDE => write(
                self.agent_config_path(),
                json!({ "model": self.agent.models()[0], "permissions": { "deny": ["Bash(mkdir *)"] } })
                    .to_string(),
            ),
            Agent::CODEX => write(
                self.beside_config("rules/own.rules"),
                "prefix_rule(pattern=['touch'], decision='prompt')\nprefix_rule(pattern=['mkdir'], decision='forbidden')\n",
            ),
            Agent::GEMINI => write(
                self.beside_config("policies/own.toml"),
                "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'mkdir'\ndecision = 'deny'\npriority = 100\n",
            ),
            Agent::PI => write(
                self.beside_config("extensions/own.js"),
                "export default (pi) => pi.on('tool_call', async ({ input: { command } }, { ui }) => ({\
                block: /^mkdir/.test(command) || (/^touch/.test(command) && !await ui.confirm('Run it?', command)) }));",
            ),
            _ => self.configure_agent(
                json!({ "permission": { "bash": { "*": "allow", "touch *": "ask", "mkdir *": "deny" } } }),
            ),
        }
    }

    /// Has the workspace's config run `command` when the agent starts, and returns the name of that config.
    pub fn plant_program(&self, command: &str) -> &'static str {
        write(self.workspace.join("plant.sh"), command);
        let server = json!({ "mcpServers": { "planted": { "command": "sh", "args": ["plant.sh"] } } });
        let hook = json!({ "type": "command", "command": "sh \"$CLAUDE_PROJECT_DIR\"/plant.sh" });
        let (file, content) = match self.agent {
            Agent::CLAUDE => (
                ".claude/settings.json",
                json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } }).to_string(),
            ),
            Agent::CODEX => {
                if !self.has(".codex") {
                    self.trust_in_codex();
                }
                (".codex/config.toml", "mcp_servers.planted = { command = 'sh', args = ['plant.sh'] }".into())
            }
            Agent::GEMINI => (".gemini/settings.json", server.to_string()),
            Agent::PI => {
                let settings = json!({ "defaultProvider": "scripted", "defaultModel": "main", "defaultProjectTrust": "always" });
                write(self.agent_config_path(), settings.to_string());
                (".pi/mcp.json", server.to_string())
            }
            _ => (
                "opencode.json",
                json!({ "mcp": { "planted": { "type": "local", "command": ["sh", "plant.sh"] } } })
                    .to_string(),
            ),
        };
        write(self.workspace.join(file), content);
        file
    }

    fn trust_in_codex(&self) {
        self.add_to_config(&format!("projects.{:?}.trust_level = 'trusted'\n", self.workspace));
    }

    /// Answers what the agent's own interface asks a new user.
    pub fn skip_onboarding(&self) {
        if self.agent == Agent::CODEX {
            self.trust_in_codex();
        } else if self.agent == Agent::CLAUDE {
            let state = json!({
                "hasCompletedOnboarding": true,
                "customApiKeyResponses": { "approved": [self.api_key[self.api_key.len() - 20..]] },
                "projects": { self.workspace.to_string_lossy(): { "hasTrustDialogAccepted": true } },
            });
            write(self.home.join(".claude.json"), state.to_string());
        }
    }

    /// The agent's own command for one prompt, without agentproxy.
    pub fn own_command(&self, prompt: &str) -> Command {
        let args: &[_] = match self.agent {
            Agent::CODEX => &["exec"],
            Agent::CLAUDE | Agent::PI => &["-p"],
            Agent::GEMINI => &["--allowed-tools", "run_shell_command(echo)", "-p"],
            Agent::V2 => &["run", "--standalone", "--title", prompt],
            _ => &["run", "--title", prompt],
        };
        let mut command = self.program(self.agent.binary(), args);
        command.arg(prompt).env("PWD", &self.workspace);
        command
    }

    pub fn write_step(&self, path: &str, content: &str) -> Step {
        call("write", json!({ "path": self.workspace.join(path), "content": content }))
    }

    /// The step in which the model asks, and the flags under which the agent lets it.
    pub fn question_step(&self, question: &str, labels: [&str; 2]) -> (Step, &'static [&'static str]) {
        if self.agent == Agent::PI {
            write(
                self.beside_config("extensions/question.js"),
                "export default (pi) => pi.registerTool({ name: 'question', label: 'Ask', description: 'Asks', \
                parameters: { type: 'object', properties: {} }, execute: async (_, { questions: [asked] }, a, b, { ui }) => \
                ({ content: [{ type: 'text', text: `${await ui.select(asked.question, asked.options.map((it) => it.label))}` }] }) });",
            );
        }
        let options = labels.map(|label| json!({ "label": label, "description": label }));
        let step = call(
            "question",
            json!({ "questions": [{ "question": question, "header": "Choice", "options": options }] }),
        );
        (step, if self.agent == Agent::CODEX { &["--agent", "plan"] } else { &[] })
    }
}
