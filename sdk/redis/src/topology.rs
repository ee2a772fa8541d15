//! Describes the deployment for placement and health, from `INFO`: managed services block `CONFIG`.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use rsc_protocol::{MinReplicas, SlotMap};
use tokio::time::{Instant, timeout};

use crate::config::Address;
use crate::deployment::{Redis, first_success};
use crate::error::{Error, ErrorKind};
use crate::info::Info;
use crate::limits;
use crate::node::ConnectionKind;
use crate::routes::{Routes, SlotOwner};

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

impl Topology {
    /// Whether every primary has had a replica, and lets writes wait for it.
    pub fn is_replicated(&self) -> bool {
        self.primaries.iter().all(|primary| primary.has_had_replica && primary.wait_allowed)
    }
}

/// One primary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Primary {
    /// `host:port`.
    pub address: String,
    /// Replicas that have finished their first sync and are connected.
    pub online_replicas: u32,
    /// Those of them that have neither hung nor fallen seconds behind.
    pub confirming_replicas: u32,
    /// Replicas that are connected or that the deployment lists, also those in their first sync.
    pub known_replicas: u32,
    /// Whether the URL, a Sentinel or the Cluster names its replicas, so that they can be asked about a failover.
    pub replicas_are_listed: bool,
    /// Whether it has, or has had, an online replica.
    pub has_had_replica: bool,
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
    /// Whether its last snapshot, or its last write or rewrite of that file, failed.
    pub saving_fails: bool,
    /// Whether this user may run `WAIT`, which `minReplicas` needs.
    pub wait_allowed: bool,
    /// Why it takes no writes, if [`Redis::diagnose`] found that it does not.
    pub write_refusal: Option<String>,
}

impl Primary {
    /// Whether the eviction policy lets Redis drop keys that have no expiry, such as shards.
    pub fn may_evict_any_key(&self) -> bool {
        self.eviction_policy.starts_with("allkeys")
    }

    /// Why a write here cannot have `replicas` now, if it cannot.
    pub fn cannot_confirm(&self, replicas: impl Into<MinReplicas>) -> Option<String> {
        let Self { address, online_replicas: online, confirming_replicas: confirming, .. } = self;
        let required = replicas.into().required(self.has_had_replica && self.wait_allowed);
        if required > 0 && !self.wait_allowed {
            Some(format!("Redis at {address} refuses WAIT"))
        } else if required > *online {
            Some(format!("Redis at {address} has {online} online replica(s)"))
        } else {
            self.hung_replicas().filter(|_| required > *confirming)
        }
    }

    /// A warning, if a client that starts during a planned failover could mistake one replica for all of them.
    pub fn unlisted_replicas(&self) -> Option<String> {
        let Self { address, online_replicas: online, .. } = self;
        (*online > 1 && !self.replicas_are_listed).then(|| {
            format!(
                "Redis at {address} has {online} replicas that neither the URL nor a Sentinel names, so a client \
                 that starts during a planned failover can lose writes"
            )
        })
    }

    /// A warning, if replicas are connected but do not confirm writes.
    pub fn hung_replicas(&self) -> Option<String> {
        let Self { address, online_replicas: online, .. } = self;
        let hung = online.saturating_sub(self.confirming_replicas);
        (hung > 0)
            .then(|| format!("{hung} of the {online} replica(s) of Redis at {address} hung or fell behind"))
    }
}

impl Redis {
    /// Asks every primary now, and fails if one does not answer. Cancel-safe.
    pub async fn topology(&self) -> Result<Topology, Error> {
        Ok(self.describe_all().await?.1)
    }

    /// Which primary serves which slots now, by their lowest. In a Cluster one node's answer is enough, so
    /// this works while a primary is down. Cancel-safe.
    pub async fn slot_owners(&self) -> Result<Vec<SlotOwner>, Error> {
        let routes = self.within_timeout(self.refresh(limits::DEBOUNCE)).await?;
        let owners = routes.primaries.iter().zip(routes.ids.clone()).zip(routes.slot_map().primaries);
        let owner = |((address, node_id), slots): ((&Address, _), _)| SlotOwner {
            address: address.to_string(),
            node_id,
            slots,
        };
        Ok(owners.map(owner).collect())
    }

    /// [`Self::topology`], and also finds out whether each primary takes writes. It writes nothing.
    pub async fn diagnose(&self) -> Result<Topology, Error> {
        let (routes, mut topology) = self.describe_all().await?;
        let refusals = join_all(routes.primaries.iter().map(|address| self.write_refusal(address))).await;
        for (primary, refusal) in topology.primaries.iter_mut().zip(refusals) {
            primary.write_refusal = refusal;
        }
        Ok(topology)
    }

    async fn describe_all(&self) -> Result<(Arc<Routes>, Topology), Error> {
        self.within_timeout(async {
            let routes = self.refresh(limits::DEBOUNCE).await?;
            let primaries =
                try_join_all(routes.primaries.iter().map(|it| self.describe(it, &routes))).await?;
            let topology = Topology { is_cluster: routes.is_cluster, slots: routes.slot_map(), primaries };
            Ok((routes, topology))
        })
        .await
    }

    /// Redis treats a script that starts with `#!lua` as a write. It refuses one on a full disk, at `maxmemory` and
    /// below `min-replicas-to-write`, and holds it while writes are paused.
    async fn write_refusal(&self, address: &Address) -> Option<String> {
        let (node, mut script) = (self.node(address), redis::cmd("EVAL"));
        script.arg("#!lua\nreturn 1").arg(0);
        match timeout(
            limits::WRITE_CHECK_TIMEOUT,
            node.connection(ConnectionKind::Write).query::<()>(&script),
        )
        .await
        {
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutOfMemory) => {
                Some(error.to_string())
            }
            Ok(_) => None,
            Err(_) => Some(format!("Redis at {address} holds writes back, as it does after CLIENT PAUSE")),
        }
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
        self.within_timeout(first_success(pings)).await.inspect_err(|_| self.refresh_soon())
    }

    async fn ping_one(&self, address: &Address) -> Result<(), Error> {
        let once = async || self.control(address).await?.query(&redis::cmd("PING")).await;
        // A connection that broke says nothing about the server. A new one does.
        match once().await {
            Err(error) if error.kind() == ErrorKind::Disconnected => once().await,
            answer => answer,
        }
    }

    async fn describe(&self, address: &Address, routes: &Routes) -> Result<Primary, Error> {
        let node = self.node(address);
        let connection = node.connection(ConnectionKind::Control).get().await?;
        let info =
            Info(node.connection(ConnectionKind::Control).query_if_allowed(&redis::cmd("INFO")).await?);
        let replication = node.observe(&info).await?;
        // Waiting for no replica never blocks.
        let wait_allowed = match connection.query::<u32>(redis::cmd("WAIT").arg(0).arg(1)).await {
            Err(error) if error.is_retryable() => return Err(error),
            result => result.is_ok(),
        };
        Ok(Primary {
            address: address.to_string(),
            online_replicas: replication.count(|_| true),
            confirming_replicas: node.replicas.confirming(&replication, Instant::now()),
            known_replicas: replication.replicas.len().max(routes.replicas_of(address).len()) as u32,
            replicas_are_listed: !routes.replicas_of(address).is_empty(),
            has_had_replica: node.replicas.summary().has_had_replica,
            version: info.get("valkey_version").or(info.get("redis_version")).unwrap_or_default().into(),
            eviction_policy: info.get("maxmemory_policy").unwrap_or_default().into(),
            used_memory: info.number("used_memory"),
            max_memory: Some(info.number("maxmemory")).filter(|&limit| limit > 0),
            append_only: info.number("aof_enabled") == 1,
            saving_fails: ["rdb_last_bgsave_status", "aof_last_write_status", "aof_last_bgrewrite_status"]
                .iter()
                .any(|status| info.get(status) == Some("err")),
            wait_allowed,
            write_refusal: None,
        })
    }
}
