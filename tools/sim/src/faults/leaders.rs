//! Faults of the coordinators.

use std::time::Duration;

use crate::coverage::Probe;
use crate::limits::ms;
use crate::world::World;

/// Ends the term, if there is one, and starts the next at `until`.
pub(super) fn change_leader(world: &mut World, linger: Duration, until: Duration) {
    if world.coordinator.leader().is_some() {
        world.hit(Probe::Election);
        world.depose(linger);
        world.after(until - world.now, World::elect);
    }
}

pub(super) fn elect(world: &mut World) {
    let until = world.fault_until(1..800);
    change_leader(world, Duration::ZERO, until);
}

/// The old leader goes on serving, stepping and proposing beside the new one.
pub(super) fn depose_unnoticed(world: &mut World) {
    let (linger, until) = (world.fault_until(100..8000) - world.now, world.fault_until(1..300));
    change_leader(world, linger, until);
}

/// All coordinators are down for longer than a lease.
pub(super) fn outage(world: &mut World) {
    let lasts = ms(6500);
    if world.coordinator.leader().is_none() || !world.one_in(3) {
        return;
    }
    let until = world.now + lasts;
    world.faults_end_at = world.faults_end_at.max(until);
    change_leader(world, Duration::ZERO, until);
    if world.plan.graceful {
        world.faults_paused_until = until;
        world.check_independence(lasts);
    }
}
