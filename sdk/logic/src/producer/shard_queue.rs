//! The records on their way to one shard in one generation.
//!
//! A queue has at most one undecided batch, and a sequence number is never reused for another batch. The
//! batch's records, and then the waiting ones, are in the order sent, so their deadlines ascend.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::ShardRef;
use rsc_protocol::{EntryId, ProducerId, Routable, ShardIndex};

use super::config::Config;
use super::outcome::{Cause, SendError};
use crate::backoff::Backoff;
use crate::limits::{SEND_BACKOFF, SHARD_MEMORY};

/// A variant of [`SendError`].
type FailureKind = fn(Cause) -> SendError;

/// What is kept of a record until it has an outcome.
#[derive(Debug)]
pub(super) struct RecordState<T> {
    pub(super) order: u64,
    pub(super) deadline: Duration,
    pub(super) origin: Option<ShardIndex>,
    pub(super) context: T,
}

/// The records under the queue's current sequence number.
#[derive(Debug)]
pub(super) struct Batch<T, R> {
    pub(super) records: Arc<[R]>,
    /// The last records of the batch: those that have not timed out.
    pub(super) states: VecDeque<RecordState<T>>,
    /// The call that has not been answered.
    pub(super) call: Option<u64>,
    /// An earlier call may have stored the batch, or may yet.
    pub(super) in_doubt: bool,
}

impl<T, R> Batch<T, R> {
    /// How many of its first records have been reported as unknown.
    pub(super) fn timed_out(&self) -> usize {
        self.records.len() - self.states.len()
    }
}

#[derive(Debug)]
pub(super) struct ShardQueue<T, R> {
    pub(super) shard: ShardRef,
    pub(super) producer: ProducerId,
    /// The sequence of `batch`, or of the next one.
    pub(super) sequence: u64,
    /// The first id of the sequence before, if that was stored.
    pub(super) previous: Option<EntryId>,
    pub(super) batch: Option<Batch<T, R>>,
    pub(super) waiting: VecDeque<(R, RecordState<T>)>,
    /// Why the last attempt did not store its batch.
    pub(super) blocked_by: Option<Cause>,
    /// When `blocked_by` was first set since the last stored batch.
    pub(super) blocked_since: Duration,
    /// It is in the list of ready queues or of paused ones.
    pub(super) scheduled: bool,
    /// When the last decided batch was formed. The shard has heard from this id since.
    last_decided_at: Duration,
    formed_at: Duration,
    backoff: Backoff,
}

impl<T, R: Routable> ShardQueue<T, R> {
    pub(super) fn new(shard: ShardRef, rng: &mut fastrand::Rng) -> Self {
        Self {
            shard,
            producer: ProducerId(rng.u64(..)),
            sequence: 1,
            previous: None,
            batch: None,
            waiting: VecDeque::new(),
            blocked_by: None,
            blocked_since: Duration::ZERO,
            scheduled: false,
            last_decided_at: Duration::ZERO,
            formed_at: Duration::ZERO,
            backoff: SEND_BACKOFF,
        }
    }

    /// Draws a new producer id, whose sequence starts at 1.
    pub(super) fn renew_producer_id(&mut self, rng: &mut fastrand::Rng) {
        self.producer = ProducerId(rng.u64(..));
        (self.sequence, self.previous) = (1, None);
    }

    /// The shard has decided the current sequence, and `stored` its batch from this id on.
    pub(super) fn advance(&mut self, stored: Option<EntryId>) {
        (self.sequence, self.previous) = (self.sequence + 1, stored);
        self.last_decided_at = self.formed_at;
    }

    /// Whether a record added now would wait behind a problem.
    pub(super) fn is_blocked(&self) -> bool {
        self.blocked_by.is_some() && (self.batch.is_some() || !self.waiting.is_empty())
    }

    /// Moves the first waiting records, of which there must be one, into a new batch.
    pub(super) fn form_batch(&mut self, now: Duration, config: &Config, rng: &mut fastrand::Rng) {
        if self.sequence > 1 && now >= self.last_decided_at + SHARD_MEMORY / 2 {
            self.renew_producer_id(rng);
        }
        self.formed_at = now;
        let mut bytes = 0;
        let fits = |(record, _): &&(R, _)| {
            bytes += record.size();
            bytes <= config.batch_bytes
        };
        let count = self.waiting.iter().take(config.batch_records).take_while(fits).count().max(1);
        let mut states = VecDeque::with_capacity(count);
        let split = |(record, state)| {
            states.push_back(state);
            record
        };
        let records = self.waiting.drain(..count).map(split).collect();
        self.batch = Some(Batch { records, states, call: None, in_doubt: false });
        // Bursts hit one shard after another, and each queue would otherwise keep memory for the whole
        // buffer.
        if self.waiting.is_empty() {
            self.waiting.shrink_to(2 * count);
        }
    }

    /// Puts the waiting records of a batch that was not stored back at the head of the queue.
    pub(super) fn requeue(&mut self, batch: Batch<T, R>) {
        for (record, state) in batch.records.iter().rev().zip(batch.states.into_iter().rev()) {
            self.waiting.push_front((record.clone(), state));
        }
    }

    /// Notes why the batch was not stored, and returns the pause before the next attempt.
    pub(super) fn back_off(&mut self, cause: Cause, rng: &mut fastrand::Rng) -> Duration {
        self.blocked_by = Some(cause);
        self.backoff.next_jittered_with(rng)
    }

    pub(super) fn unblock(&mut self) {
        self.blocked_by = None;
        self.backoff.reset();
    }

    /// The earliest deadline of its records.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let batched = self.batch.as_ref().and_then(|batch| batch.states.front());
        batched.or(self.waiting.front().map(|(_, state)| state)).map(|state| state.deadline)
    }

    /// Takes out the oldest record if its deadline is not after `limit`, with the kind of its failure.
    pub(super) fn pop_expired(&mut self, limit: Duration) -> Option<(T, FailureKind)> {
        if self.deadline()? > limit {
            return None;
        }
        // A batch that no call can have stored is requeued at once, so this one is in doubt or in flight.
        match self.batch.as_mut().and_then(|batch| batch.states.pop_front()) {
            Some(state) => Some((state.context, SendError::Unknown)),
            None => self.waiting.pop_front().map(|(_, state)| (state.context, SendError::NotStored as _)),
        }
    }
}
