//! A process around the real [`Producer`], which drives it as the SDK's task does.

use std::time::Duration;

use rsc_logic::producer::{Action, Call, CheckCall, Config, Fault, Producer};
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, CheckWrite, Refusal};
use rsc_protocol::{Generation, Incarnation, Version};

use super::Actor;
use crate::bounds::ms;
use crate::check::Serial;
use crate::coverage::Seen;
use crate::world::{Broken, Pid, World};

pub(crate) struct Sender {
    pub(crate) logic: Producer<Serial>,
    /// Of the newest routing that it has.
    pub(crate) routed: (Incarnation, Generation),
    version: Version,
    watch_at: Duration,
    /// Its stream is gone, so it exits once every send has its outcome.
    orphaned: bool,
}

pub(super) fn start(world: &mut World, routing: &Routing) -> Pid {
    let hasty = !world.plan.gentle && world.storm && world.one_in(2);
    let config = Config {
        timeout: world.span(if hasty { 1000..4000 } else { 15_000..20_000 }),
        batch_records: world.rng.usize(1..6),
        ..Config::default()
    };
    let seed = world.rng.u64(..);
    let pid = world.spawn(Some(Actor::Producer(Box::new(Sender {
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
        if world.storm {
            send(world, pid);
            keep_sending(world, pid);
        }
    });
}

/// Sends a burst of records.
pub(crate) fn send(world: &mut World, pid: Pid) {
    with(world, pid, |world, sender| {
        for _ in 0..if sender.orphaned { 0 } else { world.rng.u8(1..5) } {
            let key = (!world.one_in(10)).then(|| world.rng.u8(..world.plan.keys));
            let (serial, record) = world.new_record(Some(pid), key);
            sender.logic.enqueue(world.now, record, serial);
        }
    });
}

/// The answer to a routing request, in the form of [`World::routing`].
pub(crate) fn on_routing(world: &mut World, pid: Pid, answer: Option<Option<Routing>>) {
    with(world, pid, |world, sender| {
        sender.watch_at = world.now + ms(if answer.is_some() { 25 } else { 300 });
        match answer {
            Some(Some(routing)) => {
                sender.orphaned |= routing.incarnation > sender.routed.0;
                sender.version = sender.version.max(routing.metadata_version);
                sender.routed.1 = sender.routed.1.max(routing.generation);
                sender.logic.on_routing(&routing);
            }
            Some(None) => {
                sender.orphaned = true;
                sender.logic.on_stream_missing();
            }
            None => sender.logic.on_routing_error("no quorum".into()),
        }
    });
}

fn wake(world: &mut World, pid: Pid) {
    with(world, pid, |_, _| {});
}

/// Changes the producer, and carries out all that it then wants.
fn with(world: &mut World, pid: Pid, change: impl FnOnce(&mut World, &mut Sender)) {
    let Some(Actor::Producer(mut sender)) = world.process(pid).actor.take() else { return };
    change(world, &mut sender);
    while let Some(action) = sender.logic.poll(world.now) {
        match action {
            Action::Append(call, request) => append(world, pid, call, request),
            Action::Check(call, request) => check(world, pid, call, request),
            Action::Done(serial, outcome) => world.check_outcome(serial, outcome),
            Action::FetchRouting => sender.watch_at = sender.watch_at.min(world.now + ms(500)),
            Action::LostWrites(loss) => world.check_producer_loss(pid, &loss),
        }
    }
    if sender.orphaned && sender.logic.is_settled() {
        return world.kill(pid, true);
    }
    if sender.watch_at <= world.now {
        sender.watch_at = world.now + ms(5000);
        world.watch_routing(pid, sender.version);
    }
    let wake_at = sender.logic.next_timer().map_or(sender.watch_at, |at| at.min(sender.watch_at));
    world.set_alarm(pid, wake_at, wake);
    world.process(pid).actor = Some(Actor::Producer(sender));
}

fn append(world: &mut World, pid: Pid, call: Call, request: Append) {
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
            Appended::Stored { .. } if !wrote => world.saw(Seen::RepeatedAppend),
            Appended::Refused(Refusal::Voided) => world.saw(Seen::Voided),
            Appended::Refused(Refusal::Sealed) => world.saw(Seen::Sealed),
            Appended::Refused(Refusal::StaleGeneration) => world.saw(Seen::StaleGeneration),
            Appended::Refused(Refusal::Full) => world.saw(Seen::Full),
            _ => {}
        }
        answer
    };
    world.call_script(pid, key, run, move |world, answer| {
        let answer = answer.map_err(fault);
        with(world, pid, |world, sender| sender.logic.on_answer(world.now, call, answer));
    });
}

fn check(world: &mut World, pid: Pid, call: CheckCall, request: CheckWrite) {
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
        with(world, pid, |world, sender| sender.logic.on_checked(world.now, call, answer.map_err(fault)));
    });
}

fn fault(Broken { may_have_run }: Broken) -> Fault {
    Fault { may_have_run, transient: true, detail: "no answer".into() }
}
