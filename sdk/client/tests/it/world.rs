//! A cluster with its Redis and a client, and ways to look into Redis behind the SDK's back.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc::api::{Change, Create, MigrationState};
use rsc::{Admin, Client, ClientBuilder, KeyLayout, Record};
use rsc_testkit::{Coordinators, Proxy, Redis, RedisCluster, eventually};

/// Runs each `async fn(Kind)` as two tests: on a standalone Redis and on a Redis Cluster.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn standalone() {
                $crate::world::in_time(super::$test($crate::world::Kind::Standalone)).await
            }

            #[tokio::test]
            async fn cluster() {
                $crate::world::in_time(super::$test($crate::world::Kind::Cluster)).await
            }
        }
    )*};
}
pub(crate) use on_both;

/// Turns a hang into a failure.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it hangs")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Standalone,
    Cluster,
}

enum Store {
    Standalone(Box<Redis>),
    Cluster(RedisCluster),
}

pub(crate) struct World {
    pub(crate) client: Client,
    pub(crate) admin: Admin,
    pub(crate) coordinators: Coordinators,
    pub(crate) redis_url: String,
    store: Store,
}

impl World {
    /// Starts `nodes` coordinators. Every Redis server has a proxy in front.
    pub(crate) async fn start(kind: Kind, nodes: u64) -> Self {
        let redis = Redis::builder().proxied();
        let store = match kind {
            Kind::Standalone => Store::Standalone(redis.start().await.unwrap().into()),
            Kind::Cluster => Store::Cluster(redis.start_cluster(3, 0).await.unwrap()),
        };
        let redis_url = match &store {
            Store::Standalone(redis) => redis.url(),
            Store::Cluster(cluster) => cluster.url(),
        };
        let coordinators = Coordinators::start(nodes, &redis_url).await.unwrap();
        let builder = Client::builder(coordinators.url()).token(coordinators.token()).redis(&redis_url);
        let client = builder.connect().await.unwrap();
        Self { admin: client.admin(), client, coordinators, redis_url, store }
    }

    /// One coordinator, and the stream `orders` in the plain layout.
    pub(crate) async fn with_orders(kind: Kind, shards: u32) -> Self {
        let world = Self::start(kind, 1).await;
        world.admin.create_stream("orders", plain(shards)).await.unwrap();
        world
    }

    pub(crate) fn builder(&self, urls: impl Into<String>) -> ClientBuilder {
        Client::builder(urls).token(self.coordinators.token()).redis(&self.redis_url)
    }

    /// A client that reaches the coordinators only through the returned proxy.
    pub(crate) async fn client_behind_proxy(&self) -> (Client, Proxy) {
        let proxy = Proxy::start(self.coordinators.node(1).address()).await.unwrap();
        let builder = self.builder(format!("http://{}", proxy.address())).seeds_only();
        (builder.connect().await.unwrap(), proxy)
    }

    pub(crate) fn servers(&self) -> &[Redis] {
        match &self.store {
            Store::Standalone(redis) => std::slice::from_ref(redis),
            Store::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub(crate) async fn server_of(&self, key: &str) -> &Redis {
        match &self.store {
            Store::Standalone(redis) => redis,
            Store::Cluster(cluster) => cluster.node_for(key).await.unwrap(),
        }
    }

    pub(crate) async fn on_every_server(&self, command: &[&str]) {
        for server in self.servers() {
            server.call::<redis::Value>(command).await.unwrap();
        }
    }

    /// Reshards `orders`, and waits until producers may use the new shards.
    pub(crate) async fn scale(&self, shards: u32) -> String {
        let mut scaled = self.admin.scale("orders", shards, Change::default()).await.unwrap();
        let id = scaled.migrations.remove(0).resharding_id;
        self.until_migration(&id, &[MigrationState::Draining, MigrationState::Deprecated]).await;
        id
    }

    pub(crate) async fn until_migration(&self, id: &str, states: &[MigrationState]) {
        let reached = async || states.contains(&self.admin.migration("orders", id).await.unwrap().state);
        eventually(&format!("the reshard to be {states:?}"), reached).await;
    }

    /// The payloads in one shard of `orders`, in order.
    pub(crate) async fn payloads(&self, shard: u32) -> Vec<String> {
        let key = format!("orders:{shard}");
        let entries: Vec<(String, BTreeMap<String, String>)> =
            self.server_of(&key).await.call(&["XRANGE", &key, "-", "+"]).await.unwrap();
        entries.into_iter().map(|(_, mut fields)| fields.remove("payload").unwrap()).collect()
    }

    /// The payloads in the first `shards` shards of `orders`, shard by shard.
    pub(crate) async fn all_payloads(&self, shards: u32) -> Vec<String> {
        let mut all = Vec::new();
        for shard in 0..shards {
            all.extend(self.payloads(shard).await);
        }
        all
    }
}

pub(crate) fn plain(shards: u32) -> Create {
    Create { initial_shard_count: Some(shards), key_layout: Some(KeyLayout::Plain), ..Create::default() }
}

/// Record number `number` of a key, with the payload `key/number`.
pub(crate) fn numbered(key: usize, number: usize) -> Record {
    Record::new(format!("{key}/{number}")).with_key(key.to_string())
}

/// Checks that `payloads` are exactly the first `each` [`numbered`] records of `keys` keys, each key in order.
#[track_caller]
pub(crate) fn assert_once_in_order(payloads: &[String], keys: usize, each: usize) {
    let mut seen = vec![Vec::new(); keys];
    for payload in payloads {
        let (key, number) = payload.split_once('/').unwrap();
        seen[key.parse::<usize>().unwrap()].push(number.parse::<usize>().unwrap());
    }
    for (key, numbers) in seen.into_iter().enumerate() {
        assert_eq!(numbers, Vec::from_iter(0..each), "key {key}");
    }
}
