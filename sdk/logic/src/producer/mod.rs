//! A producer's decisions: routing, batching, retrying, voiding and rerouting.
//!
//! Each record gets exactly one outcome, is stored at most once, and is never stored after a later record of
//! its key. That follows from three rules. A key's records share one shard queue. A queue sends nothing new
//! while its batch is undecided. A new generation is used only when no queue of the old one has an undecided
//! batch.
//!
//! The caller feeds in records, answers and routing, then calls [`Producer::poll`] until it returns `None`,
//! and again at [`Producer::next_timer`]. It also admits records through a [`Buffer`].

mod action;
mod answer;
mod buffer;
mod config;
mod loss_checks;
mod outcome;
mod round_robin;
mod shard_queue;
mod state;
#[cfg(test)]
mod tests;

pub use action::{Action, AppendId, CallError, CheckId};
pub use buffer::{Buffer, Permit, Route, WaiterId};
pub use config::Config;
pub use outcome::{Cause, LostWrites, Receipt, SendError};
pub use state::Producer;
