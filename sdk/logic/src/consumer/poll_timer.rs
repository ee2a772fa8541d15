//! When a reader fetches although no notification came.
//!
//! Notifications can be lost, and version 1 producers send none, so a reader also polls. It polls fast while that
//! finds entries, and backs off while it does not. After a quiet second it backs off steeply, because the leader's audit
//! would then notify it of such entries about as soon as a poll could find them.

use std::time::Duration;

use crate::limits::{
    ACTIVE_POLL_INTERVAL, IDLE_POLL_GROWTH, IDLE_POLL_INTERVAL, MIN_POLL_INTERVAL, POLL_STEPS,
};

/// What a fetch showed.
pub(super) struct Found {
    /// There were new entries.
    pub(super) entries: bool,
    /// The shard is sealed, and the reader has not reached a final cut.
    pub(super) awaits_cut: bool,
}

#[derive(Debug)]
pub(super) struct PollTimer {
    interval: Duration,
    due_at: Duration,
}

impl PollTimer {
    pub(super) fn new() -> Self {
        Self { interval: ACTIVE_POLL_INTERVAL / 2, due_at: Duration::ZERO }
    }

    pub(super) fn due_at(&self) -> Duration {
        self.due_at
    }

    /// Sets the next poll after a fetch. `was_poll` says that the reader had no sign of new entries before it.
    pub(super) fn schedule(&mut self, now: Duration, was_poll: bool, found: Found, rng: &mut fastrand::Rng) {
        let longest = match found {
            // The writer sends no notifications, and will probably write more.
            Found { entries: true, .. } if was_poll => MIN_POLL_INTERVAL,
            Found { awaits_cut: true, .. } => ACTIVE_POLL_INTERVAL / 4,
            _ if was_poll => IDLE_POLL_INTERVAL,
            // The empty fetch that ends a burst is no sign of an idle shard.
            _ => ACTIVE_POLL_INTERVAL,
        };
        let growth = if self.interval < ACTIVE_POLL_INTERVAL { 2 } else { IDLE_POLL_GROWTH };
        self.interval = longest.min(self.interval * growth);
        // A consumer's readers share one clock, so those on the same step share a wake-up and a write to Redis.
        let step = self.interval / POLL_STEPS;
        let latest = now + self.interval - step * rng.u32(..POLL_STEPS / 4);
        self.due_at = latest - Duration::from_nanos_u128(latest.as_nanos() % step.as_nanos());
    }
}
