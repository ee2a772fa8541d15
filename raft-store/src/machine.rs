//! What a cluster replicates.

use bytes::Bytes;

/// Why a [`Machine`] cannot go on. It stops the node, since skipping an entry would make replicas differ.
pub type MachineError = Box<dyn std::error::Error + Send + Sync>;

/// A deterministic state machine that lives in memory and starts empty.
///
/// The node calls one method at a time, on threads of its own, so the methods may take a lock and compute.
pub trait Machine: Send + Sync + 'static {
    /// Applies a committed command and returns the proposer's reply.
    ///
    /// `index` rises with each call, with gaps. A command that is merely refused is an `Ok` reply.
    fn apply(&self, index: u64, command: &[u8]) -> Result<Bytes, MachineError>;

    /// The whole state, as of the last `apply` or `restore`.
    fn snapshot(&self) -> Result<Bytes, MachineError>;

    /// Replaces the whole state with one that `snapshot` returned, here or on another node.
    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError>;

    /// The format that the commands so far have switched to. A node must support it to be admitted.
    fn format(&self) -> u32 {
        1
    }
}
