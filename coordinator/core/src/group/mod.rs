//! A consumer group: its members, its target, and the grants that move toward that target.
//!
//! A shard has at most one grant. It is granted anew only after that grant was released or fenced, and
//! always with a higher epoch. No shard is granted while a guarded grant of an earlier generation lasts.

mod membership;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rsc_protocol::shard::{GroupSpec, GroupView, Reset, ShardView};
use rsc_protocol::{
    Generation, GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex, StartFrom, Version,
};
use serde::{Deserialize, Serialize};

pub(crate) use membership::Verdict;

use crate::beat::{Kind, Process};
use crate::changes::Tx;
use crate::state::Layout;
use crate::{Assignor, Move, NewGroup, SeekTo, tuning};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) name: GroupName,
    pub(crate) incarnation: Incarnation,
    /// False until Redis has it. Clients do not see it before.
    pub(crate) live: bool,
    pub(crate) version: Version,
    /// Rises with the members and the readable shards. The target is always computed for it at once.
    pub(crate) epoch: u64,
    pub(crate) lease_ms: u64,
    pub(crate) rebalance_timeout_ms: u64,
    pub(crate) paused: bool,
    /// The version of its creation or its last seek.
    pub(crate) reset_at: Version,
    /// That move of its position, until Redis has confirmed it.
    pub(crate) reset: Option<SeekTo>,
    pub(crate) generation: Generation,
    /// Shards that are not part of its generation and have records for it all the same.
    pub(crate) stragglers: BTreeSet<ShardIndex>,
    pub(crate) members: BTreeMap<MemberId, Member>,
    /// How many of them are unguarded.
    pub(crate) unguarded: usize,
    /// The instance ids of processes that were removed or superseded, oldest first.
    former: VecDeque<(MemberId, String)>,
    pub(crate) target: Assignor,
    pub(crate) grants: BTreeMap<ShardIndex, Grant>,
    /// How many of them are of an earlier generation.
    pub(crate) outdated: usize,
    /// Each shard's last grant, fence or rewind.
    epochs: BTreeMap<ShardIndex, GrantEpoch>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) process: Process,
    pub(crate) name: Option<String>,
    /// The version at which this process took the id.
    pub(crate) joined: Version,
    /// The version at which its reply last changed.
    pub(crate) changed: Version,
    pub(crate) epoch: u64,
    /// The shards that it has a grant of.
    pub(crate) held: BTreeSet<ShardIndex>,
    /// Those that it must give up, each with the version that said so.
    pub(crate) revoking: BTreeMap<ShardIndex, Version>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) holder: MemberId,
    pub(crate) epoch: GrantEpoch,
    /// None for an unguarded holder, which stops at no cut.
    pub(crate) generation: Option<Generation>,
    /// An unguarded holder never claims, so it may read only once the leader has prepared the shard.
    pub(crate) confirmed: bool,
}

/// How a grant ends.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// Its holder has stopped.
    Released,
    /// Its holder may still be reading, so the guard is raised without waiting for a successor.
    Fenced,
}

impl Group {
    pub(crate) fn new(name: GroupName, new: NewGroup, layout: &Layout, tx: &mut Tx) -> Self {
        let mut group = Self {
            name,
            incarnation: Incarnation(tx.version.0),
            live: false,
            version: tx.version,
            epoch: 0,
            lease_ms: new.lease_ms,
            rebalance_timeout_ms: new.rebalance_timeout_ms,
            paused: false,
            reset_at: tx.version,
            reset: None,
            generation: layout.published(),
            stragglers: BTreeSet::new(),
            members: BTreeMap::new(),
            unguarded: 0,
            former: VecDeque::new(),
            target: Assignor::default(),
            grants: BTreeMap::new(),
            outdated: 0,
            epochs: BTreeMap::new(),
        };
        let start = match new.start_from {
            StartFrom::Latest => SeekTo::Latest,
            StartFrom::Earliest => SeekTo::Earliest,
        };
        group.seek(start, layout, tx);
        group
    }

    pub(crate) fn lease_ms_of(&self, kind: Kind) -> u64 {
        match kind {
            Kind::V1 => self.lease_ms.max(tuning::V1_LEASE_MS),
            Kind::Unguarded | Kind::Guarded => self.lease_ms,
        }
    }

    /// A version 1 member hears of a revocation with one heartbeat and answers with the next. Under a shorter
    /// deadline, two of them would have each other removed in turn for ever.
    pub(crate) fn rebalance_timeout_ms_of(&self, kind: Kind) -> u64 {
        match kind {
            Kind::V1 => self.rebalance_timeout_ms.max(tuning::V1_LEASE_MS),
            Kind::Unguarded | Kind::Guarded => self.rebalance_timeout_ms,
        }
    }

    /// The epoch that a shard's guard should have reached.
    pub(crate) fn epoch_of(&self, shard: ShardIndex) -> GrantEpoch {
        self.epochs.get(&shard).copied().unwrap_or_default().max(GrantEpoch(self.reset_at.0))
    }

    pub(crate) fn spec(&self, shard: ShardIndex) -> GroupSpec {
        let reset = self.reset.map(|to| to.position().map_or(Reset::Latest, Reset::After));
        GroupSpec {
            name: self.name.clone(),
            incarnation: self.incarnation,
            epoch: self.epoch_of(shard),
            rewind: self.grants.get(&shard).is_some_and(|grant| grant.generation.is_none()),
            reset: reset.map(|reset| (self.reset_at, reset)),
        }
    }

    /// This group's part of a shard's view, unless that is from before its last reset.
    pub(crate) fn seen_in<'a>(&self, view: &'a ShardView) -> Option<&'a GroupView> {
        let at = view.groups.binary_search_by(|group| group.name.cmp(&self.name)).ok()?;
        Some(&view.groups[at])
            .filter(|it| it.incarnation == self.incarnation && view.version >= self.reset_at)
    }

    pub(crate) fn seek(&mut self, to: SeekTo, layout: &Layout, tx: &mut Tx) {
        for shard in self.grants.keys().copied().collect::<Vec<_>>() {
            self.end_grant(shard, End::Fenced, tx);
        }
        self.reset = Some(to);
        self.reset_at = tx.version;
        self.version = tx.version;
        self.generation = if to == SeekTo::Latest { layout.published() } else { layout.oldest };
        self.stragglers.clear();
        self.retarget(layout, tx);
        tx.restamp();
    }

    /// Every shard has been synced to `stamp`.
    pub(crate) fn confirm_reset(&mut self, stamp: Version, layout: &Layout, tx: &mut Tx) {
        if self.reset.is_some() && self.reset_at <= stamp {
            self.reset = None;
            self.version = tx.version;
            tx.changes.routing |= !self.live;
            self.live = true;
            self.retarget(layout, tx);
        }
    }

    /// Whether a sync of `shard` at version `synced` confirms a grant.
    pub(crate) fn awaits(&self, shard: ShardIndex, synced: Version) -> bool {
        self.grants.get(&shard).is_some_and(|grant| !grant.confirmed && grant.epoch.0 <= synced.0)
    }

    pub(crate) fn confirm_grant(&mut self, shard: ShardIndex, synced: Version, tx: &mut Tx) {
        if self.awaits(shard, synced)
            && let Some(grant) = self.grants.get_mut(&shard)
        {
            grant.confirmed = true;
            let holder = grant.holder.clone();
            self.touch(&holder, tx);
        }
    }

    pub(crate) fn unguarded_owner(&self, shard: ShardIndex) -> Option<&MemberId> {
        self.grants.get(&shard).filter(|grant| grant.generation.is_none()).map(|grant| &grant.holder)
    }

    pub(crate) fn may_rewind(&self, shard: ShardIndex, epoch: GrantEpoch) -> bool {
        self.unguarded_owner(shard).is_some() && self.epoch_of(shard) == epoch
    }

    /// Raises the guard from `epoch`, which rewinds the shard. The grant stays as it is: its holder never
    /// shows it to the guard, and reads on undisturbed.
    pub(crate) fn rewind(&mut self, shard: ShardIndex, epoch: GrantEpoch, tx: &mut Tx) {
        if self.may_rewind(shard, epoch) {
            self.epochs.insert(shard, GrantEpoch(tx.version.0));
            tx.changes.shards.insert(shard);
        }
    }

    pub(crate) fn set_paused(&mut self, paused: bool, tx: &mut Tx) {
        if self.paused != paused {
            self.paused = paused;
            self.version = tx.version;
            tx.changes.review = true;
            self.reconcile_all(tx);
        }
    }

    /// Records how far the group has read.
    pub(crate) fn pass(
        &mut self,
        to: Generation,
        stragglers: BTreeSet<ShardIndex>,
        layout: &Layout,
        tx: &mut Tx,
    ) {
        if to != self.generation || stragglers != self.stragglers {
            self.enter(to, stragglers, tx);
            self.retarget(layout, tx);
        }
    }

    fn enter(&mut self, generation: Generation, stragglers: BTreeSet<ShardIndex>, tx: &mut Tx) {
        self.generation = generation;
        self.stragglers = stragglers;
        self.outdated = self.grants.values().filter(|grant| self.is_outdated(grant)).count();
        self.version = tx.version;
        tx.changes.review = true;
    }

    /// Brings the target in line with the readable shards, and the grants with the target.
    pub(crate) fn retarget(&mut self, layout: &Layout, tx: &mut Tx) {
        if self.must_jump(layout) {
            // Nobody has looked at the skipped generations, so each of their shards may hold records.
            let mut stragglers = std::mem::take(&mut self.stragglers);
            stragglers.extend((0..layout.widest_since(self.generation)).map(ShardIndex));
            self.enter(layout.published(), stragglers, tx);
        }
        self.stragglers.retain(|&shard| layout.can_straggle(shard, self.generation));
        let mut readable = layout.shards_of(self.generation);
        readable.extend(&self.stragglers);
        let moves = self.target.set_shards(&readable);
        if !moves.is_empty() {
            self.epoch += 1;
            self.version = tx.version;
        }
        self.reconcile_all(tx);
        self.announce(&moves, tx);
    }

    /// An unguarded member stops at no cut, so its group has no barrier.
    pub(crate) fn must_jump(&self, layout: &Layout) -> bool {
        self.unguarded > 0 && self.generation < layout.published()
    }

    pub(crate) fn is_outdated(&self, grant: &Grant) -> bool {
        grant.generation.is_some_and(|generation| generation != self.generation)
    }

    pub(crate) fn may_grant(&self) -> bool {
        !self.paused && self.reset.is_none() && self.outdated == 0
    }

    /// Whether `grant` must be given up.
    pub(crate) fn is_unwanted(&self, shard: ShardIndex, grant: &Grant) -> bool {
        self.paused || self.is_outdated(grant) || self.target.owner(shard) != Some(&grant.holder)
    }

    /// Tells both ends of each move, since their pending shards change.
    fn announce(&mut self, moves: &[Move], tx: &mut Tx) {
        for Move { shard, from } in moves {
            for member in from.iter().chain(self.target.owner(*shard).cloned().as_ref()) {
                self.touch(member, tx);
            }
        }
    }

    fn reconcile_all(&mut self, tx: &mut Tx) {
        let shards: BTreeSet<_> = self.target.shards().chain(self.grants.keys().copied()).collect();
        for shard in shards {
            self.reconcile(shard, tx);
        }
    }

    /// Takes one shard one step toward its target.
    fn reconcile(&mut self, shard: ShardIndex, tx: &mut Tx) {
        if let Some(grant) = self.grants.get(&shard) {
            // A revocation is never taken back: the holder may have acted on it already.
            if self.is_unwanted(shard, grant)
                && let Some(member) = self.members.get_mut(&grant.holder)
                && !member.revoking.contains_key(&shard)
            {
                member.revoking.insert(shard, tx.version);
                let holder = grant.holder.clone();
                self.touch(&holder, tx);
            }
        } else if self.may_grant()
            && let Some(holder) = self.target.owner(shard).cloned()
            && let Some(member) = self.members.get_mut(&holder)
        {
            let guarded = member.process.guarded();
            member.held.insert(shard);
            self.touch(&holder, tx);
            let epoch = GrantEpoch(tx.version.0);
            let generation = guarded.then_some(self.generation);
            self.grants.insert(shard, Grant { holder, epoch, generation, confirmed: guarded });
            self.epochs.insert(shard, epoch);
            if !guarded {
                tx.changes.shards.insert(shard);
            }
        }
    }

    /// Ends these grants, and grants whatever that frees.
    fn hand_on(&mut self, shards: &[ShardIndex], end: End, tx: &mut Tx) {
        let was_blocked = !self.may_grant();
        for &shard in shards {
            self.end_grant(shard, end, tx);
        }
        if was_blocked && self.may_grant() {
            return self.reconcile_all(tx);
        }
        for &shard in shards {
            self.reconcile(shard, tx);
        }
    }

    fn end_grant(&mut self, shard: ShardIndex, end: End, tx: &mut Tx) {
        let Some(grant) = self.grants.remove(&shard) else { return };
        if self.is_outdated(&grant) {
            self.outdated = self.outdated.saturating_sub(1);
        }
        if let Some(member) = self.members.get_mut(&grant.holder) {
            member.held.remove(&shard);
            member.revoking.remove(&shard);
        }
        self.touch(&grant.holder, tx);
        if end == End::Fenced {
            self.epochs.insert(shard, GrantEpoch(tx.version.0));
            tx.changes.shards.insert(shard);
        }
    }

    /// Notes that a member's reply changed. Its epoch catches up with the group's only here, so a join
    /// writes nothing for the members that it leaves alone.
    fn touch(&mut self, id: &MemberId, tx: &mut Tx) {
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
