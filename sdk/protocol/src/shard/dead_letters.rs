//! Requests that store dead letters, and the attempt counts that lead to them.
//!
//! A record is *settled* for a group once the committed position has passed it, or the guard lists it as
//! acknowledged ahead of that position. One script stores a letter and settles its record, and only an
//! unsettled record gets a letter. So a letter exists before the position can pass its record, and exists
//! once.

use bytes::Bytes;

use super::grant::Grant;
use super::refs::GroupRef;
use crate::http::LetterCause;
use crate::ids::{EntryId, GrantEpoch, ShardIndex};
use crate::record::Record;
use crate::slice::KeyHash;

/// Why a record is given up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetterReason {
    /// Who decided.
    pub cause: LetterCause,
    /// How often it was tried.
    pub attempts: u32,
    /// The last error, or the reason given. At most [`crate::limits::TEXT_BYTES`].
    pub error: String,
}

/// Copies a record to the group's dead letters. Like a commit, it needs the owner's claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreDeadLetter {
    /// The grant.
    pub grant: Grant,
    /// The record.
    pub id: EntryId,
    /// If it is in a held key's queue: that key, and the shard that the record was stored in. It is then taken from among
    /// the first records there, as an update would remove it, and counts as settled if it is not among them.
    pub held: Option<(KeyHash, ShardIndex)>,
    /// Why.
    pub reason: DeadLetterReason,
}

/// An operator's request to make a record a dead letter. It cancels the owner's claim, and the next claim
/// lists the record in `acked`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skip {
    /// Whose record.
    pub of: GroupRef,
    /// The record.
    pub id: EntryId,
    /// Why.
    pub reason: DeadLetterReason,
    /// Set if the shard has no owner, to its last epoch. Unless the guard has seen a higher one, the position
    /// then also moves past the settled records that directly follow it.
    pub vacant_at: Option<GrantEpoch>,
}

/// The answer to a [`StoreDeadLetter`] or a [`Skip`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadLetterOutcome {
    /// The letter is stored under this id, and the record is settled.
    Stored(EntryId),
    /// The record was settled before, perhaps by a copy of this request.
    Settled,
    /// The group has as many letters in this shard as it may. Nothing changed.
    Full,
    /// The shard does not hold the record. Nothing changed.
    Missing,
}

/// Reads or writes a group's attempt counts, for an owner with an attempt limit. It needs a claim.
///
/// A grant's first update marks the shard as active, until one with `closing` set. If the next grant finds it
/// still active, the last owner died or was fenced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpdateAttempts {
    /// The grant.
    pub grant: Grant,
    /// 0 only reads. Later ones store `attempts`, unless a higher one of this grant came first.
    pub sequence: u64,
    /// The whole of what is stored.
    pub attempts: Attempts,
    /// A record to settle, because it was handled.
    pub handled: Option<EntryId>,
    /// No record is in progress, and no more will be delivered.
    pub closing: bool,
}

/// The attempt counts that outlive an owner. This is also the answer to a [`UpdateAttempts`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attempts {
    /// Attempts that failed or have no outcome, by record, ascending.
    pub counts: Vec<(EntryId, u32)>,
    /// An owner ended without a handover, and may have had any record up to here in progress.
    pub suspects_through: Option<EntryId>,
}

/// A dead letter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    /// Its id among the shard's letters, which tells when it was stored.
    pub id: EntryId,
    /// The id that its record had in the shard.
    pub origin: EntryId,
    /// Why it was given up.
    pub reason: DeadLetterReason,
    /// The start of its key, up to [`crate::limits::SHOWN_KEY_BYTES`].
    pub key: Option<Bytes>,
    /// The bytes in its record.
    pub size: u64,
    /// Its record, if that was asked for.
    pub record: Option<Record>,
}
