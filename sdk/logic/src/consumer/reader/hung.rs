//! Keeps a handler that does not return from holding up other keys, in a group ordered by key.

use std::time::Duration;

use rsc_protocol::GroupOrder;

use super::state::Reader;
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::types::ReaderEvent;
use crate::limits::STUCK_AFTER;

impl Reader {
    /// When to set the oldest record aside, although its handler still has it. With one handler, nothing would be gained
    /// unless the group waits for this slice.
    pub(super) fn hang_due(&self) -> Option<Duration> {
        let may_help = self.window.parallelism() > 1 || self.fetcher.is_at_cut();
        let applies = self.grant.order == GroupOrder::Key && may_help && !self.revoked;
        let since = self.window.oldest_in_progress_since().filter(|_| applies)?;
        let oldest = self.window.records().front()?.record_id();
        // No handler has a suspect that waits for its trial.
        let waits = self.retries.counts.as_ref().and_then(DeliveryCounts::waiting) == Some(oldest);
        (!waits && !self.retries.given_up.contains_key(&oldest)).then_some(since + STUCK_AFTER)
    }

    /// When to stop isolating a suspect whose handler does not return, as every other key waits for it. Its attempt stays counted.
    pub(super) fn isolation_due(&self) -> Option<Duration> {
        let counts = self.retries.counts.as_ref().filter(|_| self.grant.order == GroupOrder::Key)?;
        Some(counts.in_progress_since()? + STUCK_AFTER)
    }

    pub(super) fn hold_hung(&mut self, now: Duration) {
        if self.isolation_due().is_some_and(|at| at <= now) {
            self.retries.counts.iter_mut().for_each(|counts| counts.abandon(now));
        }
        if self.hang_due().is_some_and(|at| at <= now) {
            self.held.hold_oldest(now, &mut self.window);
            self.events.push_back(ReaderEvent::LoadChanged);
        }
    }
}
