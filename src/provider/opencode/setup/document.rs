//! One OpenCode config file, read the way OpenCode reads it.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::{
    config::{Environment, files},
    model::Result,
};

pub struct Document {
    /// With the values of `{env:…}` filled in.
    pub resolved: Value,
    /// With a stand-in for every reference, so that it depends on the file alone.
    pub literal: Map<String, Value>,
    pub variables: Vec<String>,
    pub included: Vec<PathBuf>,
    /// The references as written, such as `{env:TOKEN}`.
    pub references: Vec<String>,
}

impl Document {
    /// Broken JSON is an error here because OpenCode 2 would drop the file, denies included, and go on.
    pub fn parse(text: &str, origin: &str, dir: &Path, env: &Environment) -> Result<Self> {
        let (mut resolved, mut literal) = (String::new(), String::new());
        let (mut variables, mut included, mut references) = (Vec::new(), Vec::new(), Vec::new());
        for line in text.split_inclusive('\n') {
            let in_comment = line.trim_start().starts_with("//");
            let mut rest = line;
            while let Some((before, reference, after)) = next_reference(rest) {
                let inner = &reference[1..reference.len() - 1];
                // A digit is valid JSON both inside and outside a string.
                let mut value = "0";
                if let Some(name) = inner.strip_prefix("env:") {
                    value = env.var(name).unwrap_or_default();
                    variables.extend((!in_comment && !name.contains(['*', '?'])).then(|| name.to_owned()));
                } else if let Some(path) = inner.strip_prefix("file:").filter(|_| !in_comment) {
                    let path = env.absolute(path, dir);
                    if !path.is_file() {
                        let problem = format!("it includes {}, which is not a file", path.display());
                        return Err(files::invalid(
                            origin,
                            problem,
                            "Create that file, or correct the path.",
                        ));
                    }
                    included.push(path);
                }
                references.push(reference.to_owned());
                resolved.extend([before, value]);
                literal.extend([before, "0"]);
                rest = after;
            }
            resolved.push_str(rest);
            literal.push_str(rest);
        }
        // OpenCode 1 adds `$schema` to files that lack it, which is no edit of the user's.
        let parse = |text| {
            let mut fields = files::parse_object(text, origin)?;
            fields.shift_remove("$schema");
            Result::<_>::Ok(fields)
        };
        let (resolved, literal) = (Value::Object(parse(&resolved)?), parse(&literal)?);
        check_rules(&resolved, origin)?;
        Ok(Self { resolved, literal, variables, included, references })
    }
}

/// The text before the next `{env:…}` or `{file:…}`, the reference, and the text after it.
fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let mut opens = text.match_indices('{').map(|(at, _)| at);
    let start = opens.find(|&at| text[at..].starts_with("{env:") || text[at..].starts_with("{file:"))?;
    let end = start + text[start..].find('}')? + 1;
    Some((&text[..start], &text[start..end], &text[end..]))
}

/// OpenCode 2 skips a rule that it cannot read, so a misspelt deny would allow.
fn check_rules(config: &Value, origin: &str) -> Result<()> {
    match super::risks::all_effects(config)
        .into_iter()
        .find(|effect| !matches!(*effect, "allow" | "ask" | "deny"))
    {
        Some(_) => Err(files::invalid(
            origin,
            "a permission has an unknown value",
            "Use \"allow\", \"ask\" or \"deny\".",
        )),
        None => Ok(()),
    }
}
