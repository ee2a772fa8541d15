//! What a heartbeat means, and how members join and leave.
//!
//! A heartbeat may be old, repeated or overtaken by a later one. So a slice that it does not list counts as released
//! only if the member had already been told of that slice's grant or revocation, as its `seen_version` shows.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::http::HeartbeatStatus;
use rsc_protocol::{KeyLayout, MemberId, Slice, Version};

use super::{End, Group, Member};
use crate::changes::{Event, FenceCause, Tx};
use crate::heartbeat::{Heartbeat, Intent, MemberKind, Refusal};
use crate::layout::Layout;
use crate::limits;

/// What a heartbeat calls for.
#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    Refuse(Refusal),
    /// A leave of a member that is not there, or by a process that no longer is the member.
    Ignore,
    Join,
    /// A newer process takes the id.
    Supersede,
    /// A join by a member that has no instance id: it may have restarted, or only lost our reply.
    Restart,
    Leave,
    /// The member stays, and has released these slices.
    Stay(Vec<Slice>),
}

impl Group {
    pub(crate) fn decide(&self, heartbeat: &Heartbeat, layout: KeyLayout) -> Decision {
        use HeartbeatStatus::*;
        let refuse = |status, cause: &str| Decision::Refuse((status, cause.into()));
        if heartbeat.process.kind == MemberKind::V1 && layout != KeyLayout::Plain {
            let cause = "this stream has the `balanced` key layout, and version 1 consumers can read only \
                         `plain`; use a protocol 2 client, or a stream created with `--key-layout plain`";
            return refuse(UnsupportedProtocol, cause);
        }
        let Some(member) = self.members.get(&heartbeat.member) else {
            return match heartbeat.intent {
                Intent::Leave => Decision::Ignore,
                Intent::Renew { .. } => {
                    refuse(UnknownMemberId, "the member is not in the group; join with epoch 0")
                }
                Intent::Join if self.members.len() < limits::MEMBERS => Decision::Join,
                Intent::Join => refuse(
                    InvalidRequest,
                    &format!("the group has {} members, which is the limit", limits::MEMBERS),
                ),
            };
        };
        if (&member.process.instance, member.process.kind)
            != (&heartbeat.process.instance, heartbeat.process.kind)
        {
            let is_past = || {
                let instance = heartbeat.process.instance.as_ref();
                instance != member.process.instance.as_ref()
                    && self
                        .past_instances
                        .iter()
                        .any(|(id, past)| *id == heartbeat.member && Some(past) == instance)
            };
            return match heartbeat.intent {
                Intent::Leave => Decision::Ignore,
                // This may be a delayed join from a process that is long dead. A sender proves that it is newer than
                // the holder by echoing a version from after the holder joined, which this refusal gives it.
                Intent::Join
                    if !is_past()
                        && heartbeat.process.instance.is_some()
                        && heartbeat.seen_version < member.joined =>
                {
                    refuse(
                        UnknownMemberId,
                        "this member id is in use; to take it, join with this metadataVersion",
                    )
                }
                Intent::Join if !is_past() => Decision::Supersede,
                _ if heartbeat.process.kind == MemberKind::V1 => {
                    refuse(FencedMemberEpoch, "another process has this member id")
                }
                _ => refuse(Superseded, "a newer process has this member id; give each process its own"),
            };
        }
        match heartbeat.intent {
            // One process can run the same id twice in a row, and the first run's leave can come late.
            Intent::Leave
                if member.process.instance.is_some()
                    && (1..member.joined.0).contains(&heartbeat.seen_version.0) =>
            {
                Decision::Ignore
            }
            Intent::Leave if !member.process.is_static => Decision::Leave,
            Intent::Join if member.process.instance.is_none() => Decision::Restart,
            // Our last replies may have been lost, so an older epoch alone is no reason to fence.
            Intent::Renew { epoch }
                if epoch > member.epoch
                    || (member.process.guarded() && heartbeat.seen_version > self.version) =>
            {
                refuse(
                    FencedMemberEpoch,
                    "this group never gave out that epoch or version; join with epoch 0",
                )
            }
            _ => Decision::Stay(self.released_slices(member, heartbeat)),
        }
    }

    /// The version that `heartbeat` proves its member to have seen. One that we never gave out proves nothing.
    pub(crate) fn seen(&self, heartbeat: &Heartbeat) -> Version {
        if heartbeat.seen_version <= self.version { heartbeat.seen_version } else { Version(0) }
    }

    /// The slices that `heartbeat` releases.
    fn released_slices(&self, member: &Member, heartbeat: &Heartbeat) -> Vec<Slice> {
        let guarded = member.process.guarded();
        let seen = self.seen(heartbeat);
        let never_echoes = !guarded && seen == Version(0) && heartbeat.intent != Intent::Join;
        let knew = |slice: &&Slice| match member.revoking.get(slice) {
            Some(&revoked) => never_echoes || seen >= revoked,
            // A static member that leaves keeps its grants for its next run.
            None => {
                guarded
                    && heartbeat.intent != Intent::Leave
                    && self.grants.get(slice).is_some_and(|grant| seen.0 >= grant.epoch.0)
            }
        };
        member.held.difference(&heartbeat.owned).filter(knew).copied().collect()
    }

    pub(crate) fn heartbeat(&mut self, heartbeat: Heartbeat, layout: &Layout, tx: &mut Tx) {
        match self.decide(&heartbeat, layout.kind) {
            Decision::Refuse(_) | Decision::Ignore => {}
            Decision::Join => self.admit(heartbeat, layout, tx),
            Decision::Supersede => {
                self.report(&heartbeat.member, FenceCause::Superseded, tx);
                self.admit(heartbeat, layout, tx);
            }
            Decision::Restart => {
                self.set_key_order(&heartbeat, tx);
                // What it is giving up stays revoked: this join may be a late copy.
                let Some(member) = self.members.get(&heartbeat.member) else { return };
                let in_use =
                    |slice: &&Slice| !member.revoking.contains_key(slice) && !self.is_unconfirmed(slice);
                let slices: Vec<_> = member.held.iter().filter(in_use).copied().collect();
                self.reassign(&slices, End::Fenced, tx);
            }
            Decision::Leave => {
                let end = if heartbeat.owned.is_empty() { End::Released } else { End::Fenced };
                self.remove(&[heartbeat.member], end, tx);
            }
            Decision::Stay(released) => {
                if self.is_news_of_key_order(&heartbeat) {
                    self.set_key_order(&heartbeat, tx);
                }
                self.reassign(&released, End::Released, tx);
            }
        }
    }

    /// Whether a member that counts as old knows slices after all. It joined before the cluster could record that.
    pub(crate) fn is_news_of_key_order(&self, heartbeat: &Heartbeat) -> bool {
        heartbeat.process.key_order
            && self.members.get(&heartbeat.member).is_some_and(|it| !it.process.key_order)
    }

    fn set_key_order(&mut self, heartbeat: &Heartbeat, tx: &mut Tx) {
        let knows = heartbeat.process.key_order;
        if let Some(member) =
            self.members.get_mut(&heartbeat.member).filter(|it| it.process.key_order != knows)
        {
            member.process.key_order = knows;
            self.modern = if knows { self.modern + 1 } else { self.modern.saturating_sub(1) };
            self.touch(&heartbeat.member, tx);
        }
    }

    /// Gives a member id to a process, fencing the one that had it.
    fn admit(&mut self, heartbeat: Heartbeat, layout: &Layout, tx: &mut Tx) {
        let id = heartbeat.member;
        let inherited = self.forget(&id);
        self.epoch += 1;
        self.unguarded += usize::from(!heartbeat.process.guarded());
        self.modern += usize::from(heartbeat.process.key_order);
        if !heartbeat.process.key_order {
            // It reports no load, so nothing would keep the weights true.
            self.target.forget_weights();
        }
        let member = Member {
            process: heartbeat.process,
            name: heartbeat.name,
            joined: tx.version,
            changed: tx.version,
            epoch: self.epoch,
            held: BTreeSet::new(),
            revoking: BTreeMap::new(),
        };
        self.members.insert(id.clone(), member);
        self.touch(&id, tx);
        let was_blocked = !self.may_grant();
        for &slice in &inherited {
            self.end_grant(slice, End::Fenced, tx);
        }
        let moves = self.target.join(&id);
        if self.must_skip_barrier(layout) || (was_blocked && self.may_grant()) {
            self.retarget(layout, tx);
        }
        for slice in inherited.into_iter().chain(moves.iter().map(|moved| moved.slice)) {
            self.reconcile(slice.shard, tx);
        }
        self.announce(&moves, tx);
    }

    /// Drops a member's record, and returns the slices whose grants the caller must end.
    fn forget(&mut self, id: &MemberId) -> BTreeSet<Slice> {
        let Some(member) = self.members.remove(id) else { return BTreeSet::new() };
        self.unguarded = self.unguarded.saturating_sub(usize::from(!member.process.guarded()));
        self.modern = self.modern.saturating_sub(usize::from(member.process.key_order));
        if let Some(instance) = member.process.instance {
            if self.past_instances.len() >= limits::PAST_INSTANCES {
                self.past_instances.pop_front();
            }
            self.past_instances.push_back((id.clone(), instance));
        }
        member.held
    }

    fn remove(&mut self, ids: &[MemberId], end: End, tx: &mut Tx) {
        self.epoch += 1;
        if tx.has_key_order() {
            self.last_readers = self.readers();
        }
        let mut held = Vec::new();
        for id in ids {
            held.extend(self.forget(id));
            self.touch(id, tx);
        }
        let moves = self.target.leave(ids);
        self.announce(&moves, tx);
        self.reassign(&held, end, tx);
        for moved in moves {
            self.reconcile(moved.slice.shard, tx);
        }
    }

    /// Removes and fences members that may still be reading.
    pub(crate) fn fence_members(&mut self, ids: &[MemberId], cause: FenceCause, tx: &mut Tx) {
        for id in ids {
            self.report(id, cause, tx);
        }
        if !ids.is_empty() {
            self.remove(ids, End::Fenced, tx);
        }
    }

    /// Fences a member that has passed the rebalance timeout of the revocations up to `revoked`.
    pub(crate) fn time_out_revocations(&mut self, id: &MemberId, revoked: Version, tx: &mut Tx) {
        let Some(member) = self.members.get(id) else { return };
        let late: Vec<_> =
            member.revoking.iter().filter(|(_, at)| **at <= revoked).map(|(slice, _)| *slice).collect();
        if late.is_empty() {
            return;
        }
        if member.process.guarded() {
            // The guard stops it on these slices, so it can keep its others.
            self.report(id, FenceCause::RebalanceTimeout, tx);
            self.reassign(&late, End::Fenced, tx);
        } else {
            // Only a reply that makes it drop every shard can stop an unguarded member.
            self.fence_members(std::slice::from_ref(id), FenceCause::RebalanceTimeout, tx);
        }
    }

    fn report(&self, member: &MemberId, cause: FenceCause, tx: &mut Tx) {
        tx.changes.events.push(Event::Fenced { group: self.name.clone(), member: member.clone(), cause });
    }

    /// Wakes every member of a group that is being deleted.
    pub(crate) fn wake_members(&self, tx: &mut Tx) {
        tx.changes.members.extend(self.members.keys().map(|id| (self.name.clone(), id.clone())));
    }
}
