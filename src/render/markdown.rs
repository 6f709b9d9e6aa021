//! Markdown as GitHub shows it, with tool calls folded.

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::{Document, escape};
use crate::model::{Entry, ToolUse};

pub fn text(document: &Document) -> String {
    let mut out = format!("# {}\n\n", literal(&document.session.title));
    out.extend(document.facts().iter().map(|(label, value)| format!("- **{label}:** {}\n", literal(value))));
    entries(&document.transcript.entries, "##", &mut out);
    if !document.patches.is_empty() {
        out += "\n## Changes\n";
        out += &fenced("diff", &document.patches.iter().map(|patch| &*patch.patch).collect::<String>());
    }
    out
}

fn entries(list: &[Entry], heading: &str, out: &mut String) {
    let mut was_user = None;
    for entry in list {
        let is_user = matches!(entry, Entry::User { .. });
        if was_user.replace(is_user) != Some(is_user) {
            *out += &format!("\n{heading} {}\n", if is_user { "Prompt" } else { "Agent" });
        }
        match entry {
            Entry::User { text, attachments } => {
                *out += &quoted(text);
                out.extend(attachments.iter().map(|name| format!("\nAttached: {}\n", literal(name))));
            }
            Entry::Assistant { text } => *out += &quoted(text),
            Entry::Reasoning { text } => {
                *out += &format!("\n<details><summary>Reasoning</summary>\n{}\n</details>\n", quoted(text))
            }
            Entry::Error { text } => *out += &format!("\n**Error:** {}\n", literal(text)),
            Entry::Tool(call) => tool(call, out),
        }
    }
}

fn tool(call: &ToolUse, out: &mut String) {
    let failed = call.outcome.remark().map(|word| format!(" ({word})")).unwrap_or_default();
    *out += &format!(
        "\n<details><summary><b>{}</b> <code>{}</code>{failed}</summary>\n",
        escape(&call.tool),
        escape(&call.summary)
    );
    if !call.subagent.is_empty() {
        entries(&call.subagent, "####", out);
    } else if !call.patch.is_empty() {
        *out += &fenced("diff", &call.patch);
    } else {
        out.extend(
            [&call.input, &call.output]
                .into_iter()
                .filter(|text| !text.is_empty())
                .map(|text| fenced("text", text)),
        );
    }
    *out += "\n</details>\n";
}

pub fn fenced(language: &str, text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("\n{fence}{language}\n{}\n{fence}\n", text.trim_end_matches('\n'))
}

pub fn literal(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| "\\`*_<>&#|~".contains(c).then_some('\\').into_iter().chain([c]));
    escaped.collect::<String>().replace('\n', " ").replace("](", "]\\(").replace("![", "!\\[")
}

fn is_markup(event: Event) -> bool {
    matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }))
}

/// Markdown in a block quote, which no unclosed fence can leave, with HTML and images made inert.
fn quoted(text: &str) -> String {
    let source: String = text.trim_end().lines().map(|line| format!("> {line}\n")).collect();
    // Only in code do `<` and `![` mean nothing.
    let events = Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter();
    let code = events.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let inert = |prose: &str| prose.replace('<', "&lt;").replace("![", "!&#8203;[");
    let (mut out, mut copied) = (String::from("\n"), 0);
    for (_, range) in code {
        out += &inert(&source[copied..range.start]);
        out += &source[range.clone()];
        copied = range.end;
    }
    out += &inert(&source[copied..]);
    // Escaping can change where code ends, and then nothing is spared.
    if Parser::new_ext(&out, Options::ENABLE_TABLES).any(is_markup) { inert(&out) } else { out }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn code_is_kept_and_markup_is_not() {
        assert_eq!(quoted("`<T>` <b>\n```\n<T>"), "\n> `<T>` &lt;b>\n> ```\n> <T>\n");
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(3000))]

        #[test]
        fn said_text_yields_no_html_or_image(text in "(<b>|<div>|<!--|!\\[a\\]\\(b\\)|`|```|\n|\n\n|    |\\\\|> |- |a){0,14}") {
            let document = quoted(&text) + &fenced("text", &text) + &literal(&text);
            prop_assert!(!Parser::new(&document).any(is_markup), "{document}");
        }
    }
}
