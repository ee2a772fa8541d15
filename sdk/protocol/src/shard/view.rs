//! What a shard and its groups look like in Redis.
//!
//! Describing a group costs Redis time, and a shard can have thousands that nobody reads. So a view can be partial:
//! it has only some groups, and the caller works the others out from the view before.

use super::held::HeldTotals;
use super::refs::ShardRef;
use crate::ids::{EntryId, Generation, GrantEpoch, Incarnation, Version};
use crate::names::GroupName;
use crate::slice::KeyRange;

/// Asks for a view. It changes no record, group or position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inspect {
    /// The shard.
    pub shard: ShardRef,
    /// The last id that readers were notified of. If the shard's is another, they are notified now, on behalf
    /// of a writer that sent no notification.
    pub announced: Option<EntryId>,
    /// The groups to describe, unless it is all. If one of them is missing, the view has all.
    pub only: Option<Selection>,
}

impl Inspect {
    /// Asks for every group, and notifies nobody.
    pub fn whole(shard: ShardRef) -> Self {
        Self { shard, announced: None, only: None }
    }

    /// Asks for one group, for a caller that has no view to add it to.
    pub fn group(shard: ShardRef, group: GroupName) -> Self {
        let only = Selection { groups: vec![group], ..Selection::default() };
        Self { shard, announced: None, only: Some(only) }
    }
}

/// The groups of a partial view.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    /// The shard's last id in the view that the caller has.
    pub after: EntryId,
    /// Described in any case.
    pub groups: Vec<GroupName>,
    /// Described if the shard's last id is no longer `after`.
    pub if_grown: Vec<GroupName>,
}

/// The answer to an [`Inspect`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Inspected {
    /// The shard and a live guard of its incarnation exist.
    Found(ShardView),
    /// One of them does not.
    Missing,
}

/// Whether a shard takes appends in its guard's generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// It does.
    Open,
    /// A reshard has fixed the generation's cut at the shard's last id.
    Sealed,
    /// The shard is not part of the generation: it is being prepared, or was removed.
    Closed,
}

/// A shard as Redis has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardView {
    /// The highest version that the guard was synced to.
    pub version: Version,
    /// The guard's generation.
    pub generation: Generation,
    /// The guard's gate.
    pub gate: Gate,
    /// That generation's cut, while it is sealed.
    pub cut: Option<EntryId>,
    /// Records in the shard.
    pub length: u64,
    /// Records that it was ever given.
    pub entries_added: u64,
    /// Its oldest record.
    pub first: Option<EntryId>,
    /// The highest id that it ever gave out.
    pub last: EntryId,
    /// The number of the last report of lost records that a client has left.
    pub loss_reports: u64,
    /// Held records that moves and redrives have brought to it.
    pub arrivals: u64,
    /// Whether it holds a packed batch.
    pub has_batches: bool,
    /// The named producers that its guard keeps.
    pub producers: u64,
    /// The groups that both the guard and the stream have, by name.
    pub groups: Vec<GroupView>,
    /// Set if `groups` has only those that were asked for.
    pub partial: Option<Partial>,
}

/// What a partial view says about the groups that it leaves out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partial {
    /// The first entry after the last id that the caller knew.
    pub first_new: Option<EntryId>,
    /// The groups that are gone.
    pub removed: Vec<GroupName>,
}

impl ShardView {
    /// Updates this view with a newer one.
    ///
    /// A group that a partial view leaves out is assumed not to have moved. If it has, its `next_unread` is
    /// too early and its lag too high, which errs on the safe side: nothing that waits for the group goes
    /// ahead too soon.
    pub fn merge_newer(&mut self, mut newer: Self) {
        let Some(Partial { first_new, removed }) = newer.partial.take() else { return *self = newer };
        let described = std::mem::replace(&mut newer.groups, std::mem::take(&mut self.groups));
        if (newer.entries_added, newer.length) != (self.entries_added, self.length) {
            let added = newer.entries_added.saturating_sub(self.entries_added);
            for group in &mut newer.groups {
                group.lag = group.lag.map(|lag| (lag + added).min(newer.length + group.held.records));
                let next = group.next_unread.or(first_new);
                group.next_unread = next.zip(newer.first).map(|(next, first)| next.max(first));
            }
        }
        for name in &removed {
            if let Ok(at) = newer.place_of(name) {
                newer.groups.remove(at);
            }
        }
        for group in described {
            match newer.place_of(&group.name) {
                Ok(at) => newer.groups[at] = group,
                Err(at) => newer.groups.insert(at, group),
            }
        }
        *self = Self { partial: self.partial.take(), ..newer };
    }

    /// The group of this name.
    pub fn group(&self, name: &GroupName) -> Option<&GroupView> {
        self.place_of(name).ok().map(|at| &self.groups[at])
    }

    fn place_of(&self, name: &GroupName) -> Result<usize, usize> {
        self.groups.binary_search_by(|group| group.name.cmp(name))
    }
}

/// One group on one shard, as Redis has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupView {
    /// The group.
    pub name: GroupName,
    /// Its incarnation.
    pub incarnation: Incarnation,
    /// The highest epoch that the guard has seen for any key.
    pub epoch: GrantEpoch,
    /// The group's last delivered id, or the lowest position of its slices.
    pub position: EntryId,
    /// The oldest entry in the shard that is pending or after the position.
    pub next_unread: Option<EntryId>,
    /// Entries that were delivered by `XREADGROUP` and not acknowledged.
    pub pending: u64,
    /// The Redis consumers that hold such entries at or before the position, by name, each with its oldest
    /// that was not trimmed. Of many consumers, only the first few are looked at.
    pub holders: Vec<(String, EntryId)>,
    /// Records that are pending, held, or after their slice's position. None if that is unknown.
    pub lag: Option<u64>,
    /// Its dead letters from this shard.
    pub dead_letters: u64,
    /// Ascending. Empty while the guard has one position for the whole shard, and no claim that is ordered by key.
    pub slices: Vec<SliceView>,
    /// Its held keys.
    pub held: HeldTotals,
    /// The records in its outboxes. None unless it has ever committed an output in this shard.
    pub outputs: Option<u64>,
}

impl GroupView {
    /// Whether it has committed outputs here that are not known to be in their streams.
    pub fn has_waiting_outputs(&self) -> bool {
        self.outputs.is_some_and(|outputs| outputs > 0)
    }
}

/// One slice, as Redis has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SliceView {
    /// Its keys.
    pub keys: KeyRange,
    /// The highest epoch that the guard has seen for them.
    pub epoch: GrantEpoch,
    /// Their committed position.
    pub position: EntryId,
}
