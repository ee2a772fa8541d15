//! The part of key-order that a database relies on: a record's sequence is the same on every delivery, and above those of
//! its key's handled records.

use rsc_protocol::Sequence;
use rsc_protocol::shard::Grant;

use crate::feature::Feature;
use crate::ids::Serial;
use crate::oracle::{Expect, token};
use crate::promise::Promise;
use crate::world::World;

impl World {
    /// A handler is given this record.
    pub(crate) fn check_sequence(&mut self, grant: &Grant, serial: Serial, sequence: Sequence) {
        if self.oracle.recovery.excuses(serial) || self.is_mixed(&grant.group) {
            return;
        }
        let earlier = self.oracle.sends[serial.0].sequence.replace(sequence);
        let fault = match earlier {
            Some(earlier) if earlier != sequence => Some(format!("but it had {earlier}")),
            _ => self.overtaken(grant, serial, sequence).map(|other| format!("not above handled {other:?}")),
        };
        if let Some(fault) = fault {
            let detail = format!("{} gets {serial:?} with the sequence {sequence}, {fault}", grant.group);
            self.fail(Promise::KeyOrder, detail);
        }
    }

    /// A handled record of the key, for which a database would skip this unhandled one.
    fn overtaken(&self, grant: &Grant, serial: Serial, sequence: Sequence) -> Option<Serial> {
        let (oracle, sent) = (&self.oracle, &self.oracle.sends[serial.0]);
        let model = oracle.model_of(grant).filter(|model| model.counts(grant))?;
        let key = sent.producer.and(sent.key).filter(|_| model.expected(serial) == Expect::Required)?;
        // A redriven record goes before those that are unacknowledged, which a crashed owner or a hung handler may have handled.
        // So may a stage, which forgets at every claim what it has not committed.
        let keeps_acks = !self.plan.has(Feature::HungKeys) && !self.is_stage(&grant.group);
        let counts = |by| sent.stored.is_some() || by == token(grant) && keeps_acks;
        let is_handled = |other| matches!(model.expected(other), Expect::Handled(Some(by)) if counts(by));
        let is_not_below = |other: Serial| {
            let sent = &oracle.sends[other.0];
            sent.producer.and(sent.key) == Some(key) && sent.sequence >= Some(sequence)
        };
        let mut others = (0..oracle.sends.len()).map(Serial);
        others.find(|&other| is_not_below(other) && is_handled(other) && !oracle.recovery.excuses(other))
    }
}
