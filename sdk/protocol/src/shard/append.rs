//! A producer's request to a shard.

use std::sync::Arc;

use super::refs::ShardRef;
use crate::ids::{EntryId, Generation, ProducerId};
use crate::record::Record;
use crate::replication::MinReplicas;

/// Stores one batch, all of it or none.
///
/// The shard decides each sequence once, stored or refused, and gives every repeat that same answer. So
/// a refusal is final even if a delayed copy of the request is still on its way. A batch without
/// records therefore *voids* its sequence: it learns that the real batch was stored, or ensures that
/// it never will be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Append<R = Record> {
    /// Where to store it.
    pub shard: ShardRef,
    /// The published generation that routed the records. Since a generation is published only when
    /// every shard is sealed, naming the one after a shard's sealed generation opens that shard.
    pub generation: Generation,
    /// Who sends it.
    pub producer: ProducerId,
    /// 1 for the producer's first batch. The caller moves on by one only once this one is decided.
    pub sequence: u64,
    /// The first id of the sequence before, if that was stored. A shard that remembers another decision has lost that batch, and
    /// answers [`Appended::Gap`].
    pub previous: Option<EntryId>,
    /// Valid records, or none to void the sequence.
    pub records: Arc<[R]>,
    /// The format that the routing names. The batch is stored as plain entries if it has one record, exceeds the
    /// limits of a packed batch, or the guard has another format.
    pub format: crate::settings::StreamFormat,
    /// Replicas that must have the decision before the caller hears it.
    pub min_replicas: MinReplicas,
}

/// The answer to an [`Append`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    /// Decided: record `i` of the batch has the id `first.plus(i)`.
    Stored {
        /// The id of the first record.
        first: EntryId,
    },
    /// Decided: the batch is not stored and never will be under this sequence.
    Refused(Refusal),
    /// The producer has already moved past this sequence. Nothing was written.
    Late,
    /// The shard lacks the batch or the sequence before this one, so Redis lost data. No record was written, and none
    /// will be under this producer id.
    Gap,
    /// Undecided: the guard is missing or from an earlier incarnation, until the leader repairs it.
    NoGuard,
    /// The stream was deleted, and perhaps created again. Nothing was written by this request.
    Gone,
}

/// Why a shard refused a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The batch's generation is sealed. The next will be published, or this one reopened.
    Sealed,
    /// A later generation is published.
    StaleGeneration,
    /// The guard is behind the batch's generation, until the leader repairs it.
    NotOpen,
    /// The shard holds `maxLen` unread records.
    Full,
    /// Redis has reached `maxmemory`.
    OutOfMemory,
    /// A batch without records came first.
    Voided,
}
