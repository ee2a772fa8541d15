//! Held keys at a reshard, a seek and a restore, and the route of a redrive.

use std::collections::BTreeMap;

use fastrand::Rng;
use rsc_core::{Action, Event, Finding, Op, RedriveRoute, Rejection, SeekTo, State, Step};
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::{Create, GroupState, ObstacleKind};
use rsc_protocol::shard::{RecordId, Redriven};
use rsc_protocol::{Generation, Record, ShardIndex, Slice, Version};

use crate::workers::*;
use crate::world::*;

fn record(key: Option<&str>) -> Record {
    key.into_iter().fold(Record::new("x"), |record, key| record.with_key(key.to_owned()))
}

fn is_move(action: &Action) -> bool {
    matches!(action, Action::Run(_, Step::MoveHeld(_)))
}

fn is_end_of_move(action: &Action) -> bool {
    matches!(action, Action::Propose(Op::Found { finding: Finding::Moved { .. }, .. }))
}

impl World {
    fn route(&self, key: Option<&str>) -> Result<RedriveRoute, Rejection> {
        self.state.redrive_route(&orders(), &billing(), ShardIndex(1), &record(key))
    }

    /// Holds a record by redriving it, if the group takes one now.
    pub(crate) fn hold_record(&mut self, key: Option<&str>) -> Option<RecordId> {
        let Ok(RedriveRoute::Hold(redrive)) = self.route(key) else { return None };
        let Ok(Redriven::Stored(id)) = self.redis.get(redrive.shard.0)?.redrive(&redrive) else {
            return None;
        };
        Some(RecordId { shard: redrive.shard, id })
    }

    /// Each held key's records, in order. Checks that every key is in the shard that a redrive would put it in.
    #[track_caller]
    fn held_records(&mut self) -> BTreeMap<String, Vec<RecordId>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (index, _) in self.state.shards(&orders()).unwrap() {
            for held in self.redis.get(index.0).map(|shard| shard.held()).unwrap_or_default() {
                let key = held.entry.record.key.clone().unwrap();
                let route = self.state.redrive_route(&orders(), &billing(), index, &held.entry.record);
                if let Ok(RedriveRoute::Hold(redrive)) = route {
                    assert_eq!(redrive.shard, index, "{key:?}");
                }
                all.entry(String::from_utf8(key.into()).unwrap()).or_default().push(held.id());
            }
        }
        all
    }

    fn hold_keys(&mut self) -> BTreeMap<String, Vec<RecordId>> {
        (0..60).for_each(|n| _ = self.hold_record(Some(&format!("k{}", n % 20))).unwrap());
        self.held_records()
    }

    fn restore_unsettled(&mut self, backup: State) {
        self.state = backup.restore(&self.redis.guards(), &[], &Default::default()).unwrap().0;
        assert_eq!(self.state.invariant_violations(), [""; 0]);
        self.delayed.clear();
        self.fail_over();
    }
}

#[test]
fn a_rollback_to_before_a_redrive_or_a_move_is_a_loss_also_for_a_new_leader() {
    for is_move in [false, true] {
        let mut w = World::ordered_by(Key, 2);
        let mut dump = w.redis.shard(0).clone();
        w.hold_keys();
        if is_move {
            w.delay = Box::new(self::is_move);
            w.run(scale(1)).unwrap();
            w.pass(1.0);
            dump = w.redis.shard(0).clone();
            w.resume();
        }
        w.pass(10.0);
        assert!(w.redis.shard(0).held().len() > dump.held().len() && w.state.losses().is_empty());
        *w.redis.shard(0) = dump;
        w.fail_over();
        w.pass(5.0);
        assert!(matches!(w.state.losses(), [loss] if loss.cause == "`orders:0` lost records"), "{is_move}");
    }
}

#[test]
fn a_generation_is_granted_only_after_the_old_grants_have_ended_and_the_held_keys_have_moved() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(3);
    w.apply(w.assignment(&[("0/8000-ffff", "m02")])).unwrap();
    w.rebalance(&mut workers);
    let held = w.hold_keys();
    w.delay = Box::new(is_move);
    w.run(scale(5)).unwrap();
    w.pass(1.0);
    assert_eq!(
        (w.group().generation, w.delayed.len(), w.route(Some("k"))),
        (Generation(2), 0, Ok(RedriveRoute::Wait))
    );

    w.rebalance(&mut workers);
    assert_eq!((w.delayed.len(), w.group().state), (5, GroupState::Assigning));
    assert!(w.status().obstacles[0].message.contains("held keys have moved"));
    for action in Vec::from_iter(w.delayed.drain(1..)) {
        w.perform(action);
    }
    w.rebalance(&mut workers);
    assert!(
        workers.iter().all(|worker| worker.grants.is_empty())
            && w.state.is_moving_held_keys(&orders(), &billing())
    );

    w.resume();
    w.rebalance(&mut workers);
    assert_eq!(workers.iter().map(|worker| worker.grants.len()).sum::<usize>(), 5);
    assert_eq!((w.held_records(), w.slice_count()), (held, 5));
}

#[test]
fn a_move_outlasts_a_failing_shard_and_a_new_leader() {
    let mut w = World::ordered_by(Key, 2);
    let held = w.hold_keys();
    w.delay = Box::new(is_move);
    w.run(scale(3)).unwrap();
    w.pass(1.0);
    w.redis.down.insert("orders:2".into());
    w.resume();
    w.pass(5.0);
    let obstacles = w.status().obstacles;
    assert!(obstacles.iter().any(|it| it.message.contains("shards, which fails")), "{obstacles:?}");
    w.redis.down.clear();
    w.fail_over();
    w.pass(3.0);
    assert_eq!((w.hire(1)[0].grants.len(), w.held_records()), (3, held));
}

#[test]
fn a_group_finishes_one_move_before_it_enters_the_next_generation() {
    let mut w = World::ordered_by(Key, 2);
    let held = w.hold_keys();
    w.delay = Box::new(is_end_of_move);
    w.run(scale(3)).unwrap();
    w.pass(1.0);
    w.run(scale(4)).unwrap();
    w.pass(5.0);
    let (incarnation, reset) = (w.routing().incarnation, Version(w.group().incarnation.0));
    let (from, to) = (Generation(2), Generation(3));
    let finding = Finding::Read { group: billing(), reset, from, to, extra_shards: [].into() };
    w.apply(Op::Found { stream: orders(), incarnation, finding }).unwrap();
    assert_eq!(w.group().generation, from);
    w.resume();
    w.pass(3.0);
    assert_eq!((w.group().generation, w.held_records()), (to, held));
}

#[test]
fn a_move_that_was_begun_under_an_earlier_epoch_does_not_count() {
    let mut w = World::ordered_by(Key, 2);
    let held = w.hold_keys();
    w.delay = Box::new(is_end_of_move);
    w.run(scale(3)).unwrap();
    w.pass(0.5);
    let stale = w.delayed.remove(0);
    w.run(set_order(Shard)).unwrap();
    w.perform(stale);
    assert!(w.state.is_moving_held_keys(&orders(), &billing()));
    w.resume();
    w.pass(10.0);
    assert!(!w.state.is_moving_held_keys(&orders(), &billing()));
    assert!(w.old_refusal().unwrap().contains("held keys"));
    assert_eq!(w.held_records(), held);
}

#[test]
fn a_seek_ends_a_move_and_drops_the_held_keys() {
    let mut w = World::ordered_by(Key, 2);
    w.hold_keys();
    w.delay = Box::new(is_move);
    w.run(scale(3)).unwrap();
    w.pass(0.5);
    w.apply(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Latest }).unwrap();
    w.resume();
    w.pass(2.0);
    assert_eq!((w.hire(1)[0].grants.len(), w.held_records().len()), (3, 0));
}

#[test]
fn the_barrier_waits_for_held_records_without_a_key() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(1);
    assert_eq!(w.hold_record(None).unwrap().shard, ShardIndex(1));
    w.run(scale(1)).unwrap();
    w.work(5, &mut workers);
    assert_eq!(w.group().generation, Generation(1));
    let [obstacle] = w.status().obstacles.try_into().unwrap();
    assert_eq!((obstacle.kind, obstacle.shards), (ObstacleKind::Barrier, vec![ShardIndex(1)]));
    assert!(obstacle.message.contains("without a key"));
    w.redis.shard(1).give_up_held();
    w.work(3, &mut workers);
    assert_eq!((w.group().generation, workers[0].reads()), (Generation(2), vec!["0".into()]));
}

#[test]
fn a_group_ordered_by_shard_finishes_its_redriven_records_first_unless_its_members_are_old() {
    let mut w = World::ordered_by(Shard, 2);
    let mut workers = w.hire(1);
    w.hold_record(None).unwrap();
    w.run(scale(1)).unwrap();
    w.work(5, &mut workers);
    assert_eq!((w.group().generation, w.route(None)), (Generation(1), Ok(RedriveRoute::Append)));
    assert!(w.status().obstacles[0].message.contains("redriven records"));

    w.dismiss(workers.remove(0));
    let mut old = w.join(Member::guarded("old"));
    w.pass(3.0);
    w.converge(&mut [&mut old]);
    w.pass(100.0);
    // The removed shard stays, for a member that can deliver the record.
    assert_eq!(
        (w.group().generation, old.reads(), w.redis.shard(1).held().len()),
        (Generation(2), vec![0, 1], 1)
    );
    w.redis.shard(1).give_up_held();
    w.pass(3.0);
    w.converge(&mut [&mut old]);
    assert_eq!(old.reads(), [0]);
}

#[test]
fn redriven_records_hold_the_barrier_among_so_many_groups_that_views_are_partial() {
    let mut w = World::ordered_by(Shard, 2);
    (0..3).for_each(|n| _ = w.run(create_group(&format!("g{n}"), &Create::default())).unwrap());
    let mut workers = w.hire(1);
    w.work(5, &mut workers);
    w.hold_record(None).unwrap();
    w.run(scale(3)).unwrap();
    w.work(1, &mut workers);
    assert_eq!(w.group().generation, Generation(1));
}

#[test]
fn held_keys_stay_readable_while_the_stream_has_no_shard() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(1);
    let held = w.hold_keys();
    w.run(scale(0)).unwrap();
    w.work(70, &mut workers);
    assert_eq!((w.group().generation, workers[0].reads()), (Generation(2), vec!["0".into(), "1".into()]));
    assert!(w.route(Some("k")).unwrap_err().to_string().contains("has no shard"));
    w.run(scale(1)).unwrap();
    w.work(70, &mut workers);
    assert_eq!((w.held_records(), workers[0].reads(), w.redis.shards().count()), (held, vec!["0".into()], 1));
}

#[test]
fn keys_whose_shard_was_deleted_are_held_in_another() {
    let mut w = World::with(&Create { keep: Some(100), ..shards(4) });
    w.state.switch(rsc_core::FORMAT);
    w.run(set_order(Key)).unwrap();
    let mut workers = w.hire(1);
    for count in [3, 1] {
        w.redis.shard(0).write(1);
        w.run(scale(count)).unwrap();
        w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
        w.work(3, &mut workers);
    }
    w.work(65, &mut workers);
    assert_eq!(w.redis.shards().count(), 1);
    w.run(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Earliest }).unwrap();
    w.rebalance(&mut workers);
    let held = w.hold_keys();
    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    w.work(3, &mut workers);
    assert_eq!(
        (w.group().generation, workers[0].reads(), w.held_records()),
        (Generation(2), vec!["0".into()], held)
    );
}

#[test]
fn a_redrive_is_held_for_modern_members_and_else_appended_unless_that_reaches_another_group() {
    let is_held = |w: &World| w.route(Some("k")).map(|route| route != RedriveRoute::Append);
    assert_eq!(is_held(&World::ordered_by(Key, 2)), Ok(true));
    let mut w = World::ordered_by(Shard, 2);
    assert_eq!(is_held(&w), Ok(false));
    let worker = w.hire(1).remove(0);
    assert_eq!(is_held(&w), Ok(true));
    w.dismiss(worker);
    assert_eq!(is_held(&w), Ok(true));
    let mut old = w.join(Member::v1("old"));
    assert_eq!(is_held(&w), Ok(false));
    w.leave(&mut old);
    assert_eq!(is_held(&w), Ok(false));

    w.run(create_group("audit", &Create::default())).unwrap();
    let refused = w.state.redrive_route(&orders(), &"audit".parse().unwrap(), ShardIndex(0), &record(None));
    assert!(refused.unwrap_err().to_string().contains("would also reach `billing`"));
}

#[test]
fn a_restored_group_finds_its_generation_before_it_finishes_a_move() {
    let mut w = World::with(&Create { keep: Some(100), ..shards(2) });
    w.state.switch(rsc_core::FORMAT);
    w.run(set_order(Key)).unwrap();
    let backup = w.state.clone();
    let (held, mut workers) = (w.hold_keys(), w.hire(1));
    w.redis.shard(0).write(1);
    w.redis.shard(0).read(&workers[0].grants[&slice("0")]).unwrap();
    w.delay = Box::new(is_move);
    w.run(scale(5)).unwrap();
    w.work(1, &mut workers);
    let first = w.delayed.remove(0);
    w.perform(first);

    w.restore_unsettled(backup);
    w.steps.clear();
    assert_eq!((w.group().generation, w.group().order), (Generation(1), Key));
    w.delay = Box::new(|_| true);
    assert!(w.hire(1)[0].grants.is_empty());
    w.resume();
    w.pass(1.0);
    assert!(w.steps.iter().all(|step| !matches!(step, Step::MoveHeld(it) if it.generation != Generation(2))));
    assert_eq!((w.hire(1)[0].grants.len(), w.held_records()), (5, held));
}

#[test]
fn a_restored_group_passes_generations_that_are_older_than_its_held_records_without_a_key() {
    let mut w = World::with(&Create { keep: Some(100), ..shards(1) });
    w.state.switch(rsc_core::FORMAT);
    w.run(set_order(Key)).unwrap();
    let mut workers = w.hire(1);
    for (shard, count) in [(0, 1), (0, 3), (0, 2), (1, 4)] {
        w.redis.shard(shard).write(1);
        w.redis.shard(shard).read(&workers[0].grants[&slice(&shard.to_string())]).unwrap();
        if count == 4 {
            w.hold_record(None).unwrap();
        }
        w.run(scale(count)).unwrap();
        w.work(3, &mut workers);
    }
    assert_eq!(w.group().generation, Generation(3));
    w.restore_unsettled(w.state.clone());
    assert_eq!(w.group().generation, Generation(1));
    w.pass(3.0);
    assert_eq!((w.group().generation, w.hire(1)[0].grants.len()), (Generation(3), 2));
}

#[test]
fn a_group_that_was_ordered_by_key_only_after_the_backup_drains() {
    for holds_keys in [false, true] {
        let mut w = World::ordered_by(Shard, 2);
        let backup = w.state.clone();
        w.run(set_order(Key)).unwrap();
        let held = if holds_keys { w.hold_keys() } else { BTreeMap::new() };
        w.restore_unsettled(backup);
        w.pass(5.0);
        assert_eq!((w.group().order, w.old_refusal().is_some(), w.held_records()), (Shard, holds_keys, held));
        assert_eq!(w.events.contains(&Event::SlicesFound { group: billing() }), holds_keys);
    }
}

#[test]
fn whatever_is_late_each_key_has_one_owner_and_its_held_records_stay_in_order_in_its_shard() {
    let (mut moves, mut splits) = (0, 0);
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut w = World::ordered_by(Key, 3);
        let (mut workers, mut held) = (w.hire(5), w.hold_keys());
        let (mut delays, mut orphans) = (rng.fork(), Vec::new());
        w.delay = Box::new(move |_| delays.u8(..10) == 0);
        for turn in 0..300 {
            let worker = rng.usize(..workers.len());
            match rng.u8(..40) {
                0..14 => w.report(&mut workers[worker]),
                14..20 => workers[worker].revoking.clear(),
                20..23 => {
                    let keys = |slice: &Slice| slice.keys.first()..=slice.keys.last();
                    let load = |slice: &Slice| (*slice, backlog(rng.u64(..3) * 9000, rng.u16(keys(slice))));
                    workers[worker].loads = workers[worker].grants.keys().map(load).collect();
                    w.report(&mut workers[worker]);
                }
                23..26 => {
                    let key = format!("k{}", rng.u8(..20));
                    held.entry(key.clone()).or_default().extend(w.hold_record(Some(&key)));
                }
                26..31 if !w.delayed.is_empty() => {
                    let action = w.delayed.swap_remove(rng.usize(..w.delayed.len()));
                    w.perform(action);
                }
                31 => _ = w.apply(scale(rng.u32(..7))),
                32 if rng.bool() => _ = w.apply(set_order(if rng.u8(..3) == 0 { Shard } else { Key })),
                33 => w.dismiss(std::mem::replace(&mut workers[worker], Worker::new(&format!("t{turn}")))),
                34 if rng.bool() => {
                    // A deposed leader's steps reach Redis at any later time, and their results reach nobody.
                    orphans.extend(w.delayed.extract_if(.., |action| matches!(action, Action::Run(..))));
                    w.fail_over();
                }
                36 => {
                    if let Some(Action::Run(_, step)) = rng.choice(&orphans) {
                        w.redis.run(step);
                    }
                }
                35 if rng.u8(..8) == 0 => w.pass(65.0),
                37 => w.rebalance(&mut workers),
                _ => w.pass(0.3),
            }
            let owned =
                Vec::from_iter(workers.iter().flat_map(|it| it.grants.keys().chain(it.revoking.keys())));
            assert!(
                owned.iter().all(|a| owned.iter().filter(|b| a.overlaps(***b)).count() == 1),
                "seed {seed}"
            );
            if !owned.is_empty() && !w.state.is_moving_held_keys(&orders(), &billing()) {
                assert_eq!(w.held_records(), held, "seed {seed}");
            }
        }
        w.resume();
        workers.iter_mut().for_each(|worker| worker.loads.clear());
        w.work(8, &mut workers);
        let group = w.group();
        assert_eq!(
            (group.state, group.generation),
            (GroupState::Stable, w.routing().generation),
            "seed {seed}"
        );
        assert_eq!(w.held_records(), held, "seed {seed}");
        moves += w
            .log
            .iter()
            .filter(|it| matches!(it.op, Op::Found { finding: Finding::Moved { .. }, .. }))
            .count();
        splits += w.plans();
    }
    assert!(moves > 100 && splits > 100, "too idle to prove anything: {moves}, {splits}");
}
