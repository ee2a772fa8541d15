//! Follows a source's route from one generation to the next, and keeps its floor in Redis.
//!
//! A generation is published only once the one before is sealed for good. So a relay that has seen a later one can read the final
//! marks, and store them together with the next route. Until then the new generation is sent nothing. This holds however many
//! relays a source has, and wherever one dies.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Denied, Mark, Relayed, Route, SourceRef, SourceState, UpdateSource};
use rsc_protocol::{EncodedRecord, MinReplicas, Routable, StreamName};

use super::history::History;
use super::sender::{News, Numbered, Sender, Task};
use super::types::{RelayId, Request};
use crate::limits::{COMMIT_DELAY, SEND_BACKOFF};
use crate::producer::{CallError, Cause, Config};

#[derive(Debug)]
pub(super) struct Relay {
    of: SourceRef,
    pub(super) stream: StreamName,
    config: Config,
    rng: fastrand::Rng,
    routing: Option<Arc<Routing>>,
    /// Why there is no newer routing, and since when.
    routing_error: Option<(Duration, Cause)>,
    /// Since when the stream has had no shards.
    drained_at: Option<Duration>,
    pub(super) wants_routing: bool,
    pub(super) history: History,
    /// Set once Redis has said where the source stands.
    saved_floor: Option<Mark>,
    pub(super) holder: u64,
    sender: Option<Sender>,
    /// The records that wait for a first route.
    unrouted: Vec<Numbered>,
    /// Its marks stem from another history, so it needs a new id.
    wants_new_id: bool,
    /// The number of the floor in the update that is in flight.
    updating: Option<u64>,
    save_at: Option<Duration>,
    failures: u32,
    paused_until: Duration,
    update_error: Option<(Duration, Cause)>,
}

impl Relay {
    pub(super) fn new(of: SourceRef, stream: StreamName, config: Config, seed: u64) -> Self {
        Self {
            of,
            stream,
            config,
            rng: fastrand::Rng::with_seed(seed),
            routing: None,
            routing_error: None,
            drained_at: None,
            wants_routing: false,
            history: History::default(),
            saved_floor: None,
            holder: 0,
            sender: None,
            unrouted: Vec::new(),
            wants_new_id: false,
            updating: None,
            save_at: None,
            failures: 0,
            paused_until: Duration::ZERO,
            update_error: None,
        }
    }

    pub(super) fn routing(&self) -> Option<&Routing> {
        self.routing.as_deref()
    }

    pub(super) fn saved_floor(&self) -> Option<Mark> {
        self.saved_floor
    }

    /// The records that are not known to be stored, and their bytes.
    pub(super) fn buffered(&self) -> (usize, usize) {
        match &self.sender {
            Some(sender) => (sender.records, sender.bytes),
            None => (self.unrouted.len(), self.unrouted.iter().map(|it| it.record.size()).sum()),
        }
    }

    pub(super) fn first_unstored(&self) -> Option<u64> {
        self.sender.as_ref().map_or(self.unrouted.first().map(|it| it.number), Sender::first_unstored)
    }

    pub(super) fn is_reading(&self) -> bool {
        self.sender.as_ref().is_some_and(Sender::is_reading)
    }

    /// Whether it has a route that takes records.
    pub(super) fn is_sending(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender.task != Task::Close && !sender.is_reading())
    }

    /// Adds the records that end with `last`. Returns how many of them are known to be stored.
    pub(super) fn push(
        &mut self,
        last: Mark,
        records: impl ExactSizeIterator<Item = EncodedRecord>,
    ) -> usize {
        self.history.push(last);
        let (mut stored, first) = (0, last.number - (records.len() as u64 - 1));
        for (record, number) in records.zip(first..=last.number) {
            match &mut self.sender {
                Some(sender) => stored += usize::from(!sender.push(Numbered { number, record })),
                None => self.unrouted.push(Numbered { number, record }),
            }
        }
        stored
    }

    /// Forgets its records and marks, and goes on from Redis's floor.
    pub(super) fn restart(&mut self, floor: Mark) {
        (self.history, self.saved_floor) = (History::starting_at(floor), Some(floor));
        self.unrouted.clear();
        if let Some(sender) = self.sender.take() {
            self.start(sender.route);
        }
    }

    /// Sends nothing more until the source has a new id. Returns false if it was waiting for that already.
    pub(super) fn renew(&mut self) -> bool {
        !std::mem::replace(&mut self.wants_new_id, true)
    }

    pub(super) fn on_routing(&mut self, routing: Arc<Routing>) {
        if self.routing().is_none_or(|known| known.metadata_version <= routing.metadata_version) {
            (self.routing, self.routing_error) = (Some(routing), None);
        }
    }

    pub(super) fn on_routing_error(&mut self, now: Duration, cause: Cause) {
        self.routing_error = Some((self.routing_error.as_ref().map_or(now, |(since, _)| *since), cause));
    }

    /// What has held it up for longest, and since when.
    pub(super) fn blocker(&self) -> Option<(Duration, Cause)> {
        if self.routing().is_some_and(|routing| routing.shards.is_empty()) {
            return Some((self.drained_at?, Cause::NoShards(self.stream.clone())));
        }
        let (since, cause) = match self.sender.as_ref().and_then(Sender::blocker) {
            None if self.routing.is_none() => self.routing_error.as_ref(),
            blocker => blocker.or(self.update_error.as_ref()),
        }?;
        let cause = match (cause, &self.routing_error) {
            (Cause::Resharding | Cause::AwaitingRepair(_), Some((_, cause))) => cause.clone(),
            _ => cause.clone(),
        };
        Some((*since, cause))
    }

    /// The routing that the next route is for, if the source needs one.
    fn next_routing(&self) -> Option<&Routing> {
        let routing = self.routing().filter(|it| !it.shards.is_empty() && self.saved_floor.is_some())?;
        let is_behind = |Sender { route, .. }: &Sender| {
            (route.incarnation, route.generation) < (routing.incarnation, routing.generation)
        };
        (self.wants_new_id || self.sender.as_ref().is_none_or(is_behind)).then_some(routing)
    }

    /// The sender whose marks the next route must keep.
    fn predecessor(&self, routing: &Routing) -> Option<&Sender> {
        self.sender.as_ref().filter(|it| it.route.incarnation == routing.incarnation && !self.wants_new_id)
    }

    /// An outbox follows a reshard only once it has something to send.
    fn needs_route(&self) -> bool {
        self.holder > 0 || self.history.len() > 0 || self.wants_new_id
    }

    fn may_propose(&self) -> bool {
        let is_final = |sender: &Sender| sender.task == Task::Close && !sender.is_reading();
        self.needs_route() && self.next_routing().is_some_and(|it| self.predecessor(it).is_none_or(is_final))
    }

    fn must_close(&self) -> bool {
        let predecessor = self.next_routing().and_then(|routing| self.predecessor(routing));
        self.needs_route() && predecessor.is_some_and(|sender| sender.task != Task::Close)
    }

    fn next_route(&mut self) -> Option<Arc<Route>> {
        let (revision, new_id) = (self.rng.u64(1..), self.rng.u64(..));
        let routing = self.next_routing().filter(|_| self.may_propose())?;
        let (before, floor) = (self.predecessor(routing), self.history.floor().number);
        let marks = before.into_iter().flat_map(|it| it.route.earlier.iter().cloned().chain(it.marks()));
        Some(Arc::new(Route {
            revision,
            source: before.map_or(new_id, |sender| sender.route.source),
            incarnation: routing.incarnation,
            generation: routing.generation,
            shards: routing.shards.iter().map(|shard| shard.stream_key.clone()).collect(),
            earlier: marks.filter(|marks| marks.iter().any(|mark| mark.number > floor)).collect(),
        }))
    }

    fn start(&mut self, route: Arc<Route>) {
        // Only the first route of a run can have been used by an earlier holder.
        let is_first = self.holder > 0 && self.sender.is_none();
        route.earlier.iter().flatten().for_each(|mark| self.history.verify(*mark));
        self.replace_sender(route, if is_first { Task::Fence } else { Task::Send });
    }

    fn replace_sender(&mut self, route: Arc<Route>, task: Task) -> &mut Sender {
        let records =
            self.sender.take().map_or_else(|| std::mem::take(&mut self.unrouted), Sender::into_records);
        let sender = self.sender.insert(Sender::new(self.rng.u64(..), route, task));
        records.into_iter().for_each(|numbered| _ = sender.push(numbered));
        sender
    }

    /// Reads every mark again, which shows if a shard has lost records.
    pub(super) fn read_marks(&mut self, now: Duration, task: Task) {
        let Some(sender) = self.sender.as_ref().filter(|sender| sender.task != Task::Close) else { return };
        let known = sender.known_marks(now);
        self.replace_sender(sender.route.clone(), task).expect(known);
    }

    /// Raises the floor over what is stored.
    pub(super) fn settle(&mut self, now: Duration) {
        if let Some(sender) = &self.sender {
            self.history.settle(sender.first_unstored());
        }
        let is_drained = self.routing().is_some_and(|routing| routing.shards.is_empty());
        self.drained_at = is_drained.then(|| self.drained_at.unwrap_or(now));
        let is_ahead = self.saved_floor.is_some_and(|saved| saved.number < self.history.floor().number);
        self.save_at = is_ahead.then(|| self.save_at.unwrap_or(now + COMMIT_DELAY));
    }

    /// When to update the source, given when the caller wants that. `is_urgent` says that someone waits for the floor.
    pub(super) fn update_due(&self, wanted: Option<Duration>, is_urgent: bool) -> Option<Duration> {
        let at_once = self.saved_floor.is_none() || self.may_propose() || is_urgent && self.save_at.is_some();
        let due = if at_once { Some(Duration::ZERO) } else { wanted.into_iter().chain(self.save_at).min() };
        due.filter(|_| self.updating.is_none()).map(|at| at.max(self.paused_until))
    }

    pub(super) fn next_update(&mut self, min_replicas: MinReplicas) -> UpdateSource {
        (self.updating, self.save_at) = (Some(self.history.floor().number), None);
        UpdateSource {
            of: self.of.clone(),
            holder: None,
            floor: self.history.floor(),
            revision: self.sender.as_ref().map_or(0, |sender| sender.route.revision),
            route: self.next_route(),
            read_after: None,
            min_replicas,
        }
    }

    pub(super) fn sent_floor(&self) -> u64 {
        self.updating.unwrap_or(0)
    }

    /// Takes in the source's floor and route. Returns true if it has had to [restart](Self::restart).
    pub(super) fn on_updated(&mut self, state: &SourceState) -> bool {
        (self.updating, self.failures, self.update_error) = (None, 0, None);
        (self.saved_floor, self.holder) = (Some(state.floor), state.holder);
        if state.floor.number > self.history.floor().number {
            self.history.raise_floor(state.floor);
            self.unrouted.retain(|numbered| numbered.number > state.floor.number);
            self.sender.iter_mut().for_each(|sender| sender.drop_through(state.floor.number));
        }
        let known = self.sender.as_ref().map(|sender| &sender.route);
        // Marks of the old id have dropped records that a new one may lack.
        let has_new_id = known.is_some_and(|old| {
            state.route.as_ref().map_or(state.revision == 0, |it| it.source != old.source)
        });
        if has_new_id {
            (self.sender, self.wants_new_id) = (None, false);
            self.restart(state.floor);
        }
        if let Some(route) = &state.route {
            self.start(route.clone());
        }
        has_new_id
    }

    pub(super) fn on_update_failed(&mut self, now: Duration, failure: Result<Denied, CallError>) {
        let cause = match failure {
            Ok(_) => Cause::RedisUnavailable(
                "Redis lost a shard's guard, and no coordinator has repaired it yet".into(),
            ),
            Err(error) => error.into(),
        };
        self.updating = None;
        self.paused_until = now + SEND_BACKOFF.delay_with_light_jitter(self.failures, &mut self.rng);
        self.failures = self.failures.saturating_add(1);
        self.update_error = Some((self.update_error.as_ref().map_or(now, |(since, _)| *since), cause));
    }

    /// Whether the sender may make requests. Records wait while a mark is unverified, unless the caller `trusts` it.
    fn may_send(&self, trusts: bool) -> bool {
        let is_sound = self.history.diverged_at().is_none() && !self.wants_new_id;
        let is_free = trusts || self.history.is_verified() || !self.is_sending();
        is_sound && is_free && self.routing.is_some()
    }

    pub(super) fn send_due(&self, trusts: bool) -> Option<Duration> {
        let due = if self.must_close() { Some(Duration::ZERO) } else { self.sender.as_ref()?.due() };
        due.filter(|_| self.may_send(trusts))
    }

    pub(super) fn poll_send(&mut self, now: Duration, trusts: bool) -> Option<Request> {
        self.send_due(trusts).filter(|at| *at <= now)?;
        if self.must_close() {
            self.read_marks(now, Task::Close);
        }
        let context = (self.routing.as_deref()?, self.config, self.holder);
        let (call, relay) = self.sender.as_mut()?.poll(now, context, &self.history)?;
        Some(Request::Relay(call, relay))
    }

    pub(super) fn on_relayed(
        &mut self,
        now: Duration,
        call: RelayId,
        answer: Result<Relayed, CallError>,
    ) -> News {
        let Some(sender) = &mut self.sender else { return News::None };
        let news = sender.on_relayed(now, (call, answer), (&self.stream, &mut self.history, &mut self.rng));
        self.wants_routing |= news == News::RoutingChanged;
        self.settle(now);
        news
    }
}
