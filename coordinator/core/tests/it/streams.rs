//! Streams and groups are created, changed and deleted.

use rsc_core::{Answer, Deployment, NewGroup, NewStream, Op, Progress, Rejection, SettingsPatch};
use rsc_protocol::http::{Create, ErrorCode};
use rsc_protocol::{SlotMap, StartFrom, limits};

use crate::world::*;

#[test]
fn a_stream_exists_only_once_redis_has_every_shard() {
    let mut w = World::empty();
    w.hang("orders:1");
    let first = w.apply(create_stream("orders", &shards(2))).unwrap();
    let concurrent = w.apply(create_stream("orders", &shards(5))).unwrap();
    w.pass(1.0);
    assert_eq!(
        [&first, &concurrent].map(|it| w.state.progress(it)),
        [Progress::Waiting(None), Progress::Waiting(None)]
    );
    assert_eq!(w.state.stream(&orders()), Err(Rejection::UnknownStream(orders())));

    w.resume();
    assert!(matches!(w.wait(&first), Ok(Answer::Stream(stream)) if stream.shard_count == 2));
    assert_eq!(w.wait(&concurrent), Err(Rejection::StreamExists(orders())));
}

#[test]
fn a_create_with_a_primary_down_is_undone_and_says_why() {
    let mut w = World::empty();
    w.redis.down.insert("orders:1".into());
    for _ in 0..2 {
        let began = w.now;
        let failure = w.run(create_group("billing", &shards(2))).unwrap_err();
        assert_eq!(failure.code(), ErrorCode::RedisStreamProvisioningFailed);
        assert!(failure.to_string().contains("`orders:1`: connection refused"), "{failure}");
        assert!(w.now - began < rsc_core::limits::GIVE_UP_FAILING + secs(0.5));
        assert!(w.state.streams().streams.is_empty() && w.redis.shards().count() == 0);
    }
    w.redis.down.clear();
    w.run(create_group("billing", &shards(2))).unwrap();
    assert_eq!(w.leader.stream_errors(), []);
}

#[test]
fn a_create_over_someone_elses_key_is_refused_at_once() {
    let mut w = World::empty();
    w.redis.occupy(2);
    let failure = w.run(create_stream("orders", &shards(3))).unwrap_err();
    assert_eq!((failure.code(), w.now), (ErrorCode::StreamPrefixAlreadyExists, secs(0.0)));
    assert!(failure.to_string().contains("`orders:2`") && w.redis.shards().count() == 0);
}

#[test]
fn a_group_that_redis_does_not_take_is_undone_and_its_stream_stays() {
    let mut w = World::new(2);
    w.redis.down.insert("orders:1".into());
    assert!(matches!(w.run(create_group("audit", &shards(2))), Err(Rejection::RedisFailed(..))));
    assert_eq!(w.state.stream(&orders()).unwrap().consumer_groups, [billing()]);
    assert_eq!(w.redis.shard(0).view().groups.len(), 1);
}

#[test]
fn a_new_group_begins_where_it_was_told() {
    let mut w = World::new(1);
    w.redis.shard(0).write(7);
    for (name, start_from, lag) in [("late", None, 0), ("early", Some(StartFrom::Earliest), 7)] {
        w.run(create_group(name, &Create { start_from, ..Create::default() })).unwrap();
        let views = w.leader.views(&w.state, &orders());
        assert_eq!(
            w.state.group_shards(&orders(), &name.parse().unwrap(), &views).unwrap().total_lag,
            Some(lag)
        );
    }
}

#[test]
fn a_repeated_request_gets_the_first_result_even_from_a_leader_that_sees_another_redis() {
    let mut w = World::empty();
    let first = w.apply_as(Some("r1"), create_stream("orders", &shards(2)));
    w.settle();
    let before = w.state.clone();
    let again =
        Op::create_stream(orders(), &shards(2), Deployment { replicated: true, ..Default::default() });
    assert_eq!(w.apply_as(Some("r1"), again.unwrap()), first);
    assert_eq!(w.state, before);
    assert_eq!(
        w.apply_as(Some("r2"), create_stream("orders", &shards(2))),
        Err(Rejection::StreamExists(orders()))
    );
}

#[test]
fn a_late_repeat_of_a_scale_does_not_undo_the_next_and_a_reused_id_still_acts() {
    let mut w = World::new(2);
    for count in [4, 6, 4] {
        let outcome = w.apply_as(Some("trace"), scale(count)).unwrap();
        w.wait(&outcome).unwrap();
    }
    assert_eq!(w.routing().shard_count, 6);
}

#[test]
fn only_the_latest_requests_are_remembered() {
    let mut w = World::empty();
    assert_eq!(w.apply_as(Some("first"), scale(2)), Err(Rejection::UnknownStream(orders())));
    w.run(create_stream("orders", &shards(2))).unwrap();
    for n in 1..=rsc_core::limits::REMEMBERED_REQUESTS {
        assert_eq!(w.apply_as(Some("first"), scale(2)), Err(Rejection::UnknownStream(orders())));
        w.apply_as(Some(&n.to_string()), scale(2)).unwrap();
    }
    assert!(w.apply_as(Some("first"), scale(2)).is_ok());
}

#[test]
fn a_bad_body_is_refused_by_name() {
    for (body, named) in [
        (shards(0), "initialShardCount is 0"),
        (shards(limits::SHARDS + 1), "from 1 to 4096"),
        (Create { max_len: Some(0), ..shards(1) }, "maxLen"),
        (Create { keep: Some(u64::MAX), ..shards(1) }, "keep"),
        (Create { member_lease_ms: Some(1999), ..shards(1) }, "memberLeaseMs"),
        (Create { rebalance_timeout_ms: Some(0), ..shards(1) }, "rebalanceTimeoutMs"),
        (Create { reason: Some("x".repeat(1025)), ..shards(1) }, "reason has 1025 bytes"),
    ] {
        let rejection = Op::create_group(orders(), billing(), &body, Deployment::default()).unwrap_err();
        assert!(
            rejection.code() == ErrorCode::InvalidRequest && rejection.to_string().contains(named),
            "{rejection}"
        );
    }
}

#[test]
fn a_bad_number_that_reaches_the_log_changes_nothing() {
    let mut w = World::empty();
    w.run(create_stream("other", &shards(1))).unwrap();
    let before = w.state.clone();
    let Op::CreateGroup { stream, group, new, new_stream } = create_group("billing", &shards(1)) else {
        panic!()
    };
    for op in [
        Op::CreateStream { stream: orders(), new: NewStream { shards: u32::MAX, ..new_stream.clone() } },
        Op::CreateGroup { stream, group, new: NewGroup { lease_ms: u64::MAX, ..new }, new_stream },
        Op::Scale {
            stream: "other".parse().unwrap(),
            group: None,
            shards: u32::MAX,
            slots: SlotMap::single(),
        },
    ] {
        assert_eq!(w.apply(op).unwrap_err().code(), ErrorCode::InvalidRequest);
    }
    assert_eq!(w.state, before);
}

#[test]
fn streams_groups_and_generations_stop_at_their_limits() {
    let mut state = rsc_core::State::default();
    let mut apply = |op| state.apply(rsc_core::Command { at_ms: 0, request_id: None, op }).0;
    let mut fill = |make: &dyn Fn(&str) -> Op| {
        (0..20_000).find_map(|n| Some((n, apply(make(&format!("n{n}"))).err()?.to_string()))).unwrap()
    };
    let (groups, why) = fill(&|name| create_group(name, &shards(1)));
    assert!(groups == limits::GROUPS && why.contains("groups, which is the limit"), "{groups}: {why}");
    let (streams, why) = fill(&|name| create_stream(name, &shards(1)));
    assert!(streams == limits::STREAMS - 1 && why.contains("streams, counting those"), "{streams}: {why}");

    let mut state = World::new(1).state;
    let incarnation = state.stream(&orders()).unwrap().incarnation;
    let refused = (0..20_000).find_map(|n| {
        let refused = state.apply(rsc_core::Command { at_ms: 0, request_id: None, op: scale(n % 2) }).0.err();
        for _phase in ["prepare", "seal"] {
            let finding = rsc_core::Finding::Synced {
                spec_version: state.version(),
                cuts: [Default::default()].into(),
            };
            let op = Op::Found { stream: orders(), incarnation, finding };
            state.apply(rsc_core::Command { at_ms: 0, request_id: None, op }).0.unwrap();
        }
        Some((n as usize, refused?.to_string()))
    });
    let (reshards, why) = refused.unwrap();
    assert!(reshards == limits::GENERATIONS - 1 && why.contains("generations that are"), "{reshards}: {why}");
    assert_eq!(
        state.migrations(&orders(), None).unwrap().migrations.len(),
        rsc_core::limits::MIGRATION_HISTORY
    );
}

#[test]
fn min_replicas_follows_the_deployment_unless_it_is_given() {
    for (replicated, given, expected) in [(false, None, 0), (true, None, 1), (true, Some(0), 0)] {
        let mut w = World::empty();
        let body = Create { min_replicas: given, ..shards(1) };
        w.run(Op::create_stream(orders(), &body, Deployment { replicated, ..Default::default() }).unwrap())
            .unwrap();
        assert_eq!(w.routing().min_replicas, expected);
    }
}

#[test]
fn auto_rises_to_one_when_redis_has_replicas_and_a_number_stays() {
    let mut w = World::new(1);
    w.state.switch(3);
    let replicated = |w: &mut World| {
        let (incarnation, finding) = (w.routing().incarnation, rsc_core::Finding::Replicated);
        w.run(Op::Found { stream: orders(), incarnation, finding }).unwrap();
        (w.routing().min_replicas, w.routing().min_replicas_auto)
    };
    let set = |w: &mut World, min_replicas, min_replicas_auto| {
        let settings = SettingsPatch { min_replicas, min_replicas_auto, ..Default::default() };
        w.run(Op::UpdateStream { stream: orders(), settings }).unwrap();
    };
    let before = w.routing().metadata_version;
    assert_eq!(replicated(&mut w), (1, true));
    assert!(w.routing().metadata_version > before);
    set(&mut w, Some(0), None);
    assert_eq!(replicated(&mut w), (0, false));
    set(&mut w, Some(2), None);
    set(&mut w, None, Some(true));
    assert_eq!(replicated(&mut w), (1, true));
}

#[test]
fn an_update_reaches_producers_and_guards_and_a_second_one_changes_nothing() {
    let mut w = World::new(1);
    let settings = SettingsPatch { max_len: Some(9), min_replicas: Some(1), ..Default::default() };
    let before = w.routing().metadata_version;
    w.run(Op::UpdateStream { stream: orders(), settings }).unwrap();
    assert!(w.routing().metadata_version > before && w.routing().min_replicas == 1);
    assert!(matches!(w.steps.last(), Some(rsc_core::Step::Sync { spec, .. }) if spec.max_len == 9));
    let version = w.state.version();
    w.run(Op::UpdateStream { stream: orders(), settings }).unwrap();
    assert_eq!(w.state.version(), version);
}

#[test]
fn a_delete_needs_force_while_members_are_alive() {
    let mut w = World::new(2);
    w.join(Member::guarded("a"));
    for op in [
        Op::DeleteGroup { stream: orders(), group: billing(), force: false },
        Op::DeleteStream { stream: orders(), force: false },
    ] {
        assert_eq!(w.run(op).unwrap_err().code(), ErrorCode::GroupHasActiveMembers);
    }
    w.run(Op::DeleteStream { stream: orders(), force: true }).unwrap();
    assert_eq!(w.redis.shards().count(), 0);
}

#[test]
fn a_stream_is_created_again_while_its_old_keys_are_being_deleted() {
    let mut w = World::new(2);
    let old = w.routing();
    w.redis.shard(1).write(3);
    w.hang("orders:1");
    w.apply(Op::DeleteStream { stream: orders(), force: false }).unwrap();
    let create = w.apply(create_stream("orders", &shards(2))).unwrap();
    w.pass(1.0);
    w.resume();
    w.wait(&create).unwrap();
    assert!(w.routing().incarnation > old.incarnation && w.routing().metadata_version > old.metadata_version);
    assert_eq!(w.redis.shard(1).view().length, 0);
}
