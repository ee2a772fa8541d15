//! The epoch that each key of a shard should have reached in the guard.

use std::collections::BTreeMap;

use rsc_protocol::shard::{GroupSpec, GroupView, Reset};
use rsc_protocol::{GrantEpoch, ShardIndex, Slice};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::changes::Tx;
use crate::layout::Layout;
use crate::slices::{cover_shard, overlapping, remainders};

/// The epoch of the last grant, fence or rewind of each range of keys. The ranges do not overlap.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Epochs(BTreeMap<Slice, GrantEpoch>);

impl Epochs {
    pub(super) fn set(&mut self, slice: Slice, epoch: GrantEpoch) {
        if let Some(same) = self.0.get_mut(&slice) {
            return *same = epoch;
        }
        let replaced = self.0.extract_if(Slice::all_of(slice.shard), |old, _| old.overlaps(slice));
        for (old, was) in Vec::from_iter(replaced) {
            self.0.extend(remainders(old, slice.keys).map(|rest| (rest, was)));
        }
        self.0.insert(slice, epoch);
    }
}

impl Group {
    /// The least epoch of any key.
    fn floor(&self) -> GrantEpoch {
        GrantEpoch(self.reset_at.max(self.fenced_at).0)
    }

    /// The highest epoch of any key of `slice`.
    pub(crate) fn epoch_in(&self, slice: Slice) -> GrantEpoch {
        overlapping(&self.epochs.0, slice).map(|(_, epoch)| *epoch).fold(self.floor(), Ord::max)
    }

    /// The same for a whole shard.
    pub(crate) fn epoch_of(&self, shard: ShardIndex) -> GrantEpoch {
        self.epoch_in(Slice::whole(shard))
    }

    /// Whether some keys of `shard` have had a grant or a fence that `seen` does not show.
    pub(crate) fn is_ahead_of(&self, shard: ShardIndex, seen: &GroupView) -> bool {
        seen.epoch < self.epoch_of(shard)
            || seen.slices.iter().any(|it| it.epoch < self.epoch_in(Slice { shard, keys: it.keys }))
    }

    /// Has the guard refuse every earlier grant of these keys, without waiting for a successor's claim.
    pub(super) fn fence(&mut self, slice: Slice, tx: &mut Tx) {
        self.epochs.set(slice, GrantEpoch(tx.version.0));
        tx.changes.shards.insert(slice.shard);
    }

    /// Raises the shards that a reshard has removed. Their tombstones keep their slices, and a later reshard may revive them.
    pub(super) fn raise_removed(&mut self, layout: &Layout, tx: &Tx) {
        let removed = self.epochs.0.iter_mut().filter(|(slice, _)| !layout.shards.contains_key(&slice.shard));
        removed.for_each(|(_, epoch)| *epoch = GrantEpoch(tx.version.0));
    }

    /// Raises every key of a group that has no grant. The guards learn it from a move, a claim or the audit.
    pub(super) fn raise_all(&mut self, tx: &mut Tx) {
        (self.fenced_at, self.version, self.epochs) = (tx.version, tx.version, Epochs::default());
        tx.changes.review = true;
    }

    pub(crate) fn spec(&self, shard: ShardIndex) -> GroupSpec {
        let reset = self.reset.map(|to| to.position().map_or(Reset::Latest, Reset::After));
        let parts = || overlapping(&self.epochs.0, Slice::whole(shard));
        let least = parts().map(|(_, epoch)| *epoch).min().filter(|_| cover_shard(parts().map(|(it, _)| it)));
        let epoch = least.unwrap_or_default().max(self.floor());
        GroupSpec {
            name: self.name.clone(),
            incarnation: self.incarnation,
            epoch,
            slices: parts().filter(|(_, it)| **it > epoch).map(|(slice, it)| (slice.keys, *it)).collect(),
            rewind: self.unguarded_owner(shard).is_some(),
            reset: reset.map(|reset| (self.reset_at, reset)),
        }
    }
}
