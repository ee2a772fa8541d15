//! When a silent member is given up.

use rsc_core::{Action, Step};
use rsc_protocol::http::{Create, HeartbeatStatus};

use crate::world::*;

#[test]
fn a_is_frozen_past_its_lease_b_takes_over_and_a_wakes() {
    let mut w = World::new(1);
    let mut a = w.join(Member::guarded("a"));
    let mut b = w.join(Member::guarded("b"));
    w.steps.clear();
    w.pass_with(14, &mut [&mut b]);
    assert_eq!(b.reads(), [0; 0]);
    w.steps.clear();
    w.pass_with(1, &mut [&mut b]);
    assert_eq!(b.reads(), [0]);
    assert!(w.steps.iter().any(|step| matches!(step, Step::Sync { wait_for_replicas: true, .. })));
    assert!(w.redis.shard(0).fences(&a.grants[&0]));

    let before = a.seen_version;
    let reply = w.heartbeat(&mut a);
    assert!(reply.status == HeartbeatStatus::UnknownMemberId && reply.metadata_version > before);
    assert_eq!(w.heartbeat(&mut a).status, HeartbeatStatus::Ok);
}

#[test]
fn a_guarded_successor_does_not_wait_for_redis() {
    let mut w = World::new(1);
    w.join(Member::guarded("a"));
    let mut b = w.join(Member::guarded("b"));
    w.hang("orders:0");
    w.pass_with(15, &mut [&mut b]);
    assert_eq!(b.reads(), [0]);
}

#[test]
fn a_killed_process_loses_all_its_members_a_second_after_its_connections_close() {
    let mut w = World::new(4);
    let [mut m0, mut m1, mut b] =
        [("m0", "p"), ("m1", "p"), ("b", "q")].map(|(id, process)| w.join(Member::of_process(id, process)));
    w.converge(&mut [&mut m0, &mut m1, &mut b]);
    for held in [w.hold(&m0), w.hold(&m1)] {
        w.leader.closed(&held, w.now);
    }
    w.pass(0.9);
    assert_eq!(w.members().len(), 3);
    w.pass(0.1);
    assert_eq!(w.members(), ["b"]);
}

#[test]
fn a_proxy_restart_expires_nobody() {
    let mut w = World::new(4);
    let (mut a, mut b) = (w.join(Member::guarded("a")), w.join(Member::guarded("b")));
    w.converge(&mut [&mut a, &mut b]);
    for held in [w.hold(&a), w.hold(&b)] {
        w.leader.closed(&held, w.now);
        w.pass(0.02);
    }
    w.pass(0.5);
    w.heartbeat(&mut a);
    w.pass(10.0);
    assert_eq!(w.members(), ["a", "b"]);
}

#[test]
fn a_lone_process_outlasts_a_proxy_restart_and_a_dead_one_keeps_no_successor_waiting() {
    for returns in [true, false] {
        let mut w = World::new(2);
        let [mut m0, mut m1] = ["m0", "m1"].map(|id| w.join(Member::of_process(id, "p")));
        w.converge(&mut [&mut m0, &mut m1]);
        for held in [w.hold(&m0), w.hold(&m1)] {
            w.leader.closed(&held, w.now);
        }
        w.pass(5.0);
        assert_eq!(w.members(), ["m0", "m1"]);
        if returns {
            w.converge(&mut [&mut m0, &mut m1]);
        }
        w.join(Member::of_process("b", "q"));
        w.pass(0.1);
        assert_eq!(w.members(), if returns { &["b", "m0", "m1"][..] } else { &["b"] });
    }
}

#[test]
fn a_member_that_replaces_its_heartbeat_is_neither_dead_nor_a_sign_of_a_proxy_restart() {
    for close_comes_first in [true, false] {
        let mut w = World::new(4);
        let (mut a, mut b) = (w.join(Member::guarded("a")), w.join(Member::guarded("b")));
        w.converge(&mut [&mut a, &mut b]);
        let (swapped, killed) = (w.hold(&a), w.hold(&b));
        w.leader.closed(&killed, w.now);
        if close_comes_first {
            w.leader.closed(&swapped, w.now);
        }
        w.heartbeat(&mut a);
        w.leader.closed(&swapped, w.now);
        w.pass(2.0);
        assert_eq!(w.members(), ["a"]);
    }
}

#[test]
fn a_process_dies_with_two_heartbeats_held() {
    for order in [[0, 1], [1, 0]] {
        let mut w = World::new(1);
        let a = w.join(Member::guarded("a"));
        w.join(Member::guarded("b"));
        let held = [w.hold(&a), w.hold(&a)];
        order.into_iter().for_each(|at| w.leader.closed(&held[at], w.now));
        w.pass(2.0);
        assert_eq!(w.members(), ["b"], "{order:?}");
    }
}

#[test]
fn an_overtaken_heartbeat_closes_while_the_real_one_is_held() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    w.join(Member::guarded("b"));
    let (_real, overtaken) = (w.hold(&a), w.hold(&a));
    w.leader.closed(&overtaken, w.now);
    w.pass(3.0);
    assert_eq!(w.members(), ["a", "b"]);
}

#[test]
fn static_and_unguarded_members_keep_their_full_lease_after_a_close() {
    let mut unguarded = Member::guarded("a");
    unguarded.template.guarded = None;
    for member in [Member::static_member("a", "p"), unguarded] {
        let mut w = World::new(1);
        let a = w.join(member);
        w.join(Member::guarded("b"));
        let held = w.hold(&a);
        w.leader.closed(&held, w.now);
        w.pass(14.0);
        assert_eq!(w.members(), ["a", "b"]);
        w.pass(1.0);
        assert_eq!(w.members(), [""; 0]);
    }
}

#[test]
fn a_static_member_keeps_its_shards_across_a_restart() {
    let mut w = World::new(4);
    let (mut a, mut b) = (w.join(Member::static_member("a", "run-1")), w.join(Member::guarded("b")));
    w.converge(&mut [&mut a, &mut b]);
    let (had, others) = (a.grants.clone(), b.grants.clone());
    w.leave(&mut a);
    w.pass_with(10, &mut [&mut b]);
    let a = w.join(Member::static_member("a", "run-2"));
    w.heartbeat(&mut b);
    assert_eq!((a.reads(), b.grants), (had.keys().copied().collect(), others));
    assert!(a.grants.iter().all(|(shard, grant)| grant.grant_epoch > had[shard].grant_epoch));
}

#[test]
fn a_new_leader_gives_everyone_a_fresh_lease() {
    let mut w = World::new(1);
    w.join(Member::guarded("a"));
    w.pass(14.0);
    w.fail_over();
    w.pass(14.0);
    assert_eq!(w.members(), ["a"]);
    w.pass(1.0);
    assert_eq!(w.members(), [""; 0]);
}

#[test]
fn a_leader_that_was_frozen_expires_no_member() {
    let mut w = World::new(1);
    w.join(Member::guarded("a"));
    w.now += secs(60.0);
    w.pass(14.0);
    assert_eq!(w.members(), ["a"]);
}

#[test]
fn a_lost_expiry_is_proposed_again_and_a_late_one_spares_the_successor() {
    let mut w = World::new(1);
    w.join(Member::guarded("a"));
    w.delay = Box::new(|action| matches!(action, Action::Propose(_)));
    w.pass(15.5);
    let late = std::mem::take(&mut w.delayed);
    w.resume();
    assert_eq!((late.len(), w.members().len()), (1, 1));
    w.pass(1.0);
    assert_eq!(w.members(), [""; 0]);

    w.join(Member::guarded("a"));
    w.delayed = late;
    w.resume();
    assert_eq!(w.members(), ["a"]);
}

#[test]
fn a_short_lease_binds_only_protocol_2() {
    let mut w = World::with(&Create { member_lease_ms: Some(2000), ..shards(2) });
    let mut new = w.join(Member::guarded("new"));
    w.join(Member::v1("old"));
    assert_eq!(w.heartbeat(&mut new).heartbeat_interval_ms, 666);
    w.pass(2.0);
    assert_eq!(w.members(), ["old"]);
    w.pass(12.0);
    assert_eq!(w.members(), ["old"]);
}
