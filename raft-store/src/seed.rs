//! Makes the first data directory of a cluster that starts from a given state.
//!
//! The state is a snapshot with no log before it, so every node that joins is sent all of it.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use openraft::storage::RaftLogStorage;
use openraft::{Membership, StoredMembership};
use uuid::Uuid;

use crate::directory::Directory;
use crate::types::{LogId, Payload, Peer, Snapshot, SnapshotMeta, Vote};

impl Directory {
    /// Whether it has never joined a cluster, nor taken part in bootstrapping one.
    pub fn is_blank(&self) -> bool {
        self.identity.get().cluster_id.is_none() && self.identity.get().bootstrap.is_empty()
    }

    /// Makes a blank directory the only voter of a new cluster that holds `state`. The other `peers` become
    /// learners with placeholder Raft ids, which the leader replaces when they start. It blocks.
    pub async fn seed(mut self, cluster_id: Uuid, peers: Vec<Peer>, state: Bytes) -> io::Result<()> {
        if !self.is_blank() {
            return Err(io::Error::other("the data directory has been used"));
        }
        let (node_id, raft_id) = (self.identity.get().node_id, self.identity.get().raft_id);
        let id_of =
            |peer: &Peer| if peer.node_id == node_id { raft_id } else { Uuid::new_v4().as_u64_pair().1 };
        let nodes: BTreeMap<_, _> = peers.into_iter().map(|peer| (id_of(&peer), peer)).collect();
        let membership = Membership::new(vec![[raft_id].into()], nodes).map_err(io::Error::other)?;
        let vote = Vote::new(1, raft_id);
        let last = LogId::new(vote.leader_id, 1);
        let meta = SnapshotMeta {
            last_log_id: Some(last),
            last_membership: StoredMembership::new(Some(last), membership),
        };

        // First, so that a directory left half made can never bootstrap an empty cluster.
        self.identity.set_cluster_id(cluster_id)?;
        self.log.save_vote(&vote).await?;
        self.snapshots.save(&Snapshot { meta, snapshot: Payload(state) })?;
        self.log.purge(last).await
    }
}
