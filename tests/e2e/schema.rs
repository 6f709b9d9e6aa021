//! `--schema`.

use crate::prelude::*;

on_both![stdout_is_the_json_alone, a_wrong_answer_is_repaired_a_bounded_number_of_times];

const FITTING: &str = r#"{"score":7,"note":"fine"}"#;

fn run(world: &World, steps: impl IntoIterator<Item = Step>, flags: &[&str]) -> Finished {
    let schema = json!({
        "type": "object", "required": ["score"],
        "properties": { "score": { "$ref": "#/$defs/score" } }, "$defs": { "score": { "type": "integer", "maximum": 10 } },
    });
    write(world.workspace.join("schema.json"), format!("\u{feff}{schema:#}").replace('\n', "\r\n"));
    world.run(&[&["run", "--schema", "schema.json", &world.model.script(steps)], flags].concat())
}

fn stdout_is_the_json_alone(world: &mut World) {
    let fenced = format!("Here it is:\n\n```json\n{FITTING}\n```\nAnything else?");
    for answer in [FITTING, &fenced] {
        assert_eq!(
            run(world, [say("Let me look.").shell("true"), say(answer)], &[]).exits(0).stdout,
            format!("{FITTING}\n")
        );
    }
    assert_eq!(world.model.requests().len(), 4);
    assert!(world.model.last_seen("user")[0].contains(r#""maximum":10"#));

    // Escapes hide neither a secret nor a terminal control.
    let escaped: String = world.api_key.chars().map(|c| format!("\\u{:04x}", c as u32)).collect();
    let answer =
        format!(r#"{{"score":1,"note":"{escaped} \u001b[31mred","password":"x1{}"}}"#, random_text());
    let result = world.completes(run(world, [say(&answer)], &["--json"]));
    assert_eq!(result["output"], json!({ "score": 1, "note": "[REDACTED] red", "password": "[REDACTED]" }));
    let screen =
        Terminal::start(world, &["run", "--schema", "schema.json", &world.model.script([say(&fenced)])])
            .exits(0);
    assert!(screen.contains(FITTING) && !screen.contains("Here it is"), "{screen}");
}

fn a_wrong_answer_is_repaired_a_bounded_number_of_times(world: &mut World) {
    let result =
        world.completes(run(world, [say("It is a 7."), say(r#"{"score":"7"}"#), say(FITTING)], &["--json"]));
    assert_eq!((&result["output"]["score"], &result["usage"]["costUsd"]), (&json!(7), &json!(0.0135)));
    let asked = world.model.last_seen("user");
    assert!(asked[1].contains("not JSON") && asked[2].contains("`/score`"), "{asked:?}");
    world.run(&["sessions", "export", "last"]).exits(0);

    assert_eq!(run(world, [say(r#"{"score":11}"#)], &[]).exits(13).mentions(&["maximum"]).stdout, "");
    assert_eq!(world.model.requests().len(), 6);
    world.fails(run(world, [say("No.")], &["--json", "--max-steps", "2"]), 12, "STEP_LIMIT");
    world.configure(json!({ "turn": { "schemaRepairs": 0 } }));
    assert_eq!(world.fails(run(world, [say("No.")], &["--json"]), 13, "SCHEMA_MISMATCH").get("output"), None);
    assert_eq!(world.model.requests().len(), 9);
}

#[test]
fn a_bad_schema_is_refused_before_anything_starts() {
    let world = World::new(Agent::V1);
    let remote = json!({ "$ref": format!("{}/schema.json", world.model.url) }).to_string();
    for (content, cause) in
        [("{", "not valid JSON"), (r#"{"type":"intger"}"#, "intger"), (&remote, "$ref"), ("[]", "usable")]
    {
        write(world.workspace.join("schema.json"), content);
        world.run(&["run", "--schema", "schema.json", "hi"]).exits(2).mentions(&[cause]);
    }
    world.run(&["run", "--schema", "missing.json", "hi"]).exits(2).mentions(&["no such file"]);
    assert!(!world.index_path().exists());
}
