//! What a leader saw outlives it, and only a real loss is reported.

use rsc_core::{Finding, Op};
use rsc_protocol::Generation;
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::Create;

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

fn read_all(w: &mut World, workers: &[Worker]) {
    for grant in workers.iter().flat_map(|worker| worker.grants.values()) {
        w.redis.shard(grant.shard_index.0).read(grant).unwrap();
    }
}

#[test]
fn once_a_group_has_repeated_records_from_before_a_reshard_its_keys_get_higher_tokens() {
    for (order, held, losses) in [(Shard, 0, 1), (Shard, 0, 0), (Key, 0, 1), (Key, 20, 1)] {
        let mut w = World::ordered_by(order, 2);
        let mut workers = w.hire(1);
        (0..held).for_each(|n| _ = w.hold_record(Some(&format!("k{n}"))).unwrap());
        w.redis.shard(1).write(5);
        let mut dump = w.redis.shard(1).clone();
        w.redis.shard(1).write(5);
        w.run(scale(1)).unwrap();
        if losses == 0 {
            w.work(3, &mut workers);
            dump = w.redis.shard(1).clone();
        }
        read_all(&mut w, &workers);
        w.work(10, &mut workers);
        assert_eq!(w.group().generation, Generation(2));

        *w.redis.shard(1) = dump;
        w.work(10, &mut workers);
        let token = |workers: &[Worker], shard| workers[0].grants[&slice(shard)].grant_epoch;
        let of_repeats = token(&workers, "1");
        assert!(of_repeats > token(&workers, "0") && w.state.losses().len() == losses);

        read_all(&mut w, &workers);
        w.work(10, &mut workers);
        let renewed = token(&workers, "0");
        w.work(10, &mut workers);
        assert!(renewed > of_repeats && renewed == token(&workers, "0"), "{order:?}");
        assert_eq!([0, 1].map(|index| w.redis.shard(index).held().len()), [held, 0]);
    }
}
