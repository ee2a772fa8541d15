//! Appends from a source that numbers its records: a named producer, a stage's outbox or an event store's bucket.
//!
//! A shard keeps a *mark* for each source, which names the last record that it took from it. It takes only records that
//! follow the mark, so any number of processes may send the same ones.

use std::sync::Arc;

use super::append::Refusal;
use super::refs::ShardRef;
use crate::encoded_record::EncodedRecord;
use crate::ids::Generation;
use crate::replication::MinReplicas;
use crate::settings::StreamFormat;

/// Names one of a source's records. The default is before them all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Mark {
    /// Its number, from 1. It may take all 64 bits.
    pub number: u64,
    /// Tells it from a record that had this number in another history of the source.
    pub token: u64,
}

/// Whose mark a shard keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceId {
    /// A bucket of the event store. It has one mark for all generations, which is never forgotten.
    Bucket(u32),
    /// The [`Route::source`](super::Route::source) of a named producer or an outbox. It has a mark for each generation, which
    /// is kept for [`MARK_MEMORY_MS`](crate::limits::MARK_MEMORY_MS) after its last write, even if the shard is removed.
    Routed(u64),
}

/// Stores records if they follow their sources' marks, all of them or none. With no records it only reads the marks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relay {
    /// Where to store them.
    pub shard: ShardRef,
    /// The generation that routed them, as in an [`Append`](super::Append).
    pub generation: Generation,
    /// A named producer's [`SourceState::holder`](super::SourceState::holder), or else 0. A mark that has seen a higher one
    /// refuses the request. Otherwise it sees this one, even if no record is stored.
    pub holder: u64,
    /// Each source at most once.
    pub parts: Vec<RelayPart>,
    /// The records of all parts, in their order.
    pub records: Arc<[EncodedRecord]>,
    /// As in an [`Append`](super::Append).
    pub format: StreamFormat,
    /// Replicas that must have the records, or the marks that are read, before the caller hears of them.
    pub min_replicas: MinReplicas,
}

/// One source's records in a [`Relay`]. They are stored only if its mark's number is at least `after` and below `first`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RelayPart {
    /// The source.
    pub source: SourceId,
    /// A mark that the shard must have reached, or 0.
    pub after: u64,
    /// The first record's number.
    pub first: u64,
    /// The last record, which becomes the mark.
    pub through: Mark,
}

impl RelayPart {
    /// A part for a request without records.
    pub fn query(source: SourceId) -> Self {
        Self { source, after: 0, first: 0, through: Mark::default() }
    }
}

/// The answer to a [`Relay`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relayed {
    /// What the shard did.
    pub outcome: RelayOutcome,
    /// Each part's mark afterwards. A removed shard still has them. Without a guard of this incarnation they are the default.
    pub marks: Vec<Mark>,
}

/// What a shard did with a [`Relay`]. The first that applies of `NoGuard`, `Gone`, `Fenced`, a refusal by the gate, `Open` and
/// a refusal for room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RelayOutcome {
    /// It stored the records.
    Stored,
    /// It is open in this generation and stored nothing, because there were no records, or they do not follow the marks.
    Open,
    /// It takes no records now.
    Refused(Refusal),
    /// The name has a newer holder.
    Fenced,
    /// The guard is missing or from an earlier incarnation.
    NoGuard,
    /// The stream was deleted, and perhaps created again.
    Gone,
}
