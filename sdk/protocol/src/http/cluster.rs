//! The cluster, its health and signing in.

use jiff::Timestamp;

objects! {
    /// One node's view of the cluster: `GET /cluster`.
    pub struct Cluster {
        /// The cluster's id, once it has formed.
        pub cluster_id: Option<String>,
        /// The node that answered.
        pub node_id: u64,
        /// The leader, if the node knows one.
        pub leader_id: Option<u64>,
        /// The Raft term. With `commitIndex` it orders two views.
        pub term: u64,
        /// The last Raft entry that the node knows to be committed.
        pub commit_index: u64,
        /// Every node.
        pub nodes: Vec<Node>,
        /// Whether the coordinator's Redis is a Redis Cluster, once the node has reached it.
        pub redis_cluster: Option<bool>,
    }

    /// A coordinator node.
    pub struct Node {
        /// Its id.
        pub node_id: u64,
        /// Where it listens.
        pub url: String,
        /// What it does.
        pub role: NodeRole,
    }

    /// A successful sign-in.
    pub struct Login {
        /// Goes into `Authorization: Bearer`.
        pub access_token: String,
        /// Always `Bearer`.
        pub token_type: String,
        /// When the token stops working.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub expires_at: Timestamp,
        /// How long until then.
        pub expires_in_seconds: u64,
        /// The user's roles.
        pub roles: Vec<String>,
    }
}

/// What a node does in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum NodeRole {
    /// It decides.
    Leader,
    /// It votes and keeps a copy.
    Follower,
    /// It keeps a copy.
    Learner,
}

/// The body of `POST /auth/login`. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Credentials {
    /// The user.
    pub username: String,
    /// Their password.
    pub password: String,
}
