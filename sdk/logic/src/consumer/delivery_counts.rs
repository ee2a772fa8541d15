//! Counts attempts toward `max_attempts`, and keeps the counts in Redis so that they outlive an owner.
//!
//! An ordinary attempt is counted only if it fails, which cannot catch a record that crashes the process. So
//! after an owner has died, the records that it may have had in progress are *suspects*, and each is
//! delivered in isolation: under a lock for the whole process, its attempt is stored before the handler gets
//! it, and its outcome is stored before the lock is released. Another crash then counts against that one
//! record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Attempts, Grant, RecordId, UpdateAttempts};
use rsc_protocol::{Entry, EntryId};

use super::types::RetryAction;
use super::window::{AckHandle, Window};
use crate::limits::{LEAST_CRASHES, SUSPECT_RECORDS, SUSPECT_WORK};

/// The steps of one isolated attempt, in order.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
enum Isolation {
    #[default]
    Idle,
    Chosen,
    Locking,
    SavingAttempt,
    Ready,
    InProgress(Duration),
    SavingOutcome,
}

#[derive(Debug, Default)]
pub(super) struct DeliveryCounts {
    limit: u32,
    counts: BTreeMap<EntryId, u32>,
    suspects_through: Option<EntryId>,
    /// An update was sent, so the shard may have marked this grant as active, and a last update must close
    /// it.
    must_close: bool,
    /// The counts that earlier owners left have been read.
    loaded: bool,
    closed: bool,
    sequence: u64,
    unsaved: bool,
    /// Whether the update in flight is the closing one.
    in_flight: Option<bool>,
    handled: Option<EntryId>,
    isolation: Isolation,
    suspect: EntryId,
    chosen: Option<(AckHandle, Arc<Entry>)>,
    must_unlock: bool,
    /// Records whose attempt in progress is counted already, and is no longer isolated.
    abandoned: BTreeSet<EntryId>,
    /// The isolated attempts so far, and the time that their handlers took.
    isolated: (usize, Duration),
    /// The most records that the application takes at once.
    batch_size: usize,
}

impl DeliveryCounts {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn count(&self, id: EntryId) -> u32 {
        self.counts.get(&id).copied().unwrap_or(0)
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    /// Whether earlier owners have used up the record's attempts.
    pub(super) fn is_exhausted(&self, id: EntryId) -> bool {
        self.count(id) >= self.limit.max(LEAST_CRASHES)
    }

    pub(super) fn suspects(&self, id: EntryId) -> bool {
        self.suspects_through.is_some_and(|through| id <= through)
    }

    /// Whether the next record may be chosen.
    pub(super) fn is_idle(&self) -> bool {
        self.loaded && self.isolation == Isolation::Idle
    }

    pub(super) fn is_ready(&self) -> bool {
        self.isolation == Isolation::Ready
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed || !self.must_close
    }

    /// The suspect that has been chosen and not yet delivered.
    pub(super) fn waiting(&self) -> Option<RecordId> {
        self.chosen.as_ref().map(|(handle, entry)| RecordId { shard: handle.shard(), id: entry.id })
    }

    pub(super) fn isolate(&mut self, handle: AckHandle, entry: Arc<Entry>) {
        (self.isolation, self.suspect, self.chosen) = (Isolation::Chosen, entry.id, Some((handle, entry)));
    }

    pub(super) fn on_locked(&mut self) {
        if self.isolation == Isolation::Locking {
            self.counts.insert(self.suspect, self.count(self.suspect).saturating_add(1));
            (self.isolation, self.unsaved) = (Isolation::SavingAttempt, true);
        }
    }

    /// The suspect, once its attempt is stored.
    pub(super) fn deliver(&mut self, now: Duration, batch_size: usize) -> Option<(AckHandle, Arc<Entry>)> {
        let chosen = self.chosen.take_if(|_| self.isolation == Isolation::Ready)?;
        (self.isolation, self.batch_size) = (Isolation::InProgress(now), batch_size);
        Some(chosen)
    }

    /// Cancels the isolation of a suspect that was not delivered. That uses up no attempt.
    pub(super) fn cancel_isolation(&mut self) -> Option<AckHandle> {
        let (handle, _) = self.chosen.take()?;
        if matches!(self.isolation, Isolation::Chosen | Isolation::Locking) {
            self.must_unlock |= self.isolation == Isolation::Locking;
            self.isolation = Isolation::Idle;
        } else {
            self.uncount(self.suspect);
            self.isolation = Isolation::SavingOutcome;
        }
        Some(handle)
    }

    fn uncount(&mut self, id: EntryId) {
        match self.count(id) {
            0 | 1 => self.counts.remove(&id),
            count => self.counts.insert(id, count - 1),
        };
        self.unsaved = true;
    }

    /// Ends the isolated attempt in progress if it is for `id`, and returns whether it was.
    fn end_attempt(&mut self, now: Duration, id: EntryId) -> bool {
        let (Isolation::InProgress(since), true) = (self.isolation, id == self.suspect) else { return false };
        self.isolated = (self.isolated.0 + 1, self.isolated.1 + now.saturating_sub(since));
        (self.isolation, self.unsaved) = (Isolation::SavingOutcome, true);
        true
    }

    /// When the handler got the suspect, while it has it.
    pub(super) fn in_progress_since(&self) -> Option<Duration> {
        match self.isolation {
            Isolation::InProgress(since) => Some(since),
            _ => None,
        }
    }

    /// Stops waiting for the outcome of the isolated attempt in progress.
    pub(super) fn abandon(&mut self, now: Duration) {
        if self.end_attempt(now, self.suspect) {
            self.abandoned.insert(self.suspect);
        }
    }

    /// The record needs no further attempt. Unless it was `handled`, it waits to become a dead letter. The
    /// update that says so also acknowledges it if it `may_ack`. It may not for a held record, whose id may be another's in the shard.
    pub(super) fn finish(&mut self, now: Duration, id: EntryId, handled: bool, may_ack: bool) {
        if self.end_attempt(now, id) && handled && may_ack {
            self.handled = Some(id);
        }
        self.abandoned.remove(&id);
        if handled {
            self.counts.remove(&id);
        }
    }

    /// Counts a failure, unless it `is_exempt`. Returns the attempts made, if that was the last one allowed.
    pub(super) fn failed(&mut self, now: Duration, id: EntryId, is_exempt: bool) -> Option<u32> {
        let counted = self.end_attempt(now, id);
        if is_exempt {
            if counted {
                self.uncount(id);
            }
            return None;
        }
        let count = self.count(id).saturating_add(u32::from(!counted));
        // The last attempt is not stored. If this owner cannot store the letter, the next one should try the
        // record again, and so learn its error.
        if count < self.limit {
            self.counts.insert(id, count);
            self.unsaved = true;
        }
        (count >= self.limit).then_some(count)
    }

    /// The record's key is held, and counts its attempts from now on. Returns those so far, with the one that has just ended.
    pub(super) fn hand_over(&mut self, now: Duration, id: EntryId) -> u32 {
        let counted = self.end_attempt(now, id) | self.abandoned.remove(&id);
        let count = self.counts.remove(&id);
        self.unsaved |= count.is_some();
        count.unwrap_or(0).saturating_add(u32::from(!counted)).max(1)
    }

    /// Stops isolating once the isolated attempts have gone as far as the dead owner can have. If that was
    /// too early, the next crash starts them again, nearer to its cause.
    pub(super) fn clear_suspects(&mut self, window: &Window) {
        let Some(through) = self.suspects_through else { return };
        let (done, (records, time)) = (window.prefix().id, self.isolated);
        let in_progress = window.parallelism().saturating_mul(self.batch_size.max(1));
        let far_enough = records >= in_progress.saturating_add(SUSPECT_RECORDS)
            || records >= in_progress && time >= SUSPECT_WORK.mul_f64(window.parallelism() as f64);
        if done >= through || far_enough && !self.counts.keys().any(|&id| done < id && id <= through) {
            (self.suspects_through, self.unsaved) = (None, true);
        }
    }

    pub(super) fn has_lock_action(&self) -> bool {
        self.must_unlock || self.isolation == Isolation::Chosen
    }

    /// Whether to take or to release the isolation lock next.
    pub(super) fn poll_lock(&mut self) -> Option<RetryAction> {
        if std::mem::take(&mut self.must_unlock) {
            return Some(RetryAction::UnlockIsolation);
        }
        (self.isolation == Isolation::Chosen).then(|| {
            self.isolation = Isolation::Locking;
            RetryAction::LockIsolation
        })
    }

    /// `done` says that the reader will deliver nothing more, and has no record in progress.
    pub(super) fn needs_update(&self, done: bool) -> bool {
        let wanted = if done { self.must_close } else { !self.loaded || self.unsaved };
        wanted && self.in_flight.is_none() && !self.closed
    }

    /// Counts up to `acknowledged` are dropped.
    pub(super) fn next_update(&mut self, grant: &Grant, acknowledged: EntryId, done: bool) -> UpdateAttempts {
        self.counts.retain(|&id, _| id > acknowledged);
        self.sequence += u64::from(self.loaded);
        let closing = done && self.loaded;
        (self.must_close, self.unsaved, self.in_flight) = (true, false, Some(closing));
        let counts = self.counts.iter().map(|(&id, &count)| (id, count)).collect();
        let attempts = Attempts { counts, suspects_through: self.suspects_through };
        UpdateAttempts {
            grant: grant.clone(),
            sequence: self.sequence,
            attempts,
            handled: self.handled,
            closing,
        }
    }

    /// Returns whether the answer is the first, and says that the last owner died.
    pub(super) fn on_updated(&mut self, stored: Option<Attempts>) -> bool {
        let Some(closing) = self.in_flight.take() else { return false };
        self.unsaved |= stored.is_none();
        let Some(stored) = stored else { return false };
        let follows_crash = !self.loaded && stored.suspects_through.is_some();
        if !self.loaded {
            (self.counts, self.suspects_through) =
                (stored.counts.into_iter().collect(), stored.suspects_through);
        }
        (self.loaded, self.closed) = (true, closing);
        if !self.unsaved {
            self.handled = None;
            match self.isolation {
                Isolation::SavingAttempt => self.isolation = Isolation::Ready,
                Isolation::SavingOutcome => (self.isolation, self.must_unlock) = (Isolation::Idle, true),
                _ => {}
            }
        }
        follows_crash
    }
}
