//! A shard's Redis layout and scripts, and the connections that run them.
//!
//! [`Shards`] executes the requests of [`rsc_protocol::shard`]. [`connection`] is the layer below it, for
//! anything else that keeps data in the same Redis.

mod limits;
mod shards;

pub use shards::{
    Audited, ExistingGroup, ExistingKey, SEGMENT, Shards, Trimmed, bucket_key, guard_key, letters_key,
    segment_key, writer_script,
};

// TEMPORARY: from here to the end of the file.
pub use rsc_redis::{
    Error, ErrorKind, Options, Primary, Redis, SlotOwner, Topology, Watch, failure, log, warning,
};
#[doc(hidden)]
pub mod connection {
    pub use rsc_redis::{ConnectionKind as Lane, *};
}
