//! An answer that must be JSON of a given shape. It is asked for in the prompt, and checked here.

use jsonschema::Validator;
use pulldown_cmark::{Event, Parser, Tag};
use serde_json::Value;

use crate::{
    model::{Code, Error, Result},
    text::Cleaner,
};

const FAULTS_SHOWN: usize = 10;
const ONLY_JSON: &str = "one JSON value and nothing else: no prose and no code fence";

pub struct Schema {
    pub document: Value,
    /// How often the model may correct its answer.
    pub repairs: u32,
}

impl Schema {
    /// It fetches nothing, so a reference to another file or a URL is an error.
    pub fn validator(&self) -> Result<Validator> {
        jsonschema::options().should_validate_formats(true).build(&self.document).map_err(|error| {
            let message = format!("The --schema file is not a usable JSON Schema: {error}");
            Error::new(Code::Usage, message, "Correct it. A `$ref` can only point into the same file.")
        })
    }

    pub fn instruction(&self) -> String {
        format!(
            "\n\nWhen you are done, your final message must be {ONLY_JSON}. It must fit this JSON Schema:\n{}",
            self.document
        )
    }
}

/// The answer's value as it may be shown, or what is wrong with it.
pub fn check(validator: &Validator, answer: &str, cleaner: &Cleaner) -> Result<Value, String> {
    let value = parse_output(answer)?;
    let shown = cleaner.json(&value);
    // The messages leave the values out: they can be long, and the model has them.
    let faults = validator.iter_errors(&shown).take(FAULTS_SHOWN);
    let faults: Vec<_> = faults
        .map(|fault| format!("at `{}`, {}", or_top(fault.instance_path().as_str()), fault.masked()))
        .collect();
    match faults.is_empty() {
        true => Ok(shown),
        false if validator.is_valid(&value) => Err(format!("with its secrets masked, {}", faults.join("; "))),
        false => Err(faults.join("; ")),
    }
}

pub fn parse_output(answer: &str) -> Result<Value, String> {
    let parsed = serde_json::from_str(answer.trim_start_matches('\u{feff}'));
    parsed.or_else(|error| fenced(answer).ok_or_else(|| format!("it is not JSON ({error})")))
}

fn or_top(pointer: &str) -> &str {
    if pointer.is_empty() { "/" } else { pointer }
}

/// The JSON in a Markdown answer, if exactly one of its code blocks holds any.
fn fenced(answer: &str) -> Option<Value> {
    let mut blocks: Vec<String> = Vec::new();
    let mut is_in_block = false;
    for event in Parser::new(answer) {
        match event {
            Event::Text(text) if is_in_block => blocks.last_mut()?.push_str(&text),
            event => {
                is_in_block = matches!(event, Event::Start(Tag::CodeBlock(_)));
                blocks.extend(is_in_block.then(String::new));
            }
        }
    }
    let mut values = blocks.iter().filter_map(|block| serde_json::from_str(block).ok());
    values.next().filter(|_| values.next().is_none())
}

pub fn repair(fault: &str) -> String {
    format!(
        "Your final message does not fit the JSON Schema: {fault}. Send it again, corrected, as {ONLY_JSON}."
    )
}

pub fn mismatch(fault: &str) -> Error {
    let next = "Loosen the schema, choose another model, or raise `turn.schemaRepairs`.";
    Error::new(Code::SchemaMismatch, format!("The answer does not fit the schema: {fault}."), next)
}
