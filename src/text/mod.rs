//! The border that agents' text crosses: sanitised first, then redacted.
//!
//! Events, results and index rows hold [`Clean`], and only a [`Cleaner`] makes one from a string.

mod redact;
mod sanitise;
pub mod secrets;
mod shapes;

use std::{fmt, ops::Deref, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use redact::MASK;
use redact::{RedactStream, Redactor};
use sanitise::Sanitiser;
pub use sanitise::sanitise;

/// Text without terminal controls or secrets. Deserialise it only from our own host or index.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Clean(String);

impl Clean {
    pub fn push(&mut self, more: &Clean) {
        self.0.push_str(more);
    }
}

impl From<Clean> for String {
    fn from(clean: Clean) -> Self {
        clean.0
    }
}

impl Deref for Clean {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Clean {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone)]
pub struct Cleaner {
    redactor: Option<Arc<Redactor>>,
}

impl Cleaner {
    /// Masks the given values and everything shaped like a credential.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        Self { redactor: Some(Arc::new(Redactor::new(secrets))) }
    }

    /// Compiles the patterns that any stream needs, which its first text would else wait for.
    pub fn prepare() {
        Self::new([]).stream().push("any");
    }

    /// This cleaner, or one that only sanitises where the user turned `logging.redact` off.
    pub fn for_output(&self, redact: bool) -> Self {
        Self { redactor: self.redactor.clone().filter(|_| redact) }
    }

    pub fn clean(&self, text: &str) -> Clean {
        let text = sanitise(text);
        Clean(match &self.redactor {
            Some(redactor) => redactor.redact(text),
            None => text,
        })
    }

    /// The text on one line of at most `limit` characters. Cut after redaction, so that no secret
    /// is shortened past recognition.
    pub fn line(&self, text: &str, limit: usize) -> Clean {
        let clean = self.clean(text);
        let mut words = clean.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
        let mut line: String = words.by_ref().take(limit).collect();
        if words.next().is_some() {
            line.pop();
            line.push('…');
        }
        Clean(line)
    }

    /// For a person who must approve the text: hidden characters are spelt out instead of dropped, and
    /// nothing that a shell would act on is masked.
    pub fn reveal(&self, text: &str) -> Clean {
        let text = sanitise::spell_out(text);
        Clean(self.redactor.as_ref().map(|redactor| redactor.redact_words(&text)).unwrap_or(text))
    }

    /// Those of the given values that the text holds. Mere shapes do not count.
    pub fn known_in(&self, text: &str) -> Vec<String> {
        self.redactor.iter().flat_map(|redactor| redactor.known_in(text)).collect()
    }

    /// Cleans each string, so that the result is still JSON of the same shape.
    pub fn json(&self, value: &Value) -> Value {
        let field = |(key, value): (&String, &Value)| {
            let key = self.clean(key).0;
            // The name can be what gives a secret away.
            let is_named_secret = |text: &str| {
                let masks = |text: &str| self.clean(text).matches(MASK).count();
                masks(&format!("\"{key}\": \"{text}\"")) > masks(&key) + masks(text)
            };
            let value =
                if value.as_str().is_some_and(is_named_secret) { MASK.into() } else { self.json(value) };
            (key, value)
        };
        match value {
            Value::String(text) => self.clean(text).0.into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => fields.iter().map(field).collect(),
            other => other.clone(),
        }
    }

    pub fn stream(&self) -> CleanStream {
        CleanStream {
            sanitiser: Sanitiser::default(),
            redactor: self.redactor.clone().map(RedactStream::new),
        }
    }
}

/// Cleans text that arrives in pieces, with the same result as cleaning it whole.
pub struct CleanStream {
    sanitiser: Sanitiser,
    redactor: Option<RedactStream>,
}

impl CleanStream {
    pub fn push(&mut self, piece: &str) -> Clean {
        let text = self.sanitiser.push(piece);
        Clean(match &mut self.redactor {
            Some(redactor) => redactor.push(&text),
            None => text,
        })
    }

    /// Releases what was held back and starts afresh.
    pub fn finish(&mut self) -> Clean {
        self.sanitiser = Sanitiser::default();
        Clean(self.redactor.as_mut().map(RedactStream::finish).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests;
