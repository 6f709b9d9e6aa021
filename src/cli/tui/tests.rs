//! Snapshots of each view, from replies and events as the host sends them. `INSTA_UPDATE=always` rewrites them.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use jiff::{SignedDuration, Timestamp};
use ratatui::{Terminal, backend::TestBackend, style::Color};
use serde_json::{Value, json};

use super::{
    app::{App, Effect, Job, Printed, Purpose},
    draw,
};
use crate::model::{TurnResult, Usage};

fn session(
    id: u32,
    title: &str,
    status: &str,
    provider: &str,
    model: &str,
    minutes: i64,
    cost: f64,
) -> Value {
    let time = Timestamp::now() - SignedDuration::from_mins(minutes);
    json!({
        "id": format!("apx_{id:06}0000000000"), "providerId": provider, "providerSessionId": "own", "title": title,
        "workspacePath": "/home/me/shop", "status": status, "model": model, "sharedTo": [], "createdAt": time,
        "updatedAt": time, "usage": Usage { cost_usd: cost, ..Usage::default() },
    })
}

fn reply(app: &mut App, purpose: Purpose, result: Value) {
    app.replied(purpose, Ok(serde_json::value::to_raw_value(&result).unwrap()));
}

fn list(app: &mut App, sessions: &[Value], cursor: Option<&str>, is_first: bool) {
    let filter = app.list.filter.clone();
    reply(app, Purpose::Page { filter, is_first }, json!({ "sessions": sessions, "nextCursor": cursor }));
}

fn empty() -> App {
    let (workspace, home, provider) = ("/home/me/shop".into(), "/home/me".into(), "opencode".into());
    let mut app = App { workspace, home, provider, has_colour: true, ..App::default() };
    list(&mut app, &[], None, true);
    app
}

fn busy() -> App {
    let all = [
        session(1, "Upgrade the dependencies", "running", "codex", "gpt-6.2-sol", 0, 0.0),
        session(
            2,
            "修复结账页面的测试 🛒 并且更新所有文档",
            "completed",
            "claude",
            "claude-sonnet-5-6",
            7,
            1.25,
        ),
        session(
            3,
            "Fix the flaky checkout test",
            "waiting",
            "opencode",
            "anthropic/claude-sonnet-5-6",
            12,
            0.0421,
        ),
        session(4, "Explain the cache", "failed", "gemini", "gemini-2.5-pro", 3000, 0.0),
    ];
    let mut app = empty();
    reply(&mut app, Purpose::Active, json!({ "sessions": [all[0], all[2]] }));
    list(&mut app, &all, None, true);
    app
}

fn follow(app: &mut App, events: impl IntoIterator<Item = Value>) {
    let id = app.list.selected().unwrap().id.clone();
    reply(app, Purpose::Followed(id.clone()), json!({ "turnId": id }));
    for event in events {
        app.event(
            serde_json::from_value(json!({ "turnId": id, "epoch": "e", "seq": 1, "event": event })).unwrap(),
        );
    }
}

fn asking(mut request: Value) -> App {
    let common = json!({ "type": "approval.requested", "id": "apr_1", "sessionId": "", "summary": "", "subagent": false });
    request.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    let mut app = busy();
    let events = [
        json!({ "type": "text", "text": "The test depends on **the order** of two requests." }),
        json!({ "type": "text.end" }),
        json!({ "type": "tool.started", "id": 1, "tool": "shell", "summary": "npm test", "subagent": false }),
        json!({ "type": "tool.finished", "id": 1, "tool": "shell", "durationMs": 5, "error": "exit 1" }),
        request,
    ];
    follow(&mut app, events);
    app
}

fn command() -> App {
    let reason = "destroys uncommitted work";
    asking(
        json!({ "kind": "permission", "tool": "shell", "detail": "git checkout -- src && npm test", "rule": "git-discard", "reason": reason }),
    )
}

fn finished() -> App {
    let (mut app, mut result) = (busy(), json!(TurnResult::new("t", "claude")));
    press(&mut app, "jj");
    let files = json!([{ "path": "src/结账.ts", "change": "modified", "additions": 3, "deletions": 1 }]);
    let fields = json!({ "type": "result", "ok": true, "status": "completed", "durationMs": 4300, "answer": "# 完成\n\n测试现在通过了，文档也已经更新完毕，请查看下面的改动 ✅", "files": files });
    result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    follow(&mut app, [result]);
    app
}

fn press(app: &mut App, keys: &str) {
    let code = |key| if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
    keys.chars().for_each(|key| app.input(Event::Key(code(key).into())));
}

fn drawn(app: &mut App, width: u16, height: u16) -> Terminal<TestBackend> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw::all(frame, app)).unwrap();
    terminal
}

fn screen(app: &mut App, width: u16, height: u16) -> String {
    let shown = drawn(app, width, height).backend().to_string();
    let rows =
        shown.lines().map(|row| row.split("\" Hidden by").next().unwrap().trim_matches('"').trim_end());
    rows.collect::<Vec<_>>().join("\n")
}

/// Gives the command that was started last this output.
fn printed(mut app: App, keys: &str, out: &str) -> App {
    press(&mut app, keys);
    let job = app
        .effects
        .drain(..)
        .filter_map(|effect| if let Effect::Run(_, job) = effect { Some(job) } else { None })
        .next_back();
    app.finished(job.unwrap_or(Job::Quiet), Printed { is_ok: true, out: out.into(), err: String::new() });
    app
}

fn views() -> Vec<(&'static str, App)> {
    let after = |app, keys| printed(app, keys, "");
    let diff = format!("--- a/a.ts\n+++ b/a.ts\n@@ -1 +1,30 @@\n-old\n{}", "+\tnew\n".repeat(30));
    let choices = json!([{ "label": "Retry", "description": "Hides the race" }, { "label": "Await", "description": "Fixes it" }]);
    let question =
        json!({ "text": "How should it be fixed?", "choices": choices, "multiple": false, "freeText": true });
    vec![
        ("empty", empty()),
        ("waiting", command()),
        ("finished", finished()),
        ("command", after(command(), "a")),
        ("reason", after(command(), "anKeep my edits")),
        (
            "edit",
            after(
                asking(json!({ "kind": "permission", "tool": "edit", "detail": "a.ts", "diff": diff })),
                "a",
            ),
        ),
        ("question", after(asking(json!({ "kind": "question", "questions": [question] })), "a7\n")),
        ("plan", after(asking(json!({ "kind": "plan", "plan": "# Plan\n1. Await both requests." })), "a")),
        ("new_run", after(finished(), "n写一个测试")),
        ("follow_up", after(finished(), "p")),
        ("export", after(finished(), "e")),
        ("share", after(finished(), "s")),
        ("delete", after(finished(), "D")),
        ("filter", after(finished(), "/cache")),
        ("help", after(finished(), "?")),
        ("diff", printed(finished(), "c", &diff)),
        (
            "table",
            after(printed(busy(), "2", "ID    PROVIDER\nrt_1  opencode 1.19.5\nrt_2  codex 0.177.4\n"), "jx"),
        ),
    ]
}

#[test]
fn each_view_looks_as_its_snapshot() {
    for (name, mut app) in views() {
        insta::assert_snapshot!(name, screen(&mut app, 80, 24));
    }
    insta::assert_snapshot!("wide", screen(&mut command(), 130, 16));
    insta::assert_snapshot!("narrow", screen(&mut command(), 50, 12));
}

#[test]
fn every_view_is_drawn_at_any_size_in_the_terminals_own_colours() {
    let is_own = |colour| {
        !matches!(colour, Color::Rgb(..) | Color::Indexed(_) | Color::Black | Color::White | Color::Gray)
    };
    for (name, mut app) in views() {
        for (width, height) in [(0, 0), (1, 1), (39, 30), (40, 10), (69, 11), (70, 10), (300, 90)] {
            let terminal = drawn(&mut app, width, height);
            let cells = &terminal.backend().buffer().content;
            assert!(cells.iter().all(|cell| is_own(cell.fg) && cell.bg == Color::Reset), "{name}");
        }
        app.has_colour = false;
        assert!(
            drawn(&mut app, 80, 24).backend().buffer().content.iter().all(|cell| cell.fg == Color::Reset),
            "{name}"
        );
    }
}

#[test]
fn a_key_never_acts_on_what_was_not_shown() {
    let replies = |app: &App| {
        app.effects.iter().filter(|it| matches!(it, Effect::Run(..) | Effect::Call(_, Purpose::Done))).count()
    };
    let mut app = command();
    app.effects.clear();
    app.input(Event::Paste("ayDy".into()));
    press(&mut app, "ya");
    screen(&mut app, 80, 24);
    app.input(Event::Key(KeyEvent::new(KeyCode::Char('s'), KeyModifiers::CONTROL)));
    let resolved = json!({ "turnId": app.stream.turn_id, "epoch": "e", "seq": 2, "event": { "type": "approval.resolved", "id": "apr_1", "decision": "denied" } });
    app.event(serde_json::from_value(resolved).unwrap());
    press(&mut app, "y quit\nxy");
    assert_eq!(replies(&app), 0);
    assert!(screen(&mut app, 80, 24).contains("answered elsewhere"));

    let mut app =
        asking(json!({ "kind": "permission", "tool": "shell", "detail": "true\n".repeat(30) + "the end" }));
    app.effects.clear();
    for (key, shows_end, sent) in [("a", false, 0), ("y", true, 0), ("y", false, 1)] {
        press(&mut app, key);
        assert_eq!((screen(&mut app, 80, 24).contains("the end"), replies(&app)), (shows_end, sent));
    }
}

#[test]
fn a_draft_a_long_line_and_a_filtered_request_stay_within_reach() {
    let mut app = printed(finished(), "t", &("word ".repeat(900) + "last"));
    press(&mut app, "G");
    assert!(screen(&mut app, 80, 24).contains("last"));
    press(&mut app, "qnMy draft");
    app.input(Event::Key(KeyCode::Esc.into()));
    press(&mut app, "n");
    assert!(screen(&mut app, 80, 24).contains("My draft"));
    app.input(Event::Key(KeyCode::Esc.into()));
    press(&mut app, "/absent\n");
    list(&mut app, &[], None, true);
    assert!(screen(&mut app, 80, 24).contains("1 waiting"));
    press(&mut app, "a");
    list(&mut app, &[], None, true);
    assert!(screen(&mut app, 80, 24).contains("▌Fix the flaky"));
}

#[test]
fn the_selection_and_later_pages_outlast_a_refresh() {
    let rows = |ids: std::ops::Range<u32>| {
        ids.map(|id| session(id, "t", "idle", "pi", "m", id.into(), 0.0)).collect::<Vec<_>>()
    };
    let mut app = empty();
    list(&mut app, &rows(1..101), Some("more"), true);
    press(&mut app, "G");
    assert!(matches!(
        app.effects.iter().rev().nth(1),
        Some(Effect::Call(_, Purpose::Page { is_first: false, .. }))
    ));
    list(&mut app, &rows(101..151), None, false);
    press(&mut app, "G");
    list(&mut app, &rows(0..100), Some("more"), true);
    assert_eq!(
        (app.list.position(), &app.list.selected().unwrap().id[..10]),
        ("151/151".into(), "apx_000150")
    );
}
