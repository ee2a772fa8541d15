//! Checks grants: one-owner, and that no grant is lost in a run with only graceful features.

use std::time::Duration;

use rsc_logic::consumer::GrantEnd;
use rsc_protocol::shard::{Claimed, Grant, ShardSpec};
use rsc_protocol::{GrantEpoch, GroupName, Incarnation, KeyRange, MemberId, ShardIndex, ShardKey};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::{Pid, Serial};
use crate::limits::{GRANT_CHECK_AGE, SLOW_GRANT_CHECK};
use crate::oracle::{GroupModel, Ownership, token};
use crate::promise::Promise;
use crate::world::World;

fn is_fenced(model: &GroupModel, owner: &Ownership) -> bool {
    model.fenced.get(&owner.member).is_some_and(|at| at.0 > owner.grant.epoch.0)
}

impl World {
    /// Two readers may have one key of a shard only if the coordinator has fenced the older grant.
    pub(crate) fn check_start(&mut self, pid: Pid, member: &MemberId, grant: &Grant) {
        let new = Ownership { pid, member: member.clone(), grant: grant.clone() };
        let clash = self.oracle.model_of(grant).and_then(|model| {
            let rivals = self.oracle.ownerships.iter().filter(|it| {
                it.grant.group_incarnation == grant.group_incarnation && it.grant.slice.overlaps(grant.slice)
            });
            let older = |rival| std::cmp::min_by_key(rival, &new, |it: &&Ownership| it.grant.epoch);
            rivals.clone().find(|&rival| model.counts(&older(rival).grant) && !is_fenced(model, older(rival)))
        });
        if let Some(rival) = clash {
            let detail = format!(
                "{member} starts on {} while {} holds {}",
                grant.slice, rival.member, rival.grant.slice
            );
            self.fail(Promise::OneOwner, detail);
        }
        self.oracle.ownerships.push(new);
    }

    pub(crate) fn check_end(&mut self, pid: Pid, grant: &Grant, end: GrantEnd) {
        self.oracle.ownerships.retain(|ownership| ownership.pid != pid || ownership.grant != *grant);
        let Some(model) = self.oracle.model_mut(grant.group_incarnation) else { return };
        if end == GrantEnd::Released {
            model.released.insert(token(grant));
        } else if self.plan.graceful && model.counts(grant) {
            let detail = format!("{pid} lost {} though nothing failed", grant.shard.key);
            self.fail(Promise::QuietHandover, detail);
        }
    }

    /// Allows the running processes with this member id to lose it. Returns whether there are any.
    pub(crate) fn allow_displacement(&mut self, member: &(GroupName, MemberId)) -> bool {
        let running = self.pids(|actor| actor.member() == Some(member));
        self.oracle.displaceable.extend(&running);
        !running.is_empty()
    }

    pub(crate) fn note_consumer(&mut self, pid: Pid, member: &(GroupName, MemberId)) {
        // A version 1 join names no process, so a late one looks like a new one.
        if self.allow_displacement(member) || self.is_mixed(&member.0) {
            self.oracle.displaceable.insert(pid);
        }
    }

    /// A process lost its member id. Our supervisor would restart it, but a real one might not, so it needs a cause.
    pub(crate) fn check_superseded(&mut self, pid: Pid) {
        if !self.oracle.displaceable.contains(&pid) {
            self.fail(Promise::Convergence, format!("{pid} lost its member id to a dead process"));
        }
    }

    pub(crate) fn note_sync(&mut self, spec: &ShardSpec) {
        let version = self.oracle.versions.entry(spec.shard.clone()).or_default();
        *version = spec.version.max(*version);
        for group in &spec.groups {
            for &(keys, epoch) in [(KeyRange::ALL, group.epoch)].iter().chain(&group.slices) {
                self.note_takeover(group.incarnation, &spec.shard.key, keys, epoch);
            }
        }
    }

    pub(crate) fn check_claim(&mut self, grant: &Grant, claimed: &Claimed) {
        self.check_owner(grant, "claimed");
        self.note_takeover(grant.group_incarnation, &grant.shard.key, grant.slice.keys, grant.epoch);
        self.note_inherited(grant, claimed);
        self.note_position(Probe::ClaimInsideBatch, &grant.shard.key, claimed.position);
        if !grant.slice.is_whole() {
            self.note_position(Probe::SliceInsideBatch, &grant.shard.key, claimed.position);
        }
        if !claimed.ahead.is_empty() {
            self.hit(Probe::MergedAhead);
        }
        if let Some(model) = self.oracle.model_mut(grant.group_incarnation)
            && (!claimed.seen_intact
                || model.held.updates.get(&token(grant)) > Some(&claimed.progress.updates))
        {
            model.restarted.insert(token(grant));
        }
        self.forget_passed_before_rollback(grant, claimed);
        if claimed.orphans {
            self.hit(Probe::Orphans);
        }
        if !claimed.acked.is_empty() {
            self.hit(Probe::AckedAhead);
        }
    }

    pub(crate) fn note_takeover(
        &mut self,
        group: Incarnation,
        key: &ShardKey,
        keys: KeyRange,
        epoch: GrantEpoch,
    ) {
        let Some(model) = self.oracle.model_mut(group) else { return };
        let takeovers = model.takeovers.entry(key.clone()).or_default();
        if !takeovers.iter().rev().any(|it| it.1 >= epoch && it.0.intersection(keys) == Some(keys)) {
            takeovers.push((keys, epoch, self.now));
        }
    }

    /// Since when the shard's guard has known that the grant is over.
    fn deposed_since(&self, grant: &Grant) -> Option<Duration> {
        let takeovers = self.oracle.model_of(grant)?.takeovers.get(&grant.shard.key)?;
        let (.., at) = takeovers
            .iter()
            .find(|it| it.1 > grant.epoch && it.0.intersection(grant.slice.keys).is_some())?;
        Some(self.oracle.recovery.intact_since()?.max(*at))
    }

    /// A shard accepted a request under this grant, which therefore must not have been taken over.
    pub(crate) fn check_owner(&mut self, grant: &Grant, did: &str) {
        if self.deposed_since(grant).is_some() {
            let Grant { shard, group, epoch, .. } = grant;
            self.fail(Promise::OneOwner, format!("deposed epoch {epoch} of {group} {did} on {}", shard.key));
        }
    }

    /// A record is started only by its key's owner, and under a newer grant than the last, unless its own was fenced.
    pub(super) fn check_token(&mut self, grant: &Grant, serial: Serial) {
        let send = &self.oracle.sends[serial.0];
        let (key, is_routed) = (send.key_hash(), send.producer.and(send.key).and(send.stored).is_some());
        if !grant.slice.keys.contains(key) {
            return self.fail(Promise::OneOwner, format!("{serial:?} is started outside of {}", grant.slice));
        } else if !is_routed || self.is_mixed(&grant.group) || self.oracle.recovery.excuses(serial) {
            return;
        }
        let Some(model) = self.oracle.models.iter_mut().find(|model| model.counts(grant)) else { return };
        let newest = *model.tokens.entry(key).or_insert(token(grant));
        let mut owners = self.oracle.ownerships.iter().filter(|it| it.grant == *grant);
        if grant.epoch > newest.0 {
            model.tokens.insert(key, token(grant));
        } else if newest != token(grant) && !owners.any(|it| is_fenced(model, it)) {
            let detail =
                format!("{serial:?} is started under {:?}, after its key had {newest:?}", token(grant));
            self.fail(Promise::OneOwner, detail);
        }
    }

    pub(super) fn check_grant_age(&mut self, grant: &Grant) {
        let slow = self.plan.has(Feature::Delay) || self.plan.has(Feature::Freeze);
        let allowed = if slow { GRANT_CHECK_AGE + SLOW_GRANT_CHECK } else { GRANT_CHECK_AGE };
        if let Some(late) = self.deposed_since(grant).map(|at| self.now - at).filter(|&late| late > allowed) {
            let detail = format!("epoch {} is handed a record {late:?} after the takeover", grant.epoch);
            self.fail(Promise::OneOwner, detail);
        }
    }

    /// Nothing fences a version 1 member. It can read when it is not the owner, and under the owner's name.
    pub(crate) fn note_unguarded_read(
        &mut self,
        pid: Pid,
        (group, id): &(GroupName, MemberId),
        index: ShardIndex,
    ) {
        let owns = self.oracle.model(group).and_then(|model| model.view.as_ref()).is_some_and(|view| {
            let mut held = view.shards.iter().filter(|shard| shard.owner.as_ref() == Some(id));
            let confirmed = view.group.current_assignment_summary.get(id).copied();
            confirmed == Some(held.clone().count() as u32) && held.any(|shard| shard.shard_index == index)
        });
        if !owns || !self.is_alive(pid) {
            self.oracle.with_stray_pending.insert(group.clone());
        }
    }
}
