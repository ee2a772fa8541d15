//! Idle groups cost the leader's steps nothing, and a shard that a client waits for is repaired first.

use rsc_core::{Action, Command, Op, Step, limits};
use rsc_protocol::http::Create;
use rsc_protocol::shard::{Inspect, ShardSpec};
use rsc_protocol::{Generation, GroupName, ShardIndex};

use crate::shards::key_of;
use crate::world::*;

fn name(number: usize) -> GroupName {
    format!("g{number}").parse().unwrap()
}

fn with_groups(body: &Create, groups: usize) -> World {
    let mut w = World::with(body);
    for number in 1..groups {
        w.run(create_group(name(number).as_str(), &Create::default())).unwrap();
    }
    w
}

/// The groups that the steps so far have named, where all count as `all`.
fn named(w: &World, all: usize) -> usize {
    let groups = |step: &Step| match step {
        Step::Sync { spec, .. } => spec.groups.len(),
        Step::Inspect(Inspect { only, .. }) => only.as_ref().map_or(all, |only| only.groups.len()),
        Step::Trim(trim) if trim.keep < limits::MAX_SETTING => all,
        Step::Verify(_) | Step::Trim(_) | Step::Delete(_) | Step::MoveHeld(_) | Step::SampleKeys { .. } => 0,
    };
    w.steps.iter().map(groups).sum()
}

#[test]
fn creating_many_groups_on_one_stream_is_linear() {
    let mut w = with_groups(&shards(4), 300);
    assert!(named(&w, 300) <= 4 * 310, "{}", named(&w, 300));
    w.steps.clear();
    w.run(Op::DeleteGroup { stream: orders(), group: name(7), force: false }).unwrap();
    assert_eq!((named(&w, 300), w.redis.shard(3).view().groups.len()), (0, 299));
}

#[test]
fn idle_groups_are_seldom_described_and_their_lag_stays_true() {
    let mut w = with_groups(&Create { keep: Some(1), ..shards(200) }, 100);
    let mut a = w.join(Member::guarded("a"));
    w.read(&mut a);
    w.pass_with(3, &mut [&mut a]);
    (0..200).for_each(|shard| _ = w.redis.shard(shard).write(3));
    assert_eq!(w.read(&mut a), 600);
    w.steps.clear();
    w.pass_with(3, &mut [&mut a]);
    for view in w.leader.views(&w.state, &orders()).values() {
        let (busy, idle) = (view.group(&billing()).unwrap(), view.group(&name(5)).unwrap());
        assert_eq!(
            (busy.lag, busy.next_unread, idle.lag, idle.next_unread),
            (Some(0), None, Some(3), view.first)
        );
    }
    w.pass_with(37, &mut [&mut a]);
    assert!(named(&w, 100) <= 45_000, "{} groups in 40 s", named(&w, 100));
}

#[test]
fn a_group_whose_member_has_read_on_and_left_is_described_once_more() {
    let mut w = with_groups(&shards(200), 100);
    let mut a = w.join(Member::guarded("a"));
    (0..200).for_each(|shard| _ = w.redis.shard(shard).write(1));
    w.pass_with(3, &mut [&mut a]);
    w.read(&mut a);
    w.leave(&mut a);
    w.pass(2.5);
    let views = w.leader.views(&w.state, &orders());
    assert!(views.values().all(|view| view.group(&billing()).unwrap().lag == Some(0)));
}

#[test]
fn an_idle_group_that_redis_lost_is_still_found_and_repaired() {
    let mut w = with_groups(&shards(200), 100);
    w.redis.shard(9).destroy_group(name(5));
    w.pass(25.0);
    assert_eq!((w.redis.shard(9).view().groups.len(), w.state.losses().len()), (100, 1));
}

#[test]
fn a_shard_that_went_back_gets_the_whole_spec_in_place_of_a_delta() {
    let mut w = with_groups(&shards(1), 4);
    let replica = w.redis.shard(0).clone();
    w.run(create_group("lost", &Create::default())).unwrap();
    *w.redis.shard(0) = replica;
    w.steps.clear();
    w.run(create_group("next", &Create::default())).unwrap();
    w.settle();
    let is_delta = |step: &Step| matches!(step, Step::Sync { spec: ShardSpec { delta: Some(_), .. }, .. });
    let syncs = w.steps.iter().filter(|step| matches!(step, Step::Sync { .. }));
    assert_eq!(Vec::from_iter(syncs.map(is_delta)), [true, false]);
    assert_eq!((w.redis.shard(0).view().groups.len(), w.state.losses().len()), (6, 1));
}

#[test]
fn an_idle_group_among_many_holds_a_reshard_only_while_it_has_records_to_read() {
    let mut w = with_groups(&shards(2), 4);
    w.run(scale(3)).unwrap();
    w.pass(1.0);
    let generation = |w: &World| w.state.group(&orders(), &name(1)).unwrap().generation;
    assert_eq!(generation(&w), Generation(2));
    w.redis.shard(1).write(1);
    w.run(scale(4)).unwrap();
    w.pass(10.0);
    assert_eq!(generation(&w), Generation(2));
}

#[test]
fn after_a_flush_a_shard_that_a_client_asks_for_is_repaired_first() {
    let mut w = World::new(4000);
    w.redis.flush();
    w.delay = Box::new(|action| matches!(action, Action::Run(..)));
    w.pass(3.0);
    w.steps.clear();
    w.leader.prioritize(&w.state, &orders(), &[ShardIndex(3999), ShardIndex(9999)], w.now);
    w.resume();
    let is_its_sync =
        |step: &Step| matches!(step, Step::Sync { .. }) && key_of(step).as_str() == "orders:3999";
    let place = w.steps.iter().position(is_its_sync);
    assert!(place.is_some_and(|place| place <= limits::STEPS_PER_PRIMARY), "{place:?}");
    assert_eq!(w.state.losses().len(), 1);
}

#[test]
fn after_a_flush_the_audit_does_not_keep_to_its_pace() {
    let mut w = World::new(4000);
    w.redis.flush();
    w.pass(2.3);
    assert_eq!(w.redis.shards().count(), 4000);
}

#[test]
fn groups_times_shards_is_limited_and_a_stream_from_before_the_limit_goes_on() {
    let mut w = World::empty();
    // Nothing here needs Redis to have the groups.
    w.apply(create_stream("orders", &shards(4096))).unwrap();
    let create = |w: &mut World, number| {
        let op = create_group(name(number).as_str(), &Create::default());
        w.state.apply(Command { at_ms: 0, request_id: None, op }).0.map(drop)
    };
    let mut old = w.state.clone();
    w.state.switch(3);
    (0..64).for_each(|number| create(&mut w, number).unwrap());
    let refused = create(&mut w, 64).unwrap_err().to_string();
    assert!(refused.contains("65 groups on 4096 shards") && refused.contains("262144"), "{refused}");

    std::mem::swap(&mut w.state, &mut old);
    (0..70).for_each(|number| create(&mut w, number).unwrap());
    w.state.switch(3);
    assert!(create(&mut w, 70).unwrap_err().to_string().contains("71 groups on 4096 shards"));

    let mut w = with_groups(&shards(2), 70);
    w.state.switch(3);
    assert!(w.run(scale(4096)).unwrap_err().to_string().contains("70 groups on 4096 shards"));
    w.run(scale(3)).unwrap();
}
