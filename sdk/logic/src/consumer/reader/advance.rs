//! Brings a reader to rest after a change: the record that is next is then one that the application may have.

use std::time::Duration;

use rsc_protocol::http::LetterCause;

use super::state::{Reader, Retries};
use crate::consumer::delivery_counts::DeliveryCounts;
use crate::consumer::window::Window;

impl Reader {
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
                if !self.revoked {
                    self.held.advance(now, self.has_read_all(), &mut self.window);
                }
                self.ack_skipped(now);
                if self.revoked || !self.intercept(now) {
                    break;
                }
            }
        }
        if self.held.is_empty() {
            self.window.set_blocked(false);
        }
        self.held.is_suspended = self.must_leave_held_keys();
        self.commits.note(self.window.prefix(), now);
        self.check_end();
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
