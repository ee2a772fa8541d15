//! exactly-once: a stage's outputs and a named producer's lines are each stored once, and in order for each key.
//!
//! A stage's handler emits other outputs at every call. Of a record's calls, only one that succeeded may have its outputs stored,
//! and then all of them.

use rsc_logic::source::{NamedError, NamedSource};
use rsc_protocol::shard::{Grant, Outputs};
use rsc_protocol::{GroupName, Record, ShardKey};

use crate::coverage::Probe;
use crate::feature::Feature;
use crate::ids::Serial;
use crate::oracle::{Attempt, Expect, Origin, ResultRecord, Settled};
use crate::promise::Promise;
use crate::world::World;

impl World {
    pub(crate) fn is_stage(&self, group: &GroupName) -> bool {
        self.desired.groups.iter().any(|it| it.name == *group && it.is_stage)
    }

    /// Whether this is a shard of the stream that stages and the named producer write to.
    pub(crate) fn is_results(&self, key: &ShardKey) -> bool {
        key.as_str().starts_with(self.results.as_str())
    }

    /// Its payload is its place among the results.
    fn new_result(&mut self, origin: Origin, key: Option<u8>) -> Record {
        let results = &mut self.oracle.pipeline.results;
        results.push(ResultRecord { origin, key, is_committed: false, is_stored: false });
        Record {
            key: key.map(|key| vec![key].into()),
            ..Record::new((results.len() - 1).to_le_bytes().to_vec())
        }
    }

    /// Adds a line to the named producer's input.
    pub(crate) fn add_line(&mut self) {
        let key = (!self.one_in(10)).then(|| self.rng.u8(..self.plan.keys));
        let number = self.oracle.pipeline.lines.last().map_or(0, |(number, _)| *number) + self.rng.u64(1..50);
        let record = self.new_result(Origin::Line, key);
        self.oracle.pipeline.lines.push((number, record));
    }

    /// What one call of a stage's handler emits for a record: up to three outputs, mostly under its key.
    pub(crate) fn new_outputs(&mut self, grant: &Grant, serial: Serial, succeeds: bool) -> Vec<Record> {
        let seek = self.oracle.model_of(grant).filter(|model| model.counts(grant)).map(|model| model.since);
        let count = [0, 1, 1, 1, 1, 2, 2, 3][self.rng.usize(..8)];
        let pipeline = &mut self.oracle.pipeline;
        let origin = Origin::Output(pipeline.attempts.len());
        pipeline.attempts.push(Attempt { group: grant.group_incarnation, seek, serial, succeeds });
        if let Some(seek) = seek.filter(|_| succeeds && count == 0) {
            pipeline.may_be_empty.insert((seek, serial));
        }
        let output = |_| {
            let key = if self.one_in(4) {
                Some(self.rng.u8(..self.plan.keys))
            } else {
                self.oracle.sends[serial.0].key
            };
            self.new_result(origin, key)
        };
        (0..count).map(output).collect()
    }

    /// A shard has taken a stage's request. Its outputs must be stored from here on.
    pub(crate) fn note_outputs(&mut self, outputs: Option<&Outputs>, probe: Probe) {
        let records = outputs.into_iter().flat_map(|it| &it.batches).flat_map(|(_, records)| records.iter());
        for record in records {
            self.coverage.count(probe);
            self.oracle.pipeline.results[Serial::of(&record.decode()).0].is_committed = true;
        }
    }

    /// These records have become dead letters, so none of their outputs may be stored.
    pub(crate) fn note_letters(&mut self, group: &GroupName, grant: Option<&Grant>, serials: &[Serial]) {
        self.note_handled(group, grant, serials);
        let model = self.oracle.model(group).filter(|model| grant.is_none_or(|grant| model.counts(grant)));
        let Some(seek) =
            model.filter(|model| model.moving.is_none() || grant.is_some()).map(|model| model.since)
        else {
            return;
        };
        for &serial in serials {
            let before = self.oracle.pipeline.settled.insert((seek, serial), Settled::Letter);
            if matches!(before, Some(Settled::By(_))) && !self.oracle.recovery.excuses(serial) {
                self.fail(
                    Promise::ExactlyOnce,
                    format!("{serial:?} is a dead letter of {group}, and has outputs"),
                );
            }
        }
    }

    /// A shard has stored the result with this place.
    pub(crate) fn check_result(&mut self, place: usize) {
        trace!(self, "result {place} is stored");
        if let Some(flaw) = self.flaw_in_result(place) {
            self.fail(Promise::ExactlyOnce, flaw);
        }
    }

    fn flaw_in_result(&mut self, place: usize) -> Option<String> {
        let (pipeline, recovery) = (&mut self.oracle.pipeline, &self.oracle.recovery);
        let result = &mut pipeline.results[place];
        let (was_stored, origin, key) =
            (std::mem::replace(&mut result.is_stored, true), result.origin, result.key);
        let Origin::Output(call) = origin else {
            let later =
                key.and_then(|key| pipeline.last_lines.insert(key, place)).filter(|later| *later > place);
            let flaw = was_stored.then(|| format!("line {place} is stored twice"));
            let flaw =
                flaw.or(later.map(|later| format!("line {place} is stored after line {later} of its key")));
            return flaw.filter(|_| !recovery.has_lost_data());
        };
        let Attempt { seek, serial, succeeds, .. } = pipeline.attempts[call];
        if !succeeds {
            return Some(format!("output {place} of {serial:?} is stored, though its attempt failed"));
        } else if recovery.excuses(serial) {
            return None;
        } else if was_stored && !pipeline.may_repeat {
            return Some(format!("output {place} of {serial:?} is stored twice"));
        }
        match *pipeline.settled.entry((seek?, serial)).or_insert(Settled::By(call)) {
            Settled::By(first) if first == call => {}
            other => {
                return Some(format!(
                    "output {place} of {serial:?} is stored, though that was settled as {other:?}"
                ));
            }
        }
        let send = &self.oracle.sends[serial.0];
        let last = pipeline.last_outputs.insert((seek?, send.producer.zip(send.key)?, key?), (serial, place));
        let (later, _) = last.filter(|last| *last > (serial, place) && !was_stored)?;
        Some(format!("output {place} of {serial:?} is stored after one of {later:?}, with the same keys"))
    }

    /// A run says only what is true of its lines, and stops only for a reason.
    pub(crate) fn check_import(&mut self, run: &NamedSource) {
        let pipeline = &mut self.oracle.pipeline;
        pipeline.is_imported |= run.is_closed();
        if self.oracle.recovery.has_lost_data() {
            return;
        }
        let through = if run.is_closed() { u64::MAX } else { run.stored_through() };
        let said =
            pipeline.lines.iter().skip(pipeline.checked_lines).take_while(|(number, _)| *number <= through);
        let missing = said
            .clone()
            .map(|(_, record)| Serial::of(record).0)
            .find(|&place| !pipeline.results[place].is_stored);
        pipeline.checked_lines += said.count();
        match (missing, run.error()) {
            (Some(place), _) => {
                self.fail(Promise::ExactlyOnce, format!("line {place} is said to be stored, and is not"))
            }
            (None, None | Some(NamedError::Superseded | NamedError::Send(_))) => {}
            (None, Some(error)) => self.fail(Promise::ExactlyOnce, format!("the import stops, as {error}")),
        }
    }

    /// Whether the named producer has yet to finish. A loss of data may leave it unable to.
    pub(crate) fn is_importing(&self) -> bool {
        self.plan.has(Feature::NamedProducer)
            && !self.oracle.pipeline.is_imported
            && !self.oracle.recovery.has_lost_data()
    }

    /// Once nothing is left to read or to relay, each record that a stage handled must have its outputs.
    pub(crate) fn check_all_outputs(&mut self) {
        let (pipeline, recovery) = (&self.oracle.pipeline, &self.oracle.recovery);
        let lost = pipeline.results.iter().enumerate().find_map(|(place, result)| {
            let Origin::Output(call) = result.origin else { return None };
            let Attempt { group, seek, serial, .. } = pipeline.attempts[call];
            let model =
                self.oracle.models.iter().find(|it| it.incarnation == group && !recovery.excuses(serial))?;
            // A record that `drop-oldest` takes before its commit is not handled again.
            let is_handled = seek == Some(model.since)
                && matches!(model.expected(serial), Expect::Handled(_))
                && !self.plan.has(Feature::DropOldest)
                && !self.redis.is_held(&model.name, serial);
            let is_due = match pipeline.settled.get(&(model.since, serial)) {
                Some(settled) => *settled == Settled::By(call),
                None => is_handled && !pipeline.may_be_empty.contains(&(model.since, serial)),
            };
            (!result.is_stored && (result.is_committed || is_due))
                .then(|| format!("output {place} of {serial:?} is missing"))
        });
        lost.into_iter().for_each(|detail| self.fail(Promise::ExactlyOnce, detail));
    }
}
