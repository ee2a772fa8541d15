//! A consumer's decisions: which grants it holds ([`Membership`]), and what it fetches, delivers and commits
//! under each ([`Reader`]).
//!
//! Both are driven alike. Tell them what happened and when, drain their `poll_*` methods, and call those
//! again at `wake_at`. Time is a `Duration` since any fixed moment.

mod checksums;
mod commits;
mod delivery_counts;
mod fetcher;
mod held;
mod load;
mod loss_reports;
mod membership;
mod outboxes;
mod outputs;
mod ownership;
mod poll_timer;
mod reader;
#[cfg(test)]
mod tests;
mod types;
mod unconfirmed;
mod window;
mod work_counters;

pub use membership::Membership;
pub use reader::state::Reader;
pub use types::{
    Answer, CommitStatus, GrantEnd, GrantId, HeartbeatRequest, Loss, MemberConfig, MemberEvent, Output,
    ReaderConfig, ReaderEvent, Request, RequestError, RetryAction, StopReason,
};
pub use window::AckHandle;
pub use work_counters::WorkCounters;

pub use crate::limits::OPEN_HEARTBEATS;
