//! What Redis keeps of a named producer or an outbox, beside the marks that the shards keep.
//!
//! A source's *floor* is a record through which all are stored. Its *route* names the one generation that takes its records.
//! Before it sends in a later generation, it copies the final marks of the earlier one into its route. So a record is stored
//! if it is at or below the floor, or the mark of its shard in some generation.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::refs::ShardRef;
use super::relay::Mark;
use crate::encoded_record::EncodedRecord;
use crate::ids::{EntryId, Generation, Incarnation};
use crate::names::{ProducerName, StreamName};
use crate::replication::MinReplicas;
use crate::routing::ShardKey;

/// A source, and the shard whose guard keeps it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceRef {
    /// Shard 0 of a named producer's stream, or the shard that a stage reads.
    pub shard: ShardRef,
    /// Which of that guard's sources it is.
    pub name: SourceName,
}

/// Tells a guard's sources apart.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceName {
    /// A named producer.
    Producer(ProducerName),
    /// The outputs that a group has committed for one stream. All its slices of the shard share this.
    Outbox {
        /// The group's incarnation.
        group: Incarnation,
        /// The stream that the outputs go to.
        stream: StreamName,
    },
}

/// Where a source's records go. Scripts read only its revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Random and not 0, for each change.
    pub revision: u64,
    /// The random id under which shards keep the source's marks.
    pub source: u64,
    /// The incarnation of the stream that takes the records.
    pub incarnation: Incarnation,
    /// The generation that does.
    pub generation: Generation,
    /// Its shards, in order.
    pub shards: Vec<ShardKey>,
    /// For each earlier generation that took a record above the floor: the final mark of each of its shards.
    pub earlier: Vec<Vec<Mark>>,
}

/// Changes a source and reads it, in the order of these fields. It is denied as gone if the source does not exist, unless it
/// claims a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpdateSource {
    /// The source.
    pub of: SourceRef,
    /// Set for a named producer.
    pub holder: Option<Holder>,
    /// Raises the floor to this. An outbox drops its batches through it, and ignores a mark that ends none of them.
    pub floor: Mark,
    /// The revision of the route that the caller knows, or 0.
    pub revision: u64,
    /// Replaces that route. If the source has another by now, it keeps that.
    pub route: Option<Arc<Route>>,
    /// Reads an outbox's batches that follow this, or its first ones if this ends none of them.
    pub read_after: Option<Mark>,
    /// Replicas that must have the change, and all that is read, before the caller hears of it.
    pub min_replicas: MinReplicas,
}

/// One run of a named producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    /// Random for each run. Unless it claims, the request is denied as fenced if another run has the name.
    pub id: u64,
    /// Takes the name, unless it has it. A source that [`SourceState::is_forgotten`] stays as it is.
    pub claims: bool,
    /// The first number that this run has sent, or 0. The source keeps the first that it hears of.
    pub first: u64,
    /// No record above the floor is stored, and this run sends no more. The next request without this takes that back.
    pub closes: bool,
}

/// The answer to an [`UpdateSource`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceState {
    /// How many runs have taken the name. 0 for an outbox.
    pub holder: u64,
    /// A named producer's first number ever, or 0.
    pub first: u64,
    /// The floor.
    pub floor: Mark,
    /// The revision of its route, or 0 if it has none.
    pub revision: u64,
    /// That route, unless the request named its revision.
    pub route: Option<Arc<Route>>,
    /// Shards may have forgotten marks above the floor: an outbox's first batch, or the last request of a producer that did
    /// not close, is older than [`SOURCE_MEMORY_MS`](crate::limits::SOURCE_MEMORY_MS).
    pub is_forgotten: bool,
    /// An outbox's last record, or its floor if it is empty.
    pub last: Mark,
    /// What its batches count toward [`OUTBOX_BYTES`](crate::limits::OUTBOX_BYTES).
    pub bytes: u64,
    /// Consecutive batches, up to the one that crosses [`OUTBOX_READ_BYTES`](crate::limits::OUTBOX_READ_BYTES).
    pub batches: Vec<OutboxBatch>,
}

/// The outputs for one stream that one request added to an outbox. They have consecutive numbers and one token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutboxBatch {
    /// The record before its first.
    pub after: Mark,
    /// Its token.
    pub token: u64,
    /// At least one.
    pub records: Arc<[EncodedRecord]>,
}

impl OutboxBatch {
    /// Its last record.
    pub fn last(&self) -> Mark {
        Mark { number: self.after.number + self.records.len() as u64, token: self.token }
    }
}

/// What a stage adds to a [`Commit`](super::Commit) or an [`UpdateHeld`](super::UpdateHeld). It takes effect together with
/// that, in one script call. It raises the grant's highest claim number by one, so no copy of it takes effect again. After a
/// failure the reader claims again, and starts from what Redis has.
///
/// The request is denied as unclaimed:
/// - unless `claim` is the grant's highest, in either order, and the slice has room for every id of `acked`;
/// - if it is an `UpdateHeld` with batches under a grant that is ordered by key, when the guard's generation is past the
///   grant's, the slice's position has passed every record of the grant's generation, and no record without a key is held. The
///   leader may then have seen the shard as finished, and these outputs could be overtaken from the key's next shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outputs {
    /// The [`Claim::number`](super::Claim::number) of the claim, plus the requests of this kind that have followed it.
    pub claim: u64,
    /// The ids that were acknowledged since the last such request, and that the position has not passed afterwards.
    pub acked: Vec<EntryId>,
    /// Random. It becomes the token of each batch.
    pub token: u64,
    /// Each stream at most once, and with at least one record.
    pub batches: Vec<(StreamName, Arc<[EncodedRecord]>)>,
    /// Replicas that must have the request before the caller hears of it.
    pub min_replicas: MinReplicas,
}

/// Where one batch of [`Outputs`] went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outboxed {
    /// Its [`OutboxBatch::after`].
    pub after: Mark,
    /// The outbox's [`SourceState::bytes`] with it.
    pub bytes: u64,
}

/// A named producer, as a list shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProducerDetail {
    /// Its name.
    pub name: ProducerName,
    /// The number of its floor.
    pub stored_through: u64,
    /// How many runs have taken the name.
    pub runs: u64,
    /// Whether the last one closed.
    pub is_closed: bool,
    /// How long ago it was last heard of.
    pub idle: Duration,
}
