//! Counts attempts toward a limit, so that the counts outlive their owner.
//!
//! An ordinary attempt is counted only if it fails. After an owner has died, the records that it may have had
//! in hand are *suspects*. Each stands *trial* alone in the process: its attempt is stored before the handler
//! gets it, and its outcome before any other suspect is counted. So a crash counts against one record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Attempts, Grant, Tally};
use rsc_protocol::{Entry, EntryId};

use super::bounds::{LEAST_CRASHES, SUSPECT_RECORDS, SUSPECT_WORK};
use super::terms::Errand;
use super::window::{Ticket, Window};

#[derive(Debug, Clone, Copy, PartialEq, Default)]
enum Stage {
    #[default]
    Idle,
    Chosen,
    Queued,
    Counting,
    Ready,
    InHand(Duration),
    Clearing,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    limit: u32,
    counts: BTreeMap<EntryId, u32>,
    suspects_through: Option<EntryId>,
    /// The shard may have marked this grant as at work, so it must be closed.
    begun: bool,
    /// The shard has told what earlier owners left.
    opened: bool,
    closed: bool,
    sequence: u64,
    unsaved: bool,
    /// Whether the tally in flight closes.
    in_flight: Option<bool>,
    handled: Option<EntryId>,
    stage: Stage,
    accused: EntryId,
    held: Option<(Ticket, Arc<Entry>)>,
    must_leave: bool,
    /// The trials so far, and the time that their handlers took.
    tried: (usize, Duration),
    /// The most records that the application takes at once.
    appetite: usize,
}

impl Ledger {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn count(&self, id: EntryId) -> u32 {
        self.counts.get(&id).copied().unwrap_or(0)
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
        self.opened && self.stage == Stage::Idle
    }

    pub(super) fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed || !self.begun
    }

    /// The suspect that has not been handed out yet.
    pub(super) fn waiting(&self) -> Option<EntryId> {
        self.held.as_ref().map(|_| self.accused)
    }

    pub(super) fn accuse(&mut self, ticket: Ticket, entry: Arc<Entry>) {
        (self.stage, self.accused, self.held) = (Stage::Chosen, entry.id, Some((ticket, entry)));
    }

    pub(super) fn entered(&mut self) {
        if self.stage == Stage::Queued {
            self.counts.insert(self.accused, self.count(self.accused).saturating_add(1));
            (self.stage, self.unsaved) = (Stage::Counting, true);
        }
    }

    /// The suspect, once its attempt is stored.
    pub(super) fn hand_out(&mut self, now: Duration, appetite: usize) -> Option<(Ticket, Arc<Entry>)> {
        let held = self.held.take_if(|_| self.stage == Stage::Ready)?;
        (self.stage, self.appetite) = (Stage::InHand(now), appetite);
        Some(held)
    }

    /// Calls off a trial whose record was not handed out. That uses up no attempt.
    pub(super) fn withdraw(&mut self) -> Option<Ticket> {
        let (ticket, _) = self.held.take()?;
        if matches!(self.stage, Stage::Chosen | Stage::Queued) {
            self.must_leave |= self.stage == Stage::Queued;
            self.stage = Stage::Idle;
        } else {
            self.uncount(self.accused);
            self.stage = Stage::Clearing;
        }
        Some(ticket)
    }

    fn uncount(&mut self, id: EntryId) {
        match self.count(id) {
            0 | 1 => self.counts.remove(&id),
            count => self.counts.insert(id, count - 1),
        };
        self.unsaved = true;
    }

    /// Ends the trial that is in hand, if that is of `id`, and tells whether it was.
    fn adjourn(&mut self, now: Duration, id: EntryId) -> bool {
        let (Stage::InHand(since), true) = (self.stage, id == self.accused) else { return false };
        self.tried = (self.tried.0 + 1, self.tried.1 + now.saturating_sub(since));
        (self.stage, self.unsaved) = (Stage::Clearing, true);
        true
    }

    /// Stops waiting for the outcome of the trial that is in hand.
    pub(super) fn abandon(&mut self, now: Duration) {
        self.adjourn(now, self.accused);
    }

    /// The record needs no further attempt. Unless it was `handled`, it waits to become a dead letter.
    pub(super) fn conclude(&mut self, now: Duration, id: EntryId, handled: bool) {
        if self.adjourn(now, id) && handled {
            self.handled = Some(id);
        }
        if handled {
            self.counts.remove(&id);
        }
    }

    /// Counts a failure, unless it is `excused`. Returns the attempts made, if that was the last.
    pub(super) fn failed(&mut self, now: Duration, id: EntryId, excused: bool) -> Option<u32> {
        let counted = self.adjourn(now, id);
        if excused {
            if counted {
                self.uncount(id);
            }
            return None;
        }
        let count = self.count(id).saturating_add(u32::from(!counted));
        // The last is not stored: if this owner cannot store the letter, the next should learn the error too.
        if count < self.limit {
            self.counts.insert(id, count);
            self.unsaved = true;
        }
        (count >= self.limit).then_some(count)
    }

    /// Clears the remaining suspects once the trials have gone as far as the dead owner can have. If that
    /// was too early, the next crash starts them again, nearer to its cause.
    pub(super) fn review(&mut self, window: &Window) {
        let Some(through) = self.suspects_through else { return };
        let (done, (records, time)) = (window.prefix().id, self.tried);
        let in_hand = window.parallelism().saturating_mul(self.appetite.max(1));
        let far_enough = records >= in_hand.saturating_add(SUSPECT_RECORDS)
            || records >= in_hand && time >= SUSPECT_WORK.mul_f64(window.parallelism() as f64);
        if done >= through || far_enough && !self.counts.keys().any(|&id| done < id && id <= through) {
            (self.suspects_through, self.unsaved) = (None, true);
        }
    }

    pub(super) fn has_step(&self) -> bool {
        self.must_leave || self.stage == Stage::Chosen
    }

    /// The next move into or out of the dock.
    pub(super) fn step(&mut self) -> Option<Errand> {
        if std::mem::take(&mut self.must_leave) {
            return Some(Errand::Leave);
        }
        (self.stage == Stage::Chosen).then(|| {
            self.stage = Stage::Queued;
            Errand::Enter
        })
    }

    /// `done` says that the reader will hand out nothing more, and has nothing in hand.
    pub(super) fn has_tally(&self, done: bool) -> bool {
        let wanted = if done { self.begun } else { !self.opened || self.unsaved };
        wanted && self.in_flight.is_none() && !self.closed
    }

    pub(super) fn tally(&mut self, grant: &Grant, acknowledged: EntryId, done: bool) -> Tally {
        self.counts.retain(|&id, _| id > acknowledged);
        self.sequence += u64::from(self.opened);
        let closing = done && self.opened;
        (self.begun, self.unsaved, self.in_flight) = (true, false, Some(closing));
        let counts = self.counts.iter().map(|(&id, &count)| (id, count)).collect();
        let attempts = Attempts { counts, suspects_through: self.suspects_through };
        Tally { grant: grant.clone(), sequence: self.sequence, attempts, handled: self.handled, closing }
    }

    pub(super) fn tallied(&mut self, stored: Option<Attempts>) {
        let Some(closing) = self.in_flight.take() else { return };
        let Some(stored) = stored else { return self.unsaved = true };
        if !self.opened {
            (self.counts, self.suspects_through) =
                (stored.counts.into_iter().collect(), stored.suspects_through);
        }
        (self.opened, self.closed) = (true, closing);
        if !self.unsaved {
            self.handled = None;
            match self.stage {
                Stage::Counting => self.stage = Stage::Ready,
                Stage::Clearing => (self.stage, self.must_leave) = (Stage::Idle, true),
                _ => {}
            }
        }
    }
}
