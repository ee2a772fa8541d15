//! Prepares, with no node running, the first node of a cluster that starts from a given state.

use bytes::Bytes;
use rsc_raft_store::{Directory, Peer};
use uuid::Uuid;

use crate::config::Config;
use crate::error::StartError;

/// A data directory that has never been used, locked until it is written or dropped.
pub struct Seed {
    directory: Directory,
    config: Config,
}

impl Seed {
    /// Checks the settings and the directory. It blocks.
    pub fn open(mut config: Config) -> Result<Self, StartError> {
        config.normalise().map_err(StartError::Config)?;
        let dir = &config.data_dir;
        let directory =
            Directory::open(dir, config.node_id).map_err(|error| StartError::Storage(error.to_string()))?;
        if !directory.is_blank() {
            return Err(StartError::Storage(format!(
                "data directory {dir:?} holds a node's data; move it aside, or name an empty one"
            )));
        }
        Ok(Self { directory, config })
    }

    /// Writes `state`, a machine's snapshot. Once started, this node leads the new cluster alone, and admits
    /// each of its peers that starts with an empty directory. It blocks.
    pub async fn write(self, cluster_id: Uuid, state: Bytes) -> Result<(), StartError> {
        let Config { peers, data_dir, .. } = self.config;
        let peers = peers.into_iter().map(|(node_id, url)| Peer { node_id, url }).collect();
        let seeded = self.directory.seed(cluster_id, peers, state).await;
        seeded.map_err(|error| {
            StartError::Storage(format!(
                "cannot write data directory {data_dir:?}: {error}; empty it and try again"
            ))
        })
    }
}
