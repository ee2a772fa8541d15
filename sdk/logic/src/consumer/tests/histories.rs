//! Random histories of one shard: appends, failing handlers, lost and late requests, reconnects,
//! handovers, takeovers that leave the old reader running, and a cut at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::Gate;
use rsc_protocol::{EntryId, GrantEpoch, Record};

use super::support::{Reply, Shard, grant, id, ms};
use crate::consumer::{AckHandle, GrantEnd, Reader, ReaderConfig, ReaderEvent, Request, RequestError};

const FAULTY_STEPS: usize = 1500;

struct Owner {
    reader: Reader,
    epoch: GrantEpoch,
    most: usize,
    parallelism: usize,
    requests: Vec<Request>,
    replies: Vec<Reply>,
    in_progress: Vec<(Vec<EntryId>, AckHandle)>,
    /// The shard's last id when a newer epoch reached its guard.
    deposed_at: Option<EntryId>,
}

struct World {
    rng: fastrand::Rng,
    now: Duration,
    shard: Shard,
    owners: Vec<Owner>,
    late: Vec<Request>,
    /// For each record that needs handling, the one before it with its key.
    before: BTreeMap<EntryId, Option<EntryId>>,
    last_of_key: BTreeMap<u8, EntryId>,
    handled: BTreeSet<EntryId>,
    cut: Option<EntryId>,
    published: bool,
    takeovers: bool,
    finished: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            takeovers: rng.bool(),
            rng,
            now: Duration::ZERO,
            shard: Shard::new(),
            owners: Vec::new(),
            late: Vec::new(),
            before: BTreeMap::new(),
            last_of_key: BTreeMap::new(),
            handled: BTreeSet::new(),
            cut: None,
            published: false,
            finished: false,
        };
        let orphans = world.rng.u64(0..8);
        (0..orphans).for_each(|_| world.append());
        world.shard.orphan(1..=orphans);
        world.grant();
        world
    }

    fn append(&mut self) {
        let key = self.rng.u8(0..5);
        self.shard.append(Record::new("").with_key(vec![key]));
        let appended = id(self.shard.added);
        if self.cut.is_none() {
            self.before.insert(appended, self.last_of_key.insert(key, appended));
        }
        if self.rng.bool() {
            self.owners.iter_mut().for_each(|owner| owner.reader.on_notification());
        }
    }

    fn grant(&mut self) {
        let epoch = self.owners.last().map_or(1, |owner| owner.epoch.0 + 1);
        let (parallelism, most) = self.rng.choice([(1, 1), (1, 4), (3, 1), (64, 1)]).unwrap();
        let config = ReaderConfig { batch_size: self.rng.usize(1..10), parallelism, retry: (ms(10), ms(80)) };
        let reader = Reader::new(grant(epoch), config, self.rng.u64(..));
        let (requests, replies, in_progress) = Default::default();
        self.owners.retain(|owner| owner.reader.end().is_none());
        let epoch = GrantEpoch(epoch);
        self.owners.push(Owner {
            reader,
            epoch,
            most,
            parallelism,
            requests,
            replies,
            in_progress,
            deposed_at: None,
        });
    }

    fn step(&mut self, faulty: bool) {
        self.now += ms(self.rng.u64(0..10));
        match self.rng.u32(0..200) {
            _ if !faulty => {}
            0..30 => self.append(),
            30 => self.shard.connection += 1,
            31 => self.now += ms(400),
            32 | 33 => self.owners.last_mut().unwrap().reader.revoke(),
            34 if self.takeovers => self.grant(),
            35..40 if !self.late.is_empty() => drop(self.shard.run(&self.late.swap_remove(0))),
            _ => {}
        }
        let index = self.rng.usize(..self.owners.len());
        self.act(index, faulty);
        if let Some(end) = self.owners.last().unwrap().reader.end() {
            assert_eq!(end, GrantEnd::Released, "the newest grant was fenced");
            self.grant();
        }
        let group = self.shard.group();
        for owner in self.owners.iter_mut().filter(|owner| owner.epoch < group.epoch) {
            owner.deposed_at.get_or_insert(id(self.shard.added));
        }
        let committed = self.before.keys().filter(|id| group.next_unread.is_none_or(|next| **id < next));
        assert!(
            committed
                .chain(&self.shard.acked_ahead)
                .all(|id| self.handled.contains(id) || !self.before.contains_key(id)),
            "no-loss"
        );
        assert_eq!(self.shard.entries_read, group.position.ms, "entries-read");
    }

    fn act(&mut self, index: usize, faulty: bool) {
        let (owner, rng, now) = (&mut self.owners[index], &mut self.rng, self.now);
        let due = owner.reader.wake_at(now).is_some_and(|at| at <= now);
        let request = owner.reader.poll_request(now);
        assert_eq!(request.is_some(), due, "the timer and the poll disagree");
        owner.requests.extend(request);
        match rng.u32(0..4) {
            0 if !owner.requests.is_empty() => {
                let request = owner.requests.swap_remove(rng.usize(..owner.requests.len()));
                let lost = faulty && rng.u32(0..12) == 0;
                owner.replies.push(if lost {
                    Reply::failed(&request, RequestError::Redis)
                } else {
                    self.shard.run(&request)
                });
                match (lost, rng.bool()) {
                    (true, true) => drop(self.shard.run(&request)),
                    (true, false) => self.late.push(request),
                    (false, _) => {}
                }
            }
            1 if !owner.replies.is_empty() => {
                owner.replies.swap_remove(rng.usize(..owner.replies.len())).deliver(&mut owner.reader, now);
            }
            2 if !owner.in_progress.is_empty() => {
                let (ids, handle) = owner.in_progress.swap_remove(rng.usize(..owner.in_progress.len()));
                if faulty && rng.u32(0..5) == 0 {
                    owner.reader.fail(now, handle);
                } else {
                    self.handled.extend(ids);
                    owner.reader.ack(now, handle);
                }
            }
            _ if owner.reader.has_work(now) => {
                let mut ids = Vec::new();
                let handle = owner.reader.take(now, owner.most, |entry, _| {
                    let before = self.before.get(&entry.id).expect("read past the cut");
                    assert!(
                        before.is_none_or(|id| self.handled.contains(&id) || ids.contains(&id)),
                        "key-order"
                    );
                    assert!(owner.deposed_at.is_none_or(|last| entry.id <= last), "one-owner");
                    assert!(self.takeovers || !self.handled.contains(&entry.id), "quiet-handover");
                    ids.push(entry.id);
                });
                owner.in_progress.extend(handle.map(|handle| (ids, handle)));
                assert!(owner.in_progress.len() <= owner.parallelism);
            }
            _ => {}
        }
        assert!(
            owner.reader.end() != Some(GrantEnd::Released) || owner.in_progress.is_empty(),
            "released too early"
        );
        while let Some(event) = owner.reader.poll_event() {
            assert_eq!(event, ReaderEvent::Finished);
            assert!(self.published && Some(self.shard.position()) == self.cut, "finished too early");
            self.finished = true;
        }
    }
}

#[test]
fn every_history_keeps_the_promises_and_ends_at_the_cut() {
    for seed in 0..100 {
        let history = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            for step in 0..FAULTY_STEPS {
                if step == FAULTY_STEPS * 8 / 10 {
                    world.shard.set_gate(Gate::Sealed);
                    world.cut = Some(id(world.shard.added));
                } else if step == FAULTY_STEPS * 9 / 10 {
                    world.shard.publish(world.cut.unwrap());
                    world.published = true;
                }
                world.step(true);
            }
            for _ in 0..100_000 {
                if world.finished {
                    break;
                }
                world.step(false);
            }
            assert!(world.finished && world.before.len() > 100, "convergence");
            assert!(world.handled.iter().eq(world.before.keys()) && world.shard.group().pending == 0);
        });
        assert!(history.is_ok(), "seed {seed}");
    }
}
