//! Which heartbeats are answered, held, written or refused.

use rsc_core::{HeartbeatAction, Op, Rejection};
use rsc_protocol::http::{Heartbeat, HeartbeatStatus, OwnedShard};
use rsc_protocol::{ShardIndex, Version, limits};

use crate::world::*;

#[test]
fn a_heartbeat_that_changes_nothing_writes_nothing() {
    let mut w = World::new(4);
    let (mut a, mut b) = (w.join(Member::guarded("a")), w.join(Member::v1("b")));
    w.converge(&mut [&mut a, &mut b]);
    let entries = w.log.len();
    w.pass_with(120, &mut [&mut a, &mut b]);
    assert_eq!((w.log.len(), w.members().len()), (entries, 2));
}

#[test]
fn a_heartbeat_is_held_until_its_own_assignment_changes() {
    let mut w = World::new(1);
    let mut a = w.join(Member::guarded("a"));
    let b = w.join(Member::guarded("b"));
    let mut held = w.hold(&b);
    let mut c = w.join(Member::guarded("c"));
    w.leave(&mut c);
    assert_eq!(
        w.drive(&mut held),
        HeartbeatAction::Hold { until: w.now + secs(5.0) },
        "a third of the lease"
    );

    w.leave(&mut a);
    let HeartbeatAction::Reply(Ok(reply)) = w.drive(&mut held) else { panic!("still held") };
    assert_eq!(reply.assignment.grants.len(), 1);
}

#[test]
fn a_hold_ends_by_itself() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    let mut held = w.hold(&a);
    w.pass(5.0);
    assert!(
        matches!(w.drive(&mut held), HeartbeatAction::Reply(Ok(reply)) if reply.assignment.grants.len() == 1)
    );
}

#[test]
fn long_holds_end_together_and_never_late() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    let mut ends = std::collections::BTreeSet::new();
    for _ in 0..100 {
        w.pass(0.001);
        let mut end_of = |hold_ms| {
            let mut call = w.call(&Heartbeat { hold_ms: Some(hold_ms), ..a.heartbeat() });
            let HeartbeatAction::Hold { until } = w.drive(&mut call) else { panic!("not held") };
            until
        };
        let (short, long) = (end_of(2000), end_of(3000));
        assert_eq!(short, w.now + secs(2.0));
        assert!((secs(2.97)..=secs(3.0)).contains(&(long - w.now)), "{long:?} at {:?}", w.now);
        ends.insert(long);
    }
    assert!(ends.len() <= 5, "{ends:?}");
}

#[test]
fn a_member_that_missed_a_reply_is_not_held() {
    let mut w = World::new(2);
    let a = w.join(Member::guarded("a"));
    w.join(Member::guarded("b"));
    let mut call = w.call(&Heartbeat { hold_ms: Some(5000), ..a.heartbeat() });
    assert!(
        matches!(w.drive(&mut call), HeartbeatAction::Reply(Ok(reply)) if reply.assignment.revoking_grants.len() == 1)
    );
}

#[test]
fn bad_news_waits_for_current_state() {
    let mut w = World::new(1);
    let (stale, no_group) = (w.state.clone(), World::empty().state);
    let a = w.join(Member::guarded("a"));
    for old in [stale, no_group] {
        let mut call = w.call(&a.heartbeat());
        assert_eq!(w.leader.handle_heartbeat(&old, &mut call, w.now), HeartbeatAction::ConfirmLeadership);
        assert!(
            matches!(w.drive(&mut call), HeartbeatAction::Reply(Ok(reply)) if reply.status == HeartbeatStatus::Ok)
        );
    }
}

#[test]
fn an_epoch_or_a_version_that_was_never_given_out_is_fenced() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    let before = w.state.clone();
    for body in [
        Heartbeat { member_epoch: a.epoch + 1, ..a.heartbeat() },
        Heartbeat { metadata_version: Version(999), owned_shards: vec![], ..a.heartbeat() },
    ] {
        assert_eq!(w.send(&body).status, HeartbeatStatus::FencedMemberEpoch);
    }
    assert_eq!(w.state, before);
}

#[test]
fn of_two_processes_with_one_id_the_older_is_out_for_good() {
    let mut w = World::new(1);
    let first_join = Member::of_process("a", "old").heartbeat();
    let mut old = w.join(Member::of_process("a", "old"));
    let mut new = w.join(Member::of_process("a", "new"));
    assert!(w.redis.shard(0).fences(&old.grants[&0]));

    let grants = new.grants.clone();
    assert_eq!(w.send(&old.heartbeat()).status, HeartbeatStatus::Superseded);
    assert_eq!(w.send(&first_join).status, HeartbeatStatus::Superseded);
    let informed_join = Heartbeat { metadata_version: new.seen_version, ..first_join };
    assert_eq!(w.send(&informed_join).status, HeartbeatStatus::Superseded);
    w.leave(&mut old);
    w.heartbeat(&mut new);
    assert_eq!((new.reads(), &new.grants), (vec![0], &grants));
}

#[test]
fn a_late_join_of_a_dead_process_leaves_the_live_one_alone() {
    let mut w = World::new(1);
    w.join(Member::of_process("a", "first"));
    let mut dead = Member::of_process("a", "dead");
    let blind_join = dead.heartbeat();
    assert_eq!(w.heartbeat(&mut dead).status, HeartbeatStatus::UnknownMemberId);
    let mut live = w.join(Member::of_process("a", "live"));

    let entries = w.log.len();
    for late in [blind_join, dead.heartbeat()] {
        assert_eq!(w.send(&late).status, HeartbeatStatus::UnknownMemberId);
    }
    assert_eq!(
        (w.heartbeat(&mut live).status, live.reads(), w.log.len()),
        (HeartbeatStatus::Ok, vec![0], entries)
    );
}

#[test]
fn a_process_that_expired_cannot_displace_its_replacement() {
    let mut w = World::new(1);
    let mut old = w.join(Member::of_process("a", "old"));
    w.pass(16.0);
    assert_eq!(w.heartbeat(&mut old).status, HeartbeatStatus::UnknownMemberId);
    w.join(Member::of_process("a", "new"));
    assert_eq!(w.heartbeat(&mut old).status, HeartbeatStatus::Superseded);
}

#[test]
fn a_late_leave_does_not_remove_the_next_run_in_the_same_process() {
    let mut w = World::new(1);
    let mut first = w.join(Member::guarded("a"));
    w.leave(&mut first);
    w.join(Member::guarded("a"));
    w.leave(&mut first);
    assert_eq!(w.members(), ["a"]);
}

#[test]
fn a_member_of_a_deleted_group_cannot_join_its_namesake() {
    let mut w = World::new(1);
    let mut a = Member::guarded("a");
    a.template.group_incarnation = Some(w.group().incarnation);
    let a = w.join(a);
    let mut held = w.hold(&a);
    w.run(Op::DeleteGroup { stream: orders(), group: billing(), force: true }).unwrap();
    assert!(matches!(w.drive(&mut held), HeartbeatAction::Reply(Err(Rejection::UnknownGroup(..)))));

    w.run(create_group("billing", &shards(1))).unwrap();
    let mut join = w.call(&Heartbeat { member_epoch: 0, ..a.heartbeat() });
    assert!(matches!(w.drive(&mut join), HeartbeatAction::Reply(Err(Rejection::Recreated(..)))));
}

#[test]
fn a_bad_heartbeat_is_refused_with_its_cause() {
    let mut w = World::new(1);
    let good = Member::guarded("a").heartbeat();
    let far =
        OwnedShard { shard_index: ShardIndex(limits::SHARDS), grant_epoch: None, finished: None, keys: None };
    let before = w.state.clone();
    for (body, cause) in [
        (Heartbeat { protocol_version: 3, ..good.clone() }, "protocolVersion is 3"),
        (Heartbeat { member_epoch: -2, ..good.clone() }, "memberEpoch is -2"),
        (Heartbeat { member_id: "b".into(), ..good.clone() }, "as in the path"),
        (Heartbeat { instance_id: Some("x".repeat(256)), ..good.clone() }, "instanceId has 256 bytes"),
        (Heartbeat { owned_shards: vec![far], ..good.clone() }, "shardIndex is 4096"),
    ] {
        let mut call = rsc_core::PendingHeartbeat::new(orders(), billing(), "a".parse().unwrap(), &body);
        let HeartbeatAction::Reply(Ok(reply)) = w.drive(&mut call) else { panic!("no reply to {body:?}") };
        assert_ne!(reply.status, HeartbeatStatus::Ok);
        assert!(reply.message.as_ref().unwrap().contains(cause), "{reply:?}");
    }
    assert_eq!(w.state, before);
}

#[test]
fn a_group_fills_to_its_limit_and_each_join_disturbs_only_those_it_takes_from() {
    let World { mut state, mut leader, now, .. } = World::new(1024);
    for n in 0..=limits::MEMBERS {
        let body = Member::guarded(&format!("m{n}")).heartbeat();
        let mut call =
            rsc_core::PendingHeartbeat::new(orders(), billing(), body.member_id.parse().unwrap(), &body);
        let HeartbeatAction::Propose(op) = leader.handle_heartbeat(&state, &mut call, now) else {
            let HeartbeatAction::Reply(Ok(reply)) = leader.handle_heartbeat(&state, &mut call, now) else {
                panic!("no reply")
            };
            assert_eq!((n, reply.status), (limits::MEMBERS, HeartbeatStatus::InvalidRequest));
            return assert_eq!(state.invariant_violations(), [""; 0]);
        };
        let (_, changes) = state.apply(rsc_core::Command { at_ms: 0, request_id: None, op });
        assert!(changes.members.len() <= 1 + 1024 / (n + 1), "join {n}");
    }
    panic!("the limit was not enforced");
}
