//! When a reader claims, fetches and commits, and what it makes of the answers.

use std::time::Duration;

use rsc_protocol::shard::{
    Claim, Claimed, Commit, Committed, DamagedBatch, Denied, Fetched, Notification, SliceProgress,
};

use super::state::{PendingRead, Reader};
use crate::consumer::commits::Commits;
use crate::consumer::held::HeldKeys;
use crate::consumer::poll_timer::Found;
use crate::consumer::types::{Answer, Loss, ReaderEvent, Request, RequestError};
use crate::consumer::unconfirmed::Mismatch;

impl Reader {
    /// When there is next a request to send or a retry to deliver. It may be in the past.
    pub fn wake_at(&self, now: Duration) -> Option<Duration> {
        let retry = self.window.next_retry().filter(|&at| at > now && !self.revoked);
        [
            self.claim_due(),
            self.commit_due(),
            self.fetch_due(),
            self.retry_action_due(),
            self.relay_due(),
            retry,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn claim_due(&self) -> Option<Duration> {
        // A commit, an update or a dead letter that overtook the claim would make its answer out of date.
        let quiet = self.pending_read.is_none()
            && !self.commits.is_in_flight()
            && !self.held.is_in_flight()
            && self.retries.storing_letter.is_none();
        (self.end.is_none() && self.connection.is_none() && quiet).then_some(self.paused_until)
    }

    fn commit_due(&self) -> Option<Duration> {
        if self.end.is_some()
            || self.connection.is_none()
            || self.refetch.is_some()
            || self.commits.is_in_flight()
            || self.is_writing_outputs()
        {
            None
        } else if self.may_release() {
            Some(Duration::ZERO)
        } else {
            let commit = self.commits.due(self.confirmed_prefix(), self.has_handled_all());
            commit.into_iter().chain(self.outputs_due()).min()
        }
    }

    fn fetch_due(&self) -> Option<Duration> {
        if self.end.is_some() || self.connection.is_none() || self.pending_read.is_some() {
            None
        } else if self.refetch.is_some()
            || !self.revoked
                && (self.wants_ownership_check || self.more && self.fetcher.has_room(&self.window))
        {
            Some(Duration::ZERO)
        } else {
            // Poll even with a full window, to notice a fence while the coordinator is out of reach.
            let poll = self.poll_timer.due_at();
            Some(self.confirmation_due().map_or(poll, |at| at.min(poll)))
        }
    }

    /// When a request would name records that only a notification has shown, and so needs a fetch first.
    fn confirmation_due(&self) -> Option<Duration> {
        if self.fetcher.unconfirmed() == 0 {
            None
        } else if self.revoked || self.wants_retry_action() {
            Some(Duration::ZERO)
        } else {
            let is_acked = self.confirmed_prefix() != self.window.prefix();
            let commit = self.commits.due(self.window.prefix(), self.has_handled_all()).filter(|_| is_acked);
            commit.into_iter().chain(self.held_update_due()).min()
        }
    }

    /// The shard has published the records of an append. A reader that has caught up takes them without a fetch. Any other
    /// fetches them.
    pub fn on_notified_records(&mut self, now: Duration, notification: Notification) {
        let may_be_fenced =
            self.notified || matches!(self.pending_read, Some(PendingRead::Fetch { was_notified: true, .. }));
        // Valid ownership also means that nothing has failed since the last fetch.
        // A stage would have to confirm the records at once, so it gains nothing.
        let may_take = self.ownership.is_valid(now)
            && self.outputs.is_none()
            && !may_be_fenced
            && self.end.is_none()
            && !self.revoked
            && !self.wants_retry_action()
            && self.held_update_due().is_none_or(|at| at > now);
        let records = notification.entries.len();
        if may_take && self.fetcher.accept_notified(&self.grant, notification, &mut self.window) {
            self.load.on_read(records);
            self.advance(now);
        } else {
            // This one is no fence.
            self.more = true;
        }
    }

    /// The next request to send. A commit can be in flight beside a fetch.
    pub fn poll_request(&mut self, now: Duration) -> Option<Request> {
        let is_due = |due: Option<Duration>| due.is_some_and(|at| at <= now);
        if is_due(self.claim_due()) {
            self.pending_read = Some(PendingRead::Claim);
            self.claims += 1;
            Some(Request::Claim(Claim {
                grant: self.grant.clone(),
                seen: self.fetcher.seen(),
                forked: self.forked,
                number: self.claims,
            }))
        } else if self.refetch.is_some() && is_due(self.fetch_due()) {
            self.pending_read = Some(PendingRead::Refetch);
            self.refetch.clone().map(Request::Fetch)
        } else if is_due(self.fetch_due()) {
            let fetch = self.fetcher.fetch(&self.grant, &self.window, !self.revoked);
            let was_poll = !self.more && self.fetcher.unconfirmed() == 0;
            let was_notified = std::mem::take(&mut self.notified);
            self.pending_read =
                Some(PendingRead::Fetch { sent: now, count: fetch.count, was_poll, was_notified });
            self.more &= fetch.count == 0;
            Some(Request::Fetch(fetch))
        } else if is_due(self.commit_due()) {
            self.releasing = self.may_release();
            let (through, entries_read, passed) = self.commits.send(self.confirmed_prefix());
            let progress = SliceProgress { claim: self.claims, updates: self.held.updates(), passed };
            let release = self.releasing.then(|| {
                let mut ids: Vec<_> = self.window.acked_ahead().chain(self.fetcher.already_acked()).collect();
                ids.retain(|&id| id > through);
                ids.sort_unstable();
                ids.dedup();
                ids
            });
            Some(Request::Commit(Commit {
                grant: self.grant.clone(),
                through,
                entries_read,
                release,
                progress,
                outputs: self.send_outputs(Some(through), std::iter::empty()),
            }))
        } else {
            None
        }
    }

    /// The answer to [`Request::Claim`].
    pub fn on_claimed(&mut self, now: Duration, answer: Answer<Claimed>) {
        let (Some(PendingRead::Claim), None) = (self.pending_read.take(), self.end) else { return };
        let claimed = match answer {
            Ok(claimed) => claimed,
            Err(failure) => {
                self.read_failed(now, failure);
                return self.check_end();
            }
        };
        (self.connection, self.more, self.is_redis_failing) = (Some(claimed.connection), true, false);
        self.report_removed(claimed.missed);
        let rollback = self.loss_reports.on_claimed(now, &claimed, self.fetcher.seen());
        self.events.extend(rollback.map(ReaderEvent::DataLoss));
        (self.refetch, self.forked) = (self.fetcher.refetch(&self.grant), false);
        // With no entry to compare, a cursor beyond Redis's position may stem from data that Redis has lost.
        let is_unverified = self.refetch.is_none() && self.fetcher.confirmed() > Some(claimed.position);
        // If Redis has lost a dead letter and kept its record, committing past that record would drop it.
        let lost_letter = self.last_dead_letter.is_some_and(|id| {
            if id > claimed.position { !claimed.acked.contains(&id) } else { claimed.orphans }
        });
        // So would committing past a record that is no longer held.
        let lost_update = claimed.progress.updates < self.held.updates();
        // A stage cannot tell which of its outputs Redis has.
        let is_stage = self.outputs.as_mut().map(std::mem::take).is_some();
        self.on_outboxes_found(&claimed.outboxes);
        if self.origin.is_none()
            || !claimed.seen_intact
            || is_unverified
            || lost_letter
            || lost_update
            || is_stage
        {
            (self.refetch, self.last_dead_letter) = (None, None);
            let undecided = if is_stage { self.unconfirmed_letters(&claimed) } else { Vec::new() };
            self.forget_failed(now);
            self.retries.given_up.extend(undecided);
            self.window.restart(self.fetcher.restart(&claimed));
            self.commits = Commits::starting_at(self.window.prefix(), &claimed);
            self.held = HeldKeys::new(self.grant.order);
            self.held.on_claimed(now, &claimed, &mut self.window);
            (self.origin, self.finished) = (Some((self.window.prefix().end, self.window.next_copy())), false);
        } else {
            self.commits.reclaimed(&claimed);
            self.fetcher.forget_cut();
            claimed.acked.iter().for_each(|&id| self.fetcher.note_acked(id));
            let gone = self.held.on_claimed(now, &claimed, &mut self.window);
            let mut settled = Vec::from_iter(gone.into_iter().filter_map(|id| self.window.find(id)));
            // A record that was set aside counts as acknowledged in the shard, which says nothing of its copy.
            settled.extend(claimed.acked.iter().filter_map(|&id| self.window.find_in_shard(id)));
            self.learn_settled(now, settled);
        }
        (self.has_claimed_held_keys, self.gone_through) = (!claimed.held.is_empty(), claimed.gone_through);
        self.advance(now);
    }

    /// The answer to [`Request::Fetch`].
    pub fn on_fetched(&mut self, now: Duration, answer: Answer<Fetched>) {
        let (sent, count, was_poll) = match (self.pending_read.take(), self.end) {
            (Some(PendingRead::Fetch { sent, count, was_poll, .. }), None) => (sent, count, was_poll),
            (Some(PendingRead::Refetch), None) => return self.on_refetched(now, answer),
            _ => return,
        };
        let fetched = match answer {
            Ok(fetched) if self.connection == Some(fetched.connection) => fetched,
            Ok(_) => return self.read_failed(now, RequestError::Denied(Denied::Unclaimed)),
            Err(failure) => {
                if failure == RequestError::Redis {
                    self.fetcher.fetch_failed(count);
                }
                return self.read_failed(now, failure);
            }
        };
        (self.read_failures, self.wants_ownership_check) = (0, false);
        self.ownership.renew(sent, now);
        self.outputs.iter_mut().for_each(|pending| pending.has_fetched = true);

        let (seen, sealed, damaged) = (self.fetcher.seen(), fetched.cut.is_some(), fetched.damaged);
        let before = self.window.whole().counted;
        match self.fetcher.accept(&self.grant, count, fetched, &mut self.window) {
            Ok(more) => self.more |= more,
            Err(mismatch) => return self.start_over(mismatch),
        }
        self.load.on_read((self.window.whole().counted - before) as usize);
        if let Some(DamagedBatch { first, last }) = damaged {
            self.events.push_back(ReaderEvent::DataLoss(Loss::Damaged { first, last }));
        }
        let found =
            Found { entries: self.fetcher.seen() != seen, awaits_cut: sealed && !self.fetcher.is_at_cut() };
        self.poll_timer.schedule(now, was_poll, found, &mut self.rng);
        self.advance(now);
    }

    /// Notifications have shown another history than the claimed shard has. The next claim tells whether that is a loss.
    fn start_over(&mut self, mismatch: Mismatch) {
        (self.forked, self.connection, self.origin) = (mismatch == Mismatch::Forked, None, None);
        self.ownership.invalidate();
    }

    fn on_refetched(&mut self, now: Duration, answer: Answer<Fetched>) {
        match answer {
            Ok(fetched) if self.connection != Some(fetched.connection) => {
                self.read_failed(now, RequestError::Denied(Denied::Unclaimed));
            }
            // The next claim reports the loss, and the reader starts over from its answer.
            Ok(fetched) if self.fetcher.has_forked(&fetched) => (self.forked, self.connection) = (true, None),
            Ok(_) => self.refetch = None,
            Err(failure) => self.read_failed(now, failure),
        }
    }

    /// The answer to [`Request::Commit`].
    pub fn on_committed(&mut self, now: Duration, answer: Answer<Committed>) {
        if !self.commits.is_in_flight() || self.end.is_some() {
            return;
        }
        self.on_outputs_written(now, answer.as_ref().map_or(&[], |committed| &committed.outboxed));
        match answer {
            Ok(committed) => {
                self.commit_failures = 0;
                self.commits.succeeded(committed.entries_read);
                self.report_removed(committed.missed);
                self.end = self.releasing.then_some(self.ending());
                self.check_end();
            }
            Err(failure) => {
                self.commits.failed();
                self.commit_failures = self.commit_failures.saturating_add(1);
                self.failed(now, failure, self.commit_failures);
            }
        }
    }

    fn read_failed(&mut self, now: Duration, failure: RequestError) {
        self.read_failures = self.read_failures.saturating_add(1);
        self.failed(now, failure, self.read_failures);
    }
}
