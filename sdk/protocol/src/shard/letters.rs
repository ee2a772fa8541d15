//! Requests about records that a group gives up on, and about the attempts that lead there.
//!
//! A record is *settled* for a group once it is acknowledged or among the ids that the guard keeps as
//! acknowledged ahead. One script stores a letter and settles its record, and only an unsettled record
//! gets a letter. So the letter exists before the position can pass it, and exists once.

use bytes::Bytes;

use super::{Grant, ShardRef};
use crate::http::LetterCause;
use crate::{EntryId, GrantEpoch, GroupName, Incarnation, Record};

/// One group on one shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupRef {
    /// The shard.
    pub shard: ShardRef,
    /// The group.
    pub group: GroupName,
    /// The group's incarnation.
    pub incarnation: Incarnation,
}

/// Why a record is given up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// Who decided.
    pub cause: LetterCause,
    /// How often it was tried.
    pub attempts: u32,
    /// The last error, or the reason given. At most [`crate::limits::TEXT_BYTES`].
    pub error: String,
}

/// The owner copies a record to the group's dead letters. It needs a claim, as a commit does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bury {
    /// The grant.
    pub grant: Grant,
    /// The record.
    pub id: EntryId,
    /// Why.
    pub verdict: Verdict,
}

/// An operator does the same. It voids the owner's claim, and the next claim names the record in `acked`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skip {
    /// Whose record.
    pub of: GroupRef,
    /// The record.
    pub id: EntryId,
    /// Why.
    pub verdict: Verdict,
    /// If nobody holds the shard: its last epoch. Unless the guard has seen a higher one, the position
    /// then moves over the settled records right after it.
    pub vacant_at: Option<GrantEpoch>,
}

/// The answer to a [`Bury`] or a [`Skip`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buried {
    /// The letter is stored under this id, and the record is settled.
    Stored(EntryId),
    /// The record was settled before, perhaps by a copy of this request.
    Settled,
    /// The group has as many letters in this shard as it may. Nothing changed.
    Full,
    /// The shard does not hold the record. Nothing changed.
    Missing,
}

/// An owner with an attempt limit reads or writes the group's attempts. It needs a claim.
///
/// A grant's first tally marks the shard as being worked on, until one with `closing` set. The next grant
/// that finds the mark knows that its predecessor died or was fenced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tally {
    /// The grant.
    pub grant: Grant,
    /// 0 only reads. Later ones store `attempts`, unless a higher one of this grant came first.
    pub sequence: u64,
    /// All that the owner knows.
    pub attempts: Attempts,
    /// A record to settle, because it was handled.
    pub handled: Option<EntryId>,
    /// Nothing is in hand, and nothing more will be.
    pub closing: bool,
}

/// What outlives an owner. It is also the answer to a [`Tally`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attempts {
    /// Attempts that failed or have no outcome, by record, ascending.
    pub counts: Vec<(EntryId, u32)>,
    /// An owner ended without a handover, and may have had any record up to here in hand.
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
    pub verdict: Verdict,
    /// The start of its key, up to [`crate::limits::SHOWN_KEY_BYTES`].
    pub key: Option<Bytes>,
    /// The bytes in its record.
    pub size: u64,
    /// Its record, if that was asked for.
    pub record: Option<Record>,
}
