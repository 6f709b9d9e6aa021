//! Sharing as a page, as a gist, and through the service that OpenCode once had.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract::DefaultBodyLimit, http::Method};

use crate::prelude::*;

on_both![the_default_is_a_redacted_page_that_stays_text, a_gist_is_redacted_and_found_again];

fn the_default_is_a_redacted_page_that_stays_text(world: &mut World) {
    let markup =
        "<script>alert(1)</script> <img src=x> ![a](https://example.invalid/a.png) [b](javascript:alert(1))";
    let edit = call("edit", json!({ "path": "notes.txt", "oldString": "one", "newString": markup }));
    let steps =
        [edit, shell(&format!("echo '</pre>{markup}'")), say(&format!("**Key** {} {markup}", world.api_key))];
    world.run(&["run", &format!("</title>{markup}\n{}", world.model.script(steps))]).exits(0);
    world.run(&["sessions", "share", "last", "--to", "provider"]).exits(6).mentions(&["--to file"]);
    let url = world.run(&["sessions", "share", "last"]).exits(0).stdout;
    let path = url::Url::parse(url.trim()).unwrap().to_file_path().unwrap();
    let page = fs::read_to_string(&path).unwrap();
    for present in [
        "&lt;script&gt;",
        "[REDACTED]",
        "<details>",
        "<del>-one",
        "<ins>+&lt;script",
        "$0.0135",
        "prefers-color-scheme",
    ] {
        assert!(page.contains(present), "{present}");
    }
    for absent in ["<script", "<img", "<link", "url(", "href=\"javascript", &world.api_key] {
        assert!(!page.contains(absent), "{absent}");
    }
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.json(&["sessions", "unshare", "last"])["unshared"], json!(["file"]));
    assert!(!path.exists());
    assert_eq!(world.json(&["sessions", "unshare", "last"])["unshared"], json!([]));
}

/// Stands in for GitHub's `gh`, with the gists in a folder.
const GH: &str = r#"#!/bin/sh
cd "$HOME/gists" || { echo "Not logged in" >&2; exit 4; }
case $2 in
  create) cat > "$GIST_ID" && printf '%s\t%s\t1 file\tsecret\n' "$GIST_ID" "$4" >> list && echo "https://gist.invalid/$GIST_ID" ;;
  list) cat list ;;
  delete) rm "$3" ;;
esac
"#;

fn a_gist_is_redacted_and_found_again(world: &mut World) {
    let (gist, gists) = (random_text(), world.home.join("gists"));
    world.set("GIST_ID", &gist);
    write(world.root.join("bin/gh"), GH);
    fs::set_permissions(world.root.join("bin/gh"), PermissionsExt::from_mode(0o755)).unwrap();
    world.run(&["run", &world.model.script([say(&format!("The key is {}", world.api_key))])]).exits(0);
    world.run(&["sessions", "share", "last", "--to", "gist"]).exits(1).mentions(&["Not logged in"]);
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["sharedTo"], json!([]));
    write(gists.join("list"), "mine\tmy own notes\t1 file\tsecret\n");
    write(gists.join("mine"), "");
    assert_eq!(
        world.json(&["sessions", "share", "last", "--to", "gist"])["url"],
        format!("https://gist.invalid/{gist}")
    );
    assert!(fs::read_to_string(gists.join(&gist)).unwrap().contains("> The key is [REDACTED]"));
    assert!(!world.stored().contains(&gist));
    world.run(&["sessions", "unshare", "last"]).exits(0);
    assert!(!gists.join(&gist).exists() && gists.join("mine").exists());

    world.run(&["sessions", "share", "last", "--to", "gist"]).exits(0);
    write(gists.join("list"), "");
    world.run(&["sessions", "delete", "last", "--yes"]).exits(1).mentions(&["no secret gist", "--force"]);
    world
        .run(&["sessions", "delete", "last", "--yes", "--force"])
        .exits(0)
        .mentions(&["may still be public"]);
}

#[test]
fn the_providers_service_gets_only_a_session_without_secrets() {
    let (mut world, share) = (World::new(Agent::OLDEST), random_text());
    let calls = Arc::<Mutex<Vec<String>>>::default();
    let (seen, url) = (calls.clone(), format!("https://share.invalid/{share}"));
    let reply = json!({ "id": "one", "url": url, "secret": random_text() });
    let service = world.model.serve_beside(
        Router::new()
            .fallback(move |method: Method, body: String| async move {
                seen.lock().unwrap().push(format!("{method} {body}"));
                Json(reply)
            })
            .layer(DefaultBodyLimit::disable()),
    );
    let has_call = |text: &str| calls.lock().unwrap().iter().any(|call| call.contains(text));
    world.configure_agent(json!({ "enterprise": { "url": service } }));

    world
        .run(&["run", &world.model.script([shell(&format!("echo {}", world.api_key)), say("Done.")])])
        .exits(0);
    assert_eq!(
        world.run(&["sessions", "share", "last", "--json"]).exits(2).json()["error"]["code"],
        "SECRET_FOUND"
    );
    assert!(calls.lock().unwrap().is_empty());

    world.run(&["run", &world.model.script([say("The walrus.")])]).exits(0);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    world.set("CI", "true");
    let shared = world.json(&["sessions", "share", "last"]);
    assert_eq!((&shared["to"], &shared["url"]), (&json!("provider"), &json!(url)));
    assert!(has_call("The walrus.") && !world.stored().contains(&share));
    world.vars.remove("CI");
    world.run(&["sessions", "export", "last"]).exits(0).hides(&share);
    world.run(&["sessions", "resume", "last", "More."]).exits(2).mentions(&["unshare"]);
    world.run(&["sessions", "unshare", "last"]).exits(0);
    assert!(has_call("DELETE"));
    world.run(&["sessions", "resume", "last", "More."]).exits(0);

    world.run(&["sessions", "share", "last"]).exits(0);
    calls.lock().unwrap().clear();
    world.run(&["sessions", "delete", "last", "--yes"]).exits(0);
    assert!(has_call("DELETE"));
}
