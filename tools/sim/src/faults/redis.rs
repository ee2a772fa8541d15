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

/// Breaks the shard's connections, and brings it back as `shard` or as it was.
fn restart(world: &mut World, key: &ShardKey, longest_ms: u64, shard: Option<Shard>) {
    let until = world.fault_until(5..longest_ms);
    trace!(world, "{key} is down until {until:?}{}", if shard.is_some() { ", and loses data" } else { "" });
    let node = world.redis.nodes.entry(key.clone()).or_default();
    (node.down_until, node.restarts) = (until, node.restarts + 1);
    if let Some(shard) = shard {
        let before = std::mem::replace(&mut node.shard, shard);
        if before.has_batches() {
            world.hit(Probe::BatchesLost);
        }
        world.note_lost_slices(key, &before);
        world.note_data_loss();
        if !world.is_results(key) {
            world.note_lost_records(key, &before);
        }
    }
}

pub(super) fn take_down(world: &mut World) {
    for key in victims(world) {
        world.hit(Probe::ShardDown);
        restart(world, &key, 7000, None);
    }
}

/// Starts a reshard, and takes a shard down once another is sealed.
pub(super) fn break_seal(world: &mut World) {
    fn wait_for_seal(world: &mut World, tries: u32) {
        let shards = world.coordinator.state.shards(&world.stream).unwrap_or_default();
        let (sealed, open): (Vec<_>, Vec<_>) =
            shards.into_iter().partition(|(_, it)| world.redis.is_sealed(it));
        match world.rng.choice(open).filter(|_| !sealed.is_empty()) {
            Some((_, shard)) => restart(world, &shard.key, 8000, None),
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
            restart(world, &key, 300, Some(shard));
        }
    });
}

/// A replica that lacks the shard's next write is promoted just after it, too briefly for most clients to notice.
pub(crate) fn lose_next_write(world: &mut World, key: ShardKey) {
    let Some(replica) = world.redis.nodes.get(&key).map(|node| node.shard.clone()) else { return };
    let lag = world.fault_until(4..20) - world.now;
    world.after(lag, move |world| {
        world.hit(Probe::RolledBack);
        restart(world, &key, 10, Some(replica));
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
        dump.into_iter().for_each(|(key, shard)| restart(world, &key, 300, Some(shard)));
    });
}

pub(super) fn flush(world: &mut World) {
    for key in victims(world) {
        world.hit(Probe::Flushed);
        restart(world, &key, 300, Some(Shard::default()));
    }
}
