//! What goes into a turn, and what a turn that works reports.

use std::time::Duration;

use crate::prelude::*;

on_all![
    a_turn_reports_its_events_usage_and_files,
    edits_land_and_are_listed_in_an_odd_folder_without_git,
    the_prompt_and_its_files_arrive_byte_for_byte,
    a_subagents_work_counts,
    secrets_and_escapes_reach_no_output_and_no_row,
    parallel_runs_on_a_new_home_keep_their_answers_and_patches_apart,
];

fn a_turn_reports_its_events_usage_and_files(world: &mut World) {
    write(world.workspace.join("old.txt"), "old\n");
    write(world.workspace.join("mine.txt"), "the user's own edit\n");
    let config = std::fs::read(world.agent_config_path()).unwrap();
    let steps = [
        Step::default().think("Hmm.").say("First.").shell("rm old.txt; echo two > notes.txt"),
        world.write_step("src/new.txt", "a\nb\n"),
        say("# Done\n\n").say("All **good**."),
    ];
    let run = world.run(&["run", "--stream", &world.model.script(steps)]);
    let mut kinds: Vec<_> = run.events().iter().map(|event| text(&event["type"]).to_owned()).collect();
    kinds.retain(|kind| kind != "usage");
    kinds.dedup_by(|a, b| a == b && (a == "text" || a == "reasoning"));
    let tool = "tool.started tool.finished";
    assert_eq!(
        kinds.join(" "),
        format!("turn.started model reasoning text text.end {tool} {tool} text text.end result")
    );
    let started = &run.of_type("tool.started")[0];
    assert_eq!(
        json!([started["tool"], started["summary"]]),
        json!(["shell", "rm old.txt; echo two > notes.txt"])
    );
    assert_eq!(run.streamed_text(), "First.# Done\n\nAll **good**.");

    let result = world.completes(run);
    assert_eq!(
        json!([result["answer"], result["model"], result["providerId"], result["denials"]]),
        json!(["# Done\n\nAll **good**.", world.agent.models()[0], world.agent.id, []])
    );
    let usage = &result["usage"];
    let cost = if world.can("cost") { 0.0135 } else { 0.0 };
    assert_eq!(
        json!([usage["inputTokens"], usage["outputTokens"], usage["costUsd"]]),
        json!([3000, 300, cost])
    );
    let expected = json!([
        { "path": "notes.txt", "change": "modified", "additions": 1, "deletions": 1 },
        { "path": "old.txt", "change": "deleted", "additions": 0, "deletions": 1 },
        { "path": "src/new.txt", "change": "added", "additions": 2, "deletions": 0 },
    ]);
    assert_eq!(result["files"], expected);
    assert_eq!(world.model.requests().len(), 3, "no call is spent on a title");
    assert!(world.agent.is_opencode() || std::fs::read(world.agent_config_path()).unwrap() == config);
}

fn edits_land_and_are_listed_in_an_odd_folder_without_git(world: &mut World) {
    let elsewhere = std::mem::replace(&mut world.workspace, world.root.join("项目 100%"));
    world.set("PWD", elsewhere.to_str().unwrap());
    write(world.workspace.join("notes.txt"), "");
    let steps = [say("Let me look.").shell("touch here"), world.write_step("新.txt", "a\nb\n"), say("Done.")];
    let run = world.run(&["run", &world.model.script(steps)]).exits(0);
    assert_eq!(
        run.mentions(&["→ shell touch here", "A 新.txt +2", "sessions resume apx_"]).hides("\x1b").stdout,
        "Done.\n"
    );
    assert!(world.has("here") && world.has("新.txt") && !elsewhere.join("here").exists());
}

fn the_prompt_and_its_files_arrive_byte_for_byte(world: &mut World) {
    let argument = "/usage say \"hi\" 'there'\n\tand $HOME `id` \\n @notes.txt";
    let piped = "汉字\r\n".repeat(125_000) + "end";
    world.pipe(&piped, &["run", argument]).exits(0);
    assert!(world.model.last_seen("user").contains(&format!("{argument}\n\n{piped}")));
    let content: String = (0..5000).map(|line| format!("line {line} 行\n")).collect();
    write(world.root.join("long notes.md"), &content);
    world.pipe("left unread", &["run", "--no-stdin", "--file", "../long notes.md", "--", "--alone"]).exits(0);
    let seen = world.model.last_seen("user").concat();
    assert!(
        [content.trim_end(), "long notes.md", "--alone"].iter().all(|part| seen.contains(part))
            && !seen.contains("left unread")
    );
}

fn a_subagents_work_counts(world: &mut World) {
    // Pi has no subagents, and Gemini CLI refuses them under ACP.
    if [Agent::PI, Agent::GEMINI].contains(&world.agent) {
        return assert!(
            world.json(&["run", &world.model.script([subagent("Go."), say("Alone.")])])["answer"] == "Alone."
        );
    }
    let child = world.model.script([
        shell("git stash clear"),
        shell("echo x > child.txt"),
        say("The child's own words."),
    ]);
    let run = world.run(&["run", "--stream", &world.model.script([subagent(&child), say("Summed up.")])]);
    let tools: Vec<_> =
        run.of_type("tool.started").iter().map(|tool| json!([tool["tool"], tool["subagent"]])).collect();
    assert_eq!(json!(tools), json!([["subagent", false], ["shell", true], ["shell", true]]));
    assert!(!run.streamed_text().contains("own words"));
    let result = world.fails(run, 8, "REQUEST_DENIED");
    assert_eq!(
        json!([result["answer"], each(&result["files"], "path"), each(&result["denials"], "by")]),
        json!(["Summed up.", ["child.txt"], ["guard"]])
    );
    let calls = world.model.requests().len();
    assert_eq!(
        json!([result["usage"]["inputTokens"], result["usage"]["outputTokens"]]),
        json!([calls * 1000, calls * 100])
    );
    world.run(&["sessions", "export", "last", "--format", "markdown"]).exits(0).mentions(&["own words"]);
}

fn secrets_and_escapes_reach_no_output_and_no_row(world: &mut World) {
    let (token, variable) = (format!("ghp_{}abcd", random_text()), format!("plain-{}", random_text()));
    world.set("DATABASE_PASSWORD", &variable);
    world.set("DEPLOY_TOKEN", &random_text());
    let all = format!("{token} {variable} {}", world.api_key);
    let answer = Step::default().type_out(
        &format!("all:\n\t\x1b[31m{all}\x1b]0;x\x07 MAX_TOKENS=100"),
        3,
        Duration::ZERO,
    );
    let prompt = format!(
        "{all} {}",
        world.model.script([shell(&format!("echo \"<$DATABASE_PASSWORD$DEPLOY_TOKEN>\" # {all}")), answer])
    );
    let run = world.run(&["run", "--stream", "--debug", "--env", "DATABASE_PASSWORD", &prompt]);
    assert!(world.model.last_seen("tool").concat().contains(&format!("<{variable}>")));
    assert_eq!(run.streamed_text(), "all:\n\t[REDACTED] [REDACTED] [REDACTED] MAX_TOKENS=100");
    let read = ["json", "html"]
        .map(|format| world.run(&["sessions", "export", "last", "--format", format]).exits(0));
    let outputs = [run.exits(0), world.run(&["--json", "doctor", "--debug"])].into_iter().chain(read);
    let shown = outputs.map(|it| it.stdout + &it.stderr).collect::<String>() + &world.stored();
    assert!(all.split(' ').all(|secret| !shown.contains(secret)));
}

fn parallel_runs_on_a_new_home_keep_their_answers_and_patches_apart(world: &mut World) {
    let start = |at: usize| {
        let prompt = world.model.script([shell(&format!("echo {at} > own.txt")), say(&format!("Run {at}."))]);
        world.start(&["run", "--worktree", "--patch", &format!("../{at}.patch"), &prompt])
    };
    for (at, run) in (0..3).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        assert_eq!(run.finish().exits(0).stdout, format!("Run {at}.\n"));
        assert!(world.read(&format!("../{at}.patch")).ends_with(&format!("+{at}\n")));
    }
    assert!(!world.has("own.txt"));
}
