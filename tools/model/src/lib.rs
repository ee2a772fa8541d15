//! A model of one shard in Redis: its stream, its guard, and the scripts of `rsc-shard`.
//!
//! Each method gives the answer that its script gives, and the conformance test holds it to that. Left out
//! are `XDEL`, full memory, what expires after hours, large records, and the bounds on one script's work.

mod append;
mod letters;
mod losses;
mod manage;
mod read;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use rsc_protocol::shard::{Appended, Gate, Run};
use rsc_protocol::{
    Entry, EntryId, Generation, GrantEpoch, GroupName, Incarnation, Overflow, ProducerId, Record, Version,
};

use stream::Stream;

/// The two Redis keys of one shard. By default neither exists.
#[derive(Debug, Clone, Default)]
pub struct Shard {
    stream: Option<Stream>,
    guard: Option<Guard>,
    /// What requests have done since this was last taken.
    pub effects: Effects,
}

/// What requests did, whatever they answered.
#[derive(Debug, Clone, Default)]
pub struct Effects {
    /// Entries that the stream was given.
    pub added: Vec<Rc<Entry>>,
    /// Entries that a trim or a delete removed.
    pub removed: Vec<Rc<Entry>>,
    /// Entries that `drop-oldest` removed.
    pub dropped: Vec<Rc<Entry>>,
    /// Whether the bell rang.
    pub rang: bool,
}

#[derive(Debug, Clone)]
struct Guard {
    cluster: Arc<str>,
    incarnation: Incarnation,
    version: Version,
    generation: Generation,
    life: Life,
    cuts: BTreeMap<Generation, EntryId>,
    synced_cuts: Option<(Generation, Vec<(Generation, EntryId)>)>,
    max_len: u64,
    overflow: Overflow,
    producers: BTreeMap<ProducerId, (u64, Appended)>,
    run: Option<Run>,
    groups: BTreeMap<GroupName, Fence>,
    /// In a tombstone, the stream's last id.
    last: Option<EntryId>,
    losses: losses::Losses,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Life {
    Live(Gate),
    Removed,
    Deleted,
}

/// The guard's part of a group.
#[derive(Debug, Clone, Default)]
struct Fence {
    incarnation: Incarnation,
    epoch: GrantEpoch,
    claimed: bool,
    reset: Version,
    position: EntryId,
    read: Option<u64>,
    acked: BTreeSet<EntryId>,
    skipped: Vec<EntryId>,
    tallies: letters::Tallies,
    letters: u64,
    /// The last announcement of a loss that a claim returned, and that claim's epoch.
    told: Option<(u64, GrantEpoch)>,
}

impl Guard {
    fn new(cluster: &Arc<str>, incarnation: Incarnation) -> Self {
        Self {
            cluster: cluster.clone(),
            incarnation,
            version: Version(0),
            generation: Generation(0),
            life: Life::Removed,
            cuts: BTreeMap::new(),
            synced_cuts: None,
            max_len: 0,
            overflow: Overflow::PushBack,
            producers: BTreeMap::new(),
            run: None,
            groups: BTreeMap::new(),
            last: None,
            losses: losses::Losses::default(),
        }
    }

    fn is_live(&self) -> bool {
        matches!(self.life, Life::Live(_))
    }
}

/// What version 1 clients do, past the guard, and what a checker may look at.
impl Shard {
    /// `XADD NOMKSTREAM`. `now_ms` is Redis's clock.
    pub fn xadd(&mut self, now_ms: u64, record: Record) -> Option<EntryId> {
        let entry = self.stream.as_mut()?.add(now_ms, record);
        self.effects.added.push(entry.clone());
        Some(entry.id)
    }

    /// `XREADGROUP … >`, or none if there is no such group.
    pub fn xreadgroup(&mut self, group: &GroupName, consumer: &str, count: usize) -> Option<Vec<Rc<Entry>>> {
        self.stream.as_mut()?.read_group(group, consumer, count)
    }

    /// `XACK`.
    pub fn xack(&mut self, group: &GroupName, id: EntryId) -> bool {
        let group = self.stream.as_mut().and_then(|stream| stream.groups.get_mut(group));
        group.is_some_and(|group| group.pending.remove(&id).is_some())
    }

    /// `DEL` of the stream alone.
    pub fn del_stream(&mut self) {
        self.stream = None;
    }

    /// The entries, oldest first.
    pub fn entries(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.stream.iter().flat_map(|stream| &stream.entries)
    }

    /// An id that no trimmed entry is above, if any was trimmed.
    pub fn trimmed_through(&self) -> Option<EntryId> {
        let stream = self.stream.as_ref().filter(|stream| stream.removed() > 0)?;
        Some(stream.first().unwrap_or(stream.last))
    }

    /// The incarnation of the guard, unless that is missing or a tombstone.
    pub fn incarnation(&self) -> Option<Incarnation> {
        self.guard.as_ref().filter(|guard| guard.is_live()).map(|guard| guard.incarnation)
    }
}
