//! Seeded runs in which anything can be lost, repeated or late.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rsc_core::{Action, Command, Finding, HeartbeatAction, Op, SeekTo, SettingsPatch, State};
use rsc_protocol::http::{Create, GroupState, Heartbeat, HeartbeatReply};
use rsc_protocol::{
    EntryId, Generation, GroupOrder, Incarnation, KeyRange, ShardIndex, Slice, StreamFormat, Version,
};

use crate::workers::{Worker, set_order};
use crate::world::*;

/// Takes any message in flight, and sometimes leaves a copy.
fn deliver<T: Clone>(rng: &mut Rng, in_flight: &mut Vec<T>) -> Option<T> {
    let at = rng.usize(..in_flight.len().max(1));
    let message = in_flight.get(at).cloned()?;
    if rng.u8(..5) > 0 {
        in_flight.swap_remove(at);
    }
    Some(message)
}

struct Run {
    seed: u64,
    w: World,
    members: Vec<Member>,
    unread: Unread,
}

impl Run {
    fn consume(&mut self, member: usize) {
        self.unread.consume(&mut self.w, &self.members[member], self.seed);
    }

    /// Nobody is fenced in these runs, so even the members' own beliefs must not overlap.
    fn check_one_owner(&self) {
        let held: Vec<_> =
            self.members.iter().flat_map(|it| it.grants.values().chain(it.revoking.values())).collect();
        let shards: BTreeSet<_> = held.iter().map(|grant| grant.shard_index).collect();
        let generations: BTreeSet<_> = held.iter().map(|grant| grant.generation).collect();
        assert!(shards.len() == held.len() && generations.len() <= 1, "seed {}: {held:?}", self.seed);
    }
}

#[test]
fn one_owner_and_key_order_hold_and_the_group_converges() {
    let (mut records, mut reshards) = (0, 0);
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let patient = Some(3_600_000);
        let body =
            Create { member_lease_ms: patient, rebalance_timeout_ms: patient, keep: Some(0), ..shards(4) };
        let mut run = Run { seed, w: World::with(&body), members: Vec::new(), unread: Unread::default() };
        run.members = (0..4).map(|n| Member::guarded(&format!("m{n}"))).collect();
        let mut delays = rng.fork();
        run.w.delay = Box::new(move |_| delays.u8(..12) == 0);
        let mut requests: Vec<(usize, Heartbeat)> = Vec::new();
        let mut replies: Vec<(usize, HeartbeatReply)> = Vec::new();
        for turn in 0..500 {
            let Run { w, members, .. } = &mut run;
            let member = rng.usize(..members.len());
            match rng.u8(..40) {
                0..6 => requests.push((member, members[member].heartbeat())),
                6..14 => {
                    replies.extend(deliver(&mut rng, &mut requests).map(|(to, body)| (to, w.send(&body))))
                }
                14..22 => match deliver(&mut rng, &mut replies) {
                    Some((to, reply)) if reply.member_id.as_str() == members[to].template.member_id => {
                        members[to].hear(&reply);
                    }
                    _ => {}
                },
                22..25 => members[member].revoking.clear(),
                25..28 => records += u32::from(run.unread.produce(&mut run.w, &mut rng)),
                28..31 => run.consume(member),
                31..34 => deliver(&mut rng, &mut w.delayed).into_iter().for_each(|action| w.perform(action)),
                34 => _ = w.apply(scale(rng.u32(..7))),
                35 if rng.bool() => {
                    w.leave(&mut members[member]);
                    requests.retain(|(from, _)| *from != member);
                    members[member] = Member::guarded(&format!("t{turn}"));
                }
                36 if rng.bool() => {
                    // A deposed leader's steps still reach Redis, and their results reach nobody.
                    let late = w
                        .delayed
                        .iter()
                        .filter_map(|it| if let Action::Run(_, step) = it { Some(step) } else { None });
                    late.filter(|_| rng.bool()).for_each(|step| _ = w.redis.run(step));
                    w.delayed.retain(|action| matches!(action, Action::Propose(_)));
                    w.fail_over();
                }
                37 if rng.u8(..8) == 0 => w.pass(65.0),
                _ => w.pass(0.3),
            }
            run.check_one_owner();
        }

        run.w.resume();
        for _ in 0..40 {
            run.w.converge(&mut run.members.iter_mut().collect::<Vec<_>>());
            (0..4).for_each(|member| run.consume(member));
            run.w.pass(1.0);
        }
        let (group, routing) = (run.w.group(), run.w.routing());
        assert_eq!(run.unread.0, BTreeMap::new(), "seed {seed}");
        assert_eq!((group.state, group.generation), (GroupState::Stable, routing.generation), "seed {seed}");
        assert_eq!(
            run.members.iter().map(|it| it.grants.len()).sum::<usize>(),
            routing.shards.len(),
            "seed {seed}"
        );
        assert_eq!((group.active_migration, run.w.state.losses()), (None, &[][..]), "seed {seed}");
        reshards += routing.generation.0 - 1;
    }
    assert!(records > 1000 && reshards > 300, "too idle to prove anything: {records}, {reshards}");
}

/// Any command that can be decoded, with numbers near enough to the state's to get past its checks.
pub(crate) fn any_op(rng: &mut Rng, w: &mut World) -> Op {
    let (stream, group) = (orders(), ["billing", "billing", "audit"][rng.usize(..3)].parse().unwrap());
    let now = w.state.version().0;
    let version = |rng: &mut Rng| {
        Version([now, now.saturating_sub(rng.u64(..4)), rng.u64(..=now), u64::MAX][rng.usize(..4)])
    };
    let published = w.state.routing(&stream, None).map_or(1, |routing| routing.generation.0);
    let generation =
        |rng: &mut Rng| Generation([published, rng.u64(..published + 2), u64::MAX][rng.usize(..3)]);
    let shard_set = |rng: &mut Rng| {
        (0..7).chain([u32::MAX]).filter(|_| rng.u8(..4) > 0).map(ShardIndex).collect::<Vec<_>>()
    };
    let id = format!("m{}", rng.u8(..4));
    let member = id.parse().unwrap();
    let finding = match rng.u8(..24) {
        0 => return create_stream("orders", &shards(rng.u32(1..5))),
        1 | 2 => return create_group(["billing", "audit"][rng.usize(..2)], &shards(rng.u32(1..5))),
        3 | 4 => return scale(rng.u32(..7)),
        5 => {
            let latest = w.state.migrations(&stream, None).ok().and_then(|mut it| it.migrations.pop());
            return Op::Rollback {
                stream,
                group: None,
                resharding_id: latest.map_or("0".into(), |it| it.resharding_id),
            };
        }
        6 if rng.u8(..8) == 0 => return Op::DeleteStream { stream, force: rng.bool() },
        6 if rng.bool() => return Op::DeleteGroup { stream, group, force: rng.bool() },
        6 => {
            return Op::UpdateStream {
                stream,
                settings: SettingsPatch { keep: Some(version(rng).0), ..Default::default() },
            };
        }
        7 => {
            let to =
                [SeekTo::Earliest, SeekTo::Latest, SeekTo::Time(0), SeekTo::Time(u64::MAX)][rng.usize(..4)];
            return Op::Seek { stream, group, to };
        }
        8 if rng.bool() => return Op::SetPaused { stream, group, paused: rng.u8(..3) == 0 },
        8 => return Op::Evict { stream, group, member },
        9 if rng.bool() => return Op::RebalanceTimeout { stream, group, member, revoked: version(rng) },
        9 => return Op::Expire { stream, group, members: vec![(member, version(rng)); 2] },
        10..16 => {
            let process = format!("p{}", rng.u8(..2));
            let mut sender = [
                Member::v1(&id),
                Member::static_member(&id, &process),
                Member::guarded(&id),
                Member::guarded(&id),
            ];
            let sender = &mut sender[rng.usize(..4)];
            (sender.epoch, sender.seen_version) = (rng.i64(-1..3), version(rng));
            let mut call = w.call(&sender.heartbeat());
            match w.leader.handle_heartbeat(&w.state, &mut call, w.now) {
                HeartbeatAction::Propose(op) => return op,
                _ => Finding::Purged,
            }
        }
        16 => Finding::Synced {
            spec_version: version(rng),
            cuts: shard_set(rng)
                .into_iter()
                .map(|it| (it, EntryId { ms: rng.u64(..9), seq: u64::MAX }))
                .collect(),
        },
        17 => Finding::Rewound(shard_set(rng).into_iter().map(|it| (it, version(rng))).collect()),
        18 => Finding::Failed { since: version(rng), occupied: rng.bool(), cause: "down".into() },
        19 => Finding::Read {
            reset: w.state.group(&stream, &group).map_or(Version(0), |it| Version(it.incarnation.0)),
            group,
            from: generation(rng),
            to: generation(rng),
            extra_shards: shard_set(rng).into_iter().collect(),
        },
        20 => Finding::Trimmed(generation(rng)),
        21 => Finding::Unused { generation: generation(rng), shards: shard_set(rng).into_iter().collect() },
        22 => {
            Finding::Retired(shard_set(rng).into_iter().map(|it| (it, (version(rng), rng.bool()))).collect())
        }
        _ => Finding::Loss { number: rng.u64(..3), cause: "gone".into() },
    };
    let incarnation = w.state.stream(&stream).map_or(Incarnation(now), |stream| stream.incarnation);
    Op::Found { stream, incarnation, finding }
}

/// The same with what format 3 added: orders, slices, moves of held keys and packing.
pub(crate) fn any_latest_op(rng: &mut Rng, w: &mut World) -> Op {
    let (stream, group) = (orders(), billing());
    let (Ok(found), Ok(view)) = (w.state.stream(&stream), w.state.group(&stream, &group)) else {
        return create_group("billing", &Create { order: Some(GroupOrder::Key), ..shards(rng.u32(1..5)) });
    };
    let now = w.state.version().0;
    let version = Version(now.saturating_sub(rng.u64(..3)));
    let id = |rng: &mut Rng| format!("m{}", rng.u8(..4));
    let finding = match rng.u8(..24) {
        0 => return set_order(if rng.u8(..3) == 0 { GroupOrder::Shard } else { GroupOrder::Key }),
        1 if rng.bool() => {
            let (order, lease_ms) = (None, Some(rng.u64(..20_000)));
            return Op::UpdateGroup { stream, group, order, lease_ms, rebalance_timeout_ms: None };
        }
        1 => {
            let format = Some(if rng.bool() { StreamFormat::Packed } else { StreamFormat::Plain });
            return Op::UpdateStream { stream, settings: SettingsPatch { format, ..Default::default() } };
        }
        2..6 => {
            let part = |rng: &mut Rng| {
                let mut points = [0; 2].map(|_| [0, 1, 0x7fff, 0x8000, u16::MAX][rng.usize(..5)]);
                points.sort_unstable();
                let keys = KeyRange::new(points[0], points[1]).unwrap();
                (Slice { shard: ShardIndex(rng.u32(..4)), keys }, id(rng).parse().unwrap())
            };
            let slices = Vec::from_iter((0..3).map(|_| part(rng)));
            let paces = slices.iter().filter(|_| rng.bool()).map(|(slice, _)| (*slice, 1000)).collect();
            return Op::Assign {
                stream,
                group,
                incarnation: view.incarnation,
                epoch: view.group_epoch,
                slices,
                paces,
            };
        }
        6..12 => {
            let (metadata_version, member_epoch) = (view.metadata_version, rng.i64(0..2));
            let mut call =
                w.call(&Heartbeat { metadata_version, member_epoch, ..Worker::new(&id(rng)).heartbeat() });
            match w.leader.handle_heartbeat(&w.state, &mut call, w.now) {
                HeartbeatAction::Propose(op) => return op,
                _ if rng.bool() => Finding::Repeated { group, since: version },
                _ => Finding::Moved { group, version },
            }
        }
        12 => Finding::Slices([(group, (version, rng.bool()))].into()),
        _ => return any_op(rng, w),
    };
    Op::Found { stream, incarnation: found.incarnation, finding }
}

#[test]
fn no_command_panics_breaks_an_invariant_or_changes_the_state_unannounced() {
    for seed in 0..210 {
        let mut rng = Rng::with_seed(seed);
        let is_latest = seed >= 150;
        let mut w = if is_latest { World::ordered_by(GroupOrder::Key, 4) } else { World::new(4) };
        for _ in 0..200 {
            let op = if is_latest { any_latest_op(&mut rng, &mut w) } else { any_op(&mut rng, &mut w) };
            let mut alone = w.state.clone();
            let (result, changes) =
                alone.apply(Command { at_ms: rng.i64(..), request_id: None, op: op.clone() });
            assert_eq!(changes.is_empty(), alone == w.state, "seed {seed}: {op:?}");
            assert_eq!(changes.is_empty(), alone.version() == w.state.version(), "seed {seed}: {op:?}");
            assert!(result.is_ok() || changes.is_empty(), "seed {seed}: {op:?}");
            _ = (alone.streams(), alone.groups(), result.map(|outcome| alone.progress(&outcome)));
            _ = w.apply(op);
            if rng.u8(..3) == 0 {
                w.pass(0.5);
            }
        }
        let mut replica = State::default();
        replica.switch(w.state.format());
        w.log.into_iter().for_each(|command| _ = replica.apply(command));
        assert_eq!(replica, w.state, "seed {seed}");
    }
}
