//! Finds out whether Redis has lost batches that it acknowledged.
//!
//! Redis loses a shard's latest writes first, so it is enough to know the last batch of each producer id. A lane that
//! keeps sending learns of a loss from the gap in its sequences. Otherwise the shard is asked:
//!
//! - once a lane has been quiet for so long that the leader would notice a later loss by itself;
//! - when the leader has recorded a loss in the stream;
//! - when a new producer id, as after a reshard, has stored its first batch in the shard;
//! - when the producer closes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::{CheckWrite, Checked};
use rsc_protocol::{ProducerId, ShardIndex};

use super::config::{CHECK_AGAIN, CHECK_AT_CLOSE, CHECK_WHEN_QUIET, REPORT_TRIES, SHARD_MEMORY};
use super::{Action, Fault, LostWrites, Producer};

/// A lane's index, and one of the producer ids that it has had.
type Key = (usize, ProducerId);

/// Names one [`Action::Check`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CheckCall {
    key: Key,
    /// How many batches had been stored when it was made.
    stored: u64,
}

#[derive(Debug)]
struct LastBatch {
    check: CheckWrite,
    /// Counts the producer's batches.
    number: u64,
    stored_at: Duration,
    /// Its place in `Checks::due`.
    due: Option<Duration>,
    /// The check is wanted even if the lane is not quiet.
    is_urgent: bool,
    /// Checks that found no guard. The user is told at the first, and the rest try to leave the report.
    no_guard: u32,
    /// Its lane waits for the answer, so that the user hears of a loss before the next send succeeds.
    holds_lane: bool,
}

#[derive(Debug, Default)]
pub(super) struct Checks {
    batches: BTreeMap<Key, LastBatch>,
    due: BTreeSet<(Duration, Key)>,
    stored: u64,
    unanswered: usize,
}

impl Checks {
    pub(super) fn note_stored(&mut self, now: Duration, lane: usize, check: CheckWrite) {
        self.stored += 1;
        let key = (lane, check.producer);
        if let Some(batch) = self.batches.get_mut(&key) {
            (batch.check, batch.number, batch.stored_at) = (check, self.stored, now);
        } else {
            self.keys_of(lane).into_iter().for_each(|earlier| self.schedule(earlier, now, true));
            let (number, stored_at) = (self.stored, now);
            let batch = LastBatch {
                check,
                number,
                stored_at,
                due: None,
                is_urgent: false,
                no_guard: 0,
                holds_lane: false,
            };
            self.batches.insert(key, batch);
        }
        self.schedule(key, now + CHECK_WHEN_QUIET, false);
    }

    /// The shard answered this producer id with a gap. Returns whether the lane must wait for a check.
    pub(super) fn note_gap(&mut self, key: Key) -> bool {
        self.schedule(key, Duration::ZERO, true);
        self.batches.get_mut(&key).map(|batch| batch.holds_lane = true).is_some()
    }

    /// The lanes were replaced.
    pub(super) fn release_lanes(&mut self) {
        self.batches.values_mut().for_each(|batch| batch.holds_lane = false);
    }

    /// Checks every batch that was stored by `time`.
    pub(super) fn check_all(&mut self, time: Duration) {
        let old = self.batches.iter().filter(|(_, batch)| batch.stored_at <= time).map(|(key, _)| *key);
        Vec::from_iter(old).into_iter().for_each(|key| self.schedule(key, Duration::ZERO, true));
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.due.first().map(|(at, _)| *at)
    }

    fn keys_of(&self, lane: usize) -> Vec<Key> {
        self.batches
            .range((lane, ProducerId(0))..=(lane, ProducerId(u64::MAX)))
            .map(|(key, _)| *key)
            .collect()
    }

    fn schedule(&mut self, key: Key, at: Duration, is_urgent: bool) {
        let Some(batch) = self.batches.get_mut(&key) else { return };
        batch.is_urgent |= is_urgent;
        if batch.due.is_none_or(|due| at < due) {
            if let Some(later) = batch.due.replace(at) {
                self.due.remove(&(later, key));
            }
            self.due.insert((at, key));
        }
    }

    /// Returns whether its lane was waiting.
    fn forget(&mut self, key: Key) -> bool {
        let Some(batch) = self.batches.remove(&key) else { return false };
        batch.due.inspect(|&due| _ = self.due.remove(&(due, key)));
        batch.holds_lane
    }
}

impl<T> Producer<T> {
    /// Asks once more for every batch but the very latest. Call it when the last record has its outcome.
    pub fn check_before_closing(&mut self, now: Duration) {
        if let Some(time) = now.checked_sub(CHECK_AT_CLOSE) {
            self.checks.check_all(time);
        }
    }

    /// Whether an [`Action::Check`] has no answer yet.
    pub fn is_checking(&self) -> bool {
        self.checks.unanswered > 0
    }

    pub(super) fn start_checks(&mut self, now: Duration) {
        while let Some(&(_, key)) = self.checks.due.first().filter(|(at, _)| *at <= now) {
            self.checks.due.pop_first();
            let Some(batch) = self.checks.batches.get_mut(&key) else { continue };
            batch.due = None;
            let (is_urgent, quiet_at) =
                (std::mem::take(&mut batch.is_urgent), batch.stored_at + CHECK_WHEN_QUIET);
            if self.deleted || now >= batch.stored_at + SHARD_MEMORY {
                self.forget_batch(key);
                continue;
            } else if is_urgent || now >= quiet_at {
                let call = CheckCall { key, stored: self.checks.stored };
                self.actions.push_back(Action::Check(call, batch.check.clone()));
                self.checks.unanswered += 1;
            }
            if now < quiet_at {
                self.checks.schedule(key, quiet_at, false);
            }
        }
    }

    /// Takes the result of an [`Action::Check`].
    pub fn on_checked(&mut self, now: Duration, call: CheckCall, answer: Result<Checked, Fault>) {
        let CheckCall { key: key @ (lane, _), stored } = call;
        self.checks.unanswered = self.checks.unanswered.saturating_sub(1);
        let siblings =
            self.checks.keys_of(lane).into_iter().map(|key| (key, self.checks.batches[&key].number));
        let siblings = Vec::from_iter(siblings.filter(|(other, number)| *other != key && *number <= stored));
        let Some(batch) = self.checks.batches.get_mut(&key) else { return };
        // After a restart of Redis, the first check can meet a dead connection. The lane then waits for the next.
        let is_answered = !matches!(answer, Err(Fault { transient: true, .. }));
        if is_answered && std::mem::take(&mut batch.holds_lane) {
            self.ready.push_back(lane);
        }
        match answer {
            // Redis cannot lose this batch any more without losing the later one.
            Ok(Checked::Intact) if siblings.iter().any(|(_, number)| *number > batch.number) => {
                self.forget_batch(key);
            }
            Ok(Checked::Intact) => batch.no_guard = 0,
            Ok(checked @ (Checked::Lost | Checked::NoGuard)) => {
                if batch.no_guard == 0 {
                    let (stream, shard) = (self.stream.clone(), ShardIndex(lane as u32));
                    let loss = LostWrites { stream, shard, last_stored: Some(batch.check.last) };
                    self.actions.push_back(Action::LostWrites(loss));
                }
                batch.no_guard += 1;
                // One notice covers the shard's earlier batches too.
                let (number, tries) = (batch.number, batch.no_guard);
                siblings.iter().filter(|(_, it)| *it < number).for_each(|(key, _)| self.forget_batch(*key));
                if checked == Checked::Lost || tries >= REPORT_TRIES {
                    self.forget_batch(key);
                } else {
                    self.checks.schedule(key, now + CHECK_AGAIN, true);
                }
            }
            Err(Fault { transient: true, .. }) => self.checks.schedule(key, now + CHECK_AGAIN, true),
            Err(_) => {}
        }
    }

    fn forget_batch(&mut self, key: Key) {
        if self.checks.forget(key) {
            self.ready.push_back(key.0);
        }
    }
}
