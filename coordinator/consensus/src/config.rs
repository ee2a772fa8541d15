//! A node's settings, and their validation.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use url::Url;

use crate::limits::{CALL_TIMEOUT, MAX_NODES, MAX_URL_BYTES, MIN_BYTES_PER_SECOND};

/// A node's settings. Make one with [`Config::new`], then set fields.
#[derive(Debug)]
#[non_exhaustive]
pub struct Config {
    /// The id that the operator gave this node.
    pub node_id: u64,
    /// Where the others reach this node, unless `peers` says so.
    pub url: String,
    /// The directory that this node alone writes. It is created if missing.
    pub data_dir: PathBuf,
    /// The URL of each node, this one included, by id. With none, the node is a cluster of one.
    pub peers: BTreeMap<u64, String>,
    /// Whether to take no part in bootstrapping a cluster, and wait for [`Node::add_node`](crate::Node::add_node).
    pub join: bool,
    /// Whether a majority may bootstrap a cluster while other peers are silent. New nodes look just like wiped
    /// ones, so keep this false for as long as there may be an earlier cluster.
    pub majority_may_bootstrap: Arc<AtomicBool>,
    /// What this node tells the others that it runs.
    pub program: Program,
    /// The first signs this node's requests, and a peer may use any. Only a cluster of one may have none.
    pub secrets: Vec<Secret>,
    /// Builds the client that calls peers: the place for TLS roots. Proxies and redirects are turned off.
    pub http: reqwest::ClientBuilder,
    /// How soon failures are noticed.
    pub timings: Timings,
    /// When the log is compacted.
    pub compaction: Compaction,
}

impl Config {
    /// A cluster of one, with default timings.
    pub fn new(node_id: u64, url: impl Into<String>, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            node_id,
            url: url.into(),
            data_dir: data_dir.into(),
            peers: BTreeMap::new(),
            join: false,
            majority_may_bootstrap: Arc::new(true.into()),
            program: Program { release: env!("CARGO_PKG_VERSION").into(), formats: 1..=1 },
            secrets: Vec::new(),
            http: reqwest::Client::builder(),
            timings: Timings::default(),
            compaction: Compaction::default(),
        }
    }

    /// Checks the settings, and leaves `url` and `peers` in canonical form, with this node among the peers.
    pub(crate) fn normalise(&mut self) -> Result<(), String> {
        if self.peers.is_empty() {
            self.peers.insert(self.node_id, self.url.clone());
        }
        if self.peers.len() > MAX_NODES {
            return Err(format!("{} peers is over the limit of {MAX_NODES}", self.peers.len()));
        }
        let mut owners = BTreeMap::new();
        for (&node_id, url) in &mut self.peers {
            *url = normal_url(node_id, url)?;
            if let Some(other) = owners.insert(url.clone(), node_id) {
                return Err(format!("nodes {other} and {node_id} have the same URL, {url}"));
            }
        }
        let own = self.peers.get(&self.node_id);
        self.url =
            own.ok_or_else(|| format!("the peers do not include this node, {}", self.node_id))?.clone();

        if self.secrets.is_empty() && (self.peers.len() > 1 || self.join) {
            return Err("a node with peers needs a cluster secret".into());
        }
        if self.secrets.iter().any(|secret| secret.0.is_empty()) {
            return Err("a cluster secret is empty".into());
        }
        let Timings { heartbeat, election_min, election_max, .. } = self.timings;
        if ![0, heartbeat.as_millis(), election_min.as_millis(), election_max.as_millis(), 60_001]
            .is_sorted_by(|a, b| a < b)
        {
            return Err(format!(
                "the heartbeat ({heartbeat:?}), least election timeout ({election_min:?}) and greatest election \
                 timeout ({election_max:?}) must rise in that order, from 1ms to 60s"
            ));
        }
        if self.compaction.snapshot_every == 0 {
            return Err("the number of entries between snapshots must be at least 1".into());
        }
        Ok(())
    }
}

/// The canonical form of a node's URL. The error does not repeat the text, which could hold a password.
pub(crate) fn normal_url(node_id: u64, text: &str) -> Result<String, String> {
    let invalid =
        |why: &str| format!("the URL of node {node_id} {why}; expected the like of http://host:7401");
    let url = Url::parse(text).map_err(|error| invalid(&format!("is invalid ({error})")))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err(invalid("does not start with http:// or https://"))
    } else if !url.username().is_empty() || url.password().is_some() {
        Err(invalid("has a user or password"))
    } else if url.query().is_some() || url.fragment().is_some() {
        Err(invalid("has a query or fragment"))
    } else if url.as_str().len() > MAX_URL_BYTES {
        Err(invalid(&format!("is longer than {MAX_URL_BYTES} bytes")))
    } else {
        Ok(url.as_str().trim_end_matches('/').to_owned())
    }
}

/// What a node runs. It is part of the first message between any two releases, so it never changes.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Program {
    /// Its release, for people.
    pub release: String,
    /// The formats of commands and snapshots that its machine can apply.
    pub formats: RangeInclusive<u32>,
}

/// A cluster secret. `Debug` does not show it.
#[derive(Clone)]
pub struct Secret(pub(crate) Vec<u8>);

impl Secret {
    /// Wraps the secret's bytes.
    pub fn new(secret: impl Into<Vec<u8>>) -> Self {
        Self(secret.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// How soon failures are noticed. Nodes may differ, as long as none is quicker than the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timings {
    /// How often the leader calls an idle follower.
    pub heartbeat: Duration,
    /// The least that a follower waits, once the leader lease has run out, before it stands for election.
    pub election_min: Duration,
    /// The most that it waits. This is also the length of that lease, in which it votes for no other node.
    pub election_max: Duration,
    /// How long a majority of new nodes waits for the rest before it bootstraps a cluster without them.
    pub founding_wait: Duration,
}

impl Timings {
    /// Timings in the default's proportions.
    pub fn with_heartbeat(heartbeat: Duration) -> Self {
        let founding_wait = Duration::from_secs(3);
        Self { heartbeat, election_min: 2 * heartbeat, election_max: 5 * heartbeat, founding_wait }
    }

    /// The time for a call that carries `bytes`.
    pub(crate) fn call_timeout(&self, bytes: usize) -> Duration {
        CALL_TIMEOUT.max(2 * self.election_max) + Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND
    }

    /// The silence after which followers may replace this leader early, if its process seems to be gone.
    pub(crate) fn allowed_silence(&self) -> Duration {
        2 * self.heartbeat
    }

    /// How long the leader relies on a quorum's answer: a tenth less than followers wait, to allow for clock drift.
    /// Timings are raised one node at a time, so a follower may still wait only for the default time.
    pub(crate) fn leader_lease(&self) -> Duration {
        self.allowed_silence().min(self.election_max).min(Self::default().election_max) * 9 / 10
    }
}

impl Default for Timings {
    fn default() -> Self {
        Self::with_heartbeat(Duration::from_millis(75))
    }
}

/// When the log is compacted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Compaction {
    /// A snapshot is taken after this many entries.
    pub snapshot_every: u64,
    /// This many entries before a snapshot are kept, so that a follower a little behind needs no snapshot.
    pub keep_entries: u64,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { snapshot_every: 5_000, keep_entries: 1_000 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_leader_relies_on_no_longer_a_lease_than_a_default_follower_waits() {
        let slow = Timings::with_heartbeat(Duration::from_millis(300));
        assert!(slow.leader_lease() < Timings::default().election_max);
    }
}
