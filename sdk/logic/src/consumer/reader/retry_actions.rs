//! The requests for records that fail: storing dead letters and attempts, and taking the isolation lock.

use std::time::Duration;

use rsc_protocol::EntryId;
use rsc_protocol::shard::{Attempts, DeadLetterOutcome, StoreDeadLetter};

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::types::{Answer, RequestError, RetryAction};
use crate::limits::FULL_RETRY;

impl Reader {
    /// Whether one of these requests is wanted. Each names records, so it waits until all are confirmed.
    pub(super) fn wants_retry_action(&self) -> bool {
        !self.retries.parked.is_empty() || self.wants_update()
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

    pub(super) fn retry_action_due(&self) -> Option<Duration> {
        let at_once =
            self.needs_update() || self.retries.counts.as_ref().is_some_and(DeliveryCounts::has_lock_action);
        let due = [at_once.then_some(Duration::ZERO), self.dead_letter_due(), self.retries.abandon_at];
        due.into_iter().flatten().min().filter(|_| self.end.is_none())
    }

    /// The next action. Drain these before [`Self::poll_request`].
    pub fn poll_retry_action(&mut self, now: Duration) -> Option<RetryAction> {
        let is_in_progress = |id: &EntryId| self.window.find(*id).is_some_and(|record| record.in_progress);
        if self.retries.abandon_at.take_if(|at| *at <= now).is_some()
            && self.retries.given_up.iter().any(|(id, reason)| reason.is_none() && is_in_progress(id))
        {
            self.retries.abandoning = true;
            self.retries.counts.iter_mut().for_each(|counts| counts.abandon(now));
            self.revoke();
        }
        self.advance(now);
        if self.end.is_some() {
            return None;
        }
        let (needs_update, done) = (self.needs_update(), self.is_done());
        if let Some(counts) = &mut self.retries.counts {
            let update = |counts: &mut DeliveryCounts| {
                RetryAction::UpdateAttempts(counts.next_update(&self.grant, self.window.prefix().id, done))
            };
            if let Some(action) = counts.poll_lock().or_else(|| needs_update.then(|| update(counts))) {
                return Some(action);
            }
        }
        self.dead_letter_due().filter(|&at| at <= now)?;
        let (id, reason) = self.next_letter(self.retries.parked.front()?)?;
        let letter = StoreDeadLetter {
            grant: self.grant.clone(),
            id,
            reason: reason.clone(),
            held: Default::default(),
        };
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
        if let Some(counts) = &mut self.retries.counts {
            counts.on_updated(answer.ok());
        }
        self.advance(now);
    }

    /// The answer to [`RetryAction::StoreDeadLetter`].
    pub fn on_dead_letter_stored(&mut self, now: Duration, answer: Answer<DeadLetterOutcome>) {
        let (Some(id), None) = (self.retries.storing_letter.take(), self.end) else { return };
        self.note_retry_action(now, answer.err());
        if let Ok(buried) = answer {
            self.retries.full_until = (buried == DeadLetterOutcome::Full).then_some(now + FULL_RETRY);
            if buried != DeadLetterOutcome::Full {
                self.retries.given_up.entry(id).and_modify(|reason| *reason = None);
            }
            if matches!(buried, DeadLetterOutcome::Stored(_) | DeadLetterOutcome::Settled) {
                self.last_dead_letter = Some(id);
            }
            self.report_removed((buried == DeadLetterOutcome::Missing).into());
        }
        if self.revoked {
            self.release_held();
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
