//! Follows held records, for no-loss, and the keys that fail or wait, for key-isolation.
//!
//! A record counts as held only if a shard has it. What a reader believes counts for nothing.

use std::time::Duration;

use rsc_model::Shard;
use rsc_protocol::shard::{Claimed, Denied, Grant, GroupRef, HeldUpdated, Redrive, UpdateHeld};
use rsc_protocol::{GroupName, GroupOrder, Incarnation, KeyHash, ShardKey};

use crate::clients::{KeyFault, KeyFaultKind};
use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Serial;
use crate::limits::DELAY_ROUNDING;
use crate::oracle::{Expect, token};
use crate::promise::Promise;
use crate::world::{Redis, World};

fn held_in<'a>(shard: &'a Shard, group: &'a GroupName) -> impl Iterator<Item = Serial> + 'a {
    shard.held_records(group).map(|held| Serial::of(&held.entry.record))
}

impl Redis {
    /// The records that a group holds, in all shards.
    pub(crate) fn held<'a>(&'a self, group: &'a GroupName) -> impl Iterator<Item = Serial> + 'a {
        self.nodes.values().flat_map(move |node| held_in(&node.shard, group))
    }

    pub(super) fn is_held(&self, group: &GroupName, serial: Serial) -> bool {
        self.held(group).any(|held| held == serial)
    }
}

impl World {
    /// Runs a request on a shard, and also returns the records that the group no longer holds there.
    pub(crate) fn on_held<T>(
        &mut self,
        key: &ShardKey,
        group: &GroupName,
        run: impl FnOnce(&mut Shard, u64) -> T,
    ) -> (T, Vec<Serial>) {
        self.on_shard(key, |shard, now_ms| {
            let mut gone = Vec::from_iter(held_in(shard, group));
            let answer = run(shard, now_ms);
            let kept = Vec::from_iter(held_in(shard, group));
            gone.retain(|serial| !kept.contains(serial));
            (answer, gone)
        })
    }

    /// Records that have left a queue must be handled, or held elsewhere.
    pub(crate) fn check_still_held(&mut self, group: Incarnation, gone: &[Serial], cause: &str) {
        let Some(model) = self.oracle.models.iter().find(|model| model.incarnation == group) else { return };
        let mut required = gone.iter().filter(|&&serial| model.expected(serial) == Expect::Required);
        if let Some(serial) = required.find(|&&serial| !self.redis.is_held(&model.name, serial)) {
            self.fail(Promise::NoLoss, format!("{cause} dropped {serial:?}, which {} held", model.name));
        }
    }

    /// A shard has answered an update, which removed `gone`.
    pub(crate) fn check_update(
        &mut self,
        update: &UpdateHeld,
        answer: &Result<HeldUpdated, Denied>,
        gone: &[Serial],
    ) {
        let grant = &update.grant;
        self.check_still_held(grant.group_incarnation, gone, "an update");
        let updated = match answer {
            Ok(updated) => updated,
            Err(Denied::Unclaimed) => return self.hit(Probe::StaleUpdate),
            Err(_) => return,
        };
        self.check_owner(grant, "updated held keys");
        self.check_lag(grant, None);
        if let Some(model) = self.oracle.model_mut(grant.group_incarnation) {
            model
                .held
                .updates
                .insert(token(grant), update.updates + u64::from(grant.order == GroupOrder::Key));
        }
        if updated.is_full {
            self.hit(Probe::HeldFull);
        }
        for (asked, done) in update.keys.iter().zip(&updated.keys) {
            let fault = self.key_fault(&grant.group, asked.key).filter(|fault| fault.is_active(self.now));
            for serial in asked.add[..done.added].iter().map(|held| Serial::of(&held.entry.record)) {
                let hangs = fault.is_some_and(|fault| fault.kind == KeyFaultKind::Hangs);
                self.hit(if hangs { Probe::HungSetAside } else { Probe::SetAside });
                let model = self.oracle.model_mut(grant.group_incarnation);
                if let Some(model) = model.filter(|model| model.expected(serial) == Expect::Required) {
                    model.held.set_aside.insert(serial, token(grant));
                }
            }
        }
    }

    /// A step of a move has removed `gone` from its shard.
    pub(crate) fn check_moved(&mut self, of: &GroupRef, gone: &[Serial]) {
        self.check_still_held(of.incarnation, gone, "a move");
        let Some(model) = self.oracle.model_mut(of.incarnation).filter(|_| !gone.is_empty()) else { return };
        let known = model.held.moved.len();
        model.held.moved.extend(gone);
        let is_again = model.held.moved.len() < known + gone.len();
        self.hit(if is_again { Probe::MovedAgain } else { Probe::HeldMoved });
    }

    /// A rollback can bring back a position from before a seek, which is past records that were set aside since.
    pub(super) fn forget_passed_before_rollback(&mut self, grant: &Grant, claimed: &Claimed) {
        let (sends, has_lost_data) = (&self.oracle.sends, self.oracle.recovery.has_lost_data());
        let is_passed = |serial: Serial| sends[serial.0].stored.is_some_and(|id| id <= claimed.position);
        for model in self.oracle.models.iter_mut().filter(|_| has_lost_data) {
            model.held.set_aside.retain(|&serial, by| *by != token(grant) || !is_passed(serial));
        }
    }

    pub(super) fn note_inherited(&mut self, grant: &Grant, claimed: &Claimed) {
        if !claimed.held.is_empty() {
            self.hit(if grant.order == GroupOrder::Key { Probe::HeldInherited } else { Probe::HeldByShard });
        }
    }

    /// A shard has taken a redriven record. Its group must get it, and no other may.
    pub(crate) fn note_redriven(&mut self, request: &Redrive, serial: Serial) {
        self.hit(if request.is_moved { Probe::Redriven } else { Probe::RedrivenByShard });
        let is_excused = self.oracle.recovery.excuses(serial);
        let key = self.key_of(serial);
        for model in &mut self.oracle.models {
            if model.incarnation != request.of.incarnation {
                model.set(serial, Expect::Forbidden);
                continue;
            } else if model.moving.is_none() && !is_excused {
                model.set(serial, Expect::Required);
            }
            // A record that is set aside behind it loses its delay, since only a queue's first has one.
            model.held.urged.insert(key);
        }
    }

    pub(crate) fn note_urged(&mut self, of: &GroupRef, key: KeyHash) {
        self.hit(Probe::KeyUrged);
        self.oracle.model_mut(of.incarnation).into_iter().for_each(|model| _ = model.held.urged.insert(key));
    }

    /// A handler has asked for a delay, and returned.
    pub(crate) fn note_delay(&mut self, grant: &Grant, serial: Serial, delay: Duration) {
        self.hit(Probe::Delay);
        if let Some(model) = self.oracle.models.iter_mut().find(|model| model.counts(grant)) {
            model.held.delays.insert(serial, (self.now + delay, grant.clone()));
        }
    }

    /// A record starts no sooner than its handler asked, under the same grant or after a handover of a slice that had
    /// room to hold it. Redis keeps that time by its own clock.
    pub(super) fn check_delay(&mut self, grant: &Grant, serial: Serial) {
        let key = self.key_of(serial);
        let Some(model) = self.oracle.models.iter_mut().find(|model| model.counts(grant)) else { return };
        let Some((due, asked_under)) = model.held.delays.remove(&serial) else { return };
        let is_handed_over = asked_under.order == GroupOrder::Key
            && self.plan.held_limits.is_none()
            && model.released.contains(&token(&asked_under));
        let is_excused = model.held.urged.contains(&key)
            || self.plan.has(Feature::ClockJump)
            || self.oracle.recovery.has_lost_data()
            || model.restarted.contains(&token(&asked_under))
            || grant.epoch < asked_under.epoch
            || self.is_stage(&grant.group)
            || self.is_mixed(&grant.group);
        if is_excused || !is_handed_over && asked_under != *grant {
            return;
        } else if is_handed_over {
            self.hit(Probe::DelayInherited);
        }
        if self.now + DELAY_ROUNDING < due {
            let detail =
                format!("{} starts {serial:?} {:?} before its delay ends", grant.group, due - self.now);
            self.fail(Promise::KeyIsolation, detail);
        }
    }

    /// The last fault of a key in a group's handlers, which may be over.
    pub(crate) fn key_fault(&self, group: &GroupName, key: KeyHash) -> Option<KeyFault> {
        self.desired.groups.iter().find(|it| it.name == *group)?.faults.get(&key).copied()
    }

    pub(crate) fn has_key_faults(&self) -> bool {
        self.desired.groups.iter().any(|group| !group.faults.is_empty())
    }

    /// Forgets the faults that are over. Returns whether the others may hold up only their own keys.
    pub(super) fn isolates_faults(&mut self) -> bool {
        let now = self.now;
        self.desired.groups.iter_mut().for_each(|group| group.faults.retain(|_, fault| fault.is_active(now)));
        let mut failing = self.desired.groups.iter().filter(|group| !group.faults.is_empty());
        failing.all(|group| self.is_ordered_by_key(&group.name) && self.plan.held_limits.is_none())
    }

    /// Ends every fault but those for good that key-isolation covers. Records without a key hold up a reshard.
    pub(crate) fn cure_keys_that_block(&mut self) {
        for at in 0..self.desired.groups.len() {
            let is_by_key = self.is_ordered_by_key(&self.desired.groups[at].name);
            let faults = &mut self.desired.groups[at].faults;
            faults.retain(|&key, fault| is_by_key && key != KeyHash::NO_KEY && fault.until.is_none());
        }
    }
}
