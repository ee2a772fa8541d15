//! Follows each record from its send to its handlers: stored-once, no-loss, key-order and quiet-handover.

use rsc_logic::producer::{Cause, Receipt, SendError};
use rsc_model::Effects;
use rsc_protocol::shard::{Commit, Grant};
use rsc_protocol::{EntryId, GroupName, Incarnation, KeyHash, Record, ShardKey};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::{Pid, Serial};
use crate::oracle::{Expect, SentRecord, token};
use crate::promise::Promise;
use crate::world::World;

impl World {
    pub(crate) fn new_record(&mut self, producer: Option<Pid>, key: Option<u8>) -> (Serial, Record) {
        let serial = Serial(self.oracle.sends.len());
        let previous = producer.zip(key).and_then(|chain| {
            let (sent, _) = self.oracle.chains.entry(chain).or_insert((serial, None));
            Some(std::mem::replace(sent, serial)).filter(|&previous| previous != serial)
        });
        self.oracle.sends.push(SentRecord {
            producer,
            key,
            previous,
            stored: None,
            sequence: None,
            denied: false,
            receipt: None,
        });
        let record = Record::new(serial.0.to_le_bytes().to_vec());
        (serial, Record { key: key.map(|key| vec![key].into()), ..record })
    }

    pub(crate) fn check_effects(&mut self, key: &ShardKey, stream: Option<Incarnation>, effects: &Effects) {
        if self.is_results(key) {
            return effects.added.iter().for_each(|entry| self.check_result(Serial::of(&entry.record).0));
        }
        for entry in &effects.added {
            self.check_store(stream, Serial::of(&entry.record), entry.id);
        }
        if !effects.dropped.is_empty() {
            self.hit(Probe::DroppedOldest);
        }
        for serial in effects.dropped.iter().map(|entry| Serial::of(&entry.record)) {
            for model in self.oracle.models.iter_mut().filter(|it| it.expected(serial) == Expect::Required) {
                if !self.redis.is_held(&model.name, serial) {
                    model.set(serial, Expect::Optional);
                }
            }
        }
        if !effects.removed.is_empty() && stream.is_some() {
            self.hit(Probe::Trimmed);
        }
        for serial in effects.removed.iter().map(|entry| Serial::of(&entry.record)) {
            let requiring = self.oracle.models.iter().filter(|it| it.expected(serial) == Expect::Required);
            for group in Vec::from_iter(requiring.map(|model| model.name.clone())) {
                if self.redis.is_held(&group, serial) {
                    self.hit(Probe::HeldTrimmed);
                } else {
                    self.fail(Promise::NoLoss, format!("{serial:?} left {key} before {group} handled it"));
                }
            }
        }
    }

    fn check_store(&mut self, stream: Option<Incarnation>, serial: Serial, id: EntryId) {
        self.note_stored_again(serial);
        let send = &mut self.oracle.sends[serial.0];
        let (earlier, denied, chain) = (send.stored.replace(id), send.denied, send.producer.zip(send.key));
        if !self.oracle.recovery.excuses(serial) {
            if let Some(earlier) = earlier {
                let detail = format!("{serial:?} is stored as {earlier} and again as {id}");
                self.fail(Promise::StoredOnce, detail);
            } else if denied {
                let detail = format!("{serial:?} is stored after its send failed for sure");
                self.fail(Promise::StoredOnce, detail);
            }
            let newest = chain.and_then(|chain| self.oracle.chains.get_mut(&chain)?.1.replace(serial));
            if let Some(later) = newest.filter(|&newest| newest > serial) {
                self.fail(Promise::KeyOrder, format!("{serial:?} is stored after {later:?} of its key"));
            }
            let models =
                self.oracle.models.iter_mut().filter(|it| it.moving.is_none() && it.stream == stream);
            models.for_each(|model| model.set(serial, Expect::Required));
            if self.oracle.recovery.has_lost_data() {
                self.hit(Probe::CheckedAfterRepair);
            }
        }
    }

    pub(crate) fn check_outcome(&mut self, serial: Serial, outcome: Result<Receipt, SendError>) {
        let send = &mut self.oracle.sends[serial.0];
        let (probe, truthful) = match &outcome {
            Ok(receipt) => (Probe::Stored, send.stored == Some(receipt.id)),
            // A duplicate of the request may have stored it just before the stream was deleted.
            Err(SendError::NotStored(Cause::StreamDeleted(_))) if self.plan.has(Feature::Repeat) => {
                (Probe::NotStored, true)
            }
            Err(SendError::NotStored(_)) => (Probe::NotStored, send.stored.is_none()),
            Err(SendError::Unknown(_)) => (Probe::Unknown, true),
        };
        let stored = send.stored;
        send.denied = matches!(probe, Probe::NotStored);
        send.receipt = outcome.as_ref().ok().map(|receipt| (*receipt, self.now));
        self.hit(probe);
        if let Err(error) = &outcome {
            trace!(self, "{serial:?}: {error}");
        }
        if !truthful && !self.oracle.recovery.excuses(serial) {
            let detail = format!("{serial:?} is stored as {stored:?}, but got {outcome:?}");
            self.fail(Promise::StoredOnce, detail);
        }
    }

    /// A handler is given these records, as one batch.
    pub(crate) fn check_delivery(&mut self, pid: Pid, grant: &Grant, serials: &[Serial]) {
        self.check_grant_age(grant);
        for (at, &serial) in serials.iter().enumerate() {
            if let Some((promise, detail)) = self.fault_in_delivery(grant, serial, &serials[..at]) {
                self.fail(promise, format!("{} starts {serial:?}, {detail}", grant.group));
            }
            self.check_token(grant, serial);
            self.check_delay(grant, serial);
            self.note_share(pid, serial);
        }
    }

    fn fault_in_delivery(&self, grant: &Grant, serial: Serial, with: &[Serial]) -> Option<(Promise, String)> {
        let oracle = &self.oracle;
        let model =
            oracle.model_of(grant).filter(|model| model.counts(grant) && !oracle.recovery.excuses(serial))?;
        let may_restart = self.plan.has(Feature::DropOldest) || oracle.recovery.has_lost_data();
        match model.expected(serial) {
            Expect::Forbidden => return Some((Promise::Seek, "which it was put beyond".into())),
            _ if self.is_mixed(&grant.group) => return None,
            // A stage handles a record again whenever it is unsure of its commit, and exactly-once is checked instead.
            Expect::Handled(_) if self.is_stage(&grant.group) => {}
            Expect::Handled(Some(by)) if may_restart && model.restarted.contains(&by) => {}
            Expect::Handled(Some(by))
                if by == token(grant) || by.0 < grant.epoch && model.released.contains(&by) =>
            {
                return Some((Promise::QuietHandover, format!("which was acknowledged under {by:?}")));
            }
            _ => {}
        }
        let previous = |serial: &Serial| oracle.sends[serial.0].previous;
        std::iter::successors(previous(&serial), previous)
            .find(|earlier| model.expected(*earlier) == Expect::Required && !with.contains(earlier))
            .map(|earlier| (Promise::KeyOrder, format!("though {earlier:?} of its key has not succeeded")))
    }

    /// A handler succeeded. A version 1 member has no grant.
    pub(crate) fn note_handled(&mut self, group: &GroupName, grant: Option<&Grant>, serials: &[Serial]) {
        let model = self.oracle.models.iter_mut().find(|model| model.name == *group);
        let Some(model) = model else { return };
        serials.iter().for_each(|serial| _ = model.held.set_aside.remove(serial));
        model.held.ever_handled.extend(serials);
        if grant.is_some_and(|grant| !model.counts(grant)) {
            return;
        }
        for &serial in serials {
            let (probe, by) = match model.expected(serial) {
                Expect::Handled(by) => (Probe::Redelivered, by.max(grant.map(token))),
                _ => (Probe::Handled, grant.map(token)),
            };
            self.coverage.count(probe);
            model.set(serial, Expect::Handled(by));
        }
    }

    /// A shard stored a dead letter. Only from here on may the position pass its record, or its key go on.
    pub(crate) fn note_dead_letter(
        &mut self,
        key: &ShardKey,
        group: &GroupName,
        grant: Option<&Grant>,
        id: EntryId,
    ) {
        let entry = self.redis.nodes[key].shard.entries().find(|entry| entry.id == id);
        let serial = Serial::of(&entry.expect("a letter is copied from its entry").record);
        self.note_position(Probe::LetterInsideBatch, key, id);
        self.note_letters(group, grant, &[serial]);
    }

    /// Whether no seek of the group is under way, which would undo a skip in some shards and not in others.
    pub(crate) fn is_at_rest(&self, group: &GroupName) -> bool {
        self.oracle.models.iter().any(|model| model.name == *group && model.moving.is_none())
    }

    /// A shard accepted a commit. It may pass only those records of its slice that are handled or held.
    pub(crate) fn check_commit(&mut self, Commit { grant, through, .. }: &Commit) {
        self.check_owner(grant, "committed");
        self.note_position(Probe::CommitInsideBatch, &grant.shard.key, *through);
        self.check_lag(grant, Some(*through));
        let Some(model) = self.oracle.model_of(grant) else { return };
        let is_due = |serial: &Serial| {
            model.expected(*serial) == Expect::Required
                || model.held.set_aside.get(serial) == Some(&token(grant))
                    && !model.held.ever_handled.contains(serial)
        };
        let is_own = |serial: &Serial| grant.slice.keys.contains(self.key_of(*serial));
        let passed = self.redis.nodes[&grant.shard.key].shard.entries().take_while(|it| it.id <= *through);
        let due = passed.map(|entry| Serial::of(&entry.record)).filter(is_due).filter(is_own);
        let skipped = due.into_iter().find(|&serial| !self.redis.is_held(&grant.group, serial));
        if let Some(serial) = skipped {
            let detail =
                format!("{} committed past {serial:?}, which is neither handled nor held", grant.group);
            self.fail(Promise::NoLoss, detail);
        }
    }

    pub(crate) fn key_of(&self, serial: Serial) -> KeyHash {
        self.oracle.sends[serial.0].key_hash()
    }
}
