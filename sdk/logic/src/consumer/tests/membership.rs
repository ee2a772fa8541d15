//! One member against scripted and random heartbeat replies.

use std::collections::BTreeSet;
use std::time::Duration;

use rsc_protocol::http::{Assignment, ErrorCode, Heartbeat, HeartbeatReply, HeartbeatStatus, ShardGrant};
use rsc_protocol::{Generation, GrantEpoch, Incarnation, ShardIndex, ShardKey, Version};

use super::support::ms;
use crate::consumer::{GrantId, MemberConfig, MemberEvent, Membership, StopReason};

/// A shard and a grant epoch.
type Pair = (u32, u64);

fn id((shard, epoch): Pair) -> GrantId {
    GrantId { slice: rsc_protocol::Slice::whole(ShardIndex(shard)), epoch: GrantEpoch(epoch) }
}

fn owned(heartbeat: &Heartbeat) -> Vec<Pair> {
    heartbeat.owned_shards.iter().map(|owned| (owned.shard_index.0, owned.grant_epoch.unwrap().0)).collect()
}

fn reply(heartbeat: &Heartbeat, version: u64, grants: &[Pair], revoking: &[Pair]) -> HeartbeatReply {
    let list = |pairs: &[Pair]| {
        let grant = |&(shard, epoch): &Pair| ShardGrant {
            shard_index: ShardIndex(shard),
            stream_key: ShardKey::plain(&"s".parse().unwrap(), ShardIndex(shard)),
            generation: Generation(1),
            grant_epoch: GrantEpoch(epoch),
            keys: None,
        };
        pairs.iter().map(grant).collect()
    };
    HeartbeatReply {
        response_to: heartbeat.request_id.clone(),
        status: HeartbeatStatus::Ok,
        member_id: "a".parse().unwrap(),
        member_epoch: 3,
        heartbeat_interval_ms: 3000,
        rebalance_timeout_ms: 60_000,
        group_epoch: 3,
        assignment_epoch: 3,
        metadata_version: Version(version),
        assignment: Assignment {
            grants: list(grants),
            revoking_grants: list(revoking),
            ..Assignment::default()
        },
        stream_incarnation: Incarnation(1),
        group_incarnation: Incarnation(2),
        member_lease_ms: 6000,
        message: None,
    }
}

struct Rig {
    member: Membership,
    now: Duration,
    /// The heartbeat in flight.
    held: Heartbeat,
}

impl Rig {
    fn joining() -> Self {
        let config = MemberConfig {
            group: "g".parse().unwrap(),
            member: "a".parse().unwrap(),
            instance: "run".into(),
            guarded: true,
            static_member: false,
            shutdown_timeout: ms(8000),
        };
        let mut rig = Self { member: Membership::new(config, 1), now: ms(1000), held: Heartbeat::default() };
        rig.heartbeat();
        rig
    }

    /// A member that reads shards 0 and 1 under epoch 10, with a heartbeat held.
    fn reading() -> Self {
        let mut rig = Self::joining();
        assert_eq!(rig.answer(10, &[(0, 10), (1, 10)], &[]), ["start 0@10", "start 1@10"]);
        rig.heartbeat();
        rig
    }

    #[track_caller]
    fn heartbeat(&mut self) -> &Heartbeat {
        self.held = self.member.poll_heartbeat(self.now).expect("a heartbeat").body;
        &self.held
    }

    fn events(&mut self) -> Vec<String> {
        let tell = |event| match event {
            MemberEvent::Start(id, _) => format!("start {}@{}", id.slice, id.epoch),
            MemberEvent::Revoke(id) => format!("revoke {}@{}", id.slice, id.epoch),
            MemberEvent::Lost(id) => format!("lost {}@{}", id.slice, id.epoch),
            MemberEvent::Stopped(outcome) => format!("{outcome:?}"),
        };
        std::iter::from_fn(|| self.member.poll_event(self.now)).map(tell).collect()
    }

    fn answer(&mut self, version: u64, grants: &[Pair], revoking: &[Pair]) -> Vec<String> {
        self.member.on_reply(self.now, reply(&self.held, version, grants, revoking));
        self.events()
    }

    fn refuse(&mut self, status: HeartbeatStatus) -> Vec<String> {
        self.member.on_reply(self.now, HeartbeatReply { status, ..reply(&self.held, 20, &[], &[]) });
        self.events()
    }

    fn fail(&mut self, code: Option<ErrorCode>) -> Vec<String> {
        self.member.on_failure(self.now, &self.held.request_id, code);
        self.events()
    }

    fn end(&mut self, grant: Pair) -> Vec<String> {
        self.member.ended(self.now, id(grant));
        self.events()
    }

    fn sleep(&mut self) -> Duration {
        let pause = self.member.wake_at().unwrap().saturating_sub(self.now);
        self.now += pause;
        pause
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_member_joins_and_then_keeps_one_heartbeat_held() {
    let join = Rig::joining().held;
    assert_eq!((join.protocol_version, join.member_epoch, join.guarded), (2, 0, Some(true)));
    let Rig { held, member, .. } = Rig::reading();
    assert_eq!((held.member_epoch, held.metadata_version, held.hold_ms), (3, Version(10), Some(2000)));
    assert_eq!((held.group_incarnation, &held.instance_id), (Some(Incarnation(2)), &join.instance_id));
    assert_eq!((owned(&held), member.wake_at()), (vec![(0, 10), (1, 10)], None));
}

#[test]
fn a_revoked_grant_is_owned_until_it_has_ended_and_that_is_told_at_once() {
    let mut rig = Rig::reading();
    assert_eq!(rig.answer(11, &[(0, 10)], &[(1, 10)]), ["revoke 1@10"]);
    assert_eq!(owned(rig.heartbeat()), [(0, 10), (1, 10)]);
    rig.end((1, 10));
    assert_eq!((owned(rig.heartbeat()), rig.held.metadata_version), (vec![(0, 10)], Version(11)));
}

#[test]
fn a_burst_of_changes_shares_a_heartbeat_and_its_first_and_last_are_told_at_once() {
    const GRANTS: [Pair; 3] = [(0, 10), (1, 10), (2, 10)];
    let finished =
        |heartbeat: &Heartbeat| heartbeat.owned_shards.iter().filter(|it| it.finished == Some(true)).count();
    let mut rig = Rig::joining();
    rig.answer(10, &GRANTS, &[]);
    rig.heartbeat();
    rig.member.finished(id(GRANTS[0]));
    assert_eq!(finished(rig.heartbeat()), 1);
    rig.member.finished(id(GRANTS[1]));
    assert!((rig.now + ms(1)..=rig.now + ms(5)).contains(&rig.member.wake_at().unwrap()));
    rig.member.finished(id(GRANTS[2]));
    assert_eq!(finished(rig.heartbeat()), 3);

    rig.answer(11, &[], &GRANTS);
    rig.heartbeat();
    rig.end(GRANTS[0]);
    rig.end(GRANTS[1]);
    assert!(rig.member.poll_heartbeat(rig.now).is_none());
    rig.end(GRANTS[2]);
    assert_eq!(owned(rig.heartbeat()), []);
}

#[test]
fn changes_that_keep_coming_leave_each_heartbeat_time_to_arrive() {
    let (mut rig, mut sent) = (Rig::reading(), 0);
    for _ in 0..1000 {
        rig.member.finished(id((0, 10)));
        rig.now += ms(1);
        sent += usize::from(rig.member.poll_heartbeat(rig.now).is_some());
    }
    assert!((10..20).contains(&sent), "{sent}");
}

#[test]
fn a_revoked_grant_that_never_started_is_left_out() {
    let mut rig = Rig::reading();
    assert_eq!(rig.answer(12, &[(0, 10), (1, 10)], &[(2, 11)]), NOTHING);
    assert_eq!(owned(rig.heartbeat()), [(0, 10), (1, 10)]);
}

#[test]
fn a_new_grant_of_a_shard_starts_only_after_the_lost_one_has_ended() {
    let mut rig = Rig::reading();
    assert_eq!(rig.answer(12, &[(0, 10), (1, 12)], &[]), ["lost 1@10"]);
    assert_eq!(owned(rig.heartbeat()), [(0, 10), (1, 12)]);
    assert_eq!(rig.end((1, 10)), ["start 1@12"]);
}

#[test]
fn an_older_reply_and_the_reply_to_an_abandoned_heartbeat_change_nothing() {
    let mut rig = Rig::reading();
    assert_eq!(rig.answer(9, &[], &[]), NOTHING);
    rig.sleep();
    let abandoned = rig.heartbeat().clone();
    rig.member.finished(id((0, 10)));
    rig.heartbeat();
    let status = HeartbeatStatus::FencedMemberEpoch;
    rig.member.on_reply(rig.now, HeartbeatReply { status, ..reply(&abandoned, 20, &[], &[]) });
    assert_eq!((rig.events(), rig.member.wake_at()), (vec![], None));
}

#[test]
fn a_fenced_or_unknown_member_loses_everything_and_joins_again() {
    for status in [HeartbeatStatus::FencedMemberEpoch, HeartbeatStatus::UnknownMemberId] {
        let mut rig = Rig::reading();
        assert_eq!(rig.refuse(status), ["lost 0@10", "lost 1@10"]);
        rig.sleep();
        let join = rig.heartbeat();
        assert_eq!((join.member_epoch, join.metadata_version, owned(join)), (0, Version(20), vec![]));
    }
}

#[test]
fn a_refused_join_is_repeated_at_once_only_if_it_has_a_newer_version_to_echo() {
    let mut rig = Rig::joining();
    rig.refuse(HeartbeatStatus::UnknownMemberId);
    assert_eq!((rig.heartbeat().member_epoch, rig.held.metadata_version), (0, Version(20)));
    rig.refuse(HeartbeatStatus::UnknownMemberId);
    assert!(rig.sleep() > Duration::ZERO);
}

#[test]
fn a_final_error_loses_everything_and_stops_without_leaving() {
    type Cause = fn(&mut Rig) -> Vec<String>;
    let causes: [(Cause, StopReason); 5] = [
        (|rig| rig.refuse(HeartbeatStatus::Superseded), StopReason::Superseded),
        (
            |rig| rig.refuse(HeartbeatStatus::UnsupportedProtocol),
            StopReason::Rejected("UnsupportedProtocol".into()),
        ),
        (|rig| rig.fail(Some(ErrorCode::GroupNotFound)), StopReason::Refused(ErrorCode::GroupNotFound)),
        (|rig| rig.fail(Some(ErrorCode::Recreated)), StopReason::Refused(ErrorCode::Recreated)),
        (|rig| rig.fail(Some(ErrorCode::Unauthorized)), StopReason::Refused(ErrorCode::Unauthorized)),
    ];
    for (cause, outcome) in causes {
        let mut rig = Rig::reading();
        assert_eq!(cause(&mut rig), ["lost 0@10", "lost 1@10"]);
        assert_eq!(rig.member.poll_heartbeat(rig.now + ms(5000)), None);
        rig.end((0, 10));
        assert_eq!(rig.end((1, 10)), [format!("{outcome:?}")]);
    }
}

#[test]
fn without_a_coordinator_it_keeps_its_shards_and_retries_fast_but_not_hot() {
    let mut rig = Rig::reading();
    for attempt in 0..1000 {
        assert_eq!(rig.fail([None, Some(ErrorCode::QuorumUnavailable)][attempt % 2]), NOTHING);
        assert!((ms(5)..ms(500)).contains(&rig.sleep()));
        assert_eq!(owned(rig.heartbeat()).len(), 2);
    }
}

#[test]
fn a_coordinator_that_holds_nothing_is_not_flooded() {
    let mut rig = Rig::reading();
    rig.answer(10, &[(0, 10), (1, 10)], &[]);
    assert_eq!(rig.sleep(), ms(100));
}

#[test]
fn a_grant_that_ends_without_a_revoke_never_restarts_and_its_successors_wait_longer_each_time() {
    let mut rig = Rig::reading();
    let mut last_pause = Duration::ZERO;
    for epoch in 10..16 {
        rig.end((1, epoch));
        assert_eq!(owned(rig.heartbeat()), [(0, 10)]);
        assert_eq!(rig.answer(epoch, &[(0, 10), (1, epoch)], &[]), NOTHING);
        rig.member.finished(id((0, 10)));
        rig.now += ms(5);
        assert_eq!(owned(rig.heartbeat()), [(0, 10)]);
        assert_eq!(rig.answer(epoch + 1, &[(0, 10), (1, epoch + 1)], &[]), NOTHING);
        rig.heartbeat();
        let pause = rig.sleep();
        assert!(std::mem::replace(&mut last_pause, pause) < pause);
        assert_eq!(rig.events(), [format!("start 1@{}", epoch + 1)]);
    }
}

#[test]
fn closing_revokes_everything_starts_nothing_and_then_leaves() {
    let mut rig = Rig::reading();
    rig.member.close(rig.now);
    assert_eq!(rig.events(), ["revoke 0@10", "revoke 1@10"]);
    rig.end((0, 10));
    assert_eq!(rig.answer(11, &[(0, 10), (1, 10), (2, 11)], &[]), NOTHING);
    assert_eq!(owned(rig.heartbeat()), [(0, 10), (1, 10), (2, 11)]);
    rig.end((1, 10));
    assert_eq!((rig.heartbeat().member_epoch, owned(&rig.held)), (-1, vec![]));
    assert_eq!(rig.answer(12, &[], &[]), ["Closed"]);
}

#[test]
fn closing_ends_by_its_deadline_when_nothing_answers() {
    let mut rig = Rig::reading();
    rig.member.close(rig.now);
    rig.end((0, 10));
    assert_eq!((rig.sleep(), rig.events()), (ms(6000), vec!["lost 1@10".into()]));
    assert_eq!(rig.heartbeat().member_epoch, -1);
    assert_eq!((rig.sleep(), rig.events()), (ms(2000), vec!["Overdue([ShardIndex(1)])".into()]));
}

/// The coordinator here says anything at all. Whatever runs is owned or lost, and ends in time.
#[test]
fn whatever_the_replies_a_running_grant_is_owned_until_it_ends_or_is_lost() {
    for seed in 0..200 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::joining());
        let (mut running, mut lost, mut started) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut listed, mut closed_at, close_step) = ([None; 4], None, rng.u64(0..400));
        'history: for step in 1.. {
            rig.now += ms(rng.u64(0..100));
            match rng.u32(0..20) {
                _ if step > close_step && closed_at.is_none() => {
                    closed_at = Some(rig.now);
                    rig.member.close(rig.now);
                }
                0..3 => rig.member.on_failure(rig.now, &rig.held.request_id, None),
                3..8 => {
                    if let Some(grant) = rng.choice(running.clone()) {
                        running.remove(&grant);
                        rig.member.ended(rig.now, grant);
                    }
                }
                8..12 => listed[rng.usize(..4)] = rng.bool().then_some(step),
                roll => {
                    let pairs = (0..).zip(listed).filter_map(|(shard, epoch)| Some((shard, epoch?)));
                    let (revoking, grants): (Vec<_>, Vec<_>) =
                        pairs.partition(|(_, epoch)| step - epoch > 20);
                    let mut reply = reply(&rig.held, step, &grants, &revoking);
                    if roll == 12 {
                        (reply.status, listed) = (HeartbeatStatus::FencedMemberEpoch, [None; 4]);
                    }
                    rig.member.on_reply(rig.now, reply);
                }
            }
            while let Some(event) = rig.member.poll_event(rig.now) {
                match event {
                    MemberEvent::Start(grant, _) => {
                        assert!(
                            running.iter().all(|other: &GrantId| !other.slice.overlaps(grant.slice)),
                            "seed {seed}"
                        );
                        assert!(
                            closed_at.is_none() && started.insert(grant) && running.insert(grant),
                            "seed {seed}"
                        );
                    }
                    MemberEvent::Revoke(grant) => assert!(running.contains(&grant), "seed {seed}"),
                    MemberEvent::Lost(grant) => {
                        assert!(running.contains(&grant) && lost.insert(grant), "seed {seed}")
                    }
                    MemberEvent::Stopped(_) => break 'history,
                }
            }
            assert!(closed_at.is_none_or(|at| rig.now < at + ms(8000)), "seed {seed}");
            if let Some(heartbeat) = rig.member.poll_heartbeat(rig.now) {
                let named: BTreeSet<_> = owned(&heartbeat.body).into_iter().map(id).collect();
                assert!(running.difference(&lost).all(|grant| named.contains(grant)), "seed {seed}");
                rig.held = heartbeat.body;
            }
        }
    }
}
