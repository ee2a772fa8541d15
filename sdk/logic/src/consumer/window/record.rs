//! What a window knows of one record, and the handle that stands for a delivery.
//!
//! A record's *index* counts the places in the window before it. Copies have indexes of their own, above all others.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::{Place, RecordId};
use rsc_protocol::{Entry, EntryId, Generation, KeyHash, ShardIndex};

use crate::limits::RECORD_OVERHEAD_BYTES;

pub(super) const FIRST_COPY: u64 = 1 << 63;

/// Stands for the records of one delivery. It goes back to its reader exactly once, as a success or a
/// failure.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "its records stay in progress until it is given back"]
pub struct AckHandle {
    pub(super) first: u64,
    /// The index that its last record had when it was delivered.
    pub(super) last: u64,
    pub(super) count: usize,
    pub(super) attempt: u32,
    pub(super) shard: ShardIndex,
    pub(super) started: Duration,
    /// How often the window had restarted.
    pub(super) restarts: u64,
}

impl AckHandle {
    /// How often its first record was delivered, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The index of its last record.
    pub fn index(&self) -> u64 {
        self.last
    }

    /// The shard that its records were stored in. After a reshard that need not be the grant's, if they were held.
    pub fn shard(&self) -> ShardIndex {
        self.shard
    }

    pub(in crate::consumer) fn count(&self) -> usize {
        self.count
    }

    pub(in crate::consumer) fn is_single(&self) -> bool {
        self.count == 1
    }

    pub(in crate::consumer) fn started(&self) -> Duration {
        self.started
    }

    /// Whether its records are copies of held ones.
    pub fn has_copies(&self) -> bool {
        self.first >= FIRST_COPY
    }
}

/// How much is acknowledged without a gap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::consumer) struct Prefix {
    /// Its last id.
    pub(in crate::consumer) id: EntryId,
    /// The index of the first record after it.
    pub(in crate::consumer) end: u64,
    /// Its entries that count toward Redis's `entries-read`.
    pub(in crate::consumer) counted: u64,
    /// Those of them that were this reader's to handle.
    pub(in crate::consumer) own: u64,
}

/// The queue that a record is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Queue {
    /// It has no key, and waits for no other record.
    #[default]
    None,
    Slice,
    Key(KeyHash),
    Run(KeyHash),
    Diverted,
    /// It stands for `counted` records of other slices, or for some that an earlier owner committed.
    PassedOver,
}

#[derive(Debug, Default)]
pub(in crate::consumer) struct Buffered {
    pub(in crate::consumer) id: EntryId,
    pub(super) shard: ShardIndex,
    /// Gone once acknowledged.
    pub(in crate::consumer) entry: Option<Arc<Entry>>,
    pub(super) size: u32,
    /// What it adds to [`Prefix::counted`].
    pub(super) counted: u32,
    pub(in crate::consumer) attempts: u32,
    /// When it was first delivered, or in a run last.
    pub(in crate::consumer) since: Duration,
    /// The application has it.
    pub(in crate::consumer) in_progress: bool,
    /// It was last delivered with no other.
    pub(super) is_alone: bool,
    pub(super) queue: Queue,
    pub(super) next_in_queue: Option<u64>,
    pub(super) trouble: Option<Box<Trouble>>,
    /// Of a copy that was read from Redis: its generation, and its place in that.
    pub(in crate::consumer) held_at: Option<Box<(Generation, Place)>>,
}

/// What only a record that has failed or was delayed has.
#[derive(Debug, Default)]
pub(in crate::consumer) struct Trouble {
    pub(in crate::consumer) error: Option<Arc<str>>,
    /// The delay that its handler has asked for in this attempt.
    pub(in crate::consumer) delay: Option<Duration>,
    /// When the last such delay ends.
    pub(in crate::consumer) delayed_until: Duration,
    /// Attempts that the counts for an attempt limit do not have: delays, and those that its held key counts.
    pub(in crate::consumer) uncounted: u32,
    /// It was in a batch that failed, so it is delivered alone.
    pub(in crate::consumer) is_unbatched: bool,
}

impl Buffered {
    pub(super) fn new(shard: ShardIndex, entry: Arc<Entry>, queue: Queue) -> Self {
        let size = u32::try_from(buffered_size(&entry)).unwrap_or(u32::MAX);
        Self { id: entry.id, shard, entry: Some(entry), size, queue, ..Self::default() }
    }

    pub(in crate::consumer) fn record_id(&self) -> RecordId {
        RecordId { shard: self.shard, id: self.id }
    }

    pub(in crate::consumer) fn key(&self) -> KeyHash {
        KeyHash::of(self.entry.as_ref().and_then(|entry| entry.record.key.as_deref()))
    }

    /// The held key whose run it is in.
    pub(in crate::consumer) fn run(&self) -> Option<KeyHash> {
        match self.queue {
            Queue::Run(key) => Some(key),
            _ => None,
        }
    }

    pub(in crate::consumer) fn is_diverted(&self) -> bool {
        self.queue == Queue::Diverted
    }

    pub(in crate::consumer) fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_deref()
    }

    pub(in crate::consumer) fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }
}

/// The memory that `entry` takes while it is buffered.
pub(in crate::consumer) fn buffered_size(entry: &Entry) -> usize {
    entry.record.size() + RECORD_OVERHEAD_BYTES
}
