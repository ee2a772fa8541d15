//! The JSON bodies of the coordinator's HTTP API.
//!
//! Protocol 2 is protocol 1 plus fields. No field is ever renamed or removed, every added request field
//! is optional, and unknown fields are ignored.

/// Declares JSON objects with camel-case fields.
macro_rules! objects {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// Declares enums that are upper-case words in JSON.
macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        $item
    )*};
}

mod adoption;
mod category;
mod cluster;
mod error;
mod group;
mod health;
mod heartbeat;
mod letters;
mod messages;
mod monitoring;
mod nodes;
mod steering;
mod storage;
mod stream;
mod users;

pub use adoption::*;
pub use category::*;
pub use cluster::*;
pub use error::*;
pub use group::*;
pub use health::*;
pub use heartbeat::*;
pub use letters::*;
pub use messages::*;
pub use monitoring::*;
pub use nodes::*;
pub use steering::*;
pub use storage::*;
pub use stream::*;
pub use users::*;

/// What every route of the API starts with.
pub const PREFIX: &str = "/coord/v1";
/// Comes back on the reply. A change that is sent again with the same id and content acts once.
pub const REQUEST_ID_HEADER: &str = "x-request-id";
/// On a reply, the cluster's id. On a request, the only cluster that may serve it.
pub const CLUSTER_ID_HEADER: &str = "x-rsc-cluster-id";
/// On a request that is not held, the milliseconds that the client will wait. The node gives up in time to
/// say what is down.
pub const PATIENCE_HEADER: &str = "x-rsc-patience-ms";
/// On a reply, the node id of the leader, if one is known.
pub const LEADER_HEADER: &str = "x-rsc-leader";
