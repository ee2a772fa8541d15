//! A producer's decisions: routing, batching, retrying, voiding and rerouting.
//!
//! Each record gets exactly one outcome, is stored at most once, and is never stored after a later record
//! of its key. A key's records share one lane, a lane sends nothing new while its batch is undecided, and
//! a new generation is used only when no lane of the old one has an undecided batch.
//!
//! The caller feeds in records, answers and routing, then calls [`Producer::poll`] until it returns `None`,
//! and again at [`Producer::next_timer`]. It also admits records through a [`Buffer`].

mod answer;
mod buffer;
mod checks;
mod config;
mod lane;
mod outcome;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, CheckWrite, ShardRef};
use rsc_protocol::{
    Generation, Incarnation, MinReplicas, Record, ShardIndex, ShardKey, StreamName, Version, shard_for_key,
};

pub use self::answer::Fault;
pub use self::buffer::{Buffer, Room, Waiting};
pub use self::checks::CheckCall;
use self::checks::Checks;
pub use self::config::Config;
use self::config::EXPIRY_TICK;
use self::lane::{Lane, Stub};
pub use self::outcome::{Cause, LostWrites, Receipt, SendError};
use self::spread::Spread;

/// Names one [`Action::Append`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    lane: usize,
    number: u64,
}

impl Call {
    /// The shard that it goes to.
    pub fn shard(self) -> ShardIndex {
        ShardIndex(self.lane as u32)
    }
}

/// What the caller must do.
#[derive(Debug, PartialEq, Eq)]
pub enum Action<T> {
    /// Send this to the shard, and report to [`Producer::on_answer`] within a bounded time.
    Append(Call, Append),
    /// Ask the shard this, and report to [`Producer::on_checked`] within a bounded time.
    Check(CheckCall, CheckWrite),
    /// The record with this ticket has its outcome.
    Done(T, Result<Receipt, SendError>),
    /// A shard hinted that the routing has changed. Many of these may be served by one request.
    FetchRouting,
    /// Tell the user.
    LostWrites(LostWrites),
}

/// One producer of one incarnation of a stream. `T` is the caller's ticket for a record.
#[derive(Debug)]
pub struct Producer<T> {
    config: Config,
    rng: fastrand::Rng,

    stream: StreamName,
    incarnation: Incarnation,
    version: Version,
    min_replicas: MinReplicas,
    loss_count: u64,
    /// The generation of `lanes`.
    generation: Generation,
    /// A later generation and its shards. While it is set, no batch is formed.
    successor: Option<(Generation, Vec<ShardKey>)>,
    routing_error: Option<Arc<str>>,
    deleted: bool,
    /// Why no record is started any more.
    halted: Option<Cause>,
    /// The queues have not been emptied since `halted` was set.
    just_halted: bool,

    lanes: Vec<Lane<T>>,
    checks: Checks,
    spread: Spread,
    ready: VecDeque<usize>,
    paused: BTreeSet<(Duration, usize)>,
    open_batches: usize,
    /// When to look for records past their deadline.
    next_expiry: Option<Duration>,
    last_deadline: Duration,
    unfinished: usize,
    records: u64,
    calls: u64,
    actions: VecDeque<Action<T>>,
}

impl<T> Producer<T> {
    /// Starts on `routing` with a valid `config`. Producer ids come from `seed`, so no two producers may
    /// share one.
    pub fn new(config: Config, routing: &Routing, seed: u64) -> Self {
        let mut producer = Self {
            config,
            rng: fastrand::Rng::with_seed(seed),
            stream: routing.stream_prefix.clone(),
            incarnation: routing.incarnation,
            version: routing.metadata_version,
            min_replicas: routing.replicas(),
            loss_count: routing.loss_count,
            generation: routing.generation,
            successor: None,
            routing_error: None,
            deleted: false,
            halted: None,
            just_halted: false,
            lanes: Vec::new(),
            checks: Checks::default(),
            spread: Spread::default(),
            ready: VecDeque::new(),
            paused: BTreeSet::new(),
            open_batches: 0,
            next_expiry: None,
            last_deadline: Duration::ZERO,
            unfinished: 0,
            records: 0,
            calls: 0,
            actions: VecDeque::new(),
        };
        producer.enter(routing.generation, keys_of(routing));
        producer
    }

    /// Takes a valid record that the user handed over at `sent_at`, from when its timeout runs.
    pub fn enqueue(&mut self, sent_at: Duration, record: Record, ticket: T) {
        self.admit(sent_at, record, ticket, None);
    }

    /// [`Self::enqueue`] for a record that was read from the shard `origin`. Without a key it goes to that shard
    /// again, modulo the shard count, because it may be a version 1 record whose key cannot be seen.
    pub fn enqueue_from(&mut self, sent_at: Duration, record: Record, ticket: T, origin: ShardIndex) {
        self.admit(sent_at, record, ticket, Some(origin));
    }

    fn admit(&mut self, sent_at: Duration, record: Record, ticket: T, origin: Option<ShardIndex>) {
        // Two threads may read the clock in one order and arrive here in the other.
        self.last_deadline = self.last_deadline.max(sent_at + self.config.timeout);
        self.next_expiry.get_or_insert(self.last_deadline);
        self.records += 1;
        self.unfinished += 1;
        self.route(record, Stub { order: self.records, deadline: self.last_deadline, origin, ticket });
    }

    /// Takes the coordinator's routing, unless a newer one is known.
    pub fn on_routing(&mut self, routing: &Routing) {
        self.routing_error = None;
        if routing.incarnation > self.incarnation {
            return self.on_stream_missing();
        }
        if self.deleted || routing.incarnation < self.incarnation || routing.metadata_version < self.version {
            return;
        }
        self.version = routing.metadata_version;
        self.min_replicas = routing.replicas();
        if std::mem::replace(&mut self.loss_count, routing.loss_count) != routing.loss_count {
            self.checks.check_all(Duration::MAX);
        }
        if routing.generation > self.generation {
            self.successor = Some((routing.generation, keys_of(routing)));
            self.reroute_if_settled();
        }
    }

    /// The coordinator says that the stream does not exist. This is final.
    pub fn on_stream_missing(&mut self) {
        self.deleted = true;
        self.halt(Cause::StreamDeleted(self.stream.clone()));
    }

    /// The routing could not be fetched. Sending goes on; this only explains a timeout during a reshard.
    pub fn on_routing_error(&mut self, detail: Arc<str>) {
        self.routing_error = Some(detail);
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Duration) -> Option<Action<T>> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            }
            if self.next_expiry.is_some_and(|at| at <= now) {
                (0..self.lanes.len()).for_each(|index| self.expire(index, now));
                let deadline = self.lanes.iter().filter_map(Lane::deadline).min();
                self.next_expiry = deadline.map(|at| at.max(now + EXPIRY_TICK));
            }
            if std::mem::take(&mut self.just_halted) {
                (0..self.lanes.len()).for_each(|index| self.fail_queue_if_halted(index));
            }
            self.reroute_if_settled();
            self.start_checks(now);
            while let Some(&(_, index)) = self.paused.first().filter(|(until, _)| *until <= now) {
                self.paused.pop_first();
                self.ready.push_back(index);
            }
            match self.ready.pop_front() {
                Some(index) => self.drive(index, now),
                None if self.actions.is_empty() => return None,
                None => {}
            }
        }
    }

    /// When [`Self::poll`] next has something to do by itself.
    pub fn next_timer(&self) -> Option<Duration> {
        let paused = self.paused.first().map(|(until, _)| *until);
        [paused, self.next_expiry, self.checks.next_timer()].into_iter().flatten().min()
    }

    /// If the shard that `call` went to stores nothing: since when, and why.
    pub fn obstacle(&self, call: Call) -> Option<(Duration, &Cause)> {
        let lane = self.lanes.get(call.lane)?;
        Some((lane.obstructed_at, lane.obstacle.as_ref()?))
    }

    /// Whether every record has its outcome and no copy of a batch can still be stored.
    pub fn is_settled(&self) -> bool {
        self.unfinished == 0 && self.open_batches == 0
    }

    fn route(&mut self, record: Record, stub: Stub<T>) {
        let count = match (&self.halted, NonZeroU32::new(self.lanes.len() as u32)) {
            (None, Some(count)) => count,
            (halted, _) => {
                let cause = halted.clone().unwrap_or_else(|| Cause::NoShards(self.stream.clone()));
                return self.finish(stub.ticket, Err(SendError::NotStored(cause)));
            }
        };
        let index = match (&record.key, stub.origin) {
            (Some(key), _) => shard_for_key(key, count).0 as usize,
            (None, Some(origin)) => (origin.0 % count) as usize,
            (None, None) => self.spread.next(self.unfinished, |index| self.lanes[index].is_obstructed()),
        };
        let lane = &mut self.lanes[index];
        lane.queue.push_back((record, stub));
        if !lane.scheduled && lane.batch.is_none() {
            lane.scheduled = true;
            self.ready.push_back(index);
        }
    }

    /// Makes a lane's next call: a new batch, or the undecided one again, or its void.
    fn drive(&mut self, index: usize, now: Duration) {
        self.lanes[index].scheduled = false;
        if self.lanes[index].batch.is_none() {
            if self.successor.is_some() {
                return;
            }
            self.expire(index, now + self.config.last_call());
            self.fail_queue_if_halted(index);
            if self.lanes[index].queue.is_empty() {
                return;
            }
            self.lanes[index].form(now, &self.config, &mut self.rng);
            self.open_batches += 1;
        }
        let lane = &mut self.lanes[index];
        let Some(batch) = &mut lane.batch else { return };
        self.calls += 1;
        batch.call = Some(self.calls);
        // The void also settles the batch's younger records: they are stored already, or are sent anew.
        let void = batch.given_up() > 0 || self.halted.is_some();
        let append = Append {
            shard: lane.shard.clone(),
            generation: self.generation,
            producer: lane.producer,
            sequence: lane.sequence,
            records: if void { Arc::new([]) } else { batch.records.clone() },
            min_replicas: self.min_replicas,
        };
        self.actions.push_back(Action::Append(Call { lane: index, number: self.calls }, append));
    }

    /// Fails a lane's records whose deadline is not after `limit`.
    fn expire(&mut self, index: usize, limit: Duration) {
        while let Some((ticket, kind)) = self.lanes[index].pop_expired(limit) {
            let cause = match (&self.lanes[index].obstacle, &self.successor, &self.routing_error) {
                (Some(Cause::Resharding), None, Some(error)) => Cause::NoRouting(error.clone()),
                (Some(obstacle), ..) => obstacle.clone(),
                (None, Some(_), _) => Cause::Resharding,
                (None, None, _) => Cause::TimedOut,
            };
            self.finish(ticket, Err(kind(cause)));
        }
    }

    fn reroute_if_settled(&mut self) {
        if let Some((generation, keys)) = self.successor.take_if(|_| self.open_batches == 0) {
            self.enter(generation, keys);
        }
    }

    /// Replaces the lanes, which have no batch, and routes their records again in the order sent.
    fn enter(&mut self, generation: Generation, keys: Vec<ShardKey>) {
        let lane = |key| Lane::new(ShardRef { key, incarnation: self.incarnation }, &mut self.rng);
        let old = std::mem::replace(&mut self.lanes, keys.into_iter().map(lane).collect());
        self.generation = generation;
        self.spread = Spread::new(self.lanes.len(), &mut self.rng);
        self.checks.release_lanes();
        self.ready.clear();
        self.paused.clear();
        let mut waiting: Vec<_> = old.into_iter().flat_map(|lane| lane.queue).collect();
        waiting.sort_by_key(|(_, stub)| stub.order);
        for (record, stub) in waiting {
            self.route(record, stub);
        }
    }

    fn halt(&mut self, cause: Cause) {
        self.halted = Some(cause);
        self.just_halted = true;
    }

    fn fail_queue_if_halted(&mut self, index: usize) {
        let Some(cause) = self.halted.clone() else { return };
        for (_, stub) in std::mem::take(&mut self.lanes[index].queue) {
            self.finish(stub.ticket, Err(SendError::NotStored(cause.clone())));
        }
    }

    fn finish(&mut self, ticket: T, outcome: Result<Receipt, SendError>) {
        if outcome.is_err() && self.config.stop_on_failure && self.halted.is_none() {
            self.halt(Cause::EarlierFailure);
        }
        self.unfinished -= 1;
        self.actions.push_back(Action::Done(ticket, outcome));
    }
}

fn keys_of(routing: &Routing) -> Vec<ShardKey> {
    routing.shards.iter().map(|shard| shard.stream_key.clone()).collect()
}
