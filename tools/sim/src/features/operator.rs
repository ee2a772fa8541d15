//! What an operator asks for, with no regard for what else is going on.

use rsc_core::{Op, SeekTo};
use rsc_protocol::{GroupName, SlotMap};

use crate::bounds::SHARDS;
use crate::coverage::Seen;
use crate::world::World;

fn any_group(world: &mut World) -> GroupName {
    world.fleet.groups[world.rng.usize(..world.fleet.groups.len())].name.clone()
}

pub(super) fn reshard(world: &mut World) {
    let stream = world.stream.clone();
    let latest =
        world.coordinator.state.migrations(&stream, None).ok().and_then(|mut it| it.migrations.pop());
    let op = match latest.filter(|_| world.one_in(4)) {
        Some(latest) => Op::Rollback { stream, group: None, resharding_id: latest.resharding_id },
        None => {
            let shards = if world.one_in(15) { 0 } else { world.rng.u32(1..=SHARDS) };
            Op::Scale { stream, group: None, shards, slots: SlotMap::single() }
        }
    };
    world.submit(op);
}

/// The second meets the first in any of its phases.
pub(super) fn reshard_twice(world: &mut World) {
    reshard(world);
    let gap = world.fault_until(1..60) - world.now;
    world.after(gap, reshard);
}

pub(super) fn seek(world: &mut World) {
    let to = match world.rng.u8(..3) {
        0 => SeekTo::Earliest,
        1 => SeekTo::Latest,
        _ => SeekTo::Time(world.redis_ms() - world.rng.u64(..8000)),
    };
    let group = any_group(world);
    world.submit(Op::Seek { stream: world.stream.clone(), group, to });
}

pub(super) fn add_group(world: &mut World) {
    if world.fleet.groups.len() < 3 {
        world.add_group();
    }
}

/// Deletes a group or the stream. The supervisor creates it again.
pub(super) fn delete(world: &mut World) {
    let stream = world.stream.clone();
    let op = match world.rng.u8(..4) {
        0 => Op::DeleteStream { stream, force: true },
        1 => Op::DeleteGroup { stream, group: any_group(world), force: false },
        _ => Op::DeleteGroup { stream, group: any_group(world), force: true },
    };
    world.submit(op);
}

pub(super) fn pause(world: &mut World) {
    let group = any_group(world);
    world.saw(Seen::Paused);
    world.submit(Op::SetPaused { stream: world.stream.clone(), group: group.clone(), paused: true });
    let lasts = world.span(1..3000);
    world.after(lasts, |it| it.submit(Op::SetPaused { stream: it.stream.clone(), group, paused: false }));
}

pub(super) fn evict(world: &mut World) {
    let (group, member) = world.fleet.seats[world.rng.usize(..world.fleet.seats.len())].member.clone();
    world.submit(Op::Evict { stream: world.stream.clone(), group, member });
}
