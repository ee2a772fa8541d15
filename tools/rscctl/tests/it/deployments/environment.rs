//! A Redis deployment with a coordinator and a client. The stream is `orders`.

use std::time::Duration;

use rsc::api::{Change, Condition, Create, Health, MigrationState, StreamShard, Update};
use rsc::{Admin, Client};
use rsc_testkit::{Coordinators, Redis, RedisCluster, Sandbox, eventually};

use crate::world::{Finished, connect, coordinators, feed, get, rscctl_for};

/// Runs each `async fn(Kind)` as two tests: on a standalone Redis and on a Redis Cluster.
macro_rules! on_standalone_and_cluster {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::deployments::environment::{Kind, with_timeout};

            #[tokio::test]
            async fn standalone() {
                with_timeout(super::$test(Kind::Standalone)).await
            }

            #[tokio::test]
            async fn cluster() {
                with_timeout(super::$test(Kind::Cluster)).await
            }
        }
    )*};
}
pub(super) use on_standalone_and_cluster;

/// Turns a hang into a failure.
pub(super) async fn with_timeout(test: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(300), Box::pin(test)).await.expect("it hangs");
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Standalone,
    Cluster,
}

pub(super) enum Servers {
    /// A primary, then its replicas.
    Standalone(Vec<Redis>),
    /// Three primaries, then their replicas.
    Cluster(RedisCluster),
}

impl Servers {
    pub(super) async fn start(kind: Kind, replicas: usize, args: &[&str]) -> Self {
        let builder = Redis::builder().args(args);
        let (servers, primaries) = match kind {
            Kind::Cluster => (Self::Cluster(builder.start_cluster(3, replicas).await.unwrap()), 3),
            Kind::Standalone => {
                let mut servers = vec![builder.start().await.unwrap()];
                for _ in 0..replicas {
                    servers.push(servers[0].start_replica().await.unwrap());
                }
                (Self::Standalone(servers), 1)
            }
        };
        for primary in &servers.all()[..primaries] {
            let online = async || {
                let info: String = primary.call(&["INFO", "replication"]).await.unwrap();
                info.matches("state=online").count() == replicas
            };
            eventually("the replicas to be online", online).await;
        }
        servers
    }

    pub(super) fn all(&self) -> &[Redis] {
        match self {
            Self::Standalone(servers) => servers,
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub(super) fn url(&self) -> String {
        Vec::from_iter(self.all().iter().map(Redis::url)).join(",")
    }

    /// Runs a command on each. Its words are separated by spaces.
    pub(super) async fn run(&self, command: &str) {
        for server in self.all() {
            server.call::<()>(&Vec::from_iter(command.split_whitespace())).await.unwrap();
        }
    }

    /// The primary of `key`, and the first replica that it started with.
    pub(super) async fn pair_of(&self, key: &str) -> (usize, usize) {
        match self {
            Self::Standalone(_) => (0, 1),
            Self::Cluster(cluster) => {
                let primary = cluster.owner(cluster.slot_of(key).await.unwrap()).await.unwrap();
                (primary, primary + 3)
            }
        }
    }

    pub(super) async fn of(&self, key: &str) -> &Redis {
        &self.all()[self.pair_of(key).await.0]
    }

    /// The sum of a number in `INFO`.
    pub(super) async fn total(&self, name: &str) -> u64 {
        let mut total = 0;
        for server in self.all() {
            total += number(server, name).await;
        }
        total
    }
}

/// A number in `INFO`.
pub(super) async fn number(server: &Redis, name: &str) -> u64 {
    let info: String = server.call(&["INFO"]).await.unwrap();
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
}

pub(super) struct Environment {
    pub(super) client: Client,
    pub(super) admin: Admin,
    pub(super) coordinators: Coordinators,
    pub(super) servers: Servers,
    /// What clients get as `RSC_REDIS`.
    pub(super) redis_url: String,
    sandbox: Sandbox,
}

pub(super) fn shards(count: u32) -> Create {
    Create { initial_shard_count: Some(count), ..Create::default() }
}

impl Environment {
    pub(super) async fn start(kind: Kind, replicas: usize) -> Self {
        Self::with_redis_args(kind, replicas, &[]).await
    }

    pub(super) async fn with_redis_args(kind: Kind, replicas: usize, args: &[&str]) -> Self {
        let servers = Servers::start(kind, replicas, args).await;
        let url = servers.url();
        Self::on(servers, &url, &url, &[]).await
    }

    /// `args` go to the coordinator.
    pub(super) async fn on(servers: Servers, own_url: &str, clients_url: &str, args: &[&str]) -> Self {
        let coordinators = coordinators(1, own_url).args(args);
        let coordinators = coordinators.start().await.unwrap();
        let client = connect(&coordinators, clients_url).await;
        let (redis_url, sandbox) = (clients_url.into(), Sandbox::new().unwrap());
        Self { admin: client.admin(), client, coordinators, servers, redis_url, sandbox }
    }

    /// No replicas, and the stream with its group `billing`.
    pub(super) async fn with_billing(kind: Kind, stream: Create) -> Self {
        let env = Self::start(kind, 0).await;
        env.create("billing", stream).await;
        env
    }

    /// Creates a group, and the stream if it is new.
    pub(super) async fn create(&self, group: &str, options: Create) {
        self.admin.create_group("orders", group, options).await.unwrap();
    }

    pub(super) async fn update(&self, update: Update) {
        self.admin.update_stream("orders", update).await.unwrap();
    }

    /// Reshards, and waits until producers use the new shards.
    pub(super) async fn scale(&self, stream: &str, shards: u32) {
        let mut scaled = self.admin.scale(stream, shards, Change::default()).await.unwrap();
        let id = scaled.migrations.remove(0).resharding_id;
        let published = async || {
            let state = self.admin.migration(stream, &id).await.unwrap().state;
            matches!(state, MigrationState::Draining | MigrationState::Deprecated)
        };
        eventually("the new generation", published).await;
    }

    pub(super) async fn shards(&self) -> Vec<StreamShard> {
        self.admin.stream_shards("orders").await.unwrap().shards
    }

    /// The first shard's key, and its server.
    pub(super) async fn first_shard(&self) -> (String, &Redis) {
        let key = self.admin.routing("orders").await.unwrap().shards[0].stream_key.to_string();
        let server = self.servers.of(&key).await;
        (key, server)
    }

    pub(super) async fn metrics(&self) -> String {
        get(&self.coordinators, "/actuator/prometheus").await
    }

    pub(super) async fn length(&self) -> Option<u64> {
        self.shards().await.iter().map(|shard| shard.length).sum()
    }

    pub(super) async fn until_length(&self, length: u64) {
        eventually(&format!("{length} records in Redis"), async || self.length().await == Some(length)).await;
    }

    pub(super) async fn lag(&self, group: &str) -> Option<u64> {
        self.admin.group_shards("orders", group).await.unwrap().total_lag
    }

    pub(super) async fn until_lag(&self, group: &str, lag: u64) {
        eventually(&format!("a lag of {lag} in {group}"), async || self.lag(group).await == Some(lag)).await;
    }

    pub(super) async fn health(&self) -> Health {
        self.admin.health().await.unwrap()
    }

    pub(super) async fn until_healthy(&self) {
        eventually("good health", async || self.health().await.status == Condition::Up).await;
    }

    /// Waits until health lists a problem with all of `words`.
    pub(super) async fn until_problem(&self, words: &[&str]) -> Health {
        let listed = async || {
            let health = self.health().await;
            let mut problems = health.problems.iter().flatten();
            let found = problems.any(|problem| words.iter().all(|word| problem.contains(word)));
            if found { Ok(health) } else { Err(format!("{health:?}")) }
        };
        rsc_testkit::eventually_ok(&format!("health to name {words:?}"), listed).await
    }

    pub(super) fn command(&self, line: &str) -> tokio::process::Command {
        rscctl_for(&self.sandbox, &self.coordinators, &self.redis_url, line)
    }

    pub(super) async fn rscctl(&self, line: &str) -> Finished {
        self.feed(line, "").await
    }

    pub(super) async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Finished {
        feed(self.command(line), input).await
    }
}
