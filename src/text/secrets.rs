//! Finds the values to mask in variables and in JSON documents.

use serde_json::Value;

/// A shorter value would match inside ordinary words.
const SHORTEST: usize = 6;
const SECRET_WORDS: &[&str] = &["KEY", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "DSN", "WEBHOOK"];
const SECRET_KEYS: &[&str] = &["API", "ACCESS", "PRIVATE"];
const SECRET_ENDINGS: &[&str] =
    &["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIAL", "CREDENTIALS"];
/// A name that ends like this says where a secret is, or what kind it is.
const DESCRIBING_WORDS: &[&str] = &[
    "FILE", "PATH", "DIR", "SOCK", "ID", "NAME", "TYPE", "MODE", "METHOD", "USER", "USERNAME", "HOST", "URL",
];
/// Stand-ins that local servers ask for. Masking them would mangle ordinary text.
const PLACEHOLDERS: &[&str] = &[
    "changeme",
    "default",
    "disabled",
    "enabled",
    "example",
    "lm-studio",
    "not-needed",
    "ollama",
    "password",
    "placeholder",
    "postgres",
    "public",
    "required",
    "secret",
    "undefined",
    "unused",
];

#[derive(PartialEq, PartialOrd)]
enum Hint {
    None,
    /// `SORT_KEY` and `TOKEN_LIMIT` are named like `DEPLOY_KEY` and `GH_TOKEN_2`.
    Weak,
    Strong,
}

fn hint(name: &str) -> Hint {
    let words = words(name);
    let Some(last) = words.last().filter(|last| !DESCRIBING_WORDS.contains(&last.as_str())) else {
        return Hint::None;
    };
    let has_ending = |word: &String| SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let is_secret_key = |pair: &[String]| pair[1] == "KEY" && SECRET_KEYS.contains(&pair[0].as_str());
    let ends_as_password = last == "PASS" || (last == "PWD" && words.len() > 1);
    if has_ending(last)
        || ends_as_password
        || words == ["KEY"]
        || words.windows(2).any(is_secret_key)
        || words.iter().any(|word| word == "SECRET")
    {
        Hint::Strong
    } else if SECRET_WORDS.contains(&last.as_str()) || words.iter().any(has_ending) {
        Hint::Weak
    } else {
        Hint::None
    }
}

pub fn is_secret_name(name: &str) -> bool {
    hint(name) > Hint::None
}

/// A number, or a short name such as `created_at`.
fn is_ordinary(value: &str) -> bool {
    value.len() < 16
        && (value.parse::<f64>().is_ok()
            || value.chars().all(|c| c.is_ascii_lowercase() || "_-.".contains(c)))
}

/// `apiKey`, `api-key` and `API_KEY` all give `API`, `KEY`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if before.is_ascii_lowercase() && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_uppercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// The secret in a named value: all of it, or a URL's password.
pub fn in_value(name: &str, value: &str) -> Option<String> {
    if hint(name) >= if is_ordinary(value) { Hint::Strong } else { Hint::Weak } {
        let value = value.trim();
        let is_file = value.starts_with('/') && std::path::Path::new(value).exists();
        maskable(value.strip_prefix("Bearer ").unwrap_or(value)).filter(|_| !is_file)
    } else if value.contains('@') {
        let url = url::Url::parse(value).ok()?;
        maskable(&percent_encoding::percent_decode_str(url.password()?).decode_utf8_lossy())
    } else {
        None
    }
}

/// The value, unless it is too short or too common to mask.
pub fn maskable(value: &str) -> Option<String> {
    let is_placeholder = PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(value));
    (value.len() >= SHORTEST && !is_placeholder).then(|| value.to_owned())
}

/// As `in_value`, and the secrets in a list of headers.
pub fn in_setting(name: &str, value: &str) -> Vec<String> {
    let is_list = name.to_ascii_uppercase().ends_with("HEADERS");
    let headers = value.split(['\n', ',']).filter(|_| is_list).filter_map(|line| line.split_once([':', '=']));
    headers.chain([(name, value)]).filter_map(|(name, value)| in_value(name, value)).collect()
}

pub fn in_variables<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    variables.into_iter().flat_map(|(name, value)| in_setting(name, value)).collect()
}

pub fn in_json(document: &Value, found: &mut Vec<String>) {
    match document {
        Value::Array(items) => items.iter().for_each(|item| in_json(item, found)),
        Value::Object(fields) => {
            for (name, value) in fields {
                match value.as_str() {
                    // An OAuth login's two tokens.
                    Some(text) if name == "access" || name == "refresh" => found.extend(maskable(text)),
                    Some(text) => found.extend(in_setting(name, text)),
                    None => in_json(value, found),
                }
            }
        }
        _ => {}
    }
}
