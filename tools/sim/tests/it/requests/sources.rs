//! The requests of named producers, stages and the event store's relay.

use std::collections::BTreeMap;
use std::sync::Arc;

use rsc_protocol::shard::*;
use rsc_protocol::*;

use super::{Request, Requests};

/// Where a source's numbers begin. Lua's own would round those of the last two, and the second gains a digit.
const SOURCES: [(SourceId, u64); 6] = [
    (SourceId::Bucket(0), 0),
    (SourceId::Bucket(17), 0),
    (SourceId::Routed(1), 0),
    (SourceId::Routed(2), 95),
    (SourceId::Routed(3), 1 << 53),
    (SourceId::Routed(u64::MAX), u64::MAX - 100_000),
];

/// What earlier answers have told.
#[derive(Default)]
pub(crate) struct Sources {
    marks: BTreeMap<SourceId, u64>,
    holder: u64,
    /// The run that has each name, and each source's revision.
    runs: BTreeMap<SourceName, u64>,
    revisions: BTreeMap<SourceName, u64>,
    /// The last record of each batch of outputs.
    ends: Vec<(SourceName, Mark)>,
    /// Each grant's highest claim number, by its epoch.
    claims: BTreeMap<GrantEpoch, u64>,
}

impl Requests {
    pub(super) fn source_request(&mut self) -> Request {
        match self.rng.u8(..40) {
            0..14 => self.relay(),
            14..20 => self.update_producer(),
            20..28 => self.update_outbox(),
            28 | 29 => Request::Producers(self.spec.shard.clone()),
            30 => Request::ForgetProducer(self.spec.shard.clone(), self.producer_name()),
            31..33 => self.update_held(),
            _ => self.commit(),
        }
    }

    fn known(&mut self) -> &mut Sources {
        self.sources.as_mut().expect("the seed has sources")
    }

    /// Mostly `number`, and now and then one beside it.
    fn near(&mut self, number: u64) -> u64 {
        if self.one_in(8) { (number + self.rng.u64(..3)).saturating_sub(1) } else { number }
    }

    fn encoded(&mut self, count: u8) -> Arc<[EncodedRecord]> {
        (0..count).map(|n| EncodedRecord::new(&self.record(n), 0).unwrap()).collect()
    }

    fn relay(&mut self) -> Request {
        let (at, width) = (self.rng.usize(..SOURCES.len()), if self.one_in(4) { 2 } else { 1 });
        let count = if self.one_in(5) { 0 } else { self.rng.u8(1..5) };
        let parts = SOURCES.iter().cycle().skip(at).take(width).map(|&(source, start)| {
            let mark = self.known().marks.get(&source).copied().unwrap_or_default();
            let first = self.near(mark.max(start) + 1).max(1);
            let through = Mark { number: first + self.rng.u64(..4), token: self.rng.u64(..) };
            let after = if self.one_in(3) { 0 } else { self.near(mark) };
            if count == 0 { RelayPart::query(source) } else { RelayPart { source, after, first, through } }
        });
        let parts = parts.collect();
        let holder = self.known().holder;
        let holder = self.near(holder);
        self.known().holder = self.known().holder.max(holder);
        let ahead = [0, 0, 0, 0, 0, 1, 1, -1][self.rng.usize(..8)];
        Request::Relay(Relay {
            shard: self.spec.shard.clone(),
            generation: Generation(self.spec.generation.0.saturating_add_signed(ahead)),
            holder,
            parts,
            records: self.encoded(count),
            format: if self.one_in(4) { StreamFormat::Packed } else { self.spec.format },
            min_replicas: MinReplicas::fixed(0),
        })
    }

    /// One name begins with the other, as do the streams'.
    fn producer_name(&mut self) -> ProducerName {
        if self.one_in(3) { "import:1" } else { "import" }.parse().unwrap()
    }

    fn output_streams() -> [StreamName; 2] {
        ["out:1", "out"].map(|name| name.parse().unwrap())
    }

    fn update_producer(&mut self) -> Request {
        let (name, claims) = (SourceName::Producer(self.producer_name()), self.one_in(3));
        let run = self.known().runs.get(&name).copied().filter(|_| !self.one_in(if claims { 2 } else { 6 }));
        let (first, closes) = ([0, 7, u64::MAX][self.rng.usize(..3)], self.one_in(3));
        let holder = Holder { id: run.unwrap_or_else(|| self.rng.u64(..)), claims, first, closes };
        let number = SOURCES[self.rng.usize(..SOURCES.len())].1 + self.rng.u64(..10);
        let floor = Mark { number, token: self.rng.u64(..) };
        self.update_source(name, Some(holder), floor, None)
    }

    fn update_outbox(&mut self) -> Request {
        let ends = &self.sources.as_ref().expect("the seed has sources").ends;
        let name = match self.rng.choice(&ends[ends.len().saturating_sub(4)..]) {
            Some((name, _)) => name.clone(),
            None => SourceName::Outbox { group: Incarnation(2), stream: Self::output_streams()[0].clone() },
        };
        let ends = Vec::from_iter(ends.iter().filter(|end| end.0 == name).map(|end| end.1));
        let [floor, after] = [(); 2].map(|()| {
            let end = self.rng.choice(&ends).copied().filter(|_| !self.one_in(3)).unwrap_or_default();
            Mark { number: self.near(end.number), token: end.token ^ u64::from(self.one_in(8)) }
        });
        let read_after = Some(after).filter(|_| !self.one_in(4));
        self.update_source(name, None, floor, read_after)
    }

    fn update_source(
        &mut self,
        name: SourceName,
        holder: Option<Holder>,
        floor: Mark,
        read_after: Option<Mark>,
    ) -> Request {
        let revision = self.known().revisions.get(&name).copied().filter(|_| !self.one_in(3));
        let route = self.one_in(3).then(|| Route {
            revision: self.rng.u64(1..),
            source: self.rng.u64(..),
            incarnation: self.spec.shard.incarnation,
            generation: self.spec.generation,
            shards: vec![self.spec.shard.key.clone(); self.rng.usize(..3)],
            earlier: vec![vec![floor, Mark::default()]; self.rng.usize(..3)],
        });
        Request::UpdateSource(UpdateSource {
            of: SourceRef { shard: self.spec.shard.clone(), name },
            holder,
            floor,
            revision: revision.unwrap_or(0),
            route: route.map(Arc::new),
            read_after,
            min_replicas: MinReplicas::fixed(0),
        })
    }

    /// Mostly what a stage would add to this grant's request.
    pub(super) fn outputs(&mut self, grant: &Grant) -> Option<Outputs> {
        let claim = self.sources.as_ref()?.claims.get(&grant.epoch).copied().unwrap_or(1);
        let mut batches = Vec::new();
        for stream in Self::output_streams() {
            let count = self.rng.u8(..4);
            batches.extend((count > 0).then(|| (stream, self.encoded(count))));
        }
        (!self.one_in(5)).then(|| Outputs {
            claim: self.near(claim),
            acked: (0..self.rng.u8(..3)).map(|_| self.id()).collect(),
            token: self.rng.u64(..),
            batches,
            min_replicas: MinReplicas::fixed(0),
        })
    }

    pub(crate) fn note_claim(&mut self, claim: &Claim) {
        if let Some(known) = &mut self.sources {
            let highest = known.claims.entry(claim.grant.epoch).or_default();
            *highest = claim.number.max(*highest);
        }
    }

    /// Returns what was special about outputs that took effect.
    pub(crate) fn note_outputs(
        &mut self,
        grant: &Grant,
        outputs: Option<&Outputs>,
        answer: Result<&Vec<Outboxed>, &Denied>,
    ) -> [&'static str; 2] {
        let (Some(outputs), Ok(outboxed)) = (outputs, answer) else { return [""; 2] };
        self.known().claims.insert(grant.epoch, outputs.claim + 1);
        if grant.order == GroupOrder::Key {
            self.progress.entry(grant.epoch).or_default().claim = outputs.claim + 1;
        }
        for ((stream, records), Outboxed { after, .. }) in outputs.batches.iter().zip(outboxed) {
            let name = SourceName::Outbox { group: grant.group_incarnation, stream: stream.clone() };
            let last = Mark { number: after.number + records.len() as u64, token: outputs.token };
            self.known().ends.push((name, last));
        }
        let group = self.view.as_ref().and_then(|view| view.group(&grant.group));
        [
            if group.is_some_and(|group| group.pending > 0) { "with pending entries" } else { "" },
            if group.is_some_and(|group| group.slices.len() > 1) { "with slices" } else { "" },
        ]
    }

    pub(crate) fn note_marks(&mut self, relay: &Relay, relayed: &Relayed) {
        let marks = relay.parts.iter().zip(&relayed.marks).map(|(part, mark)| (part.source, mark.number));
        self.known().marks.extend(marks);
    }

    pub(crate) fn note_source(&mut self, update: &UpdateSource, state: &SourceState) {
        self.known().runs.extend(update.holder.map(|holder| (update.of.name.clone(), holder.id)));
        self.known().revisions.insert(update.of.name.clone(), state.revision);
    }
}
