//! How a send ends: stored, not stored, or unknown.

use std::sync::Arc;

use rsc_protocol::shard::Refusal;
use rsc_protocol::{EntryId, Generation, InvalidRecord, ShardIndex, StreamName};

/// Where a record was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    /// Its shard.
    pub shard: ShardIndex,
    /// Its id in that shard.
    pub id: EntryId,
    /// The generation of the stream that it belongs to.
    pub generation: Generation,
}

/// A send that did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The record is not stored and never will be. Sending it again cannot duplicate it.
    #[error("the record was not stored: {0}")]
    NotStored(Cause),
    /// The record may be stored. If it is, it comes before every later record of its key from this
    /// producer. Sending it again may duplicate it.
    #[error("the record may or may not have been stored: {0}")]
    Unknown(Cause),
}

impl SendError {
    /// What stood in the way.
    pub fn cause(&self) -> &Cause {
        match self {
            Self::NotStored(cause) | Self::Unknown(cause) => cause,
        }
    }

    /// Whether sending the record again is safe and may succeed with nobody changing anything.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::NotStored(cause) if cause.is_transient())
    }
}

/// What stood in the way of a record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// No shard can store it.
    #[error(transparent)]
    Invalid(InvalidRecord),
    /// The producer's buffer had no room until the timeout.
    #[error("the producer's buffer stayed full until the timeout")]
    BufferFull,
    /// Redis was too slow for this record, or for those before it.
    #[error("Redis did not answer before the timeout")]
    TimedOut,
    /// Its shard holds `maxLen` unread records.
    #[error("shard {1} of stream `{0}` is full of unread records; `rscctl group list {0}` shows its groups")]
    ShardFull(StreamName, ShardIndex),
    /// Redis has reached `maxmemory`.
    #[error("Redis has reached `maxmemory`")]
    OutOfMemory,
    /// Redis is down, failing over, or short of replicas.
    #[error("{0}")]
    RedisUnavailable(Arc<str>),
    /// Redis cannot be used until someone changes something, such as a password or an ACL.
    #[error("{0}")]
    RedisRefused(Arc<str>),
    /// A reshard did not finish before the timeout.
    #[error("a reshard did not finish before the timeout")]
    Resharding,
    /// The stream is being resharded, and the coordinators did not tell where records go now.
    #[error("the stream is being resharded, and {0}")]
    NoRouting(Arc<str>),
    /// Redis lost the shard's guard, and the coordinator has not repaired it.
    #[error("Redis lost the guard of shard {0}, and no coordinator has repaired it yet")]
    AwaitingRepair(ShardIndex),
    /// The stream is scaled to zero.
    #[error("stream `{0}` has no shards; add some with `rscctl stream scale {0} --shards N`")]
    NoShards(StreamName),
    /// The stream was deleted. This producer never writes to a new stream of that name.
    #[error("stream `{0}` was deleted; if it has been created again, start a new producer")]
    StreamDeleted(StreamName),
    /// Another record failed, and the producer was told to stop at the first failure.
    #[error("the producer stopped because another record failed")]
    EarlierFailure,
    /// The producer was closed, or its runtime shut down.
    #[error("the producer is closed")]
    Closed,
}

impl Cause {
    pub(crate) fn of_refusal(refusal: Refusal, stream: &StreamName, shard: ShardIndex) -> Option<Self> {
        match refusal {
            Refusal::Sealed | Refusal::StaleGeneration => Some(Self::Resharding),
            Refusal::NotOpen => Some(Self::AwaitingRepair(shard)),
            Refusal::Full => Some(Self::ShardFull(stream.clone(), shard)),
            Refusal::OutOfMemory => Some(Self::OutOfMemory),
            Refusal::Voided => None,
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::BufferFull
            | Self::TimedOut
            | Self::ShardFull(..)
            | Self::OutOfMemory
            | Self::RedisUnavailable(_)
            | Self::Resharding
            | Self::NoRouting(_)
            | Self::AwaitingRepair(_) => true,
            Self::Invalid(_)
            | Self::RedisRefused(_)
            | Self::NoShards(_)
            | Self::StreamDeleted(_)
            | Self::EarlierFailure
            | Self::Closed => false,
        }
    }
}

/// A shard has forgotten batches that it had answered: Redis restarted, was flushed, or failed over to a
/// replica that lagged. Records that were reported as stored may be gone.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Redis lost recent writes to shard {shard} of stream `{stream}`; stored records may be missing")]
#[non_exhaustive]
pub struct LostWrites {
    /// The stream.
    pub stream: StreamName,
    /// The shard.
    pub shard: ShardIndex,
    /// The last record that this producer stored there. It is among those at risk.
    pub last_stored: Option<EntryId>,
}
