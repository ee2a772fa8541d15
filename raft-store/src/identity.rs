//! The identity file: which node and cluster a data directory belongs to.
//!
//! The Raft id is chosen at random when the directory is made, and is stored nowhere else. So a node that loses
//! its votes and its log also loses the id under which it voted, and cannot vote twice in one term.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::disk::{self, Lock};
use crate::types::RaftId;

pub(crate) const FILE: &str = "identity";

/// What the `identity` file holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The operator's id of the node that made the directory.
    pub node_id: u64,
    /// The id by which Raft knows this directory.
    pub raft_id: RaftId,
    /// The cluster that it has joined.
    pub cluster_id: Option<Uuid>,
    /// The node's Paxos state from the cluster's bootstrap. It is opaque to the store.
    pub bootstrap: Vec<u8>,
}

impl Identity {
    pub(crate) fn random(node_id: u64) -> Self {
        // A UUID's fixed bits are at different places in its two halves, so all 64 bits of their XOR are random.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self { node_id, raft_id: high ^ low, cluster_id: None, bootstrap: Vec::new() }
    }
}

/// The `identity` file. It does not keep the directory open, and cannot be written once that is closed.
pub struct IdentityFile {
    dir: PathBuf,
    identity: Identity,
    lock: Weak<Lock>,
}

impl IdentityFile {
    pub(crate) fn open(dir: &Path, lock: &Arc<Lock>) -> io::Result<Self> {
        let identity = disk::decode_checksummed(&fs::read(dir.join(FILE))?)?;
        Ok(Self { dir: dir.to_owned(), identity, lock: Arc::downgrade(lock) })
    }

    /// What the file holds.
    pub fn get(&self) -> &Identity {
        &self.identity
    }

    /// Durably records the cluster. It blocks.
    pub fn set_cluster_id(&mut self, cluster_id: Uuid) -> io::Result<()> {
        self.replace(Identity { cluster_id: Some(cluster_id), ..self.identity.clone() })
    }

    /// Durably records the promises of bootstrap. It blocks.
    pub fn set_bootstrap(&mut self, bootstrap: Vec<u8>) -> io::Result<()> {
        self.replace(Identity { bootstrap, ..self.identity.clone() })
    }

    fn replace(&mut self, identity: Identity) -> io::Result<()> {
        let _lock = self.lock.upgrade().ok_or_else(|| io::Error::other("the data directory is closed"))?;
        let next = self.dir.join("identity.next");
        disk::write_synced(&next, &disk::encode_checksummed(&identity)?)?;
        fs::rename(next, self.dir.join(FILE))?;
        disk::sync(&self.dir)?;
        self.identity = identity;
        Ok(())
    }
}
