//! What a heartbeat means, and how members come and go.
//!
//! A heartbeat may be old, repeated or overtaken. So its silence about a shard counts only if it echoes
//! a version at which the member had been told about that shard.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::http::HeartbeatStatus;
use rsc_protocol::{KeyLayout, MemberId, ShardIndex, Version, limits};

use super::{End, Group, Member};
use crate::beat::{Intent, Kind, Refusal};
use crate::changes::Tx;
use crate::state::Layout;
use crate::{Beat, Event, FenceCause, tuning};

/// What a heartbeat calls for.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Refuse(Refusal),
    /// A leave of a member that is not there, or by a process that no longer is the member.
    Ignore,
    Join,
    /// A newer process takes the id.
    Supersede,
    /// A join by a member that has no instance id: it may have restarted, or only lost our reply.
    Restart,
    Leave,
    /// The member stays, and has let go of these shards.
    Stay(Vec<ShardIndex>),
}

impl Group {
    pub(crate) fn assess(&self, beat: &Beat, layout: KeyLayout) -> Verdict {
        use HeartbeatStatus::*;
        let refuse = |status, cause: &str| Verdict::Refuse((status, cause.into()));
        if beat.process.kind == Kind::V1 && layout != KeyLayout::Plain {
            let cause = "this stream has the `balanced` key layout, and version 1 consumers can read only \
                         `plain`; use a protocol 2 client, or a stream created with `--key-layout plain`";
            return refuse(UnsupportedProtocol, cause);
        }
        let Some(member) = self.members.get(&beat.member) else {
            return match beat.intent {
                Intent::Leave => Verdict::Ignore,
                Intent::Renew { .. } => {
                    refuse(UnknownMemberId, "the member is not in the group; join with epoch 0")
                }
                Intent::Join if self.members.len() < limits::MEMBERS => Verdict::Join,
                Intent::Join => refuse(
                    InvalidRequest,
                    &format!("the group has {} members, which is the limit", limits::MEMBERS),
                ),
            };
        };
        if (&member.process.instance, member.process.kind) != (&beat.process.instance, beat.process.kind) {
            let is_former = || {
                let instance = beat.process.instance.as_ref();
                instance != member.process.instance.as_ref()
                    && self.former.iter().any(|(id, former)| *id == beat.member && Some(former) == instance)
            };
            return match beat.intent {
                Intent::Leave => Verdict::Ignore,
                // The join may be a late one of a process that is long dead. Only a sender that has heard from
                // us since the holder joined can be the newer, and this reply lets a live one show that.
                Intent::Join
                    if !is_former() && beat.process.instance.is_some() && beat.echo < member.joined =>
                {
                    refuse(
                        UnknownMemberId,
                        "this member id is in use; to take it, join with this metadataVersion",
                    )
                }
                Intent::Join if !is_former() => Verdict::Supersede,
                _ if beat.process.kind == Kind::V1 => {
                    refuse(FencedMemberEpoch, "another process has this member id")
                }
                _ => refuse(Superseded, "a newer process has this member id; give each process its own"),
            };
        }
        match beat.intent {
            // One process can run the same id twice in a row, and the first run's leave can come late.
            Intent::Leave
                if member.process.instance.is_some() && (1..member.joined.0).contains(&beat.echo.0) =>
            {
                Verdict::Ignore
            }
            Intent::Leave if !member.process.is_static => Verdict::Leave,
            Intent::Join if member.process.instance.is_none() => Verdict::Restart,
            // Our last replies may have been lost, so an older epoch does not prove a zombie.
            Intent::Renew { epoch }
                if epoch > member.epoch || (member.process.guarded() && beat.echo > self.version) =>
            {
                refuse(
                    FencedMemberEpoch,
                    "this group never gave out that epoch or version; join with epoch 0",
                )
            }
            _ => Verdict::Stay(self.let_go(member, beat)),
        }
    }

    /// The version that `beat` proves its member to have seen. One that we never gave out proves nothing.
    pub(crate) fn seen(&self, beat: &Beat) -> Version {
        if beat.echo <= self.version { beat.echo } else { Version(0) }
    }

    fn let_go(&self, member: &Member, beat: &Beat) -> Vec<ShardIndex> {
        let guarded = member.process.guarded();
        let seen = self.seen(beat);
        let never_echoes = !guarded && seen == Version(0) && beat.intent != Intent::Join;
        let knew = |shard: &&ShardIndex| match member.revoking.get(shard) {
            Some(&revoked) => never_echoes || seen >= revoked,
            // A static member that leaves keeps its grants for its next run.
            None => {
                guarded
                    && beat.intent != Intent::Leave
                    && self.grants.get(shard).is_some_and(|grant| seen.0 >= grant.epoch.0)
            }
        };
        member.held.difference(&beat.holds).filter(knew).copied().collect()
    }

    pub(crate) fn heartbeat(&mut self, beat: Beat, layout: &Layout, tx: &mut Tx) {
        match self.assess(&beat, layout.kind) {
            Verdict::Refuse(_) | Verdict::Ignore => {}
            Verdict::Join => self.admit(beat, layout, tx),
            Verdict::Supersede => {
                self.report(&beat.member, FenceCause::Superseded, tx);
                self.admit(beat, layout, tx);
            }
            Verdict::Restart => {
                // What it is giving up stays revoked: this join may be a late copy.
                let Some(member) = self.members.get(&beat.member) else { return };
                let in_use = |shard: &&ShardIndex| {
                    !member.revoking.contains_key(shard)
                        && self.grants.get(shard).is_some_and(|it| it.confirmed)
                };
                let shards: Vec<_> = member.held.iter().filter(in_use).copied().collect();
                self.hand_on(&shards, End::Fenced, tx);
            }
            Verdict::Leave => {
                let end = if beat.holds.is_empty() { End::Released } else { End::Fenced };
                self.remove(&[beat.member], end, tx);
            }
            Verdict::Stay(released) => self.hand_on(&released, End::Released, tx),
        }
    }

    /// Gives a member id to a process, fencing the one that had it.
    fn admit(&mut self, beat: Beat, layout: &Layout, tx: &mut Tx) {
        let id = beat.member;
        let inherited = self.forget(&id);
        self.epoch += 1;
        self.unguarded += usize::from(!beat.process.guarded());
        let member = Member {
            process: beat.process,
            name: beat.name,
            joined: tx.version,
            changed: tx.version,
            epoch: self.epoch,
            held: BTreeSet::new(),
            revoking: BTreeMap::new(),
        };
        self.members.insert(id.clone(), member);
        self.touch(&id, tx);
        let was_blocked = !self.may_grant();
        for &shard in &inherited {
            self.end_grant(shard, End::Fenced, tx);
        }
        let moves = self.target.join(&id);
        if self.must_jump(layout) || (was_blocked && self.may_grant()) {
            self.retarget(layout, tx);
        }
        for shard in inherited.into_iter().chain(moves.iter().map(|moved| moved.shard)) {
            self.reconcile(shard, tx);
        }
        self.announce(&moves, tx);
    }

    /// Drops a member's record, and returns the shards whose grants the caller must end.
    fn forget(&mut self, id: &MemberId) -> BTreeSet<ShardIndex> {
        let Some(member) = self.members.remove(id) else { return BTreeSet::new() };
        self.unguarded = self.unguarded.saturating_sub(usize::from(!member.process.guarded()));
        if let Some(instance) = member.process.instance {
            if self.former.len() >= tuning::FORMER_INSTANCES {
                self.former.pop_front();
            }
            self.former.push_back((id.clone(), instance));
        }
        member.held
    }

    fn remove(&mut self, ids: &[MemberId], end: End, tx: &mut Tx) {
        self.epoch += 1;
        let mut held = Vec::new();
        for id in ids {
            held.extend(self.forget(id));
            self.touch(id, tx);
        }
        let moves = self.target.leave(ids);
        self.announce(&moves, tx);
        self.hand_on(&held, end, tx);
        for moved in moves {
            self.reconcile(moved.shard, tx);
        }
    }

    /// Removes members that may still be reading.
    pub(crate) fn expel(&mut self, ids: &[MemberId], cause: FenceCause, tx: &mut Tx) {
        for id in ids {
            self.report(id, cause, tx);
        }
        if !ids.is_empty() {
            self.remove(ids, End::Fenced, tx);
        }
    }

    pub(crate) fn overrun(&mut self, id: &MemberId, revoked: Version, tx: &mut Tx) {
        let Some(member) = self.members.get(id) else { return };
        let late: Vec<_> =
            member.revoking.iter().filter(|(_, at)| **at <= revoked).map(|(shard, _)| *shard).collect();
        if late.is_empty() {
            return;
        }
        if member.process.guarded() {
            // The guard stops it on these shards, so its others need not pause.
            self.report(id, FenceCause::Overran, tx);
            self.hand_on(&late, End::Fenced, tx);
        } else {
            // Nothing stops this one but a reply that makes it drop everything.
            self.expel(std::slice::from_ref(id), FenceCause::Overran, tx);
        }
    }

    fn report(&self, member: &MemberId, cause: FenceCause, tx: &mut Tx) {
        tx.changes.events.push(Event::Fenced { group: self.name.clone(), member: member.clone(), cause });
    }

    /// Wakes every member of a group that is being deleted.
    pub(crate) fn dissolve(&self, tx: &mut Tx) {
        tx.changes.members.extend(self.members.keys().map(|id| (self.name.clone(), id.clone())));
    }
}
