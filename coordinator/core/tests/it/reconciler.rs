//! Redis fails, hangs or forgets, and the leader repairs it.

use rsc_core::{Action, Deployment, Op, SeekTo, Step, limits};
use rsc_protocol::http::Create;
use rsc_protocol::{KeyLayout, SlotMap};

use crate::shards::key_of;
use crate::world::*;

#[test]
fn a_flush_is_repaired_and_reported_once_and_a_latest_group_then_reads_everything() {
    let mut w = World::with(&Create { start_from: None, ..shards(600) });
    w.redis.shard(0).write(5);
    for incident in 1..=2 {
        w.redis.flush();
        w.pass(10.0);
        assert_eq!((w.redis.shards().count(), w.state.losses().len()), (600, incident));
    }
    assert!(w.state.losses()[0].cause.contains("is gone"));
    let Some(Step::Sync { spec, .. }) = w.steps.iter().rfind(|step| matches!(step, Step::Sync { .. })) else {
        panic!("no sync");
    };
    assert_eq!((spec.fresh, spec.groups[0].reset), (false, None));
}

#[test]
fn a_promoted_replica_lacks_the_latest_takeover() {
    for new_leader in [false, true] {
        let mut w = World::new(1);
        let a = w.join(Member::guarded("a"));
        let mut b = w.join(Member::guarded("b"));
        let replica = w.redis.clone();
        w.pass_with(16, &mut [&mut b]);
        w.redis = replica;
        if new_leader {
            w.fail_over();
        }
        w.pass_with(3, &mut [&mut b]);
        assert!(w.redis.shard(0).fences(&a.grants[&0]));
        assert!(new_leader || w.state.losses().len() == 1);
    }
}

#[test]
fn a_promoted_replica_lacks_a_claim_that_the_leader_never_synced() {
    let mut w = World::new(1);
    let mut a = w.join(Member::guarded("a"));
    let mut b = w.join(Member::guarded("b"));
    w.read(&mut a);
    let (replica, old) = (w.redis.clone(), a.grants[&0].clone());
    w.leave(&mut a);
    w.heartbeat(&mut b);
    w.read(&mut b);
    w.redis = replica;
    w.pass(2.5);
    assert!(w.redis.shard(0).fences(&old));
}

#[test]
fn lost_records_a_lost_reshard_and_a_destroyed_group_are_each_reported() {
    type Change = fn(&mut World);
    let faults: [(Change, &str); 3] = [
        (|w| _ = w.redis.shard(0).write(3), "lost records"),
        (|w| _ = w.run(scale(2)), "older guard"),
        (|_| {}, "lost a consumer group"),
    ];
    for (before_rollback, sign) in faults {
        let mut w = World::new(1);
        let replica = w.redis.shard(0).clone();
        before_rollback(&mut w);
        w.pass(2.5);
        *w.redis.shard(0) = replica;
        if sign.contains("group") {
            w.redis.shard(0).destroy_group(billing());
        }
        w.pass(10.0);
        assert!(matches!(w.state.losses(), [loss] if loss.cause.contains(sign)), "{:?}", w.state.losses());
        assert_eq!(
            (w.redis.shard(0).view().generation, w.redis.shard(0).view().groups.len()),
            (w.routing().generation, 1)
        );
    }
}

#[test]
fn a_new_leader_syncs_everything_and_finds_no_loss() {
    let mut w = World::new(3);
    w.run(create_stream("other", &shards(2))).unwrap();
    w.steps.clear();
    let before = w.state.clone();
    w.fail_over();
    w.settle();
    assert_eq!(w.steps.iter().filter(|step| matches!(step, Step::Sync { .. })).count(), 5);
    assert_eq!(w.state, before);
}

#[test]
fn a_fence_syncs_only_the_fenced_shards() {
    let mut w = World::new(4);
    let (mut a, mut b) = (w.join(Member::guarded("a")), w.join(Member::guarded("b")));
    w.converge(&mut [&mut a, &mut b]);
    w.steps.clear();
    w.run(Op::Evict { stream: orders(), group: billing(), member: "b".parse().unwrap() }).unwrap();
    assert_eq!(
        w.steps.iter().map(|step| key_of(step).as_str()).collect::<Vec<_>>(),
        ["orders:2", "orders:3"]
    );
}

#[test]
fn a_failing_step_backs_off_and_is_explained_until_it_works() {
    let mut w = World::new(2);
    w.redis.down.insert("orders:1".into());
    w.fail_over();
    w.steps.clear();
    w.pass(20.0);
    let tries = w.steps.iter().filter(|step| key_of(step).as_str() == "orders:1").count();
    assert!((20..30).contains(&tries), "{tries}");
    assert_eq!(w.leader.stream_error(&orders()).unwrap(), "`orders:1`: connection refused");
    w.redis.down.clear();
    w.pass(1.0);
    assert_eq!(w.leader.stream_errors(), []);
}

#[test]
fn a_step_that_never_answers_is_tried_again() {
    let mut w = World::new(1);
    w.hang("orders:0");
    let seek = w.apply(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Latest }).unwrap();
    w.settle();
    w.delayed.clear();
    w.resume();
    w.wait(&seek).unwrap();
    assert!(w.now >= limits::STEP_TIMEOUT);
}

#[test]
fn a_primary_that_hangs_takes_only_its_own_share_of_steps() {
    let slots = SlotMap { primaries: vec![vec![0..=8191], vec![8192..=16383]] };
    let redis = Deployment { slots: slots.clone(), replicated: false };
    let mut w = World::empty();
    w.delay = Box::new(|action| matches!(action, Action::Run(_, step) if key_of(step).slot() < 8192));
    let body = Create { key_layout: Some(KeyLayout::Balanced), ..shards(400) };
    w.apply(Op::create_stream(orders(), &body, redis).unwrap()).unwrap();
    w.leader.set_slot_map(slots);
    w.settle();
    assert_eq!((w.delayed.len(), w.redis.shards().count()), (limits::STEPS_PER_PRIMARY, 200));
}

#[test]
fn a_small_stream_does_not_queue_behind_a_large_one() {
    let mut w = World::empty();
    w.apply(create_stream("large", &shards(1000))).unwrap();
    w.apply(create_stream("small", &shards(1))).unwrap();
    w.settle();
    assert_eq!(key_of(&w.steps[1]).as_str(), "small:0");
}

#[test]
fn the_audit_is_bounded_in_rate_and_reaches_every_shard() {
    let mut w = World::new(4000);
    w.steps.clear();
    w.pass(3.0);
    assert!(w.steps.len() <= 1250, "{}", w.steps.len());
    w.pass(3.0);
    assert_eq!(w.steps.iter().map(key_of).collect::<std::collections::BTreeSet<_>>().len(), 4000);
}

#[test]
fn a_shard_over_its_keep_is_trimmed_within_an_audit() {
    let mut w = World::with(&Create { keep: Some(10), ..shards(1) });
    let mut a = w.join(Member::guarded("a"));
    w.redis.shard(0).write(100);
    w.read(&mut a);
    w.pass(2.5);
    assert_eq!(w.redis.shard(0).view().length, 10);
}
