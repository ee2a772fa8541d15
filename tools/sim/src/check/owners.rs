//! Follows each grant: one-owner, and that a graceful change takes none away.

use std::time::Duration;

use rsc_logic::consumer::End;
use rsc_protocol::shard::{Claimed, Grant, ShardSpec};
use rsc_protocol::{GrantEpoch, GroupName, Incarnation, MemberId, ShardIndex, ShardKey};

use super::{Promise, Tenure};
use crate::bounds::{PROOF_AGE, SLOW_PROOF};
use crate::coverage::Seen;
use crate::features::Feature;
use crate::world::{Pid, World};

impl World {
    /// Two processes may read one shard only if the coordinator has fenced the older grant.
    pub(crate) fn check_start(&mut self, pid: Pid, member: &MemberId, grant: &Grant) {
        let new = Tenure { pid, member: member.clone(), grant: grant.clone() };
        let clash = self.oracle.book_of(grant).and_then(|book| {
            let rivals = self.oracle.tenures.iter().filter(|it| {
                it.grant.group_incarnation == grant.group_incarnation && it.grant.shard == grant.shard
            });
            let is_fenced =
                |it: &Tenure| book.fenced.get(&it.member).is_some_and(|at| at.0 > it.grant.epoch.0);
            let older = |rival| std::cmp::min_by_key(rival, &new, |it: &&Tenure| it.grant.epoch);
            rivals.clone().find(|&rival| book.counts(&older(rival).grant) && !is_fenced(older(rival)))
        });
        if let Some(rival) = clash {
            let detail = format!("{member} starts on {} while {} holds it", grant.shard.key, rival.member);
            self.fail(Promise::OneOwner, detail);
        }
        self.oracle.tenures.push(new);
    }

    pub(crate) fn check_end(&mut self, pid: Pid, grant: &Grant, end: End) {
        self.oracle.tenures.retain(|tenure| tenure.pid != pid || tenure.grant != *grant);
        let Some(book) = self.oracle.book_mut(grant.group_incarnation) else { return };
        if end == End::Released {
            book.released.insert((grant.shard.key.clone(), grant.epoch));
        } else if self.plan.gentle && book.counts(grant) {
            self.fail(
                Promise::QuietHandover,
                format!("{pid} lost {} though nothing failed", grant.shard.key),
            );
        }
    }

    /// From now on, the running processes with this id may lose it. Returns whether there are any.
    pub(crate) fn note_contest(&mut self, member: &(GroupName, MemberId)) -> bool {
        let running = self.actors().filter(|(_, actor)| actor.member() == Some(member));
        let running: Vec<_> = running.map(|(pid, _)| pid).collect();
        self.oracle.displaceable.extend(&running);
        !running.is_empty()
    }

    pub(crate) fn note_consumer(&mut self, pid: Pid, member: &(GroupName, MemberId)) {
        // A version 1 join names no process, so a late one looks like a new one.
        if self.note_contest(member) || self.is_mixed(&member.0) {
            self.oracle.displaceable.insert(pid);
        }
    }

    /// The supervisor would start it again, but a real one need not.
    pub(crate) fn check_superseded(&mut self, pid: Pid) {
        if !self.oracle.displaceable.contains(&pid) {
            self.fail(Promise::Convergence, format!("{pid} lost its member id to a dead process"));
        }
    }

    pub(crate) fn note_sync(&mut self, spec: &ShardSpec) {
        let version = self.oracle.versions.entry(spec.shard.clone()).or_default();
        *version = spec.version.max(*version);
        for group in &spec.groups {
            self.note_takeover(group.incarnation, &spec.shard.key, group.epoch);
        }
    }

    pub(crate) fn check_claim(&mut self, grant: &Grant, claimed: &Claimed) {
        self.check_owner(grant, "claimed");
        self.note_takeover(grant.group_incarnation, &grant.shard.key, grant.epoch);
        if claimed.orphans {
            self.saw(Seen::Orphans);
        }
        if !claimed.acked.is_empty() {
            self.saw(Seen::AckedAhead);
        }
    }

    fn note_takeover(&mut self, group: Incarnation, key: &ShardKey, epoch: GrantEpoch) {
        let Some(book) = self.oracle.book_mut(group) else { return };
        let takeovers = book.takeovers.entry(key.clone()).or_default();
        if takeovers.last().is_none_or(|(highest, _)| *highest < epoch) {
            takeovers.push((epoch, self.now));
        }
    }

    /// Since when the shard's guard has known that the grant is over.
    fn deposed_since(&self, grant: &Grant) -> Option<Duration> {
        let takeovers = self.oracle.book_of(grant)?.takeovers.get(&grant.shard.key)?;
        let (_, at) = takeovers.get(takeovers.partition_point(|(epoch, _)| *epoch <= grant.epoch))?;
        Some(self.oracle.lapse.sound_since()?.max(*at))
    }

    /// A shard honoured a request under this grant.
    pub(crate) fn check_owner(&mut self, grant: &Grant, did: &str) {
        if self.deposed_since(grant).is_some() {
            let Grant { shard, group, epoch, .. } = grant;
            self.fail(Promise::OneOwner, format!("deposed epoch {epoch} of {group} {did} on {}", shard.key));
        }
    }

    pub(super) fn check_proof(&mut self, grant: &Grant) {
        let slow = self.plan.has(Feature::Delay) || self.plan.has(Feature::Freeze);
        let allowed = if slow { PROOF_AGE + SLOW_PROOF } else { PROOF_AGE };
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
        let owns = self.oracle.book(group).and_then(|book| book.view.as_ref()).is_some_and(|view| {
            let mut held = view.shards.iter().filter(|shard| shard.owner.as_ref() == Some(id));
            let confirmed = view.group.current_assignment_summary.get(id).copied();
            confirmed == Some(held.clone().count() as u32) && held.any(|shard| shard.shard_index == index)
        });
        if !owns || !self.is_alive(pid) {
            self.oracle.haunted.insert(group.clone());
        }
    }
}
