//! What earlier releases stored keeps its meaning, and what later ones store is left alone.

use rsc::api::Create;
use rsc_event_store::{Error, Event, EventStore, Expected, Read, Snapshot, Uuid};
use rsc_redis::ErrorKind;

use crate::world::{Seen, World, bucket_of, event, feed_of};

fn argument(text: &str) -> Vec<u8> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    text.strip_prefix("0x").map_or_else(|| text.into(), |hex| hex.as_bytes().chunks(2).map(byte).collect())
}

/// Stores a fixture, and checks all that it has of the aggregate `ada`. `others` is its number of other events.
async fn open_fixture(fixture: &str, others: u64) -> (World, EventStore) {
    let world = World::standalone(feed_of(1)).await;
    let group = world.admin.create_group("bank", "old", Create::default()).await.unwrap().incarnation;
    let fixture = fixture.replace("GROUP", &group.to_string()).replace("BOB", &bucket_of("bob"));
    let mut connection = world.redis().connection().await.unwrap();
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(line.split('|').map(argument)));
        command.exec_async(&mut connection).await.unwrap();
    }

    let store = world.process().await;
    let mut events = [
        Event::new("Opened", "{}").with_metadata("by", "web"),
        Event::new("Scanned", vec![0, 255]).with_schema_version(7),
        Event::new("Closed", ""),
    ];
    for (number, event) in (1..).zip(&mut events) {
        event.id = Uuid::from_u128(number);
        event.time = format!("2023-11-14T22:13:20.00000{number}Z").parse().unwrap();
    }
    let page = store.read_stream("ada", Read::forward()).await.unwrap();
    assert_eq!(Vec::from_iter(page.events.into_iter().map(|it| it.event)), events);
    let snapshot = Snapshot { version: 2, schema_version: 4, payload: "state".into() };
    assert_eq!(store.read_snapshot("ada").await, Ok(Some(snapshot)));
    assert_eq!(store.append("ada", Expected::NoStream, &events[..2]).await.unwrap().version, 2);
    assert_eq!(store.append("ada", Expected::Exact(3), &[event(4)]).await.unwrap().version, 4);
    world.assert_feed_is_the_history(&store).await;

    let seen = Seen::default();
    (1..=2).for_each(|version| seen.note("ada", version));
    let member = seen.join(&store, "old");
    seen.until(4 + others).await;
    member.leave().await;
    assert_eq!(seen.repeats(), 0);
    (world, store)
}

#[tokio::test]
async fn layout_2_opens() {
    let (_world, store) = open_fixture(include_str!("../fixtures/layout-2.txt"), 33).await;
    let events = Vec::from_iter((0..33).map(|index| event(index).with_id(Uuid::from_u128(100 + index))));
    assert_eq!(store.append("bob", Expected::NoStream, &events).await.unwrap().version, 33);
    assert_eq!(store.append("bob", Expected::Exact(33), &[event(33)]).await.unwrap().version, 34);
    let loaded = store.load("bob").await.unwrap().events;
    assert!(loaded.iter().map(|it| it.json::<u64>().unwrap()).eq(0..34));
}

#[tokio::test]
async fn layout_1_opens_and_stays_and_a_later_one_is_refused() {
    let (world, store) = open_fixture(include_str!("../fixtures/layout-1.txt"), 0).await;
    assert_eq!((world.layout_of(&bucket_of("ada")).await, world.layout_of("{bank:0}:guard").await), (1, 1));

    world.run(&["HSET", &bucket_of("ada"), "layout", "3"]).await;
    let append = store.append("ada", Expected::Any, &[event(5)]).await.unwrap_err();
    for error in [append, store.load("ada").await.unwrap_err()] {
        assert!(matches!(&error, Error::Redis(it) if it.kind() == ErrorKind::Unsupported), "{error}");
    }
}
