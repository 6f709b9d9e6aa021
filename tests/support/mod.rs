//! The real agents, a scripted model and a throwaway home, for the tests, the demo and the benchmarks.

pub mod agents;
pub mod api;
pub mod dialect;
pub mod model;
pub mod process;
pub mod relay;
pub mod rpc;
pub mod server;
mod settings;
pub mod sshd;
pub mod terminal;
pub mod world;

pub use agents::Agent;
pub use model::{Gate, Model, Step};
pub use process::{Finished, Running, eventually, is_alive, signal};
pub use server::Server;
pub use world::World;
