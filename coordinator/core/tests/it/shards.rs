//! Runs the leader's steps on `rsc-model`'s shards, and gives tests the clients' side of them.

use std::collections::{BTreeMap, BTreeSet};

use rsc_core::{KeySample, Step, StepResult};
use rsc_protocol::http::{LetterCause, ShardGrant};
use rsc_protocol::shard::*;
use rsc_protocol::{
    EncodedRecord, EntryId, GroupName, GroupOrder, KeyHash, MinReplicas, ProducerId, Record, ShardIndex,
    ShardKey, Slice, StreamFormat, StreamName, Version,
};

pub(crate) fn orders() -> StreamName {
    "orders".parse().unwrap()
}

pub(crate) fn billing() -> GroupName {
    "billing".parse().unwrap()
}

fn enriched() -> StreamName {
    "enriched".parse().unwrap()
}

#[derive(Clone, Default)]
pub(crate) struct Redis {
    keys: BTreeMap<String, Shard>,
    /// Keys whose primary refuses connections.
    pub(crate) down: BTreeSet<String>,
    pub(crate) has_replicas: bool,
    pub(crate) is_failing_over: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Shard {
    model: rsc_model::Shard,
    /// The last spec that it accepted.
    spec: Option<ShardSpec>,
    /// How many syncs have ordered a rewind at a new epoch.
    pub(crate) rewinds: u32,
    /// A consumer that never acknowledges this entry, and is given it again after each rewind.
    pending: Option<(String, EntryId)>,
    claims: u64,
}

pub(crate) fn key_of(step: &Step) -> &ShardKey {
    match step {
        Step::Sync { spec: ShardSpec { shard, .. }, .. }
        | Step::Inspect(Inspect { shard, .. })
        | Step::Verify(Verify { shard, .. })
        | Step::Trim(Trim { shard, .. })
        | Step::MoveHeld(MoveHeld { of: GroupRef { shard, .. }, .. })
        | Step::SampleKeys { shard, .. }
        | Step::Delete(Delete { shard, .. }) => &shard.key,
    }
}

impl Redis {
    /// Redis's clock stands still, so that no record is trimmed for its age.
    pub(crate) fn run(&mut self, step: &Step) -> StepResult {
        let key = key_of(step).to_string();
        if self.down.contains(&key) {
            return StepResult::Failed("connection refused".into());
        }
        let shard = self.keys.entry(key).or_default();
        match step {
            Step::Sync { spec, .. } => StepResult::Synced(shard.sync(spec)),
            Step::Inspect(inspect) => StepResult::Inspected(shard.model.inspect_for(inspect)),
            Step::Verify(_) if self.is_failing_over => StepResult::Verified(None),
            Step::Verify(verify) => {
                let replicated = self.has_replicas && verify.waits_for_replicas;
                StepResult::Verified(shard.model.verify(0, verify).map(|it| Verified { replicated, ..it }))
            }
            Step::Trim(trim) => {
                shard.model.trim(0, trim);
                StepResult::Trimmed { more: false }
            }
            Step::Delete(delete) => StepResult::Deleted(shard.model.delete(delete)),
            Step::MoveHeld(request) => self.move_held(request),
            Step::SampleKeys { records, .. } => {
                let all = Vec::from_iter(shard.model.entries().map(|entry| entry.record.clone()));
                StepResult::Sampled(KeySample::of(all.into_iter().rev().take(*records)))
            }
        }
    }

    /// Moves two records at a time, so that a queue spans pages. A target that is down stops it.
    fn move_held(&mut self, request: &MoveHeld) -> StepResult {
        let source = &request.of.shard;
        loop {
            let page = match self.model(source).read_move(0, request, 2) {
                Ok(Some(page)) => page,
                end => return StepResult::Moved(end.map(drop)),
            };
            if self.down.contains(page.target.key.as_str()) {
                return StepResult::Failed("connection refused".into());
            }
            let copied = self.model(&page.target).copy_moved(0, request, &page);
            if let Err(denied) = copied.and_then(|()| self.model(source).remove_moved(request, &page)) {
                return StepResult::Moved(Err(denied));
            }
        }
    }

    fn model(&mut self, shard: &ShardRef) -> &mut rsc_model::Shard {
        &mut self.keys.entry(shard.key.to_string()).or_default().model
    }

    /// The shards that exist for the tests' cluster.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.keys.values().filter(|shard| shard.exists())
    }

    /// A shard of `orders`, if it exists.
    pub(crate) fn get(&mut self, index: u32) -> Option<&mut Shard> {
        self.keys.get_mut(&format!("orders:{index}")).filter(|shard| shard.exists())
    }

    pub(crate) fn shard(&mut self, index: u32) -> &mut Shard {
        self.get(index).expect("the shard exists")
    }

    pub(crate) fn flush(&mut self) {
        self.keys.clear();
    }

    /// Has another cluster create a shard of `orders`.
    pub(crate) fn occupy(&mut self, index: u32) {
        let key = ShardKey::plain(&orders(), ShardIndex(index));
        let spec = ShardSpec {
            format: Default::default(),
            layout: Default::default(),
            shard: ShardRef { key: key.clone(), incarnation: Default::default() },
            cluster: "another".into(),
            version: Version(1),
            fresh: true,
            generation: Default::default(),
            gate: Gate::Open,
            cuts: Vec::new(),
            max_len: 1,
            overflow: Default::default(),
            groups: Vec::new(),
            delta: None,
        };
        self.keys.entry(key.to_string()).or_default().model.sync(&spec);
    }

    /// What a scan finds of the stream `orders`.
    pub(crate) fn guards(&self) -> Vec<FoundGuard> {
        let guard = |shard: &Shard| {
            let (spec, view) = (shard.spec(), shard.view());
            FoundGuard {
                stream: orders(),
                index: ShardIndex(spec.shard.key.as_str()["orders:".len()..].parse().unwrap()),
                key: spec.shard.key.clone(),
                cluster: spec.cluster.to_string(),
                incarnation: spec.shard.incarnation,
                version: view.version,
                counter: view.groups.iter().map(|it| Version(it.epoch.0)).fold(view.version, Ord::max),
                generation: view.generation,
                state: if view.gate == Gate::Open { ShardState::Open } else { ShardState::Shut },
                cuts: spec.cuts.iter().copied().chain(view.cut.map(|cut| (view.generation, cut))).collect(),
                limit: Some((spec.max_len, spec.overflow)),
                format: (spec.layout == GuardLayout::V2).then_some(spec.format),
                groups: view.groups.into_iter().map(|it| (it.name, it.incarnation)).collect(),
            }
        };
        self.shards().map(guard).collect()
    }
}

impl Shard {
    fn exists(&self) -> bool {
        self.spec.is_some() && self.model.incarnation().is_some()
    }

    pub(crate) fn spec(&self) -> &ShardSpec {
        self.spec.as_ref().unwrap()
    }

    pub(crate) fn view(&self) -> ShardView {
        let Inspected::Found(view) = self.model.inspect(&self.spec().shard) else { panic!("no shard") };
        view
    }

    fn sync(&mut self, spec: &ShardSpec) -> Synced {
        let epoch = |name| Some(self.exists().then(|| self.view())?.group(name)?.epoch);
        let rewinds = spec.groups.iter().filter(|it| it.rewind && epoch(&it.name) < Some(it.epoch)).count();
        let before = self.model.incarnation();
        let synced = self.model.sync(spec);
        if let Synced::Done { .. } = synced {
            assert!(
                before.is_none_or(|it| it == spec.shard.incarnation),
                "the old stream's keys must go first"
            );
            self.spec = Some(spec.clone());
            self.rewinds += rewinds as u32;
            if let Some((consumer, id)) = self.pending.clone().filter(|_| rewinds > 0) {
                assert_eq!(self.deliver(&consumer), id);
            }
        }
        synced
    }

    /// Changes it behind the leader's back, at the version that it has.
    fn alter(&mut self, gate: Gate, removed: Vec<GroupName>) {
        let delta = Some(Delta { base: self.spec().version, after: EntryId::ZERO, removed });
        let synced = self.sync(&ShardSpec { gate, delta, groups: Vec::new(), ..self.spec().clone() });
        assert!(matches!(synced, Synced::Done { .. }), "{synced:?}");
    }

    /// Ends its generation, as a restore does.
    pub(crate) fn seal(&mut self) {
        self.alter(Gate::Sealed, Vec::new());
    }

    pub(crate) fn destroy_group(&mut self, name: GroupName) {
        self.alter(self.spec().gate, vec![name]);
    }

    /// Appends one record a millisecond as a version 1 producer does, whatever the gate. Returns the last id.
    pub(crate) fn write(&mut self, records: u64) -> EntryId {
        let last = self.view().last.ms;
        (1..=records).filter_map(|n| self.model.xadd(last + n, Record::default())).last().unwrap()
    }

    /// Appends records with these keys, whatever the gate.
    pub(crate) fn write_keys(&mut self, keys: Vec<Option<String>>) {
        let ms = self.view().last.ms + 1;
        for key in keys {
            self.model.xadd(ms, Record { key: key.map(Into::into), ..Record::default() });
        }
    }

    /// Appends three records as a producer does whose routing says `packed`.
    pub(crate) fn write_batch(&mut self) {
        let view = self.view();
        let append = Append {
            shard: self.spec().shard.clone(),
            generation: view.generation,
            producer: ProducerId(view.entries_added),
            sequence: 1,
            previous: None,
            records: vec![Record::new("x"); 3].into(),
            format: StreamFormat::Packed,
            min_replicas: MinReplicas::fixed(0),
        };
        self.model.append(view.last.ms + 1, &append);
        assert!(self.view().has_batches);
    }

    /// Acknowledges the entry that was left pending, and leaves the next one of `billing` pending with `consumer`.
    pub(crate) fn leave_pending(&mut self, consumer: &str) {
        let last = self.pending.take().map(|(_, id)| id);
        last.inspect(|&id| assert!(self.model.xack(&billing(), id)));
        self.pending = Some((consumer.into(), self.deliver(consumer)));
    }

    fn deliver(&mut self, consumer: &str) -> EntryId {
        self.model.xreadgroup(&billing(), consumer, 1).unwrap()[0].id
    }

    /// Claims it for `billing`, and commits all of the grant's generation. Returns the records read.
    pub(crate) fn read(&mut self, granted: &ShardGrant) -> Result<Vec<EntryId>, Denied> {
        self.read_up_to(usize::MAX, granted)
    }

    pub(crate) fn read_up_to(&mut self, most: usize, granted: &ShardGrant) -> Result<Vec<EntryId>, Denied> {
        self.handle(most, granted, false)
    }

    /// Reads as a stage that commits one output for the stream `enriched`, also if it finds no record.
    pub(crate) fn emit(&mut self, granted: &ShardGrant) {
        self.handle(usize::MAX, granted, true).unwrap();
    }

    fn handle(&mut self, most: usize, granted: &ShardGrant, emits: bool) -> Result<Vec<EntryId>, Denied> {
        let (spec, view) = (self.spec(), self.view());
        let cut =
            spec.cuts.iter().find(|(of, _)| *of == granted.generation).map(|(_, cut)| *cut).or(view.cut);
        let grant = Grant {
            shard: spec.shard.clone(),
            group: billing(),
            group_incarnation: view.group(&billing()).ok_or(Denied::NoGuard)?.incarnation,
            generation: granted.generation,
            epoch: granted.grant_epoch,
            order: if granted.keys.is_some() { GroupOrder::Key } else { GroupOrder::Shard },
            slice: Slice { shard: granted.shard_index, keys: granted.keys.unwrap_or_default() },
        };
        self.claims += 1;
        let claimed = self.model.claim(
            0,
            ConnectionId(0),
            &Claim { grant: grant.clone(), seen: None, forked: false, number: self.claims },
        )?;
        let unread = self.model.entries().map(|entry| entry.id).filter(|&id| id > claimed.position);
        let read = Vec::from_iter(unread.filter(|&id| cut.is_none_or(|cut| id <= cut)).take(most));
        let outputs = emits.then(|| Outputs {
            claim: self.claims,
            acked: Vec::new(),
            token: self.claims,
            batches: vec![(enriched(), [EncodedRecord::new(&Record::new("x"), usize::MAX).unwrap()].into())],
            min_replicas: MinReplicas::fixed(0),
        });
        self.claims += u64::from(emits);
        if let Some(through) = read.last().copied().or(emits.then_some(claimed.position)) {
            let entries_read = claimed.entries_read.map(|count| count + read.len() as u64);
            self.model.commit(&Commit {
                grant,
                through,
                entries_read,
                release: None,
                progress: claimed.progress,
                outputs,
            })?;
        }
        Ok(read)
    }

    fn update_source(&mut self, name: SourceName, holder: Option<Holder>, floor: Mark) -> SourceState {
        let (of, min_replicas) =
            (SourceRef { shard: self.spec().shard.clone(), name }, MinReplicas::fixed(0));
        let update =
            UpdateSource { of, holder, floor, revision: 0, route: None, read_after: None, min_replicas };
        self.model.update_source(0, &update).unwrap()
    }

    /// Drops the outputs of `billing`, as its relay does once they are stored.
    pub(crate) fn relay_outputs(&mut self) {
        let group = self.view().group(&billing()).unwrap().incarnation;
        let name = SourceName::Outbox { group, stream: enriched() };
        let last = self.update_source(name.clone(), None, Mark::default()).last;
        self.update_source(name, None, last);
    }

    pub(crate) fn name_producer(&mut self) {
        let holder = Holder { id: 1, claims: true, first: 0, closes: false };
        self.update_source(SourceName::Producer("import".parse().unwrap()), Some(holder), Mark::default());
    }

    pub(crate) fn forget_producer(&mut self) {
        assert!(self.model.forget_producer(&self.spec().shard.clone(), &"import".parse().unwrap()));
    }

    pub(crate) fn redrive(&mut self, redrive: &Redrive) -> Result<Redriven, Denied> {
        self.model.redrive(0, redrive)
    }

    /// What `billing` holds, each key's records in order.
    pub(crate) fn held(&self) -> Vec<HeldRecord> {
        self.model.held_records(&billing()).cloned().collect()
    }

    /// Makes dead letters of the records without a key that `billing` holds.
    pub(crate) fn give_up_held(&mut self) {
        let incarnation = self.view().group(&billing()).unwrap().incarnation;
        let of = GroupRef { shard: self.spec().shard.clone(), group: billing(), incarnation };
        let reason = DeadLetterReason { cause: LetterCause::Operator, attempts: 0, error: String::new() };
        let request = ManageHeld { of, key: KeyHash::NO_KEY, action: HeldAction::GiveUpMany(100, reason) };
        assert!(self.model.manage_held(&request).unwrap().was_held);
    }

    pub(crate) fn fences(&mut self, grant: &ShardGrant) -> bool {
        self.read(grant) == Err(Denied::Fenced)
    }
}
