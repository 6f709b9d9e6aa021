//! A thin control plane over coding agents. Each module imports only from those listed below it.

mod cli;

mod host;

mod service;

mod render;

mod runtime;

mod store;

mod provider;

mod policy;

mod config;

mod model;

mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}
