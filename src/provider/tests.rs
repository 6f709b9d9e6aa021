//! No history or export, however odd, makes a provider panic or show a secret.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Provider, of};
use crate::{
    arbitrary::{json_for, seeded},
    text::Cleaner,
};

fn rows(sources: &[&'static str]) -> impl Strategy<Value = Vec<Value>> + use<> {
    prop::collection::vec(json_for(sources), 1..4)
}

/// A word of the archive stands for the secret.
fn is_read_safely(provider: &dyn Provider, mut archive: Value) -> bool {
    let cleaner = Cleaner::new([&"项😀".to_owned()]);
    provider.describe(&archive);
    let transcript = json!(provider.transcript(&archive, &cleaner));
    provider.redact(&mut archive, &cleaner);
    !format!("{transcript}{archive}").contains("项😀")
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_opencode_export_is_read(
        rows in rows(&[include_str!("opencode/transcript.rs"), include_str!("opencode/archive.rs")]),
        is_second: bool,
    ) {
        let parts = json!({ "type": "assistant", "info": { "role": "assistant" }, "parts": rows, "content": rows });
        let info = json!({ "id": "ses_a", "location": is_second.then(|| json!({})) });
        let messages = [rows.clone(), vec![parts]].concat();
        let archive = json!({ "info": info, "messages": messages, "subagents": rows });
        prop_assert!(is_read_safely(of("opencode"), archive));
    }

    #[test]
    fn any_session_file_is_read((id, rows) in prop_oneof![
        (Just("claude"), rows(&[include_str!("claude/history.rs"), include_str!("claude/tools.rs")])),
        (Just("codex"), rows(&[include_str!("codex/history.rs")])),
        (Just("gemini"), rows(&[include_str!("gemini/history.rs")])),
        (Just("pi"), rows(&[include_str!("pi/history.rs")])),
    ]) {
        let archive = json!({ "rows": rows });
        prop_assert!(is_read_safely(of(id), archive));
    }
}
