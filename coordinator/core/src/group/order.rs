//! A group's order, the members that can keep it, and the moves of its held keys.
//!
//! A member that does not know slices and held keys would deliver a held key's later records first. So a group has no
//! such *old* member while a shard may have slices.
//!
//! A held key is in the shard that routes it in the group's generation. So between two generations there is a time
//! with no grant, in which the leader moves the keys.

use rsc_protocol::shard::HeldTotals;
use rsc_protocol::{GroupOrder, MemberId, Slice, Version};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::changes::{Event, FenceCause, Tx};
use crate::layout::Layout;
use crate::limits;
use crate::rejection::{Rejection, name_some};

/// A group's order, and whether its shards may have slices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum OrderPhase {
    /// It is ordered by shard. What it holds are redriven records.
    #[default]
    Shard,
    Key,
    /// It is ordered by shard again, and waits for its slices to meet and its held keys to be done.
    Draining,
    /// It was ordered by shard in a backup, and its shards have not been seen since the restore.
    Restored,
}

/// Whether a group's held keys are where its generation routes them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum HeldKeys {
    #[default]
    InPlace,
    /// Only Redis knows which generation the group has reached, as after a restore. They are moved once the leader has
    /// seen it: a move that was cut short must go on in the same direction, or it would mix up a key's records.
    Unknown,
    /// They are moved as soon as the group has no grant. It stays in its generation until then.
    Moving,
}

/// The least capable of a group's members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Readers {
    /// It has never had a member.
    Nobody,
    /// All know slices and held keys.
    Modern,
    /// Some do not, or an earlier format did not record it.
    #[default]
    Old,
    /// Some read Redis themselves.
    Unguarded,
}

impl Group {
    pub(crate) fn order(&self) -> GroupOrder {
        if self.phase == OrderPhase::Key { GroupOrder::Key } else { GroupOrder::Shard }
    }

    pub(crate) fn may_have_slices(&self) -> bool {
        matches!(self.phase, OrderPhase::Key | OrderPhase::Draining)
    }

    /// Whether its target may have parts of shards. Each generation and each seek begins with whole ones.
    pub(crate) fn may_split(&self) -> bool {
        self.phase == OrderPhase::Key && self.held_keys == HeldKeys::InPlace && self.reset.is_none()
    }

    /// Its members, or its last ones if it has none.
    pub(crate) fn readers(&self) -> Readers {
        match self.members.len() {
            0 => self.last_readers,
            _ if self.unguarded > 0 => Readers::Unguarded,
            all if all > self.modern => Readers::Old,
            _ => Readers::Modern,
        }
    }

    /// Whether what it holds in a shard must be handled before the next generation, since it will not move there. Old
    /// members never look at held keys, so their group cannot wait for those.
    pub(crate) fn must_finish(&self, held: HeldTotals) -> bool {
        if self.may_have_slices() {
            held.has_keyless
        } else {
            held.keys > 0 && self.readers() == Readers::Modern
        }
    }

    fn old_members(&self) -> impl Iterator<Item = &MemberId> {
        self.members.iter().filter(|(_, member)| !member.process.key_order).map(|(id, _)| id)
    }

    /// Identifies its phase in a [`Finding::Slices`](crate::Finding::Slices), also among groups of its name.
    pub(crate) fn phase_id(&self) -> Version {
        self.phase_since.max(Version(self.incarnation.0))
    }

    pub(crate) fn enter_phase(&mut self, phase: OrderPhase, tx: &mut Tx) {
        (self.phase, self.phase_since, self.version) = (phase, tx.version, tx.version);
        tx.changes.review = true;
    }

    /// Changes the order, which revokes every grant.
    pub(crate) fn set_order(
        &mut self,
        order: GroupOrder,
        layout: &Layout,
        tx: &mut Tx,
    ) -> Result<(), Rejection> {
        let old = self.members.len().saturating_sub(self.modern);
        match order {
            _ if order == self.order() => return Ok(()),
            GroupOrder::Key if old > 0 => {
                let names =
                    name_some(self.old_members().map(|id| format!("{id:?}")), old, limits::NAMED_MEMBERS);
                return Err(Rejection::HasOldMembers(tx.changes.stream.clone(), self.name.clone(), names));
            }
            GroupOrder::Key => {
                // Old members may have taken it through a reshard that left redriven records behind.
                if self.phase == OrderPhase::Restored
                    || self.phase == OrderPhase::Shard && self.generation.0 > 1
                {
                    self.held_keys = HeldKeys::Unknown;
                }
                self.enter_phase(OrderPhase::Key, tx);
            }
            GroupOrder::Shard => {
                self.enter_phase(OrderPhase::Draining, tx);
                // The others are fenced when their last grant ends.
                for shard in Vec::from_iter(layout.shards.keys().filter(|it| !self.is_granted(**it))) {
                    self.fence(Slice::whole(*shard), tx);
                }
                self.raise_removed(layout, tx);
                self.order_move(tx);
            }
        }
        self.epoch += 1;
        self.retarget(layout, tx);
        Ok(())
    }

    /// Applies one group's part of a [`Finding::Slices`](crate::Finding::Slices).
    pub(crate) fn note_slices(&mut self, (phase_id, found): (Version, bool), layout: &Layout, tx: &mut Tx) {
        match (self.phase, found) {
            _ if phase_id != self.phase_id() => {}
            (OrderPhase::Restored, false) => {
                // Every guard has been synced since this phase began, so the next one keeps its id.
                self.phase = OrderPhase::Shard;
                tx.changes.review = true;
            }
            (OrderPhase::Draining, false) if self.may_finish_draining() => {
                self.enter_phase(OrderPhase::Shard, tx);
                tx.changes.all_shards = true;
            }
            (OrderPhase::Shard | OrderPhase::Restored, true) => {
                self.enter_phase(OrderPhase::Draining, tx);
                self.held_keys = HeldKeys::Unknown;
                tx.changes.events.push(Event::SlicesFound { group: self.name.clone() });
                self.fence_members(&Vec::from_iter(self.old_members().cloned()), FenceCause::Slices, tx);
                self.retarget(layout, tx);
            }
            _ => {}
        }
    }

    /// Whether nothing can make a slice or bring a held key to a shard any more.
    pub(crate) fn may_finish_draining(&self) -> bool {
        self.held_keys == HeldKeys::InPlace && self.grants.values().all(|grant| !grant.by_key)
    }

    /// The version that its held keys are being moved under, if that has begun.
    pub(crate) fn running_move(&self) -> Option<Version> {
        (self.held_keys == HeldKeys::Moving && self.grants.is_empty()).then_some(self.fenced_at)
    }

    /// Begins a move that waited for the last grant, or begins it again above an epoch that was raised meanwhile.
    pub(super) fn order_move(&mut self, tx: &mut Tx) {
        if self.running_move().is_some() {
            self.raise_all(tx);
        }
    }

    /// Ends the move under `version`. The epochs rise once more, so that a view that shows them is from after it.
    pub(crate) fn finish_move(&mut self, version: Version, layout: &Layout, tx: &mut Tx) {
        if self.running_move() == Some(version) {
            self.held_keys = HeldKeys::InPlace;
            self.raise_all(tx);
            self.retarget(layout, tx);
        }
    }
}
