//! Held keys: records that a group has set aside beside a shard, in one queue for each key.
//!
//! A key is held while its queue has a record. Its reader delivers the queue before any other record of that key, so
//! the group's position can go on past them.

use std::sync::Arc;
use std::time::Duration;

use super::dead_letters::DeadLetterReason;
use super::grant::Grant;
use super::refs::{GroupRef, ShardRef};
use super::source::{Outboxed, Outputs};
use crate::ids::{EntryId, Generation, ShardIndex, Version};
use crate::record::{Entry, Record};
use crate::slice::KeyHash;

/// Identifies a record within its stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    /// The shard that it was stored in. After a reshard, another may hold it.
    pub shard: ShardIndex,
    /// Its id there.
    pub id: EntryId,
}

/// A record in a key's queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldRecord {
    /// The shard that it was stored in.
    pub shard: ShardIndex,
    /// The generation that it was read in, or that a redriven record got its place in.
    pub generation: Generation,
    /// Where it stands among that generation's records.
    pub place: Place,
    /// The record.
    pub entry: Arc<Entry>,
}

/// Where a held record stands in its key's order, which gives it its [`Sequence`](crate::Sequence).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Place {
    /// At its own id.
    #[default]
    Stored,
    /// It was redriven, and waits for a [`KeyUpdate::redriven_after`].
    Undecided,
    /// It was redriven, and stands between `id` and the next id.
    After {
        /// An id of the shard that held it then.
        id: EntryId,
        /// Orders the records that stand there. It is at least 1.
        number: u64,
    },
}

impl HeldRecord {
    /// What identifies it.
    pub fn id(&self) -> RecordId {
        RecordId { shard: self.shard, id: self.entry.id }
    }
}

/// How the first record of a key's queue has fared. The next record starts from the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RetryState {
    /// How often it was delivered.
    pub attempts: u32,
    /// How many of those count toward an attempt limit.
    pub failures: u32,
    /// The time until its next attempt, in whole milliseconds. Redis keeps that moment by its own clock.
    pub due_in: Duration,
    /// Its handler asked for that delay.
    pub is_delayed: bool,
}

/// A key's queue, without its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeldKey {
    /// The key.
    pub key: KeyHash,
    /// Its first record.
    pub first: RecordId,
    /// Its records: at least 1.
    pub records: u64,
    /// The last record that was added from this shard, or zero. The key's records in the shard up to it need no handling.
    pub through: EntryId,
    /// If a redrive began the queue: the shard's last id then. The key's records up to it come first. It is zero
    /// otherwise, and once an [`UpdateHeld`] has named the key or the key has moved.
    pub after: EntryId,
    /// How its first record has fared.
    pub retry: RetryState,
    /// An operator has asked for an attempt now. The next [`KeyUpdate::retry`] or a new first record clears this.
    pub is_urged: bool,
}

/// What a group holds in one shard.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HeldTotals {
    /// Held keys.
    pub keys: u64,
    /// Their records.
    pub records: u64,
    /// The size of those, each with [`HELD_RECORD_OVERHEAD`](crate::limits::HELD_RECORD_OVERHEAD).
    pub bytes: u64,
    /// Whether [`KeyHash::NO_KEY`] is among the keys.
    pub has_keyless: bool,
}

/// Changes and reads some held keys of a slice. It needs the claim, and takes effect whole or not at all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpdateHeld {
    /// The grant. Only one that is ordered by key may add records.
    pub grant: Grant,
    /// The [`Claim::number`](super::Claim::number) of the claim that holds, or it is denied as unclaimed.
    pub claim: u64,
    /// Ordered by key: how many updates the slice has taken under it, or it is denied as unclaimed. This adds one.
    pub updates: u64,
    /// Each key at most once.
    pub keys: Vec<KeyUpdate>,
    /// Set in a stage.
    pub outputs: Option<Outputs>,
}

/// What to do with one key, in the order of these fields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyUpdate {
    /// The key.
    pub key: KeyHash,
    /// Gives a place to the [undecided](Place::Undecided) records at the queue's end: in the grant's generation, after this id
    /// and after the records before them. Any update that may add behind such a record, or read one, must set it.
    pub redriven_after: Option<EntryId>,
    /// Records of this shard to append, ascending. Those up to [`HeldKey::through`] are left out. From the first that
    /// would pass a limit on, none of this key is added.
    pub add: Vec<HeldRecord>,
    /// Handled records to remove. One that is not among the queue's first [`HELD_READ_RECORDS`] + 1 is ignored.
    ///
    /// [`HELD_READ_RECORDS`]: crate::limits::HELD_READ_RECORDS
    pub remove: Vec<RecordId>,
    /// A record's state and last error. It is ignored unless that record is now the first.
    pub retry: Option<(RecordId, RetryState, Arc<str>)>,
    /// How many of the first records to return, up to `HELD_READ_RECORDS`. Once the answer has
    /// [`HELD_CALL_BYTES`](crate::limits::HELD_CALL_BYTES) of records, it gets no more.
    pub read: usize,
}

/// The answer to an [`UpdateHeld`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HeldUpdated {
    /// For each key of the request, in its order.
    pub keys: Vec<KeyUpdated>,
    /// Some records were not added, because the group holds as much in this shard as it may.
    pub is_full: bool,
    /// For each batch of its outputs.
    pub outboxed: Vec<Outboxed>,
}

/// One key after a [`KeyUpdate`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeyUpdated {
    /// Its queue, unless that is empty.
    pub held: Option<HeldKey>,
    /// How many of the first records of `add` the queue took, or had taken before.
    pub added: usize,
    /// The records that were read.
    pub records: Vec<HeldRecord>,
}

/// Puts a group's held keys from one shard where a new generation routes them. The leader does this for every shard
/// while the group has no grant. It takes several steps, is safe to repeat or to run twice at once, and never loses a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MoveHeld {
    /// The group, on the shard to move keys from.
    pub of: GroupRef,
    /// That shard's index.
    pub shard: ShardIndex,
    /// No earlier grant of the group has a higher epoch, and every later one has. Each step fences the earlier ones, and
    /// is denied as fenced by a shard that has seen a later one.
    pub version: Version,
    /// The generation that the group enters.
    pub generation: Generation,
    /// Its shards. If it has none, the keys stay.
    pub targets: Arc<[ShardRef]>,
}

/// Adds a redriven dead letter to its key's queue under a new id, so that only its own group gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redrive {
    /// The group, on the key's shard in `generation`.
    pub of: GroupRef,
    /// That shard's index.
    pub shard: ShardIndex,
    /// The generation that the group reads.
    pub generation: Generation,
    /// The group's version when that was looked up. A later [`MoveHeld`] makes this request stale.
    pub version: Version,
    /// Whether the group's held keys are moved when it enters a generation. If not, the request is also stale unless the
    /// shard is open in `generation`.
    pub is_moved: bool,
    /// The record.
    pub record: Record,
}

/// The answer to a [`Redrive`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Redriven {
    /// It is held under this id, and the key's owner has to claim again.
    Stored(EntryId),
    /// The group holds as much in this shard as it may. Nothing changed.
    Full,
    /// The key may belong to another shard by now. Nothing changed.
    Stale,
}

/// An operator's request about a held key. If it changes anything, the key's owner has to claim again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManageHeld {
    /// Whose key.
    pub of: GroupRef,
    /// The key.
    pub key: KeyHash,
    /// What to do.
    pub action: HeldAction,
}

/// What an operator can do with a held key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HeldAction {
    /// Makes its next attempt due.
    Retry,
    /// Makes its first record a dead letter, if that is this record.
    GiveUpFirst(RecordId, DeadLetterReason),
    /// Makes its first records dead letters: up to this many, and as many as one short call and the room for letters allow.
    GiveUpMany(u64, DeadLetterReason),
}

/// The answer to a [`ManageHeld`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HeldManaged {
    /// Whether the key was held.
    pub was_held: bool,
    /// The new letters.
    pub letters: Vec<EntryId>,
    /// The records that the key still has.
    pub left: u64,
    /// A record stayed because the group's dead letters are at their limit.
    pub is_full: bool,
}

/// A held key, for people.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldKeyDetail {
    /// Its queue.
    pub held: HeldKey,
    /// The start of the key, up to [`SHOWN_KEY_BYTES`](crate::limits::SHOWN_KEY_BYTES).
    pub preview: Option<bytes::Bytes>,
    /// The size of its records.
    pub bytes: u64,
    /// The time since the key became held, also in another shard.
    pub age: Duration,
    /// Its first record's last error, or empty.
    pub error: String,
}
