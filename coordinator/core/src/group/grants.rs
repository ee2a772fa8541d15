//! Moves a group's grants toward its target.
//!
//! No two grants overlap. A key is granted again only after its last grant was released or fenced, and always with a
//! higher epoch. Nothing is granted while a guarded grant of an earlier generation lasts, or while held keys move.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{GrantEpoch, MemberId, ShardIndex, Slice, Version};

use super::order::{HeldKeys, OrderPhase};
use super::{End, Grant, Group};
use crate::assignor::Move;
use crate::changes::Tx;
use crate::slices::overlapping;

impl Group {
    /// A shard's grants, ascending.
    pub(crate) fn grants_of(&self, shard: ShardIndex) -> impl Iterator<Item = (Slice, &Grant)> {
        self.grants.range(Slice::all_of(shard)).map(|(slice, grant)| (*slice, grant))
    }

    /// Whether any of a shard's keys are granted.
    pub(crate) fn is_granted(&self, shard: ShardIndex) -> bool {
        self.grants_of(shard).next().is_some()
    }

    /// Whether `slice` has a grant that its holder may not use until the leader has prepared the shard.
    pub(crate) fn is_unconfirmed(&self, slice: &Slice) -> bool {
        self.grants.get(slice).is_some_and(|grant| !grant.confirmed)
    }

    /// Whether a sync of `shard` at version `synced` confirms a grant.
    pub(crate) fn awaits(&self, shard: ShardIndex, synced: Version) -> bool {
        self.grants
            .get(&Slice::whole(shard))
            .is_some_and(|grant| !grant.confirmed && grant.epoch.0 <= synced.0)
    }

    pub(crate) fn confirm_grant(&mut self, shard: ShardIndex, synced: Version, tx: &mut Tx) {
        if self.awaits(shard, synced)
            && let Some(grant) = self.grants.get_mut(&Slice::whole(shard))
        {
            grant.confirmed = true;
            let holder = grant.holder.clone();
            self.touch(&holder, tx);
        }
    }

    pub(crate) fn unguarded_owner(&self, shard: ShardIndex) -> Option<&MemberId> {
        let grant = self.grants.get(&Slice::whole(shard))?;
        grant.generation.is_none().then_some(&grant.holder)
    }

    pub(crate) fn may_rewind(&self, shard: ShardIndex, epoch: GrantEpoch) -> bool {
        self.unguarded_owner(shard).is_some() && self.epoch_of(shard) == epoch
    }

    /// Raises the shard's epoch from `epoch`, so that the next sync redelivers its pending entries. The grant stays
    /// as it is: its unguarded holder never presents it to the guard, and reads on undisturbed.
    pub(crate) fn rewind(&mut self, shard: ShardIndex, epoch: GrantEpoch, tx: &mut Tx) {
        if self.may_rewind(shard, epoch) {
            self.fence(Slice::whole(shard), tx);
        }
    }

    pub(crate) fn is_outdated(&self, grant: &Grant) -> bool {
        grant.generation.is_some_and(|generation| generation != self.generation)
    }

    pub(crate) fn may_grant(&self) -> bool {
        !self.paused && self.reset.is_none() && self.outdated == 0 && self.held_keys == HeldKeys::InPlace
    }

    /// Whether `grant` must be given up.
    pub(crate) fn is_unwanted(&self, slice: Slice, grant: &Grant) -> bool {
        self.paused
            || self.is_outdated(grant)
            || self.held_keys != HeldKeys::InPlace
            || grant.by_key != (self.phase == OrderPhase::Key)
            || self.target.owner(slice) != Some(&grant.holder)
    }

    /// Whether no grant has a key of `slice`.
    pub(crate) fn is_free(&self, slice: Slice) -> bool {
        overlapping(&self.grants, slice).next().is_none()
    }

    /// Applies a plan of the leader's. Only a group ordered by key takes parts of shards.
    pub(crate) fn assign(
        &mut self,
        mut slices: Vec<(Slice, MemberId)>,
        paces: BTreeMap<Slice, u64>,
        tx: &mut Tx,
    ) {
        slices.retain(|(slice, _)| slice.is_whole() || self.may_split());
        let moves = self.target.assign(slices);
        if !moves.is_empty() {
            self.epoch += 1;
            self.balance_moves += paces.len() as u64;
            self.target.weigh(paces);
        }
        for shard in BTreeSet::from_iter(moves.iter().map(|moved| moved.slice.shard)) {
            self.reconcile(shard, tx);
        }
        self.announce(&moves, tx);
    }

    /// Notifies the old and the new target of each move, since their pending shards change.
    pub(super) fn announce(&mut self, moves: &[Move], tx: &mut Tx) {
        for Move { slice, from } in moves {
            for member in from.iter().chain(self.target.owner(*slice).cloned().as_ref()) {
                self.touch(member, tx);
            }
        }
    }

    pub(super) fn reconcile_all(&mut self, tx: &mut Tx) {
        let granted = self.grants.keys().map(|slice| slice.shard);
        for shard in BTreeSet::from_iter(self.target.shards().chain(granted)) {
            self.reconcile(shard, tx);
        }
    }

    /// Takes one shard's slices one step toward their target.
    pub(super) fn reconcile(&mut self, shard: ShardIndex, tx: &mut Tx) {
        let unwanted = self.grants_of(shard).filter(|(slice, grant)| self.is_unwanted(*slice, grant));
        for slice in Vec::from_iter(unwanted.map(|(slice, _)| slice)) {
            self.revoke(slice, tx);
        }
        let free = self.target.slices_of(shard).filter(|(slice, _)| self.may_grant() && self.is_free(*slice));
        for (slice, holder) in Vec::from_iter(free.filter_map(|(slice, to)| Some((slice, to?.clone())))) {
            self.grant(slice, holder, tx);
        }
    }

    /// Asks a slice's holder to give it up. That is never taken back: the holder may have acted on it already.
    pub(super) fn revoke(&mut self, slice: Slice, tx: &mut Tx) {
        if let Some(holder) = self.grants.get(&slice).map(|grant| grant.holder.clone())
            && let Some(member) = self.members.get_mut(&holder)
            && !member.revoking.contains_key(&slice)
        {
            member.revoking.insert(slice, tx.version);
            self.touch(&holder, tx);
        }
    }

    fn grant(&mut self, slice: Slice, holder: MemberId, tx: &mut Tx) {
        let Some(member) = self.members.get_mut(&holder) else { return };
        let guarded = member.process.guarded();
        member.held.insert(slice);
        self.touch(&holder, tx);
        let epoch = GrantEpoch(tx.version.0);
        let (generation, by_key) = (guarded.then_some(self.generation), self.phase == OrderPhase::Key);
        self.grants.insert(slice, Grant { holder, epoch, generation, confirmed: guarded, by_key });
        self.epochs.set(slice, epoch);
        if !guarded {
            tx.changes.shards.insert(slice.shard);
        }
    }

    /// Ends these grants, and grants whatever that frees.
    pub(super) fn reassign(&mut self, slices: &[Slice], end: End, tx: &mut Tx) {
        let was_blocked = !self.may_grant();
        for &slice in slices {
            self.end_grant(slice, end, tx);
        }
        if was_blocked && self.may_grant() {
            return self.reconcile_all(tx);
        }
        for slice in slices {
            self.reconcile(slice.shard, tx);
        }
    }

    pub(super) fn end_grant(&mut self, slice: Slice, end: End, tx: &mut Tx) {
        let Some(grant) = self.grants.remove(&slice) else { return };
        if self.is_outdated(&grant) {
            self.outdated = self.outdated.saturating_sub(1);
        }
        if let Some(member) = self.members.get_mut(&grant.holder) {
            member.held.remove(&slice);
            member.revoking.remove(&slice);
        }
        self.touch(&grant.holder, tx);
        if grant.by_key && self.phase == OrderPhase::Draining && !self.is_granted(slice.shard) {
            // This merges the guard's slices, and stops any late claim from making them again.
            self.fence(Slice::whole(slice.shard), tx);
        } else if end == End::Fenced {
            self.fence(slice, tx);
        }
        self.order_move(tx);
    }

    /// Notes that a member's reply changed. Its epoch catches up with the group's only here, so a join
    /// writes nothing for the members whose assignment stays.
    pub(super) fn touch(&mut self, id: &MemberId, tx: &mut Tx) {
        self.version = tx.version;
        tx.changes.members.insert((self.name.clone(), id.clone()));
        if let Some(member) = self.members.get_mut(id) {
            member.changed = tx.version;
            if member.revoking.is_empty() {
                member.epoch = self.epoch;
            }
        }
    }
}
