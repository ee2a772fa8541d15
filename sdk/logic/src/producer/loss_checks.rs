//! Finds out whether Redis has lost batches that it acknowledged.
//!
//! Redis loses a shard's latest writes first, so it is enough to know the last batch of each producer id. A
//! queue that keeps sending learns of a loss from the gap in its sequences. Otherwise the shard is asked:
//!
//! - once a queue has been idle for so long that the leader would notice a later loss by itself;
//! - when the leader has recorded a loss in the stream;
//! - when a new producer id, as after a reshard, has stored its first batch in the shard;
//! - when the producer closes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rsc_protocol::shard::{CheckWrite, Checked};
use rsc_protocol::{EntryId, ProducerId};

use super::action::{Action, CallError, CheckId, CheckKey};
use crate::limits::{CHECK_AGAIN, CHECK_WHEN_QUIET, REPORT_TRIES, SHARD_MEMORY};

#[derive(Debug)]
struct LastBatch {
    check: CheckWrite,
    /// Counts the producer's batches.
    number: u64,
    stored_at: Duration,
    /// Its place in `LossChecks::due`.
    due: Option<Duration>,
    /// The check is wanted even if the queue is not idle.
    is_urgent: bool,
    /// Checks that found no guard. The user is told at the first, and the rest try to leave the report.
    no_guard: u32,
    /// Its queue waits for the answer, so that the user hears of a loss before the next send succeeds.
    blocks_queue: bool,
}

#[derive(Debug, Default)]
pub(super) struct LossChecks {
    batches: BTreeMap<CheckKey, LastBatch>,
    due: BTreeSet<(Duration, CheckKey)>,
    stored: u64,
    pub(super) unanswered: usize,
    /// Shard queues that no longer wait for a check. The producer takes them from here.
    pub(super) unblocked: Vec<usize>,
}

impl LossChecks {
    pub(super) fn note_stored(&mut self, now: Duration, queue: usize, check: CheckWrite) {
        self.stored += 1;
        let key = (queue, check.producer);
        if let Some(batch) = self.batches.get_mut(&key) {
            (batch.check, batch.number, batch.stored_at) = (check, self.stored, now);
            // The user has been told of no loss of this batch.
            batch.no_guard = 0;
        } else {
            self.keys_of(queue).into_iter().for_each(|earlier| self.schedule(earlier, now, true));
            let (number, stored_at) = (self.stored, now);
            let batch = LastBatch {
                check,
                number,
                stored_at,
                due: None,
                is_urgent: false,
                no_guard: 0,
                blocks_queue: false,
            };
            self.batches.insert(key, batch);
        }
        self.schedule(key, now + CHECK_WHEN_QUIET, false);
    }

    /// The shard answered this producer id with a gap. Returns whether the queue must wait for a check.
    pub(super) fn note_gap(&mut self, key: CheckKey) -> bool {
        self.schedule(key, Duration::ZERO, true);
        self.batches.get_mut(&key).map(|batch| batch.blocks_queue = true).is_some()
    }

    /// The queues were replaced, so none of them waits for a check.
    pub(super) fn unblock_all(&mut self) {
        self.batches.values_mut().for_each(|batch| batch.blocks_queue = false);
    }

    /// Checks every batch that was stored by `time`.
    pub(super) fn check_all(&mut self, time: Duration) {
        let old = self.batches.iter().filter(|(_, batch)| batch.stored_at <= time).map(|(key, _)| *key);
        Vec::from_iter(old).into_iter().for_each(|key| self.schedule(key, Duration::ZERO, true));
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.due.first().map(|(at, _)| *at)
    }

    fn keys_of(&self, queue: usize) -> Vec<CheckKey> {
        self.batches
            .range((queue, ProducerId(0))..=(queue, ProducerId(u64::MAX)))
            .map(|(key, _)| *key)
            .collect()
    }

    fn schedule(&mut self, key: CheckKey, at: Duration, is_urgent: bool) {
        let Some(batch) = self.batches.get_mut(&key) else { return };
        batch.is_urgent |= is_urgent;
        if batch.due.is_none_or(|due| at < due) {
            if let Some(later) = batch.due.replace(at) {
                self.due.remove(&(later, key));
            }
            self.due.insert((at, key));
        }
    }

    fn forget(&mut self, key: CheckKey) {
        let Some(batch) = self.batches.remove(&key) else { return };
        batch.due.inspect(|&due| _ = self.due.remove(&(due, key)));
        self.unblocked.extend(batch.blocks_queue.then_some(key.0));
    }

    pub(super) fn start_due<T, R>(
        &mut self,
        now: Duration,
        is_deleted: bool,
        actions: &mut VecDeque<Action<T, R>>,
    ) {
        while let Some(&(_, key)) = self.due.first().filter(|(at, _)| *at <= now) {
            self.due.pop_first();
            let Some(batch) = self.batches.get_mut(&key) else { continue };
            batch.due = None;
            let (is_urgent, quiet_at) =
                (std::mem::take(&mut batch.is_urgent), batch.stored_at + CHECK_WHEN_QUIET);
            if is_deleted || now >= batch.stored_at + SHARD_MEMORY {
                self.forget(key);
                continue;
            } else if is_urgent || now >= quiet_at {
                let call = CheckId { key, stored: self.stored };
                actions.push_back(Action::Check(call, batch.check.clone()));
                self.unanswered += 1;
            }
            if now < quiet_at {
                self.schedule(key, quiet_at, false);
            }
        }
    }

    /// Takes the result of a check. If it shows a new loss, returns the last record stored in that shard.
    pub(super) fn on_answer(
        &mut self,
        now: Duration,
        call: CheckId,
        answer: Result<Checked, CallError>,
    ) -> Option<EntryId> {
        let CheckId { key: key @ (queue, _), stored } = call;
        self.unanswered = self.unanswered.saturating_sub(1);
        let siblings = self.keys_of(queue).into_iter().map(|key| (key, self.batches[&key].number));
        let siblings = Vec::from_iter(siblings.filter(|(other, number)| *other != key && *number <= stored));
        let batch = self.batches.get_mut(&key)?;
        // After a restart of Redis, the first check can meet a dead connection. The queue then waits for the
        // next.
        let is_answered = !matches!(answer, Err(CallError { transient: true, .. }));
        if is_answered && std::mem::take(&mut batch.blocks_queue) {
            self.unblocked.push(queue);
        }
        match answer {
            // Redis cannot lose this batch any more without losing the later one.
            Ok(Checked::Intact) if siblings.iter().any(|(_, number)| *number > batch.number) => {
                self.forget(key);
            }
            Ok(Checked::Intact) => batch.no_guard = 0,
            Ok(checked @ (Checked::Lost | Checked::NoGuard)) => {
                let lost = (batch.no_guard == 0).then_some(batch.check.last);
                batch.no_guard += 1;
                // One notice covers the shard's earlier batches too.
                let (number, tries) = (batch.number, batch.no_guard);
                siblings.iter().filter(|(_, it)| *it < number).for_each(|(key, _)| self.forget(*key));
                if checked == Checked::Lost || tries >= REPORT_TRIES {
                    self.forget(key);
                } else {
                    self.schedule(key, now + CHECK_AGAIN, true);
                }
                return lost;
            }
            Err(CallError { transient: true, .. }) => self.schedule(key, now + CHECK_AGAIN, true),
            Err(_) => {}
        }
        None
    }
}
