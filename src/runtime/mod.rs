//! Starts, shares and stops agents' servers.

mod instance;
mod launch;
mod lease;
mod pool;
mod process;
pub mod supervisor;
mod target;
mod tree;

pub use lease::Lease;
pub use pool::Pool;
pub use target::{Managed, Source, Target};
pub use tree::Leftovers;
