//! Whose a data directory is.
//!
//! The Raft id is drawn when the directory is made and lives nowhere else. A node that loses its votes and its
//! log therefore loses the name under which it gave them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::directory::Lock;
use crate::disk;
use crate::types::RaftId;

pub(crate) const FILE: &str = "identity";

/// What the `identity` file holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The operator's id of the node that made the directory.
    pub node_id: u64,
    /// The directory's own name.
    pub raft_id: RaftId,
    /// The cluster that it has joined.
    pub cluster_id: Option<Uuid>,
    /// What the node promised while its cluster was being founded. The store does not read it.
    pub founding: Vec<u8>,
}

impl Identity {
    pub(crate) fn random(node_id: u64) -> Self {
        // The fixed bits of the two halves are in different places.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self { node_id, raft_id: high ^ low, cluster_id: None, founding: Vec::new() }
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
        let identity = disk::unseal(&fs::read(dir.join(FILE))?)?;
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

    /// Durably records the promises of founding. It blocks.
    pub fn set_founding(&mut self, founding: Vec<u8>) -> io::Result<()> {
        self.replace(Identity { founding, ..self.identity.clone() })
    }

    fn replace(&mut self, identity: Identity) -> io::Result<()> {
        let _lock = self.lock.upgrade().ok_or_else(|| io::Error::other("the data directory is closed"))?;
        let next = self.dir.join("identity.next");
        disk::write_synced(&next, &disk::seal(&identity)?)?;
        fs::rename(next, self.dir.join(FILE))?;
        disk::sync(&self.dir)?;
        self.identity = identity;
        Ok(())
    }
}
