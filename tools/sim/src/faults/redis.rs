//! Faults of Redis.

use rsc_model::Shard;
use rsc_protocol::ShardKey;

use super::{leaders, operator};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::limits::ms;
use crate::world::World;

/// One shard, or now and then all of them.
fn victims(world: &mut World) -> Vec<ShardKey> {
    let keys: Vec<_> = world.redis.nodes.keys().cloned().collect();
    if world.one_in(4) { keys } else { world.rng.choice(keys).into_iter().collect() }
}

pub(super) fn take_down(world: &mut World) {
    for key in victims(world) {
        world.hit(Probe::ShardDown);
        world.restart_shard(&key, 7000, None);
    }
}

/// Starts a reshard, and takes a shard down once another is sealed.
pub(super) fn break_seal(world: &mut World) {
    fn wait_for_seal(world: &mut World, tries: u32) {
        let shards = world.coordinator.state.shards(&world.stream).unwrap_or_default();
        let (sealed, open): (Vec<_>, Vec<_>) =
            shards.into_iter().partition(|(_, it)| world.redis.is_sealed(it));
        match world.rng.choice(open).filter(|_| !sealed.is_empty()) {
            Some((_, shard)) => world.restart_shard(&shard.key, 8000, None),
            None if tries > 0 => world.after(ms(1), move |world| wait_for_seal(world, tries - 1)),
            None => {}
        }
    }
    operator::reshard(world);
    wait_for_seal(world, 25);
}

pub(super) fn jump_clock(world: &mut World) {
    world.hit(Probe::ClockJump);
    world.redis.skew_ms = world.rng.i64(-5000..5000);
}

/// A replica stops following, and is promoted a little later.
pub(super) fn roll_back(world: &mut World) {
    let keys = victims(world);
    let copies: Vec<_> = keys.into_iter().map(|key| (world.redis.nodes[&key].shard.clone(), key)).collect();
    let lag = world.fault_until(1..3000) - world.now;
    let skew_ms = world.redis.skew_ms;
    world.after(lag, move |world| {
        // As when a virtual machine is put back to a snapshot.
        if world.plan.has(Feature::ClockJump) && world.one_in(2) {
            world.hit(Probe::ClockRolledBack);
            world.redis.skew_ms = skew_ms - lag.as_millis() as i64;
        }
        for (shard, key) in copies {
            world.hit(Probe::RolledBack);
            world.restart_shard(&key, 300, Some(shard));
        }
    });
}

/// Redis saves a dump. Much later everything goes down at once, and Redis comes back from that dump.
pub(super) fn black_out(world: &mut World) {
    if !world.one_in(4) {
        return;
    }
    let dump = Vec::from_iter(world.redis.nodes.iter().map(|(key, node)| (key.clone(), node.shard.clone())));
    let later = world.fault_until(11_000..16_000) - world.now;
    world.after(later, |world| {
        world.hit(Probe::Blackout);
        for pid in world.pids(|_| true) {
            world.kill(pid, true);
        }
        let until = world.fault_until(100..3000);
        leaders::change_leader(world, std::time::Duration::ZERO, until);
        dump.into_iter().for_each(|(key, shard)| world.restart_shard(&key, 300, Some(shard)));
    });
}

pub(super) fn flush(world: &mut World) {
    for key in victims(world) {
        world.hit(Probe::Flushed);
        world.restart_shard(&key, 300, Some(Shard::default()));
    }
}
