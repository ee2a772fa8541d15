//! Describes the coordinator cluster, changes its nodes and backs it up.

use rsc_protocol::http::{Backup, Cluster, Health, NodeAddress, NodeChange, Nodes};

use super::handle::Admin;
use crate::error::Result;
use crate::transport::request::Request;

fn node(node_id: u64) -> Request {
    Request::new(&["cluster", "nodes", &node_id.to_string()])
}

impl Admin {
    /// One node's view of the cluster. It answers without a quorum.
    pub async fn cluster(&self) -> Result<Cluster> {
        self.coordinators.cluster().await
    }

    /// The health of Redis and of the leader's background tasks, with the losses of data so far.
    pub async fn health(&self) -> Result<Health> {
        self.coordinators.call(&Request::new(&["monitoring", "health"])).await
    }

    /// Every node's reachability and lag, as the leader finds them now.
    pub async fn nodes(&self) -> Result<Nodes> {
        self.coordinators.call(&Request::new(&["cluster", "nodes"])).await
    }

    /// Adds the node at `url`, which was started with `--join`. If it is still a learner in the reply, it
    /// gets its vote once it has caught up; call again to wait for that.
    pub async fn add_node(&self, node_id: u64, url: &str) -> Result<NodeChange> {
        self.coordinators.call(&node(node_id).post(&NodeAddress { url: url.into() })).await
    }

    /// Replaces a node with the one at `url`, which keeps its id. The reply is like that of
    /// [`Self::add_node`].
    pub async fn replace_node(&self, node_id: u64, url: &str) -> Result<NodeChange> {
        self.coordinators.call(&node(node_id).put(&NodeAddress { url: url.into() })).await
    }

    /// Removes a node, unless that would lose the quorum. Removing one that is not there succeeds.
    pub async fn remove_node(&self, node_id: u64) -> Result<NodeChange> {
        self.coordinators.call(&node(node_id).delete(&serde_json::Map::new())).await
    }

    /// Makes a voter the leader.
    pub async fn transfer_leader(&self, node_id: u64) -> Result<NodeChange> {
        let request = Request::new(&["cluster", "nodes", &node_id.to_string(), "lead"]);
        self.coordinators.call(&request.post(&serde_json::Map::new())).await
    }

    /// All metadata, as of some moment during the call. Saved as JSON, it is what `rsc-coordinator restore`
    /// reads. It holds password hashes and the key that signs tokens.
    pub async fn backup(&self) -> Result<Backup> {
        self.coordinators.call(&Request::new(&["cluster", "backup"])).await
    }
}
