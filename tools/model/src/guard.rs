//! What a shard's guard holds. In Redis it is one hash.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rsc_protocol::shard::{Appended, Attempts, Gate, GuardLayout, SizeHint};
use rsc_protocol::{
    EntryId, Generation, GrantEpoch, GroupName, Incarnation, Overflow, ProducerId, StreamFormat, Version,
};

#[derive(Debug, Clone)]
pub(crate) struct Guard {
    pub(crate) cluster: Arc<str>,
    pub(crate) incarnation: Incarnation,
    pub(crate) version: Version,
    pub(crate) generation: Generation,
    pub(crate) state: GuardState,
    pub(crate) cuts: BTreeMap<Generation, EntryId>,
    pub(crate) synced_cuts: Option<(Generation, Vec<(Generation, EntryId)>)>,
    pub(crate) max_len: u64,
    pub(crate) overflow: Overflow,
    pub(crate) layout: GuardLayout,
    pub(crate) format: StreamFormat,
    pub(crate) producers: BTreeMap<ProducerId, (u64, Appended)>,
    pub(crate) size_hint: Option<SizeHint>,
    pub(crate) groups: BTreeMap<GroupName, GuardGroup>,
    /// In a tombstone, the stream's last id.
    pub(crate) last: Option<EntryId>,
    pub(crate) losses: Losses,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum GuardState {
    Live(Gate),
    Removed,
    Deleted,
}

/// The guard's part of a group.
#[derive(Debug, Clone, Default)]
pub(crate) struct GuardGroup {
    pub(crate) incarnation: Incarnation,
    pub(crate) epoch: GrantEpoch,
    pub(crate) claimed: bool,
    pub(crate) reset: Version,
    pub(crate) position: EntryId,
    pub(crate) read: Option<u64>,
    pub(crate) acked: BTreeSet<EntryId>,
    pub(crate) skipped: Vec<EntryId>,
    pub(crate) stored_attempts: StoredAttempts,
    pub(crate) dead_letters: u64,
    /// The last announcement of a loss that a claim returned, and that claim's epoch.
    pub(crate) last_notice: Option<(u64, GrantEpoch)>,
}

impl Guard {
    pub(crate) fn new(cluster: &Arc<str>, incarnation: Incarnation) -> Self {
        Self {
            cluster: cluster.clone(),
            incarnation,
            version: Version(0),
            generation: Generation(0),
            state: GuardState::Removed,
            cuts: BTreeMap::new(),
            synced_cuts: None,
            max_len: 0,
            overflow: Overflow::PushBack,
            layout: GuardLayout::V1,
            format: StreamFormat::Plain,
            producers: BTreeMap::new(),
            size_hint: None,
            groups: BTreeMap::new(),
            last: None,
            losses: Losses::default(),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.state, GuardState::Live(_))
    }
}

/// A group's delivery attempts, and the last grant that read or wrote them.
#[derive(Debug, Clone, Default)]
pub(crate) struct StoredAttempts {
    pub(crate) holder: GrantEpoch,
    pub(crate) sequence: u64,
    pub(crate) open: bool,
    pub(crate) attempts: Attempts,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Losses {
    pub(crate) reports: Reports,
    /// How many announcements there were, the guard's version at the last, and the highest id that they cover.
    pub(crate) announced: (u64, Version, EntryId),
    /// The highest id that a claim found trimmed before its group had committed it.
    pub(crate) trimmed_uncommitted: Option<EntryId>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reports {
    pub(crate) count: u64,
    pub(crate) last_by_producer: u64,
    pub(crate) missed: EntryId,
}

impl Reports {
    pub(crate) fn add(&mut self, id: EntryId, is_producer: bool) {
        (self.count, self.missed) = (self.count + 1, self.missed.max(id));
        if is_producer {
            self.last_by_producer = self.count;
        }
    }
}
