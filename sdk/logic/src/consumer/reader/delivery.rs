//! Gives a reader's records to the application, until the grant is revoked.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::Entry;
use rsc_protocol::shard::RecordId;

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::types::{CommitStatus, GrantEnd};
use crate::consumer::window::{AckHandle, Buffered, Window};

impl Reader {
    /// Whether to call [`Self::take`]. It stays false while the reader waits for an ownership check.
    pub fn has_work(&self, now: Duration) -> bool {
        self.can_take(now) && (self.ownership.is_valid(now) || !self.wants_ownership_check)
    }

    /// Delivers up to `most` records of one queue, each with its attempt. Call it at the moment that the
    /// application gets them, because from then on a revoke waits for the handle.
    pub fn take(
        &mut self,
        now: Duration,
        most: usize,
        deliver: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<AckHandle> {
        self.advance(now);
        self.begin_delays(now);
        if !self.can_take(now) {
            return None;
        }
        self.wants_ownership_check |= self.ownership.expires_soon(now);
        let handle = if self.ownership.is_valid(now) { self.take_ready(now, most, deliver) } else { None };
        if !self.held.is_empty() {
            // The record that is next now may have a held key.
            self.advance(now);
        }
        handle
    }

    /// Whether a record is ready for the application, ownership aside.
    fn can_take(&self, now: Duration) -> bool {
        let open = match &self.retries.counts {
            Some(counts) if !counts.is_idle() => counts.is_ready(),
            _ => self.window.peek(now).is_some(),
        };
        open && !self.revoked && self.end.is_none() && !self.is_pushed_back()
    }

    fn take_ready(
        &mut self,
        now: Duration,
        most: usize,
        mut deliver: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<AckHandle> {
        let Retries { counts, given_up, .. } = &mut self.retries;
        if let Some((handle, entry)) = counts.as_mut().and_then(|counts| counts.deliver(now, most)) {
            let uncounted = self.window.first_of(&handle).map_or(0, uncounted_attempts);
            deliver(&entry, counts.as_ref()?.count(entry.id).saturating_add(uncounted));
            return Some(handle);
        }
        let mut count = most;
        if most > 1 {
            let first = self.window.peek(now)?;
            // A batch must not include a record that is given up.
            let from =
                if Window::is_copy(first) { RecordId::default() } else { self.window.at(first)?.record_id() };
            if given_up.range(from..).next().is_some() {
                count = 1;
            } else if !self.held.is_empty() {
                self.held.divert_from_batch(now, first, most, &mut self.window);
            }
        }
        self.window.take(now, count, |record| {
            let attempt = |counts: &DeliveryCounts| {
                counts.count(record.id).saturating_add(uncounted_attempts(record)).saturating_add(1)
            };
            let entry = record.entry.as_ref().expect("a queue holds only unacknowledged records");
            deliver(entry, counts.as_ref().map_or(record.attempts, attempt));
        })
    }

    /// Delivers nothing more, and releases the grant once the records in progress have come back.
    pub fn revoke(&mut self) {
        self.revoked = true;
        self.return_parked();
        self.check_end();
    }

    /// What became of the acknowledgement at an [`AckHandle::index`]. Asking makes its commit urgent.
    pub fn commit_status(&mut self, index: u64) -> CommitStatus {
        let is_copy = Window::is_copy(index);
        let is_saved = if is_copy {
            self.window.at(index).is_none() && self.end.is_none()
        } else {
            self.commits.await_index(index);
            self.commits.covers(index)
        };
        match self.end {
            _ if self.origin.is_none_or(|(record, copy)| index < if is_copy { copy } else { record }) => {
                CommitStatus::Abandoned
            }
            _ if !self.held.awaits_removal(index) && is_saved => CommitStatus::Committed,
            Some(GrantEnd::Released) => CommitStatus::Committed,
            Some(GrantEnd::Lost) => CommitStatus::Abandoned,
            None => CommitStatus::Pending,
        }
    }

    /// The handles that have not come back.
    pub fn in_progress(&self) -> usize {
        self.window.in_progress()
    }
}

fn uncounted_attempts(record: &Buffered) -> u32 {
    record.trouble().map_or(0, |trouble| trouble.uncounted)
}
