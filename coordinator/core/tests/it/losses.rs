//! What a leader saw outlives it, and only a real loss is reported.

use rsc_core::{Finding, Op, SeekTo};
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::Create;
use rsc_protocol::{EntryId, Generation};

use crate::workers::{Worker, slice};
use crate::world::*;

/// A cluster in the latest format, whose shard 0 has 1,000 records, and a copy of its Redis.
fn with_dump(body: &Create) -> (World, crate::shards::Redis) {
    let mut w = World::with(body);
    w.state.switch(rsc_core::FORMAT);
    w.redis.shard(0).write(1000);
    let dump = w.redis.clone();
    (w, dump)
}

fn checkpoints(w: &World) -> usize {
    w.log.iter().filter(|it| matches!(it.op, Op::Found { finding: Finding::Checkpoints(_), .. })).count()
}

#[test]
fn redis_restarts_from_an_old_dump_and_the_leader_dies_with_it() {
    let (mut w, dump) = with_dump(&shards(2));
    w.redis.shard(0).write(5000);
    w.pass(10.0);
    w.redis = dump;
    for _ in 0..2 {
        w.fail_over();
        w.pass(10.0);
        assert!(matches!(w.state.losses(), [loss] if loss.cause == "`orders:0` lost records"));
        assert_eq!(w.routing().loss_count, 1);
    }
}

#[test]
fn a_removed_shard_with_unread_records_is_lost() {
    let (mut w, _) = with_dump(&shards(2));
    w.redis.shard(1).write(5);
    w.run(scale(1)).unwrap();
    w.pass(10.0);
    *w.redis.shard(1) = Default::default();
    w.fail_over();
    w.pass(5.0);
    assert_eq!(w.state.losses().len(), 1);
}

#[test]
fn records_are_lost_while_the_cluster_is_restored_from_a_backup() {
    let (mut w, dump) = with_dump(&shards(2));
    w.redis.shard(0).write(5000);
    w.pass(10.0);
    w.redis = dump;
    w.state = w.state.clone().restore(&w.redis.guards(), &[], &Default::default()).unwrap().0;
    w.fail_over();
    w.pass(5.0);
    assert_eq!(w.state.losses().len(), 1);
}

#[test]
fn a_switchover_that_discards_unacknowledged_writes_is_no_loss() {
    for (min_replicas, losses) in [(1, 0), (0, 1)] {
        let (mut w, mut promoted) = with_dump(&Create { min_replicas: Some(min_replicas), ..shards(1) });
        w.pass(3.0);
        (w.redis.is_failing_over, promoted.has_replicas) = (true, true);
        w.redis.shard(0).write(5);
        w.pass(3.0);
        w.redis = promoted;
        w.pass(10.0);
        assert_eq!(w.state.losses().len(), losses);
    }
}

#[test]
fn busy_shards_cost_one_log_entry_in_five_seconds_and_idle_ones_none() {
    let (mut w, _) = with_dump(&shards(50));
    for _ in 0..20 {
        (0..50).for_each(|index| _ = w.redis.shard(index).write(1));
        w.pass(1.0);
    }
    w.pass(10.0);
    assert!((4..=6).contains(&checkpoints(&w)), "{}", checkpoints(&w));
    let entries = w.log.len();
    w.steps.clear();
    w.pass(30.0);
    assert_eq!(w.log.len(), entries);
    assert!(!w.steps.iter().any(|step| matches!(step, rsc_core::Step::Verify(_))));
}

/// Scales from two shards to one, lets the group pass, and then returns shard 1 to before the group had read it.
fn roll_back_past_a_reshard(w: &mut World, workers: &mut [Worker]) -> EntryId {
    w.redis.shard(1).write(5);
    let dump = w.redis.shard(1).clone();
    let cut = w.redis.shard(1).write(5);
    w.run(scale(1)).unwrap();
    read_all(w, workers);
    w.work(10, workers);
    assert_eq!(w.group().generation, Generation(2));
    *w.redis.shard(1) = dump;
    w.work(5, workers);
    assert_eq!(w.state.losses().len(), 1);
    cut
}

fn read_all(w: &mut World, workers: &[Worker]) {
    for grant in workers.iter().flat_map(|worker| worker.grants.values()) {
        w.redis.shard(grant.shard_index.0).read(grant).unwrap();
    }
}

#[test]
fn a_group_skips_the_generations_that_it_had_finished_when_redis_brings_them_back() {
    for order in [Shard, Key] {
        let mut w = World::ordered_by(order, 2);
        let mut workers = w.hire(1);
        assert!(workers[0].grants.values().all(|grant| grant.read_through.is_none()));
        let cut = roll_back_past_a_reshard(&mut w, &mut workers);
        assert_eq!(workers[0].grants[&slice("1")].read_through, Some(cut));

        let seek = Op::Seek { stream: orders(), group: billing(), to: SeekTo::Earliest };
        w.run(seek).unwrap();
        w.rebalance(&mut workers);
        assert_eq!(workers[0].grants[&slice("1")].read_through, None);
    }
}

#[test]
fn a_group_that_held_keys_at_the_reshard_repeats_those_records_and_then_gets_higher_tokens() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(1);
    (0..20).for_each(|n| _ = w.hold_record(Some(&format!("k{n}"))).unwrap());
    roll_back_past_a_reshard(&mut w, &mut workers);
    let token_of_shard_0 = |workers: &[Worker]| workers[0].grants[&slice("0")].grant_epoch;
    let repeat = workers[0].grants[&slice("1")].clone();
    assert!(repeat.read_through.is_none() && repeat.grant_epoch > token_of_shard_0(&workers));

    read_all(&mut w, &workers);
    w.work(10, &mut workers);
    assert!(token_of_shard_0(&workers) > repeat.grant_epoch);
    let held = [0, 1].map(|index| w.redis.shard(index).held().len());
    assert_eq!(held, [20, 0]);
}
