//! Writes the small histories of the checkers' tests: one stream, one group, a producer and two consumers.

use rsc::EntryId;
use rsc_protocol::{KeyHash, KeyRange};

use super::finding::{Checker, Finding};
use super::index::Index;
use crate::history::*;
use crate::limits::TICK;

pub(crate) const PRODUCER: ProcessId = 1;
pub(crate) const A: ProcessId = 2;
pub(crate) const B: ProcessId = 3;

pub(crate) const TIMEOUT_MS: u64 = 30_000;

/// The halves of a shard. The low one has the even keys.
pub(crate) const LOW: &str = "0000-7fff";
pub(crate) const HIGH: &str = "8000-ffff";

pub(crate) fn hash(key: u32) -> KeyHash {
    KeyHash(u64::from(key % 2) << 63 | u64::from(key + 1))
}

pub(crate) struct Builder {
    events: Vec<Event>,
    now: Time,
    sent: u64,
    /// The shard that records go to.
    pub(crate) shard: u32,
    pub(crate) generation: u64,
    /// What [`Self::finish`] finds in Redis.
    pub(crate) in_redis: Vec<(Place, RecordId)>,
    /// The view that [`Self::settle`] records.
    pub(crate) view: View,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self::with_trimming(false)
    }

    /// The group is ordered by key.
    pub(crate) fn by_key() -> Self {
        let mut builder = Self::with_trimming(true);
        builder.harness(Kind::Ordered { group: 0, by_key: true });
        builder.view.groups[0].may_have_slices = true;
        builder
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
            slices: None,
            may_have_slices: false,
            waiting_outputs: 0,
        }];
        let view = View { leaders: vec![Some(1); 3], groups, draining: true, ..View::default() };
        let mut builder =
            Self { events: Vec::new(), now: 0, sent: 0, shard: 0, generation: 1, in_redis: Vec::new(), view };
        builder.harness(Kind::Stream { name: stream.clone(), trims });
        builder.harness(Kind::Group { stream: stream.clone(), name: group.clone() });
        let producer = Role::Producer { stream: stream.clone(), timeout_ms: TIMEOUT_MS };
        let consumer =
            Role::Consumer { stream, group, style: ConsumeMode::Serial, troubled: false, output: None };
        for (process, name, role) in
            [(PRODUCER, "p", producer), (A, "a", consumer.clone()), (B, "b", consumer)]
        {
            builder.harness(Kind::Started { process, name: name.into(), role: Box::new(role) });
        }
        builder
    }

    /// Makes both consumers members of a stage.
    pub(crate) fn make_stage(&mut self) {
        for event in &mut self.events {
            if let Kind::Started { role, .. } = &mut event.kind
                && let Role::Consumer { output, .. } = &mut **role
            {
                *output = Some("out".into());
            }
        }
    }

    pub(crate) fn by(&mut self, by: ProcessId, kind: Kind) -> Time {
        self.now += 1;
        self.events.push(Event { at: self.now, by, kind });
        self.now
    }

    pub(crate) fn harness(&mut self, kind: Kind) -> Time {
        self.by(HARNESS, kind)
    }

    pub(crate) fn lose_data(&mut self, scope: LossScope) {
        self.harness(Kind::LosingData(Box::new(scope)));
    }

    /// Time passes on a responsive machine.
    pub(crate) fn ticks(&mut self, count: usize) {
        for _ in 0..count {
            self.now += TICK.as_micros() as Time;
            self.harness(Kind::Tick);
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
        self.by(PRODUCER, Kind::Send { seq: self.sent, key, hash: Some(hash(key)) });
        RecordId(PRODUCER, self.sent)
    }

    pub(crate) fn store(&mut self, key: u32) -> RecordId {
        let record = self.send(key);
        let place = self.place(record);
        self.by(PRODUCER, Kind::Stored { seq: record.1, place });
        self.in_redis.push((place, record));
        record
    }

    pub(crate) fn assign(&mut self, by: ProcessId, shard: u32, token: u64) -> Grant {
        self.assign_slice(by, shard, &KeyRange::ALL.to_string(), token)
    }

    pub(crate) fn assign_slice(&mut self, by: ProcessId, shard: u32, keys: &str, token: u64) -> Grant {
        let grant = Grant { shard, token, keys: keys.parse().unwrap() };
        self.by(by, Kind::Assigned { grant, generation: self.generation });
        grant
    }

    pub(crate) fn begin(&mut self, by: ProcessId, grant: Grant, record: RecordId) {
        self.by(
            by,
            Kind::Begin { record, grant, id: self.place(record).1, moved_from: None, sequence: None },
        );
    }

    pub(crate) fn handle_as(&mut self, by: ProcessId, grant: Grant, record: RecordId, sequence: &str) {
        let (id, sequence) = (self.place(record).1, Some(sequence.into()));
        self.by(by, Kind::Begin { record, grant, id, moved_from: None, sequence });
        self.by(by, Kind::Done { record, grant });
    }

    pub(crate) fn fail(&mut self, by: ProcessId, grant: Grant, record: RecordId) {
        self.begin(by, grant, record);
        self.by(by, Kind::Failed { record });
    }

    /// Begins a record that was stored in [`Self::shard`], under a grant of another.
    pub(crate) fn begin_moved(&mut self, by: ProcessId, grant: Grant, record: RecordId) {
        self.by(
            by,
            Kind::Begin {
                record,
                grant,
                id: self.place(record).1,
                moved_from: Some(self.shard),
                sequence: None,
            },
        );
    }

    pub(crate) fn handle(&mut self, by: ProcessId, grant: Grant, record: RecordId) -> Time {
        self.begin(by, grant, record);
        self.by(by, Kind::Done { record, grant })
    }

    pub(crate) fn settle(&mut self, since: Time) {
        self.harness(Kind::Settled { since, view: Box::new(self.view.clone()) });
    }

    /// Records the final view of the cluster, and Redis's contents.
    pub(crate) fn finish(&mut self) {
        self.settle(self.now);
        for (place, record) in std::mem::take(&mut self.in_redis) {
            self.harness(Kind::Found { stream: 0, place, record: Some(record) });
        }
        self.harness(Kind::Listed { stream: 0 });
    }

    pub(crate) fn history(&self) -> History {
        History::new(Header::default(), self.events.clone())
    }

    pub(crate) fn check(&self, checker: Checker) -> Finding {
        checker(&self.events, &Index::of(&self.events))
    }

    /// The kinds of violation that `checker` finds, or else its status.
    pub(crate) fn verdict(&self, checker: Checker) -> String {
        match self.check(checker) {
            finding if finding.violations.is_empty() => finding.status().word().into(),
            finding => Vec::from_iter(finding.violations.into_keys()).join("; "),
        }
    }
}
