//! A producer's state, and how it routes records and forms their batches.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Checked, ShardRef};
use rsc_protocol::{
    Generation, Incarnation, MinReplicas, Record, Routable, ShardIndex, ShardKey, StreamFormat, StreamName,
    Version, shard_for_key,
};

use super::action::{Action, AppendId, CallError, CheckId};
use super::buffer::Route;
use super::config::Config;
use super::loss_checks::LossChecks;
use super::outcome::{Cause, LostWrites, Receipt, SendError};
use super::round_robin::RoundRobin;
use super::shard_queue::{RecordState, ShardQueue};
use crate::limits::{CHECK_AT_CLOSE, EXPIRY_TICK};

/// One producer of one incarnation of a stream. `T` is what the caller keeps with each record until its
/// outcome, and `R` the form in which it keeps the record.
#[derive(Debug)]
pub struct Producer<T, R = Record> {
    config: Config,
    pub(super) rng: fastrand::Rng,

    pub(super) stream: StreamName,
    incarnation: Incarnation,
    version: Version,
    min_replicas: MinReplicas,
    format: StreamFormat,
    loss_count: u64,
    /// The generation of `queues`.
    pub(super) generation: Generation,
    /// A later generation and its shards. While it is set, no batch is formed.
    pub(super) next_generation: Option<(Generation, Vec<ShardKey>)>,
    routing_error: Option<Arc<str>>,
    pub(super) deleted: bool,
    /// Why no record is started any more.
    halted: Option<Cause>,
    /// The queues have not been emptied since `halted` was set.
    just_halted: bool,

    pub(super) queues: Vec<ShardQueue<T, R>>,
    pub(super) checks: LossChecks,
    round_robin: RoundRobin,
    pub(super) ready: VecDeque<usize>,
    pub(super) paused: BTreeSet<(Duration, usize)>,
    pub(super) open_batches: usize,
    /// When to look for records past their deadline.
    next_expiry: Option<Duration>,
    last_deadline: Duration,
    unfinished: usize,
    records: u64,
    calls: u64,
    pub(super) actions: VecDeque<Action<T, R>>,
}

impl<T, R: Routable> Producer<T, R> {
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
            format: routing.format,
            loss_count: routing.loss_count,
            generation: routing.generation,
            next_generation: None,
            routing_error: None,
            deleted: false,
            halted: None,
            just_halted: false,
            queues: Vec::new(),
            checks: LossChecks::default(),
            round_robin: RoundRobin::default(),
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
        producer.switch_generation(routing.generation, keys_of(routing));
        producer
    }

    /// Takes a valid record that the user handed over at `sent_at`, from when its timeout runs.
    pub fn enqueue(&mut self, sent_at: Duration, record: R, context: T) {
        self.admit(sent_at, record, context, None, None);
    }

    /// [`Self::enqueue`] with the route of the record's own [`Permit`](super::Permit).
    pub fn enqueue_routed(&mut self, sent_at: Duration, record: R, context: T, route: Route) {
        self.admit(sent_at, record, context, None, Some(route));
    }

    /// [`Self::enqueue`] for a record that was read from the shard `origin`. Without a key it goes to that shard
    /// again, modulo the shard count, because it may be a version 1 record whose key cannot be seen.
    pub fn enqueue_from(&mut self, sent_at: Duration, record: R, context: T, origin: ShardIndex) {
        self.admit(sent_at, record, context, Some(origin), None);
    }

    fn admit(
        &mut self,
        sent_at: Duration,
        record: R,
        context: T,
        origin: Option<ShardIndex>,
        route: Option<Route>,
    ) {
        // Two threads may read the clock in one order and arrive here in the other.
        self.last_deadline = self.last_deadline.max(sent_at + self.config.timeout);
        self.next_expiry.get_or_insert(self.last_deadline);
        self.records += 1;
        self.unfinished += 1;
        self.route(
            record,
            RecordState { order: self.records, deadline: self.last_deadline, origin, context },
            route,
        );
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
        (self.min_replicas, self.format) = (routing.replicas(), routing.format);
        if std::mem::replace(&mut self.loss_count, routing.loss_count) != routing.loss_count {
            self.checks.check_all(Duration::MAX);
        }
        if routing.generation > self.generation {
            self.next_generation = Some((routing.generation, keys_of(routing)));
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

    /// Takes the result of an [`Action::Check`].
    pub fn on_checked(&mut self, now: Duration, call: CheckId, answer: Result<Checked, CallError>) {
        if let Some(last) = self.checks.on_answer(now, call, answer) {
            let (stream, shard) = (self.stream.clone(), ShardIndex(call.key.0 as u32));
            self.actions.push_back(Action::LostWrites(LostWrites { stream, shard, last_stored: Some(last) }));
        }
        self.ready.extend(self.checks.unblocked.drain(..));
    }

    /// Checks every batch but the very latest once more. Call it when the last record has its outcome.
    pub fn check_before_closing(&mut self, now: Duration) {
        if let Some(time) = now.checked_sub(CHECK_AT_CLOSE) {
            self.checks.check_all(time);
        }
    }

    /// Whether an [`Action::Check`] has no answer yet.
    pub fn is_checking(&self) -> bool {
        self.checks.unanswered > 0
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Duration) -> Option<Action<T, R>> {
        loop {
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            }
            if self.next_expiry.is_some_and(|at| at <= now) {
                (0..self.queues.len()).for_each(|index| self.expire(index, now));
                let deadline = self.queues.iter().filter_map(ShardQueue::deadline).min();
                self.next_expiry = deadline.map(|at| at.max(now + EXPIRY_TICK));
            }
            if std::mem::take(&mut self.just_halted) {
                (0..self.queues.len()).for_each(|index| self.fail_waiting_if_halted(index));
            }
            self.reroute_if_settled();
            self.checks.start_due(now, self.deleted, &mut self.actions);
            self.ready.extend(self.checks.unblocked.drain(..));
            while let Some(&(_, index)) = self.paused.first().filter(|(until, _)| *until <= now) {
                self.paused.pop_first();
                self.ready.push_back(index);
            }
            match self.ready.pop_front() {
                Some(index) => self.send_next(index, now),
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

    /// If the shard that `call` went to is storing nothing: since when, and why.
    pub fn blocked_by(&self, call: AppendId) -> Option<(Duration, &Cause)> {
        let queue = self.queues.get(call.queue)?;
        Some((queue.blocked_since, queue.blocked_by.as_ref()?))
    }

    /// Whether a new record could only wait, because every shard has an undecided batch. The caller may then keep it
    /// until the next answer or timer, which comes before that record's deadline.
    pub fn is_busy(&self) -> bool {
        self.open_batches == self.queues.len() && self.unfinished > 0 && self.halted.is_none()
    }

    /// Whether every record has its outcome and no copy of a batch can still be stored.
    pub fn is_settled(&self) -> bool {
        self.unfinished == 0 && self.open_batches == 0
    }

    fn route(&mut self, record: R, state: RecordState<T>, known: Option<Route>) {
        let count = match (&self.halted, NonZeroU32::new(self.queues.len() as u32)) {
            (None, Some(count)) => count,
            (halted, _) => {
                let cause = halted.clone().unwrap_or_else(|| Cause::NoShards(self.stream.clone()));
                return self.finish(state.context, Err(SendError::NotStored(cause)));
            }
        };
        let index = match (record.key(), state.origin) {
            (Some(key), _) => match known.filter(|route| route.shards == count.get()) {
                Some(route) => route.shard as usize,
                None => shard_for_key(key, count).0 as usize,
            },
            (None, Some(origin)) => (origin.0 % count) as usize,
            (None, None) => self.round_robin.next(self.unfinished, |index| self.queues[index].is_blocked()),
        };
        let queue = &mut self.queues[index];
        queue.waiting.push_back((record, state));
        if !queue.scheduled && queue.batch.is_none() {
            queue.scheduled = true;
            self.ready.push_back(index);
        }
    }

    /// Sends a queue's next request: a new batch, the undecided batch again, or an empty batch that voids it.
    fn send_next(&mut self, index: usize, now: Duration) {
        self.queues[index].scheduled = false;
        if self.queues[index].batch.is_none() {
            if self.next_generation.is_some() {
                return;
            }
            self.expire(index, now + self.config.deadline_margin());
            self.fail_waiting_if_halted(index);
            if self.queues[index].waiting.is_empty() {
                return;
            }
            self.queues[index].form_batch(now, &self.config.for_format(self.format), &mut self.rng);
            self.open_batches += 1;
        }
        let queue = &mut self.queues[index];
        let Some(batch) = &mut queue.batch else { return };
        self.calls += 1;
        batch.call = Some(self.calls);
        // Voiding also decides the batch's records that have not timed out: they are stored already, or are
        // sent anew.
        let void = batch.timed_out() > 0 || self.halted.is_some();
        let append = Append {
            shard: queue.shard.clone(),
            generation: self.generation,
            producer: queue.producer,
            sequence: queue.sequence,
            previous: queue.previous,
            records: if void { Arc::new([]) } else { batch.records.clone() },
            format: self.format,
            min_replicas: self.min_replicas,
        };
        self.actions.push_back(Action::Append(AppendId { queue: index, number: self.calls }, append));
    }

    /// Fails a queue's records whose deadline is not after `limit`.
    fn expire(&mut self, index: usize, limit: Duration) {
        while let Some((context, kind)) = self.queues[index].pop_expired(limit) {
            let cause = match (&self.queues[index].blocked_by, &self.next_generation, &self.routing_error) {
                (Some(Cause::Resharding), None, Some(error)) => Cause::NoRouting(error.clone()),
                (Some(cause), ..) => cause.clone(),
                (None, Some(_), _) => Cause::Resharding,
                (None, None, _) => Cause::TimedOut,
            };
            self.finish(context, Err(kind(cause)));
        }
    }

    fn reroute_if_settled(&mut self) {
        if let Some((generation, keys)) = self.next_generation.take_if(|_| self.open_batches == 0) {
            self.switch_generation(generation, keys);
        }
    }

    /// Replaces the queues, none of which may have a batch, and routes their records again in the order sent.
    fn switch_generation(&mut self, generation: Generation, keys: Vec<ShardKey>) {
        let queue = |key| ShardQueue::new(ShardRef { key, incarnation: self.incarnation }, &mut self.rng);
        let old = std::mem::replace(&mut self.queues, keys.into_iter().map(queue).collect());
        self.generation = generation;
        self.round_robin = RoundRobin::new(self.queues.len(), &mut self.rng);
        self.checks.unblock_all();
        self.ready.clear();
        self.paused.clear();
        let mut waiting: Vec<_> = old.into_iter().flat_map(|queue| queue.waiting).collect();
        waiting.sort_by_key(|(_, state)| state.order);
        for (record, state) in waiting {
            self.route(record, state, None);
        }
    }

    fn halt(&mut self, cause: Cause) {
        self.halted = Some(cause);
        self.just_halted = true;
    }

    pub(super) fn fail_waiting_if_halted(&mut self, index: usize) {
        let Some(cause) = self.halted.clone() else { return };
        for (_, state) in std::mem::take(&mut self.queues[index].waiting) {
            self.finish(state.context, Err(SendError::NotStored(cause.clone())));
        }
    }

    pub(super) fn finish(&mut self, context: T, outcome: Result<Receipt, SendError>) {
        if outcome.is_err() && self.config.stop_on_failure && self.halted.is_none() {
            self.halt(Cause::EarlierFailure);
        }
        self.unfinished -= 1;
        self.actions.push_back(Action::Done(context, outcome));
    }
}

fn keys_of(routing: &Routing) -> Vec<ShardKey> {
    routing.shards.iter().map(|shard| shard.stream_key.clone()).collect()
}
