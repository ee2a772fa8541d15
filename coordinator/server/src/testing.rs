//! A real cluster for integration tests: coordinators inside the test's process, and a `redis-server`.
//!
//! The coordinators run on threads of their own, so a test may use any runtime, and may block it.

use std::collections::BTreeMap;
use std::fmt;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use rsc_testkit::{Redis, Sandbox};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use url::Url;
use uuid::Uuid;

use crate::config::Config;
use crate::server::Server;

/// Coordinators and a Redis server on loopback, with ports, secrets and data of their own.
///
/// Dropping it stops everything and deletes the data. Redis and the data also go if the process is killed.
pub struct TestCluster {
    // Fields are dropped in this order, so the nodes stop before their Redis and their directories go.
    nodes: Nodes,
    redis: Redis,
    _data: Sandbox,
    admin_password: String,
    token: String,
}

impl TestCluster {
    /// Starts one coordinator and Redis, and waits until they are ready.
    ///
    /// Redis is the `redis-server` on the `PATH`, or the program that `RSC_REDIS_SERVER` names.
    pub async fn start() -> Result<Self> {
        Self::start_nodes(1).await
    }

    /// Like [`start`](Self::start), with a Raft cluster of 1 to 7 coordinators.
    pub async fn start_nodes(count: u64) -> Result<Self> {
        ensure!((1..=7).contains(&count), "a test cluster has from 1 to 7 nodes, not {count}");
        let (redis, data) = (Redis::start().await?, Sandbox::new()?);
        let admin_password = Uuid::new_v4().simple().to_string();
        let mut config = Config::new(data.path().to_owned(), vec![redis.url()], admin_password.clone());
        config.cluster_secrets = vec![format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())];
        let nodes = Nodes::start(count, config).await?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let token = rsc_testkit::sign_in_when_ready(&http, &nodes.urls, &admin_password).await?;
        Ok(Self { nodes, redis, _data: data, admin_password, token })
    }

    /// A new client, signed in as `admin`.
    pub async fn client(&self) -> rsc::Result<rsc::Client> {
        rsc::Client::builder(self.url()).token(self.token()).redis(self.redis_url()).connect().await
    }

    /// The coordinators' URLs, separated by commas: the value of `RSC_URL`.
    pub fn url(&self) -> String {
        self.nodes.urls.join(",")
    }

    /// A bearer token of the user `admin`: the value of `RSC_TOKEN`.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The value of `RSC_REDIS`.
    pub fn redis_url(&self) -> String {
        self.redis.url()
    }

    /// Where the web console is.
    pub fn console_url(&self) -> String {
        format!("{}/console", self.nodes.urls[0])
    }

    /// The password of the user `admin`.
    pub fn admin_password(&self) -> &str {
        &self.admin_password
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCluster").field("url", &self.url()).finish_non_exhaustive()
    }
}

/// The thread whose runtime runs the coordinators.
struct Nodes {
    urls: Vec<String>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Nodes {
    async fn start(count: u64, config: Config) -> Result<Self> {
        let (stop, (report, started)) = (CancellationToken::new(), oneshot::channel());
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("rsc-test-cluster".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
            let runtime = match runtime {
                Ok(runtime) => runtime,
                Err(error) => return drop(report.send(Err(error.into()))),
            };
            match runtime.block_on(start_servers(count, config)) {
                Ok((urls, servers)) => {
                    drop(report.send(Ok(urls)));
                    runtime.block_on(join_all(servers.into_iter().map(|server| run(server, &stopped))));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        // Made before the wait, so that dropping this future stops the thread too.
        let mut nodes = Self { urls: Vec::new(), stop, thread: Some(thread) };
        nodes.urls = started.await.context("the coordinators panicked while starting")??;
        Ok(nodes)
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        self.stop.cancel();
        // A panic on that thread has been printed already.
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// Starts `count` nodes like `shared`, each in a directory below its `data_dir`.
async fn start_servers(count: u64, shared: Config) -> Result<(Vec<String>, Vec<Server>)> {
    let listeners = try_join_all((0..count).map(|_| TcpListener::bind("127.0.0.1:0"))).await?;
    let (mut urls, mut peers) = (Vec::new(), BTreeMap::new());
    for (id, listener) in (1..).zip(&listeners) {
        let url = format!("http://{}", listener.local_addr()?);
        peers.insert(id, Url::parse(&url)?);
        urls.push(url);
    }
    let servers = (1..).zip(listeners).map(|(node_id, listener)| {
        let data_dir = shared.data_dir.join(format!("coordinator-{node_id}"));
        Server::start(Config { node_id, data_dir, peers: peers.clone(), ..shared.clone() }, listener)
    });
    Ok((urls, try_join_all(servers).await?))
}

async fn run(mut server: Server, stop: &CancellationToken) {
    if let Some(error) = stop.run_until_cancelled(server.failed()).await {
        rsc_redis::failure!("a coordinator of the test cluster stopped: {error:#}");
    }
    server.stop().await;
}
