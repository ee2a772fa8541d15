//! Which of a shard's groups a step names, so that idle groups cost Redis nothing.
//!
//! A step leaves groups out only when the leader has a view that it can build on. After anything unexpected, the
//! next step names them all.

use std::collections::BTreeSet;

use rsc_protocol::shard::{Delta, GroupSpec, GroupView, Inspect, Selection, ShardRef, ShardView};
use rsc_protocol::{EntryId, GroupName, GroupOrder, ShardIndex, Version};

use crate::group::Group;
use crate::group::order::Readers;
use crate::limits;
use crate::stream::Stream;

#[derive(Debug, Default)]
pub(super) struct GroupFilter {
    /// How many groups the last sync left on the shard, unless it found the shard changed unexpectedly.
    pub(super) synced_groups: Option<usize>,
    /// The next inspection names every group.
    pub(super) wants_all: bool,
    /// The shard's last id at the last inspection.
    pub(super) announced: EntryId,
    /// The groups that had an owner here when they were last described, and so may have moved.
    owned: BTreeSet<GroupName>,
}

impl GroupFilter {
    /// The view that a partial step can build on, if there is one and there are enough groups to be worth it.
    fn base<'a>(&self, stream: &Stream, view: Option<&'a ShardView>) -> Option<&'a ShardView> {
        view.filter(|view| {
            stream.groups.len() > limits::FEW_GROUPS && Some(view.groups.len()) == self.synced_groups
        })
    }

    fn note_owners(&mut self, stream: &Stream, index: ShardIndex) -> BTreeSet<GroupName> {
        let owned = stream.groups.values().filter(|group| group.is_granted(index));
        std::mem::replace(&mut self.owned, owned.map(|group| group.name.clone()).collect())
    }

    /// The groups that have changed since the shard was `synced`, or none if the sync needs them all.
    pub(super) fn sync(
        &mut self,
        stream: &Stream,
        index: ShardIndex,
        (synced, view): (Version, Option<&ShardView>),
    ) -> Option<(Vec<GroupSpec>, Delta)> {
        let Some(view) = self.base(stream, view) else {
            self.note_owners(stream, index);
            return None;
        };
        let fences = stream.layout.shards.get(&index)?.spec_version > synced;
        let seals = stream.reshard.as_ref().is_some_and(|reshard| reshard.sealing);
        // Until the guard is in a later generation, a held key can still add outputs.
        let opens = view.generation < stream.layout.published();
        // A create is a reset too. A redrive moves nothing that a partial view shows, and the barrier must know of it.
        let changed = |group: &&Group| {
            group.reset_at > synced
                || (fences && is_behind(group, index, view))
                || (seals && (group.may_have_slices() || group.readers() == Readers::Modern))
                || (opens && group.may_have_slices())
        };
        let changed = Vec::from_iter(stream.groups.values().filter(changed));
        let owned = changed.iter().filter(|group| group.is_granted(index));
        self.owned.extend(owned.map(|group| group.name.clone()));

        let created = changed.iter().filter(|group| view.group(&group.name).is_none()).count();
        let mut removed = Vec::new();
        if view.groups.len() + created != stream.groups.len() {
            let names = view.groups.iter().map(|group| &group.name);
            removed.extend(names.filter(|name| !stream.groups.contains_key(*name)).cloned());
        }
        let groups = changed.into_iter().map(|group| group.spec(index)).collect();
        Some((groups, Delta { base: synced, after: view.last, removed }))
    }

    /// Asks for the groups that may have moved since `view`.
    pub(super) fn inspect(
        &mut self,
        stream: &Stream,
        (index, shard): (ShardIndex, ShardRef),
        view: Option<&ShardView>,
    ) -> Inspect {
        let was_owned = self.note_owners(stream, index);
        let wants_all = std::mem::take(&mut self.wants_all);
        let only = self.base(stream, view).filter(|_| !wants_all).map(|view| {
            let mut only = Selection { after: view.last, ..Selection::default() };
            for group in stream.groups.values() {
                // Slices that are being drained can meet with no record left to read.
                let is_settled = |it: &GroupView| it.slices.is_empty() || group.order() == GroupOrder::Key;
                let has_read_all = || {
                    group
                        .seen_in(view)
                        .is_some_and(|it| it.lag == Some(0) && it.pending == 0 && is_settled(it))
                };
                let may_read = self.owned.contains(&group.name) || was_owned.contains(&group.name);
                // A relay needs no grant, and moves no position.
                let relays = group.seen_in(view).is_some_and(GroupView::has_waiting_outputs);
                if is_behind(group, index, view) || relays || (may_read && !has_read_all()) {
                    only.groups.push(group.name.clone());
                } else if may_read {
                    only.if_grown.push(group.name.clone());
                }
            }
            only
        });
        Inspect { shard, announced: Some(self.announced), only }
    }
}

/// Whether the group has had a grant or a fence that the view does not show.
fn is_behind(group: &Group, index: ShardIndex, view: &ShardView) -> bool {
    group.seen_in(view).is_none_or(|seen| group.is_ahead_of(index, seen))
}
