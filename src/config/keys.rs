//! The one table of settings: their types, defaults, variables and what they let a repository do.

use std::time::Duration;

use serde_json::Value;

use super::files::invalid;
use super::trust;
use crate::model::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Secret,
    Path,
    /// A command on `PATH`, or a path.
    Program,
    Flag,
    Count,
    /// Above zero.
    Steps,
    Dollars,
    Port,
    Duration,
    Loopback,
    Url,
    Patterns,
    /// Command patterns. Each layer adds to those below it.
    Rules,
    /// Names, each with a program and its arguments.
    Commands,
    OneOf(&'static [&'static str]),
}

/// When a repository's own config may set a key without being trusted.
#[derive(Clone, Copy)]
pub enum Untrusted {
    Always,
    /// Only to this value.
    To(bool),
    /// Only to this word.
    ToWord(&'static str),
    /// Only to less.
    Less,
    /// Only to a lower limit; zero or no value means none.
    Shorter,
    /// Never, because it could do this.
    Never(&'static str),
}

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// As a user would type it; empty for none.
    pub default: &'static str,
    pub variable: Option<&'static str>,
    pub untrusted: Untrusted,
    pub help: &'static str,
}

/// Far above any key's.
pub const LONGEST_NAME: usize = 200;
const STARTS: Untrusted = Untrusted::Never(trust::STARTS);
const REDIRECTS: Untrusted = Untrusted::Never(trust::REDIRECTS);
const PASSES: Untrusted = Untrusted::Never("pass variables");

const fn key(name: &'static str, kind: Kind, default: &'static str, untrusted: Untrusted) -> Key {
    Key {
        name,
        kind,
        default,
        variable: None,
        untrusted,
        help: "A value for this variable, used if you have not set it",
    }
}

impl Key {
    const fn help(mut self, help: &'static str) -> Self {
        self.help = help;
        self
    }

    /// Passed-through variables can be secrets, which a command line would leave in the shell's history.
    pub fn is_settable(&self) -> bool {
        !self.name.contains(".passthroughEnv.")
    }

    pub fn is_path(&self, value: &str) -> bool {
        self.kind == Kind::Path || (self.kind == Kind::Program && value.contains('/'))
    }

    const fn or_variable(mut self, variable: &'static str) -> Self {
        self.variable = Some(variable);
        self
    }
}

macro_rules! enabled {
    ($id:literal, $variable:literal) => {
        key(concat!("providers.", $id, ".enabled"), Kind::Flag, "true", Untrusted::To(false))
            .or_variable(concat!("AGENTPROXY_", $variable, "_ENABLED"))
            .help("Whether this agent may be used")
    };
}

macro_rules! binary {
    ($id:literal, $variable:literal) => {
        key(concat!("providers.", $id, ".binary"), Kind::Program, $id, STARTS)
            .or_variable(concat!("AGENTPROXY_", $variable, "_BINARY"))
            .help("A command on PATH, or a path")
    };
}

pub const KEYS: &[Key] = &[
    key("defaultProvider", Kind::Text, "opencode", STARTS)
        .or_variable("AGENTPROXY_DEFAULT_PROVIDER")
        .help("The agent to use"),
    key("workspacePath", Kind::Path, ".", REDIRECTS)
        .or_variable("AGENTPROXY_WORKSPACE")
        .help("The folder to work in"),
    key("storage.path", Kind::Path, "", REDIRECTS).or_variable("AGENTPROXY_STORAGE_PATH").help("The index"),
    enabled!("opencode", "OPENCODE"),
    binary!("opencode", "OPENCODE"),
    key("providers.opencode.runtime.mode", Kind::OneOf(&["managed", "attached"]), "managed", REDIRECTS)
        .or_variable("AGENTPROXY_OPENCODE_RUNTIME_MODE")
        .help("Whether to start a server or use the one at baseUrl"),
    key("providers.opencode.runtime.hostname", Kind::Loopback, "127.0.0.1", REDIRECTS)
        .or_variable("AGENTPROXY_OPENCODE_RUNTIME_HOSTNAME")
        .help("The loopback address for a managed server"),
    key("providers.opencode.runtime.port", Kind::Port, "0", REDIRECTS)
        .or_variable("AGENTPROXY_OPENCODE_RUNTIME_PORT")
        .help("Its port; 0 takes a free one"),
    key("providers.opencode.runtime.baseUrl", Kind::Url, "", REDIRECTS)
        .or_variable("AGENTPROXY_OPENCODE_RUNTIME_BASE_URL")
        .help("Your own server; implies the attached mode"),
    key("providers.opencode.passthroughEnv.OPENCODE_CONFIG", Kind::Path, "", PASSES),
    key("providers.opencode.passthroughEnv.OPENCODE_CONFIG_CONTENT", Kind::Secret, "", PASSES),
    key("providers.opencode.passthroughEnv.OPENCODE_TUI_CONFIG", Kind::Path, "", PASSES),
    key("providers.opencode.passthroughEnv.OPENCODE_SERVER_PASSWORD", Kind::Secret, "", PASSES),
    key("providers.opencode.passthroughEnv.OPENCODE_SERVER_USERNAME", Kind::Text, "", PASSES),
    enabled!("claude", "CLAUDE"),
    binary!("claude", "CLAUDE"),
    enabled!("codex", "CODEX"),
    binary!("codex", "CODEX"),
    enabled!("gemini", "GEMINI"),
    binary!("gemini", "GEMINI"),
    enabled!("pi", "PI"),
    binary!("pi", "PI"),
    key("acpAgents", Kind::Commands, "{}", STARTS).help("More agents, each with the command that speaks ACP"),
    key("runtime.keepAlive", Kind::Duration, "10m", Untrusted::Less)
        .or_variable("AGENTPROXY_KEEP_ALIVE")
        .help("How long an idle runtime stays; 0 keeps none"),
    key("runtime.maxIdle", Kind::Count, "2", Untrusted::Less).help("The most idle runtimes"),
    key("runtime.startTimeout", Kind::Duration, "2m", Untrusted::Shorter)
        .help("How long a runtime may take to start; 0 for no limit"),
    key("turn.timeout", Kind::Duration, "0", Untrusted::Shorter)
        .or_variable("AGENTPROXY_TIMEOUT")
        .help("The default for --timeout; 0 for no limit"),
    key("turn.retryBudget", Kind::Duration, "2m", Untrusted::Less)
        .or_variable("AGENTPROXY_RETRY_BUDGET")
        .help("How long a failing model is retried"),
    key("turn.silenceLimit", Kind::Duration, "10m", Untrusted::Shorter)
        .or_variable("AGENTPROXY_SILENCE_LIMIT")
        .help("How long the model may send nothing; 0 for no limit"),
    key("turn.maxCost", Kind::Dollars, "", Untrusted::Shorter)
        .or_variable("AGENTPROXY_MAX_COST")
        .help("The default for --max-cost, in US dollars"),
    key("turn.maxSteps", Kind::Steps, "", Untrusted::Shorter)
        .or_variable("AGENTPROXY_MAX_STEPS")
        .help("The default for --max-steps"),
    key("turn.fallbackModel", Kind::Text, "", REDIRECTS)
        .or_variable("AGENTPROXY_FALLBACK_MODEL")
        .help("The default for --fallback-model"),
    key("turn.schemaRepairs", Kind::Count, "2", Untrusted::Less)
        .help("How often the model may correct an answer that does not fit --schema"),
    key("approvals.onAsk", Kind::OneOf(&["prompt", "wait", "deny", "allow"]), "", Untrusted::ToWord("deny"))
        .or_variable("AGENTPROXY_ON_ASK")
        .help("The default for --on-ask"),
    key("approvals.timeout", Kind::Duration, "10m", Untrusted::Shorter)
        .or_variable("AGENTPROXY_APPROVAL_TIMEOUT")
        .help("How long a prompt waits before it denies; 0 for no limit"),
    key("approvals.waitTimeout", Kind::Duration, "24h", Untrusted::Shorter)
        .help("The same for --on-ask wait, detached turns and --host"),
    key("notify.command", Kind::Text, "", STARTS)
        .or_variable("AGENTPROXY_NOTIFY_COMMAND")
        .help("A shell command that gets a JSON event on stdin when a turn waits or ends"),
    key("policy.guard", Kind::Flag, "true", Untrusted::To(true))
        .or_variable("AGENTPROXY_GUARD")
        .help("Whether shell commands are judged before they run"),
    key("policy.allow", Kind::Rules, "[]", Untrusted::Never("loosen the command guard"))
        .help("Commands that the built-in rules let pass"),
    key("policy.ask", Kind::Rules, "[]", Untrusted::Always).help("Commands that need a person's approval"),
    key("policy.deny", Kind::Rules, "[]", Untrusted::Always).help("Commands that are always refused"),
    key("env.pass", Kind::Patterns, "[]", PASSES).help("Names and patterns of more variables for the agent"),
    key(
        "logging.level",
        Kind::OneOf(&["error", "warn", "info", "debug", "trace"]),
        "info",
        Untrusted::Always,
    )
    .or_variable("AGENTPROXY_LOG_LEVEL")
    .help("How much the host logs, from its next start"),
    key("logging.redact", Kind::Flag, "true", Untrusted::To(true))
        .or_variable("AGENTPROXY_LOG_REDACT")
        .help("Whether a turn's output is masked"),
];

pub fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

/// Dotted names and their values as the object that a file would hold.
pub fn nested<'a>(settings: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Value {
    let mut root = Value::Object(Default::default());
    for (name, value) in settings {
        *name.split('.').fold(&mut root, |section, part| &mut section[part]) = value.clone();
    }
    root
}

/// Whether `name` holds keys, as `providers.opencode` does.
pub fn is_section(name: &str) -> bool {
    KEYS.iter().any(|key| key.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
}

/// The advice for a name that is no key. A misplaced key is recognised by its last part.
pub fn suggestion(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
    let leaf = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let distance = |key: &&Key| {
        let whole = strsim::damerau_levenshtein(&name.to_lowercase(), &key.name.to_lowercase());
        (whole.min(2 * strsim::damerau_levenshtein(&leaf(name), &leaf(key.name)) + 1), whole)
    };
    match KEYS.iter().min_by_key(distance) {
        _ if matches!(leaf(name).as_str(), "model" | "agent") => {
            format!("Set it in the agent's own config, or pass --{} to a run.", leaf(name))
        }
        Some(key) if distance(&key).0 <= name.len() => format!("Did you mean `{}`?", key.name),
        _ => "`agentproxy config schema` lists the keys.".into(),
    }
}

impl Key {
    /// Reads a value as it is typed in a variable or on the command line.
    pub fn parse(&self, text: &str, origin: &str) -> Result<Value> {
        let value = match (self.kind, text.to_lowercase().as_str()) {
            (Kind::Flag, "true" | "1" | "yes" | "on") => true.into(),
            (Kind::Flag, "false" | "0" | "no" | "off") => false.into(),
            (
                Kind::Count
                | Kind::Steps
                | Kind::Dollars
                | Kind::Port
                | Kind::Duration
                | Kind::Patterns
                | Kind::Rules
                | Kind::Commands,
                _,
            ) => serde_json::from_str(text).unwrap_or(text.into()),
            _ => text.into(),
        };
        self.check(value, origin)
    }

    /// The value in its normal form, or an error that says what would be right.
    pub fn check(&self, value: Value, origin: &str) -> Result<Value> {
        let text = value.as_str().filter(|text| !text.is_empty() && !text.contains('\0'));
        let (fits, wanted) = match self.kind {
            Kind::Text | Kind::Secret | Kind::Path | Kind::Program => {
                (text.is_some(), "a non-empty string".into())
            }
            Kind::Flag => (value.is_boolean(), "true or false".into()),
            Kind::Count => (value.as_u64().is_some_and(|count| count <= 1000), "a number up to 1000".into()),
            Kind::Steps => (
                value.as_u64().is_some_and(|count| (1..=1_000_000).contains(&count)),
                "a whole number from 1 to 1000000".into(),
            ),
            Kind::Dollars => (
                value.is_number() && parse_dollars(&value.to_string()).is_ok(),
                "US dollars above 0, such as 2.5".into(),
            ),
            Kind::Rules => (
                value.as_array().is_some_and(|items| {
                    items.iter().all(|item| item.as_str().is_some_and(|it| !it.trim().is_empty()))
                }),
                "a list of commands or patterns such as [\"npm publish\"]".into(),
            ),
            Kind::Commands => (
                value.as_object().is_some_and(|agents| agents.iter().all(|(name, words)| is_declaration(name, words))),
                "new lower-case names, each with a command on PATH or at an absolute path, such as {\"goose\": [\"goose\", \"acp\"]}".into(),
            ),
            Kind::Port => {
                (value.as_u64().is_some_and(|port| port <= 65535), "a port, or 0 for a free one".into())
            }
            Kind::Duration => {
                (duration_of(&value).is_ok(), "a time such as \"90s\" or \"10m\", or seconds".into())
            }
            Kind::Loopback => {
                (text.is_some_and(is_loopback), "a loopback address such as \"127.0.0.1\"".into())
            }
            Kind::Patterns => (
                value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
                "a list of names or patterns such as [\"MY_*\"]".into(),
            ),
            Kind::OneOf(choices) => {
                (text.is_some_and(|text| choices.contains(&text)), format!("one of: {}", choices.join(", ")))
            }
            Kind::Url => return self.check_url(text.unwrap_or_default(), origin),
        };
        if fits { Ok(value) } else { Err(self.wrong(origin, &wanted)) }
    }

    fn check_url(&self, text: &str, origin: &str) -> Result<Value> {
        let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| self.wrong(origin, "a URL such as \"http://127.0.0.1:4096\""))?;
        if !url.username().is_empty() || url.password().is_some() {
            let next = "Take them out, and put the password in OPENCODE_SERVER_PASSWORD.";
            return Err(invalid(origin, format!("`{}` holds credentials", self.name), next));
        }
        // A query can carry a token, and means nothing in a base URL.
        url.set_query(None);
        url.set_fragment(None);
        Ok(url.as_str().trim_end_matches('/').into())
    }

    fn wrong(&self, origin: &str, wanted: &str) -> Error {
        invalid(origin, format!("`{}` has a wrong value", self.name), format!("Give it {wanted}."))
    }
}

fn is_declaration(name: &str, command: &Value) -> bool {
    let words: Vec<String> = serde_json::from_value(command.clone()).unwrap_or_default();
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && !is_section(&format!("providers.{name}"))
        && words
            .first()
            .is_some_and(|program| program.starts_with('/') || !(program.is_empty() || program.contains('/')))
        && words.iter().all(|word| !word.contains('\0'))
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

pub fn duration_of(value: &Value) -> Result<Duration, String> {
    parse_duration(&value.as_str().map_or_else(|| value.to_string(), String::from))
}

/// `90`, `1.5`, `90s` or `1h 30m`, up to a year.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    within_years(text, 1)
        .ok_or_else(|| "give seconds, or a time such as 90s, 10m or 2h, of at most a year".into())
}

pub fn parse_age(text: &str) -> Result<Duration, &'static str> {
    within_years(text, 100).ok_or("give an age such as 2h, 30d or 1y")
}

fn within_years(text: &str, years: u64) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // The library overflows on a number that is near the largest.
        Err(_) if text.len() > 64 || text.split(|c: char| !c.is_ascii_digit()).any(|it| it.len() > 12) => {
            None
        }
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.filter(|duration| duration.as_secs() <= years * 366 * 24 * 3600)
}

/// Zero is refused rather than read as no limit, since a script can arrive at it by subtracting.
pub fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim_start_matches('$').parse().ok();
    amount.filter(|amount| *amount > 0.0 && *amount <= 1e6).ok_or("give US dollars above 0, such as 2.50")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn suggestions_find_misspelt_and_misplaced_keys() {
        for (given, meant) in [
            ("logging.levle", "logging.level"),
            ("keepalive", "runtime.keepAlive"),
            ("providers.opencode.baseURL", "providers.opencode.runtime.baseUrl"),
            ("default_provider", "defaultProvider"),
        ] {
            assert_eq!(suggestion(given), format!("Did you mean `{meant}`?"));
        }
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn a_parsed_value_is_in_its_normal_form(text in "-?[0-9.e]{1,22}[smh]?|https?://[a-z:@/?#0-9]{0,12}|.{0,8}") {
            for key in KEYS {
                if let Ok(value) = key.parse(&text, "test") {
                    prop_assert_eq!(key.check(value.clone(), "test").unwrap(), value);
                }
            }
        }

        #[test]
        fn seconds_read_the_same_with_and_without_a_unit(seconds in 0..31_000_000u64) {
            prop_assert_eq!(parse_duration(&seconds.to_string()), Ok(Duration::from_secs(seconds)));
            prop_assert_eq!(parse_duration(&format!("{seconds}s")), Ok(Duration::from_secs(seconds)));
        }
    }
}
