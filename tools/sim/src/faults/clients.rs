//! Faults of processes and their connections.

use std::time::Duration;

use crate::actors::{consumer, producer, v1};
use crate::clients::Actor;
use crate::coverage::Probe;
use crate::ids::Pid;
use crate::limits::MEMBERS;
use crate::world::{Peer, World};

fn any_client(world: &mut World) -> Option<Pid> {
    world.rng.choice(world.pids(|_| true))
}

fn any_process(world: &mut World) -> Option<Pid> {
    if world.one_in(5) { world.coordinator.leader() } else { any_client(world) }
}

pub(super) fn crash(world: &mut World) {
    let Some(pid) = any_client(world) else { return };
    world.hit(Probe::Crash);
    let closes = !world.one_in(3);
    world.kill(pid, closes);
}

pub(super) fn freeze(world: &mut World) {
    let Some(pid) = any_process(world) else { return };
    // Now and then beyond the lease of a version 1 member.
    let longest = if world.one_in(6) { 20_000 } else { 8000 };
    let until = world.fault_until(100..longest);
    trace!(world, "{pid} is frozen until {until:?}");
    world.hit(Probe::Freeze);
    world.process(pid).frozen_until = until;
}

pub(super) fn partition(world: &mut World) {
    let Some(pid) = any_process(world) else { return };
    let peer = if world.one_in(2) { Peer::Redis } else { Peer::Coordinator };
    let until = world.fault_until(100..9000);
    trace!(world, "{pid} is cut off from {peer:?} until {until:?}");
    world.hit(Probe::Partitioned);
    world.process(pid).partitioned_until[peer as usize] = until;
}

/// Every connection to the coordinators closes, and none can be made for a while.
pub(super) fn restart_proxy(world: &mut World) {
    world.hit(Probe::ProxyRestart);
    world.close(|_| true);
    let until = world.fault_until(10..2000);
    for pid in world.pids(|_| true) {
        world.process(pid).partitioned_until[Peer::Coordinator as usize] = until;
    }
}

/// Starts a member's replacement while it still runs.
pub(super) fn duplicate_member(world: &mut World) {
    let at = world.rng.usize(..world.desired.members.len());
    let desired = &world.desired.members[at];
    let member = desired.member.clone();
    if desired.process.is_some_and(|pid| matches!(world.process(pid).actor, Some(Actor::Consumer(_)))) {
        world.hit(Probe::DuplicateMember);
        world.desired.members[at].process = Some(consumer::start(world, member));
    }
}

/// A burst of records meets handlers that are slow for a while.
pub(super) fn build_backlog(world: &mut World) {
    let Some(pid) = world.rng.choice(world.desired.producers.clone()) else { return };
    let (at, until) = (world.rng.usize(..world.desired.groups.len()), world.fault_until(500..4000));
    world.desired.groups[at].slow_until = until;
    let keys = Vec::from_iter((0..world.rng.u8(10..50)).map(|_| producer::any_key(world)));
    world.on(pid, Duration::ZERO, move |world| producer::send_keys(world, pid, keys));
}

/// Adds a member, or shuts one down gracefully, for good or to be restarted.
pub(super) fn join_or_leave(world: &mut World) {
    let at = world.rng.usize(..world.desired.members.len());
    let (group, process) = (world.desired.members[at].member.0.clone(), world.desired.members[at].process);
    let size = world.desired.members.iter().filter(|desired| desired.member.0 == group).count();
    if size < MEMBERS && world.one_in(3) {
        return world.add_member(group);
    }
    if size > 1 && world.one_in(2) {
        world.desired.members.remove(at);
    }
    let Some(pid) = process else { return };
    world.on(pid, Duration::ZERO, move |world| {
        trace!(world, "{pid} shuts down");
        world.hit(Probe::Left);
        match world.process(pid).actor {
            Some(Actor::V1Member(_)) => v1::close(world, pid),
            _ => consumer::close(world, pid),
        }
    });
}
