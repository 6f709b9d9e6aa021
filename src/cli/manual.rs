//! Keeps the generated pages of the manual true. `UPDATE_MANUAL=1` rewrites them.

use std::path::Path;

use clap::{Arg, Command};

use crate::{host::protocol, model::Code};

fn require_page(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name);
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "docs/{name} is outdated: set UPDATE_MANUAL=1");
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let values: Vec<_> =
        argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
    let values = if values.is_empty() { String::new() } else { format!(". One of {}", values.join(", ")) };
    format!("| `{short}{argument}` | {}{values} |\n", argument.get_help().expect("help for each argument"))
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = arguments.filter(|it| it.get_id() != "help").map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

/// `shown` has the arguments of `run`, which another command need not repeat.
fn section(command: &Command, name: &str, shown: &mut Vec<String>) -> String {
    if command.has_subcommands() {
        let subcommands = command.get_subcommands().filter(|it| it.get_name() != "help");
        return subcommands.map(|it| section(it, format!("{name} {it}").trim(), shown)).collect();
    }
    let own = || command.get_arguments().filter(|it| !it.is_global_set());
    let repeats = !shown.is_empty() && shown.iter().all(|flag| own().any(|it| row(it) == *flag));
    if name == "run" {
        shown.extend(own().filter(|it| !it.is_positional() && it.get_id() != "help").map(row));
    }
    let examples = command.get_after_help().expect("an example").to_string();
    let examples: String = examples.lines().skip(1).map(|line| format!("{}\n", line.trim())).collect();
    format!(
        "\n## {name}\n\n{}.{}\n\n```sh\n{examples}```\n{}",
        command.get_about().expect("a summary"),
        if repeats { " It also takes the flags of [`run`](#run)." } else { "" },
        table(own().filter(|it| !repeats || !shown.contains(&row(it)))),
    )
}

#[test]
fn the_page_of_commands_is_what_help_says() {
    let mut root = super::command();
    root.build();
    let globals = table(root.get_arguments().filter(|it| it.is_global_set()));
    let opening =
        "This page is generated from `--help`. These flags go with any command, before or after it:";
    require_page(
        "commands.md",
        &format!("# Commands\n\n{opening}\n{globals}{}", section(&root, "", &mut Vec::new())),
    );
}

#[test]
fn the_protocols_schema_is_that_of_its_types() {
    require_page("protocol.schema.json", &format!("{:#}\n", protocol::schema()));
}

#[test]
fn each_error_code_is_explained_under_its_exit_code() {
    let (page, schema) = (include_str!("../../docs/troubleshooting.md"), schemars::schema_for!(Code));
    for name in schema.as_value()["enum"].as_array().unwrap() {
        let (exit, name) =
            (serde_json::from_value::<Code>(name.clone()).unwrap().exit(), name.as_str().unwrap());
        assert!(page.contains(&format!("| {exit} | `{name}` |")), "{name}");
    }
}
