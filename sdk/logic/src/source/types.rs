//! What a source asks its caller to do.

use rsc_protocol::ShardIndex;
use rsc_protocol::shard::{Relay, UpdateSource};

/// What to ask Redis. The caller answers each exactly once, with a failure if it takes too long.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Answered by `on_relayed`.
    Relay(RelayId, Relay),
    /// Answered by `on_source_updated`. One is in flight at a time.
    Update(UpdateSource),
}

/// Names one [`Request::Relay`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RelayId {
    /// Which of the source's senders made it.
    pub(super) sender: u64,
    pub(super) shard: usize,
}

impl RelayId {
    /// The shard that it goes to.
    pub fn shard(self) -> ShardIndex {
        ShardIndex(self.shard as u32)
    }
}
