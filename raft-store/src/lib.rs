//! A durable Raft log, vote and snapshot for openraft, in one data directory.
//!
//! [`Directory::open`] locks and checks the directory, and [`Directory::into_parts`] gives the stores that
//! openraft takes. What they report as stored survives power loss; if the disk loses it anyway, the directory
//! refuses to open.

pub mod codec;
mod directory;
mod disk;
mod group_commit;
mod identity;
mod limits;
mod log;
mod machine;
mod replica;
mod seed;
mod snapshots;
mod types;
mod wal;
mod watermark;

pub use directory::{Directory, OpenError};
pub use identity::{Identity, IdentityFile};
pub use limits::BATCH_BYTES;
pub use log::Log;
pub use machine::{Machine, MachineError};
pub use replica::{Replica, SnapshotBuilder};
pub use types::{Entry, LogId, Payload, Peer, RaftId, Snapshot, SnapshotMeta, Types, Vote};
