//! What a reader has committed, and when it commits next.
//!
//! One commit is in flight at a time, and the prefix counts as committed only once the shard has said so.

use std::time::Duration;

use rsc_protocol::EntryId;
use rsc_protocol::shard::Claimed;

use super::window::Prefix;
use crate::limits::{COMMIT_DELAY, COMMIT_RECORDS};

#[derive(Debug, Default)]
pub(super) struct Commits {
    done: Prefix,
    /// Redis's `entries-read` at `done`.
    entries_read: Option<u64>,
    /// The slice's own records that Redis had counted when the window started.
    passed_before: u64,
    /// Redis rolled back to before `done`, so that must be committed again.
    forgotten: bool,
    in_flight: Option<Prefix>,
    /// When the prefix first got ahead of what was sent.
    ahead_since: Option<Duration>,
    /// Someone waits for the prefix to be committed up to this end.
    awaited: u64,
}

impl Commits {
    pub(super) fn starting_at(prefix: Prefix, claimed: &Claimed) -> Self {
        Self {
            done: prefix,
            entries_read: claimed.entries_read,
            passed_before: claimed.progress.passed,
            ..Self::default()
        }
    }

    pub(super) fn reclaimed(&mut self, claimed: &Claimed) {
        // A commit of orphans moves no position, so only they can show that it was rolled back.
        self.forgotten |= claimed.position < self.done.id || claimed.orphans && self.done.id > EntryId::ZERO;
        if claimed.position == self.done.id {
            self.entries_read = claimed.entries_read;
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(super) fn covers(&self, index: u64) -> bool {
        index < self.done.end
    }

    pub(super) fn is_behind(&self, prefix: Prefix) -> bool {
        self.forgotten || prefix.end > self.done.end
    }

    pub(super) fn note(&mut self, prefix: Prefix, now: Duration) {
        if prefix.end > self.in_flight.unwrap_or(self.done).end {
            self.ahead_since.get_or_insert(now);
        }
    }

    pub(super) fn await_index(&mut self, index: u64) {
        self.awaited = self.awaited.max(index + 1);
    }

    /// When to commit `prefix`, if it needs it.
    pub(super) fn due(&self, prefix: Prefix, urgent: bool) -> Option<Duration> {
        let urgent = urgent || self.awaited > self.done.end || prefix.end - self.done.end >= COMMIT_RECORDS;
        let patient = self.ahead_since.filter(|_| !urgent).map(|since| since + COMMIT_DELAY);
        self.is_behind(prefix).then(|| patient.unwrap_or_default())
    }

    /// The `through`, `entries_read` and `passed` that commit `prefix`.
    pub(super) fn send(&mut self, prefix: Prefix) -> (EntryId, Option<u64>, u64) {
        self.in_flight = Some(prefix);
        self.ahead_since = None;
        (
            prefix.id,
            self.entries_read.map(|read| read + (prefix.counted - self.done.counted)),
            self.passed_before + prefix.own,
        )
    }

    pub(super) fn succeeded(&mut self, entries_read: Option<u64>) {
        if let Some(done) = self.in_flight.take() {
            (self.done, self.entries_read, self.forgotten) = (done, entries_read, false);
        }
    }

    pub(super) fn failed(&mut self) {
        self.in_flight = None;
        self.ahead_since = Some(Duration::ZERO);
    }
}
