//! The process that runs turns, its protocol, and the clients that reach it.

mod client;
mod connection;
mod feed;
mod launcher;
mod methods;
pub mod protocol;
pub mod remote;
pub mod server;
mod subscription;
pub mod types;

pub use client::{Client, Message};
pub use feed::{Feed, Update};
pub use launcher::Launcher;
pub use protocol::Call;
pub use remote::Remote;
pub use types::StopReason;
