//! What the leader asks its caller to do: append a command to the log, or run a step on a shard.

use rsc_protocol::shard::{
    Delete, Deleted, Denied, Inspect, Inspected, MoveHeld, ShardRef, ShardSpec, Synced, Trim, Verified,
    Verify,
};

use crate::autoscaler::KeySample;
use crate::command::Op;

/// Something for the caller to start. It need not wait for the end.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Append this to the log. If that fails, the leader proposes it again.
    Propose(Op),
    /// Run this on Redis, and pass the result to [`Leader::completed`](crate::Leader::completed).
    Run(StepId, Step),
}

/// Identifies one run of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub(crate) u64);

/// A request to one shard.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Make the shard match a spec.
    Sync {
        /// The spec.
        spec: ShardSpec,
        /// It creates, seals, fences, ends packing or moves a position, which a failover must not undo.
        wait_for_replicas: bool,
    },
    /// Describe the shard and its groups.
    Inspect(Inspect),
    /// Check that the shard has lost nothing.
    Verify(Verify),
    /// Apply retention.
    Trim(Trim),
    /// Delete the shard.
    Delete(Delete),
    /// Move a group's held keys from the shard to where its new generation routes them.
    MoveHeld(MoveHeld),
    /// Count the keys of the shard's newest records.
    SampleKeys {
        /// The shard.
        shard: ShardRef,
        /// The most records to look at.
        records: usize,
    },
}

/// How a [`Step`] ended.
#[derive(Debug, Clone, PartialEq)]
pub enum StepResult {
    /// The answer to a sync.
    Synced(Synced),
    /// The answer to an inspection.
    Inspected(Inspected),
    /// The answer to a verification. None if there was none, as in a failover, which is no fault.
    Verified(Option<Verified>),
    /// A trim ran.
    Trimmed {
        /// It stopped at its own bound, and more can go.
        more: bool,
    },
    /// The answer to a delete.
    Deleted(Deleted),
    /// The answer to a move of held keys.
    Moved(Result<(), Denied>),
    /// The answer to a sampling of keys. It is empty if the records could not be read, which is no fault.
    Sampled(KeySample),
    /// It failed or its outcome is unknown. The text is shown to users.
    Failed(String),
}
