//! A packed category keeps the promises of a plain one, also while its format changes.

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use rsc::api::{Change, Create, Update};
use rsc_event_store::{Commit, Error, Event, EventStore, Expected, Read, Snapshot};
use rsc_protocol::StreamFormat;
use rsc_redis::ErrorKind;
use rsc_testkit::eventually;

use crate::reading::read_all;
use crate::world::{Seen, World, bucket_of, event, feed_of, in_time, packed};

/// In a relay's call, the empty argument and then the number of its records.
const RELAY_OF_FIVE: &[u8] = b"\r\n$0\r\n\r\n$1\r\n5\r\n";

/// Commits that wait together, so that they share a script call and a round of the relay.
async fn burst(store: &EventStore, ids: impl IntoIterator<Item = impl ToString>) {
    let append = async |id: String| store.append(&id, Expected::Any, &[event(&id)]).await;
    try_join_all(ids.into_iter().map(|id| append(id.to_string()))).await.unwrap();
}

async fn feed_entries(world: &World) -> u64 {
    world.redis().call(&["XLEN", "bank:0"]).await.unwrap()
}

async fn set_format(world: &World, format: StreamFormat) {
    world.admin.update_stream("bank", Update { format: Some(format), ..Update::default() }).await.unwrap();
    let wanted = serde_json::to_value(format).unwrap();
    let stored = async || world.redis().call::<Option<String>>(&["HGET", "{bank:0}:guard", "format"]).await;
    eventually("the guard's format", async || stored().await.unwrap().as_deref() == wanted.as_str()).await;
}

/// Ids move to the hash after 32 events, and new events go there after 4,096.
#[tokio::test]
async fn an_aggregate_of_any_length_knows_its_ids_and_reads_back() {
    let world = World::standalone(packed(feed_of(1))).await;
    let store = world.process().await;
    let histories: [&[usize]; 6] =
        [&[1, 29, 1, 1, 1, 1, 2], &[31, 2, 1], &[30, 2, 3], &[33, 1], &[1, 4093, 1, 1, 1, 2], &[4094, 5, 1]];
    for sizes in histories {
        let (id, mut commits, mut version) = (format!("{sizes:?}"), Vec::new(), 0);
        for size in sizes {
            let events = Vec::from_iter((0..*size).map(event));
            let appended = store.append(&id, Expected::Exact(version), &events).await.unwrap();
            version += *size as u64;
            assert_eq!((appended.version, store.stream_version(&id).await), (version, Ok(version)));
            commits.push((appended, events));
            for (appended, events) in &commits {
                assert_eq!(
                    store.append(&id, Expected::Any, events).await,
                    Ok(*appended),
                    "{id} at {version}"
                );
                let other = event("other").with_id(events[events.len() - 1].id);
                let refused = Err(Error::ReusedEventId(other.id));
                assert_eq!(store.append(&id, Expected::Any, &[event(0), other.clone()]).await, refused);
                assert_eq!(store.append(&id, Expected::Any, &[other]).await, refused);
            }
        }

        let events = Vec::from_iter(commits.into_iter().flat_map(|(_, events)| events));
        let (all, _) = read_all(&store, &id, Read::forward()).await;
        assert!(all.iter().map(|it| (it.version, &it.event)).eq((1..).zip(&events)), "{id}");
        for from in version - 7..=version {
            let (before, after) = all.split_at(from as usize);
            let page = store.read_stream(&id, Read::backward().from(from).limit(9)).await.unwrap();
            assert!(page.events.iter().eq(before.iter().rev().take(9)), "{id} from {from}");
            let snapshot = Snapshot { version: from, schema_version: 1, payload: "state".into() };
            assert_eq!(store.save_snapshot(&id, &snapshot).await, Ok(true));
            assert_eq!(store.load(&id).await.unwrap().events, after);
        }
        let listed = world.redis().call::<u64>(&["LLEN", &format!("{}:{id}:list", bucket_of(&id))]).await;
        assert_eq!(listed.unwrap(), 2 * version.min(4096));
    }
    world.assert_feed_is_the_history(&store).await;

    let id = format!("{:?}", histories[0]);
    world.run(&["DEL", &format!("{}:{id}:list", bucket_of(&id))]).await;
    assert!(matches!(store.read_stream(&id, Read::forward()).await, Err(Error::Damaged(_))));
}

#[tokio::test]
async fn a_batch_that_another_relay_has_partly_stored_is_packed_again() {
    let world = World::standalone(packed(feed_of(1))).await;
    let (store, proxy) = world.process_behind_proxy().await;
    burst(&store, ["a"]).await;
    store.flush().await.unwrap();
    let relay = proxy.hold_request(RELAY_OF_FIVE);
    burst(&store, ["a"; 5]).await;
    relay.caught().await;

    // Only the watermark of the other relay is stored, so the feed shows what this one adds.
    let bucket = bucket_of("a");
    let third: String = world.redis().call(&["LINDEX", &format!("{bucket}:log:0"), "2"]).await.unwrap();
    let field = format!("relay:{}", bucket.trim_matches(|c: char| !c.is_ascii_digit()));
    world.run(&["HSET", "{bank:0}:guard", &field, &third[..18]]).await;
    relay.release().await;
    store.flush().await.unwrap();
    assert_eq!((feed_entries(&world).await, world.feed_length().await), (2, 4));

    world.admin.create_group("bank", "audit", Create::default()).await.unwrap();
    let mut deliveries = world.client.consumer("bank", "audit").subscribe().await.unwrap();
    for number in [1, 4, 5, 6] {
        let delivery = in_time(deliveries.try_next()).await.unwrap().unwrap();
        assert_eq!(Commit::from_record(delivery.record()).unwrap().number, number);
        delivery.ack();
    }
}

#[tokio::test]
async fn more_commits_than_a_batch_holds_are_relayed_and_a_projection_passes_a_damaged_batch() {
    let world = World::standalone(packed(feed_of(1))).await;
    let store = world.process().await;
    burst(&store, 0..3000).await;
    // With no shard the commits wait, and are then read from the log.
    world.scale(0).await;
    for bytes in [10, 900_000, 3_000_000, 10, 10] {
        store.append("heavy", Expected::Any, &[Event::new("Heavy", vec![0; bytes])]).await.unwrap();
    }
    world.scale(1).await;
    world.assert_feed_is_the_history(&store).await;
    assert!(feed_entries(&world).await < 3005);

    world.run(&["XADD", "bank:0", "*", "rsc:batch", "no header", "rsc:data", "no batch"]).await;
    burst(&store, 0..10).await;
    let seen = Seen::default();
    let member = seen.join(&store, "p");
    seen.until(3015).await;
    member.leave().await;
    assert_eq!(seen.repeats(), 0);
}

#[tokio::test]
async fn three_relays_race_through_reshards_on_a_cluster() {
    let feed = Create { initial_shard_count: Some(2), ..Create::default() };
    let (world, seen) = (World::cluster(0, packed(feed)).await, Seen::default());
    let stores = [world.process().await, world.process().await, world.process().await];
    let member = seen.join(&stores[0], "p");
    for shards in [5, 1, 3] {
        let appends = stores.iter().map(async |store| {
            for _ in 0..5 {
                burst(store, (0..40).map(|id| id % 8)).await;
            }
        });
        tokio::join!(join_all(appends), world.scale(shards));
    }
    seen.until(1800).await;
    member.leave().await;
    assert_eq!((seen.events(), seen.repeats()), (1800, 0));
    world.assert_feed_is_the_history(&stores[0]).await;
}

#[tokio::test]
async fn the_format_changes_both_ways_while_stores_are_open() {
    let world = World::standalone(feed_of(1)).await;
    let (first, seen) = (world.process().await, Seen::default());
    let member = seen.join(&first, "p");
    burst(&first, ["old"; 3]).await;
    first.flush().await.unwrap();
    assert_eq!((feed_entries(&world).await, world.layout_of(&bucket_of("old")).await), (3, 1));

    set_format(&world, StreamFormat::Packed).await;
    let second = world.process().await;
    burst(&second, ["old"; 3]).await;
    burst(&second, ["new"; 3]).await;
    burst(&first, ["old", "new"]).await;
    second.flush().await.unwrap();
    assert!(feed_entries(&world).await < world.feed_length().await);
    assert_eq!(world.layout_of(&bucket_of("new")).await, 2);

    // `second` may still pack, and each new store must find out by itself that there are lists.
    set_format(&world, StreamFormat::Plain).await;
    first.flush().await.unwrap();
    let entries = feed_entries(&world).await;
    burst(&second, ["new"; 3]).await;
    second.flush().await.unwrap();
    assert_eq!(feed_entries(&world).await, entries + 3);
    let stale = world.process().await.append("new", Expected::NoStream, &[event(0)]).await;
    assert!(matches!(stale, Err(Error::Conflict { actual: 7, .. })), "{stale:?}");
    assert_eq!(world.process().await.load("new").await.unwrap().events.len(), 7);
    let snapshot = Snapshot { version: 7, schema_version: 1, payload: "state".into() };
    assert_eq!(world.process().await.save_snapshot("new", &snapshot).await, Ok(true));
    seen.until(14).await;
    member.leave().await;
    world.assert_feed_is_the_history(&world.process().await).await;

    world.admin.delete_category("bank", Change::default()).await.unwrap();
    world.admin.create_category("bank", feed_of(1)).await.unwrap();
    let store = world.process().await;
    assert_eq!(store.append("new", Expected::Exact(7), &[event(8)]).await.unwrap().version, 8);
    assert_eq!(world.layout_of(&bucket_of("new")).await, 2);
}

#[tokio::test]
async fn only_a_packed_category_needs_more_commands_and_says_which() {
    let world = World::standalone(feed_of(1)).await;
    let rules = ["on", ">secret", "~*", "&*", "+@all", "-llen", "-lpos", "-xsetid"];
    world.run(&[&["ACL", "SETUSER", "old"][..], &rules].concat()).await;
    let url = format!("redis://old:secret@{}", world.redis().address());
    let store = world.process_at(&url).await;
    burst(&store, ["a"; 3]).await;
    assert_eq!(store.load("a").await.unwrap().version, 3);
    world.assert_feed_is_the_history(&store).await;

    set_format(&world, StreamFormat::Packed).await;
    let error = world.process_at(&url).await.append("b", Expected::Any, &[event(1)]).await.unwrap_err();
    assert!(matches!(&error, Error::Redis(it) if it.kind() == ErrorKind::Permission), "{error}");
    assert!(error.to_string().contains("+llen +lpos"), "{error}");
    assert_eq!(world.process().await.stream_version("b").await, Ok(0));
}
