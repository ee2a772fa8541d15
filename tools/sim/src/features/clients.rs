//! What befalls the processes.

use std::time::Duration;

use crate::actors::{Actor, consumer, legacy};
use crate::bounds::SEATS;
use crate::coverage::Seen;
use crate::world::{Peer, Pid, World};

fn any_client(world: &mut World) -> Option<Pid> {
    let clients: Vec<_> = world.actors().map(|(pid, _)| pid).collect();
    world.rng.choice(clients)
}

fn any_process(world: &mut World) -> Option<Pid> {
    if world.one_in(5) { world.coordinator.leader() } else { any_client(world) }
}

pub(super) fn crash(world: &mut World) {
    let Some(pid) = any_client(world) else { return };
    world.saw(Seen::Crash);
    let closes = !world.one_in(3);
    world.kill(pid, closes);
}

pub(super) fn freeze(world: &mut World) {
    let Some(pid) = any_process(world) else { return };
    // Now and then beyond the lease of a version 1 member.
    let longest = if world.one_in(6) { 20_000 } else { 8000 };
    let until = world.fault_until(100..longest);
    trace!(world, "{pid} is frozen until {until:?}");
    world.saw(Seen::Freeze);
    world.process(pid).frozen_until = until;
}

pub(super) fn cut_off(world: &mut World) {
    let Some(pid) = any_process(world) else { return };
    let peer = if world.one_in(2) { Peer::Redis } else { Peer::Coordinator };
    let until = world.fault_until(100..9000);
    trace!(world, "{pid} is cut off from {peer:?} until {until:?}");
    world.saw(Seen::CutOff);
    world.process(pid).cut_until[peer as usize] = until;
}

/// Every connection to the coordinators closes, and none can be made for a while.
pub(super) fn restart_proxy(world: &mut World) {
    world.saw(Seen::ProxyRestart);
    world.close(|_| true);
    let until = world.fault_until(10..2000);
    for pid in world.actors().map(|(pid, _)| pid).collect::<Vec<_>>() {
        world.process(pid).cut_until[Peer::Coordinator as usize] = until;
    }
}

/// Starts a member's replacement while it still runs.
pub(super) fn twin(world: &mut World) {
    let at = world.rng.usize(..world.fleet.seats.len());
    let seat = &world.fleet.seats[at];
    let member = seat.member.clone();
    if seat.process.is_some_and(|pid| matches!(world.process(pid).actor, Some(Actor::Consumer(_)))) {
        world.saw(Seen::Twin);
        world.fleet.seats[at].process = Some(consumer::start(world, member));
    }
}

/// Adds a member, or shuts one down gracefully, for good or to be restarted.
pub(super) fn join_or_leave(world: &mut World) {
    let at = world.rng.usize(..world.fleet.seats.len());
    let (group, process) = (world.fleet.seats[at].member.0.clone(), world.fleet.seats[at].process);
    let size = world.fleet.seats.iter().filter(|seat| seat.member.0 == group).count();
    if size < SEATS && world.one_in(3) {
        return world.add_seat(group);
    }
    if size > 1 && world.one_in(2) {
        world.fleet.seats.remove(at);
    }
    let Some(pid) = process else { return };
    world.on(pid, Duration::ZERO, move |world| {
        trace!(world, "{pid} shuts down");
        world.saw(Seen::Left);
        match world.process(pid).actor {
            Some(Actor::Legacy(_)) => legacy::close(world, pid),
            _ => consumer::close(world, pid),
        }
    });
}
