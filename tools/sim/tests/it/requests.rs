//! Random requests to one shard: mostly what a leader and its clients would send next, and now and then an old
//! or an impossible one.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rsc_protocol::shard::*;
use rsc_protocol::*;

use self::sources::Sources;

mod held;
mod sources;
mod syncs;

/// A millisecond that Redis's clock has not reached.
const FUTURE_MS: u64 = 9_000_000_000_000;
/// Delays are whole hours, so that the time which a test takes can be rounded away.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
const HERE: ShardIndex = ShardIndex(0);

#[derive(Debug, Clone)]
pub(crate) enum Request {
    Sync(ShardSpec),
    Inspect(Inspect),
    Verify(Verify),
    Check(CheckWrite),
    Trim(Trim),
    Delete(Delete),
    Append(Append),
    Claim(Claim),
    Fetch(Fetch),
    Commit(Commit),
    StoreDeadLetter(StoreDeadLetter),
    Skip(Skip),
    UpdateAttempts(UpdateAttempts),
    UpdateHeld(UpdateHeld),
    Redrive(Redrive),
    ManageHeld(ManageHeld),
    HeldKeys(GroupRef, Option<KeyHash>, usize),
    /// Syncs the neighbour, and then moves keys to or from it. With `true`, the source forgets the move, which is repeated.
    MoveHeld(ShardSpec, MoveHeld, bool),
    DelHeld,
    Relay(Relay),
    UpdateSource(UpdateSource),
    Producers(ShardRef),
    ForgetProducer(ShardRef, ProducerName),
    Xadd,
    Xreadgroup(GroupName, usize),
    Xack(GroupName, EntryId),
    DelStream,
    DelGuard,
    Flush,
    /// Keeps a copy of every key.
    Save,
    /// Exchanges the keys with that copy.
    RollBack,
}

pub(crate) struct Requests {
    pub(crate) spec: ShardSpec,
    /// Every id that the shard gave out.
    pub(crate) ids: Vec<EntryId>,
    /// Each producer's id and last decided sequence.
    pub(crate) producers: [(ProducerId, u64, Option<EntryId>); 3],
    /// What the shard was last seen to be.
    pub(crate) view: Option<ShardView>,
    /// The records that the shard has.
    pub(crate) entries: Vec<Entry>,
    /// The records that its groups hold.
    pub(crate) held: Vec<(KeyHash, RecordId)>,
    /// What each grant was last told, by its epoch.
    pub(crate) progress: BTreeMap<GrantEpoch, SliceProgress>,
    /// Whether the seed has slices and held keys.
    pub(crate) by_key: bool,
    /// What is known of named sources, if the seed has them.
    pub(crate) sources: Option<Sources>,
    rng: Rng,
    changes_format: bool,
    counter: u64,
    grants: Vec<Grant>,
    past: Vec<Request>,
}

/// The shard that held keys move to and from.
pub(crate) fn neighbour_key() -> ShardKey {
    ShardKey::plain(&"neighbour".parse().unwrap(), ShardIndex(1))
}

fn reason() -> DeadLetterReason {
    DeadLetterReason { cause: http::LetterCause::Handler, attempts: 1, error: "odd".into() }
}

impl Requests {
    pub(crate) fn new(seed: u64) -> Self {
        let key = ShardKey::plain(&"orders".parse().unwrap(), ShardIndex(seed as u32));
        // A third of the seeds stay plain, and half of the others start so.
        let (changes_format, starts_packed) = (!seed.is_multiple_of(3), seed % 3 == 1);
        let spec = ShardSpec {
            format: if starts_packed { StreamFormat::Packed } else { StreamFormat::Plain },
            layout: if starts_packed { GuardLayout::V2 } else { GuardLayout::V1 },
            shard: ShardRef { key, incarnation: Incarnation(1) },
            cluster: "ours".into(),
            version: Version(1),
            fresh: true,
            generation: Generation(1),
            gate: Gate::Open,
            cuts: Vec::new(),
            max_len: 1000,
            overflow: Overflow::PushBack,
            groups: Vec::new(),
            delta: None,
        };
        let (rng, ids) = (Rng::with_seed(seed), vec![EntryId::ZERO]);
        Self {
            spec,
            ids,
            producers: [0, 1, 2].map(|id| (ProducerId(id), 0, None)),
            view: None,
            entries: Vec::new(),
            held: Vec::new(),
            progress: BTreeMap::new(),
            by_key: seed / 6 % 2 == 1,
            sources: (seed / 12 % 2 == 1).then(Sources::default),
            rng,
            changes_format,
            counter: 1,
            grants: Vec::new(),
            past: Vec::new(),
        }
    }

    pub(crate) fn next(&mut self) -> Request {
        let (shard, version) = (self.spec.shard.clone(), self.spec.version);
        let request = match self.rng.u8(..if self.by_key { 230 } else { 142 }) {
            _ if self.spec.groups.is_empty() || self.view.is_none() && self.one_in(3) => self.sync(),
            _ if self.sources.is_some() && self.one_in(3) => self.source_request(),
            0..14 => self.sync_or_delta(),
            118..124 => {
                let (name, after) = (vec![self.name()], self.id());
                let only = match self.one_in(2) {
                    true => Selection { after, groups: name, if_grown: Vec::new() },
                    false => Selection { after, groups: Vec::new(), if_grown: name },
                };
                Request::Inspect(Inspect { shard, announced: Some(after), only: Some(only) })
            }
            124..130 => {
                let added = self.view.as_ref().map_or(0, |it| it.entries_added);
                let (added, newest) =
                    if self.one_in(2) { (self.rng.u64(..added + 2), self.id()) } else { Default::default() };
                let known = self.view.as_ref().map_or(0, |it| it.loss_reports);
                let reports = (known + self.rng.u64(..3)).saturating_sub(1);
                let arrivals = self.view.as_ref().map_or(0, |it| it.arrivals) + u64::from(self.one_in(8));
                let watermark = Watermark { added, reports, newest, arrivals };
                Request::Verify(Verify { shard, watermark, waits_for_replicas: self.one_in(2) })
            }
            130..134 => {
                let (producer, decided, first) = self.producers[self.rng.usize(..3)];
                let sequence = (decided + self.rng.u64(..3)).saturating_sub(1).max(1);
                let last = first.filter(|_| !self.one_in(3)).unwrap_or_else(|| self.id());
                Request::Check(CheckWrite { shard, producer, sequence, last })
            }
            14..24 => self.past[self.past.len() - 1 - self.rng.usize(..self.past.len().min(30))].clone(),
            24..46 => self.append(),
            46..56 | 142..156 => {
                let grant = self.grant(3);
                let number = if self.one_in(8) { 1 } else { self.tick() };
                Request::Claim(Claim {
                    grant,
                    seen: self.one_in(2).then(|| self.id()),
                    forked: self.one_in(12),
                    number,
                })
            }
            166..202 => self.update_held(),
            202..208 => self.redrive(),
            208..215 => self.manage_held(),
            215..217 => {
                let after = self.one_in(2).then(|| self.held_record().0);
                Request::HeldKeys(self.group_ref(), after, self.rng.usize(..4))
            }
            217..223 => self.move_held(),
            223 if self.one_in(2) => Request::DelHeld,
            223..230 => {
                let (grant, (key, RecordId { shard, id })) = (self.grant(30), self.held_record());
                Request::StoreDeadLetter(StoreDeadLetter {
                    grant,
                    id,
                    held: Some((key, shard)),
                    reason: reason(),
                })
            }
            56..66 => Request::Fetch(Fetch {
                batch_records: self.rng.usize(..4),
                grant: self.grant(30),
                after: self.id(),
                orphans_through: self.one_in(3).then(|| self.id()),
                count: self.rng.usize(..9),
                size_hint: self.one_in(2).then(|| SizeHint {
                    first: EntryId::ZERO,
                    last: self.id(),
                    entry_bytes: 1 << 16,
                }),
                caught_up: self.one_in(3),
            }),
            66..81 | 156..166 => self.commit(),
            81..87 => {
                let retention_ms = if self.one_in(3) { 0 } else { 3_600_000 };
                Request::Trim(Trim { shard, version, keep: self.rng.u64(..5), retention_ms })
            }
            87..89 => Request::Xadd,
            89..94 => Request::Xreadgroup(self.name(), self.rng.usize(1..4)),
            94..97 => Request::Xack(self.name(), self.id()),
            100..107 => Request::StoreDeadLetter(StoreDeadLetter {
                grant: self.grant(30),
                id: self.id(),
                reason: reason(),
                held: None,
            }),
            107..111 => {
                let Grant { shard, group, group_incarnation: incarnation, epoch, .. } = self.grant(30);
                let (of, vacant_at) =
                    (GroupRef { shard, group, incarnation }, self.one_in(2).then_some(epoch));
                Request::Skip(Skip { of, id: self.id(), reason: reason(), vacant_at })
            }
            111..118 => Request::UpdateAttempts(UpdateAttempts {
                grant: self.grant(30),
                sequence: self.rng.u64(..3),
                attempts: Attempts { counts: vec![(self.id(), self.rng.u32(1..4))], suspects_through: None },
                handled: self.one_in(3).then(|| self.id()),
                closing: self.one_in(3),
            }),
            97..=98 => {
                let cluster = if self.one_in(10) { "theirs" } else { "ours" }.into();
                Request::Delete(Delete {
                    shard,
                    cluster,
                    version: Version(self.tick()),
                    only_if_empty: !self.one_in(3),
                })
            }
            134 => Request::DelGuard,
            135 | 136 => Request::Save,
            137 => Request::RollBack,
            138..142 => self.append(),
            _ if self.one_in(2) => Request::DelStream,
            _ => Request::Flush,
        };
        self.past.push(request.clone());
        request
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn tick(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn name(&mut self) -> GroupName {
        if self.one_in(4) { "audit" } else { "billing" }.parse().unwrap()
    }

    /// Mostly the id of a recent record, which may be inside a batch, and now and then one that no entry has.
    fn id(&mut self) -> EntryId {
        let reach = if self.one_in(5) { self.ids.len() } else { self.ids.len().min(8) };
        let id = self.ids[self.ids.len() - 1 - self.rng.usize(..reach)];
        if self.one_in(12) { id.plus(100) } else { id }
    }

    /// A new grant once in `odds`, and else a recent one.
    fn grant(&mut self, odds: u8) -> Grant {
        if self.grants.is_empty() || self.one_in(odds) {
            let epoch = GrantEpoch(self.tick());
            let group = &self.spec.groups[self.rng.usize(..self.spec.groups.len())];
            let group = group.clone();
            let (order, keys) = match self.by_key && !self.one_in(5) {
                true => (GroupOrder::Key, self.range()),
                false => (GroupOrder::Shard, KeyRange::ALL),
            };
            self.grants.push(Grant {
                shard: self.spec.shard.clone(),
                group: group.name.clone(),
                group_incarnation: group.incarnation,
                generation: Generation(self.spec.generation.0 - self.rng.u64(..2)),
                epoch,
                slice: Slice { shard: HERE, keys },
                order,
            });
        }
        let back = if self.one_in(4) { self.rng.usize(..self.grants.len().min(3)) } else { 0 };
        self.grants[self.grants.len() - 1 - back].clone()
    }

    /// One of a few ranges, so that grants often meet, nest and overlap.
    fn range(&mut self) -> KeyRange {
        let bounds: [u32; 5] = [0, 0x3f85, 0x8000, 0xc000, 0x1_0000];
        let (first, end) = [(0, 4), (0, 4), (0, 2), (2, 4), (0, 2), (2, 4), (0, 1), (1, 2), (1, 3), (3, 4)]
            [self.rng.usize(..10)];
        KeyRange::new(bounds[first] as u16, (bounds[end] - 1) as u16).unwrap()
    }

    /// One range, or that and the rest above it, at recent epochs.
    fn raised_ranges(&mut self) -> Vec<(KeyRange, GrantEpoch)> {
        let low = self.range();
        let high = low.last().checked_add(1).and_then(|first| KeyRange::new(first, u16::MAX));
        let ranges = [low].into_iter().chain(high.filter(|_| self.one_in(2)));
        ranges.map(|range| (range, GrantEpoch(self.counter.saturating_sub(self.rng.u64(..6))))).collect()
    }

    /// Its key is one of a few, or none, or longer than a list shows.
    fn record(&mut self, payload: u8) -> Record {
        match self.rng.u8(..8) {
            0 => Record::new(vec![payload]),
            1 => Record::new(vec![payload]).with_key(vec![0xff; 200]),
            key => Record::new(vec![payload]).with_key(vec![key]),
        }
    }

    fn group_ref(&mut self) -> GroupRef {
        let Grant { shard, group, group_incarnation: incarnation, .. } = self.grant(30);
        GroupRef { shard, group, incarnation }
    }

    /// Mostly what the grant's reader would send.
    fn progress_of(&mut self, grant: &Grant) -> SliceProgress {
        let known = self.progress.get(&grant.epoch).copied().unwrap_or_default();
        let mut skewed = |number: u64| {
            if self.one_in(15) { (number + self.rng.u64(..3)).saturating_sub(1) } else { number }
        };
        let (claim, updates) = (skewed(known.claim), skewed(known.updates));
        SliceProgress { claim, updates, passed: known.passed + self.rng.u64(..3) }
    }

    fn commit(&mut self) -> Request {
        let grant = self.grant(30);
        Request::Commit(Commit {
            progress: self.progress_of(&grant),
            outputs: self.outputs(&grant),
            grant,
            through: self.id(),
            entries_read: (!self.one_in(4))
                .then(|| self.rng.u64(..=self.view.as_ref().map_or(0, |it| it.entries_added))),
            release: self.one_in(3).then(|| (0..self.rng.u8(..3)).map(|_| self.id()).collect()),
        })
    }

    fn append(&mut self) -> Request {
        let producer = self.rng.usize(..3);
        let step = [1, 1, 1, 1, 1, 1, 1, 0, -1, 2][self.rng.usize(..10)];
        let ahead = [0, 0, 0, 0, 0, 1, 1, -1][self.rng.usize(..8)];
        let count = if self.one_in(10) { 0 } else { self.rng.u8(1..6) };
        Request::Append(Append {
            // A producer's routing may be older or newer than the guard.
            format: [self.spec.format, self.spec.format, StreamFormat::Packed, StreamFormat::Plain]
                [self.rng.usize(..4)],
            shard: self.spec.shard.clone(),
            generation: Generation(self.spec.generation.0.saturating_add_signed(ahead)),
            producer: self.producers[producer].0,
            sequence: self.producers[producer].1.saturating_add_signed(step).max(1),
            previous: if self.one_in(30) { Some(self.id()) } else { self.producers[producer].2 },
            records: (0..count).map(|n| self.record(n)).collect(),
            min_replicas: MinReplicas::fixed(0),
        })
    }
}
