//! A stream changes its shard count, and groups follow.

use rsc_core::{Action, Answer, Finding, Op, Rejection, SeekTo, Step};
use rsc_protocol::http::{Create, ErrorCode, MigrationState::*};
use rsc_protocol::shard::Gate;
use rsc_protocol::{Generation, ShardIndex};

use crate::world::*;

fn roll_back(w: &mut World, id: &str) -> Result<Answer, Rejection> {
    w.run(Op::Rollback { stream: orders(), group: None, resharding_id: id.into() })
}

fn gates(w: &World) -> Vec<Gate> {
    w.redis.shards().map(|shard| shard.view().gate).collect()
}

fn is_seal_of(key: &'static str) -> Box<dyn FnMut(&Action) -> bool> {
    Box::new(move |action| {
        matches!(action, Action::Run(_, Step::Sync { spec, wait_for_replicas: true })
            if spec.gate == Gate::Sealed && spec.shard.key.as_str() == key)
    })
}

#[test]
fn a_generation_is_published_only_after_every_shard_is_sealed() {
    let mut w = World::new(2);
    w.delay = is_seal_of("orders:1");
    w.apply(scale(3)).unwrap();
    w.pass(1.0);
    assert_eq!(gates(&w), [Gate::Sealed, Gate::Open, Gate::Sealed]);
    assert_eq!((w.routing().shard_count, w.migration().state), (2, Preparing));
    assert_eq!(w.run(scale(4)).unwrap_err().code(), ErrorCode::ActiveMigrationExists);

    w.redis.shard(1).write(2);
    w.resume();
    assert_eq!(gates(&w), [Gate::Open; 3]);
    assert_eq!(
        (w.routing().shard_count, w.routing().generation, w.migration().state),
        (3, Generation(2), Draining)
    );
    assert_eq!(w.redis.shard(1).spec().cuts, [(Generation(1), "2-0".parse().unwrap())]);
}

#[test]
fn a_group_finishes_all_old_shards_and_lets_go_before_it_gets_a_new_one() {
    let mut w = World::new(2);
    let (mut a, mut b) = (w.join(Member::guarded("a")), w.join(Member::guarded("b")));
    w.converge(&mut [&mut a, &mut b]);
    (0..2).for_each(|shard| _ = w.redis.shard(shard).write(5));
    w.run(scale(4)).unwrap();
    (0..4).for_each(|shard| _ = w.redis.shard(shard).write(1));

    assert_eq!(w.read(&mut a), 5);
    w.pass_with(5, &mut [&mut a, &mut b]);
    assert_eq!((w.group().generation, w.migration().waiting_for), (Generation(1), vec![billing()]));

    assert_eq!(w.read(&mut b), 5);
    assert_eq!(w.migration().state, Deprecated, "the hint is acted on at once");
    w.heartbeat(&mut b);
    w.converge(&mut [&mut a]);
    assert_eq!((a.reads(), b.gives_up()), (vec![], vec![1]));

    w.converge(&mut [&mut a, &mut b]);
    assert!(a.reads().contains(&0) && b.reads().contains(&1));
    assert_eq!(w.read(&mut a) + w.read(&mut b), 4);
}

#[test]
fn the_owner_dies_after_its_last_commit_and_the_group_moves_on_by_itself() {
    let mut w = World::new(1);
    let a = w.join(Member::guarded("a"));
    w.redis.shard(0).write(5);
    w.run(scale(2)).unwrap();
    w.redis.shard(0).read(&a.grants[&0]).unwrap();
    w.pass(0.1);
    assert_eq!(w.group().generation, Generation(2));
}

#[test]
fn an_idle_group_holds_back_nobody_and_skips_many_generations_in_one_command() {
    let mut w = World::new(1);
    w.redis.shard(0).write(1);
    w.run(create_group("late", &Create::default())).unwrap();
    for n in 0..1000 {
        w.run(scale(2 - n % 2)).unwrap();
    }
    assert_eq!(w.state.group(&orders(), &"late".parse().unwrap()).unwrap().generation, Generation(1001));
    w.steps.clear();
    let entries = w.log.len();
    w.pass(10.0);
    assert_eq!((w.log.len(), w.group().generation), (entries, Generation(1)));
    assert!(w.steps.len() <= 14, "only the audit and a trim: {}", w.steps.len());

    let mut a = w.join(Member::guarded("a"));
    w.read(&mut a);
    assert_eq!((w.log.len(), w.group().generation), (entries + 2, Generation(1001)));
}

#[test]
fn lag_counts_both_generations_with_no_member_alive_and_is_unknown_with_a_primary_down() {
    let mut w = World::new(2);
    w.redis.shard(1).write(3);
    w.run(scale(1)).unwrap();
    w.redis.shard(0).write(4);
    let lag = |w: &World| {
        w.state.group_shards(&orders(), &billing(), &w.leader.views(&w.state, &orders())).unwrap().total_lag
    };
    w.pass(2.5);
    assert_eq!(lag(&w), Some(7));
    w.redis.down.insert("orders:1".into());
    w.pass(2.5);
    assert_eq!(lag(&w), None);
}

#[test]
fn a_seal_that_cannot_finish_is_given_up_and_the_shards_reopen() {
    let mut w = World::new(2);
    w.delay = is_seal_of("orders:1");
    let outcome = w.apply(scale(3)).unwrap();
    w.settle();
    w.redis.down.insert("orders:1".into());
    let late_seal = w.delayed.clone();
    w.resume();
    assert!(matches!(w.wait(&outcome), Err(Rejection::RedisFailed(..))));
    assert_eq!((w.migration().state, w.routing().generation), (RolledBack, Generation(1)));
    assert!(w.migration().failure.unwrap().contains("`orders:1`"));

    w.redis.down.clear();
    w.pass(1.0);
    w.delayed = late_seal;
    w.resume();
    assert_eq!(gates(&w), [Gate::Open, Gate::Open, Gate::Closed]);
    w.run(scale(3)).unwrap();
}

#[test]
fn with_a_primary_down_from_the_start_no_producer_pauses() {
    let mut w = World::new(2);
    w.redis.down.insert("orders:1".into());
    assert!(
        matches!(w.run(scale(1)), Err(Rejection::RedisFailed(_, why)) if why.contains("connection refused"))
    );
    assert!(!w.steps.iter().any(|step| matches!(step, Step::Sync { spec, .. } if spec.gate == Gate::Sealed)));
}

#[test]
fn a_scale_out_onto_someone_elses_key_is_given_up_and_leaves_the_stream_usable() {
    let mut w = World::new(1);
    w.redis.occupy(2);
    assert!(w.run(scale(3)).unwrap_err().to_string().contains("`orders:2`"));
    assert_eq!((w.redis.shards().count(), w.leader.stream_errors()), (1, vec![]));
    w.run(create_group("audit", &Create::default())).unwrap();
    w.run(scale(2)).unwrap();
}

#[test]
fn a_rollback_is_one_more_generation_with_the_old_count() {
    let mut w = World::new(2);
    w.run(scale(3)).unwrap();
    let first = w.migration().resharding_id;
    w.run(scale(5)).unwrap();
    let second = w.migration().resharding_id;
    assert_eq!(roll_back(&mut w, &first).unwrap_err().code(), ErrorCode::RollbackNotAllowed);
    assert_eq!(roll_back(&mut w, "nope").unwrap_err().code(), ErrorCode::MigrationNotFound);

    w.redis.shard(4).write(2);
    roll_back(&mut w, &second).unwrap();
    assert_eq!(
        (w.migration().state, w.routing().shard_count, w.routing().generation),
        (RolledBack, 3, Generation(4))
    );
    assert_eq!(roll_back(&mut w, &second).unwrap_err().code(), ErrorCode::RollbackNotAllowed);
    let mut a = w.join(Member::guarded("a"));
    assert_eq!(w.read(&mut a), 2);
}

#[test]
fn a_rollback_before_publishing_cancels_and_one_that_fails_leaves_the_reshard_in_effect() {
    let mut w = World::new(2);
    w.apply(scale(3)).unwrap();
    let id = w.migration().resharding_id;
    roll_back(&mut w, &id).unwrap();
    assert_eq!((w.migration().state, w.routing().generation), (RolledBack, Generation(1)));

    w.run(scale(3)).unwrap();
    let id = w.migration().resharding_id;
    w.redis.down.insert("orders:0".into());
    assert!(matches!(roll_back(&mut w, &id), Err(Rejection::RedisFailed(..))));
    w.redis.down.clear();
    w.pass(1.0);
    assert_eq!((w.migration().state, w.routing().shard_count), (Deprecated, 3));
}

#[test]
fn scaling_to_the_current_count_succeeds_and_changes_nothing() {
    let mut w = World::new(2);
    for count in [2, 3] {
        w.run(scale(count)).unwrap();
        let before = w.state.clone();
        let Ok(Answer::Scaled(scaled)) = w.run(scale(count)) else { panic!("refused") };
        assert_eq!(
            w.state.migration(&orders(), None, &scaled.migrations[0].resharding_id).unwrap().to_shard_count,
            count
        );
        assert_eq!(w.state, before);
    }
}

#[test]
fn a_stream_drains_to_zero_and_comes_back() {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    w.redis.shard(1).write(2);
    w.run(scale(0)).unwrap();
    assert_eq!((w.routing().shards, w.read(&mut a)), (vec![], 2));
    w.converge(&mut [&mut a]);
    assert_eq!((a.reads(), w.migration().state), (vec![], Deprecated));
    w.run(scale(1)).unwrap();
    w.converge(&mut [&mut a]);
    assert_eq!((a.reads(), a.grants[&0].generation), (vec![0], Generation(3)));
}

#[test]
fn a_new_leader_finishes_a_reshard_from_any_point() {
    for commands in 0..4 {
        let mut w = World::new(2);
        w.redis.shard(0).write(1);
        let outcome = w.apply(scale(3)).unwrap();
        let mut left = commands;
        w.delay = Box::new(move |action| {
            left -= i32::from(matches!(action, Action::Propose(_)));
            left < 0
        });
        w.settle();
        let late = std::mem::take(&mut w.delayed);
        w.fail_over();
        w.resume();
        w.wait(&outcome).unwrap();
        let before = w.state.clone();
        w.delayed = late;
        w.resume();
        assert_eq!(
            (w.state == before, gates(&w), w.migration().state),
            (true, vec![Gate::Open; 3], Draining)
        );
    }
}

#[test]
fn a_late_write_to_a_removed_shard_is_assigned_until_it_is_read() {
    let mut w = World::new(2);
    let mut a = w.join(Member::guarded("a"));
    w.run(scale(1)).unwrap();
    w.converge(&mut [&mut a]);
    w.redis.shard(1).write(1);
    w.pass_with(3, &mut [&mut a]);
    assert_eq!((a.reads(), w.read(&mut a)), (vec![0, 1], 1));
    w.pass_with(3, &mut [&mut a]);
    assert_eq!(a.reads(), [0]);
}

#[test]
fn a_removed_shard_is_deleted_once_it_is_read_released_and_forgotten_by_producers() {
    let mut w = World::with(&Create { keep: Some(0), ..shards(3) });
    w.redis.shard(2).write(2);
    w.run(scale(1)).unwrap();
    w.pass(70.0);
    assert_eq!(w.redis.shards().count(), 3, "the group has not passed");

    let mut a = w.join(Member::guarded("a"));
    w.read(&mut a);
    w.pass_with(10, &mut [&mut a]);
    assert_eq!(w.redis.shards().count(), 3, "its owner has not let go");
    w.converge(&mut [&mut a]);
    w.pass_with(3, &mut [&mut a]);
    assert_eq!(w.redis.shards().count(), 1);

    w.run(scale(0)).unwrap();
    w.leave(&mut a);
    w.pass(59.0);
    assert_eq!(w.redis.shards().count(), 1, "a producer may still route to it");
    w.pass(4.0);
    assert_eq!((w.redis.shards().count(), w.state.losses()), (0, &[][..]));
}

/// Shard 1 is removed, and its delete is on its way to Redis.
fn deleting() -> World {
    let mut w = World::new(2);
    w.run(scale(1)).unwrap();
    w.delay = Box::new(|action| matches!(action, Action::Run(_, Step::Delete(_))));
    w.pass(63.0);
    assert_eq!(w.delayed.len(), 1);
    w
}

#[test]
fn a_record_that_beats_the_delete_is_kept_and_read() {
    let mut w = deleting();
    w.redis.shard(1).write(1);
    w.resume();
    let mut a = w.join(Member::guarded("a"));
    assert_eq!(w.read(&mut a), 1);
}

#[test]
fn a_scale_out_reuses_a_key_whose_delete_runs_before_or_after() {
    for delete_first in [true, false] {
        let mut w = deleting();
        let late = w.delayed.clone();
        let outcome = w.apply(scale(2)).unwrap();
        if !delete_first {
            w.delayed.clear();
            w.fail_over();
        }
        w.resume();
        w.wait(&outcome).unwrap();
        w.delayed = late;
        w.resume();
        w.pass(5.0);
        assert_eq!((gates(&w), w.state.losses()), (vec![Gate::Open; 2], &[][..]));
    }
}

#[test]
fn a_new_group_replays_from_the_oldest_generation_that_has_records() {
    for (keep, oldest) in [(10, 1), (0, 3)] {
        let mut w = World::with(&Create { keep: Some(keep), ..shards(1) });
        let mut a = w.join(Member::guarded("a"));
        for count in [2, 3] {
            w.redis.shard(0).write(1);
            w.run(scale(count)).unwrap();
            w.read(&mut a);
            w.converge(&mut [&mut a]);
        }
        w.pass_with(5, &mut [&mut a]);
        w.delay = Box::new(|action| {
            matches!(action, Action::Propose(Op::Found { finding: Finding::Read { .. }, .. }))
        });
        let Ok(Answer::Group(group)) = w.run(create_group("audit", &shards(1))) else { panic!("refused") };
        assert_eq!(group.generation, Generation(oldest));
    }
}

#[test]
fn an_advance_decided_before_a_seek_does_nothing_after_it() {
    let mut w = World::new(1);
    let mut a = w.join(Member::guarded("a"));
    w.redis.shard(0).write(3);
    w.run(scale(2)).unwrap();
    w.delay =
        Box::new(|action| matches!(action, Action::Propose(Op::Found { finding: Finding::Read { .. }, .. })));
    w.read(&mut a);
    assert_eq!(w.delayed.len(), 1);
    w.run(Op::Seek { stream: orders(), group: billing(), to: SeekTo::Earliest }).unwrap();
    w.resume();
    w.heartbeat(&mut a);
    assert_eq!((w.group().generation, w.read(&mut a)), (Generation(1), 3));
}

#[test]
fn a_view_from_before_the_seal_lets_no_group_pass() {
    let mut w = World::new(1);
    w.hang("orders:0");
    w.redis.shard(0).write(1);
    // A deposed leader's confirmations commit, while this one's last look found nothing unread.
    w.apply(scale(0)).unwrap();
    for _phase in ["prepare", "seal"] {
        let cuts = [(ShardIndex(0), w.redis.shard(0).view().last)].into();
        let finding = Finding::Synced { spec_version: w.state.version(), cuts };
        w.apply(Op::Found { stream: orders(), incarnation: w.routing().incarnation, finding }).unwrap();
    }
    w.pass(1.0);
    assert_eq!((w.routing().generation, w.group().generation), (Generation(2), Generation(1)));
}
