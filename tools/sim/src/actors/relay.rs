//! The stream that stages and the named producer write to, and the requests of their relays.

use std::sync::Arc;

use rsc_core::{Deployment, Op};
use rsc_logic::producer::CallError;
use rsc_logic::source::{RelayId, Request};
use rsc_protocol::StreamFormat;
use rsc_protocol::http::{Create, Routing};
use rsc_protocol::shard::{Denied, RelayOutcome, Relayed, SourceState};

use super::producer::fault;
use crate::coverage::Probe;
use crate::ids::Pid;
use crate::limits::SHARDS;
use crate::world::World;

pub(super) enum Answer {
    Relayed(RelayId, Result<Relayed, CallError>),
    Updated(Result<Result<SourceState, Denied>, CallError>),
}

impl World {
    /// The routing of that stream, if there is a leader and the stream exists.
    pub(super) fn results_routing(&self) -> Option<Arc<Routing>> {
        let routing =
            self.coordinator.leader().and_then(|_| self.coordinator.state.routing(&self.results, None).ok());
        routing.map(Arc::new)
    }

    pub(super) fn create_results(&mut self) {
        let format = Some(if self.one_in(2) { StreamFormat::Packed } else { StreamFormat::Plain });
        let body =
            Create { initial_shard_count: Some(self.rng.u32(1..=SHARDS)), format, ..Create::default() };
        let op = Op::create_stream(self.results.clone(), &body, Deployment::default());
        self.submit(op.expect("it is within the limits"));
    }
}

/// Asks for that routing once. Without a leader there is no answer.
pub(super) fn fetch_routing(
    world: &mut World,
    pid: Pid,
    then: impl FnOnce(&mut World, Arc<Routing>) + Clone + 'static,
) {
    world.request(pid, move |world| {
        if let Some(routing) = world.results_routing() {
            world.reply(pid, move |world| then(world, routing));
        }
    });
}

pub(super) fn send(
    world: &mut World,
    pid: Pid,
    request: Request,
    then: impl FnOnce(&mut World, Answer) + 'static,
) {
    match request {
        Request::Relay(call, relay) => {
            let key = relay.shard.key.clone();
            let run = move |world: &mut World, _| {
                let answer = world.on_shard(&relay.shard.key, |shard, now_ms| shard.relay(now_ms, &relay));
                trace!(
                    world,
                    "{pid} relay {} gen {} {:?} -> {answer:?}",
                    relay.shard.key,
                    relay.generation,
                    relay.parts
                );
                match answer.outcome {
                    RelayOutcome::Open if !relay.records.is_empty() => world.hit(Probe::RelayOverlap),
                    RelayOutcome::Fenced => world.hit(Probe::RelayFenced),
                    _ => {}
                }
                answer
            };
            world.call_script(pid, key, run, move |world, answer| {
                then(world, Answer::Relayed(call, answer.map_err(fault)))
            });
        }
        Request::Update(update) => {
            let key = update.of.shard.key.clone();
            let run = move |world: &mut World, _| {
                let answer = world
                    .on_shard(&update.of.shard.key, |shard, now_ms| shard.update_source(now_ms, &update));
                let shown = || answer.as_ref().map(|it| (it.floor, it.last, &it.route, it.batches.len()));
                trace!(world, "{pid} {update:?} -> {:?}", shown());
                if update.route.as_ref().is_some_and(|route| !route.earlier.is_empty()) {
                    world.hit(Probe::MarksCarried);
                }
                if answer.as_ref().is_ok_and(|state| !state.batches.is_empty()) {
                    world.hit(Probe::OutboxRead);
                }
                answer
            };
            world.call_script(pid, key, run, |world, answer| {
                then(world, Answer::Updated(answer.map_err(fault)))
            });
        }
    }
}
