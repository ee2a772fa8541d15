//! Balance by load: when shards move, and what a join or a leave keeps of it. The simulator checks how close it comes to the best.

use std::collections::BTreeMap;

use rsc_core::Op;
use rsc_protocol::GroupOrder::{self, Key, Shard};
use rsc_protocol::Slice;
use rsc_protocol::http::{SliceLoad, SliceWork};

use crate::workers::*;
use crate::world::*;

/// Workers whose counters grow with a load.
struct Run {
    w: World,
    workers: Vec<Worker>,
    /// The records a second of each shard, spread evenly over its keys.
    rates: Vec<u64>,
    /// The microseconds that a record of a shard takes a worker, and the quickest such record.
    time: fn(usize, u32) -> (u64, u64),
    is_pinned: bool,
}

fn first_is_slow(worker: usize, _: u32) -> (u64, u64) {
    if worker == 0 { (2000, 2000) } else { (1000, 1000) }
}

impl Run {
    fn new(order: GroupOrder, workers: usize, rates: &[u64], time: fn(usize, u32) -> (u64, u64)) -> Self {
        let mut w = World::ordered_by(order, rates.len() as u32);
        Self { workers: w.hire(workers), w, rates: rates.into(), time, is_pinned: false }
    }

    /// Three workers, one at half speed, which have ended with 2, 4 and 4 shards.
    fn balanced() -> Self {
        let mut run = Self::new(Shard, 3, &[150; 10], first_is_slow);
        run.work(20);
        assert_eq!(run.counts(), [2, 4, 4]);
        run
    }

    fn work(&mut self, seconds: u32) {
        for _ in 0..seconds {
            for (number, worker) in self.workers.iter_mut().enumerate() {
                let load = |&slice: &Slice| {
                    let records = (self.rates[slice.shard.0 as usize] as f64 * slice.keys.share()) as u64;
                    let (mean, quickest) = (self.time)(number, slice.shard.0);
                    let old = worker.loads.get(&slice).and_then(|it| it.work).unwrap_or_default();
                    let work = Some(SliceWork {
                        calls: old.calls + records,
                        records: old.records + records,
                        busy_us: old.busy_us + records * mean,
                        quickest_us: old.quickest_us + records * quickest,
                        by_keys: Some([255; 16]),
                    });
                    let busy_percent = (records * mean / 10_000).min(100) as u8;
                    (slice, SliceLoad { busy_percent, work, is_pinned: self.is_pinned, ..IDLE })
                };
                worker.loads = worker.grants.keys().map(load).collect();
            }
            self.w.work(1, &mut self.workers);
        }
    }

    fn counts(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.grants.len()).collect()
    }

    fn moves(&self) -> u64 {
        self.w.group().balance_moves
    }
}

#[test]
fn a_slow_member_gives_up_shards_in_one_plan_which_a_new_leader_keeps() {
    let mut run = Run::balanced();
    let moves = run.moves();
    assert!((1..=2).contains(&moves), "{moves}");
    run.work(100);
    run.w.fail_over();
    run.work(100);
    assert_eq!((run.w.plans(), run.moves()), (1, moves));
    assert_eq!(Vec::from_iter(run.w.status().members.iter().map(|it| it.load_percent)), [Some(60); 3]);
}

#[test]
fn a_new_leader_balances_a_group_that_needs_it() {
    let mut run = Run::new(Shard, 3, &[150; 10], first_is_slow);
    run.w.fail_over();
    run.work(50);
    assert_eq!(run.counts(), [2, 4, 4]);
}

#[test]
fn nothing_moves_for_a_light_load_a_few_calls_a_burst_a_pinned_slice_or_beside_an_old_member() {
    let moves = |rate, change: fn(&mut Run)| {
        let mut run = Run::new(Shard, 3, &[rate; 12], first_is_slow);
        change(&mut run);
        run.work(30);
        run.moves()
    };
    assert!(moves(150, |_| {}) > 0);
    assert_eq!(moves(45, |_| {}), 0);
    assert_eq!(
        moves(1, |run| run.time =
            |worker, _| if worker == 0 { (170_000, 170_000) } else { (100_000, 100_000) }),
        0
    );
    let burst = |run: &mut Run| {
        run.work(5);
        run.rates.fill(10);
    };
    assert_eq!(moves(400, burst), 0);
    assert_eq!(moves(150, |run| run.is_pinned = true), 0);
    let join_old = |run: &mut Run| {
        let mut old = run.w.join(Member::guarded("old"));
        run.w.rebalance(&mut run.workers);
        run.w.converge(&mut [&mut old]);
    };
    assert_eq!(moves(150, join_old), 0);
}

#[test]
fn a_shard_goes_nowhere_where_it_would_fall_behind() {
    // The fast worker's two shards need 120 %, and either would need 108 % at the slow one, which has nothing else to do.
    let mut run =
        Run::new(Shard, 2, &[600, 600, 1], |worker, _| if worker == 0 { (1800, 1800) } else { (1000, 1000) });
    run.w.apply(run.w.assignment(&[("0", "m01"), ("1", "m01"), ("2", "m00")])).unwrap();
    run.w.rebalance(&mut run.workers);
    run.work(60);
    assert_eq!(run.moves(), 0);
}

#[test]
fn a_costly_shard_is_taken_for_a_slow_member_once_at_most() {
    let mut run =
        Run::new(Shard, 2, &[200; 4], |_, shard| if shard == 0 { (4000, 4000) } else { (1000, 1000) });
    run.work(100);
    let moves = run.moves();
    run.w.fail_over();
    run.work(100);
    assert_eq!(run.moves(), moves);
    assert!(run.workers.iter().any(|worker| worker.reads() == ["0"]));
}

#[test]
fn handlers_that_wait_for_each_other_do_not_count_as_slow() {
    let moves = |time| {
        let mut run = Run::new(Shard, 2, &[100; 8], time);
        run.work(30);
        run.moves()
    };
    assert_eq!(moves(|worker, _| (if worker == 0 { 3000 } else { 1500 }, 1500)), 0);
    assert_eq!(moves(|worker, _| if worker == 0 { (3000, 3000) } else { (1500, 1500) }), 1);
}

#[test]
fn a_slow_member_hands_its_only_shard_to_a_spare_once() {
    let mut run =
        Run::new(Shard, 3, &[300, 300], |worker, _| if worker == 1 { (1000, 1000) } else { (2500, 2500) });
    assert_eq!(run.counts(), [1, 1, 0]);
    run.work(100);
    assert_eq!((run.counts(), run.moves()), (vec![0, 1, 1], 1));
}

#[test]
fn slices_are_cut_by_speed_stay_while_busy_and_merge_once_calm() {
    let mut run = Run::new(Key, 2, &[400, 400], first_is_slow);
    run.work(100);
    let share: f64 = run.workers[0].grants.keys().map(|slice| slice.keys.share()).sum();
    assert!((0.62..0.72).contains(&share) && run.w.plans() == 1, "{share}");
    run.rates.fill(200);
    run.work(30);
    assert_eq!((run.w.plans(), run.w.slice_count()), (1, 3));
    run.rates.fill(10);
    run.work(30);
    assert_eq!((run.counts(), run.w.slice_count()), (vec![1, 1], 2));
}

#[test]
fn a_join_and_a_leave_keep_the_proportions_and_move_nothing_else() {
    let mut run = Run::balanced();
    let before = Vec::from_iter(run.workers.iter().map(Worker::reads));
    let has_kept = |now: &[String], then: &[String]| now.iter().all(|it| then.contains(it));
    run.workers.push(Worker::new("new"));
    run.w.rebalance(&mut run.workers);
    assert_eq!(run.counts(), [2, 3, 3, 2]);
    assert!(run.workers.iter().zip(&before).all(|(worker, before)| has_kept(&worker.reads(), before)));

    let mut run = Run::balanced();
    run.w.dismiss(run.workers.pop().unwrap());
    run.w.rebalance(&mut run.workers);
    assert_eq!(run.counts(), [3, 7]);
    assert!(run.workers.iter().zip(&before).all(|(worker, before)| has_kept(before, &worker.reads())));
}

#[test]
fn a_seek_keeps_the_balance_and_a_reshard_or_an_old_member_evens_the_counts() {
    let counts = |change: fn(&mut World)| {
        let mut run = Run::balanced();
        change(&mut run.w);
        let summary: BTreeMap<_, _> = run.w.group().target_assignment_summary;
        Vec::from_iter(summary.into_values())
    };
    let seek = |w: &mut World| {
        w.run(Op::Seek { stream: orders(), group: billing(), to: rsc_core::SeekTo::Latest }).unwrap();
    };
    assert_eq!(counts(seek), [2, 4, 4]);
    assert!(counts(|w| _ = w.join(Member::guarded("old"))).iter().all(|count| (2..=3).contains(count)));
    let reshard = |w: &mut World| {
        w.run(scale(12)).unwrap();
        w.pass(5.0);
    };
    assert_eq!(counts(reshard), [4, 4, 4]);
}
