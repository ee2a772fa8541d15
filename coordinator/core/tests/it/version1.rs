//! Members that read with `XREADGROUP`.

use rsc_protocol::http::{
    Create, Heartbeat, HeartbeatStatus, MigrationState, RevokeState, RevokingShard, Shard,
};
use rsc_protocol::{Generation, KeyLayout, ShardIndex, Version};

use crate::world::*;

fn rewinds(w: &mut World, shard: u32) -> u32 {
    w.redis.shard(shard).rewinds
}

#[test]
fn the_successor_gets_a_shard_only_after_it_was_rewound() {
    let mut w = World::new(1);
    let a = w.join(Member::v1("a"));
    assert_eq!((a.reads(), rewinds(&mut w, 0)), (vec![0], 1), "the first reply waits for Redis");
    let mut b = w.join(Member::v1("b"));
    w.redis.down.insert("orders:0".into());
    w.pass_with(16, &mut [&mut b]);
    assert_eq!((w.members(), b.reads()), (vec!["b".into()], vec![]));
    assert_eq!(w.heartbeat(&mut b).assignment.pending_shards.len(), 1);

    w.redis.down.clear();
    w.pass_with(1, &mut [&mut b]);
    assert_eq!((b.reads(), rewinds(&mut w, 0)), (vec![0], 2));
}

#[test]
fn entries_that_stay_with_another_consumer_are_rewound_and_the_owner_reads_on() {
    let mut w = World::new(1);
    let (mut a, mut b) = (w.join(Member::v1("a")), w.join(Member::v1("b")));
    let grants = a.grants.clone();
    w.redis.shard(0).write(7);
    let mut rewinds_after = |name, seconds| rewinds_for(&mut w, &mut [&mut a, &mut b], 0, name, seconds);
    assert_eq!(rewinds_after("a", 60), 0, "the owner may be slow");
    assert_eq!(rewinds_after("b", 8) + rewinds_after("b", 8), 0, "it still acknowledges");
    assert_eq!((rewinds_after("b", 14), rewinds_after("b", 14)), (1, 1));
    assert_eq!(rewinds_after("unknown", 60), 1);
    assert_eq!(rewinds_after("unknown", 60), 1, "once for each entry");
    assert_eq!(a.grants, grants);
}

/// The rewinds of `shard` that consumer `name` causes by holding its next entry for `seconds`.
fn rewinds_for(w: &mut World, members: &mut [&mut Member], shard: u32, name: &str, seconds: u32) -> u32 {
    let before = rewinds(w, shard);
    w.redis.shard(shard).leave_pending(name);
    w.pass_with(seconds, members);
    rewinds(w, shard) - before
}

#[test]
fn a_protocol_2_owner_may_read_under_any_name() {
    let (mut w, mut unguarded) = (World::new(1), Member::guarded("a"));
    unguarded.template.guarded = None;
    let mut a = w.join(unguarded);
    w.redis.shard(0).write(2);
    assert_eq!([(); 2].map(|()| rewinds_for(&mut w, &mut [&mut a], 0, "alias", 90)), [1, 0]);
}

#[test]
fn an_entry_under_the_owners_name_that_holds_up_a_reshard_is_delivered_once_more() {
    let mut w = World::new(2);
    let mut a = w.join(Member::v1("a"));
    (0..2).for_each(|shard| _ = w.redis.shard(shard).write(2));
    w.run(scale(1)).unwrap();
    w.converge(&mut [&mut a]);
    assert_eq!(rewinds_for(&mut w, &mut [&mut a], 0, "a", 200), 0, "this shard stays");
    let before = rewinds(&mut w, 1);
    assert_eq!(rewinds_for(&mut w, &mut [&mut a], 1, "a", 55), 0, "it has the rebalance timeout");
    w.pass_with(200, &mut [&mut a]);
    assert_eq!(rewinds(&mut w, 1), before + 1);
    assert_eq!(rewinds_for(&mut w, &mut [&mut a], 1, "a", 200), 1);
}

#[test]
fn a_jvm_member_holds_a_shard_until_it_says_revoked() {
    let mut w = World::new(2);
    let (mut a, mut b) = (w.join(Member::v1("a")), w.join(Member::v1("b")));
    w.heartbeat(&mut a);
    a.revoking.clear();
    for (state, gets) in [(RevokeState::Revoking, 0), (RevokeState::Draining, 0), (RevokeState::Revoked, 1)] {
        let draining = RevokingShard { shard: Shard { shard_index: ShardIndex(1) }, state, in_flight: None };
        w.send(&Heartbeat { revoking_shards: Some(vec![draining]), ..a.heartbeat() });
        w.heartbeat(&mut b);
        assert_eq!(b.grants.len(), gets, "{state:?}");
    }
}

#[test]
fn a_member_that_never_echoes_a_version_is_trusted() {
    let mut w = World::new(2);
    let (mut a, mut b) = (w.join(Member::v1("a")), w.join(Member::v1("b")));
    w.heartbeat(&mut a);
    a.revoking.clear();
    w.send(&Heartbeat { metadata_version: Version(0), ..a.heartbeat() });
    w.heartbeat(&mut b);
    assert_eq!(b.reads(), [1]);
}

#[test]
fn a_second_join_rewinds_what_the_member_keeps_and_releases_nothing() {
    let mut w = World::new(2);
    w.join(Member::v1("a"));
    let mut b = w.join(Member::v1("b"));
    let restarted = w.join(Member::v1("a"));
    w.heartbeat(&mut b);
    assert_eq!((restarted.reads(), rewinds(&mut w, 0), b.reads()), (vec![0], 2, vec![]));
}

#[test]
fn a_member_that_passes_the_rebalance_timeout_must_drop_everything() {
    let mut w = World::with(&Create { rebalance_timeout_ms: Some(20_000), ..shards(2) });
    let (mut a, mut b) = (w.join(Member::v1("a")), w.join(Member::v1("b")));
    w.pass_with(19, &mut [&mut a, &mut b]);
    w.pass_with(1, &mut [&mut b]);
    assert_eq!((w.heartbeat(&mut a).status, b.reads()), (HeartbeatStatus::UnknownMemberId, vec![0, 1]));
}

#[test]
fn a_short_revoke_deadline_still_leaves_time_for_two_heartbeats() {
    let mut w = World::with(&Create { rebalance_timeout_ms: Some(500), ..shards(2) });
    let (mut a, mut b) = (w.join(Member::v1("a")), w.join(Member::v1("b")));
    for _ in 0..2 {
        w.pass(3.0);
        let reply = w.heartbeat(&mut a);
        assert_eq!((reply.status, reply.rebalance_timeout_ms), (HeartbeatStatus::Ok, 15_000));
        a.revoking.clear();
    }
    w.heartbeat(&mut b);
    assert_eq!((a.reads(), b.reads()), (vec![0], vec![1]));
}

#[test]
fn the_balanced_layout_is_refused_to_version_1_alone() {
    let mut w = World::with(&Create { key_layout: Some(KeyLayout::Balanced), ..shards(2) });
    let reply = w.heartbeat(&mut Member::v1("a"));
    assert_eq!(reply.status, HeartbeatStatus::UnsupportedProtocol);
    assert!(reply.message.unwrap().contains("`balanced`"));
    let mut unguarded = Member::guarded("b");
    unguarded.template.guarded = None;
    assert_eq!(w.join(unguarded).reads(), [0, 1]);
}

#[test]
fn a_scale_in_keeps_a_removed_shard_assigned_until_it_is_drained() {
    let mut w = World::new(3);
    let mut a = w.join(Member::v1("a"));
    let epoch = a.grants[&0].grant_epoch;
    w.redis.shard(0).write(1);
    w.redis.shard(2).write(3);
    w.run(scale(1)).unwrap();
    w.converge(&mut [&mut a]);
    assert_eq!((a.reads(), a.grants[&0].grant_epoch), (vec![0, 2], epoch));
    assert_eq!((w.group().generation, w.migration().state), (Generation(2), MigrationState::Draining));

    assert_eq!(w.read(&mut a), 4);
    w.pass_with(3, &mut [&mut a]);
    assert_eq!((a.reads(), w.migration().state), (vec![0], MigrationState::Deprecated));
}

#[test]
fn joining_a_group_that_is_behind_lifts_its_barrier() {
    let mut w = World::new(2);
    w.redis.shard(1).write(1);
    w.run(scale(1)).unwrap();
    let mut new = w.join(Member::guarded("new"));
    assert_eq!(new.grants[&0].generation, Generation(1));
    let mut old = w.join(Member::v1("old"));
    w.converge(&mut [&mut new, &mut old]);
    assert_eq!((new.reads(), old.reads()), (vec![0], vec![1]));
    assert_eq!(new.grants[&0].generation, Generation(2));
}
