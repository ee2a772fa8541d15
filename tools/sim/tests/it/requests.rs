//! Random requests to one shard: mostly what a leader and its clients would send next, and now and then an old
//! or an impossible one.

use fastrand::Rng;
use rsc_protocol::shard::*;
use rsc_protocol::*;

/// A millisecond that Redis's clock has not reached.
const FUTURE_MS: u64 = 9_000_000_000_000;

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
    pub(crate) producers: [(ProducerId, u64); 3],
    /// What the shard was last seen to be.
    pub(crate) view: Option<ShardView>,
    rng: Rng,
    changes_format: bool,
    counter: u64,
    grants: Vec<Grant>,
    past: Vec<Request>,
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
            producers: [0, 1, 2].map(|id| (ProducerId(id), 0)),
            view: None,
            rng,
            changes_format,
            counter: 1,
            grants: Vec::new(),
            past: Vec::new(),
        }
    }

    pub(crate) fn next(&mut self) -> Request {
        let (shard, version) = (self.spec.shard.clone(), self.spec.version);
        let request = match self.rng.u8(..142) {
            _ if self.spec.groups.is_empty() || self.view.is_none() && self.one_in(3) => self.sync(),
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
                let watermark = Watermark { added, reports: self.rng.u64(..3), newest };
                Request::Verify(Verify { shard, watermark, waits_for_replicas: self.one_in(2) })
            }
            130..134 => {
                let (producer, decided) = self.producers[self.rng.usize(..3)];
                let sequence = (decided + self.rng.u64(..3)).saturating_sub(1).max(1);
                Request::Check(CheckWrite { shard, producer, sequence, last: self.id() })
            }
            14..24 => self.past[self.past.len() - 1 - self.rng.usize(..self.past.len().min(30))].clone(),
            24..46 => self.append(),
            46..56 => Request::Claim(Claim {
                grant: self.grant(3),
                seen: self.one_in(2).then(|| self.id()),
                forked: self.one_in(12),
                number: 1,
            }),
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
            66..81 => Request::Commit(Commit {
                grant: self.grant(30),
                through: self.id(),
                entries_read: (!self.one_in(4))
                    .then(|| self.rng.u64(..=self.view.as_ref().map_or(0, |it| it.entries_added))),
                release: self.one_in(3).then(|| (0..self.rng.u8(..3)).map(|_| self.id()).collect()),
                progress: Default::default(),
            }),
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
                held: Default::default(),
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
            138.. => self.append(),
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
            self.grants.push(Grant {
                shard: self.spec.shard.clone(),
                group: group.name.clone(),
                group_incarnation: group.incarnation,
                generation: Generation(self.spec.generation.0 - self.rng.u64(..2)),
                epoch,
                order: Default::default(),
                slice: rsc_protocol::Slice::whole(rsc_protocol::ShardIndex(0)),
            });
        }
        let back = if self.one_in(4) { self.rng.usize(..self.grants.len().min(3)) } else { 0 };
        self.grants[self.grants.len() - 1 - back].clone()
    }

    fn append(&mut self) -> Request {
        let producer = self.rng.usize(..3);
        let step = [1, 1, 1, 1, 1, 1, 1, 0, -1, 2][self.rng.usize(..10)];
        let ahead = [0, 0, 0, 0, 0, 1, 1, -1][self.rng.usize(..8)];
        let record = |n: u8| Record::new(vec![n]).with_key("k");
        Request::Append(Append {
            // A producer's routing may be older or newer than the guard.
            format: [self.spec.format, self.spec.format, StreamFormat::Packed, StreamFormat::Plain]
                [self.rng.usize(..4)],
            shard: self.spec.shard.clone(),
            generation: Generation(self.spec.generation.0.saturating_add_signed(ahead)),
            producer: self.producers[producer].0,
            sequence: self.producers[producer].1.saturating_add_signed(step).max(1),
            records: (0..if self.one_in(10) { 0 } else { self.rng.u8(1..6) }).map(record).collect(),
            min_replicas: MinReplicas::fixed(0),
        })
    }

    /// Half the syncs name only the groups that they change.
    fn sync_or_delta(&mut self) -> Request {
        let old = self.spec.clone();
        let mut request = self.sync();
        if let Request::Sync(spec) = &mut request
            && self.one_in(2)
        {
            let names = old.groups.iter().map(|group| group.name.clone());
            let removed = names.filter(|name| spec.groups.iter().all(|it| it.name != *name)).collect();
            spec.groups.retain(|group| !old.groups.contains(group));
            spec.delta = Some(Delta { base: old.version, after: self.id(), removed });
        }
        request
    }

    fn sync(&mut self) -> Request {
        let (now, name, id) = (self.tick(), self.name(), self.id());
        let (spec, rng) = (&mut self.spec, &mut self.rng);
        spec.fresh = self.past.is_empty();
        if rng.u8(..10) > 0 {
            spec.version = Version(now);
        }
        if self.changes_format && rng.u8(..if spec.format == StreamFormat::Packed { 10 } else { 3 }) == 0 {
            (spec.format, spec.layout) = match spec.format {
                StreamFormat::Plain => (StreamFormat::Packed, GuardLayout::V2),
                // A coordinator that was restored from a backup has forgotten the layout.
                StreamFormat::Packed if rng.u8(..4) == 0 => (StreamFormat::Plain, GuardLayout::V1),
                StreamFormat::Packed => (StreamFormat::Plain, GuardLayout::V2),
            };
        }
        match (rng.u8(..20), spec.groups.iter().position(|group| group.name == name)) {
            (0..10, _) if spec.gate == Gate::Sealed => {
                let cut = match self.view.as_ref().and_then(|view| view.cut) {
                    _ if rng.u8(..10) == 0 => EntryId { ms: FUTURE_MS + now, seq: 0 },
                    cut => cut.unwrap_or(id),
                };
                spec.cuts.push((spec.generation, cut));
                spec.cuts.drain(..rng.usize(..spec.cuts.len()));
                (spec.generation, spec.gate) = (spec.generation.next(), Gate::Open);
            }
            (0..4, _) => spec.gate = Gate::Sealed,
            (4, _) => spec.gate = Gate::Closed,
            (_, None) => {
                let incarnation = Incarnation(now);
                spec.groups.push(GroupSpec {
                    name,
                    incarnation,
                    epoch: GrantEpoch(0),
                    rewind: false,
                    reset: None,
                    slices: Vec::new(),
                });
            }
            (5..10, Some(at)) => {
                (spec.groups[at].epoch, spec.groups[at].rewind) = (GrantEpoch(now), rng.bool())
            }
            (10..12, Some(at)) => {
                spec.groups[at].reset =
                    Some((Version(now), if rng.bool() { Reset::Latest } else { Reset::After(id) }));
            }
            (12, Some(at)) if rng.bool() => _ = spec.groups.remove(at),
            (12, Some(at)) => spec.groups[at].incarnation = Incarnation(now),
            (13..15, _) => {
                spec.max_len = rng.u64(2..20);
                spec.overflow = if rng.bool() { Overflow::PushBack } else { Overflow::DropOldest };
            }
            (15, _) if rng.bool() => {
                (spec.shard.incarnation, spec.fresh) = (Incarnation(now), true);
                // No group outlives its stream, and a group's incarnation names its dead letters.
                spec.groups.clear();
            }
            (15, _) => {
                return Request::Sync(ShardSpec { cluster: "theirs".into(), fresh: true, ..spec.clone() });
            }
            _ => spec.gate = Gate::Open,
        }
        Request::Sync(spec.clone())
    }
}
