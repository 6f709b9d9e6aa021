//! The vocabulary that every other module shares. No I/O.

mod approval;
mod digest;
mod error;
mod event;
mod runtime;
mod session;
mod snapshot;
mod stop;
mod trace;
mod transcript;
mod turn;

pub use approval::{
    Approval, Asking, Choice, Decider, Decision, Denial, OnAsk, Policy, Question, Reply, Resolution, Subject,
};
pub use digest::Digest;
pub use error::{Code, Error, Failure, Result};
pub use event::Event;
pub use runtime::{RuntimeMode, RuntimeRecord, RuntimeRef};
pub use session::{Session, ShareTarget, Status, Worktree};
pub use snapshot::{RunningTool, Snapshot};
pub use stop::Stop;
pub use trace::Trace;
pub use transcript::{Entry, Outcome, Patch, ToolUse, Transcript};
pub use turn::{
    Attachment, Change, FileChange, Limits, MAX_PROMPT_BYTES, Prompt, TurnResult, Usage, dollars,
};

/// A random id such as `apx_3f9c2a71d0b84e65`, so that a short prefix already names one thing.
pub fn new_id(prefix: &str) -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{prefix}_{:016x}", high ^ low)
}
