//! Forms a Redis Cluster, moves its slots and fails its primaries over.
//!
//! Each operation returns once every running node agrees on the result.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use redis::Value;

use super::{Redis, RedisBuilder};
use crate::limits::{MIGRATE_KEYS, NODE_TIMEOUT_MS, PROBE, TIMEOUT};
use crate::{Port, Proxy, Sandbox, retry};

const SLOTS: usize = 16_384;

pub(super) fn configure(command: &mut Command, bus: &Port, proxy: Option<&Proxy>) {
    command
        .args(["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()])
        .args(["--cluster-node-timeout", &NODE_TIMEOUT_MS.to_string()])
        .args(["--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", "0"]);
    if let Some(proxy) = proxy {
        command
            .args(["--cluster-announce-port", &proxy.address().port().to_string()])
            .args(["--cluster-announce-bus-port", &bus.number().to_string()]);
    }
}

/// A Redis Cluster. The first nodes start as the primaries, with equal ranges of slots in order; replica `i`
/// follows primary `i % primaries`.
#[derive(Debug)]
pub struct RedisCluster {
    nodes: Vec<Redis>,
    ids: Vec<String>,
}

/// A range of slots as one node sees it, with indexes into `nodes`.
struct SlotRange {
    slots: std::ops::RangeInclusive<u16>,
    primary: usize,
    replicas: Vec<usize>,
}

impl RedisCluster {
    /// Starts a Cluster in which each of `primaries` has `replicas` replicas. For options see [`Redis::builder`].
    pub async fn start(primaries: usize, replicas: usize) -> Result<Self> {
        Redis::builder().start_cluster(primaries, replicas).await
    }

    pub(super) async fn form(options: &RedisBuilder, primaries: usize, replicas: usize) -> Result<Self> {
        ensure!(primaries > 0, "a Redis Cluster needs a primary");
        let sandbox = Sandbox::new()?;
        let mut cluster = Self { nodes: Vec::new(), ids: Vec::new() };
        for index in 0..primaries * (1 + replicas) {
            cluster.nodes.push(options.spawn(&sandbox, index, Some(Port::reserve()?)).await?);
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            node.until_ready().await?;
            cluster.ids.push(node.call(&["CLUSTER", "MYID"]).await?);
            // Distinct epochs spare the nodes from settling collisions.
            node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await?;
            if index < primaries {
                let (first, last) = (SLOTS * index / primaries, SLOTS * (index + 1) / primaries - 1);
                node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()]).await?;
            }
            // Every pair meets, which is quicker than gossip.
            for other in &cluster.nodes[..index] {
                let bus = other.bus.as_ref().context("a Cluster node has a bus port")?.number().to_string();
                let (ip, port) = (other.address().ip().to_string(), other.port.number().to_string());
                node.call::<()>(&["CLUSTER", "MEET", &ip, &port, &bus]).await?;
            }
        }
        for (index, replica) in cluster.nodes.iter().enumerate().skip(primaries) {
            let follow = ["CLUSTER", "REPLICATE", &cluster.ids[index % primaries]];
            retry("a replica to meet its primary", || replica.call::<()>(&follow)).await?;
        }
        for replica in &cluster.nodes[primaries..] {
            replica.until_in_sync().await?;
        }
        cluster
            .until_all_see("the whole Redis Cluster", |ranges| {
                ranges.len() == primaries && ranges.iter().all(|range| range.replicas.len() == replicas)
            })
            .await?;
        Ok(cluster)
    }

    /// Every node's URL, separated by commas.
    pub fn url(&self) -> String {
        self.urls().join(",")
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// Every node, running or not.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The slot of `key`.
    pub async fn slot_of(&self, key: &str) -> Result<u16> {
        self.witness().await?.call(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The index of the primary that serves `slot` now.
    pub async fn owner(&self, slot: u16) -> Result<usize> {
        let ranges = self.view_of(self.witness().await?).await?;
        owner_in(&ranges, slot).with_context(|| format!("no node serves slot {slot}"))
    }

    /// The primary that serves `key` now.
    pub async fn node_for(&self, key: &str) -> Result<&Redis> {
        Ok(&self.nodes[self.owner(self.slot_of(key).await?).await?])
    }

    /// Moves `slot` and its keys to the primary with index `to`.
    pub async fn migrate_slot(&self, slot: u16, to: usize) -> Result<()> {
        if self.owner(slot).await? == to {
            return Ok(());
        }
        self.begin_migration(slot, to).await?;
        self.finish_migration(slot, to).await
    }

    /// Marks `slot` as moving to the primary `to`, and moves no key yet. Missing keys now answer `ASK`.
    pub async fn begin_migration(&self, slot: u16, to: usize) -> Result<()> {
        let from = self.owner(slot).await?;
        let slot = slot.to_string();
        self.nodes[to].call::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.ids[from]]).await?;
        self.nodes[from].call(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.ids[to]]).await
    }

    /// Moves some keys of a migrating slot. A command on moved and unmoved keys now answers `TRYAGAIN`.
    pub async fn migrate_keys(&self, slot: u16, to: usize, keys: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut migrate = redis::cmd("MIGRATE");
        let target = self.nodes[to].address();
        migrate.arg(target.ip().to_string()).arg(target.port()).arg("").arg(0);
        migrate.arg(TIMEOUT.as_secs() * 1000).arg("KEYS");
        for key in keys {
            migrate.arg(key.as_ref());
        }
        let mut source = self.nodes[self.owner(slot).await?].connection().await?;
        migrate.exec_async(&mut source).await.context("MIGRATE")
    }

    /// Moves the remaining keys of a migrating slot, and hands the slot over.
    pub async fn finish_migration(&self, slot: u16, to: usize) -> Result<()> {
        let source = &self.nodes[self.owner(slot).await?];
        let (number, count) = (slot.to_string(), MIGRATE_KEYS.to_string());
        loop {
            let keys: Vec<Vec<u8>> = source.call(&["CLUSTER", "GETKEYSINSLOT", &number, &count]).await?;
            if keys.is_empty() {
                break;
            }
            self.migrate_keys(slot, to, &keys).await?;
        }
        let hand_over = ["CLUSTER", "SETSLOT", &number, "NODE", &self.ids[to]];
        for node in [&self.nodes[to], source] {
            node.call::<()>(&hand_over).await?;
        }
        self.until_all_see("the slot's new owner", |ranges| owner_in(ranges, slot) == Some(to)).await
    }

    /// Promotes a replica of the primary with index `primary`, and returns the replica's index. A running primary
    /// hands over without loss; a killed one is taken over at once.
    pub async fn failover(&self, primary: usize) -> Result<usize> {
        let ranges = self.view_of(self.witness().await?).await?;
        let replica = ranges
            .iter()
            .filter(|range| range.primary == primary)
            .flat_map(|range| range.replicas.iter().copied())
            .find(|&replica| self.nodes[replica].is_running())
            .with_context(|| format!("node {primary} is not a primary with a running replica"))?;
        let graceful = self.nodes[primary].is_running();
        let order: &[&str] =
            if graceful { &["CLUSTER", "FAILOVER"] } else { &["CLUSTER", "FAILOVER", "TAKEOVER"] };
        self.nodes[replica].call::<()>(order).await?;
        self.until_all_see("the promoted replica", |ranges| {
            let demoted = ranges.iter().any(|range| range.replicas.contains(&primary));
            ranges.iter().all(|range| range.primary != primary) && (demoted || !graceful)
        })
        .await?;
        if graceful {
            self.nodes[primary].until_in_sync().await?;
        }
        Ok(replica)
    }

    /// Waits until every running node serves requests and names only running primaries, as after a restart or
    /// an automatic failover.
    pub async fn until_healthy(&self) -> Result<()> {
        self.until_all_see("running primaries", |ranges| {
            ranges.iter().all(|range| self.nodes[range.primary].is_running())
        })
        .await
    }

    async fn until_all_see(&self, what: &str, seen: impl Fn(&[SlotRange]) -> bool) -> Result<()> {
        retry(&format!("every node to see {what}"), || async {
            for node in self.nodes.iter().filter(|node| node.is_running()) {
                let info: String = node.call(&["CLUSTER", "INFO"]).await?;
                ensure!(info.contains("cluster_state:ok"), "{} says that the cluster is down", node.name());
                ensure!(seen(&self.view_of(node).await?), "{} does not", node.name());
            }
            Ok(())
        })
        .await
    }

    /// The first node that answers.
    async fn witness(&self) -> Result<&Redis> {
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            if let Ok(Ok(())) = tokio::time::timeout(PROBE, node.call::<()>(&["PING"])).await {
                return Ok(node);
            }
        }
        bail!("no node of the Redis Cluster answers")
    }

    async fn view_of(&self, node: &Redis) -> Result<Vec<SlotRange>> {
        let index_of = |node: &Value| {
            let id: String = redis::from_redis_value_ref(node.as_sequence()?.get(2)?).ok()?;
            self.ids.iter().position(|known| *known == id)
        };
        let parse = |range: &Vec<Value>| match range.as_slice() {
            [Value::Int(first), Value::Int(last), primary, replicas @ ..] => Some(SlotRange {
                slots: u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?,
                primary: index_of(primary)?,
                replicas: replicas.iter().filter_map(index_of).collect(),
            }),
            _ => None,
        };
        let ranges: Vec<Vec<Value>> = node.call(&["CLUSTER", "SLOTS"]).await?;
        ranges.iter().map(parse).collect::<Option<_>>().context("CLUSTER SLOTS names an unknown node")
    }
}

fn owner_in(ranges: &[SlotRange], slot: u16) -> Option<usize> {
    ranges.iter().find(|range| range.slots.contains(&slot)).map(|range| range.primary)
}
