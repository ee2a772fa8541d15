//! An operator's requests about held keys. They cross the network, so they may arrive after a handover or a move.

use std::time::Duration;

use rsc_core::RedriveRoute;
use rsc_protocol::shard::{GroupRef, HeldAction, HeldKey, ManageHeld, Redrive, Redriven};
use rsc_protocol::{GroupName, Record, ShardIndex};

use super::operator::{any_group, skip_reason};
use crate::actors::producer;
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::limits::{LONG_DELAY, SHARDS};
use crate::world::World;

/// A group's held keys, unless they are being moved, when the API does not act on them.
fn held_keys(world: &World, group: &GroupName) -> Vec<(GroupRef, HeldKey)> {
    let (state, now_ms) = (&world.coordinator.state, world.redis_ms());
    if world.redis.held(group).next().is_none() || state.is_moving_held_keys(&world.stream, group) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (_, of) in state.group_refs(&world.stream, group).unwrap_or_default() {
        let Some(node) = world.redis.nodes.get(&of.shard.key) else { continue };
        let (keys, _) = node.shard.held_keys(now_ms, &of, None, usize::from(u8::MAX));
        found.extend(keys.into_iter().map(|key| (of.clone(), key.held)));
    }
    found
}

/// Retries a held key now, or gives up some of its records.
pub(super) fn manage(world: &mut World) {
    let group = any_group(world);
    let keys = held_keys(world, &group);
    let Some((of, held)) = world.rng.choice(keys) else { return };
    let action = match world.rng.u8(..3) {
        0 => HeldAction::Retry,
        1 => HeldAction::GiveUpFirst(held.first, skip_reason()),
        _ => HeldAction::GiveUpMany(world.rng.u64(1..=held.records), skip_reason()),
    };
    send(world, ManageHeld { of, key: held.key, action });
}

/// Retries the keys that are cured, and would still wait for days.
pub(crate) fn end_long_delays(world: &mut World) {
    let groups = world.desired.groups.iter().filter(|_| world.plan.has(Feature::DelayedKeys));
    for (of, held) in Vec::from_iter(groups.flat_map(|group| held_keys(world, &group.name))) {
        if held.retry.due_in > LONG_DELAY / 2 && world.key_fault(&of.group, held.key).is_none() {
            send(world, ManageHeld { of, key: held.key, action: HeldAction::Retry });
        }
    }
}

fn send(world: &mut World, request: ManageHeld) {
    let key = request.of.shard.key.clone();
    let run = move |world: &mut World, _| {
        let ManageHeld { of, key, action } = &request;
        let (answer, gone) = world.on_held(&of.shard.key, &of.group, |shard, _| shard.manage_held(&request));
        trace!(
            world,
            "{action:?} of {key} in {} for {} -> {answer:?}, {gone:?} gone", of.shard.key, of.group
        );
        match answer {
            Ok(managed) if managed.was_held && *action == HeldAction::Retry => world.note_urged(of, *key),
            Ok(managed) if managed.letters.len() == gone.len() && !gone.is_empty() => {
                world.hit(Probe::KeySkipped);
                world.note_letters(&of.group, None, &gone);
            }
            _ => world.check_still_held(of.incarnation, &gone, "an operator's request"),
        }
    };
    world.call_script(World::OPERATOR, key, run, |_, _| {});
}

/// Redrives a letter of any key. The model keeps no letters, so it is a new record. One that would be appended to the
/// stream is left out, as that is a send like any other.
pub(super) fn redrive(world: &mut World) {
    let (group, key, from) =
        (any_group(world), producer::any_key(world), ShardIndex(world.rng.u32(..SHARDS)));
    let letter = Record { key: key.map(|key| vec![key].into()), ..Record::default() };
    let route = world.coordinator.state.redrive_route(&world.stream, &group, from, &letter);
    // A version 1 member may take the shard over for good, and would never deliver it.
    let (Ok(RedriveRoute::Hold(request)), false) = (route, world.is_mixed(&group)) else { return };
    let to = request.of.shard.key.clone();
    let run = move |world: &mut World, _| {
        // An old member leaves held records where they are when it enters a generation.
        let is_ordered = !world.plan.has(Feature::OldMembers);
        let (serial, record) = world.new_record(is_ordered.then_some(World::OPERATOR), key);
        let request = Redrive { record, ..request };
        let answer = world.on_shard(&request.of.shard.key, |shard, now_ms| shard.redrive(now_ms, &request));
        trace!(world, "redrive {serial:?} to {} for {group} -> {answer:?}", request.shard);
        match answer {
            Ok(Redriven::Stored(_)) => world.note_redriven(&request, serial),
            Ok(Redriven::Stale) => world.hit(Probe::StaleRedrive),
            _ => {}
        }
    };
    let delay = if world.one_in(3) { world.long_delay() } else { Duration::ZERO };
    world.after(delay, |world| world.call_redis(World::OPERATOR, to, run, |_, _| {}));
}
