//! A consumer's decisions: which grants it holds ([`Membership`]), and what it reads, hands out and
//! commits under each ([`Reader`]).
//!
//! Both are driven alike. Tell them what happened and when, drain their `poll_*` methods, and call those
//! again at `wake_at`. Time is a `Duration` since any fixed moment.

mod bounds;
mod commits;
mod intake;
mod ledger;
mod membership;
mod proof;
mod reader;
mod recent;
mod terms;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

pub use bounds::OPEN_HEARTBEATS;
pub use membership::Membership;
pub use reader::Reader;
pub use terms::{
    Answer, Beat, Durability, End, Errand, Failure, GrantId, Loss, MemberConfig, MemberEvent, Outcome,
    ReaderConfig, ReaderEvent, Request,
};
pub use window::Ticket;

/// The pause after `failures` failures in a row: it doubles from `first` up to `longest`, less up to a
/// quarter at random so that clients that failed together do not return together.
fn pause((first, longest): (Duration, Duration), failures: u32, rng: &mut fastrand::Rng) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest);
    doubled - (doubled / 4).mul_f64(rng.f64())
}
