//! The autoscaler, on generated and recorded loads that are written to the shards and found by the audit.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::num::NonZeroU32;

use rsc_core::{Action, Deployment, FORMAT, Op, Rejection};
use rsc_protocol::http::AutoscaleVerdict::{self, *};
use rsc_protocol::http::{AutoscaleDecision, Create, SliceLoad, StuckRecord, Update};
use rsc_protocol::{Autoscale, GroupOrder, shard_for_key};

use crate::outputs::blocked_output;
use crate::workers::{IDLE, Worker, backlog};
use crate::world::*;

/// How often records are written, in seconds.
const STEP: f64 = 0.5;

fn settings(range: &str, target_rate: u64) -> Update {
    Update { autoscale: Some(range.parse().unwrap()), target_rate: Some(target_rate), ..Update::default() }
}

fn update(body: &Update) -> Op {
    Op::update_stream(orders(), body).unwrap()
}

/// A world with a producer, and with workers that report once a second.
struct Run {
    w: World,
    rng: fastrand::Rng,
    /// The part of the records that have the key `hot`.
    hot_share: f64,
    has_keys: bool,
    /// The part of a record that is still to be written.
    owed: f64,
    workers: Vec<Worker>,
    /// Records that a shard's owner handles in a step, if not all.
    speeds: BTreeMap<u32, usize>,
}

impl Run {
    /// A stream with no group.
    fn new(count: u32, range: &str, target_rate: u64) -> Self {
        let mut w = World::empty();
        w.state.switch(FORMAT);
        let body = Create { initial_shard_count: Some(count), keep: Some(300), ..Create::default() };
        w.run(create_stream("orders", &body)).unwrap();
        w.run(update(&settings(range, target_rate))).unwrap();
        let (rng, workers, speeds) = (fastrand::Rng::with_seed(7), Vec::new(), BTreeMap::new());
        Self { w, rng, hot_share: 0.0, has_keys: true, owed: 0.0, workers, speeds }
    }

    /// Two shards for 10 records a second each, with a group of two workers.
    fn with_group(order: GroupOrder) -> Self {
        let mut run = Self::new(2, "1..32", 10);
        run.w.run(create_group("billing", &Create { order: Some(order), ..shards(2) })).unwrap();
        run.workers = run.w.hire(2);
        run
    }

    fn count(&self) -> u32 {
        self.w.state.routing_head(&orders(), None).unwrap().shard_count
    }

    fn step(&mut self, keys: impl IntoIterator<Item = String>) {
        let (count, mut routed) = (NonZeroU32::new(self.count()).unwrap(), BTreeMap::<_, Vec<_>>::new());
        for key in keys {
            routed
                .entry(shard_for_key(key.as_bytes(), count).0)
                .or_default()
                .push(self.has_keys.then_some(key));
        }
        routed.into_iter().for_each(|(shard, keys)| self.w.redis.shard(shard).write_keys(keys));
        for worker in &mut self.workers {
            for (slice, grant) in &worker.grants {
                let most = self.speeds.get(&slice.shard.0).copied().unwrap_or(usize::MAX);
                _ = self.w.redis.shard(slice.shard.0).read_up_to(most, grant);
            }
            worker.revoking.clear();
            self.w.report(worker);
        }
        self.w.pass(STEP);
        self.w.steps.clear();
    }

    /// Writes at a rate that depends on the seconds since the call.
    fn vary(&mut self, seconds: f64, rate: impl Fn(f64) -> f64) {
        for step in 0..(seconds / STEP) as u32 {
            self.owed += rate(f64::from(step) * STEP) * STEP;
            let records = self.owed as usize;
            self.owed -= records as f64;
            let key = |_| match self.rng.f64() < self.hot_share {
                true => "hot".to_owned(),
                false => self.rng.u16(..).to_string(),
            };
            let keys = Vec::from_iter((0..records).map(key));
            self.step(keys);
        }
    }

    fn write(&mut self, seconds: f64, rate: f64) {
        self.vary(seconds, |_| rate);
    }

    fn decisions(&self) -> Vec<AutoscaleDecision> {
        self.w.state.autoscale_decisions(&orders())
    }

    fn verdicts(&self) -> Vec<AutoscaleVerdict> {
        self.decisions().iter().map(|it| it.verdict).collect()
    }

    /// The counts that the stream has had since its first.
    fn counts(&self) -> Vec<u32> {
        self.w
            .state
            .migrations(&orders(), None)
            .unwrap()
            .migrations
            .iter()
            .map(|it| it.to_shard_count)
            .collect()
    }

    /// How often a growth followed a shrink, or the reverse.
    fn turns(&self) -> usize {
        let reshards = self.w.state.migrations(&orders(), None).unwrap().migrations;
        let grows = Vec::from_iter(reshards.iter().map(|it| it.to_shard_count > it.from_shard_count));
        grows.windows(2).filter(|pair| pair[0] != pair[1]).count()
    }

    #[track_caller]
    fn assert_held(&self, verdict: AutoscaleVerdict, cause: &str) {
        let now = self.w.leader.autoscaling(&self.w.state, &orders()).unwrap().current.unwrap();
        assert!(now.verdict == verdict && now.message.contains(cause), "{now:?}");
        assert_eq!((self.verdicts(), self.counts()), (vec![verdict], vec![]));
    }
}

#[test]
fn a_step_is_met_by_one_reshard_within_10_s_wherever_it_falls_between_two_audits() {
    for (rate, needed) in [(25.0, 3), (80.0, 8), (400.0, 40)] {
        for offset in 0..4 {
            let mut run = Run::new(2, "1..64", 10);
            run.write(10.0 + f64::from(offset) * STEP, 12.0);
            run.write(9.0, rate);
            let count = run.count();
            assert!((needed..=needed * 3 / 2).contains(&count), "{count} for {rate} at {offset}");
            run.write(70.0, rate);
            assert_eq!(run.counts(), [count]);
            let [decision] = &run.decisions()[..] else { panic!("{:?}", run.decisions()) };
            assert_eq!(
                (decision.from_shard_count, decision.to_shard_count, decision.target_rate),
                (2, count, 10)
            );
            assert!((decision.records_per_second as f64 - rate).abs() <= 1.0, "{decision:?}");
        }
    }
}

#[test]
fn it_shrinks_by_half_at_most_every_five_minutes_down_to_its_minimum() {
    let mut run = Run::new(16, "3..16", 10);
    run.write(295.0, 1.0);
    assert_eq!(run.count(), 16);
    run.write(20.0, 1.0);
    assert_eq!(run.count(), 8);
    run.write(1000.0, 1.0);
    assert_eq!(run.counts(), [8, 4, 3]);
}

#[test]
fn a_noisy_rate_near_a_threshold_settles() {
    for rate in [19.0, 21.0, 39.0, 41.0] {
        let mut run = Run::new(4, "1..16", 10);
        for _ in 0..450 {
            let noise = 0.8 + 0.4 * run.rng.f64();
            run.write(2.0, rate * noise);
        }
        assert!(run.counts().len() <= 1, "{:?} at {rate}", run.counts());
    }
}

#[test]
fn short_bursts_change_nothing() {
    let mut run = Run::new(2, "1..64", 10);
    run.vary(900.0, |at| if at % 70.5 < 4.0 { 200.0 } else { 12.0 });
    assert_eq!(run.verdicts(), []);
}

#[test]
fn bursts_that_keep_coming_are_met_for_their_mean() {
    let mut run = Run::new(1, "1..64", 10);
    run.vary(700.0, |at| if at % 10.0 < 2.0 { 200.0 } else { 0.0 });
    assert!(matches!(run.counts()[..], [4..=6]), "{:?}", run.counts());
}

#[test]
fn a_load_that_comes_back_after_each_shrink_soon_keeps_its_shards() {
    let mut run = Run::new(1, "1..64", 2);
    let every_12_minutes = |at: f64| if at % 720.0 < 30.0 { 16.0 } else { 0.0 };
    run.vary(3.0 * 720.0, every_12_minutes);
    let early = run.counts();
    assert!(run.turns() >= 2, "{early:?}");
    run.w.fail_over();
    run.vary(3.0 * 720.0, every_12_minutes);
    assert_eq!(run.counts(), early);
}

#[test]
fn a_daily_wave_turns_twice_a_day_whoever_leads() {
    const DAY: f64 = 7200.0;
    let (mut run, mut counts) = (Run::new(1, "1..64", 2), Vec::new());
    let rate = |at: f64| 8.0 - 7.0 * (TAU * at / DAY).cos();
    for minute in 0..180 {
        let start = f64::from(minute) * 60.0;
        if minute % 17 == 16 {
            run.w.fail_over();
        }
        run.vary(60.0, |at| rate(start + at));
        assert!(f64::from(run.count()) * 2.0 >= rate(start) - 1.0, "{} in minute {minute}", run.count());
        counts.push(run.count());
    }
    assert_eq!(run.turns(), 2, "{:?}", run.counts());
    assert!(counts[120] <= 2 && counts.iter().all(|&count| count <= 10), "{counts:?}");
}

#[test]
fn a_new_leader_decides_only_from_what_it_has_seen_itself() {
    let mut run = Run::new(1, "1..64", 10);
    run.write(10.0, 60.0);
    let grown = run.counts();
    for seconds in [1.0, 3.0, 7.0, 60.0, 280.0, 280.0] {
        run.w.fail_over();
        run.write(seconds, if seconds > 100.0 { 1.0 } else { 60.0 });
    }
    assert_eq!((grown.len(), run.counts()), (1, grown));
    run.w.fail_over();
    run.write(9.0, 200.0);
    assert!(run.count() >= 20);
}

/// `RSC_FLIGHTS` names a file of JSON lines, each with a `date` and an `origin`.
#[test]
fn recorded_flights_are_followed_through_their_day() {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/flights.jsonl");
    let Ok(text) = std::fs::read_to_string(std::env::var("RSC_FLIGHTS").unwrap_or(beside.into())) else {
        return eprintln!("skipped: no recorded flights");
    };
    // All days fall on one, in which a minute takes 5 s.
    let (mut minutes, steps) = (vec![Vec::new(); 24 * 60], 10);
    for line in text.lines() {
        let flight: serde_json::Value = serde_json::from_str(line).unwrap();
        let (hour, minute) = flight["date"].as_str().unwrap()[11..].split_once(':').unwrap();
        let at = hour.parse::<usize>().unwrap() * 60 + minute.parse::<usize>().unwrap();
        minutes[at].push(flight["origin"].as_str().unwrap().to_owned());
    }
    let (mut run, mut counts) = (Run::new(1, "1..64", 1), Vec::new());
    for origins in minutes.iter().cycle().skip(3 * 60).take(25 * 60) {
        (0..steps).for_each(|step| run.step(origins.iter().skip(step).step_by(steps).cloned()));
        counts.push(run.count());
    }
    let (noon, night) = (counts[9 * 60], counts[counts.len() - 1]);
    assert!(noon >= 4 && night < noon && run.turns() <= 3, "{noon}, {night}: {:?}", run.counts());
}

#[test]
fn one_hot_key_is_named_and_adds_no_shard() {
    for (count, hot_share) in [(1, 1.0), (1, 0.97), (4, 0.85)] {
        let mut run = Run { hot_share, ..Run::new(count, "1..64", 10) };
        run.write(200.0, 200.0);
        run.assert_held(HotKey, "key \"hot\" takes about");
        let hot = run.decisions()[0].hot_key.clone().unwrap();
        assert_eq!(hot.shard_index, shard_for_key(b"hot", count.try_into().unwrap()));
        assert!((hot.records_per_second as f64 - 200.0 * hot_share).abs() < 15.0, "{hot:?}");
    }
}

#[test]
fn the_keys_beside_a_hot_one_get_their_shards() {
    let mut run = Run { hot_share: 0.7, ..Run::new(1, "1..64", 10) };
    run.write(100.0, 200.0);
    assert!(matches!(run.counts()[..], [6..=8]), "{:?}", run.counts());
    assert_eq!(run.verdicts(), [Scale, HotKey]);
}

#[test]
fn a_hot_shard_whose_keys_cannot_be_seen_adds_no_shard() {
    let mut run = Run { hot_share: 0.95, has_keys: false, ..Run::new(2, "1..64", 10) };
    run.write(100.0, 200.0);
    run.assert_held(HotKey, "what seems to be one key");
}

#[test]
fn keys_that_come_in_runs_are_not_hot() {
    let mut run = Run::new(1, "1..64", 100);
    for step in 0..20 {
        run.step(vec![format!("key {}", step / 2); 600]);
    }
    assert!(run.count() >= 12, "{:?}", run.decisions());
}

#[test]
fn a_dry_run_advises_once_and_changes_nothing() {
    let mut run = Run::new(1, "1..64", 10);
    run.w.run(update(&Update { autoscale_dry_run: Some(true), ..Update::default() })).unwrap();
    run.write(200.0, 60.0);
    run.assert_held(Advise, "60 records a second need 8 shards");
    run.w.run(update(&Update { autoscale_dry_run: Some(false), ..Update::default() })).unwrap();
    run.write(9.0, 60.0);
    assert_eq!(run.counts(), [8]);
}

#[test]
fn the_count_is_kept_within_the_range_unless_the_stream_is_drained() {
    let mut run = Run::new(1, "3..5", 10);
    run.write(10.0, 0.0);
    run.write(20.0, 200.0);
    assert_eq!((run.counts(), run.verdicts()), (vec![3, 5], vec![Scale, Scale, AtMaximum]));
    run.w.run(update(&settings("1..2", 10))).unwrap();
    run.write(10.0, 200.0);
    run.w.run(scale(0)).unwrap();
    run.w.pass(30.0);
    assert_eq!(run.counts(), [3, 5, 2, 0]);
}

#[test]
fn a_group_that_keeps_up_or_is_evenly_behind_goes_through_a_reshard() {
    for speed in [usize::MAX, 5] {
        let mut run = Run::with_group(GroupOrder::Shard);
        run.speeds = [(0, speed), (1, speed)].into();
        run.write(10.0, 60.0);
        assert_eq!(run.counts(), [8]);
    }
}

#[test]
fn a_backlog_in_one_shard_or_a_deep_one_holds_a_reshard_back_until_it_is_gone() {
    for (speeds, cause) in [
        (vec![(1, 0)], "has records in shard 1, and has not been seen to move"),
        (vec![(1, 2)], "records in shard 1, and would read no new record"),
        (vec![(0, 1), (1, 1)], "would read no new record"),
    ] {
        let mut run = Run::with_group(GroupOrder::Shard);
        run.speeds = speeds.into_iter().collect();
        run.write(30.0, 140.0);
        run.assert_held(Barrier, cause);
        run.speeds.clear();
        run.write(5.0, 140.0);
        assert_eq!(run.counts(), [18]);
    }
}

#[test]
fn a_stuck_record_holds_a_reshard_back_and_is_named() {
    let mut run = Run::with_group(GroupOrder::Shard);
    let record_id = run.w.redis.shard(1).write(1);
    let stuck = StuckRecord {
        record_id,
        key: None,
        attempts: 3,
        for_ms: 9000,
        error: None,
        retry_in_ms: None,
        held_keys_full: false,
        output_blocked: false,
    };
    run.speeds.insert(1, 0);
    run.workers.iter_mut().for_each(|worker| worker.stuck = Some(stuck.clone()));
    run.write(20.0, 60.0);
    run.assert_held(Barrier, &format!("group `billing`, which is held up: record {record_id}"));
}

#[test]
fn outputs_hold_a_reshard_back_only_while_they_are_blocked() {
    let mut run = Run::with_group(GroupOrder::Key);
    let worker = run.workers.iter_mut().find(|worker| worker.reads() == ["1"]).unwrap();
    run.w.emit(worker, 1);
    worker.stuck = Some(blocked_output());
    run.write(20.0, 60.0);
    run.assert_held(Barrier, "has not been able to store the outputs of shard 1");
    run.workers.iter_mut().for_each(|worker| worker.stuck = None);
    run.write(5.0, 60.0);
    assert!(run.count() > 2);
}

#[test]
fn a_group_ordered_by_key_holds_a_reshard_back_only_for_work_that_it_cannot_share() {
    let behind = |load| {
        let mut run = Run::with_group(GroupOrder::Key);
        run.speeds.insert(1, 1);
        run.workers.iter_mut().for_each(|worker| worker.usual_load = Some(load));
        run.write(12.0, 60.0);
        run
    };
    let shareable = backlog(600_000, 0x8000);
    assert_eq!(behind(shareable).counts(), [8]);
    behind(SliceLoad { split_at: None, ..shareable }).assert_held(Barrier, "a backlog of one key");
    behind(SliceLoad { is_pinned: true, ..IDLE }).assert_held(Barrier, "a handler that hangs");
}

#[test]
fn held_records_hold_a_reshard_back_only_if_they_have_no_key() {
    let mut run = Run::with_group(GroupOrder::Key);
    run.w.hold_record(Some("a")).unwrap();
    run.w.hold_record(None).unwrap();
    run.write(20.0, 60.0);
    run.assert_held(Barrier, "rscctl group held orders billing");
    run.w.redis.shard(1).give_up_held();
    run.write(5.0, 60.0);
    assert_eq!(run.counts(), [8]);
}

#[test]
fn a_group_without_members_holds_nothing_back_and_one_that_would_lose_its_order_does() {
    let mut run = Run::new(1, "1..64", 10);
    run.w.run(create_group("billing", &shards(1))).unwrap();
    let mut member = run.w.join(Member::v1("old"));
    run.write(10.0, 60.0);
    run.assert_held(UnguardedMembers, "would lose key order");
    run.w.leave(&mut member);
    run.write(3.0, 60.0);
    assert_eq!(run.counts(), [8]);
}

#[test]
fn a_reshard_that_fails_is_not_tried_again_at_once() {
    let mut run = Run::new(1, "1..64", 10);
    run.w.redis.occupy(3);
    run.write(60.0, 60.0);
    assert_eq!((run.count(), run.verdicts()), (1, vec![Scale, RolledBack]));
    run.write(15.0, 60.0);
    assert_eq!(run.counts(), [8, 8]);
}

#[test]
fn it_stays_clear_of_the_limit_on_groups_times_shards() {
    let mut run = Run::new(1, "1..4096", 1);
    run.w.run(update(&Update { autoscale_dry_run: Some(true), ..Update::default() })).unwrap();
    (0..64).for_each(|group| _ = run.w.apply(create_group(&format!("g{group}"), &shards(1))).unwrap());
    run.write(9.0, 4000.0);
    let decision = run.decisions().remove(0);
    assert!(decision.to_shard_count == 3072 && decision.message.contains("near the limit"), "{decision:?}");
}

#[test]
fn it_stays_clear_of_the_limit_on_generations() {
    let mut run = Run::new(1, "1..64", 10);
    // A record keeps its generation, and every later one.
    run.w.redis.shard(0).write(1);
    run.w.run(create_group("billing", &shards(1))).unwrap();
    for generation in 1..3073 {
        run.w.run(scale(1 + generation % 2)).unwrap();
        run.w.steps.clear();
    }
    run.write(10.0, 60.0);
    assert_eq!((run.count(), run.verdicts()), (1, vec![Limit]));
}

#[test]
fn a_decision_does_nothing_once_the_stream_has_changed_and_acts_once() {
    let changes: [fn(&mut World); 5] = [
        |w| _ = w.run(update(&settings("off", 10))).unwrap(),
        |w| _ = w.run(scale(3)).unwrap(),
        |w| _ = w.run(create_group("late", &shards(1))).unwrap(),
        |w| _ = w.join(Member::v1("old")),
        |_| {},
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut run = Run::new(1, "1..64", 10);
        run.w.run(create_group("billing", &shards(1))).unwrap();
        run.w.delay = Box::new(|action| matches!(action, Action::Propose(Op::Autoscale { .. })));
        run.write(12.0, 60.0);
        assert!(run.w.delayed.len() > 1);
        change(&mut run.w);
        run.w.resume();
        let expected = if number == 4 { (true, vec![Scale]) } else { (false, vec![]) };
        assert_eq!((run.count() == 8, run.verdicts()), expected, "change {number}");
    }
}

#[test]
fn bad_settings_are_refused_and_good_ones_wait_for_format_3() {
    for text in ["", "4", "0..4", "5..4", "1..4097", "1..", "-1..2", "1...2", "on"] {
        assert!(text.parse::<Autoscale>().is_err(), "{text}");
    }
    let refusal = |result: Result<Op, Rejection>| result.unwrap_err().to_string();
    assert!(refusal(Op::update_stream(orders(), &settings("1..2", 0))).contains("targetRate is 0"));
    let empty = Update { autoscale: Some(Autoscale::Between { min: 3, max: 2 }), ..Update::default() };
    assert!(refusal(Op::update_stream(orders(), &empty)).contains("MIN <= MAX"));
    let create = |initial_shard_count| {
        let body = Create { initial_shard_count, ..settings("2..4", 10).into() };
        Op::create_stream(orders(), &body, Deployment::default())
    };
    assert!(refusal(create(Some(5))).contains("outside its autoscale range 2..4"));
    let Op::CreateStream { new, .. } = create(None).unwrap() else { panic!() };
    assert_eq!((new.shards, create(None).unwrap().format(), update(&settings("off", 1)).format()), (4, 3, 3));
}
