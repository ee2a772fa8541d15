//! Decides when a reader tells the application that Redis has lost records.
//!
//! One loss can show twice: the reader misses a record that it had read, and the leader announces the loss. It is
//! reported once. A record that a failover discarded counts as lost only if the leader announces a loss, because
//! it may never have been acknowledged to its producer.

use std::time::Duration;

use rsc_protocol::EntryId;
use rsc_protocol::shard::Claimed;

use super::types::Loss;
use crate::limits::SAME_LOSS;

#[derive(Debug, Default)]
pub(super) struct LossReports {
    /// The number of the leader's last announcement that a claim returned.
    announced: Option<u64>,
    reported_at: Option<Duration>,
    /// Records that the reader found missing and has not reported, and when it found that.
    missing: Option<(Loss, Duration)>,
}

impl LossReports {
    /// The loss to report after a claim, if any. `seen` is the last entry that the reader had read.
    pub(super) fn on_claimed(
        &mut self,
        now: Duration,
        claimed: &Claimed,
        seen: Option<EntryId>,
    ) -> Option<Loss> {
        let is_announced =
            claimed.announced.is_some_and(|number| self.announced.replace(number) != Some(number));
        if let Some(seen) = seen.filter(|_| !claimed.seen_intact) {
            self.missing = Some((Loss::RolledBack { seen, position: claimed.position }, now));
        }
        self.missing.take_if(|(_, at)| now >= *at + SAME_LOSS);
        // Records that went missing since the last report are another loss, however soon it followed.
        let is_another = self.missing.is_some() || self.reported_at.is_none_or(|at| now >= at + SAME_LOSS);
        (claimed.rolled_back || is_announced && is_another).then(|| {
            self.reported_at = Some(now);
            self.missing.take().map_or(Loss::Unread, |(loss, _)| loss)
        })
    }
}
