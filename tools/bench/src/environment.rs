//! The coordinators and Redis that a scenario runs on: throwaway ones, or the user's own.
//!
//! In the user's own, only streams and keys under this run's random prefix are ever written or removed.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use rsc::api::{Change, Create};
use rsc::{Client, StreamFormat};
use rsc_event_store::EventStore;
use rsc_testkit::{Coordinators, Redis, RedisCluster};

use crate::direct_redis::DirectRedis;

/// The hidden subcommand that makes this program a coordinator.
pub(crate) const COORDINATOR_COMMAND: &str = "coordinator";

/// Redis syncs its append-only file each second. It does not rewrite it, or one side's writes could start a rewrite that
/// runs in the other's round.
const ON_DISK: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "everysec"), ("auto-aof-rewrite-percentage", "0")];

/// The `rsc-coordinator` beside this program, which has its own allocator.
pub(crate) fn coordinator_beside() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name("rsc-coordinator")).filter(|program| program.is_file())
}

/// What to start.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Topology {
    /// Coordinator nodes.
    pub(crate) nodes: u64,
    /// More than one makes a Redis Cluster.
    pub(crate) primaries: usize,
    /// Gives a standalone Redis a replica, and both an append-only file.
    pub(crate) durable: bool,
}

impl Default for Topology {
    fn default() -> Self {
        Self { nodes: 1, primaries: 1, durable: false }
    }
}

/// A running cluster. A throwaway one ends when this is dropped.
pub(crate) struct Environment {
    /// Signed in, with Redis.
    pub(crate) client: Client,
    /// The same Redis without the SDK, for baselines.
    pub(crate) redis: DirectRedis,
    /// Of the streams and categories that this creates.
    pub(crate) format: StreamFormat,
    names: Rc<Names>,
    local: Option<LocalCluster>,
}

struct LocalCluster {
    coordinators: Coordinators,
    redis_url: String,
    replica: Option<Redis>,
    _redis: (Option<Redis>, Option<RedisCluster>),
}

struct Names {
    prefix: String,
    given: Cell<u32>,
    keys: RefCell<Vec<String>>,
}

impl Names {
    fn new() -> Rc<Self> {
        let prefix = format!("rsc-bench-{:012x}-", fastrand::u64(..1 << 48));
        Rc::new(Self { prefix, given: Cell::new(0), keys: RefCell::default() })
    }
}

impl Environment {
    pub(crate) async fn start(topology: Topology) -> Result<Self> {
        let mut replica = None;
        let (redis_url, servers) = if topology.primaries > 1 {
            let cluster = RedisCluster::start(topology.primaries, 0).await?;
            (cluster.url(), (None, Some(cluster)))
        } else {
            let redis = Redis::start().await?;
            if topology.durable {
                for server in [&redis, replica.insert(redis.start_replica().await?)] {
                    for (name, value) in ON_DISK {
                        server.call::<()>(&["CONFIG", "SET", name, value]).await?;
                    }
                }
            }
            (redis.url(), (Some(redis), None))
        };
        let program: Vec<OsString> = match coordinator_beside() {
            Some(program) => vec![program.into()],
            None => vec![std::env::current_exe()?.into(), COORDINATOR_COMMAND.into()],
        };
        let builder =
            Coordinators::builder(topology.nodes, &redis_url).program(program).env("RSC_CHANGE_RATE", 0);
        // One user has all the members, and may take only half of this for them.
        let builder = builder.env("RSC_REQUEST_MEMORY", 512);

        let local =
            LocalCluster { coordinators: builder.start().await?, redis_url, replica, _redis: servers };
        Ok(Self {
            client: local.connect().await?,
            redis: DirectRedis::connect(&local.redis_url, None).await?,
            format: StreamFormat::Plain,
            names: Names::new(),
            local: Some(local),
        })
    }

    pub(crate) async fn own(cleanup: &Cleanup) -> Result<Self> {
        let client = Client::from_env().await?;
        let urls = std::env::var("RSC_REDIS").context("--own-cluster needs RSC_REDIS")?;
        let ca_file = std::env::var_os("RSC_REDIS_CA").filter(|file| !file.is_empty());
        let redis = DirectRedis::connect(&urls, ca_file.as_ref().map(AsRef::as_ref)).await?;
        let names = Names::new();
        cleanup.0.borrow_mut().push((client.clone(), redis.clone(), names.clone()));
        Ok(Self { client, redis, format: StreamFormat::Plain, names, local: None })
    }

    /// The replicas that every side's sends must wait for.
    pub(crate) fn replicas(&self) -> u32 {
        self.local.as_ref().is_some_and(|local| local.replica.is_some()).into()
    }

    /// A further client, which shares no connection with the others, as another process would have.
    pub(crate) async fn connect(&self) -> Result<Client> {
        match &self.local {
            Some(local) => local.connect().await,
            None => Ok(Client::from_env().await?),
        }
    }

    /// A new name for a stream. Every stream whose name begins with it is removed at the end.
    pub(crate) fn stream(&self) -> String {
        format!("{}{}", self.names.prefix, self.names.given.replace(self.names.given.get() + 1))
    }

    /// Creates a stream with one group, and returns the stream's name.
    pub(crate) async fn create_stream(&self, group: &str, options: Create) -> Result<String> {
        let (stream, options) = (self.stream(), Create { format: Some(self.format), ..options });
        self.client.admin().create_group(&stream, group, options).await?;
        Ok(stream)
    }

    /// Creates a category and opens it. The throwaway Redis has no append-only file.
    pub(crate) async fn create_category(&self) -> Result<EventStore> {
        let options = Create { allow_no_aof: Some(true), format: Some(self.format), ..Create::default() };
        let name = self.stream();
        self.client.admin().create_category(&name, options).await?;
        Ok(EventStore::open(&self.client, &name).await?)
    }

    /// A new name for a plain Redis key, which is removed at the end.
    pub(crate) fn key(&self) -> String {
        let key = self.stream();
        self.names.keys.borrow_mut().push(key.clone());
        key
    }

    /// The coordinator processes, which a user's own cluster does not hand over.
    pub(crate) fn coordinators(&self) -> Result<&Coordinators> {
        Ok(&self.local.as_ref().context("this scenario needs a throwaway cluster")?.coordinators)
    }

    /// The URL of the throwaway Redis.
    pub(crate) fn redis_url(&self) -> Result<&str> {
        Ok(&self.local.as_ref().context("this scenario needs a throwaway cluster")?.redis_url)
    }

    /// What a child process needs beyond our own environment.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let Some(LocalCluster { coordinators, redis_url, .. }) = &self.local else { return Vec::new() };
        vec![
            ("RSC_URL", coordinators.url()),
            ("RSC_TOKEN", coordinators.token().to_owned()),
            ("RSC_REDIS", redis_url.clone()),
            ("RSC_CA_FILE", String::new()),
            ("RSC_REDIS_CA", String::new()),
        ]
    }

    /// Removes the streams and keys named so far, so that the next round starts as this one did.
    pub(crate) async fn clear(&self) -> Result<()> {
        remove(&self.client, &self.redis, &self.names).await
    }
}

impl LocalCluster {
    async fn connect(&self) -> Result<Client> {
        let builder = Client::builder(self.coordinators.url()).token(self.coordinators.token());
        Ok(builder.redis(&self.redis_url).connect().await?)
    }
}

/// What a run may have stored in the user's own cluster. It outlives a scenario that fails or is interrupted.
#[derive(Default)]
pub(crate) struct Cleanup(RefCell<Vec<(Client, DirectRedis, Rc<Names>)>>);

impl Cleanup {
    pub(crate) async fn remove(&self) -> Result<()> {
        for (client, redis, names) in self.0.take() {
            let failed = || format!("streams and keys named {}* may be left", names.prefix);
            remove(&client, &redis, &names).await.with_context(failed)?;
        }
        Ok(())
    }
}

async fn remove(client: &Client, redis: &DirectRedis, names: &Names) -> Result<()> {
    let keys = names.keys.borrow().clone();
    redis.unlink(&keys).await?;
    names.keys.borrow_mut().clear();
    for stream in client.admin().streams().await? {
        if stream.stream_prefix.as_str().starts_with(&names.prefix) {
            let force = Change { force: Some(true), ..Change::default() };
            client.admin().delete_stream(stream.stream_prefix.as_str(), force).await?;
        }
    }
    Ok(())
}

pub(crate) fn with_shards(shards: u32) -> Create {
    Create { initial_shard_count: Some(shards), ..Create::default() }
}
