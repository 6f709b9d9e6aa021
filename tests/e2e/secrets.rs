//! No secret and no terminal control reaches an output, a log or a row.

use std::time::Duration;

use crate::prelude::*;

on_both![
    a_token_split_at_any_offset_is_masked,
    known_values_are_masked_everywhere,
    ordinary_code_is_unchanged,
    escapes_are_removed_and_tabs_kept,
    the_index_holds_no_transcript,
];

fn token() -> String {
    format!("ghp_{}abcd", random_text())
}

fn a_token_split_at_any_offset_is_masked(world: &mut World) {
    let token = token();
    // OpenCode 2 merges deltas that come close together.
    let pause = Duration::from_millis(if world.agent == Agent::V2 { 120 } else { 1 });
    let step = (1..token.len())
        .fold(Step::default().think(&token[..9]).pause(pause).think(&token[9..]), |step, at| {
            step.say(&format!("<{}", &token[..at])).pause(pause).say(&format!("{}>", &token[at..]))
        });
    let run = world
        .run(&["run", "--stream", "--debug", &format!("{token} {}", world.model.script([step]))])
        .hides(&token[4..16]);
    let expected = "<[REDACTED]>".repeat(token.len() - 1);
    assert_eq!(run.streamed_text(), expected);
    assert_eq!(world.completes(run)["answer"], expected);
    assert!(!world.stored().contains(&token[4..16]));
}

fn known_values_are_masked_everywhere(world: &mut World) {
    let (variable, login) = (format!("plain-{}", random_text()), random_text());
    world.set("DATABASE_PASSWORD", &variable);
    write(
        world.home.join(".local/share/opencode/auth.json"),
        json!({ "elsewhere": { "type": "api", "key": login } }).to_string(),
    );
    world.configure_agent(json!({ "permission": { "bash": { "*": "allow", "touch *": "ask" } } }));
    let all = format!("{variable} {login} {}", world.api_key);
    let flags = ["run", "--env", "DATABASE_PASSWORD", "--debug", "--verbose", "--name", &variable];
    let mut secrets = vec![variable.clone(), login, world.api_key.clone()];
    for format in [&[][..], &["--json"], &["--stream"]] {
        let steps = [
            shell(&format!("echo $DATABASE_PASSWORD; echo {all} > {variable}")),
            shell(&format!("touch {all}")),
            say(&all).shell("true"),
            fail(400, &all, None),
        ];
        let run =
            world.run(&[&flags[..], format, &[&format!("{all} {}", world.model.script(steps))]].concat());
        assert!(world.model.last_seen("tool")[0].contains(&variable));
        secrets.iter().fold(run.exits(11).mentions(&["[REDACTED]"]), |run, secret| run.hides(secret));
    }
    // The runtime's own password, which a tool on OpenCode 1 can read.
    world
        .run(
            &[&flags[..3], &[&world.model.script([shell("echo =$OPENCODE_SERVER_PASSWORD="), say("Done.")])]]
                .concat(),
        )
        .exits(0);
    let password = world.model.last_seen("tool")[0].split('=').nth(1).unwrap().to_owned();
    if world.agent == Agent::V1 {
        assert_eq!(
            world.run(&[&flags[..3], &[&world.model.script([say(&password)])]].concat()).stdout,
            "[REDACTED]\n"
        );
        secrets.push(password);
    }
    let stored = world.stored();
    secrets.iter().for_each(|secret| assert!(!stored.contains(secret)));
}

fn ordinary_code_is_unchanged(world: &mut World) {
    world.set("MAX_TOKENS", "100000");
    let code = "struct Login { password: String }\nMAX_TOKENS=100 100000\npublic static void main\n\
        commit 9fceb02d0ae598e95dc970b74767f19372d61af8, id 123e4567-e89b-12d3-a456-426614174000\n";
    let prompt = world.model.script([Step::default().type_out(code, 3, Duration::ZERO)]);
    assert_eq!(world.run(&["run", &prompt]).exits(0).stdout, code);
}

fn escapes_are_removed_and_tabs_kept(world: &mut World) {
    let answer = "all:\n\t\x1b[31mcc\x1b[0m -o a\x1b]0;title\x07 a.c\u{9b}2J\u{202e}\n";
    let steps =
        [shell("echo x > 'a\x1b[2Jb.txt'"), Step::default().type_out(answer, 2, Duration::from_millis(20))];
    let run =
        world.run(&["run", &format!("\x1b]0;x\x07Ti\x1b[1mtle\n{}", world.model.script(steps))]).exits(0);
    assert_eq!(run.mentions(&["A ab.txt"]).hides("\x1b").stdout, "all:\n\tcc -o a a.c\n");
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["title"], "Title");
    let prompt = world.model.script([fail(401, "Bad\x1b[2J key", None)]);
    world.run(&["run", &prompt]).exits(11).mentions(&["Bad key"]).hides("\x1b");
}

fn the_index_holds_no_transcript(world: &mut World) {
    let [body, output, answer] = [(); 3].map(|()| random_text());
    let script = world.model.script([shell(&format!("echo {output} | tee new.txt; exit 1")), say(&answer)]);
    world.run(&["run", "--debug", &format!("\n  {}\n{body} {script}", "long title ".repeat(20))]).exits(0);
    let title = world.json(&["sessions", "show", "last"])["session"]["title"].clone();
    assert_eq!(title, format!("{}lo…", "long title ".repeat(7)));
    let stored = world.stored();
    assert!(
        stored.contains("long title") && ![body, output, answer].iter().any(|text| stored.contains(text))
    );
}

#[test]
fn redaction_can_be_turned_off_for_output_but_not_for_the_index() {
    let (mut world, token) = (World::new(Agent::V2), token());
    world.set("AGENTPROXY_LOG_REDACT", "false");
    let prompt = format!("{token} {}", world.model.script([say(&format!("\x1b[1m{token}"))]));
    assert_eq!(world.run(&["run", &prompt]).exits(0).stdout, format!("{token}\n"));
    assert!(!world.stored().contains(&token));
}
