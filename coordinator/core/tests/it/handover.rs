//! Shards move between guarded members.

use rsc_core::{Event, FenceCause, Op, SeekTo};
use rsc_protocol::ShardIndex;
use rsc_protocol::http::{GroupState, HeartbeatStatus, Shard};

use crate::world::*;

/// A holds both shards and was told to give shard 1 to B.
fn mid_handover() -> (World, Member, Member) {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    let b = w.join(Member::guarded("b"));
    w.heartbeat(&mut a);
    assert_eq!((a.reads(), a.gives_up(), b.reads()), (vec![0], vec![1], vec![]));
    (w, a, b)
}

#[test]
fn a_shard_is_granted_only_after_its_owner_lets_go() {
    let (mut w, mut a, mut b) = mid_handover();
    let old = a.revoking[&1].grant_epoch;
    w.heartbeat(&mut a);
    assert_eq!(w.heartbeat(&mut b).assignment.pending_shards, [Shard { shard_index: ShardIndex(1) }]);
    assert_eq!((b.reads(), w.group().state), (vec![], GroupState::Reconciling));

    a.revoking.clear();
    w.heartbeat(&mut a);
    w.heartbeat(&mut b);
    assert_eq!((b.reads(), w.group().state), (vec![1], GroupState::Stable));
    assert!(b.grants[&1].grant_epoch > old);
}

#[test]
fn others_come_and_go_while_a_keeps_shard_0_and_redis_is_not_asked() {
    let mut w = World::new(4);
    let mut a = w.join(Member::guarded("a"));
    let grant = a.grants[&0].clone();
    w.steps.clear();
    for id in ["b", "c", "d"] {
        let mut other = w.join(Member::guarded(id));
        w.converge(&mut [&mut a, &mut other]);
        assert_eq!((a.reads(), other.reads()), (vec![0, 1], vec![2, 3]));
        w.leave(&mut other);
        w.heartbeat(&mut a);
        assert_eq!((a.grants.len(), &a.grants[&0]), (4, &grant));
    }
    assert_eq!(w.steps, []);
}

#[test]
fn b_joins_a_starts_revoking_b_leaves_and_c_joins() {
    let (mut w, mut a, mut b) = mid_handover();
    w.leave(&mut b);
    w.heartbeat(&mut a);
    assert_eq!(a.gives_up(), [1], "a revocation is never taken back");
    let mut c = w.join(Member::guarded("c"));
    assert_eq!(c.reads(), [0; 0]);
    w.converge(&mut [&mut a, &mut c]);
    assert_eq!((a.reads(), c.reads()), (vec![0], vec![1]));
}

#[test]
fn a_shard_that_returns_to_its_owner_gets_a_new_epoch() {
    let (mut w, mut a, mut b) = mid_handover();
    let old = a.revoking[&1].grant_epoch;
    w.leave(&mut b);
    w.converge(&mut [&mut a]);
    assert!(a.grants[&1].grant_epoch > old);
}

#[test]
fn a_heartbeat_from_before_the_grant_releases_nothing() {
    let mut w = World::new(2);
    let mut a = Member::guarded("a");
    let join = a.heartbeat();
    w.heartbeat(&mut a);
    let mut b = w.join(Member::guarded("b"));
    let before = w.state.version();
    assert_eq!(w.send(&join).status, HeartbeatStatus::Ok);
    w.heartbeat(&mut b);
    assert_eq!((w.state.version(), b.reads()), (before, vec![]));
}

#[test]
fn the_reply_that_raises_the_epoch_is_lost_twice() {
    let (mut w, mut a, mut b) = mid_handover();
    a.revoking.clear();
    for _ in 0..2 {
        assert!(w.send(&a.heartbeat()).member_epoch > a.epoch);
    }
    assert_eq!(w.heartbeat(&mut a).status, HeartbeatStatus::Ok);
    w.heartbeat(&mut b);
    assert_eq!((a.reads(), b.reads()), (vec![0], vec![1]));
}

#[test]
fn a_reader_that_failed_hands_its_shard_back() {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    let (kept, failed) = (a.grants[&0].clone(), a.grants.remove(&1).unwrap());
    w.heartbeat(&mut a);
    assert_eq!(a.grants[&0], kept);
    assert!(a.grants[&1].grant_epoch > failed.grant_epoch);
}

#[test]
fn a_handler_that_never_returns_is_fenced_at_the_deadline() {
    let (mut w, mut a, mut b) = mid_handover();
    let (kept, stuck) = (a.grants[&0].clone(), a.revoking[&1].clone());
    w.pass_with(59, &mut [&mut a, &mut b]);
    let row = &w.state.group_shards(&orders(), &billing(), &Default::default()).unwrap().shards[1];
    assert_eq!((row.owner.as_ref().unwrap().as_str(), row.revoking), ("a", true));

    w.pass_with(2, &mut [&mut a, &mut b]);
    assert_eq!((&a.grants[&0], a.gives_up(), b.reads()), (&kept, vec![], vec![1]));
    assert!(w.redis.shard(1).fences(&stuck));
    assert!(matches!(w.events[..], [Event::Fenced { cause: FenceCause::RebalanceTimeout, .. }]));
}

#[test]
fn whoever_dies_at_each_step_of_a_handover_every_shard_ends_up_owned() {
    for dies in ["giver", "receiver", "leader"] {
        for steps in 0..4 {
            let mut w = World::new(4);
            let mut a = w.join(Member::guarded("a"));
            let mut b = w.join(Member::guarded("b"));
            for step in 0..steps {
                a.revoking.clear();
                w.heartbeat(if step == 2 { &mut b } else { &mut a });
            }
            let mut alive = match dies {
                "giver" => vec![&mut b],
                "receiver" => vec![&mut a],
                _ => vec![&mut a, &mut b],
            };
            if dies == "leader" {
                w.fail_over();
            }
            w.pass_with(16, &mut alive);
            w.converge(&mut alive);
            let mut owned: Vec<_> = alive.iter().flat_map(|member| member.reads()).collect();
            owned.sort_unstable();
            assert_eq!(owned, [0, 1, 2, 3], "the {dies} died after {steps} steps");
        }
    }
}

#[test]
fn a_rolling_restart_of_ten_members_fences_nobody() {
    let mut w = World::new(20);
    let mut members: Vec<_> = (0..10).map(|n| w.join(Member::guarded(&format!("old-{n}")))).collect();
    for n in 0..10 {
        w.leave(&mut members[n]);
        members[n] = w.join(Member::guarded(&format!("new-{n}")));
        w.converge(&mut members.iter_mut().collect::<Vec<_>>());
        assert!(members.iter().all(|member| member.grants.len() == 2));
    }
    assert_eq!(w.events, []);
}

#[test]
fn a_leave_that_still_lists_a_shard_fences_it() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    w.send(&rsc_protocol::http::Heartbeat { member_epoch: -1, ..a.heartbeat() });
    assert!(w.redis.shard(0).fences(&a.grants[&0]));
}

#[test]
fn a_paused_group_gives_everything_up_until_it_is_resumed() {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    let set = |paused| Op::SetPaused { stream: orders(), group: billing(), paused };
    w.run(set(true)).unwrap();
    w.heartbeat(&mut a);
    assert_eq!(a.gives_up(), [0, 1]);
    w.converge(&mut [&mut a]);
    assert_eq!(a.reads(), [0; 0]);
    w.run(set(false)).unwrap();
    w.heartbeat(&mut a);
    assert_eq!(a.reads(), [0, 1]);
}

#[test]
fn an_evicted_member_is_fenced_and_its_shards_move_at_once() {
    let (mut w, mut a, mut b) = mid_handover();
    let evict = Op::Evict { stream: orders(), group: billing(), member: "a".parse().unwrap() };
    w.run(evict.clone()).unwrap();
    w.heartbeat(&mut b);
    assert_eq!(b.reads(), [0, 1]);
    assert!(w.redis.shard(0).fences(&a.grants[&0]));
    assert!(w.run(evict).unwrap_err().to_string().contains("no member \"a\""));
    assert_eq!(w.heartbeat(&mut a).status, HeartbeatStatus::UnknownMemberId);
}

#[test]
fn a_seek_fences_the_owners_and_grants_nothing_until_every_shard_has_moved() {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    w.redis.shard(0).write(5);
    w.read(&mut a);
    let old = a.grants[&0].clone();

    w.hang("orders:1");
    let seek = w.apply(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Time(4) }).unwrap();
    w.heartbeat(&mut a);
    assert_eq!((a.reads(), a.gives_up(), w.group().state), (vec![], vec![], GroupState::Assigning));
    assert!(w.redis.shard(0).fences(&old));
    assert_eq!(w.state.progress(&seek), rsc_core::Progress::Waiting(None), "it may not be acknowledged");

    w.resume();
    w.wait(&seek).unwrap();
    w.heartbeat(&mut a);
    assert_eq!(w.read(&mut a), 2, "the records of milliseconds 4 and 5");
}
