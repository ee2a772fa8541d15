//! The findings about a stream's groups: the generation that each has reached, and its slices and held keys.
//!
//! As for the stream, a view that is missing or stale can delay a finding, but never cause one.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::shard::GroupView;
use rsc_protocol::{EntryId, Generation, ShardIndex};

use super::stream::{StreamTracker, first_with_records};
use crate::barrier::Barrier;
use crate::command::Finding;
use crate::group::Group;
use crate::group::order::{HeldKeys, OrderPhase};
use crate::stream::Stream;

impl StreamTracker {
    fn seen(&self, group: &Group, index: ShardIndex) -> Option<&GroupView> {
        group.seen_in(self.view(index)?)
    }

    /// The generation of a group's first unread record in one shard, or the latest that it can be shown
    /// to have reached there.
    fn reached(&self, stream: &Stream, group: &Group, index: ShardIndex) -> Generation {
        let seen = self.view(index).and_then(|view| Some((view, group.seen_in(view)?.next_unread)));
        first_with_records(stream, index, seen)
    }

    /// Whether the group has outputs or held records that its next generation must wait for.
    fn holds_barrier(&self, stream: &Stream, group: &Group) -> bool {
        let barrier = Barrier::of(stream, group, self.shards.values().filter_map(|it| it.view.as_ref()));
        let waits = |index| self.seen(group, index).is_some_and(|seen| barrier.waits(index, seen));
        stream.layout.kept().any(|(index, _)| waits(index))
    }

    /// Whether a shard may have work that the group must finish before its next generation.
    pub(super) fn is_unfinished(&self, stream: &Stream, group: &Group, index: ShardIndex) -> bool {
        self.reached(stream, group, index) <= group.generation
            || self.seen(group, index).is_some_and(|seen| seen.held.keys > 0 || seen.has_waiting_outputs())
    }

    /// The latest generation in which the group has passed a record. After a restore, its own can be earlier.
    fn begun(&self, stream: &Stream, group: &Group) -> Generation {
        let generations = stream.layout.kept().filter_map(|(index, shard)| {
            let seen = self.seen(group, index)?;
            let furthest = seen.slices.iter().map(|slice| slice.position).fold(seen.position, Ord::max);
            (furthest > EntryId::ZERO)
                .then(|| shard.generation_of(furthest).unwrap_or(stream.layout.published()))
        });
        generations.fold(group.generation, Ord::max)
    }

    /// The generation that the group may enter, which is its own if it has not finished that.
    pub(super) fn next_generation(&self, stream: &Stream, group: &Group) -> Generation {
        let (from, layout) = (group.generation, &stream.layout);
        let reached = || layout.kept().map(|(index, _)| self.reached(stream, group, index));
        if from >= layout.published() || reached().any(|reached| reached <= from) {
            return from;
        }
        let to = reached().fold(layout.published(), Ord::min);
        match self.holds_barrier(stream, group) {
            true => to.min(self.begun(stream, group)),
            false => to,
        }
    }

    /// What takes the group to generation `to`, changes its extra shards, or ends the move of its held keys.
    pub(super) fn progress(&self, stream: &Stream, group: &Group, to: Generation) -> Option<Finding> {
        let layout = &stream.layout;
        let is_unknown = match group.held_keys {
            HeldKeys::InPlace => match group.repeats_since {
                Some(since) if !self.reads_earlier_generations(stream, group) => {
                    return Some(Finding::Repeated { group: group.name.clone(), since });
                }
                _ => false,
            },
            HeldKeys::Unknown if provisioned(stream).all(|index| self.seen(group, index).is_some()) => true,
            HeldKeys::Unknown => return None,
            HeldKeys::Moving => {
                let version = group.running_move()?;
                let is_done =
                    |index| self.shards.get(&index).is_some_and(|it| it.moves.is_done(&group.name, version));
                return provisioned(stream)
                    .all(is_done)
                    .then(|| Finding::Moved { group: group.name.clone(), version });
            }
        };
        let outside = layout.shards.range(ShardIndex(layout.count_of(to))..).map(|(index, _)| *index);
        let extra_shards: BTreeSet<_> =
            outside.filter(|&index| self.is_extra(stream, group, to, index)).collect();
        let (from, reset) = (group.generation, group.reset_at);
        (is_unknown || to != from || extra_shards != group.extra_shards).then(|| Finding::Read {
            group: group.name.clone(),
            reset,
            from,
            to,
            extra_shards,
        })
    }

    /// Whether some shard may have records from before the group's generation that it has yet to read.
    fn reads_earlier_generations(&self, stream: &Stream, group: &Group) -> bool {
        provisioned(stream).any(|index| {
            let cut = stream.layout.shards.get(&index).and_then(|shard| shard.cut_before(group.generation));
            let is_earlier = |unread| Some(unread) <= cut || group.extra_shards.contains(&index);
            self.seen(group, index).is_none_or(|seen| seen.next_unread.is_some_and(is_earlier))
        })
    }

    /// Whether a removed shard has records that the group must read in `generation`, keys that it holds there, or
    /// outputs that it must relay. Without a recent view, the answer stays as it was.
    fn is_extra(&self, stream: &Stream, group: &Group, generation: Generation, index: ShardIndex) -> bool {
        let recent = self
            .view(index)
            .filter(|view| view.generation >= stream.layout.published().min(generation.next()));
        let cut = stream.layout.shards.get(&index).and_then(|shard| shard.cut(generation));
        let was_extra = group.extra_shards.contains(&index);
        let holds_keys = |seen: &GroupView| {
            let move_away = group.may_have_slices()
                && (generation != group.generation || group.held_keys != HeldKeys::InPlace)
                && stream.layout.count_of(generation) > 0;
            let is_after_move = seen.epoch.0 >= group.fenced_at.0;
            seen.held.keys > 0 && !move_away && (is_after_move || was_extra || generation != group.generation)
        };
        stream.layout.can_be_extra(index, generation)
            && recent.and_then(|view| group.seen_in(view)).map_or(was_extra, |seen| {
                seen.next_unread.is_some_and(|unread| cut.is_none_or(|cut| unread <= cut))
                    || holds_keys(seen)
                    || seen.has_waiting_outputs()
            })
    }

    /// Finds the groups whose slices are gone, and those that have slices and should not.
    pub(super) fn review_slices(&self, stream: &Stream) -> Option<Finding> {
        let mut found = BTreeMap::new();
        let is_clear = |seen: &GroupView| seen.slices.is_empty() && seen.held.keys == 0;
        for group in stream.ready_groups() {
            let mut views = provisioned(stream).map(|index| (index, self.seen(group, index)));
            let has_slices = match group.phase {
                OrderPhase::Shard | OrderPhase::Key => None,
                OrderPhase::Restored
                    if views.clone().any(|(_, seen)| seen.is_some_and(|it| !is_clear(it))) =>
                {
                    Some(true)
                }
                OrderPhase::Restored => views.all(|(_, seen)| seen.is_some()).then_some(false),
                // A guard that has reached the group's epochs refuses every grant that was ordered by key.
                OrderPhase::Draining => {
                    let is_drained = |(index, seen): (_, Option<_>)| {
                        seen.is_some_and(|seen| is_clear(seen) && !group.is_ahead_of(index, seen))
                    };
                    (group.may_finish_draining() && views.all(is_drained)).then_some(false)
                }
            };
            found.extend(has_slices.map(|has_slices| (group.name.clone(), (group.phase_id(), has_slices))));
        }
        for view in self.shards.values().filter(|it| it.shows_slices).filter_map(|it| it.view.as_ref()) {
            let sliced = view.groups.iter().filter(|seen| !seen.slices.is_empty());
            for group in sliced.filter_map(|seen| stream.groups.get(&seen.name)) {
                if group.phase == OrderPhase::Shard
                    && view.version >= group.phase_id()
                    && group.seen_in(view).is_some()
                {
                    found.insert(group.name.clone(), (group.phase_id(), true));
                }
            }
        }
        (!found.is_empty()).then_some(Finding::Slices(found))
    }
}

/// The shards that a group can have slices or held keys in.
fn provisioned(stream: &Stream) -> impl Iterator<Item = ShardIndex> + Clone {
    let shards = stream.layout.shards.iter();
    shards.filter(|(_, shard)| !shard.fresh && shard.retiring.is_none()).map(|(index, _)| *index)
}
