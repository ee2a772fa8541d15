//! One run: the fault phase, recovery while some keys still fail and then in full, a last burst of records that must flow
//! normally, and a backlog that members must share.

use std::num::NonZeroU32;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rsc_core::Op;
use rsc_protocol::{ShardIndex, shard_for_key};

use crate::actors::{consumer, importer, producer, v1};
use crate::balance::{BalanceRun, is_in_campaign, run_balance};
use crate::clients::{Actor, Consumer, V1Member};
use crate::coverage::{Coverage, Probe};
use crate::feature::Feature;
use crate::limits::{
    CONVERGE_WITHIN, DRAIN_RECORDS, LATE_RISE, LOSS_REPORT_WITHIN, SHARE_WITHIN, SHRINK_AFTER, SHRINK_ODDS,
    SHRINK_WITHIN, STEPS, TICK,
};
use crate::promise::{Promise, Violation};
use crate::world::World;
use crate::{faults, switchover};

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
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| simulate(&mut world, &mut steps))) {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        world.fail(Promise::Sanity, format!("panic: {}", text.unwrap_or_default()));
    }
    let switchover = switchover::run(seed, &mut world.coverage, world.trace.as_mut());
    let balance = if is_in_campaign(seed) { run_balance(seed, None) } else { BalanceRun::default() };
    world.coverage.add(&balance.coverage);
    world.trace.iter_mut().for_each(|trace| trace.push_str(&balance.trace));
    Run {
        violation: world.oracle.violation.or(world.false_alarm).or(switchover).or(balance.violation),
        coverage: world.coverage,
        steps,
        lasted: world.now,
        trace: world.trace,
    }
}

fn simulate(world: &mut World, steps: &mut u64) {
    trace!(world, "{:?}", world.plan);
    world.elect();
    for _ in 0..world.rng.u8(1..=2) {
        world.add_group();
    }
    if world.plan.has(Feature::V1Producer) {
        let pid = world.spawn(None);
        v1::produce(world, pid, None);
    }
    if world.plan.has(Feature::NamedProducer) {
        importer::keep_growing(world);
    }
    faults::inject_periodically(world);
    tick(world);

    // Runs until `time`. Returns false after a violation.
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
    pass(world, world.plan.fault_phase);
    world.faults_on = false;
    while world.now < world.faults_end_at && pass(world, world.faults_end_at) {}
    if world.oracle.violation.is_some() {
        return;
    }
    heal(world);

    // Runs for a time, and then until `goal` is met.
    type Goal = fn(&mut World) -> Result<(), String>;
    let mut reach = |world: &mut World, at_least: Duration, promise: Promise, goal: Goal| {
        pass(world, world.now + at_least);
        let deadline = world.now + CONVERGE_WITHIN;
        while pass(world, world.now + TICK) {
            restart_owners_of_stray_entries(world);
            match goal(world) {
                Ok(()) => return world.check_all_delivered(),
                Err(missing) if world.now > deadline => world.fail(promise, missing),
                Err(_) => {}
            }
        }
    };
    if world.has_key_faults() {
        trace!(world, "== some keys still fail");
        send_from_all(world);
        if world.plan.has(Feature::Reshard) {
            faults::reshard(world);
        }
        reach(world, Duration::ZERO, Promise::KeyIsolation, World::has_isolated);
        world.hit(Probe::Isolated);
        trace!(world, "== every key is cured");
        world.desired.groups.iter_mut().for_each(|group| group.faults.clear());
    }
    let mut converge =
        |world: &mut World, at_least| reach(world, at_least, Promise::Convergence, World::has_converged);
    converge(world, Duration::ZERO);
    let first = world.sent();
    send_from_all(world);
    converge(world, if world.has_lost_records() { LOSS_REPORT_WITHIN } else { Duration::ZERO });
    world.check_losses_reported();
    world.check_flow(Promise::Convergence, first..world.sent());
    // The autoscaler could take the backlog for a rise, and move its keys apart.
    let is_fixed = !world.plan.has(Feature::Autoscale);
    if world.oracle.violation.is_none() && is_fixed && world.one_in(2) && start_drain(world) {
        converge(world, SHARE_WITHIN);
    }
    if let Some(count) = world.count_to_shrink_from().filter(|_| world.one_in(SHRINK_ODDS)) {
        trace!(world, "== a long calm");
        converge(world, LATE_RISE);
        let count = count.max(world.count_to_shrink_from().unwrap_or_default());
        converge(world, SHRINK_AFTER + SHRINK_WITHIN - LATE_RISE);
        world.check_shrunk(count);
    }
}

fn tick(world: &mut World) {
    world.detect_repair();
    if world.now >= world.faults_paused_until {
        world.supervise();
    }
    if !world.faults_on && world.now >= world.faults_end_at {
        world.cure_keys_that_block();
        faults::end_long_delays(world);
    }
    world.after(TICK, tick);
}

/// Resumes paused groups, and stops the consumers that should no longer run, or that would not deliver held records.
fn heal(world: &mut World) {
    trace!(world, "== the faults are over");
    for group in world.desired.groups.iter().map(|group| group.name.clone()).collect::<Vec<_>>() {
        world.submit(Op::SetPaused { stream: world.stream.clone(), group, paused: false });
    }
    world.cure_keys_that_block();
    let members = &world.desired.members;
    let is_unwanted = |it: &Consumer| it.is_old || members.iter().all(|desired| desired.member != it.member);
    for pid in world.pids(|actor| matches!(actor, Actor::Consumer(it) if is_unwanted(it))) {
        consumer::close(world, pid);
    }
}

/// Sends a few records from each producer.
fn send_from_all(world: &mut World) {
    for pid in world.pids(|actor| matches!(actor, Actor::Producer(_))) {
        producer::send(world, pid);
    }
}

/// Sends a backlog of many keys to one shard, and adds members, if a group ordered by key could share it. Returns
/// whether it did.
fn start_drain(world: &mut World) -> bool {
    let count = world.routing().flatten().and_then(|routing| NonZeroU32::new(routing.shard_count));
    let names = world.desired.groups.iter().map(|group| group.name.clone());
    let groups = Vec::from_iter(names.filter(|it| world.is_ordered_by_key(it) && !world.is_mixed(it)));
    let is_possible =
        !groups.is_empty() && world.plan.has(Feature::Backlog) && world.plan.create.max_len.is_none();
    let Some((count, &pid)) = count.zip(world.desired.producers.first()).filter(|_| is_possible) else {
        return false;
    };
    trace!(world, "== a backlog in one shard");
    world.check_drain(groups.clone());
    for group in groups {
        (0..world.rng.u8(..3)).for_each(|_| world.add_member(group.clone()));
    }
    world.supervise();
    let shard = ShardIndex(world.rng.u32(..count.get()));
    let keys = Vec::from_iter((0..=u8::MAX).filter(|key| shard_for_key(&[*key], count) == shard));
    let keys = Vec::from_iter((0..DRAIN_RECORDS).map(|_| world.rng.choice(&keys).copied()));
    producer::send_keys(world, pid, keys);
    true
}

/// Entries that are pending under an owner's name look like work in progress, even if a rollback or a dead process with
/// the same id left them there. Only the shard's next grant takes them over, so this restarts the owner.
fn restart_owners_of_stray_entries(world: &mut World) {
    let shards = world.coordinator.state.shards(&world.stream).unwrap_or_default();
    let has_stray_pending = |it: &V1Member| {
        let (group, id) = &it.member;
        let idle = shards.iter().filter(|(index, _)| it.assigned.contains(index) && !it.busy.contains(index));
        world.oracle.with_stray_pending.contains(group)
            && idle
                .filter_map(|(_, shard)| world.redis.view(shard))
                .flat_map(|view| view.groups)
                .any(|seen| seen.name == *group && seen.holders.iter().any(|(name, _)| name == id.as_str()))
    };
    for pid in world.pids(|actor| matches!(actor, Actor::V1Member(it) if has_stray_pending(it))) {
        world.kill(pid, true);
    }
}
