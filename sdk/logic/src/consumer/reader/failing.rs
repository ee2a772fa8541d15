//! What a reader does about records that fail: it retries them, gives them up, and tells of them.
//!
//! A record that is given up keeps its ticket, and so its key's turn and its place before the prefix, until
//! the shard has said that it is settled.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::{LetterCause, Progress, Shard, StuckRecord};
use rsc_protocol::shard::{Attempts, Buried, Bury, Verdict};
use rsc_protocol::{Entry, EntryId, ShardIndex, clipped, shown_key};

use super::Reader;
use crate::consumer::bounds::{BATCH_ATTEMPTS, FULL_RETRY, SKIP_GRACE, STUCK_AFTER};
use crate::consumer::ledger::Ledger;
use crate::consumer::{Answer, Errand, Failure, Ticket, pause};

#[derive(Debug, Default)]
pub(super) struct Failing {
    /// Unacknowledged records that are given up, each with its verdict until the shard has settled it.
    doomed: BTreeMap<EntryId, Option<Verdict>>,
    /// Tickets that wait for that.
    parked: VecDeque<Ticket>,
    burying: Option<EntryId>,
    /// The shard had no room for a letter, and is asked again at this time.
    full_until: Option<Duration>,
    /// Records up to here go one at a time, to find the one that fails their batch.
    alone_through: EntryId,
    /// When to see whether the application still has a skipped record.
    abandon_at: Option<Duration>,
    /// It had: the grant is handed back, which cancels its handlers.
    pub(super) abandoning: bool,
    pub(super) ledger: Option<Ledger>,
    failures: u32,
}

impl Reader {
    /// Gives a record up after this many attempts, by this owner and earlier ones.
    #[must_use]
    pub fn with_attempt_limit(mut self, attempts: u32) -> Self {
        self.failing.ledger = Some(Ledger::new(attempts.max(1)));
        self
    }

    /// The application gives up a record that it has in hand. That takes effect when the ticket comes back.
    pub fn give_up(&mut self, id: EntryId, attempts: u32, reason: &str) {
        if self.window.find(id).is_some_and(|slot| slot.out) {
            self.doom(id, LetterCause::Handler, attempts, reason);
        }
    }

    fn doom(&mut self, id: EntryId, cause: LetterCause, attempts: u32, error: &str) {
        self.failing
            .doomed
            .entry(id)
            .or_insert_with(|| Some(Verdict { cause, attempts, error: clipped(error).into() }));
    }

    fn is_doomed(&self, ticket: &Ticket) -> bool {
        !self.failing.doomed.is_empty()
            && self.window.ids(ticket).any(|id| self.failing.doomed.contains_key(&id))
    }

    /// The ticket's records were handled, but for those given up.
    pub fn ack(&mut self, now: Duration, ticket: Ticket) {
        let doomed = self.is_doomed(&ticket);
        if let Some(ledger) = &mut self.failing.ledger {
            self.window.ids(&ticket).for_each(|id| ledger.conclude(now, id, !doomed));
        }
        if doomed {
            self.park(ticket)
        } else {
            self.window.ack(ticket)
        }
        self.tend(now);
    }

    /// [`Self::fail_with`], where no cause is known.
    pub fn fail(&mut self, now: Duration, ticket: Ticket) {
        self.fail_with(now, ticket, "it was not acknowledged");
    }

    /// The ticket's records were not handled. They come again after a pause, before any later one of their
    /// key. A batch's failure, and one during a revoke, counts toward no attempt limit.
    pub fn fail_with(&mut self, now: Duration, ticket: Ticket, error: &str) {
        self.window.set_down(&ticket, Some(clipped(error)));
        let last = self.window.ids(&ticket).last();
        match (last, &mut self.failing.ledger) {
            (Some(id), Some(ledger)) if ticket.is_single() => {
                if let Some(attempts) = ledger.failed(now, id, self.revoked) {
                    self.doom(id, LetterCause::AttemptLimit, attempts, error);
                }
            }
            (Some(id), ledger)
                if !ticket.is_single() && (ledger.is_some() || ticket.attempt() >= BATCH_ATTEMPTS) =>
            {
                self.failing.alone_through = self.failing.alone_through.max(id);
            }
            _ => {}
        }
        if ticket.is_single() && self.is_doomed(&ticket) {
            self.park(ticket);
        } else {
            let at = now.saturating_add(pause(self.retry, ticket.attempt(), &mut self.rng));
            self.window.retry(ticket, at);
        }
        self.tend(now);
    }

    fn park(&mut self, ticket: Ticket) {
        self.window.set_down(&ticket, None);
        self.failing.parked.push_back(ticket);
    }

    fn put_back(&mut self, ticket: Ticket) {
        self.window.set_down(&ticket, None);
        self.window.retry(ticket, Duration::ZERO);
    }

    /// Takes in the ids that a repeated claim found settled. News among them is an operator's skip.
    pub(super) fn learn_settled(&mut self, now: Duration, ids: &[EntryId]) {
        for &id in ids {
            self.intake.inherit(id);
            if self.window.find(id).is_some() {
                self.failing.doomed.insert(id, None);
                self.failing.abandon_at.get_or_insert(now + SKIP_GRACE);
            }
        }
        if !self.failing.doomed.is_empty() {
            self.window.hurry();
        }
    }

    /// Before the window restarts: gives back the tickets that the application does not have.
    pub(super) fn forget_failing(&mut self, now: Duration) {
        let held = self.failing.ledger.as_mut().and_then(|ledger| {
            ledger.abandon(now);
            ledger.withdraw()
        });
        for ticket in std::mem::take(&mut self.failing.parked).into_iter().chain(held) {
            self.put_back(ticket);
        }
        self.failing.doomed.clear();
        self.failing.alone_through = EntryId::ZERO;
    }

    /// On a revoke: lets go of what would hold the handover up.
    pub(super) fn stand_down(&mut self) {
        let held = self.failing.ledger.as_mut().and_then(Ledger::withdraw);
        let parked = if self.failing.full_until.is_some() {
            std::mem::take(&mut self.failing.parked)
        } else {
            VecDeque::new()
        };
        for ticket in parked.into_iter().chain(held) {
            self.put_back(ticket);
        }
    }

    /// Draws every conclusion that needs no request.
    pub(super) fn tend(&mut self, now: Duration) {
        if self.end.is_none() && (self.failing.ledger.is_some() || !self.failing.doomed.is_empty()) {
            let Failing { ledger, doomed, .. } = &mut self.failing;
            let skipped =
                ledger.as_mut().filter(|ledger| ledger.waiting().is_some_and(|id| doomed.contains_key(&id)));
            if let Some(ticket) = skipped.and_then(Ledger::withdraw) {
                self.park(ticket);
            }
            loop {
                self.pass_settled();
                if self.revoked || !self.divert(now) {
                    break;
                }
            }
        }
        self.commits.note(self.window.prefix(), now);
        self.settle();
    }

    fn pass_settled(&mut self) {
        for ticket in std::mem::take(&mut self.failing.parked) {
            if self.unburied(&ticket).is_some() {
                self.failing.parked.push_back(ticket);
                continue;
            }
            for id in self.window.ids(&ticket) {
                self.failing.doomed.remove(&id);
            }
            self.window.ack(ticket);
        }
    }

    fn unburied(&self, ticket: &Ticket) -> Option<(EntryId, &Verdict)> {
        self.window.ids(ticket).find_map(|id| Some((id, self.failing.doomed.get(&id)?.as_ref()?)))
    }

    /// Takes the next record out of the application's way, if it is given up or a suspect.
    fn divert(&mut self, now: Duration) -> bool {
        if let Some(ledger) = &mut self.failing.ledger {
            ledger.review(&self.window);
        }
        let ledger = self.failing.ledger.as_ref();
        let Some(id) = self.window.peek(now).filter(|_| ledger.is_none_or(Ledger::is_idle)) else {
            return false;
        };
        let suspect = ledger.is_some_and(|ledger| ledger.suspects(id));
        if let Some(attempts) = ledger.filter(|ledger| ledger.is_exhausted(id)).map(|ledger| ledger.count(id))
        {
            let error = "its consumer crashed or lost the shard before the last attempt had an outcome";
            self.doom(id, LetterCause::AttemptLimit, attempts, error);
        }
        let doomed = self.failing.doomed.contains_key(&id);
        if !doomed && !suspect {
            return false;
        }
        let mut taken = None;
        let ticket = self.window.take(now, 1, |entry, _| taken = Some(entry.clone()));
        let Some((ticket, entry)) = ticket.zip(taken) else { return false };
        match &mut self.failing.ledger {
            Some(ledger) if !doomed => ledger.accuse(ticket, entry),
            _ => self.park(ticket),
        }
        true
    }

    /// Whether the application may have a record now, the proof aside.
    pub(super) fn can_take(&self, now: Duration) -> bool {
        let open = match &self.failing.ledger {
            Some(ledger) if !ledger.is_idle() => ledger.is_ready(),
            _ => self.window.can_take(now),
        };
        open && !self.revoked && self.end.is_none()
    }

    pub(super) fn hand_out(
        &mut self,
        now: Duration,
        most: usize,
        mut give: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<Ticket> {
        let Failing { ledger, doomed, alone_through, .. } = &mut self.failing;
        // A batch must not run into a record that is given up.
        let alone = self
            .window
            .peek(now)
            .is_some_and(|id| id <= *alone_through || doomed.range(id..).next().is_some());
        let count = if alone { 1 } else { most };
        let Some(ledger) = ledger else { return self.window.take(now, count, give) };
        if let Some((ticket, entry)) = ledger.hand_out(now, most) {
            give(&entry, ledger.count(entry.id));
            return Some(ticket);
        }
        self.window.take(now, count, |entry, _| give(entry, ledger.count(entry.id).saturating_add(1)))
    }

    /// Whether nothing is in hand that the end of the grant waits for.
    pub(super) fn is_done(&self) -> bool {
        self.revoked && (self.window.hands_are_empty() || self.failing.abandoning)
    }

    fn has_tally(&self) -> bool {
        self.link.is_some()
            && self.failing.ledger.as_ref().is_some_and(|ledger| ledger.has_tally(self.is_done()))
    }

    fn bury_due(&self) -> Option<Duration> {
        let Failing { parked, burying, full_until, .. } = &self.failing;
        (self.link.is_some() && burying.is_none() && !parked.is_empty())
            .then(|| full_until.unwrap_or_default())
    }

    pub(super) fn errand_due(&self) -> Option<Duration> {
        let at_once = self.has_tally() || self.failing.ledger.as_ref().is_some_and(Ledger::has_step);
        let due = [at_once.then_some(Duration::ZERO), self.bury_due(), self.failing.abandon_at];
        due.into_iter().flatten().min().filter(|_| self.end.is_none())
    }

    /// The next errand. Drain it before [`Self::poll_request`].
    pub fn poll_errand(&mut self, now: Duration) -> Option<Errand> {
        let is_out = |id: &EntryId| self.window.find(*id).is_some_and(|slot| slot.out);
        if self.failing.abandon_at.take_if(|at| *at <= now).is_some()
            && self.failing.doomed.iter().any(|(id, verdict)| verdict.is_none() && is_out(id))
        {
            self.failing.abandoning = true;
            self.failing.ledger.iter_mut().for_each(|ledger| ledger.abandon(now));
            self.revoke();
        }
        self.tend(now);
        if self.end.is_some() {
            return None;
        }
        let (has_tally, done) = (self.has_tally(), self.is_done());
        if let Some(ledger) = &mut self.failing.ledger {
            let tally =
                |ledger: &mut Ledger| Errand::Tally(ledger.tally(&self.grant, self.window.prefix().id, done));
            if let Some(errand) = ledger.step().or_else(|| has_tally.then(|| tally(ledger))) {
                return Some(errand);
            }
        }
        self.bury_due().filter(|&at| at <= now)?;
        let (id, verdict) = self.unburied(self.failing.parked.front()?)?;
        let bury = Bury { grant: self.grant.clone(), id, verdict: verdict.clone() };
        self.failing.burying = Some(id);
        Some(Errand::Bury(bury))
    }

    /// The answer to [`Errand::Enter`].
    pub fn on_entered(&mut self) {
        self.failing.ledger.iter_mut().for_each(Ledger::entered);
    }

    /// The answer to [`Errand::Tally`].
    pub fn on_tallied(&mut self, now: Duration, answer: Answer<Attempts>) {
        self.note_errand(now, answer.as_ref().err().copied());
        if let Some(ledger) = &mut self.failing.ledger {
            ledger.tallied(answer.ok());
        }
        self.tend(now);
    }

    /// The answer to [`Errand::Bury`].
    pub fn on_buried(&mut self, now: Duration, answer: Answer<Buried>) {
        let (Some(id), None) = (self.failing.burying.take(), self.end) else { return };
        self.note_errand(now, answer.err());
        if let Ok(buried) = answer {
            self.failing.full_until = (buried == Buried::Full).then_some(now + FULL_RETRY);
            if buried != Buried::Full {
                self.failing.doomed.entry(id).and_modify(|verdict| *verdict = None);
            }
            if matches!(buried, Buried::Stored(_) | Buried::Settled) {
                self.last_buried = Some(id);
            }
            self.report_removed((buried == Buried::Missing).into());
        }
        if self.revoked {
            self.stand_down();
        }
        self.tend(now);
    }

    fn note_errand(&mut self, now: Duration, failure: Option<Failure>) {
        self.failing.failures = failure.map_or(0, |_| self.failing.failures.saturating_add(1));
        if let Some(failure) = failure {
            self.failed(now, failure, self.failing.failures);
        }
    }

    /// Tickets that are out.
    pub fn in_hand(&self) -> usize {
        self.window.in_hand()
    }

    /// What a heartbeat tells of this reader.
    pub fn progress(&self, now: Duration, shard_index: ShardIndex) -> Progress {
        let slots = self.window.slots();
        let acked = Some(self.window.prefix().id).filter(|&id| id > EntryId::ZERO);
        let given = slots.iter().filter(|slot| slot.attempts > 0);
        Progress {
            shard: Shard { shard_index },
            stream_key: None,
            last_delivered_id: given
                .clone()
                .next_back()
                .map(|slot| slot.id)
                .or(acked)
                .map(|id| id.to_string()),
            last_acked_id: acked.map(|id| id.to_string()),
            pending_count: Some(given.filter(|slot| slot.entry.is_some()).count() as i64),
            stuck: self.stuck(now),
        }
    }

    fn stuck(&self, now: Duration) -> Option<StuckRecord> {
        let Failing { doomed, full_until, ledger, .. } = &self.failing;
        // A suspect that waits for the dock is held up by another shard's record.
        let waiting = ledger.as_ref().and_then(Ledger::waiting);
        let slot =
            self.window.slots().front().filter(|slot| slot.attempts > 0 && Some(slot.id) != waiting)?;
        let (verdict, age) = (doomed.get(&slot.id).and_then(Option::as_ref), now.saturating_sub(slot.since));
        let error = match verdict.filter(|_| full_until.is_some()) {
            Some(verdict) => Some(format!(
                "the group's dead letters are full, so redrive or purge some; {}",
                verdict.error
            )),
            None => slot.error.as_deref().map(String::from),
        };
        (error.is_some() || age >= STUCK_AFTER).then(|| StuckRecord {
            record_id: slot.id,
            key: slot.entry.as_ref().and_then(|entry| entry.record.key.as_deref()).map(shown_key),
            attempts: slot.attempts.max(ledger.as_ref().map_or(0, |ledger| ledger.count(slot.id))),
            for_ms: age.as_millis() as u64,
            error,
        })
    }
}
