//! A group's order and timings: who may join, and how they change while it runs.

use rsc_core::{Action, Event, FORMAT, FenceCause, Finding, Op, Rejection};
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::{
    Create, HeartbeatStatus, Obstacle, ObstacleKind, SliceLoad, StuckRecord, UpdateGroup,
};

use crate::workers::*;
use crate::world::*;

impl World {
    /// Why a member of a released SDK cannot join. One that can leaves again.
    pub(crate) fn old_refusal(&mut self) -> Option<String> {
        let mut member = Member::guarded(&format!("old{}", self.log.len()));
        let reply = self.heartbeat(&mut member);
        assert_eq!(self.group().may_have_slices, reply.status != HeartbeatStatus::Ok);
        if reply.status == HeartbeatStatus::Ok {
            self.leave(&mut member);
        }
        reply.message
    }

    fn obstacles(&mut self) -> Vec<(ObstacleKind, String)> {
        self.status().obstacles.into_iter().map(|Obstacle { kind, message, .. }| (kind, message)).collect()
    }
}

/// Two workers that have claimed half a shard each. The first has read the shard's three records.
fn halves() -> (World, Vec<Worker>) {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(2);
    w.apply(w.assignment(&[("0/8000-ffff", "m01")])).unwrap();
    w.rebalance(&mut workers);
    w.redis.shard(0).read(&workers[1].grants[&slice("0/8000-ffff")]).unwrap();
    w.redis.shard(0).write(3);
    w.redis.shard(0).read(&workers[0].grants[&slice("0/0000-7fff")]).unwrap();
    (w, workers)
}

#[test]
fn a_group_ordered_by_key_refuses_old_members_with_the_reason() {
    let mut w = World::ordered_by(Key, 2);
    let reply = w.heartbeat(&mut Member::v1("v1"));
    assert_eq!(reply.status, HeartbeatStatus::UnsupportedProtocol);
    assert!(reply.message.unwrap().contains("a member that reads Redis itself"));
    let refusal = w.old_refusal().unwrap();
    assert!(
        refusal.contains("earlier release") && refusal.contains("update orders billing --order shard"),
        "{refusal}"
    );
    assert_eq!((w.members().len(), w.group().order), (0, Key));
}

#[test]
fn whichever_comes_second_of_an_old_join_and_the_order_key_is_refused() {
    let mut w = World::ordered_by(Shard, 2);
    w.hire(1);
    let mut old = [w.join(Member::v1("a")), w.join(Member::guarded("b"))];
    assert_eq!(
        w.run(set_order(Key)),
        Err(Rejection::HasOldMembers(orders(), billing(), r#""a", "b""#.into()))
    );
    old.iter_mut().for_each(|member| w.leave(member));

    let mut call = w.call(&Member::guarded("c").heartbeat());
    let rsc_core::HeartbeatAction::Propose(join) = w.leader.handle_heartbeat(&w.state, &mut call, w.now)
    else {
        panic!("no join")
    };
    w.run(set_order(Key)).unwrap();
    w.apply(join).unwrap();
    assert_eq!(w.members(), ["m00"]);
}

#[test]
fn a_change_of_order_revokes_the_grants_and_a_repeat_changes_nothing() {
    let mut w = World::ordered_by(Shard, 1);
    let mut workers = w.hire(1);
    for (order, keys) in [(Key, Some(Default::default())), (Shard, None)] {
        let before = workers[0].grants[&slice("0")].grant_epoch;
        w.run(set_order(order)).unwrap();
        w.report(&mut workers[0]);
        assert_eq!((workers[0].grants.len(), workers[0].revoking.len()), (0, 1));
        w.rebalance(&mut workers);
        let grant = &workers[0].grants[&slice("0")];
        assert!(grant.keys == keys && grant.grant_epoch > before, "{grant:?}");
        let version = w.state.version();
        w.apply(set_order(order)).unwrap();
        assert_eq!(w.state.version(), version);
    }
}

#[test]
fn after_a_change_back_old_members_wait_until_the_slices_have_met() {
    let (mut w, mut workers) = halves();
    let late = workers[1].grants[&slice("0/8000-ffff")].clone();
    w.run(set_order(Shard)).unwrap();
    w.pass(5.0);
    assert!(w.old_refusal().unwrap().contains("still has slices or held keys"));
    w.work(5, &mut workers);
    assert_eq!((workers[0].reads(), workers[1].reads()), (vec!["0".to_owned()], vec![]));
    assert!(w.redis.shard(0).fences(&late) && w.old_refusal().is_some());

    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    w.work(3, &mut workers);
    assert_eq!(w.old_refusal(), None);
}

#[test]
fn a_grant_that_never_claimed_is_fenced_before_old_members_are_admitted() {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(1);
    let unclaimed = workers[0].grants[&slice("0")].clone();
    w.pass(5.0);
    w.run(set_order(Shard)).unwrap();
    w.pass(5.0);
    assert!(w.old_refusal().is_some());
    w.hang("orders:0");
    w.dismiss(workers.remove(0));
    // Long enough for the sync to time out, so that the leader looks at its old view again.
    w.pass(15.0);
    assert!(w.old_refusal().is_some());
    w.resume();
    w.pass(2.0);
    assert!(w.old_refusal().is_none() && w.redis.shard(0).fences(&unclaimed));
}

#[test]
fn a_shard_that_was_removed_before_the_change_back_returns_without_slices() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(1);
    w.run(scale(1)).unwrap();
    w.work(3, &mut workers);
    w.redis.shard(1).write(1);
    w.work(3, &mut workers);
    w.redis.shard(1).read(&workers[0].grants[&slice("1")]).unwrap();
    w.work(70, &mut workers);
    assert_eq!(w.redis.shards().count(), 1);
    w.run(set_order(Shard)).unwrap();
    w.work(5, &mut workers);
    assert_eq!(w.old_refusal(), None);

    w.run(scale(2)).unwrap();
    assert_eq!(w.redis.shard(1).view().groups[0].slices, []);
    assert!(!w.events.iter().any(|event| matches!(event, Event::SlicesFound { .. })));
}

#[test]
fn a_finding_from_an_earlier_time_of_draining_does_nothing() {
    let mut w = World::ordered_by(Key, 1);
    w.delay = Box::new(|it| matches!(it, Action::Propose(Op::Found { finding: Finding::Slices(_), .. })));
    w.run(set_order(Shard)).unwrap();
    let stale = w.delayed.remove(0);
    w.run(set_order(Key)).unwrap();
    w.run(set_order(Shard)).unwrap();
    w.perform(stale);
    assert!(w.group().may_have_slices);
    w.resume();
    assert!(!w.group().may_have_slices);
}

#[test]
fn slices_that_come_back_with_an_earlier_redis_fence_the_old_members() {
    let (mut w, mut workers) = halves();
    let replica = w.redis.shard(0).clone();
    w.run(set_order(Shard)).unwrap();
    w.rebalance(&mut workers);
    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    w.work(3, &mut workers);
    w.join(Member::guarded("old"));
    *w.redis.shard(0) = replica;
    w.work(5, &mut workers);
    let fenced =
        Event::Fenced { group: billing(), member: "old".parse().unwrap(), cause: FenceCause::Slices };
    assert!(w.events.contains(&fenced) && w.events.contains(&Event::SlicesFound { group: billing() }));
    assert!(w.old_refusal().is_some());
    assert_eq!(workers[0].reads(), ["0"]);
}

#[test]
fn the_order_key_waits_for_format_3_and_members_from_before_need_not_join_again() {
    let mut w = World::with(&Create { min_replicas: Some(0), ..shards(2) });
    let mut workers = w.hire(1);
    for op in [set_order(Key), create_group("audit", &Create { order: Some(Key), ..Create::default() })] {
        assert!(w.apply(op).unwrap_err().to_string().contains("format 3"));
    }
    let stored = rsc_core::stored::released::State::of(&w.state).unwrap().0;
    assert_eq!(stored.upgrade(None).unwrap(), w.state);
    w.state.switch(FORMAT);
    assert!(matches!(w.run(set_order(Key)), Err(Rejection::HasOldMembers(..))));
    w.report(&mut workers[0]);
    w.run(set_order(Key)).unwrap();
}

#[test]
fn a_new_lease_reaches_the_members_and_their_timers() {
    let update = |member_lease_ms, rebalance_timeout_ms| {
        Op::update_group(
            orders(),
            billing(),
            &UpdateGroup { order: None, member_lease_ms, rebalance_timeout_ms },
        )
    };
    assert!(update(None, None).unwrap_err().to_string().contains("names no setting"));
    assert!(update(Some(1), None).unwrap_err().to_string().contains("memberLeaseMs"));
    assert!(update(None, Some(0)).unwrap_err().to_string().contains("rebalanceTimeoutMs"));

    let mut w = World::ordered_by(Shard, 2);
    let mut a = w.join(Member::guarded("a"));
    let mut held = w.hold(&a);
    w.run(update(Some(3000), Some(7000)).unwrap()).unwrap();
    let rsc_core::HeartbeatAction::Reply(Ok(reply)) = w.drive(&mut held) else { panic!("still held") };
    assert_eq!(
        (reply.member_lease_ms, reply.rebalance_timeout_ms, reply.assignment.grants.len()),
        (3000, 7000, 2)
    );
    w.heartbeat(&mut a);
    w.pass(3.1);
    assert_eq!(w.members().len(), 0);
}

#[test]
fn status_says_when_the_order_key_would_put_idle_members_to_work() {
    let mut w = World::ordered_by(Shard, 1);
    let mut workers = w.hire(1);
    workers[0].usual_load = Some(backlog(60_000, 0x8000));
    w.rebalance(&mut workers);
    assert_eq!(w.obstacles(), []);
    workers.push(Worker::new("spare"));
    w.rebalance(&mut workers);
    let [(ObstacleKind::IdleMembers, message)] = &w.obstacles()[..] else { panic!("{:?}", w.obstacles()) };
    assert!(
        message.contains("shard 0") && message.contains("`rscctl group update orders billing --order key`")
    );
    workers[0].usual_load = Some(SliceLoad { split_at: None, ..backlog(60_000, 0) });
    w.rebalance(&mut workers);
    assert_eq!((w.obstacles(), w.plans()), (vec![], 0));
}

#[test]
fn status_tells_a_stuck_record_from_a_delayed_one_and_from_full_held_keys() {
    let obstacle = |order, records, held_keys_full, retry_in_ms| {
        let mut w = World::ordered_by(order, 1);
        let record_id = w.redis.shard(0).write(1);
        (1..records).for_each(|_| _ = w.redis.shard(0).write(1));
        let mut workers = w.hire(1);
        let error = Some("the group's held keys are full, says the handler".into());
        workers[0].stuck = Some(StuckRecord {
            record_id,
            key: None,
            attempts: 2,
            for_ms: 9000,
            error,
            retry_in_ms,
            held_keys_full,
            output_blocked: false,
        });
        w.rebalance(&mut workers);
        let [(kind, message)] = w.obstacles().try_into().unwrap();
        (kind, message.contains("--order key"))
    };
    assert_eq!(obstacle(Shard, 1, false, None), (ObstacleKind::StuckRecord, false));
    assert_eq!(obstacle(Shard, 3, false, None), (ObstacleKind::StuckRecord, true));
    assert_eq!(obstacle(Shard, 3, false, Some(5000)), (ObstacleKind::DelayedRecord, true));
    assert_eq!(obstacle(Key, 3, false, None), (ObstacleKind::StuckRecord, false));
    assert_eq!(obstacle(Key, 3, true, Some(5000)), (ObstacleKind::HeldKeysFull, false));
}

#[test]
fn a_held_record_is_an_obstacle_only_while_its_handler_hangs() {
    let obstacles = |is_held: bool, error: Option<&str>| {
        let mut w = World::ordered_by(Key, 1);
        let mut workers = w.hire(1);
        let record_id = w.redis.shard(0).write(1);
        w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
        assert!(!is_held || w.hold_record(Some("k")).is_some());
        workers[0].stuck = Some(StuckRecord {
            record_id,
            key: None,
            attempts: 2,
            for_ms: 9000,
            error: error.map(String::from),
            retry_in_ms: None,
            held_keys_full: false,
            output_blocked: false,
        });
        w.rebalance(&mut workers);
        w.obstacles()
    };
    let [(kind, message)] = obstacles(true, None).try_into().unwrap();
    assert!(kind == ObstacleKind::StuckRecord && message.contains("has not returned"), "{message}");
    assert_eq!((obstacles(true, Some("down")), obstacles(false, None)), (vec![], vec![]));
}

#[test]
fn status_says_when_redriven_records_wait_where_old_members_do_not_look() {
    let mut w = World::ordered_by(Shard, 1);
    let mut workers = w.hire(1);
    w.hold_record(Some("k")).unwrap();
    w.rebalance(&mut workers);
    assert_eq!(w.obstacles(), []);
    assert_eq!(w.heartbeat(&mut Member::guarded("old")).status, HeartbeatStatus::Ok);
    let [(kind, message)] = w.obstacles().try_into().unwrap();
    assert_eq!(kind, ObstacleKind::StuckRecord);
    assert!(message.starts_with("redriven records wait beside shard 0"), "{message}");
}

#[test]
fn status_shows_each_slice_with_its_owner_position_and_load() {
    let (mut w, mut workers) = halves();
    let load = SliceLoad { busy_percent: 70, ..IDLE };
    workers[1].usual_load = Some(load);
    w.rebalance(&mut workers);
    let last = w.redis.shard(0).view().last;
    let shown = w.status().shards.remove(0).slices.into_iter();
    let shown = shown
        .map(|it| (it.keys.to_string(), it.owner.unwrap().to_string(), it.position == Some(last), it.load));
    assert_eq!(
        Vec::from_iter(shown),
        [
            ("0000-7fff".into(), "m00".into(), true, None),
            ("8000-ffff".into(), "m01".into(), false, Some(load))
        ]
    );
}
