//! The records on their way to one shard in one generation.
//!
//! A lane has at most one undecided batch, and a sequence number names one batch for ever. Its records,
//! the batch's and then the queue's, are in the order sent, so their deadlines ascend.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::ShardRef;
use rsc_protocol::{ProducerId, Record, ShardIndex};

use super::config::{Config, FIRST_PAUSE, MAX_PAUSE, SHARD_MEMORY};
use super::{Cause, SendError};

/// A variant of [`SendError`].
type Verdict = fn(Cause) -> SendError;

/// What is kept of a record until it has an outcome.
#[derive(Debug)]
pub(super) struct Stub<T> {
    pub(super) order: u64,
    pub(super) deadline: Duration,
    pub(super) origin: Option<ShardIndex>,
    pub(super) ticket: T,
}

/// The records under the lane's current sequence number.
#[derive(Debug)]
pub(super) struct Batch<T> {
    pub(super) records: Arc<[Record]>,
    /// The last records of the batch: those that have not timed out.
    pub(super) stubs: VecDeque<Stub<T>>,
    /// The call that has not been answered.
    pub(super) call: Option<u64>,
    /// An earlier call may have stored the batch, or may yet.
    pub(super) in_doubt: bool,
}

impl<T> Batch<T> {
    /// How many of its first records have been reported as unknown.
    pub(super) fn given_up(&self) -> usize {
        self.records.len() - self.stubs.len()
    }
}

#[derive(Debug)]
pub(super) struct Lane<T> {
    pub(super) shard: ShardRef,
    pub(super) producer: ProducerId,
    /// The sequence of `batch`, or of the next one.
    pub(super) sequence: u64,
    pub(super) batch: Option<Batch<T>>,
    pub(super) queue: VecDeque<(Record, Stub<T>)>,
    /// Why the last attempt did not store its batch.
    pub(super) obstacle: Option<Cause>,
    /// When the first of the attempts that have met an obstacle in a row ended.
    pub(super) obstructed_at: Duration,
    /// It is in the list of ready lanes or of paused ones.
    pub(super) scheduled: bool,
    /// When the last decided batch was formed. The shard has heard from this id since.
    heard_at: Duration,
    formed_at: Duration,
    pause: Duration,
}

impl<T> Lane<T> {
    pub(super) fn new(shard: ShardRef, rng: &mut fastrand::Rng) -> Self {
        Self {
            shard,
            producer: ProducerId(rng.u64(..)),
            sequence: 1,
            batch: None,
            queue: VecDeque::new(),
            obstacle: None,
            obstructed_at: Duration::ZERO,
            scheduled: false,
            heard_at: Duration::ZERO,
            formed_at: Duration::ZERO,
            pause: FIRST_PAUSE,
        }
    }

    /// Starts a new run of sequence numbers.
    pub(super) fn renew(&mut self, rng: &mut fastrand::Rng) {
        self.producer = ProducerId(rng.u64(..));
        self.sequence = 1;
    }

    /// The shard has decided the current sequence.
    pub(super) fn advance(&mut self) {
        self.sequence += 1;
        self.heard_at = self.formed_at;
    }

    /// Whether a record added now would wait behind a problem.
    pub(super) fn is_obstructed(&self) -> bool {
        self.obstacle.is_some() && (self.batch.is_some() || !self.queue.is_empty())
    }

    /// Moves the head of the queue, which must not be empty, into a new batch.
    pub(super) fn form(&mut self, now: Duration, config: &Config, rng: &mut fastrand::Rng) {
        if self.sequence > 1 && now >= self.heard_at + SHARD_MEMORY / 2 {
            self.renew(rng);
        }
        self.formed_at = now;
        let mut bytes = 0;
        let fits = |(record, _): &&(Record, _)| {
            bytes += record.size();
            bytes <= config.batch_bytes
        };
        let count = self.queue.iter().take(config.batch_records).take_while(fits).count().max(1);
        let mut stubs = VecDeque::with_capacity(count);
        let split = |(record, stub)| {
            stubs.push_back(stub);
            record
        };
        let records = self.queue.drain(..count).map(split).collect();
        self.batch = Some(Batch { records, stubs, call: None, in_doubt: false });
        // Bursts visit one lane after another, and each would otherwise keep room for the whole buffer.
        if self.queue.is_empty() {
            self.queue.shrink_to(2 * count);
        }
    }

    /// Puts the waiting records of a batch that was not stored back at the head of the queue.
    pub(super) fn requeue(&mut self, batch: Batch<T>) {
        for (record, stub) in batch.records.iter().rev().zip(batch.stubs.into_iter().rev()) {
            self.queue.push_front((record.clone(), stub));
        }
    }

    /// Notes an obstacle, and says how long to pause before the next attempt.
    pub(super) fn back_off(&mut self, obstacle: Cause, rng: &mut fastrand::Rng) -> Duration {
        self.obstacle = Some(obstacle);
        let pause = self.pause.mul_f64(0.5 + rng.f64() / 2.0);
        self.pause = MAX_PAUSE.min(self.pause * 2);
        pause
    }

    pub(super) fn clear_obstacle(&mut self) {
        self.obstacle = None;
        self.pause = FIRST_PAUSE;
    }

    /// The earliest deadline of its records.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let batched = self.batch.as_ref().and_then(|batch| batch.stubs.front());
        batched.or(self.queue.front().map(|(_, stub)| stub)).map(|stub| stub.deadline)
    }

    /// Takes out the oldest record if its deadline is not after `limit`, with the kind of its failure.
    pub(super) fn pop_expired(&mut self, limit: Duration) -> Option<(T, Verdict)> {
        if self.deadline()? > limit {
            return None;
        }
        // A batch that no call can have stored is taken apart at once, so this one is in doubt or in flight.
        match self.batch.as_mut().and_then(|batch| batch.stubs.pop_front()) {
            Some(stub) => Some((stub.ticket, SendError::Unknown)),
            None => self.queue.pop_front().map(|(_, stub)| (stub.ticket, SendError::NotStored as _)),
        }
    }
}
