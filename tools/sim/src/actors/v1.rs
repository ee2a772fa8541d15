//! Version 1 clients: members that use `XREADGROUP` and never reclaim, and a producer that honours no seal.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;

use rsc_protocol::http::{
    Heartbeat, HeartbeatStatus, JOIN_EPOCH, LEAVE_EPOCH, OwnedShard, RevokeState, RevokingShard, Shard,
};
use rsc_protocol::{BATCH_FIELD, Entry, GroupName, MemberId, ShardIndex, ShardKey, Version, shard_for_key};

use crate::clients::{Actor, Style, V1Member};
use crate::coverage::Probe;
use crate::ids::{Pid, Serial};
use crate::limits::{V1_TIMEOUT, ms};
use crate::world::{ClientHeartbeat, HeartbeatAnswer, World};

fn member(world: &mut World, pid: Pid) -> Option<&mut V1Member> {
    match &mut world.process(pid).actor {
        Some(Actor::V1Member(member)) => Some(member),
        _ => None,
    }
}

pub(super) fn start_member(world: &mut World, member: (GroupName, MemberId)) -> Pid {
    let style = if world.one_in(2) { Style::Python } else { Style::Jvm };
    let pid = world.spawn(None);
    trace!(world, "{pid} consumes as {member:?}, in version 1, {style:?} style");
    world.process(pid).actor = Some(Actor::V1Member(Box::new(V1Member {
        member,
        assigned: BTreeSet::new(),
        closing: false,
        style,
        epoch: JOIN_EPOCH,
        metadata_version: Version(0),
        busy: BTreeSet::new(),
        revoking: BTreeSet::new(),
        awaited: None,
    })));
    heartbeat(world, pid);
    poll(world, pid);
    pid
}

/// Leaves with the next heartbeat.
pub(crate) fn close(world: &mut World, pid: Pid) {
    member(world, pid).into_iter().for_each(|member| member.closing = true);
}

fn heartbeat(world: &mut World, pid: Pid) {
    let request_id = world.now.as_nanos().to_string();
    let Some(it) = member(world, pid) else { return };
    let owned = |&shard_index| OwnedShard { shard_index, grant_epoch: None, finished: None, keys: None };
    let revoking = |&shard_index: &ShardIndex| RevokingShard {
        shard: Shard { shard_index },
        state: if it.busy.contains(&shard_index) { RevokeState::Draining } else { RevokeState::Revoked },
        in_flight: None,
    };
    let body = Heartbeat {
        protocol_version: 1,
        request_id: request_id.clone(),
        member_id: it.member.1.to_string(),
        member_epoch: if it.closing { LEAVE_EPOCH } else { it.epoch },
        metadata_version: it.metadata_version,
        owned_shards: it.assigned.iter().filter(|_| !it.closing).map(owned).collect(),
        revoking_shards: (it.style == Style::Jvm).then(|| it.revoking.iter().map(revoking).collect()),
        ..Heartbeat::default()
    };
    it.revoking.retain(|shard| it.busy.contains(shard));
    it.awaited = Some(request_id.clone());
    let (member, closing, draining) = (it.member.clone(), it.closing, !it.revoking.is_empty());
    if draining {
        world.hit(Probe::JvmDraining);
    }
    world.send_heartbeat(ClientHeartbeat { from: pid, member, body, on_reply });
    if closing {
        return world.kill(pid, false);
    }
    world.on(pid, V1_TIMEOUT, move |world| on_reply(world, pid, &request_id, Err(None)));
}

fn on_reply(world: &mut World, pid: Pid, request_id: &str, answer: HeartbeatAnswer) {
    let Some(it) = member(world, pid).filter(|it| it.awaited.as_deref() == Some(request_id)) else { return };
    match answer.as_ref().map(|reply| reply.status) {
        Ok(HeartbeatStatus::Ok) if it.epoch == JOIN_EPOCH => {
            let stream = world.coordinator.state.stream(&world.stream);
            if stream.is_ok_and(|it| it.ever_packed && !it.may_hold_batches) {
                world.hit(Probe::V1Readmitted);
            }
        }
        Ok(HeartbeatStatus::UnsupportedProtocol) => {
            trace!(world, "{pid} is refused");
            world.hit(Probe::V1Refused);
            // It exits, and may be replaced by a member of either kind. During the faults it may also try again.
            if !world.faults_on || world.one_in(3) {
                return world.kill(pid, true);
            }
        }
        _ => {}
    }
    let Some(it) = member(world, pid) else { return };
    it.awaited = None;
    match answer {
        Ok(reply) if reply.status == HeartbeatStatus::Ok => {
            let assigned = reply.assignment.assigned_shards.iter().map(|it| it.shard_index).collect();
            if it.style == Style::Jvm {
                it.revoking = &(&it.revoking | &it.assigned) - &assigned;
            }
            (it.epoch, it.metadata_version) = (reply.member_epoch, reply.metadata_version);
            let (who, lost) = (it.member.clone(), &it.assigned - &assigned);
            if std::mem::replace(&mut it.assigned, assigned) != it.assigned {
                trace!(world, "{pid} is assigned {:?}", reply.assignment.assigned_shards);
                if world.faults_on && !world.plan.graceful {
                    lost.into_iter().for_each(|index| abandon_read(world, pid, who.clone(), index));
                }
            }
        }
        Ok(_) => (it.epoch, it.assigned, it.revoking) = (JOIN_EPOCH, BTreeSet::new(), BTreeSet::new()),
        Err(_) if it.style == Style::Python => return world.kill(pid, true),
        Err(_) => {}
    }
    let interval = world.span(500..3000);
    world.on(pid, interval, move |world| heartbeat(world, pid));
}

/// A member that loses a shard may leave a blocking read behind, which takes entries that nobody handles.
fn abandon_read(world: &mut World, pid: Pid, who: (GroupName, MemberId), index: ShardIndex) {
    let (key, blocked) = (ShardKey::plain(&world.stream, index), world.span(1..400));
    world.on(pid, blocked, move |world| {
        if !xreadgroup(world, &key, &who).is_empty() {
            trace!(world, "{pid} drops what its last XREADGROUP of {key} took for {}", who.0);
            world.hit(Probe::DroppedBatch);
            // The shard may be its own again by now.
            world.oracle.with_stray_pending.insert(who.0);
        } else {
            abandon_read(world, pid, who, index);
        }
    });
}

fn is_batch(entry: &Rc<Entry>) -> bool {
    entry.record.fields.iter().any(|(name, _)| name == BATCH_FIELD)
}

fn xreadgroup(world: &mut World, key: &ShardKey, who: &(GroupName, MemberId)) -> Vec<Rc<Entry>> {
    let entries =
        world.on_shard(key, |shard, _| shard.xreadgroup(&who.0, who.1.as_str(), 12)).unwrap_or_default();
    if entries.iter().any(is_batch) {
        world.check_unguarded_batch(who);
    }
    if world.is_listed_as_unguarded(who) {
        world.check_old_reader(key, &who.0);
    }
    entries
}

fn poll(world: &mut World, pid: Pid) {
    let Some(it) = member(world, pid) else { return };
    let idle = &it.assigned - &it.busy;
    it.busy.extend(&idle);
    let (member, style) = (it.member.clone(), it.style);
    for index in idle {
        read(world, pid, member.clone(), style, index);
    }
    let gap = world.span(100..world.plan.send_gap_ms + 300);
    world.on(pid, gap, move |world| poll(world, pid));
}

/// Reads a batch, handles it and acknowledges it. An error from Redis ends the process, and so does a packed batch.
fn read(world: &mut World, pid: Pid, who: (GroupName, MemberId), style: Style, index: ShardIndex) {
    let key = ShardKey::plain(&world.stream, index);
    let done = move |world: &mut World, ok: bool| match member(world, pid) {
        Some(it) if ok => _ = it.busy.remove(&index),
        _ => world.kill(pid, true),
    };
    let to = key.clone();
    let run = move |world: &mut World, _| {
        let entries = xreadgroup(world, &key, &who);
        if !entries.is_empty() {
            let serials =
                || Vec::from_iter(entries.iter().map(|it| (!is_batch(it)).then(|| Serial::of(&it.record))));
            trace!(world, "{pid} XREADGROUP {key} for {} -> {:?}", who.0, serials());
            world.note_unguarded_read(pid, &who, index);
        }
        (key, who.0, entries)
    };
    world.call_redis(pid, to, run, move |world, answer| match answer {
        Ok((.., entries)) if entries.iter().any(is_batch) => done(world, false),
        Ok((key, group, entries)) if !entries.is_empty() => {
            let to = key.clone();
            let acknowledge = move |world: &mut World, _| {
                let serials: Vec<_> = entries.iter().map(|entry| Serial::of(&entry.record)).collect();
                trace!(world, "{pid} handled and acknowledged {serials:?} for {group}");
                world.hit(if style == Style::Python { Probe::PythonBatch } else { Probe::JvmBatch });
                world.note_handled(&group, None, &serials);
                world.on_shard(&key, |shard, _| entries.iter().for_each(|it| _ = shard.xack(&group, it.id)));
            };
            let longest = if world.faults_on && world.one_in(4) { 6000 } else { 200 };
            let takes = world.span(1..longest);
            world.on(pid, takes, move |world| {
                world.call_redis(pid, to, acknowledge, move |world, answer| done(world, answer.is_ok()));
            });
        }
        answer => done(world, answer.is_ok()),
    });
}

/// Writes until the fault phase ends. `cached` is the shard count that it routes by, and when that expires.
pub(crate) fn produce(world: &mut World, pid: Pid, mut cached: Option<(NonZeroU32, Duration)>) {
    cached.take_if(|(_, until)| *until <= world.now);
    if cached.is_none() {
        let count = world.routing().flatten().and_then(|routing| NonZeroU32::new(routing.shard_count));
        cached = count.map(|count| (count, world.now + world.span(5000..30_000)));
    }
    let gap = ms(1) + world.span(0..2 * world.plan.send_gap_ms);
    let go_on = move |world: &mut World, cached| {
        if world.faults_on {
            world.on(pid, gap, move |world| produce(world, pid, cached));
        }
    };
    let Some((count, _)) = cached else { return go_on(world, None) };
    let key = world.rng.u8(..world.plan.keys);
    let (serial, record) = world.new_record(None, Some(key));
    let index = shard_for_key(&[key], count);
    let key = ShardKey::plain(&world.stream, index);
    let to = key.clone();
    let run = move |world: &mut World, _| {
        let id = world.on_shard(&key, |shard, now_ms| shard.xadd(now_ms, record));
        trace!(world, "{pid} XADD {key} {serial:?} -> {id:?}");
        if id.is_some() {
            let removed =
                world.coordinator.state.stream(&world.stream).is_ok_and(|it| index.0 >= it.shard_count);
            world.hit(if removed { Probe::Straggler } else { Probe::V1Write });
        }
        id
    };
    world.call_redis(pid, to, run, move |world, id| go_on(world, cached.filter(|_| !matches!(id, Ok(None)))));
}
