//! `connect`, and the protocol that it carries.

use std::{io::Write, process::Stdio, time::Duration};

use serde_json::Value;

use crate::{prelude::*, support::rpc::Rpc};

fn connect(world: &World) -> Rpc {
    Rpc::start(&mut world.command(&["connect"]))
}

fn order(world: &World, id: &str, steps: impl IntoIterator<Item = Step>) -> Value {
    json!({ "turnId": id, "prompt": world.model.script(steps), "subscribe": true })
}

fn said(notifications: &[Value]) -> String {
    notifications
        .iter()
        .filter(|it| it["event"]["type"] == "text")
        .map(|it| text(&it["event"]["text"]))
        .collect()
}

#[test]
fn a_second_client_gets_every_event_exactly_once() {
    let world = &mut World::new(Agent::V2);
    let (gate, halves) = (Gate::default(), ["A first half. ".repeat(40), "A second half. ".repeat(40)]);
    let typed = Step::default().type_out(&halves[0], 7, Duration::from_millis(3)).wait(&gate).type_out(
        &halves[1],
        7,
        Duration::from_millis(3),
    );
    let mut first = connect(world);
    first.call("turn.start", order(world, "t", [shell("true"), typed]));
    let mut seen = first.events_until("text");
    first.process.signal(Signal::KILL);

    let (last, mut second) = (seen.last().unwrap(), connect(world));
    gate.wait_until_reached();
    second.call(
        "turn.subscribe",
        json!({ "turnId": "t", "after": { "epoch": last["epoch"], "seq": last["seq"] } }),
    );
    gate.open();
    seen.extend(second.events_until("result"));
    assert_eq!(each(&json!(seen), "seq"), json!(Vec::from_iter(1..=seen.len())));
    assert_eq!(
        (said(&seen).trim_end(), &seen.last().unwrap()["event"]["ok"]),
        (halves.concat().trim_end(), &json!(true))
    );
    second.call("turn.subscribe", json!({ "sessionId": "last" }));
    assert_eq!(second.events_until("result"), seen);
}

#[test]
fn a_request_is_answered_after_a_reconnect() {
    let world = &mut World::new(Agent::V2);
    let (gate, mut first) = (Gate::default(), connect(world));
    let steps = [
        say("Let me tidy.").shell("git stash clear"),
        say("Half of the answer is here. ").wait(&gate).say("The rest."),
    ];
    let session = first.call("turn.start", order(world, "t", steps))["sessionId"].take();
    let id = first.event("approval.requested")["id"].take();
    drop(first);

    let (mut second, unknown) =
        (connect(world), json!({ "sessionId": session, "after": { "epoch": "gone", "seq": 3 } }));
    second.call("turn.subscribe", unknown.clone());
    let snapshot = second.event("reset")["snapshot"].take();
    assert_eq!(
        [&snapshot["turn"]["status"], &snapshot["turn"]["answer"], &snapshot["tools"][0]["summary"]],
        ["waiting", "Let me tidy.", "git stash clear"]
    );
    assert_eq!(
        (&snapshot["approvals"][0]["id"], &second.call("approvals.list", json!({}))["approvals"]),
        (&id, &snapshot["approvals"])
    );
    let allow = json!({ "id": id, "reply": { "type": "allow" } });
    second.call("approvals.reply", allow.clone());
    assert_eq!(second.request("approvals.reply", allow)["error"]["data"]["code"], "APPROVAL_NOT_FOUND");
    second.event("text");
    second.call("turn.unsubscribe", json!({ "turnId": "t" }));

    let mut third = connect(world);
    third.call("turn.subscribe", unknown);
    let partial = third.event("reset")["snapshot"]["text"].take();
    gate.open();
    assert!(text(&partial).starts_with("Half of"));
    assert_eq!(
        text(&partial).to_owned() + &said(&third.events_until("result")),
        "Half of the answer is here. The rest."
    );
    second.call("system.hello", json!({}));
    second.process.stdin = None;
    second.process.finish().exits(0).hides("\"type\":\"result\"");
}

#[test]
fn a_retried_prompt_never_runs_twice() {
    let world = &mut World::new(Agent::V2);
    let order = order(world, "once", [shell("echo x >> count"), say("Done.")]);
    let line = json!({ "jsonrpc": "2.0", "id": 1, "method": "turn.start", "params": order }).to_string();
    let mut clients = [connect(world), connect(world)];
    clients.iter_mut().for_each(|client| client.write(&line));
    let [first, second] = clients.map(|mut client| (client.next_reply(), client.event("result")));
    assert_eq!(first, second);
    let host = pid(&world.runtimes()[0]["hostPid"]);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    eventually("the host ends", || !is_alive(host));

    let mut later = connect(world);
    assert_eq!(later.call("turn.start", order.clone()), first.0["result"]);
    assert_eq!(
        (&later.event("result")["answer"], &*world.read("count"), world.model.requests().len()),
        (&json!("Done."), "x\n", 2)
    );
    assert_eq!(
        later.request("turn.start", json!({ "turnId": "once", "prompt": "Another" }))["error"]["code"],
        2
    );
    let mut stricter = order;
    stricter["maxSteps"] = 1.into();
    assert_eq!(later.request("turn.start", stricter)["error"]["code"], 2);
    // An order that never started leaves its id free.
    assert_eq!(
        later.request("turn.start", json!({ "turnId": "t", "prompt": "hi", "model": "no/such" }))["error"]["code"],
        11
    );
    let endless = json!({ "turnId": "t", "sessionId": "last", "prompt": world.model.script([shell(LONG_COMMAND)]), "subscribe": true });
    later.call("turn.start", endless);
    let tool = world.pid_in("tool.pid");
    assert_eq!(
        [0; 2].map(|_| later.call("turn.cancel", json!({ "turnId": "t" }))["cancelled"].take()),
        [true, false]
    );
    assert_eq!((&later.event("result")["status"], is_alive(tool)), (&json!("aborted"), false));

    let latest = later.call("sessions.history", json!({ "sessionId": "last", "limit": 3 }));
    let earlier =
        later.call("sessions.history", json!({ "sessionId": "last", "cursor": latest["nextCursor"] }));
    assert_eq!(
        (each(&earlier["entries"], "type"), &earlier["nextCursor"]),
        (json!(["user", "tool", "assistant"]), &Value::Null)
    );
    assert_eq!(each(&latest["entries"], "type"), json!(["user", "tool", "error"]));
}

#[test]
fn a_stalled_client_slows_nobody() {
    let world = &mut World::new(Agent::V2);
    let (gate, answer) = (Gate::default(), "Far more than a pipe holds. ".repeat(60_000));
    let mut reader = connect(world);
    reader.call("turn.start", order(world, "t", [wait(&gate).type_out(&answer, 20_000, Duration::ZERO)]));
    let mut stalled =
        world.command(&["connect"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(
        stalled.stdin.as_ref().unwrap(),
        r#"{{"jsonrpc":"2.0","id":1,"method":"turn.subscribe","params":{{"turnId":"t"}}}}"#
    )
    .unwrap();
    std::io::Read::read_exact(stalled.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    gate.open();
    assert_eq!(said(&reader.events_until("result")).trim_end(), answer.trim_end());
    world.run(&["run", "hi"]).exits(0);

    // It has lost nothing by stalling.
    let late = String::from_utf8(stalled.wait_with_output().unwrap().stdout).unwrap();
    let late: Vec<_> = late
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["params"].take())
        .collect();
    assert_eq!(said(&late).trim_end(), answer.trim_end());
}

#[test]
fn a_bad_line_gets_an_error_and_the_connection_goes_on() {
    let world = World::new(Agent::V2);
    let mut client = connect(&world);
    let padded = |length: usize| {
        let request = r#"{"jsonrpc":"2.0","id":"a","method":"system.hello"}"#;
        format!("{request}{}", " ".repeat(length - request.len())).into_bytes()
    };
    let misspelt = br#"{"jsonrpc":"2.0","id":"a","method":"turn.start","params":{"turnId":"t","prompt":"hi","maxcost":1}}"#;
    for (line, id, code) in [
        (b"hello".to_vec(), Value::Null, json!(-32700)),
        (b"{\"a\":\"\xff\"}".to_vec(), Value::Null, json!(-32700)),
        (b"[]".to_vec(), Value::Null, json!(-32600)),
        (br#"{"id":"a","method":"system.hello"}"#.to_vec(), json!("a"), json!(-32600)),
        (br#"{"jsonrpc":"2.0","id":"a","method":"session.list"}"#.to_vec(), json!("a"), json!(-32601)),
        (misspelt.to_vec(), json!("a"), json!(-32602)),
        (padded((8 << 20) + 1), Value::Null, json!(-32600)),
        (padded(20 << 20), Value::Null, json!(-32600)),
        (padded(8 << 20), json!("a"), Value::Null),
        ([b"\r\n\xef\xbb\xbf", &padded(60)[..], b"\r"].concat(), json!("a"), Value::Null),
    ] {
        client.write(line);
        let reply = client.next_reply();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &code));
    }
    assert_eq!(client.call("system.hello", json!({ "protocolVersion": 1 }))["maxLineBytes"], 8 << 20);
    assert_eq!(client.request("system.hello", json!({ "protocolVersion": 99 }))["error"]["code"], 6);
    assert_eq!(client.call("providers.list", Value::Null)["providers"][0]["version"], Agent::V2.version);
    write(world.workspace.join("opencode.json"), r#"{"plugin":["x"]}"#);
    assert_eq!(
        client.request("turn.start", json!({ "turnId": "t", "prompt": "hi" }))["error"]["data"]["code"],
        "CONFIG_UNTRUSTED"
    );
    assert!(world.model.requests().is_empty());
}

#[test]
fn sessions_come_in_pages_and_the_manuals_client_works() {
    let world = World::new(Agent::V2);
    let manual = include_str!("../../docs/protocol.md");
    let client = manual.split("```python\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    std::os::unix::fs::symlink(world::AGENTPROXY, world.root.join("bin/agentproxy")).unwrap();
    let prompt = world.model.script([shell("git stash clear"), say("From Python.")]);
    let mut running =
        Running::start(world.program("python3", &["-c", client, &prompt]).stdin(Stdio::piped()));
    writeln!(running.stdin.take().unwrap(), "y").unwrap();
    running.finish().exits(0).mentions(&["git stash clear", "From Python."]);

    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 24) \
        INSERT INTO sessions (id, provider_id, provider_session_id, workspace_path, title, status, shared_to, created_at, updated_at) \
        SELECT 'apx_' || i, 'opencode', 'ses_' || i, '/elsewhere', '', 'idle', '[]', 0, i / 10 FROM n";
    rusqlite::Connection::open(world.index_path()).unwrap().execute(fill, []).unwrap();
    let (mut client, mut ids, mut cursor) = (connect(&world), Vec::new(), Value::Null);
    for _ in 0..7 {
        let mut page = client.call("sessions.list", json!({ "limit": 4, "cursor": cursor }));
        ids.extend(page["sessions"].as_array().unwrap().iter().map(|session| session["id"].clone()));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(
        (json!(ids), cursor),
        (each(&world.json(&["sessions", "list", "--all"])["sessions"], "id"), Value::Null)
    );
    assert_eq!(
        client.call("sessions.list", json!({ "workspace": "." }))["sessions"],
        json!([client.call("sessions.get", json!({ "sessionId": "last" }))["session"]])
    );
    let published = world.run(&["connect", "--schema"]).exits(0).stdout;
    assert!(published == include_str!("../../docs/protocol.schema.json"));
}
