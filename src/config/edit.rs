//! Changes one key in a config file, and keeps the rest of it as it was written.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::{
    Environment,
    files::{self, invalid},
};
use crate::model::Result;

/// Sets the key, or removes it for `None`. Says whether the file changed.
pub fn edit(env: &Environment, file: &Path, key: &str, value: Option<&Value>) -> Result<bool> {
    let lock = files::lock_file(&env.data_dir().join("config.lock"))?;
    lock.lock()?;
    let before = files::read_text(file)?.unwrap_or_default();
    files::parse_object(&before, file.display())?;
    let root = CstRootNode::parse(&before, &files::JSONC)
        .map_err(|error| invalid(file.display(), error, "Fix the syntax."))?;
    let path: Vec<_> = key.split('.').collect();
    match (value, root.object_value()) {
        (Some(value), _) => set(&root.object_value_or_set(), &path, value),
        (None, Some(object)) => remove(&object, &path),
        (None, None) => {}
    }
    let after = root.to_string();
    if after != before {
        files::replace(file, after.as_bytes())?;
    }
    Ok(after != before)
}

fn set(object: &CstObject, path: &[&str], value: &Value) {
    match (path, path.first().and_then(|name| object.get(name))) {
        ([_], Some(property)) => property.set_value(input(value)),
        ([name], None) => drop(object.append(name, input(value))),
        ([name, rest @ ..], _) => set(&object.object_value_or_set(name), rest, value),
        ([], _) => {}
    }
}

/// Takes along each section that this leaves with nothing in it, not even a comment.
fn remove(object: &CstObject, path: &[&str]) {
    let Some((property, rest)) = path.split_first().and_then(|(name, rest)| Some((object.get(name)?, rest)))
    else {
        return;
    };
    let is_empty = |section: &CstObject| section.to_string().split_whitespace().collect::<String>() == "{}";
    match property.object_value().filter(|section| !rest.is_empty() && !is_empty(section)) {
        Some(section) => {
            remove(&section, rest);
            if is_empty(&section) {
                property.remove();
            }
        }
        None if rest.is_empty() => property.remove(),
        None => {}
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
        Value::Null => CstInputValue::Null,
    }
}
