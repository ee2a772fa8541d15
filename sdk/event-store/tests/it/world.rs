//! A cluster with the category `bank`, and ways to watch its feed and its projections.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use rsc::api::{Change, Create};
use rsc::{Admin, Client, KeyLayout};
use rsc_event_store::{Commit, Event, EventStore, Expected, Result};
use rsc_protocol::StreamFormat;
use rsc_testkit::{Coordinators, Proxy, Redis, RedisCluster, eventually};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// Turns a hang into a failure.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it hangs")
}

pub(crate) fn event(payload: impl ToString) -> Event {
    Event::new("Noted", payload.to_string())
}

pub(crate) fn feed_of(shards: u32) -> Create {
    Create { initial_shard_count: Some(shards), key_layout: Some(KeyLayout::Plain), ..Create::default() }
}

pub(crate) fn packed(feed: Create) -> Create {
    Create { format: Some(StreamFormat::Packed), ..feed }
}

/// The key of an aggregate's bucket.
pub(crate) fn bucket_of(aggregate: &str) -> String {
    format!("{{bank/{}}}", rsc_protocol::shard_for_key(aggregate.as_bytes(), NonZeroU32::new(128).unwrap()))
}

pub(crate) enum Servers {
    Standalone(Box<Redis>),
    Cluster(RedisCluster),
}

pub(crate) struct World {
    pub(crate) client: Client,
    pub(crate) admin: Admin,
    pub(crate) coordinators: Coordinators,
    pub(crate) servers: Servers,
    pub(crate) redis_url: String,
}

impl World {
    pub(crate) async fn standalone(feed: Create) -> Self {
        let redis = Redis::builder().proxied().start().await.unwrap();
        Self::on(Servers::Standalone(redis.into()), 1, feed).await
    }

    pub(crate) async fn cluster(replicas: usize, feed: Create) -> Self {
        Self::on(Servers::Cluster(RedisCluster::start(3, replicas).await.unwrap()), 1, feed).await
    }

    pub(crate) async fn on(servers: Servers, nodes: u64, feed: Create) -> Self {
        let redis_url = match &servers {
            Servers::Standalone(redis) => redis.url(),
            Servers::Cluster(cluster) => cluster.url(),
        };
        let coordinators = Coordinators::start(nodes, &redis_url).await.unwrap();
        let client = Client::builder(coordinators.url()).token(coordinators.token()).redis(&redis_url);
        let client = client.connect().await.unwrap();
        client.admin().create_category("bank", Create { allow_no_aof: Some(true), ..feed }).await.unwrap();
        Self { admin: client.admin(), client, coordinators, servers, redis_url }
    }

    pub(crate) fn redis(&self) -> &Redis {
        match &self.servers {
            Servers::Standalone(redis) => redis,
            Servers::Cluster(_) => panic!("it is a cluster"),
        }
    }

    pub(crate) fn redis_cluster(&self) -> &RedisCluster {
        match &self.servers {
            Servers::Standalone(_) => panic!("it is no cluster"),
            Servers::Cluster(cluster) => cluster,
        }
    }

    pub(crate) async fn run(&self, command: &[&str]) {
        self.redis().call::<redis::Value>(command).await.unwrap();
    }

    pub(crate) async fn layout_of(&self, key: &str) -> u32 {
        self.redis().call(&["HGET", key, "layout"]).await.unwrap()
    }

    /// A store with connections of its own, as another process would have.
    pub(crate) async fn process(&self) -> EventStore {
        self.process_at(&self.redis_url).await
    }

    pub(crate) async fn process_at(&self, redis_url: &str) -> EventStore {
        let client =
            Client::builder(self.coordinators.url()).token(self.coordinators.token()).redis(redis_url);
        EventStore::open(&client.connect().await.unwrap(), "bank").await.unwrap()
    }

    pub(crate) async fn process_behind_proxy(&self) -> (EventStore, Proxy) {
        let proxy = Proxy::start(self.redis().address()).await.unwrap();
        (self.process_at(&format!("redis://{}", proxy.address())).await, proxy)
    }

    pub(crate) async fn scale(&self, shards: u32) {
        self.admin.scale("bank", shards, Change::default()).await.unwrap();
        let published = async || self.admin.category("bank").await.unwrap().feed.shard_count == shards;
        eventually("the new shards", published).await;
    }

    pub(crate) async fn feed_length(&self) -> u64 {
        let shards = self.admin.stream_shards("bank").await.unwrap().shards;
        shards.iter().map(|shard| shard.length.unwrap_or(u32::MAX.into())).sum()
    }

    /// Requires that the feed has each of the store's commits exactly once, each bucket's in order. A plain consumer
    /// reads it, since a projection would make up for a fault.
    pub(crate) async fn assert_feed_is_the_history(&self, store: &EventStore) {
        let history: Vec<Commit> = store.commits().try_collect().await.unwrap();
        eventually("every commit to be relayed", async || self.feed_length().await >= history.len() as u64)
            .await;
        assert_eq!(self.feed_length().await, history.len() as u64);

        let group = format!("audit-{}", fastrand::u32(..));
        self.admin.create_group("bank", &group, Create::default()).await.unwrap();
        let mut deliveries = self.client.consumer("bank", &group).subscribe().await.unwrap();
        let mut feed = Vec::new();
        while feed.len() < history.len() {
            let delivery = in_time(deliveries.try_next()).await.unwrap().unwrap();
            feed.push(Commit::from_record(delivery.record()).unwrap());
            delivery.ack();
        }
        deliveries.close().await.unwrap();
        feed.sort_by_key(|commit| commit.bucket);
        let places = |commits: &[Commit]| Vec::from_iter(commits.iter().map(|it| (it.bucket, it.number)));
        assert_eq!(places(&feed), places(&history));
        assert!(feed == history);
    }
}

/// Appends to a few aggregates until it is stopped, and returns how many events that were.
pub(crate) fn keep_appending(store: EventStore, stop: &CancellationToken) -> JoinHandle<u64> {
    let stop = stop.clone();
    tokio::spawn(async move {
        let mut events = 0;
        while !stop.is_cancelled() {
            let batch = Vec::from_iter((0..fastrand::u64(1..3)).map(event));
            store.append(&format!("a{}", fastrand::u8(..12)), Expected::Any, &batch).await.unwrap();
            events += batch.len() as u64;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        store.flush().await.unwrap();
        events
    })
}

/// What the members of one projection have handled.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    versions: BTreeMap<String, u64>,
    repeats: u64,
    gaps: Vec<String>,
}

pub(crate) struct Member {
    stop: CancellationToken,
    pub(crate) task: JoinHandle<Result<()>>,
}

impl Seen {
    pub(crate) fn note(&self, aggregate: &str, version: u64) {
        let Counts { versions, repeats, gaps } = &mut *self.0.lock().unwrap();
        let last = versions.entry(aggregate.into()).or_default();
        *repeats += u64::from(version <= *last);
        gaps.extend((version > *last + 1).then(|| format!("{aggregate}: {version} after {last}")));
        *last = version.max(*last);
    }

    pub(crate) fn join(&self, store: &EventStore, projection: &str) -> Member {
        let (seen, stop) = (self.clone(), CancellationToken::new());
        let run = store.subscribe(projection).shutdown_on(stop.clone().cancelled_owned()).run(move |event| {
            seen.note(&event.aggregate, event.version);
            std::future::ready(anyhow::Ok(()))
        });
        Member { stop, task: tokio::spawn(run) }
    }

    /// The distinct events so far, which must have come without a gap.
    pub(crate) fn events(&self) -> u64 {
        let counts = self.0.lock().unwrap();
        assert_eq!(counts.gaps, [""; 0]);
        counts.versions.values().sum()
    }

    pub(crate) fn repeats(&self) -> u64 {
        self.0.lock().unwrap().repeats
    }

    pub(crate) async fn until(&self, events: u64) {
        eventually(&format!("{events} events to be projected"), async || self.events() >= events).await;
    }
}

impl Member {
    pub(crate) async fn leave(self) {
        self.stop.cancel();
        in_time(self.task).await.unwrap().unwrap();
    }
}
