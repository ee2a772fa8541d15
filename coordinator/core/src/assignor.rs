//! Decides which member should hold which slice.
//!
//! While every slice is a whole shard, it is a sticky, balanced assignor: after a join or a leave, members' shard
//! counts differ by at most one, and as few shards have moved as that allows. That costs O(log n) for each shard that
//! moves. Slices that are parts of shards come from [`Assignor::assign`], and a join leaves them where they are.
//!
//! Once slices have moved for their load, the target is *weighted*: its counts are uneven on purpose. A join or a leave
//! then keeps their proportions, and moves only what the one member gets or had.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rsc_protocol::{MemberId, ShardIndex, Slice};
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::slices::{cover_shard, overlapping, remainders};

/// A group's target assignment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignor {
    /// Slices that cover every readable shard. One has no owner only while there is no member.
    owners: BTreeMap<Slice, Option<MemberId>>,
    /// Each member's slices in the order it got them. It gives up the newest first: in a burst of joins
    /// that one is often not granted yet, so nobody has to stop reading it.
    shares: BTreeMap<MemberId, Vec<Slice>>,
    by_load: BTreeSet<(usize, MemberId)>,
    /// Some shard is split, or the members' counts differ by more than one.
    #[serde(default)]
    is_uneven: bool,
    /// While it is weighted: the slices whose last move was for their load, with the nanoseconds that each took for a record before.
    #[serde(default)]
    earlier_paces: Option<BTreeMap<Slice, u64>>,
}

/// A slice that came, went, or has another target.
#[derive(Debug, Clone, PartialEq)]
pub struct Move {
    /// The slice.
    pub slice: Slice,
    /// Its target before.
    pub from: Option<MemberId>,
}

impl Assignor {
    /// Who should hold exactly `slice`.
    pub fn owner(&self, slice: Slice) -> Option<&MemberId> {
        self.owners.get(&slice)?.as_ref()
    }

    /// What `member` should hold.
    pub fn share(&self, member: &MemberId) -> &[Slice] {
        self.shares.get(member).map_or(&[], Vec::as_slice)
    }

    /// The slices to hand out, ascending, and who should hold each.
    pub fn slices(&self) -> impl ExactSizeIterator<Item = (Slice, Option<&MemberId>)> {
        self.owners.iter().map(|(slice, owner)| (*slice, owner.as_ref()))
    }

    /// Those of one shard.
    pub(crate) fn slices_of(&self, shard: ShardIndex) -> impl Iterator<Item = (Slice, Option<&MemberId>)> {
        self.owners.range(Slice::all_of(shard)).map(|(slice, owner)| (*slice, owner.as_ref()))
    }

    /// The shards to hand out, ascending.
    pub fn shards(&self) -> impl Iterator<Item = ShardIndex> + '_ {
        self.owners.keys().filter(|slice| slice.keys.first() == 0).map(|slice| slice.shard)
    }

    /// Whether `shard` is one of them.
    pub fn has(&self, shard: ShardIndex) -> bool {
        self.slices_of(shard).next().is_some()
    }

    /// Whether it is anything but one slice for each shard, evenly spread.
    pub(crate) fn is_uneven(&self) -> bool {
        self.is_uneven
    }

    pub(crate) fn is_split(&self) -> bool {
        self.is_uneven && self.owners.keys().any(|slice| !slice.is_whole())
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.earlier_paces.is_some()
    }

    pub(crate) fn earlier_pace(&self, slice: Slice) -> Option<u64> {
        self.earlier_paces.as_ref()?.get(&slice).copied()
    }

    /// Follows an [`assign`](Self::assign), with the slices that it moved for their load.
    pub(crate) fn weigh(&mut self, paces: BTreeMap<Slice, u64>) {
        if !paces.is_empty() {
            self.earlier_paces.get_or_insert_default().extend(paces);
        } else if !self.is_uneven {
            self.forget_weights();
        }
        if let Some(paces) = &mut self.earlier_paces {
            paces.retain(|slice, _| self.owners.contains_key(slice));
        }
    }

    /// The next join evens out the counts again.
    pub(crate) fn forget_weights(&mut self) {
        self.earlier_paces = None;
    }

    /// `count` turns for members, in proportion to how many slices each has. With `must_keep`, each gets fewer turns than that.
    fn turns(&self, count: usize, must_keep: bool) -> Vec<MemberId> {
        // D'Hondt's method, in fixed point.
        let claim = |slices: usize, turns: usize, member| {
            (((slices as u64) << 20) / (turns as u64 + 1), slices, turns, member)
        };
        let most = self.by_load.iter().rev().take(count);
        let mut claims = BinaryHeap::from_iter(most.map(|(slices, member)| claim(*slices, 0, member)));
        let mut members = Vec::new();
        while members.len() < count
            && let Some((_, slices, turns, member)) = claims.pop()
        {
            if !must_keep || turns + 1 < slices {
                members.push(member.clone());
                claims.push(claim(slices, turns + 1, member));
            }
        }
        members
    }

    /// Adds a member.
    pub fn join(&mut self, member: &MemberId) -> Vec<Move> {
        let mut moves = Vec::new();
        if self.shares.contains_key(member) {
            return moves;
        }
        self.shares.insert(member.clone(), Vec::new());
        self.by_load.insert((0, member.clone()));
        if self.shares.len() == 1 {
            for slice in Vec::from_iter(self.owners.keys().copied()) {
                self.place(slice, None, &mut moves);
            }
        } else if self.is_weighted() && !self.is_split() {
            for giver in self.turns((self.owners.len() / self.shares.len()).max(1), true) {
                let Some(slice) = self.edit(&giver, Vec::pop).flatten() else { continue };
                self.insert(slice, Some(member.clone()));
                moves.push(Move { slice, from: Some(giver) });
            }
            if moves.is_empty() {
                // It is a spare, on which each shard may be tried.
                self.earlier_paces = Some(BTreeMap::new());
            }
        }
        self.rebalance(&mut moves);
        moves
    }

    /// Removes members. Removing several at once moves no slice to one that is about to go.
    pub fn leave<'a>(&mut self, members: impl IntoIterator<Item = &'a MemberId>) -> Vec<Move> {
        let mut orphans = Vec::new();
        for member in members {
            if let Some(share) = self.shares.remove(member) {
                self.by_load.remove(&(share.len(), member.clone()));
                orphans.extend(share.into_iter().map(|slice| (slice, member)));
            }
        }
        let mut moves = Vec::new();
        let mut heirs =
            if self.is_weighted() { self.turns(orphans.len(), false) } else { Vec::new() }.into_iter();
        for (slice, from) in orphans {
            let fewest = self.by_load.first();
            let heir = if fewest.is_some_and(|(slices, _)| *slices > 0) { heirs.next() } else { None };
            self.insert(slice, heir.or_else(|| Some(fewest?.1.clone())));
            moves.push(Move { slice, from: Some(from.clone()) });
        }
        if self.shares.is_empty() {
            self.forget_weights();
            moves.extend(self.merge_all());
        }
        self.is_uneven = self.is_split() || self.spread() > 1;
        moves
    }

    /// Replaces the shards to hand out. The moves include each slice that came or went.
    pub fn set_shards(&mut self, shards: &BTreeSet<ShardIndex>) -> Vec<Move> {
        let dropped = self.owners.extract_if(.., |slice, _| !shards.contains(&slice.shard));
        let mut moves: Vec<_> = dropped.map(|(slice, from)| Move { slice, from }).collect();
        for member in moves.iter().filter_map(|gone| gone.from.as_ref()).collect::<BTreeSet<_>>() {
            self.edit(member, |share| share.retain(|slice| shards.contains(&slice.shard)));
        }
        for &shard in shards {
            if !self.has(shard) {
                self.place(Slice::whole(shard), None, &mut moves);
            }
        }
        if !moves.is_empty() {
            // Keys have changed shards.
            self.forget_weights();
        }
        self.rebalance(&mut moves);
        moves
    }

    /// Gives each range of keys to its member, in turn, as one slice. The slices that it overlaps keep the rest of
    /// their keys, so this splits, merges and moves.
    ///
    /// It passes over an unknown member or shard, and a split beyond the limits.
    pub(crate) fn assign(&mut self, slices: impl IntoIterator<Item = (Slice, MemberId)>) -> Vec<Move> {
        let mut moves = Vec::new();
        for (slice, to) in slices {
            let replaced = Vec::from_iter(overlapping(&self.owners, slice).map(|(old, _)| old));
            let added = 1 + replaced.iter().flat_map(|&old| remainders(old, slice.keys)).count();
            let growth = added.saturating_sub(replaced.len());
            let fits = self.slices_of(slice.shard).count() + growth <= limits::SLICES
                && (growth == 0 || self.owners.len() + growth <= limits::GROUP_SLICES);
            if fits && !replaced.is_empty() && self.shares.contains_key(&to) && self.owner(slice) != Some(&to)
            {
                self.carve(slice, Some(to), &mut moves);
            }
        }
        self.is_uneven = self.owners.keys().any(|slice| !slice.is_whole()) || self.spread() > 1;
        moves
    }

    /// Makes one slice of each shard, and spreads those evenly.
    pub(crate) fn merge_all(&mut self) -> Vec<Move> {
        let mut moves = Vec::new();
        if self.is_split() {
            self.forget_weights();
            let firsts = self.owners.iter().filter(|(it, _)| it.keys.first() == 0 && !it.is_whole());
            for (shard, to) in Vec::from_iter(firsts.map(|(first, to)| (first.shard, to.clone()))) {
                self.carve(Slice::whole(shard), to, &mut moves);
            }
            self.rebalance(&mut moves);
        }
        moves
    }

    fn carve(&mut self, slice: Slice, to: Option<MemberId>, moves: &mut Vec<Move>) {
        let replaced = self.owners.extract_if(Slice::all_of(slice.shard), |old, _| old.overlaps(slice));
        for (old, from) in Vec::from_iter(replaced) {
            if let Some(from) = &from {
                self.edit(from, |share| share.retain(|it| *it != old));
            }
            remainders(old, slice.keys).for_each(|rest| self.insert(rest, from.clone()));
            moves.push(Move { slice: old, from });
        }
        self.insert(slice, to);
        moves.push(Move { slice, from: None });
    }

    fn insert(&mut self, slice: Slice, to: Option<MemberId>) {
        if let Some(to) = &to {
            self.edit(to, |share| share.push(slice));
        }
        self.earlier_paces.iter_mut().for_each(|paces| _ = paces.remove(&slice));
        self.owners.insert(slice, to);
    }

    /// Gives `slice` to a member that has the fewest.
    fn place(&mut self, slice: Slice, from: Option<MemberId>, moves: &mut Vec<Move>) {
        self.insert(slice, self.by_load.first().map(|(_, member)| member.clone()));
        moves.push(Move { slice, from });
    }

    /// The most slices that a member has, less the fewest.
    fn spread(&self) -> usize {
        self.by_load.last().zip(self.by_load.first()).map_or(0, |(most, fewest)| most.0 - fewest.0)
    }

    /// Unless it is split or weighted, moves shards from the member with the most to the one with the fewest. A receiver
    /// ends at most one above the fewest, so it never has to give, and no shard moves twice.
    fn rebalance(&mut self, moves: &mut Vec<Move>) {
        self.is_uneven = self.is_split() || self.is_weighted() && self.spread() > 1;
        while let Some((_, giver)) = self.by_load.last().filter(|_| !self.is_uneven && self.spread() > 1) {
            let giver = giver.clone();
            let Some(slice) = self.edit(&giver, Vec::pop).flatten() else { return };
            self.place(slice, Some(giver), moves);
        }
    }

    fn edit<T>(&mut self, member: &MemberId, edit: impl FnOnce(&mut Vec<Slice>) -> T) -> Option<T> {
        let share = self.shares.get_mut(member)?;
        self.by_load.remove(&(share.len(), member.clone()));
        let result = edit(share);
        self.by_load.insert((share.len(), member.clone()));
        Some(result)
    }

    /// Whether its slices cover their shards, its indexes agree, and its members are exactly `members`.
    pub(crate) fn is_consistent<'a>(&self, members: impl Iterator<Item = &'a MemberId>) -> bool {
        let loads: BTreeSet<_> = self.shares.iter().map(|(id, share)| (share.len(), id.clone())).collect();
        let shared: usize = self.shares.values().map(Vec::len).sum();
        let slices = Vec::from_iter(self.owners.keys().copied());
        let is_covered =
            |shard: &[Slice]| shard.len() <= limits::SLICES && cover_shard(shard.iter().copied());
        loads == self.by_load
            && slices.chunk_by(|a, b| a.shard == b.shard).all(is_covered)
            && self.is_uneven == (self.spread() > 1 || slices.iter().any(|slice| !slice.is_whole()))
            && members.cloned().eq(self.shares.keys().cloned())
            && (self.shares.is_empty() || shared == self.owners.len())
            && self.shares.iter().all(|(id, share)| share.iter().all(|&slice| self.owner(slice) == Some(id)))
    }
}
