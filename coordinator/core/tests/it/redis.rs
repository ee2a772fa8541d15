//! Shards in memory, answering the leader's steps as `rsc_protocol::shard` specifies.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::{Step, StepResult};
use rsc_protocol::shard::*;
use rsc_protocol::{EntryId, Generation, GrantEpoch, GroupName, Incarnation, ShardIndex, ShardKey, Version};

#[derive(Debug, Clone, Default)]
pub(crate) struct Redis {
    pub(crate) shards: BTreeMap<String, Shard>,
    /// The version that deleted each key.
    tombstones: BTreeMap<String, Version>,
    /// Keys whose primary refuses connections.
    pub(crate) down: BTreeSet<String>,
    pub(crate) has_replicas: bool,
    pub(crate) is_failing_over: bool,
    /// Keys that belong to someone else.
    pub(crate) foreign: BTreeSet<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Shard {
    incarnation: Incarnation,
    version: Version,
    pub(crate) generation: Generation,
    pub(crate) gate: Gate,
    cut: Option<EntryId>,
    pub(crate) cuts: Vec<(Generation, EntryId)>,
    pub(crate) entries: Vec<EntryId>,
    added: u64,
    last: EntryId,
    pub(crate) groups: BTreeMap<GroupName, Reader>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Reader {
    incarnation: Incarnation,
    pub(crate) epoch: GrantEpoch,
    pub(crate) position: EntryId,
    reset: Version,
    pub(crate) rewinds: u32,
    pub(crate) holders: Vec<(String, EntryId)>,
}

impl Shard {
    /// Appends as a version 1 producer does, whatever the gate.
    pub(crate) fn write(&mut self, records: u64) {
        for _ in 0..records {
            self.last.ms += 1;
            self.added += 1;
            self.entries.push(self.last);
        }
    }

    /// Claims, and commits all of the grant's generation. None if fenced, else the records read.
    pub(crate) fn read(
        &mut self,
        group: &GroupName,
        epoch: GrantEpoch,
        generation: Generation,
    ) -> Option<Vec<EntryId>> {
        let reader = self.groups.get_mut(group).filter(|reader| reader.epoch <= epoch)?;
        reader.epoch = epoch;
        let cut =
            self.cuts.iter().find(|(sealed, _)| *sealed == generation).map(|(_, cut)| *cut).or(self.cut);
        let readable = |id: &EntryId| *id > reader.position && cut.is_none_or(|cut| *id <= cut);
        let read: Vec<_> = self.entries.iter().copied().filter(readable).collect();
        reader.position = read.last().copied().unwrap_or(reader.position);
        Some(read)
    }

    /// Ends its generation, as a restore does.
    pub(crate) fn close(&mut self) {
        (self.gate, self.cut) = (Gate::Closed, self.cut.or(Some(self.last)));
    }

    /// With `only`, it has just the groups named, unless one is missing.
    fn view(&self, only: Option<(Vec<&GroupName>, EntryId, Vec<GroupName>)>) -> ShardView {
        let only = only.filter(|(names, ..)| names.iter().all(|name| self.groups.contains_key(*name)));
        let group = |(name, reader): (&GroupName, &Reader)| {
            let unread = &self.entries[self.entries.partition_point(|id| *id <= reader.position)..];
            GroupView {
                name: name.clone(),
                incarnation: reader.incarnation,
                epoch: reader.epoch,
                position: reader.position,
                next_unread: unread.first().copied(),
                pending: reader.holders.len() as u64,
                holders: reader.holders.clone(),
                lag: Some(unread.len() as u64),
                dead_letters: 0,
            }
        };
        ShardView {
            version: self.version,
            generation: self.generation,
            gate: self.gate,
            cut: self.cut,
            length: self.entries.len() as u64,
            entries_added: self.added,
            first: self.entries.first().copied(),
            last: self.last,
            loss_reports: 0,
            groups: match &only {
                Some((names, ..)) => {
                    let names = std::collections::BTreeSet::from_iter(names);
                    names.into_iter().map(|name| group((*name, &self.groups[*name]))).collect()
                }
                None => self.groups.iter().map(group).collect(),
            },
            partial: only.map(|(_, after, removed)| Partial {
                first_new: self.entries.iter().copied().find(|id| *id > after),
                removed,
            }),
        }
    }
}

pub(crate) fn key_of(step: &Step) -> &ShardKey {
    match step {
        Step::Sync { spec: ShardSpec { shard, .. }, .. }
        | Step::Inspect(Inspect { shard, .. })
        | Step::Verify(Verify { shard, .. })
        | Step::Trim(Trim { shard, .. })
        | Step::Delete(Delete { shard, .. }) => &shard.key,
    }
}

impl Redis {
    pub(crate) fn shard(&mut self, index: u32) -> &mut Shard {
        self.shards.get_mut(&format!("orders:{index}")).expect("the shard exists")
    }

    /// What a scan finds of the stream `orders`.
    pub(crate) fn guards(&self) -> Vec<FoundGuard> {
        let guard = |(key, shard): (&String, &Shard)| {
            let (stream, index) =
                ("orders".parse().unwrap(), ShardIndex(key["orders:".len()..].parse().unwrap()));
            FoundGuard {
                key: ShardKey::plain(&stream, index),
                stream,
                index,
                cluster: "c1".into(),
                incarnation: shard.incarnation,
                version: shard.version,
                counter: shard.groups.values().map(|it| Version(it.epoch.0)).fold(shard.version, Ord::max),
                generation: shard.generation,
                life: if shard.gate == Gate::Open { ShardLife::Open } else { ShardLife::Shut },
                cuts: shard
                    .cuts
                    .iter()
                    .copied()
                    .chain(shard.cut.map(|cut| (shard.generation, cut)))
                    .collect(),
                limit: None,
                groups: shard.groups.iter().map(|(name, it)| (name.clone(), it.incarnation)).collect(),
            }
        };
        self.shards.iter().map(guard).collect()
    }

    pub(crate) fn run(&mut self, step: &Step) -> StepResult {
        let key = key_of(step).to_string();
        if self.down.contains(&key) {
            return StepResult::Failed("connection refused".into());
        }
        let shard = self.shards.get_mut(&key);
        match step {
            Step::Sync { spec, .. } => StepResult::Synced(self.sync(key, spec)),
            Step::Inspect(wanted) => StepResult::Inspected(match shard {
                Some(shard) if shard.incarnation == wanted.shard.incarnation => {
                    Inspected::Found(shard.view(wanted.only.as_ref().map(|only| {
                        let grown = only.if_grown.iter().filter(|_| shard.last != only.after);
                        (only.groups.iter().chain(grown).collect(), only.after, Vec::new())
                    })))
                }
                _ => Inspected::Missing,
            }),
            Step::Verify(verify) => {
                StepResult::Verified(shard.filter(|_| !self.is_failing_over).map(|shard| {
                    let newest = shard.entries.last().copied().unwrap_or_default();
                    Verified {
                        watermark: Watermark { added: shard.added, reports: 0, newest },
                        loss: (shard.added < verify.watermark.added).then_some(Evidence::Watermark),
                        replicated: self.has_replicas && verify.waits_for_replicas,
                    }
                }))
            }
            Step::Trim(trim) => {
                if let Some(shard) = shard.filter(|shard| shard.version <= trim.version)
                    && let Some(floor) = shard.groups.values().map(|reader| reader.position).min()
                {
                    let read = shard.entries.partition_point(|id| *id <= floor);
                    shard.entries.drain(..read.min(shard.entries.len().saturating_sub(trim.keep as usize)));
                }
                StepResult::Trimmed { more: false }
            }
            Step::Delete(delete) => StepResult::Deleted(match shard {
                Some(shard) if shard.incarnation > delete.shard.incarnation => Deleted::Done,
                Some(shard) if shard.version > delete.version => Deleted::Stale,
                Some(shard) if delete.only_if_empty && !shard.entries.is_empty() => Deleted::NotEmpty,
                _ => {
                    self.shards.remove(&key);
                    let tombstone = self.tombstones.entry(key).or_default();
                    *tombstone = delete.version.max(*tombstone);
                    Deleted::Done
                }
            }),
        }
    }

    fn sync(&mut self, key: String, spec: &ShardSpec) -> Synced {
        if self.foreign.contains(&key) {
            return Synced::Occupied;
        }
        let found = self.shards.get(&key).map(|shard| shard.version);
        if let Some(seen) = found.max(self.tombstones.get(&key).copied()).filter(|seen| *seen > spec.version)
        {
            return Synced::Stale(seen);
        } else if spec.delta.as_ref().is_some_and(|delta| found != Some(delta.base)) {
            return Synced::Diverged;
        }
        let shard = self.shards.entry(key).or_insert_with(|| Shard {
            incarnation: spec.shard.incarnation,
            version: spec.version,
            generation: spec.generation,
            gate: spec.gate,
            cut: None,
            cuts: Vec::new(),
            entries: Vec::new(),
            added: 0,
            last: spec.cuts.last().map_or(EntryId::ZERO, |(_, cut)| *cut),
            groups: BTreeMap::new(),
        });
        assert_eq!(
            shard.incarnation, spec.shard.incarnation,
            "a new stream must wait for the old one's keys"
        );
        let kept = shard.cut.filter(|_| shard.generation == spec.generation);
        shard.cut = (spec.gate == Gate::Sealed).then(|| kept.unwrap_or(shard.last));
        (shard.version, shard.generation, shard.gate) = (spec.version, spec.generation, spec.gate);
        shard.cuts.clone_from(&spec.cuts);
        shard.groups.retain(|name, it| match spec.groups.iter().find(|group| group.name == *name) {
            Some(group) => group.incarnation == it.incarnation,
            None => spec.delta.as_ref().is_some_and(|delta| !delta.removed.contains(name)),
        });
        for group in &spec.groups {
            let reader = shard.groups.entry(group.name.clone()).or_default();
            reader.incarnation = group.incarnation;
            reader.rewinds += u32::from(group.rewind && group.epoch > reader.epoch);
            reader.epoch = reader.epoch.max(group.epoch);
            if let Some((ordered, reset)) = group.reset.filter(|(ordered, _)| *ordered > reader.reset) {
                reader.reset = ordered;
                reader.position = match reset {
                    Reset::Latest => shard.last,
                    Reset::After(id) => id.min(shard.last),
                };
            }
        }
        let names = spec.groups.iter().map(|group| &group.name).collect();
        let only = spec.delta.as_ref().map(|delta| (names, delta.after, delta.removed.clone()));
        Synced::Done { found, view: shard.view(only) }
    }
}
