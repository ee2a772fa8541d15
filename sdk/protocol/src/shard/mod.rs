//! What can be asked of one shard, and what it answers. Each request runs atomically in Redis.
//!
//! Any request may run twice, or arrive long after its sender gave up. The guard beside each shard makes
//! that harmless: it checks incarnations, sequences, epochs and versions, which only rise.

mod append;
mod letters;
mod losses;
mod manage;
mod read;
mod survey;
mod view;

pub use append::{Append, Appended, Refusal};
pub use letters::{Attempts, Buried, Bury, GroupRef, Letter, Skip, Tally, Verdict};
pub use losses::{CheckWrite, Checked, Evidence, Verified, Verify, Watermark};
pub use manage::{Delete, Deleted, Delta, Gate, GroupSpec, Reset, ShardSpec, Synced, Trim};
pub use read::{Claim, Claimed, Commit, Committed, Denied, Fetch, Fetched, Grant, Link, ReadPlan, Run};
pub use survey::{FoundGuard, ShardLife};
pub use view::{GroupView, Inspect, Inspected, Partial, Selection, ShardView};

use crate::{Incarnation, ShardKey};

/// One shard of one incarnation of a stream.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardRef {
    /// The shard's Redis key.
    pub key: ShardKey,
    /// The stream's incarnation.
    pub incarnation: Incarnation,
}
