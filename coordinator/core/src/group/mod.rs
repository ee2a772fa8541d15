//! A consumer group: its members, its target, and the grants that move toward that target.
//!
//! A shard has at most one grant. It is granted again only after that grant was released or fenced, and
//! always with a higher epoch. No shard is granted while a guarded grant of an earlier generation lasts.

pub(crate) mod membership;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rsc_protocol::shard::{GroupSpec, GroupView, Reset, ShardView};
use rsc_protocol::{
    Generation, GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex, StartFrom, Version,
};
use serde::{Deserialize, Serialize};

use crate::assignor::{Assignor, Move};
use crate::changes::Tx;
use crate::command::{NewGroup, SeekTo};
use crate::heartbeat::{MemberKind, Process};
use crate::layout::Layout;
use crate::limits;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) name: GroupName,
    pub(crate) incarnation: Incarnation,
    /// False until Redis has it. Clients do not see it before.
    pub(crate) ready: bool,
    pub(crate) version: Version,
    /// Rises when the members or the readable shards change. The target is recomputed in the same command, so this
    /// is the assignment epoch too.
    pub(crate) epoch: u64,
    pub(crate) lease_ms: u64,
    pub(crate) rebalance_timeout_ms: u64,
    pub(crate) paused: bool,
    /// The version of its creation or its last seek.
    pub(crate) reset_at: Version,
    /// Where that creation or seek puts its position, until Redis has confirmed the move.
    pub(crate) reset: Option<SeekTo>,
    pub(crate) generation: Generation,
    /// Removed shards that it must read besides those of its generation, because they have unread records: a version 1
    /// producer can write to one late.
    pub(crate) extra_shards: BTreeSet<ShardIndex>,
    pub(crate) members: BTreeMap<MemberId, Member>,
    /// How many of them are unguarded.
    pub(crate) unguarded: usize,
    /// The instance ids of processes that were removed or superseded, oldest first.
    past_instances: VecDeque<(MemberId, String)>,
    pub(crate) target: Assignor,
    pub(crate) grants: BTreeMap<ShardIndex, Grant>,
    /// How many of them are of an earlier generation.
    pub(crate) outdated: usize,
    /// The epoch of each shard's last grant, fence or rewind.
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
    /// None for an unguarded holder, which reads past cuts.
    pub(crate) generation: Option<Generation>,
    /// Whether the holder may read. An unguarded one never claims the shard, so it waits until the leader has rewound
    /// the group to its oldest pending entry.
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
            ready: false,
            version: tx.version,
            epoch: 0,
            lease_ms: new.lease_ms,
            rebalance_timeout_ms: new.rebalance_timeout_ms,
            paused: false,
            reset_at: tx.version,
            reset: None,
            generation: layout.published(),
            extra_shards: BTreeSet::new(),
            members: BTreeMap::new(),
            unguarded: 0,
            past_instances: VecDeque::new(),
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

    pub(crate) fn lease_ms_of(&self, kind: MemberKind) -> u64 {
        match kind {
            MemberKind::V1 => self.lease_ms.max(limits::V1_LEASE_MS),
            MemberKind::Unguarded | MemberKind::Guarded => self.lease_ms,
        }
    }

    /// How often a member of this kind is asked to send a heartbeat.
    pub(crate) fn heartbeat_interval_ms_of(&self, kind: MemberKind) -> u64 {
        limits::HEARTBEAT_INTERVAL_MS.min(self.lease_ms_of(kind) / 3)
    }

    /// A version 1 member hears of a revocation with one heartbeat and answers with the next. Under a shorter
    /// deadline, two of them would cause each other's removal in turn, for ever.
    pub(crate) fn rebalance_timeout_ms_of(&self, kind: MemberKind) -> u64 {
        match kind {
            MemberKind::V1 => self.rebalance_timeout_ms.max(limits::V1_LEASE_MS),
            MemberKind::Unguarded | MemberKind::Guarded => self.rebalance_timeout_ms,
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
            slices: Vec::new(),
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
        self.extra_shards.clear();
        self.retarget(layout, tx);
        tx.publish_and_sync();
    }

    /// Ends a creation or a seek, now that every shard has been synced to `spec_version`.
    pub(crate) fn confirm_reset(&mut self, spec_version: Version, layout: &Layout, tx: &mut Tx) {
        if self.reset.is_some() && self.reset_at <= spec_version {
            self.reset = None;
            self.version = tx.version;
            tx.changes.routing |= !self.ready;
            self.ready = true;
            self.retarget(layout, tx);
        }
    }

    /// Whether `shard` has a grant that its holder may not use until the leader has prepared the shard.
    pub(crate) fn is_unconfirmed(&self, shard: &ShardIndex) -> bool {
        self.grants.get(shard).is_some_and(|grant| !grant.confirmed)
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

    /// Raises the shard's epoch from `epoch`, so that the next sync redelivers its pending entries. The grant stays
    /// as it is: its unguarded holder never presents it to the guard, and reads on undisturbed.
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

    /// Moves the group to the generation that it has read up to.
    pub(crate) fn advance(
        &mut self,
        to: Generation,
        extra_shards: BTreeSet<ShardIndex>,
        layout: &Layout,
        tx: &mut Tx,
    ) {
        if to != self.generation || extra_shards != self.extra_shards {
            self.enter(to, extra_shards, tx);
            self.retarget(layout, tx);
        }
    }

    fn enter(&mut self, generation: Generation, extra_shards: BTreeSet<ShardIndex>, tx: &mut Tx) {
        self.generation = generation;
        self.extra_shards = extra_shards;
        self.outdated = self.grants.values().filter(|grant| self.is_outdated(grant)).count();
        self.version = tx.version;
        tx.changes.review = true;
    }

    /// Brings the target in line with the readable shards, and the grants with the target.
    pub(crate) fn retarget(&mut self, layout: &Layout, tx: &mut Tx) {
        if self.must_skip_barrier(layout) {
            // The skipped generations were not checked, so any of their shards may have unread records.
            let mut extra_shards = std::mem::take(&mut self.extra_shards);
            extra_shards.extend((0..layout.widest_since(self.generation)).map(ShardIndex));
            self.enter(layout.published(), extra_shards, tx);
        }
        self.extra_shards.retain(|&shard| layout.can_be_extra(shard, self.generation));
        let mut readable = layout.shards_of(self.generation);
        readable.extend(&self.extra_shards);
        let moves = self.target.set_shards(&readable);
        if !moves.is_empty() {
            self.epoch += 1;
            self.version = tx.version;
        }
        self.reconcile_all(tx);
        self.announce(&moves, tx);
    }

    /// An unguarded member reads past cuts, so its group has no barrier and is always in the published generation.
    pub(crate) fn must_skip_barrier(&self, layout: &Layout) -> bool {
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

    /// Notifies the old and the new target of each move, since their pending shards change.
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
    fn reassign(&mut self, shards: &[ShardIndex], end: End, tx: &mut Tx) {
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
    /// writes nothing for the members whose assignment stays.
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
