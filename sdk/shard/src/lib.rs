//! A shard's Redis layout and scripts, and the connections that run them.
//!
//! [`Shards`] executes the requests of [`rsc_protocol::shard`]. [`connection`] is the layer below it, for
//! anything else that keeps data in the same Redis.

pub mod connection;
mod error;
mod limits;
pub mod log;
mod shards;

pub use connection::{Options, Primary, Redis, SlotOwner, Topology, Watch};
pub use error::{Error, ErrorKind};
pub use rsc_protocol::MinReplicas;
pub use shards::{
    Audited, ExistingGroup, ExistingKey, SEGMENT, Shards, Trimmed, bucket_key, guard_key, letters_key,
    segment_key, writer_script,
};
