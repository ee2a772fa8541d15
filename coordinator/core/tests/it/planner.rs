//! How the leader splits, merges and moves the slices of a group ordered by key.

use rsc_core::{Action, HeartbeatAction, Op};
use rsc_protocol::GroupOrder::{Key, Shard};
use rsc_protocol::http::{Heartbeat, SliceLoad, StuckRecord};
use rsc_protocol::{EntryId, Incarnation, limits};

use crate::workers::*;
use crate::world::*;

fn reads(workers: &[Worker]) -> Vec<String> {
    workers.iter().map(|worker| worker.reads().join(" ")).collect()
}

fn report_all(workers: &mut [Worker], load: SliceLoad) {
    workers
        .iter_mut()
        .for_each(|worker| (worker.usual_load, worker.loads) = (Some(load), Default::default()));
}

/// One shard in `count` equal slices, one for each worker.
fn split_evenly(count: usize) -> (World, Vec<Worker>) {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(count);
    report_all(&mut workers, IDLE);
    w.work(1, &mut workers);
    assert_eq!(w.slice_count() as usize, count);
    (w, workers)
}

#[test]
fn an_idle_member_gets_half_of_a_backlog_once_the_whole_is_released() {
    let mut w = World::ordered_by(Key, 1);
    let [mut a, mut b] = w.hire(2).try_into().unwrap();
    let whole = a.grants[&slice("0")].grant_epoch;
    a.loads.insert(slice("0"), backlog(5000, 0x3000));
    w.report(&mut a);
    w.pass(0.01);
    w.report(&mut a);
    w.report(&mut b);
    assert_eq!(
        (Vec::from_iter(a.revoking.keys()), a.reads(), b.reads()),
        (vec![&slice("0")], vec![], vec![])
    );
    let shown = &w.status().shards[0].slices[1];
    assert_eq!((shown.revoking, shown.owner.as_ref().unwrap().as_str()), (true, "m00"));

    let mut workers = [a, b];
    w.rebalance(&mut workers);
    assert_eq!(reads(&workers), ["0/0000-2fff", "0/3000-ffff"]);
    assert!(workers.iter().flat_map(|it| it.grants.values()).all(|half| half.grant_epoch > whole));
}

#[test]
fn one_plan_splits_the_heaviest_backlogs() {
    let mut w = World::ordered_by(Key, 3);
    let mut workers = w.hire(5);
    // The spare members count only once they are heard from again.
    w.pass(5.0);
    for (worker, ms) in workers.iter_mut().zip([9000, 1000, 5000]) {
        worker.loads.insert(*worker.grants.keys().next().unwrap(), backlog(ms, 0x8000));
    }
    let light = workers[1].reads();
    for worker in &mut workers {
        w.drive(&mut w.call(&worker.heartbeat()));
    }
    w.settle();
    w.rebalance(&mut workers);
    assert_eq!((w.plans(), w.slice_count(), workers[1].reads()), (1, 5, light));
    assert!(workers.iter().all(|worker| worker.grants.len() == 1));
}

#[test]
fn a_slice_that_is_pinned_unreported_nearly_done_or_one_key_is_not_split() {
    let splits = |load| {
        let mut w = World::ordered_by(Key, 1);
        let mut workers = w.hire(2);
        workers[0].usual_load = load;
        w.work(2, &mut workers);
        w.slice_count() > 1
    };
    let heavy = backlog(5000, 0x8000);
    assert!(splits(Some(heavy)));
    assert!(!splits(None));
    assert!(!splits(Some(SliceLoad { is_pinned: true, ..heavy })));
    assert!(!splits(Some(SliceLoad { backlog_ms: 150, ..heavy })));
    assert!(!splits(Some(SliceLoad { split_at: None, ..heavy })));
    assert!(!splits(Some(SliceLoad { split_at: Some(0), ..heavy })));
}

#[test]
fn a_backlog_shrinks_with_the_age_of_its_report() {
    for (age, slices) in [(0.5, 2), (2.0, 1)] {
        let mut w = World::ordered_by(Key, 1);
        let mut workers = w.hire(1);
        workers[0].usual_load = Some(backlog(2000, 0x8000));
        w.rebalance(&mut workers);
        w.pass(age);
        w.report(&mut Worker::new("late"));
        w.pass(0.1);
        assert_eq!(w.slice_count(), slices);
    }
}

#[test]
fn a_member_that_is_busy_silent_or_stopping_gets_no_half() {
    let mut w = World::ordered_by(Key, 2);
    let mut workers = w.hire(3);
    let mut stopping = Worker::new("static").heartbeat();
    stopping.static_member = Some(true);
    w.send(&stopping);
    w.pass(5.0);
    w.send(&Heartbeat { member_epoch: -1, ..stopping });
    workers[0].usual_load = Some(backlog(60_000, 0x8000));
    workers[1].usual_load = Some(SliceLoad { busy_percent: 50, ..IDLE });
    w.work(2, &mut workers[..2]);
    assert_eq!(w.plans(), 0);

    workers[1].usual_load = Some(SliceLoad { busy_percent: 49, ..IDLE });
    w.rebalance(&mut workers[..2]);
    assert_eq!((w.plans(), workers[1].grants.len()), (1, 2));
}

#[test]
fn a_member_is_there_while_its_heartbeat_is_held_and_not_once_that_breaks() {
    for (breaks, slices) in [(false, 2), (true, 1)] {
        let mut w = World::ordered_by(Key, 1);
        let mut workers = w.hire(2);
        let mut call = w.call(&Heartbeat { hold_ms: Some(30_000), ..workers[1].heartbeat() });
        assert!(matches!(w.drive(&mut call), HeartbeatAction::Hold { .. }));
        if breaks {
            w.leader.closed(&call, w.now)
        } else {
            w.pass(20.0)
        }
        workers[0].usual_load = Some(backlog(60_000, 0x8000));
        w.rebalance(&mut workers[..1]);
        assert_eq!(w.slice_count(), slices);
    }
}

#[test]
fn a_report_from_before_a_grant_says_nothing_of_it() {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(1);
    workers[0].usual_load = Some(backlog(60_000, 0x8000));
    w.rebalance(&mut workers);
    w.run(Op::Seek { stream: orders(), group: billing(), to: rsc_core::SeekTo::Latest }).unwrap();
    w.report(&mut Worker::new("late"));
    w.pass(1.0);
    assert_eq!(w.plans(), 0);
}

#[test]
fn spare_members_share_a_shard_while_that_costs_redis_little() {
    for (read_per_second, slices) in [(0, 8), (10_000, 5), (25_000, 2), (25_001, 1)] {
        let mut w = World::ordered_by(Key, 1);
        let mut workers = w.hire(8);
        report_all(&mut workers, SliceLoad { read_per_second, ..IDLE });
        w.work(30, &mut workers);
        assert_eq!((w.slice_count(), w.plans()), (slices, usize::from(slices > 1)), "{read_per_second}");
    }
    assert_eq!(reads(&split_evenly(4).1), ["0/0000-3fff", "0/8000-bfff", "0/4000-7fff", "0/c000-ffff"]);
}

#[test]
fn a_spare_member_takes_a_slice_from_one_that_has_several_before_anything_is_split() {
    let (mut w, mut workers) = split_evenly(4);
    w.dismiss(workers.pop().unwrap());
    workers.push(Worker::new("new"));
    report_all(&mut workers, IDLE);
    w.work(2, &mut workers);
    assert_eq!(w.slice_count(), 4);
    assert!(workers.iter().all(|worker| worker.grants.len() == 1));
}

#[test]
fn slices_merge_after_ten_quiet_seconds_until_each_shard_is_one_evenly_spread() {
    let mut w = World::ordered_by(Key, 4);
    let mut workers = w.hire(2);
    let all_to_one =
        [("0/8000-ffff", "m00"), ("0/4000-7fff", "m01"), ("1", "m00"), ("2", "m00"), ("3/0001-ffff", "m00")];
    w.apply(w.assignment(&all_to_one)).unwrap();
    report_all(&mut workers, IDLE);
    w.work(9, &mut workers);
    assert_eq!(w.slice_count(), 7);
    w.work(16, &mut workers);
    assert_eq!((w.slice_count(), workers[0].grants.len(), workers[1].grants.len()), (4, 2, 2));
}

#[test]
fn slices_that_are_busy_together_pinned_or_stuck_do_not_merge() {
    let merges = |load, stuck: Option<StuckRecord>| {
        let (mut w, mut workers) = split_evenly(2);
        w.dismiss(workers.pop().unwrap());
        (workers[0].usual_load, workers[0].stuck) = (Some(load), stuck);
        w.work(15, &mut workers);
        w.slice_count() == 1
    };
    assert!(merges(SliceLoad { busy_percent: 24, ..IDLE }, None));
    assert!(!merges(SliceLoad { busy_percent: 25, ..IDLE }, None));
    assert!(!merges(SliceLoad { is_pinned: true, ..IDLE }, None));
    assert!(!merges(SliceLoad { backlog_ms: 1, ..IDLE }, None));
    let stuck = StuckRecord {
        record_id: EntryId::ZERO,
        key: None,
        attempts: 1,
        for_ms: 1,
        error: None,
        retry_in_ms: None,
        held_keys_full: false,
        output_blocked: false,
    };
    assert!(!merges(IDLE, Some(stuck)));
}

#[test]
fn slices_merge_at_once_when_reading_becomes_heavy_unless_handlers_need_them() {
    for (read_per_second, busy_percent, slices) in
        [(12_500, 0, 8), (20_000, 0, 2), (200_000, 0, 1), (200_000, 60, 8)]
    {
        let (mut w, mut workers) = split_evenly(8);
        report_all(&mut workers, SliceLoad { read_per_second, busy_percent, ..IDLE });
        w.work(1, &mut workers);
        assert_eq!(w.slice_count(), slices, "{read_per_second}");
        let plans = w.plans();
        w.work(30, &mut workers);
        assert_eq!(w.plans(), plans, "{read_per_second}");
    }
}

#[test]
fn a_steady_load_settles_and_stays() {
    // In percent of one member, over all keys of each of two shards.
    for (demand, members) in [(5, 1), (5, 6), (70, 2), (130, 3), (130, 4), (300, 8), (300, 5), (900, 8)] {
        let mut w = World::ordered_by(Key, 2);
        let mut workers = w.hire(members);
        let mut plans = Vec::new();
        for _ in 0..60 {
            for worker in &mut workers {
                let load = |keys: rsc_protocol::KeyRange| match (f64::from(demand) * keys.share()) as u32 {
                    100.. => backlog(5000, keys.first().midpoint(keys.last()) + 1),
                    busy => SliceLoad { busy_percent: busy as u8, read_per_second: 1000, ..IDLE },
                };
                worker.loads = worker.grants.keys().map(|&slice| (slice, load(slice.keys))).collect();
            }
            w.work(1, &mut workers);
            plans.push(w.plans());
        }
        assert_eq!(plans[25], plans[59], "{demand} % on {members}");
        assert!(workers.iter().all(|worker| !worker.grants.is_empty()), "{demand} % on {members}");
    }
}

#[test]
fn a_plan_that_is_lost_is_made_again_and_one_that_is_late_does_nothing() {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(2);
    w.delay = Box::new(|action| matches!(action, Action::Propose(Op::Assign { .. })));
    workers[0].loads.insert(slice("0"), backlog(60_000, 0x8000));
    w.work(1, &mut workers);
    assert_eq!(w.delayed.len(), 1);
    w.work(1, &mut workers);
    assert_eq!(w.delayed.len(), 2);
    w.dismiss(workers.remove(0));
    w.report(&mut Worker::new("new"));
    let before = w.state.clone();
    w.resume();
    assert_eq!(w.state, before);
}

#[test]
fn a_plan_cannot_split_a_group_ordered_by_shard_or_name_what_the_group_lacks() {
    for (order, slices) in
        [(Shard, ("0/8000-ffff", "m01")), (Key, ("0/8000-ffff", "nobody")), (Key, ("9", "m01"))]
    {
        let mut w = World::ordered_by(order, 1);
        w.hire(2);
        let before = w.state.clone();
        w.apply(w.assignment(&[slices])).unwrap();
        let Op::Assign { stream, group, epoch, slices, paces, .. } = w.assignment(&[("0", "m01")]) else {
            unreachable!()
        };
        w.apply(Op::Assign { stream, group, incarnation: Incarnation(0), epoch, slices, paces }).unwrap();
        assert_eq!(w.state, before);
    }
}

#[test]
fn a_shard_never_has_more_slices_than_the_limit() {
    let mut w = World::ordered_by(Key, 1);
    w.hire(2);
    let points = Vec::from_iter((0..200).map(|n| format!("0/{0:04x}-{0:04x}", n)));
    w.apply(w.assignment(&Vec::from_iter(points.iter().map(|it| (it.as_str(), "m01"))))).unwrap();
    assert_eq!(w.slice_count() as usize, limits::SLICES);
}

#[test]
fn a_crowded_shard_merges_what_is_done_to_split_what_is_not() {
    let mut w = World::ordered_by(Key, 1);
    let mut workers = w.hire(2);
    let points = Vec::from_iter((0..limits::SLICES - 1).map(|n| format!("0/{0:04x}-{0:04x}", n)));
    w.apply(w.assignment(&Vec::from_iter(points.iter().map(|it| (it.as_str(), "m01"))))).unwrap();
    report_all(&mut workers, IDLE);
    workers[0].loads.insert(slice("0/007f-ffff"), backlog(60_000, 0x8000));
    w.work(2, &mut workers);
    assert_eq!(reads(&workers), ["0/007f-7fff", "0/0000-007e 0/8000-ffff"]);
}

#[test]
fn the_last_member_leaves_whole_shards_and_a_fence_raises_only_its_own_keys() {
    let (mut w, mut workers) = split_evenly(2);
    let kept = workers[0].grants[&slice("0/0000-7fff")].grant_epoch;
    w.run(Op::Evict { stream: orders(), group: billing(), member: "m01".parse().unwrap() }).unwrap();
    let spec = w.redis.shard(0).spec().groups[0].clone();
    assert_eq!((spec.epoch, spec.slices.len(), spec.slices[0].0), (kept, 1, slice("0/8000-ffff").keys));
    assert!(spec.slices[0].1 > kept);
    assert!(w.redis.shard(0).fences(&workers[1].grants[&slice("0/8000-ffff")]));
    assert!(!w.redis.shard(0).fences(&workers[0].grants[&slice("0/0000-7fff")]));
    w.dismiss(workers.remove(0));
    assert_eq!(w.slice_count(), 1);
}
