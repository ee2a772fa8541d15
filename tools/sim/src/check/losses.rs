//! reported-loss: a loss of records is reported in health, and to the producers whose records it took.
//!
//! Health must show it if a leader had time to checkpoint one of the records, or if a client noticed it. A producer
//! must be told if it is still running, and the record was recent or the loss reached health.

use std::collections::BTreeMap;

use rsc_core::{Changes, Finding, Op};
use rsc_logic::producer::LostWrites;
use rsc_model::Shard;
use rsc_protocol::shard::{Commit, ConnectionId, Grant};
use rsc_protocol::{EntryId, Incarnation, ShardKey};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::{Pid, Serial};
use crate::limits::CHECKPOINT_WITHIN;
use crate::oracle::{Expect, LostRecords, Token, token};
use crate::promise::Promise;
use crate::world::World;

fn claim_key(grant: &Grant) -> (Incarnation, Token) {
    (grant.group_incarnation, token(grant))
}

impl World {
    pub(crate) fn has_lost_records(&self) -> bool {
        !self.oracle.losses.all.is_empty()
    }

    /// The shard at `key` has just taken the place of `before`.
    pub(crate) fn note_lost_records(&mut self, key: &ShardKey, before: &Shard) {
        let records =
            |shard: &Shard| BTreeMap::from_iter(shard.entries().map(|it| (Serial::of(&it.record), it.id)));
        let (mut lost, now) = (records(before), &self.redis.nodes[key].shard);
        let (kept, losses) = (records(now), &mut self.oracle.losses);
        // The new shard may be of a history that has trimmed them.
        let is_missing = |stream: Option<Incarnation>, serial: &Serial, id: EntryId| {
            !kept.contains_key(serial)
                && Some(id) > now.trimmed_through().filter(|_| now.incarnation() == stream)
        };
        lost.retain(|serial, id| is_missing(before.incarnation(), serial, *id));
        for earlier in losses.all.iter_mut().filter(|it| it.key == *key) {
            earlier.records.retain(|serial, id| is_missing(Some(earlier.stream), serial, *id));
            // A client's report is a write to the shard, and may be gone with the rest.
            earlier.seen_by_client = false;
        }
        let seen_by_leader = losses.checkpointed.remove(key).filter(|serial| lost.contains_key(serial));
        if let Some(stream) = before.incarnation().filter(|_| !lost.is_empty()) {
            let (key, at) = (key.clone(), self.now);
            losses.all.push(LostRecords {
                key,
                stream,
                at,
                records: lost,
                seen_by_leader,
                seen_by_client: false,
            });
        }
    }

    pub(super) fn note_stored_again(&mut self, serial: Serial) {
        self.oracle.losses.all.iter_mut().for_each(|lost| _ = lost.records.remove(&serial));
    }

    /// A leader was answered that `newest` is the shard's newest entry.
    pub(crate) fn note_verified(&mut self, leader: Pid, key: ShardKey, newest: EntryId) {
        let (node, began) = (&self.redis.nodes[&key], self.now);
        let entry = node.shard.entries().find(|entry| entry.id == newest);
        let (Some(serial), restarts) = (entry.map(|entry| Serial::of(&entry.record)), node.restarts) else {
            return;
        };
        self.after(CHECKPOINT_WITHIN, move |world| {
            let worked =
                world.coordinator.leader() == Some(leader) && world.process(leader).frozen_until <= began;
            if worked && world.redis.nodes[&key].restarts == restarts {
                world.oracle.losses.checkpointed.insert(key, serial);
            }
        });
    }

    pub(crate) fn note_reports(&mut self, op: &Op, changes: &Changes) {
        let losses = &mut self.oracle.losses;
        match op {
            _ if changes.is_empty() => {}
            Op::Found { finding: Finding::Loss { .. }, .. } => losses.reported_at = Some(self.now),
            Op::Found { finding: Finding::LossyShards { .. }, .. } => {
                (losses.reported_at, losses.announced_at) = (Some(self.now), Some(self.now));
            }
            _ => {}
        }
    }

    /// A client says that the record with this id is gone.
    pub(super) fn note_client_saw(&mut self, key: &ShardKey, id: EntryId) {
        let latest = self.oracle.losses.all.iter_mut().rfind(|lost| lost.key == *key);
        if let Some(lost) = latest.filter(|lost| lost.records.values().any(|it| *it == id)) {
            lost.seen_by_client = true;
        }
    }

    pub(crate) fn check_producer_loss(&mut self, pid: Pid, loss: &LostWrites) {
        self.check_loss_report(Probe::ProducerLoss, loss);
        self.oracle.losses.told_at.insert((pid, loss.shard), self.now);
        let shards = self.coordinator.state.shards(&self.stream).unwrap_or_default();
        if let Some(((_, shard), id)) =
            shards.iter().find(|(index, _)| *index == loss.shard).zip(loss.last_stored)
        {
            self.note_client_saw(&shard.key, id);
        }
    }

    /// Records a claim. A duplicate that nobody waits for has connection 0, and is ignored.
    pub(crate) fn note_claim(&mut self, grant: &Grant, connection: ConnectionId) {
        if connection != ConnectionId(0) {
            let restarts = self.redis.nodes[&grant.shard.key].restarts;
            self.oracle.losses.claims.insert(claim_key(grant), restarts);
        }
    }

    /// How often the shard had restarted when the grant was last claimed.
    pub(crate) fn restarts_at_claim(&self, grant: &Grant) -> Option<u64> {
        self.oracle.losses.claims.get(&claim_key(grant)).copied()
    }

    /// A commit sent before its reader could know of a rollback names ids from before the rollback. If new records have
    /// taken those ids, the commit passes them and the reader is told only afterwards, so they are no longer required.
    pub(crate) fn excuse_commit_across_rollback(&mut self, commit: &Commit, claimed_in: Option<u64>) {
        let (key, ahead) = (&commit.grant.shard.key, commit.release.as_deref().unwrap_or_default());
        let node = &self.redis.nodes[key];
        if claimed_in != Some(node.restarts)
            && self.plan.has(Feature::ClockJump)
            && self.oracle.recovery.has_lost_data()
        {
            let passed = node.shard.entries().filter(|it| it.id <= commit.through || ahead.contains(&it.id));
            let Some(model) = self.oracle.model_mut(commit.grant.group_incarnation) else { return };
            for serial in passed.map(|entry| Serial::of(&entry.record)) {
                if model.expected(serial) == Expect::Required {
                    model.set(serial, Expect::Optional);
                }
            }
        }
    }

    pub(crate) fn check_losses_reported(&mut self) {
        let stream = self.coordinator.state.stream(&self.stream).ok().map(|stream| stream.incarnation);
        for lost in std::mem::take(&mut self.oracle.losses.all).iter().filter(|it| Some(it.stream) == stream)
        {
            if let Some(why) =
                self.why_health_must_report(lost).filter(|_| self.oracle.losses.reported_at < Some(lost.at))
            {
                let detail = format!(
                    "{} lost records at {:?}, and health lacks that, though {why}",
                    lost.key, lost.at
                );
                self.fail(Promise::ReportedLoss, detail);
            }
            lost.records.keys().for_each(|&serial| self.check_producer_told(lost, serial));
        }
    }

    fn why_health_must_report(&mut self, lost: &LostRecords) -> Option<&'static str> {
        let is_reused =
            |id: &EntryId| self.oracle.sends.iter().filter(|it| it.stored == Some(*id)).count() > 1;
        let seen = lost.seen_by_leader.and_then(|serial| lost.records.get(&serial));
        let reused = self.plan.has(Feature::ClockJump) && lost.records.values().any(is_reused);
        // A watermark cannot show a loss once new records have taken the same ids, or have been dropped past it.
        let by_leader = seen.is_some() && !reused && !self.plan.has(Feature::DropOldest);
        if reused {
            self.hit(Probe::ReusedId);
        }
        if lost.seen_by_client {
            self.hit(Probe::LossSeenByClient);
            return Some("a client noticed it");
        }
        by_leader.then(|| {
            self.hit(Probe::LossSeenByLeader);
            "a leader had seen them"
        })
    }

    fn check_producer_told(&mut self, lost: &LostRecords, serial: Serial) {
        let (send, losses) = (&self.oracle.sends[serial.0], &self.oracle.losses);
        let Some((pid, (receipt, at))) = send.producer.filter(|&pid| self.is_alive(pid)).zip(send.receipt)
        else {
            return;
        };
        if lost.at < at + CHECKPOINT_WITHIN || losses.announced_at > Some(lost.at) {
            // One notice covers all that the producer had stored in the shard until then.
            let told = losses.told_at.get(&(pid, receipt.shard)).is_some_and(|&told| told >= at.min(lost.at));
            self.hit(Probe::LossOfLiveProducer);
            if !told {
                let detail = format!("{pid} was not told that {} lost {serial:?}", lost.key);
                self.fail(Promise::ReportedLoss, detail);
            }
        }
    }
}
