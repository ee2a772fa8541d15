//! The Redis of a run: a Cluster, or one primary behind Sentinels.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use redis::Value;
use rsc_protocol::slot_of;
use rsc_testkit::{Host, Process, Redis, RedisCluster};

use super::sentinels::Sentinels;
use crate::limits::{REDIS_NODE_TIMEOUT_MS, REDIS_PRIMARIES, SENTINELS};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Topology {
    /// A Redis Cluster of three primaries
    Cluster,
    /// One primary, and three Sentinels
    Sentinel,
}

impl Topology {
    pub(super) fn primaries(self) -> usize {
        match self {
            Self::Cluster => REDIS_PRIMARIES,
            Self::Sentinel => 1,
        }
    }

    /// A name for each machine, in the order of [`Deployment::processes`].
    pub(super) fn machine_names(self, replicas: usize) -> impl Iterator<Item = String> {
        let sentinels = if self == Self::Sentinel { SENTINELS } else { 0 };
        let nodes = (1..=self.primaries() * (1 + replicas)).map(|number| format!("redis-{number}"));
        nodes.chain((1..=sentinels).map(|number| format!("sentinel-{number}")))
    }
}

pub(crate) enum Deployment {
    Cluster(RedisCluster),
    Sentinel(Sentinels),
}

impl Deployment {
    pub(super) async fn start(
        server: &str,
        topology: Topology,
        replicas: usize,
        mut hosts: Vec<Host>,
    ) -> Result<Self> {
        // So that a write past a limit on the size of files fails, as on a full disk, and does not kill Redis. The
        // run's server takes the place of the test kit's, which is one for the whole process.
        let launcher = ["sh", "-c", r#"trap '' XFSZ; shift; exec "$0" "$@""#, server];
        hosts.iter_mut().for_each(|host| host.launcher.extend(launcher.map(Into::into)));
        // A killed process keeps its page cache, so a restart loses nothing even without a sync.
        let options = Redis::builder().args(["--appendonly", "yes", "--appendfsync", "no"]);
        Ok(match topology {
            Topology::Cluster => {
                let options = options.args(["--cluster-node-timeout", &REDIS_NODE_TIMEOUT_MS.to_string()]);
                Self::Cluster(options.hosts(hosts).start_cluster(REDIS_PRIMARIES, replicas).await?)
            }
            Topology::Sentinel => Self::Sentinel(Sentinels::start(options, &hosts).await?),
        })
    }

    pub(crate) fn url(&self) -> String {
        match self {
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinel(sentinels) => sentinels.url(),
        }
    }

    /// The primaries and replicas, running or not.
    pub(crate) fn nodes(&self) -> &[Redis] {
        match self {
            Self::Cluster(cluster) => cluster.nodes(),
            Self::Sentinel(sentinels) => &sentinels.nodes,
        }
    }

    /// The nodes, and then the Sentinels.
    pub(super) fn processes(&self) -> impl Iterator<Item = &Process> {
        let sentinels = match self {
            Self::Cluster(_) => &[][..],
            Self::Sentinel(sentinels) => &sentinels.sentinels,
        };
        self.nodes().iter().map(|node| &**node).chain(sentinels.iter().map(|it| &**it))
    }

    pub(crate) fn cluster(&self) -> Result<&RedisCluster> {
        match self {
            Self::Cluster(cluster) => Ok(cluster),
            Self::Sentinel(_) => bail!("this Redis is no Cluster"),
        }
    }

    /// Which primary serves which keys now.
    pub(super) async fn primaries(&self) -> Result<Primaries> {
        let cluster = match self {
            Self::Cluster(cluster) => cluster,
            Self::Sentinel(sentinels) => {
                return Ok(Primaries(vec![(0..=u16::MAX, sentinels.primary().await?)]));
            }
        };
        let witness = &cluster.nodes()[cluster.owner(0).await?];
        let parse = |range: &Vec<Value>| {
            let [Value::Int(first), Value::Int(last), primary, ..] = &range[..] else { return None };
            let [ip, Value::Int(port), ..] = primary.as_sequence()? else { return None };
            let address = format!("{}:{port}", redis::from_redis_value_ref::<String>(ip).ok()?);
            let node = cluster.nodes().iter().position(|node| node.address().to_string() == address)?;
            Some((u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?, node))
        };
        let ranges: Vec<Vec<Value>> = witness.call(&["CLUSTER", "SLOTS"]).await?;
        ranges
            .iter()
            .map(parse)
            .collect::<Option<_>>()
            .map(Primaries)
            .context("CLUSTER SLOTS names an unknown node")
    }
}

/// Ranges of slots, each with the index of its primary.
pub(super) struct Primaries(Vec<(RangeInclusive<u16>, usize)>);

impl Primaries {
    pub(super) fn of(&self, key: &str) -> Result<usize> {
        let slot = slot_of(key.as_bytes());
        let range = self.0.iter().find(|(slots, _)| slots.contains(&slot));
        range.map(|(_, node)| *node).with_context(|| format!("no node serves slot {slot}"))
    }
}

/// A primary, and the replica that is to take its place.
#[derive(Clone, Copy)]
pub(crate) struct Promotion {
    pub(crate) primary: usize,
    pub(crate) replica: usize,
}

/// A shard of a stream under test, and where it is.
pub(crate) struct ShardLocation {
    /// Its stream's number and its own.
    pub(crate) shard: (usize, u32),
    /// Whether producers write to it.
    pub(crate) current: bool,
    pub(crate) slot: u16,
    /// The index of its primary.
    pub(crate) node: usize,
}

/// One field of `INFO`.
pub(crate) async fn info(node: &Redis, field: &str) -> Result<Option<String>> {
    let text: String = node.call(&["INFO"]).await?;
    Ok(text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(String::from))
}
