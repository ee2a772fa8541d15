//! Holds back records that are given up, skipped by an operator, or suspected of causing a crash.
//!
//! A record that is given up stays unacknowledged, and so holds back its key and the commit, until the shard has
//! stored its dead letter.

use std::collections::VecDeque;
use std::time::Duration;

use rsc_protocol::http::LetterCause;
use rsc_protocol::shard::DeadLetterReason;
use rsc_protocol::{EntryId, truncate_text};

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::window::AckHandle;
use crate::limits::SKIP_GRACE;

impl Reader {
    pub(super) fn mark_given_up(&mut self, id: EntryId, cause: LetterCause, attempts: u32, error: &str) {
        self.retries.given_up.entry(id).or_insert_with(|| {
            Some(DeadLetterReason { cause, attempts, error: truncate_text(error).into() })
        });
    }

    pub(super) fn is_given_up(&self, handle: &AckHandle) -> bool {
        !self.retries.given_up.is_empty()
            && self.window.ids(handle).any(|id| self.retries.given_up.contains_key(&id))
    }

    pub(super) fn park(&mut self, handle: AckHandle) {
        self.window.mark_returned(&handle, None);
        self.retries.parked.push_back(handle);
    }

    fn put_back(&mut self, handle: AckHandle) {
        self.window.mark_returned(&handle, None);
        self.window.retry(handle, Duration::ZERO);
    }

    /// Takes the ids that a repeated claim found settled. An operator has skipped those that are new to the
    /// reader.
    pub(super) fn learn_settled(&mut self, now: Duration, ids: &[EntryId]) {
        for &id in ids {
            self.fetcher.note_acked(id);
            if self.window.find(id).is_some() {
                self.retries.given_up.insert(id, None);
                self.retries.abandon_at.get_or_insert(now + SKIP_GRACE);
            }
        }
        if !self.retries.given_up.is_empty() {
            self.window.retry_now();
        }
    }

    /// Before the window restarts: returns the handles that the reader itself holds.
    pub(super) fn forget_failed(&mut self, now: Duration) {
        let held = self.retries.counts.as_mut().and_then(|counts| {
            counts.abandon(now);
            counts.cancel_isolation()
        });
        for handle in std::mem::take(&mut self.retries.parked).into_iter().chain(held) {
            self.put_back(handle);
        }
        self.retries.given_up.clear();
        self.retries.unbatched_through = EntryId::ZERO;
    }

    /// On a revoke: returns the handles that would delay the handover. The next owner gets those records.
    pub(super) fn release_held(&mut self) {
        let held = self.retries.counts.as_mut().and_then(DeliveryCounts::cancel_isolation);
        let parked = if self.retries.full_until.is_some() {
            std::mem::take(&mut self.retries.parked)
        } else {
            VecDeque::new()
        };
        for handle in parked.into_iter().chain(held) {
            self.put_back(handle);
        }
    }

    /// Makes all the progress that needs no request. It runs after every change.
    pub(super) fn advance(&mut self, now: Duration) {
        if self.end.is_none() && (self.retries.counts.is_some() || !self.retries.given_up.is_empty()) {
            let Retries { counts, given_up, .. } = &mut self.retries;
            let skipped = counts
                .as_mut()
                .filter(|counts| counts.waiting().is_some_and(|id| given_up.contains_key(&id)));
            if let Some(handle) = skipped.and_then(DeliveryCounts::cancel_isolation) {
                self.park(handle);
            }
            loop {
                self.ack_settled();
                if self.revoked || !self.intercept(now) {
                    break;
                }
            }
        }
        self.commits.note(self.window.prefix(), now);
        self.check_end();
    }

    fn ack_settled(&mut self) {
        for handle in std::mem::take(&mut self.retries.parked) {
            if self.next_letter(&handle).is_some() {
                self.retries.parked.push_back(handle);
                continue;
            }
            for id in self.window.ids(&handle) {
                self.retries.given_up.remove(&id);
            }
            self.window.ack(handle);
        }
    }

    pub(super) fn next_letter(&self, handle: &AckHandle) -> Option<(EntryId, &DeadLetterReason)> {
        self.window.ids(handle).find_map(|id| Some((id, self.retries.given_up.get(&id)?.as_ref()?)))
    }

    /// Takes the next record before the application can, if it is given up or a suspect.
    fn intercept(&mut self, now: Duration) -> bool {
        if let Some(counts) = &mut self.retries.counts {
            counts.clear_suspects(&self.window);
        }
        let counts = self.retries.counts.as_ref();
        let Some(id) = self.window.peek(now).filter(|_| counts.is_none_or(DeliveryCounts::is_idle)) else {
            return false;
        };
        let suspect = counts.is_some_and(|counts| counts.suspects(id));
        if let Some(attempts) = counts.filter(|counts| counts.is_exhausted(id)).map(|counts| counts.count(id))
        {
            let error = "its consumer crashed or lost the shard before the last attempt had an outcome";
            self.mark_given_up(id, LetterCause::AttemptLimit, attempts, error);
        }
        let given_up = self.retries.given_up.contains_key(&id);
        if !given_up && !suspect {
            return false;
        }
        let mut taken = None;
        let handle = self.window.take(now, 1, |entry, _| taken = Some(entry.clone()));
        let Some((handle, entry)) = handle.zip(taken) else { return false };
        match &mut self.retries.counts {
            Some(counts) if !given_up => counts.isolate(handle, entry),
            _ => self.park(handle),
        }
        true
    }
}
