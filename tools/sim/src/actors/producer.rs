//! A process around the real [`Producer`], which drives it as the SDK's task does.

use rsc_logic::producer::{Action, AppendId, CallError, CheckId, Config, Producer};
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, CheckWrite, Refusal};

use crate::clients::{Actor, ProducerActor};
use crate::coverage::Probe;
use crate::ids::{Pid, Serial};
use crate::limits::ms;
use crate::world::{ConnectionError, World};

pub(super) fn start(world: &mut World, routing: &Routing) -> Pid {
    let short_timeout = !world.plan.graceful && world.faults_on && world.one_in(2);
    let config = Config {
        timeout: world.span(if short_timeout { 1000..4000 } else { 15_000..20_000 }),
        batch_records: world.rng.usize(1..6),
        ..Config::default()
    };
    let seed = world.rng.u64(..);
    let pid = world.spawn(Some(Actor::Producer(Box::new(ProducerActor {
        logic: Producer::new(config, routing, seed),
        routed: (routing.incarnation, routing.generation),
        version: routing.metadata_version,
        watch_at: world.now,
        orphaned: false,
    }))));
    trace!(world, "{pid} produces, with a timeout of {:?}", config.timeout);
    wake(world, pid);
    keep_sending(world, pid);
    pid
}

fn keep_sending(world: &mut World, pid: Pid) {
    let gap = world.span(1..world.plan.send_gap_ms);
    world.on(pid, gap, move |world| {
        if world.faults_on {
            send(world, pid);
            keep_sending(world, pid);
        }
    });
}

/// Sends a few records.
pub(crate) fn send(world: &mut World, pid: Pid) {
    let keys = Vec::from_iter((0..world.rng.u8(1..5)).map(|_| any_key(world)));
    send_keys(world, pid, keys);
}

/// One of the plan's keys, or now and then none.
pub(crate) fn any_key(world: &mut World) -> Option<u8> {
    (!world.one_in(10)).then(|| world.rng.u8(..world.plan.keys))
}

/// Sends a record with each of these keys.
pub(crate) fn send_keys(world: &mut World, pid: Pid, keys: Vec<Option<u8>>) {
    with(world, pid, |world, actor| {
        for key in if actor.orphaned { Vec::new() } else { keys } {
            let (serial, record) = world.new_record(Some(pid), key);
            actor.logic.enqueue(world.now, record, serial);
        }
    });
}

/// The answer to a routing request, in the form of [`World::routing`].
fn on_routing(world: &mut World, pid: Pid, answer: Option<Option<Routing>>) {
    with(world, pid, |world, actor| {
        actor.watch_at = world.now + ms(if answer.is_some() { 25 } else { 300 });
        match answer {
            Some(Some(routing)) => {
                actor.orphaned |= routing.incarnation > actor.routed.0;
                actor.version = actor.version.max(routing.metadata_version);
                actor.routed.1 = actor.routed.1.max(routing.generation);
                actor.logic.on_routing(&routing);
            }
            Some(None) => {
                actor.orphaned = true;
                actor.logic.on_stream_missing();
            }
            None => actor.logic.on_routing_error("no quorum".into()),
        }
    });
}

fn wake(world: &mut World, pid: Pid) {
    with(world, pid, |_, _| {});
}

/// Changes the producer, and carries out all that it then wants.
fn with(world: &mut World, pid: Pid, change: impl FnOnce(&mut World, &mut ProducerActor)) {
    let Some(Actor::Producer(mut actor)) = world.process(pid).actor.take() else { return };
    change(world, &mut actor);
    while let Some(action) = actor.logic.poll(world.now) {
        match action {
            Action::Append(call, request) => append(world, pid, call, request),
            Action::Check(call, request) => check(world, pid, call, request),
            Action::Done(serial, outcome) => world.check_outcome(serial, outcome),
            Action::FetchRouting => actor.watch_at = actor.watch_at.min(world.now + ms(500)),
            Action::LostWrites(loss) => world.check_producer_loss(pid, &loss),
        }
    }
    if actor.orphaned && actor.logic.is_settled() {
        return world.kill(pid, true);
    }
    if actor.watch_at <= world.now {
        actor.watch_at = world.now + ms(5000);
        world.watch_routing(pid, actor.version, on_routing);
    }
    let wake_at = actor.logic.next_timer().map_or(actor.watch_at, |at| at.min(actor.watch_at));
    world.set_alarm(pid, wake_at, wake);
    world.process(pid).actor = Some(Actor::Producer(actor));
}

fn append(world: &mut World, pid: Pid, call: AppendId, request: Append) {
    let key = request.shard.key.clone();
    let run = move |world: &mut World, _| {
        let (answer, wrote) = world.on_shard(&request.shard.key, |shard, now_ms| {
            (shard.append(now_ms, &request), !shard.effects.added.is_empty())
        });
        let Append { shard, generation, sequence, records, .. } = &request;
        let serials = || records.iter().map(Serial::of).collect::<Vec<_>>();
        trace!(
            world,
            "{pid} append {} gen {generation} seq {sequence} {:?} -> {answer:?}",
            shard.key,
            serials()
        );
        match answer {
            Appended::Stored { .. } if !wrote => world.hit(Probe::RepeatedAppend),
            Appended::Stored { first } => world.check_append(&request, first),
            Appended::Refused(Refusal::Voided) => world.hit(Probe::Voided),
            Appended::Refused(Refusal::Sealed) => world.hit(Probe::Sealed),
            Appended::Refused(Refusal::StaleGeneration) => world.hit(Probe::StaleGeneration),
            Appended::Refused(Refusal::Full) => world.hit(Probe::Full),
            _ => {}
        }
        answer
    };
    world.call_script(pid, key, run, move |world, answer| {
        let answer = answer.map_err(fault);
        with(world, pid, |world, actor| actor.logic.on_answer(world.now, call, answer));
    });
}

fn check(world: &mut World, pid: Pid, call: CheckId, request: CheckWrite) {
    let key = request.shard.key.clone();
    let run = move |world: &mut World, _| {
        let answer = world.on_shard(&request.shard.key, |shard, _| shard.check_write(&request));
        trace!(
            world,
            "{pid} check {} seq {} {} -> {answer:?}", request.shard.key, request.sequence, request.last
        );
        answer
    };
    world.call_script(pid, key, run, move |world, answer| {
        with(world, pid, |world, actor| actor.logic.on_checked(world.now, call, answer.map_err(fault)));
    });
}

pub(super) fn fault(ConnectionError { may_have_run }: ConnectionError) -> CallError {
    CallError { may_have_run, transient: true, detail: "no answer".into() }
}
