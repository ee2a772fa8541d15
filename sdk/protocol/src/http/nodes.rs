//! Changing the coordinator's nodes, and backing it up.

use jiff::Timestamp;

use super::cluster::NodeRole;

objects! {
    /// Every node, as the leader finds it now: `GET /cluster/nodes`.
    pub struct Nodes {
        /// The nodes, by id.
        pub nodes: Vec<NodeHealth>,
        /// The highest metadata format that all of them can apply, if all answered.
        pub common_format: Option<u32>,
    }

    /// One node, as the leader finds it now.
    pub struct NodeHealth {
        /// Its id.
        pub node_id: u64,
        /// Where it listens.
        pub url: String,
        /// What it does.
        pub role: NodeRole,
        /// Why the leader cannot reach it, if it cannot.
        pub problem: Option<String>,
        /// Entries of the leader's log that it is not known to hold.
        pub lag: Option<u64>,
        /// The release that it runs.
        pub release: Option<String>,
    }

    /// The body that adds or replaces a node.
    pub struct NodeAddress {
        /// Where the other nodes reach it.
        pub url: String,
    }

    /// What has become of a node after a change.
    pub struct NodeChange {
        /// Its id.
        pub node_id: u64,
        /// None once it is removed. A learner is still catching up, and will get its vote unasked.
        pub role: Option<NodeRole>,
    }
}

/// All of a cluster's metadata: the reply to `GET /cluster/backup`, and the file that a restore reads.
///
/// It holds password hashes and the key that signs tokens, so it has no `Debug`.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// The version of this object's layout.
    pub backup_format: u32,
    /// The cluster that it is of.
    pub cluster_id: String,
    /// When it was taken.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub taken_at: Timestamp,
    /// The SHA-256 of the other fields, in Base64.
    pub checksum: String,
    /// A snapshot of the metadata, in Base64.
    pub state: String,
}
