//! Pages, snapshots and the repository all tell the same history.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use rsc::api::{Create, Update};
use rsc_event_store::{
    Aggregate, CommandError, Error, Event, EventStore, Expected, Read, Recorded, Snapshot,
};
use rsc_redis::ErrorKind;
use rsc_testkit::eventually_ok;
use serde::{Deserialize, Serialize};

use crate::world::{World, bucket_of, event, feed_of, packed};

pub(crate) async fn read_all(store: &EventStore, id: &str, read: Read) -> (Vec<Recorded>, usize) {
    let (mut events, mut pages, mut next) = (Vec::new(), 0, Some(read));
    while let Some(read) = next {
        let page = store.read_stream(id, read).await.unwrap();
        events.extend(page.events);
        (pages, next) = (pages + 1, page.next);
    }
    (events, pages)
}

#[tokio::test]
async fn pages_in_both_directions_and_snapshot_plus_tail_equal_the_whole_history() {
    tokio::join!(read_every_way(feed_of(1)), read_every_way(packed(feed_of(1))));
}

async fn read_every_way(feed: Create) {
    let world = World::standalone(feed).await;
    let (store, mut rng) = (world.process().await, fastrand::Rng::with_seed(1));
    assert_eq!(read_all(&store, "a", Read::backward()).await, (vec![], 1));
    let mut model = Vec::new();
    // More commits than a segment of the log holds.
    for _ in 0..11 {
        let batches = Vec::from_iter((0..100).map(|_| {
            let new = |_| {
                Event::new("É", vec![rng.u8(..); rng.usize(..9)])
                    .with_metadata("k\0", "")
                    .with_schema_version(rng.u32(..))
            };
            Vec::from_iter((0..2).map(new))
        }));
        let appended =
            try_join_all(batches.iter().map(|batch| store.append("a", Expected::Any, batch))).await;
        let mut placed = Vec::from_iter(appended.unwrap().into_iter().map(|it| it.version).zip(batches));
        placed.sort_by_key(|(version, _)| *version);
        model.extend(placed.into_iter().flat_map(|(_, batch)| batch));
    }
    let length = async |segment| {
        world.redis().call::<u64>(&["LLEN", &format!("{}:log:{segment}", bucket_of("a"))]).await
    };
    assert_eq!((length(0).await.unwrap(), length(1).await.unwrap()), (1024, 76));
    let (all, pages) = read_all(&store, "a", Read::forward()).await;
    assert!(all.iter().map(|it| (it.version, &it.event)).eq((1..).zip(&model)) && pages == 3);

    for version in [1, 1150, 2199, 2200] {
        let snapshot = Snapshot { version, schema_version: 3, payload: vec![0, 255].into() };
        assert_eq!(store.save_snapshot("a", &snapshot).await, Ok(true));
        let older = Snapshot { version: version - 1, ..snapshot.clone() };
        assert_ne!(store.save_snapshot("a", &older).await, Ok(true));
        let loaded = store.load("a").await.unwrap();
        assert!(
            loaded.snapshot == Some(snapshot)
                && loaded.events == all[version as usize..]
                && loaded.version == 2200
        );
    }
    for from in [0, 1, 17, 2200, 2201, u64::MAX] {
        let limit = rng.usize(300..1200);
        let (forward, _) = read_all(&store, "a", Read::forward().from(from).limit(limit)).await;
        assert!(forward.iter().eq(all.iter().filter(|it| it.version >= from)), "{from}");
        let (backward, _) = read_all(&store, "a", Read::backward().from(from).limit(limit)).await;
        assert!(backward.iter().eq(all.iter().rev().filter(|it| it.version <= from)), "{from}");
    }

    let heavy = Vec::from_iter((0..40).map(|_| Event::new("Heavy", vec![0; 100_000])));
    store.append("heavy", Expected::Any, &heavy).await.unwrap();
    let (events, pages) = read_all(&store, "heavy", Read::forward()).await;
    assert_eq!((events.len(), pages), (40, 4));
    world.assert_feed_is_the_history(&store).await;
}

/// A sum in which order matters, with a snapshot schema of `SCHEMA`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Digest<const SCHEMA: u32>(u64);

impl<const SCHEMA: u32> Aggregate for Digest<SCHEMA> {
    type Event = f64;
    const SNAPSHOT_SCHEMA: u32 = SCHEMA;

    fn event_type(_: &f64) -> &str {
        "Added"
    }

    fn apply(&mut self, event: f64) {
        self.0 = (self.0 * 31 + event as u64 + u64::from(SCHEMA)) % 1_000_003;
    }
}

#[tokio::test]
async fn racing_commands_each_act_once_on_the_state_that_they_saw() {
    let world = World::standalone(feed_of(1)).await;
    let store = world.process().await;
    let digests = store.repository::<Digest<1>>().snapshot_every(10);
    let command = |_| digests.execute("d", |state| Ok::<_, ()>(vec![state.0 as f64]));
    try_join_all((0..32).map(command)).await.unwrap();

    let (mut replayed, mut other) = (Digest::<1>(0), Digest::<2>(0));
    for recorded in read_all(&store, "d", Read::forward()).await.0 {
        assert_eq!(recorded.json::<f64>(), Ok(replayed.0 as f64));
        other.apply(replayed.0 as f64);
        replayed.apply(replayed.0 as f64);
    }
    let loaded = digests.load("d").await.unwrap();
    assert_eq!((loaded.version, loaded.state), (32, replayed));
    assert!(store.read_snapshot("d").await.unwrap().unwrap().version > 22);
    assert_eq!(store.repository::<Digest<2>>().load("d").await.unwrap().state, other);

    assert_eq!(digests.execute("d", |_| Err("no")).await, Err(CommandError::Rejected("no")));
    let unreadable = digests.execute("d", |_| Ok::<_, ()>(vec![f64::NAN])).await;
    assert!(matches!(unreadable, Err(CommandError::Store(Error::Json(_)))), "{unreadable:?}");
    store.append("d", Expected::Exact(32), &[event("hunter2")]).await.unwrap();
    let error = digests.load("d").await.unwrap_err();
    assert!(matches!(&error, Error::Json(cause) if !cause.contains("hunter2")), "{error}");
}

#[tokio::test]
async fn a_command_is_not_decided_on_events_that_too_few_replicas_have() {
    let world = World::standalone(feed_of(1)).await;
    world.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
    let replica = world.redis().start_replica().await.unwrap();
    let one = Update { min_replicas: Some(1), ..Update::default() };
    eventually_ok("the replica", async || world.admin.update_stream("bank", one.clone()).await).await;
    let store = world.process().await;
    store.repository::<Digest<1>>().execute("d", |_| Ok::<_, ()>(vec![1.0])).await.unwrap();

    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    let digests = store.with_timeout(Duration::ZERO).repository::<Digest<1>>();
    let result = digests.execute("d", |_| Err("it was called")).await;
    assert!(
        matches!(&result, Err(CommandError::Store(Error::Redis(it))) if it.kind() == ErrorKind::NotReplicated),
        "{result:?}"
    );
    assert_eq!(digests.load("d").await.unwrap().version, 1);
}

/// A future that is not `Send` fails only the build of whoever spawns it.
#[tokio::test]
async fn every_call_can_be_spawned() {
    let world = World::standalone(feed_of(1)).await;
    let (client, id) = (world.client.clone(), String::from("d"));
    let calls = tokio::spawn(async move {
        let store = EventStore::open(&client, "bank").await?;
        let digests = store.repository::<Digest<1>>().snapshot_every(1);
        digests.execute(&id, |_| Ok::<_, Error>(vec![1.0])).await?;
        let snapshot = store.read_snapshot(&id).await?.unwrap();
        store.save_snapshot(&id, &snapshot).await?;
        store.flush().await?;
        client.admin().create_group("bank", "p", Default::default()).await?;
        let category = client.admin().category("bank").await?;
        anyhow::Ok([
            digests.load(&id).await?.version,
            store.load(&id).await?.version,
            store.read_stream(&id, Read::backward()).await?.version,
            store.stream_version(&id).await?,
            store.commits().try_collect::<Vec<_>>().await?.len() as u64,
            store.lag("p").await?,
            rsc_event_store::inspect(client.redis()?, &category).await?.commits,
        ])
    });
    assert_eq!(calls.await.unwrap().unwrap(), [1; 7]);
}
