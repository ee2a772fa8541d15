//! A process around the real [`NamedSource`]. Each run sends the same growing input, from its start or from where it may resume.

use std::sync::Arc;
use std::time::Duration;

use rsc_logic::producer::Config;
use rsc_logic::source::{NamedConfig, NamedSource, Request, fingerprint};
use rsc_protocol::EncodedRecord;
use rsc_protocol::http::Routing;

use super::relay::{self, Answer};
use crate::clients::{Actor, Importer};
use crate::coverage::Probe;
use crate::ids::Pid;
use crate::limits::{ROUTING_POLL, ms};
use crate::world::World;

pub(super) fn start(world: &mut World, routing: Arc<Routing>) -> Option<Pid> {
    let producer = Config {
        timeout: world.span(if world.plan.graceful { 15_000..20_000 } else { 1000..8000 }),
        batch_records: world.rng.usize(1..6),
        buffer_records: world.rng.usize(4..40),
        ..Config::default()
    };
    let whole_input = world.one_in(2);
    let config = NamedConfig { name: "import".parse().expect("a valid name"), producer, whole_input };
    let logic = NamedSource::new(config, routing, world.rng.u64(..)).ok()?;
    let next = whole_input.then_some(0);
    let pid =
        world.spawn(Some(Actor::Importer(Box::new(Importer { logic, next, watch_at: Duration::ZERO }))));
    trace!(world, "{pid} imports, {}", if whole_input { "from the start" } else { "resuming" });
    wake(world, pid);
    Some(pid)
}

/// Adds a few lines to the input now and then, until the fault phase ends.
pub(crate) fn keep_growing(world: &mut World) {
    (0..world.rng.u8(1..12)).for_each(|_| world.add_line());
    let gap = world.span(1..3 * world.plan.send_gap_ms);
    world.after(gap, |world| {
        if world.faults_on {
            keep_growing(world);
        }
    });
    for pid in world.pids(|actor| matches!(actor, Actor::Importer(_))) {
        world.on(pid, Duration::ZERO, move |world| wake(world, pid));
    }
}

fn wake(world: &mut World, pid: Pid) {
    with(world, pid, |_, _| {});
}

fn fetch_routing(world: &mut World, pid: Pid) {
    relay::fetch_routing(world, pid, move |world, routing| {
        with(world, pid, |_, logic| logic.on_routing(routing))
    });
}

fn send(world: &mut World, pid: Pid, request: Request) {
    relay::send(world, pid, request, move |world, answer| {
        with(world, pid, |world, logic| match answer {
            Answer::Relayed(call, answer) => logic.on_relayed(world.now, call, answer),
            Answer::Updated(answer) => logic.on_source_updated(world.now, answer),
        })
    });
}

/// Changes the run, and carries out all that it then wants.
fn with(world: &mut World, pid: Pid, change: impl FnOnce(&mut World, &mut NamedSource)) {
    let Some(Actor::Importer(mut actor)) = world.process(pid).actor.take() else { return };
    change(world, &mut actor.logic);
    actor.feed(world);
    while let Some(request) = actor.logic.poll(world.now) {
        send(world, pid, request);
    }
    world.check_import(&actor.logic);
    if actor.logic.error().is_some() || actor.logic.is_closed() {
        trace!(world, "{pid} ends its import: {:?}", actor.logic.error());
        return world.kill(pid, true);
    }
    if actor.logic.take_wants_routing() {
        actor.watch_at = actor.watch_at.min(world.now + ms(20));
    }
    if actor.watch_at <= world.now {
        actor.watch_at = world.now + ROUTING_POLL;
        fetch_routing(world, pid);
    }
    world.set_alarm(pid, actor.logic.wake_at().map_or(actor.watch_at, |at| at.min(actor.watch_at)), wake);
    world.process(pid).actor = Some(Actor::Importer(actor));
}

impl Importer {
    /// Gives it the lines that it has room for, and closes it once no more will come.
    fn feed(&mut self, world: &mut World) {
        if !self.logic.is_ready() {
            return;
        }
        let (lines, skipped) = (&world.oracle.pipeline.lines, self.logic.skipped());
        let next = self.next.get_or_insert_with(|| {
            lines.partition_point(|(number, _)| *number <= self.logic.stored_through())
        });
        while let Some((number, record)) = lines.get(*next).filter(|_| self.logic.has_room()) {
            let encoded = EncodedRecord::new(record, 0).expect("a line is valid");
            self.logic.push(*number, fingerprint(record, false), encoded);
            *next += 1;
        }
        if *next == lines.len() && !world.faults_on {
            self.logic.close();
        }
        if self.logic.skipped() > skipped {
            world.hit(Probe::LineSkipped);
        }
    }
}
