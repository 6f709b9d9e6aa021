//! Writes a man page for each command: `cargo run --example man FOLDER`.

fn main() -> std::io::Result<()> {
    let folder = std::env::args_os().nth(1).ok_or(std::io::Error::other("Name a folder for the pages."))?;
    std::fs::create_dir_all(&folder)?;
    let mut command = agentproxy::command().disable_help_subcommand(true);
    command.build();
    clap_mangen::generate_to(command, folder)
}
