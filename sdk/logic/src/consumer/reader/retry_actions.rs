//! The requests for records that fail: storing dead letters, attempts and held keys, and taking the isolation lock.

use std::time::Duration;

use rsc_protocol::shard::{Attempts, DeadLetterOutcome, HeldUpdated, RecordId, StoreDeadLetter};
use rsc_protocol::{EntryId, GroupOrder, truncate_text};

use super::given_up::no_room_for_letter;
use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::held::Setback;
use crate::consumer::types::{Answer, RequestError, RetryAction};
use crate::consumer::window::{AckHandle, Window};
use crate::limits::FULL_RETRY;

impl Reader {
    /// Whether one of these requests is wanted. Each names records, so it waits until all are confirmed.
    pub(super) fn wants_retry_action(&self) -> bool {
        !self.retries.parked.is_empty() || self.wants_update()
    }

    /// When to update the held keys, once all records are confirmed.
    pub(super) fn held_update_due(&self) -> Option<Duration> {
        self.held.update_due(&self.window, self.fetcher.is_at_cut(), self.revoked)
    }

    fn may_name_records(&self) -> bool {
        self.connection.is_some() && self.fetcher.unconfirmed() == 0
    }

    fn wants_update(&self) -> bool {
        self.retries.counts.as_ref().is_some_and(|counts| counts.needs_update(self.is_done()))
    }

    fn needs_update(&self) -> bool {
        self.wants_update() && self.may_name_records()
    }

    fn dead_letter_due(&self) -> Option<Duration> {
        let Retries { parked, storing_letter, full_until, .. } = &self.retries;
        (!parked.is_empty() && storing_letter.is_none() && self.may_name_records())
            .then(|| full_until.unwrap_or_default())
    }

    /// Until the refetch has passed, the window's records may not be the shard's.
    fn may_update_held(&self) -> bool {
        self.may_name_records() && self.refetch.is_none() && self.is_update_next()
    }

    pub(super) fn retry_action_due(&self) -> Option<Duration> {
        let at_once =
            self.needs_update() || self.retries.counts.as_ref().is_some_and(DeliveryCounts::has_lock_action);
        let held = self.held_update_due().filter(|_| self.may_update_held());
        let timer = self.held.next_timer().filter(|_| !self.revoked);
        let due = [
            at_once.then_some(Duration::ZERO),
            self.dead_letter_due(),
            self.retries.abandon_at,
            held,
            timer,
            self.hang_due(),
            self.isolation_due(),
        ];
        due.into_iter().flatten().min().filter(|_| self.end.is_none())
    }

    /// Whether a handler has a record that an operator skipped, or one from before the window restarted.
    fn has_needless_handler(&self) -> bool {
        let mut skipped = self.retries.given_up.iter().filter(|(_, reason)| reason.is_none());
        self.cancels_stale_handlers() && self.window.has_stale_handles()
            || skipped.any(|(id, _)| self.in_progress_index(*id).is_some())
    }

    /// The next action. Drain these before [`Self::poll_request`].
    pub fn poll_retry_action(&mut self, now: Duration) -> Option<RetryAction> {
        if self.retries.abandon_at.take_if(|at| *at <= now).is_some() && self.has_needless_handler() {
            self.retries.abandoning = true;
            self.retries.counts.iter_mut().for_each(|counts| counts.abandon(now));
            self.revoke();
        }
        self.hold_hung(now);
        self.advance(now);
        if self.end.is_some() {
            return None;
        }
        self.sample_load(now);
        // A held record's id says nothing of where the position is.
        let acknowledged = if self.held.has_suspects() { EntryId::ZERO } else { self.window.prefix().id };
        let (needs_update, done) = (self.needs_update(), self.is_done());
        if let Some(counts) = &mut self.retries.counts {
            let update = |counts: &mut DeliveryCounts| {
                RetryAction::UpdateAttempts(counts.next_update(&self.grant, acknowledged, done))
            };
            if let Some(action) = counts.poll_lock().or_else(|| needs_update.then(|| update(counts))) {
                return Some(action);
            }
        }
        if self.may_update_held() && self.held_update_due().is_some_and(|at| at <= now) {
            let mut update =
                self.held.next_update(now, (&self.grant, self.claims), &self.window, self.revoked);
            update.outputs = self.send_outputs(None, update.keys.iter().map(|it| it.key));
            return Some(RetryAction::UpdateHeld(self.place_redriven(update)));
        }
        self.dead_letter_due().filter(|&at| at <= now)?;
        let handle = self.retries.parked.front()?;
        let (record, reason) = self.next_letter(handle)?;
        let (id, key) = (record.record_id(), record.run().filter(|_| handle.has_copies()));
        let held = key.map(|key| (key, id.shard));
        let letter = StoreDeadLetter { grant: self.grant.clone(), id: id.id, held, reason: reason.clone() };
        self.retries.storing_letter = Some(id);
        Some(RetryAction::StoreDeadLetter(letter))
    }

    /// The answer to [`RetryAction::LockIsolation`].
    pub fn on_isolation_locked(&mut self) {
        self.retries.counts.iter_mut().for_each(DeliveryCounts::on_locked);
    }

    /// The answer to [`RetryAction::UpdateAttempts`].
    pub fn on_attempts_updated(&mut self, now: Duration, answer: Answer<Attempts>) {
        self.note_retry_action(now, answer.as_ref().err().copied());
        if self.retries.counts.as_mut().is_some_and(|counts| counts.on_updated(answer.ok()))
            && self.end.is_none()
        {
            self.held.suspect_all(now, &mut self.window);
        }
        self.advance(now);
    }

    /// The answer to [`RetryAction::UpdateHeld`].
    pub fn on_held_updated(&mut self, now: Duration, answer: Answer<HeldUpdated>) {
        if self.end.is_none() {
            self.note_retry_action(now, answer.as_ref().err().copied());
            self.on_outputs_written(now, answer.as_ref().map_or(&[], |updated| &updated.outboxed));
            self.held.on_updated(now, answer.ok(), &mut self.window);
            self.advance(now);
        }
    }

    /// A record that cannot become a dead letter yet fails like any other, so that it holds up only its key.
    fn hold_without_letter(&mut self, now: Duration, id: RecordId) {
        let is_it = |handle: &mut AckHandle| self.window.of(handle).any(|it| it.record_id() == id);
        let Some(handle) = self.retries.parked.pop_front_if(is_it) else { return };
        self.retries.full_until = None;
        if !handle.is_single() {
            self.retries.given_up.remove(&id);
            return self.split_batch(handle, Duration::ZERO);
        }
        let reason =
            self.retries.given_up.get(&id).cloned().flatten().map(|reason| reason.error).unwrap_or_default();
        let error = no_room_for_letter(&reason);
        let setback = self.setback(now, &handle, Some(truncate_text(&error)));
        self.retries.given_up.remove(&id);
        match setback {
            Some(setback) => {
                self.set_aside(now, handle, Setback { due: setback.due.max(now + FULL_RETRY), ..setback })
            }
            None => self.window.ack(handle),
        }
    }

    /// The answer to [`RetryAction::StoreDeadLetter`].
    pub fn on_dead_letter_stored(&mut self, now: Duration, answer: Answer<DeadLetterOutcome>) {
        let (Some(id), None) = (self.retries.storing_letter.take(), self.end) else { return };
        self.note_retry_action(now, answer.err());
        if let Ok(outcome) = answer {
            self.retries.full_until = (outcome == DeadLetterOutcome::Full).then_some(now + FULL_RETRY);
            if outcome != DeadLetterOutcome::Full {
                self.retries.given_up.entry(id).and_modify(|reason| *reason = None);
            }
            let is_copy = self.window.find(id).is_some_and(Window::is_copy);
            match outcome {
                DeadLetterOutcome::Stored(_) | DeadLetterOutcome::Settled if !is_copy => {
                    self.last_dead_letter = Some(id.id)
                }
                DeadLetterOutcome::Full if self.grant.order == GroupOrder::Key => {
                    self.hold_without_letter(now, id)
                }
                _ => {}
            }
            self.report_removed((outcome == DeadLetterOutcome::Missing).into());
        }
        if self.revoked {
            self.return_parked();
        }
        self.advance(now);
    }

    fn note_retry_action(&mut self, now: Duration, failure: Option<RequestError>) {
        self.retries.failures = failure.map_or(0, |_| self.retries.failures.saturating_add(1));
        if let Some(failure) = failure {
            self.failed(now, failure, self.retries.failures);
        }
    }
}
