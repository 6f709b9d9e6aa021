//! One self-contained page, with no script and no outside request.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{Document, escape};
use crate::{
    model::{Entry, Patch, ToolUse},
    text::sanitise,
};

const STYLE: &str = include_str!("../../assets/page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

pub fn page(document: &Document) -> String {
    let title = escape(&document.session.title);
    let mut out = format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<meta name=\"referrer\" content=\"no-referrer\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n<header>\n<h1>{title}</h1>\n<dl>"
    );
    for (label, value) in document.facts() {
        out += &format!("<div><dt>{label}</dt><dd>{}</dd></div>", escape(&value));
    }
    out += "</dl>\n</header>\n<main>\n";
    entries(&document.transcript.entries, &mut out);
    if !document.patches.is_empty() {
        out += "<h2 class=\"changes\">Changes</h2>\n";
    }
    for Patch { file, patch } in document.patches {
        let counts = format!(
            "<span class=\"count\"><ins>+{}</ins> <del>−{}</del></span>",
            file.additions, file.deletions
        );
        let open = if file.additions.saturating_add(file.deletions) <= 200 { " open" } else { "" };
        out += &format!("<details{open}><summary><code>{}</code>{counts}</summary>", escape(&file.path));
        diff(patch, &mut out);
        out += "</details>\n";
    }
    out + &format!(
        "</main>\n<footer>{} · exported by agentproxy</footer>\n</body>\n</html>\n",
        escape(&document.session.id)
    )
}

fn entries(list: &[Entry], out: &mut String) {
    for entry in list {
        match entry {
            Entry::User { text, attachments } => {
                let files: String = attachments
                    .iter()
                    .map(|name| format!("<span class=\"file\">{}</span>", escape(name)))
                    .collect();
                *out += &format!(
                    "<section class=\"user\"><h2>Prompt</h2><p>{}</p>{files}</section>\n",
                    escape(text.trim_end())
                );
            }
            Entry::Assistant { text } => {
                *out += "<section class=\"answer\">\n";
                markdown(text, out);
                *out += "</section>\n";
            }
            Entry::Reasoning { text } => {
                *out += &format!(
                    "<details class=\"reasoning\"><summary>Reasoning</summary><p>{}</p></details>\n",
                    escape(text.trim())
                );
            }
            Entry::Error { text } => *out += &format!("<p class=\"error\">{}</p>\n", escape(text)),
            Entry::Tool(call) => tool(call, out),
        }
    }
}

fn tool(call: &ToolUse, out: &mut String) {
    let failed = call
        .outcome
        .remark()
        .map(|word| format!("<span class=\"count\"><del>{word}</del></span>"))
        .unwrap_or_default();
    *out += &format!(
        "<details><summary><b>{}</b><code>{}</code>{failed}</summary>",
        escape(&call.tool),
        escape(&call.summary)
    );
    if !call.subagent.is_empty() {
        *out += "<div class=\"subagent\">\n";
        entries(&call.subagent, out);
        *out += "</div>";
    } else if !call.patch.is_empty() {
        diff(&call.patch, out);
    } else {
        for (class, text) in [("input", &call.input), ("output", &call.output)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
        {
            *out += &format!("<pre class=\"{class}\">{}</pre>", escape(text.trim_end()));
        }
    }
    *out += "</details>\n";
}

fn diff(patch: &str, out: &mut String) {
    *out += "<pre class=\"diff\">";
    let mut in_hunk = false;
    for line in patch.lines() {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff "));
        let tag = match line.as_bytes().first() {
            _ if !in_hunk && !line.starts_with("diff ") => continue,
            Some(b'+') => "ins",
            Some(b'-') => "del",
            Some(b'@' | b'd' | b'\\') => "i",
            _ => "span",
        };
        *out += &format!("<{tag}>{}\n</{tag}>", escape(line));
    }
    *out += "</pre>";
}

/// Raw HTML is shown as text, an image becomes a link, and a link can lead only to the web.
fn markdown(text: &str, out: &mut String) {
    let mut links = Vec::new();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let events = Parser::new_ext(text, options).filter_map(|event| match event {
        // Entities can decode to control characters, so the text is sanitised again.
        Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
            Some(Event::Text(sanitise(&text).into()))
        }
        Event::Start(Tag::HtmlBlock) => {
            Some(Event::Start(Tag::CodeBlock(pulldown_cmark::CodeBlockKind::Indented)))
        }
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::CodeBlock)),
        Event::Start(
            Tag::Link { link_type, dest_url, id, .. } | Tag::Image { link_type, dest_url, id, .. },
        ) => {
            let is_web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
            links.push(is_web);
            is_web.then_some(Event::Start(Tag::Link { link_type, dest_url, title: "".into(), id }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => links.pop()?.then_some(Event::End(TagEnd::Link)),
        other => Some(other),
    });
    pulldown_cmark::html::push_html(out, events);
}
