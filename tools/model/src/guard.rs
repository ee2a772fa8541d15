//! What a shard's guard holds. In Redis it is one hash.

use std::collections::BTreeMap;
use std::sync::Arc;

use rsc_protocol::shard::{Appended, Gate, GuardLayout, HeldTotals, Mark, SizeHint};
use rsc_protocol::{
    EntryId, Generation, GroupName, Incarnation, Overflow, ProducerId, ProducerName, StreamFormat, Version,
};

use crate::slices::GuardGroup;
use crate::source_state::NamedProducer;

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
    pub(crate) producers: BTreeMap<ProducerId, LastBatch>,
    /// By generation and source, each with the highest holder that it has seen.
    pub(crate) marks: BTreeMap<(Generation, u64), (Mark, u64)>,
    pub(crate) bucket_marks: BTreeMap<u32, Mark>,
    pub(crate) named: BTreeMap<ProducerName, NamedProducer>,
    pub(crate) size_hint: Option<SizeHint>,
    pub(crate) groups: BTreeMap<GroupName, GuardGroup>,
    /// By the group's incarnation.
    pub(crate) held: BTreeMap<Incarnation, HeldMirror>,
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

/// What the guard knows of a group's held keys.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HeldMirror {
    pub(crate) totals: HeldTotals,
    /// Held records that Redis has lost, until a claim reports them.
    pub(crate) lost: u64,
}

impl HeldMirror {
    pub(crate) fn holds_any(self) -> bool {
        self.totals.records + self.lost > 0
    }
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
            marks: BTreeMap::new(),
            bucket_marks: BTreeMap::new(),
            named: BTreeMap::new(),
            size_hint: None,
            groups: BTreeMap::new(),
            held: BTreeMap::new(),
            last: None,
            losses: Losses::default(),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.state, GuardState::Live(_))
    }
}

/// What a guard remembers of a producer.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LastBatch {
    pub(crate) sequence: u64,
    pub(crate) decision: Option<Appended>,
    pub(crate) has_gap: bool,
}

impl LastBatch {
    pub(crate) fn first(&self) -> Option<EntryId> {
        let Some(Appended::Stored { first }) = self.decision else { return None };
        Some(first)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Losses {
    pub(crate) reports: Reports,
    /// Held records that moves and redrives have brought.
    pub(crate) arrivals: u64,
    /// How many announcements there were, the guard's version at the last, and the highest id that they cover.
    pub(crate) announced: (u64, Version, EntryId),
    /// The highest id that a claim found trimmed before its group had committed it.
    pub(crate) trimmed_uncommitted: Option<EntryId>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reports {
    pub(crate) last: u64,
    pub(crate) last_by_producer: u64,
    pub(crate) missed: EntryId,
}

impl Reports {
    pub(crate) fn add(&mut self, id: EntryId, is_producer: bool) {
        self.last = (self.last + 1).max(id.ms.saturating_add(id.seq).min(1 << 50));
        self.missed = self.missed.max(id);
        if is_producer {
            self.last_by_producer = self.last;
        }
    }
}
