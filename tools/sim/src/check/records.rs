//! Follows each record from its send to its handlers: stored-once, no-loss, key-order and quiet-handover.

use std::fmt;

use rsc_logic::producer::{Cause, Receipt, SendError};
use rsc_protocol::shard::{Commit, Grant};
use rsc_protocol::{EntryId, GroupName, Incarnation, Record, ShardKey};

use super::{Mark, Promise};
use crate::coverage::Seen;
use crate::features::Feature;
use crate::world::{Pid, World};
use rsc_model::Effects;

/// Numbers the records of a run in the order sent. It is a record's payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub(super) usize);

impl Serial {
    pub(crate) fn of(record: &Record) -> Self {
        Self(usize::from_le_bytes(record.fields[0].1[..].try_into().expect("a payload is a serial")))
    }
}

impl fmt::Debug for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

pub(super) struct Send {
    /// None for a version 1 producer, which is promised no order.
    pub(super) producer: Option<Pid>,
    key: Option<u8>,
    /// The record before it of that producer and key.
    previous: Option<Serial>,
    pub(super) stored: Option<EntryId>,
    /// Its producer was told that it is not stored.
    pub(super) denied: bool,
    /// Or that it is, and when.
    pub(super) receipt: Option<(Receipt, std::time::Duration)>,
}

impl World {
    pub(crate) fn new_record(&mut self, producer: Option<Pid>, key: Option<u8>) -> (Serial, Record) {
        let serial = Serial(self.oracle.sends.len());
        let previous = producer.zip(key).and_then(|chain| {
            let (sent, _) = self.oracle.chains.entry(chain).or_insert((serial, None));
            Some(std::mem::replace(sent, serial)).filter(|&previous| previous != serial)
        });
        self.oracle.sends.push(Send { producer, key, previous, stored: None, denied: false, receipt: None });
        let record = Record::new(serial.0.to_le_bytes().to_vec());
        (serial, Record { key: key.map(|key| vec![key].into()), ..record })
    }

    pub(crate) fn check_effects(&mut self, key: &ShardKey, stream: Option<Incarnation>, effects: &Effects) {
        for entry in &effects.added {
            self.check_store(stream, Serial::of(&entry.record), entry.id);
        }
        if !effects.dropped.is_empty() {
            self.saw(Seen::DroppedOldest);
        }
        for serial in effects.dropped.iter().map(|entry| Serial::of(&entry.record)) {
            let owing = self.oracle.books.iter_mut().filter(|book| book.mark(serial) == Mark::Owed);
            owing.for_each(|book| book.set(serial, Mark::Free));
        }
        if !effects.removed.is_empty() && stream.is_some() {
            self.saw(Seen::Trimmed);
        }
        for serial in effects.removed.iter().map(|entry| Serial::of(&entry.record)) {
            if let Some(book) = self.oracle.books.iter().find(|book| book.mark(serial) == Mark::Owed) {
                self.fail(Promise::NoLoss, format!("{serial:?} left {key} before {} handled it", book.name));
            }
        }
    }

    fn check_store(&mut self, stream: Option<Incarnation>, serial: Serial, id: EntryId) {
        self.note_stored_again(serial);
        let send = &mut self.oracle.sends[serial.0];
        let (earlier, denied, chain) = (send.stored.replace(id), send.denied, send.producer.zip(send.key));
        if !self.oracle.lapse.covers(serial) {
            if let Some(earlier) = earlier {
                self.fail(
                    Promise::StoredOnce,
                    format!("{serial:?} is stored as {earlier} and again as {id}"),
                );
            } else if denied {
                self.fail(
                    Promise::StoredOnce,
                    format!("{serial:?} is stored after its send failed for sure"),
                );
            }
            let newest = chain.and_then(|chain| self.oracle.chains.get_mut(&chain)?.1.replace(serial));
            if let Some(later) = newest.filter(|&newest| newest > serial) {
                self.fail(Promise::KeyOrder, format!("{serial:?} is stored after {later:?} of its key"));
            }
            let books = self.oracle.books.iter_mut().filter(|it| it.moving.is_none() && it.stream == stream);
            books.for_each(|book| book.set(serial, Mark::Owed));
            if self.oracle.lapse.has_occurred() {
                self.saw(Seen::OwedAfterRepair);
            }
        }
    }

    pub(crate) fn check_outcome(&mut self, serial: Serial, outcome: Result<Receipt, SendError>) {
        let send = &mut self.oracle.sends[serial.0];
        let (seen, truthful) = match &outcome {
            Ok(receipt) => (Seen::Stored, send.stored == Some(receipt.id)),
            // A copy that overtook the request may have stored it, in a stream that has since taken it along.
            Err(SendError::NotStored(Cause::StreamDeleted(_))) if self.plan.has(Feature::Repeat) => {
                (Seen::NotStored, true)
            }
            Err(SendError::NotStored(_)) => (Seen::NotStored, send.stored.is_none()),
            Err(SendError::Unknown(_)) => (Seen::Unknown, true),
        };
        let stored = send.stored;
        send.denied = matches!(seen, Seen::NotStored);
        send.receipt = outcome.as_ref().ok().map(|receipt| (*receipt, self.now));
        self.saw(seen);
        if let Err(error) = &outcome {
            trace!(self, "{serial:?}: {error}");
        }
        if !truthful && !self.oracle.lapse.covers(serial) {
            self.fail(
                Promise::StoredOnce,
                format!("{serial:?} is stored as {stored:?}, but got {outcome:?}"),
            );
        }
    }

    /// A handler is given these records, as one batch.
    pub(crate) fn check_delivery(&mut self, grant: &Grant, serials: &[Serial]) {
        self.check_proof(grant);
        for (at, &serial) in serials.iter().enumerate() {
            if let Some((promise, detail)) = self.fault_in_delivery(grant, serial, &serials[..at]) {
                self.fail(promise, format!("{} starts {serial:?}, {detail}", grant.group));
            }
        }
    }

    fn fault_in_delivery(&self, grant: &Grant, serial: Serial, with: &[Serial]) -> Option<(Promise, String)> {
        let oracle = &self.oracle;
        let book = oracle.book_of(grant).filter(|book| book.counts(grant) && !oracle.lapse.covers(serial))?;
        match book.mark(serial) {
            Mark::Barred => return Some((Promise::Seek, "which it was put beyond".into())),
            _ if self.is_mixed(&grant.group) => return None,
            Mark::Handled(Some(by))
                if by == grant.epoch
                    || by < grant.epoch && book.released.contains(&(grant.shard.key.clone(), by)) =>
            {
                return Some((Promise::QuietHandover, format!("which was acknowledged under epoch {by}")));
            }
            _ => {}
        }
        let previous = |serial: &Serial| oracle.sends[serial.0].previous;
        std::iter::successors(previous(&serial), previous)
            .find(|earlier| book.mark(*earlier) == Mark::Owed && !with.contains(earlier))
            .map(|earlier| (Promise::KeyOrder, format!("though {earlier:?} of its key has not succeeded")))
    }

    /// A handler succeeded. A version 1 member has no grant.
    pub(crate) fn note_handled(&mut self, group: &GroupName, grant: Option<&Grant>, serials: &[Serial]) {
        let book = self.oracle.books.iter_mut().find(|book| book.name == *group);
        let Some(book) = book.filter(|book| grant.is_none_or(|grant| book.counts(grant))) else { return };
        let epoch = grant.map(|grant| grant.epoch);
        for &serial in serials {
            let (seen, epoch) = match book.mark(serial) {
                Mark::Handled(by) => (Seen::Redelivered, by.max(epoch)),
                _ => (Seen::Handled, epoch),
            };
            self.coverage.count(seen);
            book.set(serial, Mark::Handled(epoch));
        }
    }

    /// A shard stored a dead letter. Only from here on may the position pass its record, or its key go on.
    pub(crate) fn note_letter(
        &mut self,
        key: &ShardKey,
        group: &GroupName,
        grant: Option<&Grant>,
        id: EntryId,
    ) {
        let entry = self.redis.nodes[key].shard.entries().find(|entry| entry.id == id);
        let serial = Serial::of(&entry.expect("a letter is copied from its entry").record);
        self.note_handled(group, grant, &[serial]);
    }

    /// Whether no seek of the group is under way, which would undo a skip in some shards and not in others.
    pub(crate) fn is_at_rest(&self, group: &GroupName) -> bool {
        self.oracle.books.iter().any(|book| book.name == *group && book.moving.is_none())
    }

    /// A shard accepted a commit.
    pub(crate) fn check_commit(&mut self, Commit { grant, through, .. }: &Commit) {
        self.check_owner(grant, "committed");
        let Some(book) = self.oracle.book_of(grant) else { return };
        let passed = self.redis.nodes[&grant.shard.key].shard.entries().take_while(|it| it.id <= *through);
        let skipped = passed.map(|entry| Serial::of(&entry.record)).find(|&it| book.mark(it) == Mark::Owed);
        if let Some(serial) = skipped {
            self.fail(
                Promise::NoLoss,
                format!("{} committed past {serial:?} without handling it", grant.group),
            );
        }
    }
}
