//! GitHub Actions: the job summary, and output that its runner cannot take for a command.

use std::io::Write;

use super::{context::Context, format};
use crate::{
    model::TurnResult,
    render::markdown::{fenced, literal},
};

/// GitHub drops a step's whole summary at 1 MiB, and a step can hold several runs.
const ANSWER_BYTES: usize = 60_000;
const ROWS_SHOWN: usize = 50;

/// The runner obeys `::name::` at the start of a line, and `##[name]` anywhere. It trims a line and
/// compares loosely, so what is not visible ASCII is passed over here.
pub fn defuse(text: &str) -> String {
    let lines = text.split_inclusive('\n').map(|line| {
        let mut visible = line.char_indices().filter(|(_, c)| c.is_ascii_graphic() || c.is_alphanumeric());
        match (visible.next(), visible.next()) {
            (Some((_, ':')), Some((second, ':'))) => format!("{}\\{}", &line[..second], &line[second..]),
            _ => line.into(),
        }
    });
    lines.collect::<String>().replace("##[", "##\\[")
}

/// The same in JSON, which loses nothing by it.
pub fn defuse_json(json: &str) -> String {
    json.replace("##[", "#\\u0023[")
}

pub fn add_summary(context: &Context, result: &TurnResult) {
    let Some(path) = context.env.var("GITHUB_STEP_SUMMARY").filter(|_| context.ui.is_on_github) else {
        return;
    };
    // Cleaned again, since `logging.redact` may have left the result unmasked.
    let summary = context.ui.cleaner().clean(&summary(result));
    let file = fs_err::OpenOptions::new().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(summary.as_bytes())) {
        context.warn(&error.into(), "The job summary lacks this run.");
    }
}

fn summary(result: &TurnResult) -> String {
    let mark = if result.ok { "✅" } else { "❌" };
    let mut text = format!("### {mark} agentproxy: {}\n", format::name_of(result.status));
    if let Some(id) = &result.session_id {
        let (model, time) =
            (literal(result.model.as_deref().unwrap_or("-")), format::duration(result.duration_ms));
        let (tokens, cost) = (result.usage.tokens(), result.usage.cost().unwrap_or("-".into()));
        text += "\n| Model | Time | Tokens | Cost | Session |\n|---|---|---|---|---|\n";
        text += &format!("| {model} | {time} | {tokens} | {cost} | `{id}` |\n");
    }
    let error = result.error.iter().map(|it| {
        format!("{} (exit {}): {}\n{}", format::name_of(it.code), it.code.exit(), it.message, it.next)
    });
    let denials = result.denials.iter().map(|it| format!("{} {}: {}", it.tool, it.summary, it.reason));
    let files = result.files.iter().map(|file| anstream::adapter::strip_str(&format::file(file)).to_string());
    let answer = result.output.as_ref().map_or(result.answer.to_string(), |output| format!("{output:#}"));
    let answer = match answer.len() > ANSWER_BYTES {
        true => format!(
            "{}\n… cut here; stdout has all of it",
            answer[..answer.floor_char_boundary(ANSWER_BYTES)]
                .trim_end_matches(|c: char| c.is_ascii_graphic())
        ),
        false => answer,
    };
    // In code blocks, where no link, image or HTML is live.
    for (title, body) in
        [("Error", rows(error)), ("Refused", rows(denials)), ("Files", rows(files)), ("Answer", answer)]
    {
        if !body.is_empty() {
            text += &format!("\n**{title}**\n{}", fenced("text", &body));
        }
    }
    text + "\n"
}

fn rows(rows: impl ExactSizeIterator<Item = String>) -> String {
    let more =
        rows.len().checked_sub(ROWS_SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    rows.take(ROWS_SHOWN).chain(more).collect::<Vec<_>>().join("\n")
}
