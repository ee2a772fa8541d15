//! A stage's waiting outputs and named producers, at a reshard, a seek and a shard's retirement.

use rsc_core::{Action, Op, SeekTo, Step};
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::{Create, MigrationState, ObstacleKind, StuckRecord};
use rsc_protocol::shard::Gate;
use rsc_protocol::{EntryId, Generation, ShardIndex};

use crate::workers::*;
use crate::world::*;

impl World {
    /// Has `worker` handle what a shard has, and commit one output.
    pub(crate) fn emit(&mut self, worker: &Worker, shard: u32) {
        self.redis.shard(shard).emit(&worker.grants[&slice(&shard.to_string())]);
    }

    fn add_idle_groups(&mut self) {
        (0..3).for_each(|n| _ = self.run(create_group(&format!("g{n}"), &Create::default())).unwrap());
    }

    fn has_tried_to_delete(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Delete(_)))
    }
}

pub(crate) fn blocked_output() -> StuckRecord {
    StuckRecord {
        record_id: EntryId::ZERO,
        key: None,
        attempts: 0,
        for_ms: 9000,
        error: Some("stream `enriched` is full".into()),
        retry_in_ms: None,
        held_keys_full: false,
        output_blocked: true,
    }
}

#[test]
fn the_barrier_waits_for_outputs_and_polls_their_shard() {
    for (order, has_many_groups) in [(Shard, false), (Key, false), (Shard, true), (Key, true)] {
        let mut w = World::ordered_by(order, 2);
        if has_many_groups {
            w.add_idle_groups();
        }
        let mut workers = w.hire(1);
        w.redis.shard(1).write(1);
        w.emit(&workers[0], 1);
        w.work(5, &mut workers);
        w.run(scale(3)).unwrap();
        w.pass(0.1);
        assert_eq!((w.group().generation, w.migration().state), (Generation(1), MigrationState::Draining));
        let status = w.status();
        assert_eq!(Vec::from_iter(status.shards.iter().map(|it| it.waiting_outputs)), [None, Some(1), None]);
        let [obstacle] = status.obstacles.try_into().unwrap();
        assert_eq!((obstacle.kind, obstacle.shards), (ObstacleKind::Barrier, vec![ShardIndex(1)]));
        assert!(obstacle.message.contains("until the outputs of shard 1 are stored"));

        w.redis.shard(1).relay_outputs();
        w.pass(0.3);
        assert_eq!(w.group().generation, Generation(2), "{order:?}, {has_many_groups}");
    }
}

#[test]
fn outputs_of_a_held_key_that_come_after_the_seal_hold_the_barrier_though_views_are_partial() {
    let mut w = World::ordered_by(Key, 2);
    w.add_idle_groups();
    let mut workers = w.hire(1);
    w.work(5, &mut workers);
    w.delay = Box::new(
        |action| matches!(action, Action::Run(_, Step::Sync { spec, .. }) if spec.gate == Gate::Open && spec.generation.0 == 2),
    );
    w.apply(scale(3)).unwrap();
    w.settle();
    assert_eq!(w.redis.shard(1).view().gate, Gate::Sealed);
    w.emit(&workers[0], 1);
    w.resume();
    w.work(5, &mut workers);
    assert_eq!(w.group().generation, Generation(1));
}

#[test]
fn held_keys_of_a_stage_cross_the_barrier_only_where_the_guard_refuses_their_late_outputs() {
    for (order, is_claimed, generation) in [(Key, true, 2), (Key, false, 1), (Shard, true, 1)] {
        let mut w = World::ordered_by(Key, 2);
        let mut workers = w.hire(1);
        w.emit(&workers[0], 0);
        w.redis.shard(0).relay_outputs();
        if is_claimed {
            w.redis.shard(1).read(&workers[0].grants[&slice("1")]).unwrap();
        }
        let mut keys = (0..).map(|n| format!("k{n}"));
        let is_in_1 =
            |key: &String| rsc_protocol::shard_for_key(key.as_bytes(), 2.try_into().unwrap()).0 == 1;
        w.hold_record(keys.find(is_in_1).as_deref()).unwrap();
        w.run(set_order(order)).unwrap();
        w.run(scale(3)).unwrap();
        w.pass(3.0);
        assert_eq!(w.group().generation, Generation(generation), "{order:?}, {is_claimed}");
        w.rebalance(&mut workers);
        let says_so = w.status().obstacles.iter().any(|it| it.message.contains("a stage cannot move"));
        assert_eq!(says_so, generation == 1);
    }
}

#[test]
fn after_a_seek_a_removed_shard_is_read_and_kept_until_its_outputs_are_stored() {
    let mut w = World::ordered_by(Shard, 2);
    let mut workers = w.hire(1);
    w.emit(&workers[0], 1);
    w.run(scale(1)).unwrap();
    w.run(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Latest }).unwrap();
    w.work(70, &mut workers);
    assert_eq!((w.group().generation, workers[0].reads()), (Generation(2), vec!["0".into(), "1".into()]));
    assert!(!w.has_tried_to_delete());
    w.redis.shard(1).relay_outputs();
    w.work(5, &mut workers);
    assert_eq!((workers[0].reads(), w.redis.shards().count()), (vec!["0".into()], 1));
}

#[test]
fn a_seek_to_before_a_shard_existed_does_not_wait_for_its_outputs() {
    let mut w = World::with(&Create { keep: Some(100), ..shards(1) });
    let mut workers = w.hire(1);
    w.redis.shard(0).write(1);
    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    // A new shard has a cut in the generation before its first, so it takes two reshards.
    for count in [2, 3] {
        w.run(scale(count)).unwrap();
        w.work(2, &mut workers);
    }
    w.emit(&workers[0], 2);
    w.run(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Earliest }).unwrap();
    w.work(2, &mut workers);
    assert_eq!((w.group().generation, workers[0].reads()), (Generation(1), vec!["0".into()]));
    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    w.work(3, &mut workers);
    assert_eq!((workers[0].reads().len(), w.status().shards[2].waiting_outputs), (3, Some(1)));
}

#[test]
fn a_stream_without_shards_keeps_the_one_that_has_its_named_producers() {
    let mut w = World::ordered_by(Shard, 1);
    w.redis.shard(0).name_producer();
    w.run(scale(0)).unwrap();
    w.pass(70.0);
    assert!(!w.has_tried_to_delete());
    w.redis.shard(0).forget_producer();
    w.pass(5.0);
    assert_eq!(w.redis.shards().count(), 0);
}

#[test]
fn status_names_outputs_that_are_blocked_or_that_nobody_stores() {
    let waiting = |w: &mut World| {
        let found = w.status().obstacles.into_iter().find(|it| it.kind == ObstacleKind::WaitingOutputs)?;
        assert_eq!((found.shards, found.record), (vec![ShardIndex(0)], None));
        Some(found.message)
    };
    let mut w = World::ordered_by(Shard, 1);
    let mut workers = w.hire(1);
    w.emit(&workers[0], 0);
    assert_eq!(waiting(&mut w), None);
    workers[0].stuck = Some(blocked_output());
    w.rebalance(&mut workers);
    assert!(waiting(&mut w).unwrap().contains("for 9 s: \"stream `enriched` is full\""));
    w.redis.shard(0).relay_outputs();
    assert_eq!(w.status().obstacles, []);

    w.emit(&workers[0], 0);
    w.dismiss(workers.remove(0));
    assert!(waiting(&mut w).unwrap().contains("until a consumer runs"));
    w.join(Member::guarded("old"));
    assert!(waiting(&mut w).unwrap().contains("the current SDK"));
}
