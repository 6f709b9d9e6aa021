//! The key table as a JSON Schema, for editors.

use serde_json::{Value, json};

use super::keys::{KEYS, Kind};

pub fn schema() -> Value {
    let section = || json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut root = section();
    root["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    root["title"] = "agentproxy config".into();
    root["properties"]["$schema"] = json!({ "type": "string" });
    for key in KEYS {
        let leaf = key.name.split('.').fold(&mut root, |parent, name| {
            let child = &mut parent["properties"][name];
            if child.is_null() {
                *child = section();
            }
            child
        });
        *leaf = match key.kind {
            Kind::Flag => json!({ "type": ["boolean", "null"] }),
            Kind::Count => json!({ "type": ["integer", "null"], "minimum": 0, "maximum": 1000 }),
            Kind::Steps => json!({ "type": ["integer", "null"], "minimum": 1, "maximum": 1_000_000 }),
            Kind::Dollars => {
                json!({ "type": ["number", "null"], "exclusiveMinimum": 0, "maximum": 1_000_000 })
            }
            Kind::Port => json!({ "type": ["integer", "null"], "minimum": 0, "maximum": 65535 }),
            Kind::Duration => json!({ "type": ["string", "number", "null"], "minimum": 0 }),
            Kind::Patterns | Kind::Rules => {
                json!({ "type": ["array", "null"], "items": { "type": "string" } })
            }
            Kind::Commands => {
                let command = json!({ "type": "array", "items": { "type": "string" }, "minItems": 1 });
                json!({ "type": ["object", "null"], "additionalProperties": command })
            }
            Kind::OneOf(choices) => {
                json!({ "enum": choices.iter().map(Some).chain([None]).collect::<Vec<_>>() })
            }
            Kind::Url => json!({ "type": ["string", "null"], "pattern": "^https?://" }),
            Kind::Text | Kind::Secret | Kind::Path | Kind::Program | Kind::Loopback => {
                json!({ "type": ["string", "null"], "minLength": 1 })
            }
        };
        leaf["description"] = key.help.into();
        if let Ok(default) = key.parse(key.default, "built-in") {
            leaf["default"] = default;
        }
    }
    root
}
