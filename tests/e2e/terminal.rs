//! What a person at a terminal sees.

use crate::prelude::*;

on_both![a_turn_is_shown_as_it_goes, ctrl_c_stops_the_turn];

fn a_turn_is_shown_as_it_goes(world: &mut World) {
    let gate = Gate::default();
    let answer = say("## Result\n\n- a **bold** claim. ").wait(&gate).say("And more.");
    let prompt = world.model.script([say("Looking.").shell("echo x > new.txt"), answer]);
    let mut terminal = Terminal::start(world, &["run", &prompt]);
    terminal.wait_for("• a bold claim.");
    terminal.wait_for("Writing");
    terminal.wait_for("$0.0045");
    gate.open();
    let screen = terminal.exits(0);
    let expected = "◆ scripted/main · build\n\nLooking.\n\n✓ shell echo x > new.txt";
    assert!(screen.starts_with(expected), "{screen}");
    assert!(screen.contains("\n\nResult\n\n• a bold claim. And more.\n\n✓ completed in"), "{screen}");
    assert!(screen.contains("A new.txt +1 -0\n  resume: agentproxy sessions resume apx_"), "{screen}");
    assert!(terminal.parser.screen().cell(0, 2).unwrap().bold());
}

fn ctrl_c_stops_the_turn(world: &mut World) {
    world.set("NO_COLOR", "1");
    let mut terminal = Terminal::start(world, &["run", &world.model.script([shell(LONG_COMMAND)])]);
    terminal.wait_for("→ shell");
    let tool = world.pid_in("tool.pid");
    terminal.press("\x03");
    let screen = terminal.exits(130);
    assert!(
        screen.contains("✗ aborted")
            && !screen.contains("Stopping")
            && !screen.contains("Working")
            && !is_alive(tool),
        "{screen}"
    );
    assert_eq!(terminal.parser.screen().cell(0, 0).unwrap().fgcolor(), vt100::Color::Default);
}

#[test]
fn trust_is_a_question() {
    let world = World::new(Agent::V1);
    write(world.workspace.join(".agentproxy/config.json"), r#"{ "env": { "pass": ["*"] } }"#);
    for (answer, exit) in [("\n", 3), ("y\n", 0)] {
        let mut terminal = Terminal::start(&world, &["config", "get"]);
        terminal.wait_for("`env.pass` could pass variables");
        terminal.press(answer);
        terminal.exits(exit);
    }
    world.run(&["config", "get"]).exits(0);
}
