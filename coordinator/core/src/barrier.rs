//! What a group must finish in a shard before its next generation, besides reading to the cut.
//!
//! A key's next records may be in another shard. So whatever could still handle one of its earlier records, or store
//! their outputs, must either move with the key or end first.

use rsc_protocol::shard::{GroupView, ShardView};
use rsc_protocol::{GroupOrder, ShardIndex};

use crate::group::Group;
use crate::layout::Layout;
use crate::stream::Stream;

/// The barrier of one group.
#[derive(Clone, Copy)]
pub(crate) struct Barrier<'a> {
    group: &'a Group,
    layout: &'a Layout,
    /// It has committed an output in some shard.
    is_stage: bool,
}

/// Held records that cannot move to another shard.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Immovable {
    /// They have no key to route them by.
    Keyless,
    /// They were redriven to a group whose keys are never moved.
    Redriven,
    /// Their stage reads the shard as a whole, and so could commit outputs for them after the leader has looked. A guard
    /// refuses that only to grants that are ordered by key.
    OfStage,
}

impl<'a> Barrier<'a> {
    pub(crate) fn of<'v>(
        stream: &'a Stream,
        group: &'a Group,
        views: impl IntoIterator<Item = &'v ShardView>,
    ) -> Self {
        let is_stage =
            views.into_iter().any(|view| group.seen_in(view).is_some_and(|seen| seen.outputs.is_some()));
        Self { group, layout: &stream.layout, is_stage }
    }

    /// Whether it waits for anything in this shard.
    pub(crate) fn waits(self, index: ShardIndex, seen: &GroupView) -> bool {
        self.waits_for_outputs(index, seen) || self.immovable(index, seen).is_some()
    }

    pub(crate) fn waits_for_outputs(self, index: ShardIndex, seen: &GroupView) -> bool {
        seen.has_waiting_outputs() && self.can_read(index)
    }

    pub(crate) fn immovable(self, index: ShardIndex, seen: &GroupView) -> Option<Immovable> {
        let group = self.group;
        if !self.can_read(index) {
            return None;
        } else if group.must_finish(seen.held) {
            return Some(if group.may_have_slices() { Immovable::Keyless } else { Immovable::Redriven });
        }
        let is_whole = group.order() == GroupOrder::Shard || seen.slices.is_empty();
        let may_emit = self.is_stage && seen.held.keys > 0 && group.may_have_slices() && is_whole;
        may_emit.then_some(Immovable::OfStage)
    }

    /// A seek or a restore can take a group back to before a shard existed. Nobody is granted that shard until the group
    /// goes on, so waiting for it would never end.
    fn can_read(self, index: ShardIndex) -> bool {
        self.layout.existed_in(index, self.group.generation)
    }
}
