//! Connects a reader to `rsc-model`'s shard, and plays the leader and the producers around it.

use std::collections::BTreeSet;
use std::time::Duration;

use rsc_protocol::shard::{
    Append, Appended, Attempts, Claimed, Committed, ConnectionId, DeadLetterOutcome, Fetched, Gate, Grant,
    GroupRef, GroupSpec, GroupView, HeldUpdated, Inspected, RecordId, Redrive, Redriven, ShardRef, ShardSpec,
    Synced,
};
use rsc_protocol::{
    EntryId, Generation, GrantEpoch, GroupOrder, Incarnation, MinReplicas, Overflow, ProducerId, Record,
    ShardIndex, ShardKey, Slice, Version,
};

use crate::consumer::{Answer, Reader, Request, RequestError, RetryAction};

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn id(number: u64) -> EntryId {
    EntryId { ms: number, seq: 0 }
}

pub(super) fn record(number: u64) -> RecordId {
    RecordId { shard: ShardIndex(0), id: id(number) }
}

pub(super) fn grant(epoch: u64) -> Grant {
    Grant {
        shard: ShardRef {
            key: ShardKey::plain(&"s".parse().unwrap(), ShardIndex(0)),
            incarnation: Incarnation(1),
        },
        group: "g".parse().unwrap(),
        group_incarnation: Incarnation(2),
        generation: Generation(1),
        epoch: GrantEpoch(epoch),
        slice: Slice::whole(ShardIndex(0)),
        order: GroupOrder::Shard,
    }
}

pub(super) fn group_ref() -> GroupRef {
    let Grant { shard, group, group_incarnation: incarnation, .. } = grant(0);
    GroupRef { shard, group, incarnation }
}

#[derive(Debug)]
pub(super) enum Reply {
    Claimed(Answer<Claimed>),
    Fetched(Answer<Fetched>),
    Committed(Answer<Committed>),
    Held(Answer<HeldUpdated>),
    Letter(Answer<DeadLetterOutcome>),
    Attempts(Answer<Attempts>),
    Locked,
    Nothing,
}

impl Reply {
    pub(super) fn failed(request: &Request, failure: RequestError) -> Self {
        match request {
            Request::Claim(_) => Self::Claimed(Err(failure)),
            Request::Fetch(_) => Self::Fetched(Err(failure)),
            Request::Commit(_) => Self::Committed(Err(failure)),
        }
    }

    pub(super) fn deliver(self, reader: &mut Reader, now: Duration) {
        match self {
            Self::Claimed(answer) => reader.on_claimed(now, answer),
            Self::Fetched(answer) => reader.on_fetched(now, answer),
            Self::Committed(answer) => reader.on_committed(now, answer),
            Self::Held(answer) => reader.on_held_updated(now, answer),
            Self::Letter(answer) => reader.on_dead_letter_stored(now, answer),
            Self::Attempts(answer) => reader.on_attempts_updated(now, answer),
            Self::Locked => reader.on_isolation_locked(),
            Self::Nothing => {}
        }
    }
}

/// A shard with the one group of [`grant`]. Its records get the ids 1, 2, 3 and so on.
#[derive(Debug, Clone)]
pub(super) struct Shard {
    pub(super) model: rsc_model::Shard,
    spec: ShardSpec,
    pub(super) added: u64,
    /// Raising this is a reconnect.
    pub(super) connection: u64,
    /// Entries that no fetch returns, as after `XDEL`, which the model lacks.
    pub(super) deleted: BTreeSet<EntryId>,
    /// The count that came with the last move of the position, before the shard corrects it.
    pub(super) entries_read: u64,
    /// What the last handover listed as acknowledged beyond the position.
    pub(super) acked_ahead: Vec<EntryId>,
    /// There is no room for a dead letter, which the model lacks too.
    pub(super) letters_are_full: bool,
}

impl Shard {
    pub(super) fn new() -> Self {
        let Grant { shard, group: name, group_incarnation: incarnation, generation, epoch, .. } = grant(0);
        let spec = ShardSpec {
            format: Default::default(),
            layout: Default::default(),
            shard,
            cluster: "test".into(),
            version: Version(1),
            fresh: false,
            generation,
            gate: Gate::Open,
            cuts: Vec::new(),
            max_len: u64::MAX,
            overflow: Overflow::DropOldest,
            groups: vec![GroupSpec {
                name,
                incarnation,
                epoch,
                rewind: false,
                reset: None,
                slices: Vec::new(),
            }],
            delta: None,
        };
        let (model, deleted, acked_ahead, letters_are_full) = Default::default();
        let mut shard = Self {
            model,
            spec,
            added: 0,
            connection: 0,
            deleted,
            entries_read: 0,
            acked_ahead,
            letters_are_full,
        };
        shard.sync(|_| {});
        shard
    }

    fn sync(&mut self, change: impl FnOnce(&mut ShardSpec)) {
        change(&mut self.spec);
        self.spec.version.0 += 1;
        assert!(matches!(self.model.sync(&self.spec), Synced::Done { .. }));
    }

    pub(super) fn fence(&mut self, epoch: u64) {
        self.sync(|spec| spec.groups[0].epoch = GrantEpoch(epoch));
    }

    pub(super) fn set_gate(&mut self, gate: Gate) {
        self.sync(|spec| spec.gate = gate);
    }

    /// Publishes the next generation, which makes `cut` final.
    pub(super) fn publish(&mut self, cut: EntryId) {
        self.sync(|spec| {
            (spec.cuts, spec.generation, spec.gate) = (vec![(Generation(1), cut)], Generation(2), Gate::Open)
        });
    }

    /// Appends as a version 1 producer does, whatever the gate.
    pub(super) fn append(&mut self, record: Record) {
        self.added += 1;
        assert_eq!(self.model.xadd(self.added, record), Some(id(self.added)));
    }

    /// Appends `count` records, each of which drops all that came before it.
    pub(super) fn overflow(&mut self, count: usize) {
        self.sync(|spec| spec.max_len = 1);
        for _ in 0..count {
            self.added += 1;
            let append = Append {
                format: Default::default(),
                shard: self.spec.shard.clone(),
                generation: self.spec.generation,
                producer: ProducerId(self.added),
                sequence: 1,
                previous: None,
                records: [Record::new("")].into(),
                min_replicas: MinReplicas::fixed(0),
            };
            assert_eq!(self.model.append(self.added, &append), Appended::Stored { first: id(self.added) });
        }
    }

    /// Lets a version 1 member read everything so far, and leave these ids pending.
    pub(super) fn orphan(&mut self, pending: impl IntoIterator<Item = u64>) {
        let (group, pending) = (&self.spec.groups[0].name, Vec::from_iter(pending));
        for entry in self.model.xreadgroup(group, "old", usize::MAX).unwrap() {
            assert!(pending.contains(&entry.id.ms) || self.model.xack(group, entry.id));
        }
        self.entries_read = self.added;
    }

    pub(super) fn group(&self) -> GroupView {
        let Inspected::Found(mut view) = self.model.inspect(&self.spec.shard) else { panic!("no shard") };
        view.groups.remove(0)
    }

    pub(super) fn position(&self) -> EntryId {
        self.group().position
    }

    /// The held records, ascending.
    pub(super) fn held(&self) -> Vec<u64> {
        let ids = self.model.held_records(&self.spec.groups[0].name).map(|held| held.entry.id.ms);
        Vec::from_iter(BTreeSet::from_iter(ids))
    }

    pub(super) fn redrive(&mut self, now_ms: u64, key: &'static str) -> EntryId {
        let (record, generation, version) =
            (Record::new("").with_key(key), self.spec.generation, self.spec.version);
        let redrive =
            Redrive { of: group_ref(), shard: ShardIndex(0), generation, version, is_moved: false, record };
        let Ok(Redriven::Stored(id)) = self.model.redrive(now_ms, &redrive) else { panic!("not redriven") };
        id
    }

    pub(super) fn act(&mut self, now: Duration, action: &RetryAction) -> Reply {
        let denied = RequestError::Denied;
        match action {
            RetryAction::UpdateHeld(update) => {
                Reply::Held(self.model.update_held(now.as_millis() as u64, update).map_err(denied))
            }
            RetryAction::StoreDeadLetter(_) if self.letters_are_full => {
                Reply::Letter(Ok(DeadLetterOutcome::Full))
            }
            RetryAction::StoreDeadLetter(letter) => {
                Reply::Letter(self.model.store_dead_letter(letter).map_err(denied))
            }
            RetryAction::UpdateAttempts(update) => {
                Reply::Attempts(self.model.update_attempts(update).map_err(denied))
            }
            RetryAction::LockIsolation => Reply::Locked,
            RetryAction::UnlockIsolation => Reply::Nothing,
        }
    }

    pub(super) fn run(&mut self, now: Duration, request: &Request) -> Reply {
        let connection = ConnectionId(self.connection);
        match request {
            Request::Claim(claim) => Reply::Claimed(
                self.model.claim(now.as_millis() as u64, connection, claim).map_err(RequestError::Denied),
            ),
            Request::Fetch(fetch) => {
                let entries = self.model.xread(fetch);
                let mut answer = self.model.fetch(connection, fetch, entries).map_err(RequestError::Denied);
                answer.iter_mut().for_each(|it| it.entries.retain(|entry| !self.deleted.contains(&entry.id)));
                Reply::Fetched(answer)
            }
            Request::Commit(commit) => {
                let (before, answer) = (self.position(), self.model.commit(commit));
                if self.position() > before {
                    self.entries_read = commit.entries_read.unwrap();
                }
                if let (Ok(_), Some(ids)) = (&answer, &commit.release) {
                    self.acked_ahead.clone_from(ids);
                }
                Reply::Committed(answer.map_err(RequestError::Denied))
            }
        }
    }
}
