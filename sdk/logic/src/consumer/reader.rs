//! Reads one shard under one grant: claims it, fetches ahead, hands records out and commits them.
//!
//! A record is handed out only on a recent proof that the grant is the newest, and only acknowledged
//! records are committed. After any failure the reader claims again before it does anything else, since
//! the Redis that answers next may have lost what the last one knew.

mod failing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Claim, Claimed, Commit, Committed, Denied, Fetch, Fetched, Grant, Link};
use rsc_protocol::{Entry, EntryId};

use self::failing::Failing;
use super::bounds::{IDLE_SWEEP, READ_RETRY, SAME_LOSS, SWEEP, SWEEP_STEPS};
use super::commits::Commits;
use super::intake::Intake;
use super::ledger::Ledger;
use super::pause;
use super::proof::Proof;
use super::terms::{Answer, Durability, End, Failure, Loss, ReaderConfig, ReaderEvent, Request};
use super::window::{Ticket, Window};

#[derive(Debug, Clone, Copy)]
enum Asking {
    Claim,
    Refetch,
    Fetch { sent: Duration, count: usize, swept: bool },
}

/// The reader of one grant.
#[derive(Debug)]
pub struct Reader {
    grant: Grant,
    retry: (Duration, Duration),
    rng: fastrand::Rng,
    intake: Intake,
    window: Window,
    commits: Commits,
    proof: Proof,
    failing: Failing,
    events: VecDeque<ReaderEvent>,
    /// The connection that the current claim was made over.
    link: Option<Link>,
    /// After a new claim, the fetch that must show the same entries before the reader goes on.
    refetch: Option<Fetch>,
    /// That fetch showed others.
    forked: bool,
    /// The last announcement of a loss that a claim returned, and when the reader last told of a loss.
    announced: Option<u64>,
    told_at: Option<Duration>,
    /// Records that were gone after a failover, and when. That is a loss only if the leader announces one.
    discarded: Option<(Loss, Duration)>,
    /// The last record that became a dead letter since the reader started from Redis's position.
    last_buried: Option<EntryId>,
    /// The first place since the reader last started from Redis's position.
    origin: Option<u64>,
    asking: Option<Asking>,
    /// The shard may hold entries past the cursor.
    more: bool,
    wants_proof: bool,
    sweep_every: Duration,
    sweep_at: Duration,
    /// Counted apart, so that one kind of request that works does not make a loop of the other.
    read_failures: u32,
    commit_failures: u32,
    paused_until: Duration,
    finished: bool,
    revoked: bool,
    releasing: bool,
    end: Option<End>,
}

impl Reader {
    /// A reader that will start by claiming. `seed` spreads its timers.
    pub fn new(grant: Grant, config: ReaderConfig, seed: u64) -> Self {
        Self {
            grant,
            retry: config.retry,
            rng: fastrand::Rng::with_seed(seed),
            intake: Intake::new(config.batch_size.max(1)),
            window: Window::new(config.parallelism.max(1)),
            commits: Commits::default(),
            proof: Proof::default(),
            failing: Failing::default(),
            events: VecDeque::new(),
            link: None,
            refetch: None,
            forked: false,
            announced: None,
            told_at: None,
            discarded: None,
            last_buried: None,
            origin: None,
            asking: None,
            more: true,
            wants_proof: false,
            sweep_every: SWEEP.1 / 2,
            sweep_at: Duration::ZERO,
            read_failures: 0,
            commit_failures: 0,
            paused_until: Duration::ZERO,
            finished: false,
            revoked: false,
            releasing: false,
            end: None,
        }
    }

    /// Says how many readers share the consumer's memory for reading ahead.
    pub fn share_among(&mut self, readers: usize) {
        self.intake.share_among(readers);
    }

    /// The shard's bell rang.
    pub fn ring(&mut self) {
        self.more = true;
    }

    /// Hands out nothing more, and releases the grant once what is in hand has come back.
    pub fn revoke(&mut self) {
        self.revoked = true;
        self.stand_down();
        self.settle();
    }

    /// Ends the grant at once, unless it has ended.
    pub fn lose(&mut self) {
        if self.end.is_none() {
            self.end = Some(End::Lost);
            self.window.restart(EntryId::ZERO);
        }
    }

    /// How the grant ended, once it has.
    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// The next thing to tell.
    pub fn poll_event(&mut self) -> Option<ReaderEvent> {
        self.events.pop_front()
    }

    /// Whether to call [`Self::take`]. It stays false while the proof that a call asked for is on its way.
    pub fn has_work(&self, now: Duration) -> bool {
        self.can_take(now) && (self.proof.holds(now) || !self.wants_proof)
    }

    /// Hands out up to `most` records that belong in order, each with its attempt. Call it at the moment
    /// that the application gets them: from then on a revoke waits for the ticket.
    pub fn take(&mut self, now: Duration, most: usize, give: impl FnMut(&Arc<Entry>, u32)) -> Option<Ticket> {
        self.tend(now);
        if !self.can_take(now) {
            return None;
        }
        self.wants_proof |= self.proof.is_fading(now);
        if self.proof.holds(now) { self.hand_out(now, most, give) } else { None }
    }

    /// What became of the acknowledgement at a [`Ticket::place`]. Asking makes its commit urgent.
    pub fn durability(&mut self, place: u64) -> Durability {
        self.commits.await_place(place);
        match self.end {
            _ if self.origin.is_none_or(|origin| place < origin) => Durability::Abandoned,
            _ if self.commits.covers(place) => Durability::Committed,
            Some(End::Released) => Durability::Committed,
            Some(End::Lost) => Durability::Abandoned,
            None => Durability::Pending,
        }
    }

    /// When there is next a request to send or a retry to hand out. It may be in the past.
    pub fn wake_at(&self, now: Duration) -> Option<Duration> {
        let retry = self.window.next_retry().filter(|&at| at > now && !self.revoked);
        [self.claim_due(), self.commit_due(), self.fetch_due(), self.errand_due(), retry]
            .into_iter()
            .flatten()
            .min()
    }

    fn claim_due(&self) -> Option<Duration> {
        // A commit that overtook the claim would make its position out of date.
        let quiet = self.asking.is_none() && !self.commits.is_in_flight();
        (self.end.is_none() && self.link.is_none() && quiet).then_some(self.paused_until)
    }

    fn commit_due(&self) -> Option<Duration> {
        if self.end.is_some() || self.link.is_none() || self.refetch.is_some() || self.commits.is_in_flight()
        {
            None
        } else if self.may_release() {
            Some(Duration::ZERO)
        } else {
            self.commits.due(self.window.prefix(), self.has_handled_all())
        }
    }

    fn fetch_due(&self) -> Option<Duration> {
        if self.end.is_some() || self.link.is_none() || self.asking.is_some() {
            None
        } else if self.refetch.is_some()
            || !self.revoked && (self.wants_proof || self.more && self.intake.has_room(&self.window))
        {
            Some(Duration::ZERO)
        } else {
            // Also with no use for entries, to notice a fence while the coordinator is out of reach.
            Some(self.sweep_at)
        }
    }

    fn may_release(&self) -> bool {
        self.is_done() && self.failing.ledger.as_ref().is_none_or(Ledger::is_closed)
    }

    fn ending(&self) -> End {
        if self.failing.abandoning { End::Lost } else { End::Released }
    }

    fn has_handled_all(&self) -> bool {
        self.intake.is_at_cut() && self.window.len() == 0
    }

    /// The next request to send. A commit can be in flight beside a fetch.
    pub fn poll_request(&mut self, now: Duration) -> Option<Request> {
        let is_due = |due: Option<Duration>| due.is_some_and(|at| at <= now);
        if is_due(self.claim_due()) {
            self.asking = Some(Asking::Claim);
            Some(Request::Claim(Claim {
                grant: self.grant.clone(),
                seen: self.intake.seen(),
                forked: self.forked,
            }))
        } else if self.refetch.is_some() && is_due(self.fetch_due()) {
            self.asking = Some(Asking::Refetch);
            self.refetch.clone().map(Request::Fetch)
        } else if is_due(self.fetch_due()) {
            let mut fetch = self.intake.fetch(&self.grant, &self.window);
            if self.revoked {
                fetch.count = 0;
            }
            self.asking = Some(Asking::Fetch { sent: now, count: fetch.count, swept: !self.more });
            self.more &= fetch.count == 0;
            Some(Request::Fetch(fetch))
        } else if is_due(self.commit_due()) {
            self.releasing = self.may_release();
            let (through, entries_read) = self.commits.send(self.window.prefix());
            let release = self.releasing.then(|| {
                let mut ids: Vec<_> = self.window.acked_ahead().chain(self.intake.inherited()).collect();
                ids.retain(|&id| id > through);
                ids.sort_unstable();
                ids.dedup();
                ids
            });
            Some(Request::Commit(Commit { grant: self.grant.clone(), through, entries_read, release }))
        } else {
            None
        }
    }

    /// The answer to [`Request::Claim`].
    pub fn on_claimed(&mut self, now: Duration, answer: Answer<Claimed>) {
        let (Some(Asking::Claim), None) = (self.asking.take(), self.end) else { return };
        let claimed = match answer {
            Ok(claimed) => claimed,
            Err(failure) => return self.read_failed(now, failure),
        };
        (self.link, self.more) = (Some(claimed.link), true);
        self.report_removed(claimed.missed);
        self.report_rollback(now, &claimed);
        (self.refetch, self.forked) = (self.intake.refetch(&self.grant), false);
        // With no entry to compare, a cursor beyond Redis's position may be of a history that is gone.
        let is_unproven = self.refetch.is_none() && self.intake.seen() > Some(claimed.position);
        // If Redis has lost a dead letter and kept its record, committing past that record would drop it.
        let lost_letter = self.last_buried.is_some_and(|id| {
            if id > claimed.position { !claimed.acked.contains(&id) } else { claimed.orphans }
        });
        if self.origin.is_none() || !claimed.seen_intact || is_unproven || lost_letter {
            (self.refetch, self.last_buried) = (None, None);
            let entries_read = claimed.entries_read;
            self.forget_failing(now);
            self.window.restart(self.intake.restart(claimed));
            self.commits = Commits::starting_at(self.window.prefix(), entries_read);
            (self.origin, self.finished) = (Some(self.window.prefix().end), false);
        } else {
            self.commits.reclaimed(&claimed);
            self.intake.doubt_end();
            self.learn_settled(now, &claimed.acked);
        }
        self.tend(now);
    }

    /// The answer to [`Request::Fetch`].
    pub fn on_fetched(&mut self, now: Duration, answer: Answer<Fetched>) {
        let (sent, count, swept) = match (self.asking.take(), self.end) {
            (Some(Asking::Fetch { sent, count, swept }), None) => (sent, count, swept),
            (Some(Asking::Refetch), None) => return self.on_refetched(now, answer),
            _ => return,
        };
        let fetched = match answer {
            Ok(fetched) if self.link == Some(fetched.link) => fetched,
            Ok(_) => return self.read_failed(now, Failure::Denied(Denied::Unclaimed)),
            Err(failure) => {
                if failure == Failure::Redis {
                    self.intake.fetch_failed(count);
                }
                return self.read_failed(now, failure);
            }
        };
        (self.read_failures, self.wants_proof) = (0, false);
        self.proof.renew(sent, now);

        let (seen, sealed) = (self.intake.seen(), fetched.cut.is_some());
        self.more |= self.intake.accept(&self.grant, count, fetched, &mut self.window);
        // Entries that no bell announced come from a writer that rings none, and more will follow.
        let is_idle = self.intake.seen() == seen;
        let unannounced = swept && !is_idle;
        let longest = match is_idle {
            _ if sealed && !self.intake.is_at_cut() => SWEEP.1 / 4,
            // The empty fetch that ends a burst is no sign of an idle shard.
            true if swept => IDLE_SWEEP,
            _ => SWEEP.1,
        };
        self.sweep_every = if unannounced { SWEEP.0 } else { (self.sweep_every * 2).min(longest) };
        // A consumer's readers share one clock, so those on the same step share a wake-up and a write to Redis.
        let step = self.sweep_every / SWEEP_STEPS;
        let latest = now + self.sweep_every - step * self.rng.u32(..SWEEP_STEPS / 4);
        self.sweep_at = latest - Duration::from_nanos_u128(latest.as_nanos() % step.as_nanos());
        self.tend(now);
    }

    fn on_refetched(&mut self, now: Duration, answer: Answer<Fetched>) {
        match answer {
            Ok(fetched) if self.link != Some(fetched.link) => {
                self.read_failed(now, Failure::Denied(Denied::Unclaimed));
            }
            // The next claim reports the loss, and the reader starts over from its answer.
            Ok(fetched) if self.intake.has_forked(&fetched) => (self.forked, self.link) = (true, None),
            Ok(_) => self.refetch = None,
            Err(failure) => self.read_failed(now, failure),
        }
    }

    /// The answer to [`Request::Commit`].
    pub fn on_committed(&mut self, now: Duration, answer: Answer<Committed>) {
        if !self.commits.is_in_flight() || self.end.is_some() {
            return;
        }
        match answer {
            Ok(committed) => {
                self.commit_failures = 0;
                self.commits.succeeded(committed.entries_read);
                self.report_removed(committed.missed);
                self.end = self.releasing.then_some(self.ending());
                self.settle();
            }
            Err(failure) => {
                self.commits.failed();
                self.commit_failures = self.commit_failures.saturating_add(1);
                self.failed(now, failure, self.commit_failures);
            }
        }
    }

    fn read_failed(&mut self, now: Duration, failure: Failure) {
        self.read_failures = self.read_failures.saturating_add(1);
        self.failed(now, failure, self.read_failures);
    }

    fn failed(&mut self, now: Duration, failure: Failure, in_a_row: u32) {
        if let Failure::Denied(Denied::Fenced | Denied::Gone) | Failure::Unusable = failure {
            return self.lose();
        }
        self.link = None;
        self.proof.void();
        self.paused_until = self.paused_until.max(now + pause(READ_RETRY, in_a_row, &mut self.rng));
    }

    fn report_rollback(&mut self, now: Duration, claimed: &Claimed) {
        let is_news = claimed.announced.is_some_and(|number| self.announced.replace(number) != Some(number));
        let gone = self.intake.seen().filter(|_| !claimed.seen_intact);
        if let Some(seen) = gone {
            self.discarded = Some((Loss::RolledBack { seen, position: claimed.position }, now));
        }
        // Records that are gone since the user was last told are another loss, however soon it followed.
        let is_another = self.discarded.as_ref().is_some_and(|(_, at)| now < *at + SAME_LOSS)
            || self.told_at.is_none_or(|at| now >= at + SAME_LOSS);
        if !(claimed.rolled_back || is_news && is_another) {
            return;
        }
        let recent = self.discarded.take().filter(|(_, at)| now < *at + SAME_LOSS);
        let loss = recent.map_or(Loss::Unread, |(loss, _)| loss);
        self.told_at = Some(now);
        self.events.push_back(ReaderEvent::DataLoss(loss));
    }

    fn report_removed(&mut self, count: u64) {
        if count > 0 {
            self.events.push_back(ReaderEvent::DataLoss(Loss::Removed { count }));
        }
    }

    /// Draws the conclusions that need no request.
    fn settle(&mut self) {
        if self.end.is_some() || self.commits.is_behind(self.window.prefix()) {
            return;
        }
        if self.has_handled_all() && !self.finished {
            self.finished = true;
            self.events.push_back(ReaderEvent::Finished);
        }
        if self.may_release() && self.window.acked_ahead().next().is_none() {
            self.end = Some(self.ending());
        }
    }
}
