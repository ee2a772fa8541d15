//! Holds back records that are given up, skipped by an operator, or suspected of causing a crash.
//!
//! A record that is given up stays unacknowledged, and so holds back its key and the commit, until the shard has
//! stored its dead letter.

use std::collections::VecDeque;
use std::time::Duration;

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::{DeadLetterReason, RecordId};
use rsc_protocol::{GroupOrder, truncate_text};

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::types::ReaderEvent;
use crate::consumer::window::{AckHandle, Buffered, Window};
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
        if self.grant.order == GroupOrder::Key && !self.window.is_idle() {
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

    /// Makes all the progress that needs no request. It runs after every change.
    pub(super) fn advance(&mut self, now: Duration) {
        let is_troubled =
            self.retries.counts.is_some() || !self.retries.given_up.is_empty() || !self.held.is_empty();
        if self.end.is_none() && is_troubled {
            let Retries { counts, given_up, .. } = &mut self.retries;
            let skipped = counts
                .as_mut()
                .filter(|counts| counts.waiting().is_some_and(|id| given_up.contains_key(&id)));
            if let Some(handle) = skipped.and_then(DeliveryCounts::cancel_isolation) {
                self.park(handle);
            }
            loop {
                self.ack_settled(now);
                if self.revoked {
                    break;
                }
                self.held.advance(now, self.has_read_all(), &mut self.window);
                if !self.intercept(now) {
                    break;
                }
            }
        }
        if self.held.is_empty() {
            self.window.set_blocked(false);
        }
        self.commits.note(self.window.prefix(), now);
        self.check_end();
    }

    /// When to set the oldest record aside, although its handler still has it. With one handler, nothing would be gained
    /// unless the group waits for this slice.
    pub(super) fn hang_due(&self) -> Option<Duration> {
        let may_help = self.window.parallelism() > 1 || self.fetcher.is_at_cut();
        let applies = self.grant.order == GroupOrder::Key
            && may_help
            && !self.revoked
            && self.retries.given_up.is_empty();
        let since = self.window.oldest_in_progress_since().filter(|_| applies)?;
        // No handler has a suspect that waits for its trial.
        let waiting = self.retries.counts.as_ref().and_then(DeliveryCounts::waiting);
        (waiting != self.window.records().front().map(Buffered::record_id)).then_some(since + STUCK_AFTER)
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

    /// Tells a held key that the handle's first `records` are done with. A dead letter's script has removed its record.
    pub(super) fn note_settled(&mut self, now: Duration, handle: &AckHandle, records: usize) {
        for record in self.window.of(handle).take(records) {
            let Some(key) = record.run() else { return };
            let is_held = handle.has_copies() && !self.retries.given_up.contains_key(&record.record_id());
            self.held.on_settled(now, key, record.record_id(), is_held.then_some(handle.index()));
            if record.record_id().shard == self.grant.slice.shard {
                self.fetcher.note_held_done(key, record.id);
            }
        }
    }

    pub(super) fn acknowledge(&mut self, now: Duration, handle: AckHandle) {
        if self.held.is_empty() {
            return self.window.ack(handle);
        }
        self.note_settled(now, &handle, handle.count());
        let run = self.window.first_of(&handle).and_then(Buffered::run);
        let ended = run.filter(|_| self.window.ends_queue(&handle));
        self.window.ack(handle);
        ended.into_iter().for_each(|key| self.held.on_run_ended(now, key, &mut self.window));
    }

    fn ack_settled(&mut self, now: Duration) {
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

    /// Takes the next record before the application can, if it is given up or a suspect.
    fn intercept(&mut self, now: Duration) -> bool {
        if let Some(counts) = &mut self.retries.counts {
            counts.clear_suspects(&self.window);
        }
        let counts = self.retries.counts.as_ref();
        let next = self.window.peek(now).filter(|_| counts.is_none_or(DeliveryCounts::is_idle));
        let Some((index, record)) = next.and_then(|index| Some((index, self.window.at(index)?))) else {
            return false;
        };
        let id = record.record_id();
        let suspect = counts.is_some_and(|counts| match record.run().filter(|_| Window::is_copy(index)) {
            Some(key) => self.held.suspects(key),
            None => counts.suspects(id.id),
        });
        if let Some(attempts) =
            counts.filter(|counts| counts.is_exhausted(id.id)).map(|counts| counts.count(id.id))
        {
            let error = "its consumer crashed or lost the shard before the last attempt had an outcome";
            self.mark_given_up(id, LetterCause::AttemptLimit, attempts, error);
        }
        let given_up = self.retries.given_up.contains_key(&id);
        if !given_up && !suspect {
            return false;
        }
        let mut taken = None;
        let handle = self.window.take(now, 1, |record| taken.clone_from(&record.entry));
        let Some((handle, entry)) = handle.zip(taken) else { return false };
        match &mut self.retries.counts {
            Some(counts) if !given_up => counts.isolate(handle, entry),
            _ => self.park(handle),
        }
        true
    }
}
