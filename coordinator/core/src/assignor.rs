//! Decides which member should hold which shard.
//!
//! It is a sticky, balanced assignor: after every change, members' shard counts differ by at most one, and as few
//! shards have moved as that allows. A join or a leave costs O(log n) for each shard that moves.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::{MemberId, ShardIndex};
use serde::{Deserialize, Serialize};

/// A group's target assignment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignor {
    /// Every readable shard. It has no owner only while there is no member.
    owners: BTreeMap<ShardIndex, Option<MemberId>>,
    /// Each member's shards in the order it got them. It gives up the newest first: in a burst of joins
    /// that one is often not granted yet, so nobody has to stop reading it.
    shares: BTreeMap<MemberId, Vec<ShardIndex>>,
    by_load: BTreeSet<(usize, MemberId)>,
}

/// A shard whose target changed.
#[derive(Debug, Clone, PartialEq)]
pub struct Move {
    /// The shard.
    pub shard: ShardIndex,
    /// Its target before.
    pub from: Option<MemberId>,
}

impl Assignor {
    /// Who should hold `shard`.
    pub fn owner(&self, shard: ShardIndex) -> Option<&MemberId> {
        self.owners.get(&shard)?.as_ref()
    }

    /// What `member` should hold.
    pub fn share(&self, member: &MemberId) -> &[ShardIndex] {
        self.shares.get(member).map_or(&[], Vec::as_slice)
    }

    /// The shards to hand out, ascending.
    pub fn shards(&self) -> impl Iterator<Item = ShardIndex> + '_ {
        self.owners.keys().copied()
    }

    /// Whether `shard` is one of them.
    pub fn has(&self, shard: ShardIndex) -> bool {
        self.owners.contains_key(&shard)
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
            for shard in self.shards().collect::<Vec<_>>() {
                self.place(shard, None, &mut moves);
            }
        }
        self.rebalance(&mut moves);
        moves
    }

    /// Removes members. Removing several at once moves no shard to one that is about to go.
    pub fn leave<'a>(&mut self, members: impl IntoIterator<Item = &'a MemberId>) -> Vec<Move> {
        let mut orphans = Vec::new();
        for member in members {
            if let Some(share) = self.shares.remove(member) {
                self.by_load.remove(&(share.len(), member.clone()));
                orphans.extend(share.into_iter().map(|shard| (shard, member)));
            }
        }
        let mut moves = Vec::new();
        for (shard, from) in orphans {
            self.place(shard, Some(from.clone()), &mut moves);
        }
        moves
    }

    /// Replaces the shards to hand out. The moves include each shard that came or went.
    pub fn set_shards(&mut self, shards: &BTreeSet<ShardIndex>) -> Vec<Move> {
        let dropped = self.owners.extract_if(.., |shard, _| !shards.contains(shard));
        let mut moves: Vec<_> = dropped.map(|(shard, from)| Move { shard, from }).collect();
        for member in moves.iter().filter_map(|gone| gone.from.as_ref()).collect::<BTreeSet<_>>() {
            self.edit(member, |share| share.retain(|shard| shards.contains(shard)));
        }
        for &shard in shards {
            if !self.has(shard) {
                self.place(shard, None, &mut moves);
            }
        }
        self.rebalance(&mut moves);
        moves
    }

    /// Gives `shard` to a member that has the fewest.
    fn place(&mut self, shard: ShardIndex, from: Option<MemberId>, moves: &mut Vec<Move>) {
        let to = self.by_load.first().map(|(_, member)| member.clone());
        if let Some(to) = &to {
            self.edit(to, |share| share.push(shard));
        }
        self.owners.insert(shard, to);
        moves.push(Move { shard, from });
    }

    /// Moves shards from the member with the most to the one with the fewest. A receiver ends at most one above
    /// the fewest, so it never has to give, and no shard moves twice.
    fn rebalance(&mut self, moves: &mut Vec<Move>) {
        while let (Some((fewest, _)), Some((most, giver))) = (self.by_load.first(), self.by_load.last())
            && most - fewest > 1
        {
            let giver = giver.clone();
            let Some(shard) = self.edit(&giver, Vec::pop).flatten() else { return };
            self.place(shard, Some(giver), moves);
        }
    }

    fn edit<T>(&mut self, member: &MemberId, edit: impl FnOnce(&mut Vec<ShardIndex>) -> T) -> Option<T> {
        let share = self.shares.get_mut(member)?;
        self.by_load.remove(&(share.len(), member.clone()));
        let result = edit(share);
        self.by_load.insert((share.len(), member.clone()));
        Some(result)
    }

    /// Whether it is balanced, its indexes agree, and its members are exactly `members`.
    pub(crate) fn is_consistent<'a>(&self, members: impl Iterator<Item = &'a MemberId>) -> bool {
        let loads: BTreeSet<_> = self.shares.iter().map(|(id, share)| (share.len(), id.clone())).collect();
        let spread = loads.last().zip(loads.first()).map_or(0, |(most, fewest)| most.0 - fewest.0);
        let shared: usize = self.shares.values().map(Vec::len).sum();
        loads == self.by_load
            && spread <= 1
            && members.cloned().eq(self.shares.keys().cloned())
            && (self.shares.is_empty() || shared == self.owners.len())
            && self.shares.iter().all(|(id, share)| share.iter().all(|&shard| self.owner(shard) == Some(id)))
    }
}
