//! Describes the deployment for placement and health, from `INFO`: managed services block `CONFIG`.

use futures_util::future::try_join_all;
use rsc_protocol::SlotMap;

use super::Redis;
use super::config::Address;
use super::info::Info;
use super::node::Lane;
use super::routes::first_answer;
use crate::{Error, limits};

/// The deployment as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topology {
    /// Whether it is a Redis Cluster.
    pub is_cluster: bool,
    /// Which slots share a primary.
    pub slots: SlotMap,
    /// In the order of `slots.primaries`.
    pub primaries: Vec<Primary>,
}

/// One primary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Primary {
    /// `host:port`.
    pub address: String,
    /// Replicas that have finished their first sync and are connected.
    pub online_replicas: u32,
    /// The version of Redis or Valkey.
    pub version: String,
    /// `maxmemory-policy`, or empty if the server does not say.
    pub eviction_policy: String,
    /// Bytes in use.
    pub used_memory: u64,
    /// `maxmemory`, if there is a limit.
    pub max_memory: Option<u64>,
    /// Whether it writes an append-only file.
    pub append_only: bool,
    /// Whether its last snapshot or write to that file failed.
    pub saving_fails: bool,
    /// Whether this user may run `WAIT`, which `minReplicas` needs.
    pub wait_allowed: bool,
}

impl Primary {
    /// Whether the eviction policy lets Redis drop keys that have no expiry, such as shards.
    pub fn may_evict_shards(&self) -> bool {
        self.eviction_policy.starts_with("allkeys")
    }

    /// Why a write here cannot be confirmed by `replicas` replicas now, if it cannot.
    pub fn cannot_confirm(&self, replicas: u32) -> Option<String> {
        let Self { address, online_replicas, .. } = self;
        if replicas > 0 && !self.wait_allowed {
            return Some(format!("Redis at {address} refuses WAIT"));
        }
        (replicas > *online_replicas)
            .then(|| format!("Redis at {address} has {online_replicas} online replica(s)"))
    }
}

impl Redis {
    /// Asks every primary now, and fails if one does not answer. Cancel-safe.
    pub async fn topology(&self) -> Result<Topology, Error> {
        self.within_timeout(async {
            let routes = self.refresh(limits::SETTLE).await?;
            let primaries =
                try_join_all(routes.primaries.iter().map(|address| self.describe(address))).await?;
            Ok(Topology { is_cluster: routes.is_cluster, slots: routes.slot_map(), primaries })
        })
        .await
    }

    /// Succeeds if every primary answers. Cancel-safe.
    pub async fn ping(&self) -> Result<(), Error> {
        let routes = self.within_timeout(self.routes()).await?;
        let pings = routes.primaries.iter().map(|address| self.ping_one(address));
        self.within_timeout(try_join_all(pings)).await.map(drop).inspect_err(|_| self.refresh_soon())
    }

    /// Succeeds if any primary answers. That proves the address and the login, and lets a client start
    /// while another primary is being replaced. Cancel-safe.
    pub async fn ping_any(&self) -> Result<(), Error> {
        let routes = self.within_timeout(self.routes()).await?;
        let pings = routes.primaries.iter().map(|address| self.ping_one(address));
        self.within_timeout(first_answer(pings)).await.inspect_err(|_| self.refresh_soon())
    }

    async fn ping_one(&self, address: &Address) -> Result<(), Error> {
        let once =
            async || self.node(address).lane(Lane::Control).socket().await?.query(&redis::cmd("PING")).await;
        // A connection that broke says nothing about the server. A new one does.
        match once().await {
            Err(error) if error.kind() == crate::ErrorKind::Disconnected => once().await,
            answer => answer,
        }
    }

    async fn describe(&self, address: &Address) -> Result<Primary, Error> {
        let node = self.node(address);
        let socket = node.lane(Lane::Control).socket().await?;
        let info = Info(socket.query(&redis::cmd("INFO")).await?);
        let replication = node.observe(&info).await?;
        // Waiting for no replica never blocks.
        let wait_allowed = match socket.query::<u32>(redis::cmd("WAIT").arg(0).arg(1)).await {
            Err(error) if error.is_retryable() => return Err(error),
            result => result.is_ok(),
        };
        Ok(Primary {
            address: address.to_string(),
            online_replicas: replication.count(|_| true),
            version: info.get("valkey_version").or(info.get("redis_version")).unwrap_or_default().into(),
            eviction_policy: info.get("maxmemory_policy").unwrap_or_default().into(),
            used_memory: info.number("used_memory"),
            max_memory: Some(info.number("maxmemory")).filter(|&limit| limit > 0),
            append_only: info.number("aof_enabled") == 1,
            saving_fails: ["rdb_last_bgsave_status", "aof_last_write_status"]
                .iter()
                .any(|status| info.get(status) == Some("err")),
            wait_allowed,
        })
    }
}
