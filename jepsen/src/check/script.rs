//! Writes the small histories of the checkers' tests: one stream, one group, a producer and two consumers.

use rsc::EntryId;

use super::facts::Facts;
use super::{Checker, Finding};
use crate::bounds::PULSE;
use crate::history::*;

pub(crate) const PRODUCER: ProcessId = 1;
pub(crate) const A: ProcessId = 2;
pub(crate) const B: ProcessId = 3;

pub(crate) const TIMEOUT_MS: u64 = 30_000;

pub(crate) struct Script {
    events: Vec<Event>,
    now: Time,
    sent: u64,
    /// The shard that records go to.
    pub(crate) shard: u32,
    pub(crate) generation: u64,
    /// What [`Self::finish`] finds in Redis.
    pub(crate) in_redis: Vec<(Place, RecordId)>,
    /// The last look at the cluster.
    pub(crate) view: View,
}

impl Script {
    pub(crate) fn new() -> Self {
        Self::with_trimming(false)
    }

    pub(crate) fn with_trimming(trims: bool) -> Self {
        let (stream, group) = (String::from("s"), String::from("g"));
        let groups = vec![GroupView {
            stream: stream.clone(),
            name: group.clone(),
            generation: 1,
            resharding: false,
            stable: true,
            owners: vec![Some(A)],
            lag: Some(0),
        }];
        let view = View { leaders: vec![Some(1); 3], groups, draining: true, ..View::default() };
        let mut script =
            Self { events: Vec::new(), now: 0, sent: 0, shard: 0, generation: 1, in_redis: Vec::new(), view };
        script.harness(What::Stream { name: stream.clone(), trims });
        script.harness(What::Group { stream: stream.clone(), name: group.clone() });
        let producer = Role::Producer { stream: stream.clone(), timeout_ms: TIMEOUT_MS };
        let consumer = Role::Consumer { stream, group, style: Style::Serial };
        for (process, name, role) in
            [(PRODUCER, "p", producer), (A, "a", consumer.clone()), (B, "b", consumer)]
        {
            script.harness(What::Started { process, name: name.into(), role: Box::new(role) });
        }
        script
    }

    pub(crate) fn by(&mut self, by: ProcessId, what: What) -> Time {
        self.now += 1;
        self.events.push(Event { at: self.now, by, what });
        self.now
    }

    pub(crate) fn harness(&mut self, what: What) -> Time {
        self.by(HARNESS, what)
    }

    /// Time passes on a responsive machine.
    pub(crate) fn pulses(&mut self, count: usize) {
        for _ in 0..count {
            self.now += PULSE.as_micros() as Time;
            self.harness(What::Pulse);
        }
    }

    /// This many hundredths of the producer's timeout pass.
    pub(crate) fn spend_timeout(&mut self, percent: u64) {
        self.now += 10 * TIMEOUT_MS * percent;
    }

    /// An hour passes on a machine that does not keep up.
    pub(crate) fn stall(&mut self) {
        self.now += 3_600_000_000;
    }

    pub(crate) fn place(&self, record: RecordId) -> Place {
        Place(self.shard, EntryId { ms: record.1, seq: 0 })
    }

    pub(crate) fn send(&mut self, key: u32) -> RecordId {
        self.sent += 1;
        self.by(PRODUCER, What::Send { seq: self.sent, key });
        RecordId(PRODUCER, self.sent)
    }

    pub(crate) fn store(&mut self, key: u32) -> RecordId {
        let record = self.send(key);
        let place = self.place(record);
        self.by(PRODUCER, What::Stored { seq: record.1, place });
        self.in_redis.push((place, record));
        record
    }

    pub(crate) fn assign(&mut self, by: ProcessId, shard: u32, token: u64) -> Grant {
        let grant = Grant { shard, token };
        self.by(by, What::Assigned { grant, generation: self.generation });
        grant
    }

    pub(crate) fn begin(&mut self, by: ProcessId, grant: Grant, record: RecordId) {
        self.by(by, What::Begin { record, grant, id: self.place(record).1 });
    }

    pub(crate) fn handle(&mut self, by: ProcessId, grant: Grant, record: RecordId) -> Time {
        self.begin(by, grant, record);
        self.by(by, What::Done { record, grant })
    }

    pub(crate) fn settle(&mut self, since: Time) {
        self.harness(What::Settled { since, view: Box::new(self.view.clone()) });
    }

    /// Takes the last look, and lists Redis.
    pub(crate) fn finish(&mut self) {
        self.settle(self.now);
        for (place, record) in std::mem::take(&mut self.in_redis) {
            self.harness(What::Found { stream: 0, place, record: Some(record) });
        }
        self.harness(What::Listed { stream: 0 });
    }

    pub(crate) fn history(&self) -> History {
        History::new(Header::default(), self.events.clone())
    }

    pub(crate) fn check(&self, checker: Checker) -> Finding {
        checker(&self.events, &Facts::of(&self.events))
    }

    /// The kinds of violation that `checker` finds, or else its status.
    pub(crate) fn verdict(&self, checker: Checker) -> String {
        match self.check(checker) {
            finding if finding.violations.is_empty() => finding.status().word().into(),
            finding => Vec::from_iter(finding.violations.into_keys()).join("; "),
        }
    }
}
