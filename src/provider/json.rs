//! Agents add and drop fields from one release to the next, so a missing one reads as empty.

use serde_json::Value;

pub trait Loose {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> u64;

    /// A string, or the `text` of each block in a list.
    fn joined(&self) -> String;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn joined(&self) -> String {
        let blocks = self.items().iter().map(|block| &block["text"]).chain([self]);
        blocks.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }
}
