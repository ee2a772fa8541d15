//! A consumer group: its members, its target, and the generation that it reads.
//!
//! `membership` changes the members, `grants` moves the grants toward the target, `epochs` says what the guards must
//! refuse, and `order` has the phases of a group ordered by key.

mod epochs;
mod grants;
pub(crate) mod membership;
pub(crate) mod order;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rsc_protocol::shard::{GroupView, ShardView};
use rsc_protocol::{
    Generation, GrantEpoch, GroupName, GroupOrder, Incarnation, MemberId, ShardIndex, Slice, StartFrom,
    Version,
};
use serde::{Deserialize, Serialize};

use self::epochs::Epochs;
use self::order::{HeldKeys, OrderPhase, Readers};
use crate::assignor::Assignor;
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
    /// The version of a loss in Redis after which it may be repeating records of earlier generations.
    #[serde(default)]
    pub(crate) repeats_since: Option<Version>,
    /// Removed shards that it must read besides those of its generation, because they have unread records: a version 1
    /// producer can write to one late.
    pub(crate) extra_shards: BTreeSet<ShardIndex>,
    pub(crate) members: BTreeMap<MemberId, Member>,
    /// How many of them are unguarded.
    pub(crate) unguarded: usize,
    /// The instance ids of processes that were removed or superseded, oldest first.
    past_instances: VecDeque<(MemberId, String)>,
    pub(crate) target: Assignor,
    pub(crate) grants: BTreeMap<Slice, Grant>,
    /// How many of them are of an earlier generation.
    pub(crate) outdated: usize,
    epochs: Epochs,
    /// The version that last raised the epoch of every key, other than a reset.
    #[serde(default)]
    pub(crate) fenced_at: Version,
    #[serde(default)]
    pub(crate) phase: OrderPhase,
    /// The version that began the phase, or 0 for the first.
    #[serde(default)]
    phase_since: Version,
    #[serde(default)]
    pub(crate) held_keys: HeldKeys,
    /// How many members know slices and held keys.
    #[serde(default)]
    pub(crate) modern: usize,
    /// What its members were when it last had any.
    #[serde(default)]
    pub(crate) last_readers: Readers,
    /// How many shards and slices have moved for their load.
    #[serde(default)]
    pub(crate) balance_moves: u64,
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
    /// The slices that it has a grant of.
    pub(crate) held: BTreeSet<Slice>,
    /// Those that it must give up, each with the version that said so.
    pub(crate) revoking: BTreeMap<Slice, Version>,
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
    /// It is ordered by key, so its holder may set records aside.
    #[serde(default)]
    pub(crate) by_key: bool,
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
            repeats_since: None,
            extra_shards: BTreeSet::new(),
            members: BTreeMap::new(),
            unguarded: 0,
            past_instances: VecDeque::new(),
            target: Assignor::default(),
            grants: BTreeMap::new(),
            outdated: 0,
            epochs: Epochs::default(),
            fenced_at: Version(0),
            phase: if new.order == GroupOrder::Key { OrderPhase::Key } else { OrderPhase::Shard },
            phase_since: Version(0),
            held_keys: HeldKeys::InPlace,
            modern: 0,
            last_readers: if tx.has_key_order() { Readers::Nobody } else { Readers::default() },
            balance_moves: 0,
        };
        let start = match new.start_from {
            StartFrom::Latest => SeekTo::Latest,
            StartFrom::Earliest => SeekTo::Earliest,
        };
        group.seek(start, layout, tx);
        group
    }

    pub(crate) fn unguarded_members(&self) -> impl Iterator<Item = &MemberId> {
        self.members.iter().filter(|(_, member)| !member.process.guarded()).map(|(id, _)| id)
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

    /// How long after its last heartbeat a member is called silent.
    pub(crate) fn silent_after(&self, member: &Member) -> Duration {
        Duration::from_millis(self.heartbeat_interval_ms_of(member.process.kind)) + limits::SILENT_AFTER
    }

    /// A version 1 member hears of a revocation with one heartbeat and answers with the next. Under a shorter
    /// deadline, two of them would cause each other's removal in turn, for ever.
    pub(crate) fn rebalance_timeout_ms_of(&self, kind: MemberKind) -> u64 {
        match kind {
            MemberKind::V1 => self.rebalance_timeout_ms.max(limits::V1_LEASE_MS),
            MemberKind::Unguarded | MemberKind::Guarded => self.rebalance_timeout_ms,
        }
    }

    /// This group's part of a shard's view, unless that is from before its last reset.
    pub(crate) fn seen_in<'a>(&self, view: &'a ShardView) -> Option<&'a GroupView> {
        let at = view.groups.binary_search_by(|group| group.name.cmp(&self.name)).ok()?;
        Some(&view.groups[at])
            .filter(|it| it.incarnation == self.incarnation && view.version >= self.reset_at)
    }

    pub(crate) fn seek(&mut self, to: SeekTo, layout: &Layout, tx: &mut Tx) {
        // The reset drops the held keys, so none is left to move.
        self.held_keys = HeldKeys::InPlace;
        for slice in self.grants.keys().copied().collect::<Vec<_>>() {
            self.end_grant(slice, End::Fenced, tx);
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

    /// Changes the timings that are given. Members learn them with their next reply.
    pub(crate) fn set_timings(
        &mut self,
        lease_ms: Option<u64>,
        rebalance_timeout_ms: Option<u64>,
        tx: &mut Tx,
    ) {
        let old = (self.lease_ms, self.rebalance_timeout_ms);
        let new = (lease_ms.unwrap_or(old.0), rebalance_timeout_ms.unwrap_or(old.1));
        if new != old {
            (self.lease_ms, self.rebalance_timeout_ms) = new;
            self.version = tx.version;
            tx.changes.review = true;
            for id in Vec::from_iter(self.members.keys().cloned()) {
                self.touch(&id, tx);
            }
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
        let moves_keys = match self.held_keys {
            HeldKeys::InPlace => to != self.generation && self.may_have_slices(),
            HeldKeys::Unknown => true,
            HeldKeys::Moving => return,
        };
        if moves_keys {
            self.held_keys = HeldKeys::Moving;
            self.order_move(tx);
        }
        // A removed shard that has lost only commits shows no loss, but has unread records again.
        if !moves_keys
            && to == self.generation
            && self.unguarded == 0
            && !extra_shards.is_subset(&self.extra_shards)
        {
            self.note_loss(tx);
        }
        if moves_keys || to != self.generation || extra_shards != self.extra_shards {
            self.enter(to, extra_shards, tx);
            self.retarget(layout, tx);
        }
    }

    /// Redis may have gone back to before a reshard. A key's repeats then come from its old shard, whose token can be
    /// above that of its new one. They cannot be skipped, since the loss may have taken what handling them had stored.
    pub(crate) fn note_loss(&mut self, tx: &mut Tx) {
        if tx.has_key_order() && self.generation > Generation(1) {
            self.repeats_since = Some(tx.version);
            tx.changes.review = true;
        }
    }

    /// Those repeats are over, so every key gets a token above theirs. Moving held keys again also drops their old copies.
    pub(crate) fn finish_repeats(&mut self, since: Version, layout: &Layout, tx: &mut Tx) {
        if self.held_keys != HeldKeys::InPlace || self.repeats_since.take_if(|it| *it == since).is_none() {
            return;
        }
        tx.changes.review = true;
        if self.may_have_slices() {
            self.held_keys = HeldKeys::Unknown;
            self.retarget(layout, tx);
        } else {
            let guarded = self.grants.iter().filter(|(_, grant)| grant.generation.is_some());
            Vec::from_iter(guarded.map(|(slice, _)| *slice))
                .into_iter()
                .for_each(|slice| self.revoke(slice, tx));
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
        let mut moves = if self.may_split() { Vec::new() } else { self.target.merge_all() };
        moves.extend(self.target.set_shards(&readable));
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
}
