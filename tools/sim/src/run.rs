//! One run: the storm, the healing, and a last burst of records that must flow as if nothing had happened.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rsc_core::Op;

use crate::actors::{Actor, consumer, legacy, producer};
use crate::bounds::{CONVERGENCE, REPORTS, STEPS, TICK};
use crate::check::{Promise, Violation};
use crate::coverage::Coverage;
use crate::features::{self, Feature};
use crate::switchover;
use crate::world::World;

/// What came of one seed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// What went wrong first.
    pub violation: Option<Violation>,
    /// The faults and paths that occurred.
    pub coverage: Coverage,
    /// The steps taken.
    pub steps: u64,
    /// The virtual time that passed.
    pub lasted: Duration,
    /// One line for each thing that happened, if that was asked for.
    pub trace: Option<String>,
}

/// Runs one seed. Keeping a trace changes nothing else.
pub fn run(seed: u64, traced: bool) -> Run {
    let (mut world, mut steps) = (World::new(seed, traced), 0);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| live(&mut world, &mut steps))) {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        world.fail(Promise::Sanity, format!("panic: {}", text.unwrap_or_default()));
    }
    let switchover = switchover::run(seed, &mut world.coverage, world.trace.as_mut());
    Run {
        violation: world.oracle.violation.or(world.false_alarm).or(switchover),
        coverage: world.coverage,
        steps,
        lasted: world.now,
        trace: world.trace,
    }
}

fn live(world: &mut World, steps: &mut u64) {
    trace!(world, "{:?}", world.plan);
    world.elect();
    for _ in 0..world.rng.u8(1..=2) {
        world.add_group();
    }
    if world.plan.has(Feature::V1Producer) {
        let pid = world.spawn(None);
        legacy::produce(world, pid, None);
    }
    features::rage(world);
    tick(world);

    // Goes on until `time`, and tells whether all is still well.
    let mut pass = |world: &mut World, time: Duration| {
        while world.now < time && world.oracle.violation.is_none() {
            world.advance();
            *steps += 1;
            if *steps == STEPS {
                world.fail(Promise::Convergence, "something loops without rest".into());
            }
        }
        world.oracle.violation.is_none()
    };
    pass(world, world.plan.storm);
    world.storm = false;
    while world.now < world.calm_at && pass(world, world.calm_at) {}
    heal(world);

    let mut converge = |world: &mut World, at_least: Duration| {
        pass(world, world.now + at_least);
        let deadline = world.now + CONVERGENCE;
        while pass(world, world.now + TICK) {
            restart_haunted_owners(world);
            match world.has_converged() {
                Ok(()) => return world.check_nothing_owed(),
                Err(missing) if world.now > deadline => world.fail(Promise::Convergence, missing),
                Err(_) => {}
            }
        }
    };
    converge(world, Duration::ZERO);
    let first = world.sent();
    let producers = world.actors().filter(|(_, actor)| matches!(actor, Actor::Producer(_)));
    for pid in producers.map(|(pid, _)| pid).collect::<Vec<_>>() {
        producer::send(world, pid);
    }
    converge(world, if world.has_lost_records() { REPORTS } else { Duration::ZERO });
    world.check_losses_reported();
    world.check_flow(Promise::Convergence, first..world.sent());
}

fn tick(world: &mut World) {
    world.look_for_repair();
    if world.now >= world.truce_until {
        world.supervise();
    }
    world.after(TICK, tick);
}

/// Takes back what the operator did on purpose: pauses, and second processes.
fn heal(world: &mut World) {
    trace!(world, "== the faults are over");
    for group in world.fleet.groups.iter().map(|team| team.name.clone()).collect::<Vec<_>>() {
        world.submit(Op::SetPaused { stream: world.stream.clone(), group, paused: false });
    }
    let seats = &world.fleet.seats;
    let unwanted = world.actors().filter(|(_, actor)| {
        matches!(actor, Actor::Consumer(it) if seats.iter().all(|seat| seat.member != it.member))
    });
    for pid in unwanted.map(|(pid, _)| pid).collect::<Vec<_>>() {
        consumer::close(world, pid);
    }
}

/// Entries under an owner's own name look like work in hand, even if a rollback or a dead namesake put them
/// there. They wait for the shard's next grant, and this brings that about.
fn restart_haunted_owners(world: &mut World) {
    let shards = world.coordinator.state.shards(&world.stream).unwrap_or_default();
    let is_haunted = |it: &legacy::Member| {
        let (group, id) = &it.member;
        let idle = shards.iter().filter(|(index, _)| it.assigned.contains(index) && !it.busy.contains(index));
        world.oracle.haunted.contains(group)
            && idle
                .filter_map(|(_, shard)| world.redis.view(shard))
                .flat_map(|view| view.groups)
                .any(|seen| seen.name == *group && seen.holders.iter().any(|(name, _)| name == id.as_str()))
    };
    let owners = world.actors().filter(|(_, actor)| matches!(actor, Actor::Legacy(it) if is_haunted(it)));
    for pid in owners.map(|(pid, _)| pid).collect::<Vec<_>>() {
        world.kill(pid, true);
    }
}
