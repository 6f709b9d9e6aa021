//! A thin control plane over coding agents. Each module imports only from those listed below it.
//!
//! The library serves the binary and the developer tasks, and promises no stable interface.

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

#[cfg(test)]
mod arbitrary;

pub use cli::{command, main};
pub use text::Cleaner;
