//! A process around the real [`Membership`] and its [`Reader`]s, which drives them as the SDK's tasks do.

mod handler;
mod requests;

use std::collections::{BTreeMap, VecDeque};

use rsc_logic::consumer::{
    GrantEnd, GrantId, MemberConfig, MemberEvent, Membership, Reader, ReaderConfig, ReaderEvent, StopReason,
};
use rsc_protocol::shard::Notification;
use rsc_protocol::{GroupName, MemberId, MinReplicas};

use self::handler::{Handler, handle};
use self::requests::{run_retry_action, send_request};
use super::relay;
use crate::clients::{Actor, Consumer, ReaderId};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Pid;
use crate::limits::{ROUTING_POLL, ms};
use crate::world::{ClientHeartbeat, HeartbeatAnswer, World};

pub(crate) fn start(world: &mut World, member: (GroupName, MemberId)) -> Pid {
    let pid = world.spawn(None);
    world.note_consumer(pid, &member);
    world.oracle.guarded.insert(member.clone());
    let config = MemberConfig {
        group: member.0.clone(),
        member: member.1.clone(),
        instance: pid.to_string(),
        guarded: true,
        static_member: world.one_in(5),
        shutdown_timeout: if world.plan.graceful { ms(25_000) } else { world.span(500..8000) },
    };
    trace!(world, "{pid} consumes: {config:?}");
    let consumer = Consumer {
        is_old: !world.is_stage(&member.0) && world.injects(Feature::OldMembers, 4),
        member,
        readers: BTreeMap::new(),
        started: 0,
        closing: false,
        membership: Membership::new(config, world.rng.u64(..)),
        config: ReaderConfig {
            batch_size: world.rng.usize(1..12),
            parallelism: [1, 1, 2, 8][world.rng.usize(..4)],
            retry: (ms(20), ms(100)),
        },
        batch: if world.one_in(4) { 3 } else { 1 },
        attempt_limit: world.injects(Feature::DeadLetters, 2).then(|| world.rng.u32(1..4)),
        isolation_queue: VecDeque::new(),
        in_flight: None,
    };
    trace!(
        world,
        "{pid} has {:?}, batches of {}, {:?} attempts{}",
        consumer.config,
        consumer.batch,
        consumer.attempt_limit,
        if consumer.is_old { ", and an old SDK" } else { "" }
    );
    world.process(pid).actor = Some(Actor::Consumer(Box::new(consumer)));
    wake(world, pid);
    pid
}

/// Starts a graceful shutdown.
pub(crate) fn close(world: &mut World, pid: Pid) {
    with(world, pid, |world, consumer| {
        consumer.closing = true;
        consumer.membership.close(world.now);
    });
}

fn notify(world: &mut World, pid: Pid, id: ReaderId, records: Option<Notification>) {
    with_reader(world, pid, id, |world, reader| {
        let Some(records) = records else { return reader.on_notification() };
        let seen = reader.seen();
        reader.on_notified_records(world.now, records);
        if reader.seen() != seen {
            world.hit(Probe::NotifiedRecords);
        }
    });
}

fn fetch_routing(world: &mut World, pid: Pid, id: ReaderId) {
    relay::fetch_routing(world, pid, move |world, routing| {
        with_reader(world, pid, id, |_, it| it.on_routing(&routing))
    });
}

/// Stands for the SDK's watch, for as long as the reader lasts.
fn keep_routing(world: &mut World, pid: Pid, id: ReaderId) {
    with_reader(world, pid, id, |world, reader| {
        if reader.has_waiting_outputs() {
            fetch_routing(world, pid, id);
        }
        world.on(pid, ROUTING_POLL, move |world| keep_routing(world, pid, id));
    });
}

fn wake(world: &mut World, pid: Pid) {
    with(world, pid, |_, _| {});
}

fn on_reply(world: &mut World, pid: Pid, request_id: &str, answer: HeartbeatAnswer) {
    with(world, pid, |world, consumer| {
        consumer.in_flight.take_if(|(id, _)| id == request_id);
        match answer {
            Ok(reply) => consumer.membership.on_reply(world.now, reply),
            Err(code) => consumer.membership.on_failure(world.now, request_id, code),
        }
    });
}

fn with_reader(world: &mut World, pid: Pid, id: ReaderId, change: impl FnOnce(&mut World, &mut Reader)) {
    with(world, pid, |world, consumer| {
        if let Some((_, reader)) = consumer.readers.get_mut(&id) {
            change(world, reader);
        }
    });
}

/// Changes the consumer, and carries out all that it then wants.
fn with(world: &mut World, pid: Pid, change: impl FnOnce(&mut World, &mut Consumer)) {
    let Some(Actor::Consumer(mut consumer)) = world.process(pid).actor.take() else { return };
    let now = world.now;
    change(world, &mut consumer);
    if let Some((id, _)) = consumer.in_flight.take_if(|(_, deadline)| *deadline <= now) {
        consumer.membership.on_failure(now, &id, None);
        world.hang_up(pid, Some(id));
    }
    loop {
        consumer.drive_readers(world, pid);
        let Some(event) = consumer.membership.poll_event(now) else { break };
        trace!(world, "{pid} {event:?}");
        match event {
            MemberEvent::Start(id, grant) => {
                consumer.started += 1;
                let id = ReaderId { grant: id, number: consumer.started };
                world.check_start(pid, &consumer.member.1, &grant);
                world.redis.listeners.push((pid, id, grant.shard.key.clone(), notify));
                let mut reader = Reader::new(grant.clone(), consumer.config, world.rng.u64(..));
                if let Some(attempts) = consumer.attempt_limit {
                    reader = reader.with_attempt_limit(attempts);
                }
                if world.is_stage(&grant.group) {
                    reader = reader.as_stage(MinReplicas::default());
                    world.on(pid, ROUTING_POLL, move |world| keep_routing(world, pid, id));
                }
                consumer.readers.insert(id, (grant, reader));
            }
            MemberEvent::Revoke(id) => consumer.readers_of(id).for_each(Reader::revoke),
            MemberEvent::Lost(id) => consumer.readers_of(id).for_each(Reader::lose),
            MemberEvent::Stopped(outcome) => {
                match outcome {
                    StopReason::Superseded => world.check_superseded(pid),
                    StopReason::Rejected(_) if consumer.is_old => world.hit(Probe::OldRefused),
                    _ => {}
                }
                return world.kill(pid, true);
            }
        }
    }
    if let Some(mut heartbeat) = consumer.membership.poll_heartbeat(now) {
        if consumer.is_old {
            heartbeat.body.key_order = None;
        } else {
            let readers = consumer.readers.values_mut();
            heartbeat.body.shard_progress = Some(readers.map(|(_, reader)| reader.progress(now)).collect());
        }
        // The one that it replaces stays open.
        consumer.in_flight = Some((heartbeat.body.request_id.clone(), now + heartbeat.timeout));
        world.send_heartbeat(ClientHeartbeat {
            from: pid,
            member: consumer.member.clone(),
            body: heartbeat.body,
            on_reply,
        });
    }
    let timers = consumer.readers.values().filter_map(|(_, reader)| reader.wake_at(now));
    let deadline = consumer.in_flight.as_ref().map(|(_, deadline)| *deadline);
    if let Some(at) = timers.chain(consumer.membership.wake_at()).chain(deadline).min() {
        world.set_alarm(pid, at, wake);
    }
    world.process(pid).actor = Some(Actor::Consumer(consumer));
}

impl Consumer {
    fn readers_of(&mut self, grant: GrantId) -> impl Iterator<Item = &mut Reader> {
        self.readers.iter_mut().filter(move |(id, _)| id.grant == grant).map(|(_, (_, reader))| reader)
    }

    fn drive_readers(&mut self, world: &mut World, pid: Pid) {
        loop {
            let before = self.isolation_queue.clone();
            self.drive_each_reader(world, pid);
            if self.isolation_queue == before {
                return;
            }
        }
    }

    fn drive_each_reader(&mut self, world: &mut World, pid: Pid) {
        let handler = Handler {
            batch: self.batch,
            parallelism: self.config.parallelism,
            has_attempt_limit: self.attempt_limit.is_some(),
            is_old: self.is_old,
        };
        self.readers.retain(|&id, (grant, reader)| {
            while let Some(action) = reader.poll_retry_action(world.now) {
                run_retry_action(world, pid, id, action, &mut self.isolation_queue);
            }
            if self.isolation_queue.front() == Some(&id) {
                reader.on_isolation_locked();
            }
            while let Some((stream, request)) = reader.poll_relay(world.now) {
                relay::send(world, pid, request, move |world, answer| {
                    with_reader(world, pid, id, |world, reader| match answer {
                        relay::Answer::Relayed(call, answer) => {
                            reader.on_relayed(world.now, &stream, call, answer)
                        }
                        relay::Answer::Updated(answer) => {
                            reader.on_source_updated(world.now, &stream, answer)
                        }
                    })
                });
            }
            while reader.has_work(world.now) && handle(world, pid, id, grant, reader, handler) {}
            while let Some(request) = reader.poll_request(world.now) {
                send_request(world, pid, id, request, self.is_old);
            }
            while let Some(event) = reader.poll_event() {
                trace!(world, "{pid} {} {event:?}", grant.slice);
                match event {
                    ReaderEvent::Finished => self.membership.finished(id.grant),
                    ReaderEvent::LoadChanged if self.is_old => {}
                    ReaderEvent::LoadChanged => self.membership.report_now(),
                    ReaderEvent::WantsRouting(_) => fetch_routing(world, pid, id),
                    ReaderEvent::DataLoss(loss) => world.check_reader_loss(grant, loss),
                }
            }
            let Some(end) = reader.end() else { return true };
            trace!(world, "{pid} {} epoch {} ends: {end:?}", grant.slice, grant.epoch);
            world.hit(if end == GrantEnd::Released { Probe::Released } else { Probe::Lost });
            world.check_end(pid, grant, end);
            world.redis.listeners.retain(|listener| (listener.0, listener.1) != (pid, id));
            self.isolation_queue.retain(|&queued| queued != id);
            self.membership.ended(world.now, id.grant);
            false
        });
    }
}
