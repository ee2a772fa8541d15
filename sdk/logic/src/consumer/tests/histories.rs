//! Random histories of one shard: appends, handlers that fail, delay and hang, changes of order, lost and late requests, reconnects,
//! handovers, takeovers that leave the old reader running, and a cut at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rsc_protocol::shard::{Gate, Grant};
use rsc_protocol::{EntryId, GrantEpoch, GroupOrder, Record};

use super::support::{Reply, Shard, grant, id, ms, record};
use crate::consumer::{
    AckHandle, GrantEnd, Reader, ReaderConfig, ReaderEvent, Request, RequestError, RetryAction,
};

const FAULTY_STEPS: usize = 1500;

#[derive(Debug)]
enum Call {
    Read(Request),
    Retry(RetryAction),
}

impl Call {
    fn run(&self, now: Duration, shard: &mut Shard) -> Reply {
        match self {
            Self::Read(request) => shard.run(now, request),
            Self::Retry(action) => shard.act(now, action),
        }
    }

    fn failed(&self) -> Reply {
        match self {
            Self::Read(request) => Reply::failed(request, RequestError::Redis),
            Self::Retry(_) => Reply::Held(Err(RequestError::Redis)),
        }
    }
}

struct Owner {
    reader: Reader,
    epoch: GrantEpoch,
    most: usize,
    parallelism: usize,
    requests: Vec<Call>,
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
    late: Vec<Call>,
    /// For each record that needs handling, the one before it with its key.
    before: BTreeMap<EntryId, Option<EntryId>>,
    last_of_key: BTreeMap<u8, EntryId>,
    handled: BTreeSet<EntryId>,
    cut: Option<EntryId>,
    published: bool,
    takeovers: bool,
    mixes_orders: bool,
    finished: bool,
}

impl World {
    fn new(seed: u64, mixes_orders: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            takeovers: rng.bool(),
            mixes_orders,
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
        world.shard.model.held_limits = world.rng.bool().then_some((2, 2000));
        let orphans = if mixes_orders { 0 } else { world.rng.u64(0..8) };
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
        let order =
            if self.mixes_orders && self.rng.u8(..4) > 0 { GroupOrder::Key } else { GroupOrder::Shard };
        let config = ReaderConfig { batch_size: self.rng.usize(1..10), parallelism, retry: (ms(10), ms(80)) };
        let reader = Reader::new(Grant { order, ..grant(epoch) }, config, self.rng.u64(..));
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
            31 => self.now += ms(self.rng.choice([400, 5000]).unwrap()),
            32 | 33 => self.owners.last_mut().unwrap().reader.revoke(),
            34 if self.takeovers => self.grant(),
            35..40 if !self.late.is_empty() => drop(self.late.swap_remove(0).run(self.now, &mut self.shard)),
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
        let held = self.shard.held();
        let committed = self.before.keys().filter(|id| group.next_unread.is_none_or(|next| **id < next));
        assert!(
            committed.chain(&self.shard.acked_ahead).all(|id| self.handled.contains(id)
                || held.contains(&id.ms)
                || !self.before.contains_key(id)),
            "no-loss"
        );
        assert_eq!(self.shard.entries_read, group.position.ms, "entries-read");
    }

    fn act(&mut self, index: usize, faulty: bool) {
        let (owner, rng, now) = (&mut self.owners[index], &mut self.rng, self.now);
        let due = owner.reader.wake_at(now).is_some_and(|at| at <= now);
        let action = owner.reader.poll_retry_action(now).map(Call::Retry);
        let request = action.or_else(|| owner.reader.poll_request(now).map(Call::Read));
        let is_due = owner.reader.wake_at(now).is_some_and(|at| at <= now);
        assert!(request.is_some() || !is_due, "a timer is due with nothing to send");
        assert!(request.is_none() || due, "{request:?} was due with no timer");
        owner.requests.extend(request);
        match rng.u32(0..4) {
            0 if !owner.requests.is_empty() => {
                let request = owner.requests.swap_remove(rng.usize(..owner.requests.len()));
                let lost = faulty && rng.u32(0..12) == 0;
                owner.replies.push(if lost { request.failed() } else { request.run(now, &mut self.shard) });
                match (lost, rng.bool()) {
                    (true, true) => drop(request.run(now, &mut self.shard)),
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
                } else if faulty && rng.u32(0..10) == 0 && ids.iter().all(|id| !self.handled.contains(id)) {
                    // With the last one delayed, what a batch acknowledges is the same in both orders.
                    owner.reader.retry_after(record(ids[ids.len() - 1].ms), ms(rng.u64(0..300)));
                    self.handled.extend(&ids[..ids.len() - 1]);
                    owner.reader.ack(now, handle);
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
            if event == ReaderEvent::LoadChanged {
                continue;
            }
            assert_eq!(event, ReaderEvent::Finished);
            assert!(self.published && Some(self.shard.position()) == self.cut, "finished too early");
            self.finished = true;
        }
    }
}

#[test]
fn every_history_keeps_the_promises_and_ends_at_the_cut() {
    for seed in 0..150 {
        let history = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, seed % 2 == 1);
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
                if world.finished && world.shard.held().is_empty() {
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
