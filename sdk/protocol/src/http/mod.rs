//! The JSON bodies of the coordinator's HTTP API.
//!
//! Protocol 2 is protocol 1 plus fields. No field is ever renamed or removed, every added request field
//! is optional, and unknown fields are ignored.

#[macro_use]
mod macros;

mod adoption;
mod autoscaling;
mod category;
mod cluster;
mod dead_letters;
mod error;
mod group;
mod health;
mod heartbeat;
mod held;
mod messages;
mod monitoring;
mod nodes;
mod producers;
mod seek;
mod status;
mod storage;
mod stream;
mod users;

pub use adoption::*;
pub use autoscaling::*;
pub use category::*;
pub use cluster::*;
pub use dead_letters::*;
pub use error::*;
pub use group::*;
pub use health::*;
pub use heartbeat::*;
pub use held::*;
pub use messages::*;
pub use monitoring::*;
pub use nodes::*;
pub use producers::*;
pub use seek::*;
pub use status::*;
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
