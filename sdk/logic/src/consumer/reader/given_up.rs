//! Holds back records that are given up, by their handler, an attempt limit or an operator.
//!
//! A record that is given up stays unacknowledged, and so holds back its key and the commit, until the shard has
//! stored its dead letter.

use std::collections::VecDeque;
use std::time::Duration;

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{Claimed, DeadLetterReason, RecordId};
use rsc_protocol::{GroupOrder, truncate_text};

use super::state::Reader;
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::window::{AckHandle, Buffered};
use crate::limits::{SKIP_GRACE, STUCK_AFTER};

/// The error of a record that was given up for `reason`, and whose letter finds no room.
pub(super) fn no_room_for_letter(reason: &str) -> String {
    format!("the group's dead letters are full, so redrive or purge some; {reason}")
}

impl Reader {
    pub(super) fn mark_given_up(&mut self, id: RecordId, cause: LetterCause, attempts: u32, error: &str) {
        self.retries.given_up.entry(id).or_insert_with(|| {
            Some(DeadLetterReason { cause, attempts, error: truncate_text(error).into() })
        });
    }

    pub(super) fn is_given_up(&self, handle: &AckHandle) -> bool {
        !self.retries.given_up.is_empty()
            && self.window.of(handle).any(|it| self.retries.given_up.contains_key(&it.record_id()))
    }

    pub(super) fn park(&mut self, handle: AckHandle) {
        self.window.mark_returned(&handle, None);
        self.retries.parked.push_back(handle);
    }

    fn put_back(&mut self, handle: AckHandle) {
        self.window.mark_returned(&handle, None);
        self.window.retry(handle, Duration::ZERO);
    }

    /// Takes the records that a repeated claim found settled, although this reader has not acknowledged them. An operator has
    /// given them up.
    pub(super) fn learn_settled(&mut self, now: Duration, indexes: Vec<u64>) {
        for index in indexes {
            let Some(record) = self.window.at(index).filter(|record| record.entry.is_some()) else {
                continue;
            };
            if record.is_diverted() {
                self.held.skip_diverted(now, index, &mut self.window);
            } else {
                self.retries.given_up.insert(record.record_id(), None);
                self.retries.abandon_at.get_or_insert(now + SKIP_GRACE);
            }
        }
        if !self.retries.given_up.is_empty() {
            let given_up = &self.retries.given_up;
            let is_delayed = |record: &Buffered| record.trouble().is_some_and(|it| it.delayed_until > now);
            self.window.retry_now(|record| !is_delayed(record) || given_up.contains_key(&record.record_id()));
        }
    }

    /// Whether handlers from before the window restarted get only a short time. A stage restarts it at every claim, so it could
    /// not otherwise get rid of a handler that hangs.
    pub(super) fn cancels_stale_handlers(&self) -> bool {
        self.grant.order == GroupOrder::Key || self.outputs.is_some()
    }

    /// The records that are given up, and that a claim does not show as settled. A late request may still store their letters, so a
    /// stage must not handle them again.
    pub(super) fn unconfirmed_letters(&self, claimed: &Claimed) -> Vec<(RecordId, Option<DeadLetterReason>)> {
        let may_come = |record: &RecordId| {
            let is_unread =
                (record.id > claimed.position || claimed.orphans) && !claimed.acked.contains(&record.id);
            claimed.seen_intact && (is_unread || !claimed.held.is_empty())
        };
        let waiting =
            self.retries.given_up.iter().filter(|(record, reason)| reason.is_some() && may_come(record));
        waiting.map(|(record, reason)| (*record, reason.clone())).collect()
    }

    /// Before the window restarts: returns the handles that the reader itself holds.
    pub(super) fn forget_failed(&mut self, now: Duration) {
        let suspect = self.retries.counts.as_mut().and_then(|counts| {
            counts.abandon(now);
            counts.cancel_isolation()
        });
        for handle in std::mem::take(&mut self.retries.parked).into_iter().chain(suspect) {
            self.put_back(handle);
        }
        self.retries.given_up.clear();
        // Every record waits for the application's handles from here on, so one that hangs would hold up every key.
        if self.cancels_stale_handlers() && !self.window.is_idle() {
            self.retries.abandon_at = Some(now + STUCK_AFTER);
        }
    }

    /// On a revoke: returns the handles that would delay the handover. The next owner gets those records.
    pub(super) fn return_parked(&mut self) {
        let suspect = self.retries.counts.as_mut().and_then(DeliveryCounts::cancel_isolation);
        let parked = if self.retries.full_until.is_some() {
            std::mem::take(&mut self.retries.parked)
        } else {
            VecDeque::new()
        };
        for handle in parked.into_iter().chain(suspect) {
            self.put_back(handle);
        }
    }

    /// Acknowledges skipped records that have since been diverted, so that they are not set aside. An update in flight counts on
    /// the diverted records to stay.
    pub(super) fn ack_skipped(&mut self, now: Duration) {
        if self.held.is_in_flight() {
            return;
        }
        self.retries.given_up.retain(|&id, reason| {
            let is_diverted = |&index: &u64| self.window.at(index).is_some_and(Buffered::is_diverted);
            let skipped = reason.is_none().then(|| self.window.find(id)).flatten().filter(is_diverted);
            skipped.inspect(|&index| self.held.skip_diverted(now, index, &mut self.window)).is_none()
        });
    }

    /// Acknowledges the parked records whose letters are stored.
    pub(super) fn ack_settled(&mut self, now: Duration) {
        for handle in std::mem::take(&mut self.retries.parked) {
            if self.next_letter(&handle).is_some() {
                self.retries.parked.push_back(handle);
                continue;
            }
            let ids = Vec::from_iter(self.window.of(&handle).map(Buffered::record_id));
            self.acknowledge(now, handle);
            ids.iter().for_each(|id| _ = self.retries.given_up.remove(id));
        }
    }

    pub(super) fn next_letter(&self, handle: &AckHandle) -> Option<(&Buffered, &DeadLetterReason)> {
        self.window
            .of(handle)
            .find_map(|it| Some((it, self.retries.given_up.get(&it.record_id())?.as_ref()?)))
    }
}
