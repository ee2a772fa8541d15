//! Appends are atomic, idempotent and checked, whatever becomes of their replies.

use std::time::Duration;

use futures_util::future::join_all;
use rsc::api::{Change, Create, ErrorCode};
use rsc_event_store::{Appended, Error, Event, EventStore, Expected, Read, Snapshot, limits};
use rsc_redis::ErrorKind;

use crate::world::{World, bucket_of, event, feed_of, packed};

async fn thirty_two_writers_have_one_winner(world: &World) {
    let stores = [world.process().await, world.process().await];
    for version in 0..5 {
        let write = async |writer: usize| {
            stores[writer % 2]
                .append("contended", Expected::Exact(version * 2), &[event(writer), event(writer)])
                .await
        };
        let results = join_all((0..32).map(write)).await;
        let winners = Vec::from_iter((0..32).filter(|&writer| results[writer].is_ok()));
        let lost = Error::Conflict {
            aggregate: "contended".into(),
            expected: Expected::Exact(version * 2),
            actual: version * 2 + 2,
        };
        assert_eq!(results.iter().filter(|it| it.as_ref().err() == Some(&lost)).count(), 31, "{results:?}");
        let page = stores[0].read_stream("contended", Read::backward().limit(2)).await.unwrap();
        assert!(page.events.iter().all(|it| it.payload == winners[0].to_string()), "{page:?}");
    }
    world.assert_feed_is_the_history(&stores[0]).await;
}

async fn each_expectation_is_checked(store: &EventStore) {
    let actual = async |expected| match store.append("checked", expected, &[event(0)]).await {
        Err(Error::Conflict { actual, .. }) => Err(actual),
        other => Ok(other.unwrap().version),
    };
    use Expected::*;
    for (expected, result) in [
        (Exists, Err(0)),
        (Exact(1), Err(0)),
        (NoStream, Ok(1)),
        (NoStream, Err(1)),
        (Exact(0), Err(1)),
        (Exact(u64::MAX), Err(1)),
        (Exists, Ok(2)),
        (Any, Ok(3)),
        (Exact(3), Ok(4)),
    ] {
        assert_eq!(actual(expected).await, result, "{expected:?}");
    }
}

#[tokio::test]
async fn versions_are_checked_on_a_cluster() {
    let world = World::cluster(0, feed_of(3)).await;
    each_expectation_is_checked(&world.process().await).await;
    thirty_two_writers_have_one_winner(&world).await;
}

#[tokio::test]
async fn versions_are_checked_and_bad_input_writes_nothing() {
    tokio::join!(check_versions_and_input(feed_of(2)), check_versions_and_input(packed(feed_of(2))));
}

async fn check_versions_and_input(feed: Create) {
    let world = World::standalone(feed).await;
    let store = world.process().await;
    each_expectation_is_checked(&store).await;

    let (first, second) = (event("first"), event("second"));
    let pair = [first.clone(), second.clone()];
    let appended = store.append("a", Expected::NoStream, &pair).await.unwrap();
    store.append("a", Expected::Any, &[event("third")]).await.unwrap();
    assert_eq!(world.process().await.append("a", Expected::NoStream, &pair).await, Ok(appended));
    let fresh = event("fresh");
    for (expected, events, id) in [
        (Expected::Any, vec![first.clone()], first.id),
        (Expected::Any, vec![second.clone(), first.clone()], second.id),
        (Expected::Any, vec![fresh.clone(), second.clone()], second.id),
        (Expected::Any, vec![first.clone(), event("other").with_id(second.id)], first.id),
        (Expected::Exact(3), pair.to_vec(), first.id),
        (Expected::Any, vec![fresh.clone(), fresh.clone()], fresh.id),
    ] {
        assert_eq!(store.append("a", expected, &events).await, Err(Error::ReusedEventId(id)), "{events:?}");
    }

    let many = Vec::from_iter((0..=limits::APPEND_EVENTS).map(event));
    let heavy = |bytes: usize| [event(0), Event::new("Heavy", vec![0; bytes])];
    assert_eq!(store.append("a", Expected::Any, &[]).await, Err(Error::EmptyAppend));
    for events in [&many[..], &heavy(limits::APPEND_BYTES)] {
        assert!(matches!(store.append("a", Expected::Any, events).await, Err(Error::TooLarge { .. })));
    }
    for (id, event) in [("", event(0)), ("a\n", event(0)), ("a", Event::new("", ""))] {
        assert!(matches!(store.append(id, Expected::Any, &[event]).await, Err(Error::Invalid(_))));
    }
    let ahead = Snapshot { version: 4, schema_version: 1, payload: "".into() };
    assert_eq!(store.save_snapshot("a", &ahead).await, Err(Error::SnapshotAhead { version: 4, actual: 3 }));
    assert_eq!((store.stream_version("a").await, store.read_snapshot("a").await), (Ok(3), Ok(None)));

    let largest = store.append("a", Expected::Exact(3), &many[1..]).await.unwrap();
    assert_eq!(store.append("a", Expected::Exact(3), &many[1..]).await, Ok(largest));
    store.append("a", Expected::Exact(largest.version), &heavy(limits::APPEND_BYTES - 100)).await.unwrap();
    for odd in ["}{x", "a b", "log:0", "a:guard", "東京", &"x".repeat(limits::AGGREGATE_ID_BYTES)] {
        store.append(odd, Expected::NoStream, &[event(odd)]).await.unwrap();
    }
    thirty_two_writers_have_one_winner(&world).await;

    let feed_only = Some(ErrorCode::StreamIsFeed);
    assert_eq!(world.client.producer("bank").await.unwrap_err().code(), feed_only);
    let forced = Change { force: Some(true), ..Change::default() };
    assert_eq!(world.admin.delete_stream("bank", forced).await.unwrap_err().code(), feed_only);
}

#[tokio::test]
async fn appends_that_share_a_bucket_and_a_call_are_each_decided_and_numbered() {
    tokio::join!(share_a_bucket(feed_of(1)), share_a_bucket(packed(feed_of(1))));
}

async fn share_a_bucket(feed: Create) {
    let world = World::standalone(feed).await;
    let (store, bucket) = (world.process().await, bucket_of("hot"));
    let mut neighbours = (0..).map(|n: u32| n.to_string()).filter(|id| bucket_of(id) == bucket);
    let (cold, foreign) = (neighbours.next().unwrap(), neighbours.next().unwrap());
    world.run(&["SET", &format!("{bucket}:{foreign}:events"), "foreign"]).await;
    let fill = (0..1019).map(async |n| store.append("hot", Expected::Any, &[event(n)]).await.unwrap());
    join_all(fill).await;

    // Each round makes three commits here, so the log's second segment begins in the middle of a call.
    for round in 0..3 {
        let (one, two, other) = ([event(1)], [event(2), event(3)], [event(4)]);
        let version = 1019 + 3 * round;
        let appends = [
            ("hot", Expected::Exact(version), &one[..]),
            ("hot", Expected::NoStream, &other),
            ("elsewhere", Expected::Any, &other),
            (&cold, Expected::Exact(round), &other),
            ("hot", Expected::Exact(version), &one),
            ("hot", Expected::Any, &two),
            (&foreign, Expected::Any, &other),
        ];
        let results =
            join_all(appends.map(|(id, expected, events)| store.append(id, expected, events))).await;
        let outcome = |result: Result<Appended, _>| match result {
            Ok(appended) => Ok(appended.version),
            Err(Error::Conflict { actual, .. }) => Err(Some(actual)),
            Err(Error::Redis(error)) if error.kind() == ErrorKind::WrongType => Err(None),
            Err(error) => panic!("{error}"),
        };
        let (hot, cold) = (version + 1, round + 1);
        assert_eq!(
            Vec::from_iter(results.into_iter().map(outcome)),
            [Ok(hot), Err(Some(hot)), Ok(cold), Ok(cold), Ok(hot), Ok(hot + 2), Err(None)]
        );
    }
    assert_eq!(world.redis().call::<u64>(&["LLEN", &format!("{bucket}:log:1")]).await.unwrap(), 4);
    store.flush().await.unwrap();
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn a_lost_reply_or_a_late_request_adds_no_event_in_any_mode() {
    let world = World::standalone(feed_of(1)).await;
    let (store, proxy) = world.process_behind_proxy().await;
    store.append("loads the scripts", Expected::Any, &[event(0)]).await.unwrap();
    for (mode, expected) in
        (0..).zip([Expected::NoStream, Expected::Any, Expected::Exists, Expected::Exact(6)])
    {
        store.flush().await.unwrap();
        let lost = proxy.drop_reply_to(format!("once {mode}"));
        let appended = store.append("a", expected, &[event(format!("once {mode}")), event(0)]).await.unwrap();
        lost.dropped().await;
        assert_eq!((appended.first_version, appended.version), (2 * mode + 1, 2 * mode + 2));
        assert_eq!(store.stream_version("a").await, Ok(appended.version));
    }

    let (held, late) = (proxy.hold_request("late"), [event("late")]);
    let hasty = store.clone().with_timeout(Duration::ZERO);
    let (unknown, ()) = tokio::join!(hasty.append("a", Expected::Any, &late), async {
        held.caught().await;
        proxy.cut();
    });
    assert!(matches!(unknown, Err(Error::Unknown(_))), "{unknown:?}");
    assert_eq!(store.append("a", Expected::Any, &late).await.unwrap().version, 9);
    held.release().await;
    assert_eq!(store.append("a", Expected::Any, &[event(0)]).await.unwrap().version, 10);
    world.assert_feed_is_the_history(&store).await;
}

#[tokio::test]
async fn full_memory_and_a_foreign_key_leave_no_partial_append_and_spare_the_others() {
    tokio::join!(refuse_whole_appends(feed_of(1)), refuse_whole_appends(packed(feed_of(1))));
}

async fn refuse_whole_appends(feed: Create) {
    let world = World::standalone(feed).await;
    let store = world.process().await;
    let stored = [event(1), event(2)];
    let first = store.append("a", Expected::Any, &stored).await.unwrap();
    let kind = |result: &Result<_, _>| match result {
        Err(Error::Redis(error)) => Some(error.kind()),
        _ => None,
    };

    world.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let batch = Vec::from_iter((0..1000).map(event));
    let (repeat, refused) =
        tokio::join!(store.append("a", Expected::Any, &stored), store.append("a", Expected::Any, &batch));
    assert_eq!((repeat, kind(&refused)), (Ok(first), Some(ErrorKind::OutOfMemory)), "{refused:?}");
    assert_eq!(store.load("a").await.unwrap().events.len(), 2);
    world.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!(store.append("a", Expected::Exact(2), &batch).await.unwrap().version, 1002);

    world.run(&["SET", &format!("{}:7:events", bucket_of("7")), "foreign"]).await;
    let results =
        join_all((0..20).map(async |id| store.append(&id.to_string(), Expected::Any, &[event(0)]).await))
            .await;
    assert_eq!(kind(&results[7]), Some(ErrorKind::WrongType));
    assert_eq!(results.iter().flatten().count(), 19);
    world.assert_feed_is_the_history(&store).await;
}
