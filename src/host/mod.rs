//! The process that runs turns, and the client that every command reaches it with.

mod client;
mod connection;
mod protocol;
pub mod server;

pub use client::{Client, Launcher};
pub use protocol::{Call, StopReason};
