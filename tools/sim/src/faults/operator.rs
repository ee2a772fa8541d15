//! An operator's requests, made at any moment.

use rsc_core::{Op, SeekTo};
use rsc_protocol::http::{LetterCause, Update, UpdateGroup};
use rsc_protocol::shard::{DeadLetterOutcome, DeadLetterReason, Skip};
use rsc_protocol::{GroupName, GroupOrder, SlotMap, StreamFormat};

use crate::clients::Actor;
use crate::coverage::Probe;
use crate::limits::SHARDS;
use crate::world::World;

pub(super) fn any_group(world: &mut World) -> GroupName {
    world.desired.groups[world.rng.usize(..world.desired.groups.len())].name.clone()
}

pub(crate) fn reshard(world: &mut World) {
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

pub(super) fn reshard_results(world: &mut World) {
    let (stream, shards) = (world.results.clone(), world.rng.u32(1..=SHARDS));
    world.submit(Op::Scale { stream, group: None, shards, slots: SlotMap::single() });
}

/// The second reshard may arrive in any phase of the first.
pub(super) fn reshard_twice(world: &mut World) {
    reshard(world);
    let gap = world.fault_until(1..60) - world.now;
    world.after(gap, reshard);
}

pub(super) fn change_format(world: &mut World) {
    let Ok(stream) = world.coordinator.state.stream(&world.stream) else { return };
    let format = match stream.settings.format {
        StreamFormat::Plain => StreamFormat::Packed,
        StreamFormat::Packed => StreamFormat::Plain,
    };
    // Members that read Redis themselves prevent packing. An operator may evict them, though they still run.
    if format == StreamFormat::Packed && world.one_in(2) {
        let unguarded = world.actors().filter(|(_, actor)| matches!(actor, Actor::V1Member(_)));
        for (group, member) in Vec::from_iter(unguarded.filter_map(|(_, actor)| actor.member().cloned())) {
            world.submit(Op::Evict { stream: world.stream.clone(), group, member });
        }
    }
    let update = Update { format: Some(format), ..Update::default() };
    let op = Op::update_stream(world.stream.clone(), &update).expect("it names a setting");
    let gap = world.fault_until(1..20) - world.now;
    world.after(gap, |world| world.submit(op));
}

pub(super) fn change_order(world: &mut World) {
    let group = any_group(world);
    let order = if world.is_ordered_by_key(&group) { GroupOrder::Shard } else { GroupOrder::Key };
    let update = UpdateGroup { order: Some(order), ..UpdateGroup::default() };
    world.submit(Op::update_group(world.stream.clone(), group, &update).expect("it names a setting"));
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
    if world.desired.groups.len() < 3 {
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
    world.hit(Probe::Paused);
    world.submit(Op::SetPaused { stream: world.stream.clone(), group: group.clone(), paused: true });
    let lasts = world.span(1..3000);
    world.after(lasts, |it| it.submit(Op::SetPaused { stream: it.stream.clone(), group, paused: false }));
}

pub(super) fn evict(world: &mut World) {
    let (group, member) =
        world.desired.members[world.rng.usize(..world.desired.members.len())].member.clone();
    world.submit(Op::Evict { stream: world.stream.clone(), group, member });
}

pub(super) fn skip_reason() -> DeadLetterReason {
    DeadLetterReason { cause: LetterCause::Operator, attempts: 0, error: String::new() }
}

/// Dead-letters the record that a group is about to handle, or is handling.
pub(super) fn skip(world: &mut World) {
    let group = any_group(world);
    let places = world.coordinator.state.group_refs(&world.stream, &group).unwrap_or_default();
    let Some((_, of)) = world.rng.choice(places).filter(|_| world.is_at_rest(&group)) else { return };
    let seen =
        world.redis.view(&of.shard).and_then(|view| view.groups.into_iter().find(|it| it.name == group));
    let Some(id) = seen.and_then(|seen| seen.next_unread) else { return };
    let skip = Skip { of, id, reason: skip_reason(), vacant_at: None };
    let answer = world.on_shard(&skip.of.shard.key, |shard, _| shard.skip(&skip));
    trace!(world, "skip {id} of {} for {group} -> {answer:?}", skip.of.shard.key);
    if let Ok(DeadLetterOutcome::Stored(_)) = answer {
        world.hit(Probe::Skipped);
        world.note_dead_letter(&skip.of.shard.key, &group, None, id);
    }
}
