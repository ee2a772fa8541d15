//! Loses, repeats and delays appends while the stream is resharded, and checks what the shards end up with.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::http::{RoutedShard, Routing};
use rsc_protocol::shard::{Append, Appended, Gate, ShardRef, ShardSpec, Synced};
use rsc_protocol::{Overflow, PAYLOAD_FIELD, Record, ShardIndex, ShardKey, Version};

use super::support::routing;
use crate::producer::{Action, AppendId, CallError, Config, Producer, Receipt, SendError};

const KEYS: u64 = 5;
const TIMEOUT: Duration = Duration::from_secs(3);
const MOST_SHARDS: u32 = 5;

/// The stream's shards, and what the leader has decided about them.
#[derive(Default)]
struct Shards {
    models: BTreeMap<ShardKey, rsc_model::Shard>,
    version: u64,
    /// The shard count of each generation, from the first.
    counts: Vec<u32>,
    sealed: bool,
    full: bool,
    /// Each record's number and receipt, in the order stored.
    stored: Vec<(u64, Receipt)>,
}

impl Shards {
    fn generation(&self) -> u64 {
        self.counts.len() as u64
    }

    fn sync(&mut self) {
        self.version += 1;
        let Routing { shards, incarnation, generation, .. } = routing(self.generation(), MOST_SHARDS);
        for RoutedShard { shard_index, stream_key: key, .. } in shards {
            let in_use = shard_index.0 < self.counts[self.counts.len() - 1];
            let spec = ShardSpec {
                format: Default::default(),
                layout: Default::default(),
                shard: ShardRef { key: key.clone(), incarnation },
                cluster: "test".into(),
                version: Version(self.version),
                fresh: false,
                generation,
                gate: match (in_use, self.sealed) {
                    (false, _) => Gate::Closed,
                    (true, true) => Gate::Sealed,
                    (true, false) => Gate::Open,
                },
                cuts: Vec::new(),
                max_len: if self.full { 0 } else { u64::MAX },
                overflow: Overflow::PushBack,
                groups: Vec::new(),
                delta: None,
            };
            assert!(matches!(self.models.entry(key).or_default().sync(&spec), Synced::Done { .. }));
        }
    }

    fn append(&mut self, append: &Append) -> Appended {
        let shard = ShardIndex(self.models.keys().position(|key| *key == append.shard.key).unwrap() as u32);
        let model = self.models.get_mut(&append.shard.key).unwrap();
        let answer = model.append(1, append);
        assert_ne!(answer, Appended::Gap);
        for entry in model.effects.added.drain(..) {
            let number =
                u64::from_be_bytes(entry.record.field(PAYLOAD_FIELD).unwrap()[..].try_into().unwrap());
            self.stored.push((number, Receipt { shard, id: entry.id, generation: append.generation }));
        }
        answer
    }
}

struct Simulation {
    rng: fastrand::Rng,
    now: Duration,
    producer: Producer<u64>,
    shards: Shards,
    calls: Vec<(AppendId, Append)>,
    /// Copies of requests that are still on their way.
    delayed: Vec<Append>,
    sent_at: Vec<Duration>,
    outcomes: BTreeMap<u64, Result<Receipt, SendError>>,
}

impl Simulation {
    fn pump(&mut self) {
        while let Some(action) = self.producer.poll(self.now) {
            match action {
                Action::Append(call, append) => self.calls.push((call, append)),
                Action::Done(number, outcome) => {
                    assert!(self.now <= self.sent_at[number as usize] + TIMEOUT + Duration::from_millis(10));
                    assert!(self.outcomes.insert(number, outcome).is_none(), "two outcomes");
                }
                Action::Check(call, check) => {
                    let checked = self.shards.models.get_mut(&check.shard.key).unwrap().check_write(&check);
                    self.producer.on_checked(self.now, call, Ok(checked));
                }
                Action::FetchRouting => {}
                Action::LostWrites(loss) => panic!("{loss}"),
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.producer.next_timer().filter(|&at| at <= end) {
            assert!(at > self.now, "a timer that is due but does nothing");
            self.now = at;
            self.pump();
        }
        self.now = end;
    }

    fn tell_routing(&mut self, generation: u64) {
        self.producer.on_routing(&routing(generation, self.shards.counts[generation as usize - 1]));
    }

    fn answer(&mut self) {
        let (call, append) = self.calls.swap_remove(self.rng.usize(..self.calls.len()));
        let fault = |may_have_run| Err(CallError { may_have_run, transient: true, detail: "down".into() });
        let answer = match self.rng.u8(..10) {
            0 => fault(false),
            1 => {
                self.shards.append(&append);
                fault(true)
            }
            2 | 3 => {
                self.delayed.push(append);
                fault(true)
            }
            4 => {
                self.delayed.push(append.clone());
                Ok(self.shards.append(&append))
            }
            _ => Ok(self.shards.append(&append)),
        };
        self.producer.on_answer(self.now, call, answer);
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..30 => {
                let number = self.sent_at.len() as u64;
                let record = Record::new(number.to_be_bytes().to_vec());
                // The records of the last "key" have none.
                let key = Some(number % (KEYS + 1)).filter(|&key| key < KEYS);
                self.sent_at.push(self.now);
                let record = Record { key: key.map(|key| key.to_string().into()), ..record };
                self.producer.enqueue(self.now, record, number);
            }
            30..62 if !self.calls.is_empty() => self.answer(),
            62..68 if !self.delayed.is_empty() => {
                self.shards.append(&self.delayed.swap_remove(self.rng.usize(..self.delayed.len())));
            }
            68..85 => {
                let time = Duration::from_millis(self.rng.u64(..200));
                self.pass(time);
            }
            85 => self.pass(TIMEOUT),
            86..90 => {
                self.shards.full = self.rng.u8(..4) == 0;
                self.shards.sync();
            }
            90 => {
                self.shards.sealed = !self.shards.sealed;
                self.shards.sync();
            }
            91..95 if self.shards.sealed => {
                self.shards.counts.push(self.rng.u32(1..=MOST_SHARDS));
                self.shards.sealed = false;
                self.shards.sync();
            }
            95.. => {
                let generation = (self.shards.generation() - self.rng.u64(..2)).max(1);
                self.tell_routing(generation);
            }
            _ => {}
        }
        self.pump();
    }

    fn heal(&mut self) {
        (self.shards.sealed, self.shards.full) = (false, false);
        self.shards.sync();
        self.tell_routing(self.shards.generation());
        for _ in 0..1000 {
            self.pump();
            for (call, append) in std::mem::take(&mut self.calls) {
                self.producer.on_answer(self.now, call, Ok(self.shards.append(&append)));
            }
            self.pump();
            if self.producer.is_settled() {
                break;
            }
            self.pass(Duration::from_millis(10));
        }
        assert!(self.producer.is_settled());
        let settled = self.shards.stored.len();
        for append in &self.delayed {
            self.shards.append(append);
        }
        assert_eq!(self.shards.stored.len(), settled, "a late copy was stored");
    }
}

/// How many records ended as stored, not stored and unknown.
fn run(seed: u64) -> [usize; 3] {
    let stop_on_failure = seed.is_multiple_of(4);
    let config = Config { timeout: TIMEOUT, batch_records: 4, stop_on_failure, ..Config::default() };
    let mut run = Simulation {
        rng: fastrand::Rng::with_seed(seed),
        now: Duration::ZERO,
        producer: Producer::new(config, &routing(1, 3), seed),
        shards: Shards { counts: vec![3], ..Shards::default() },
        calls: Vec::new(),
        delayed: Vec::new(),
        sent_at: Vec::new(),
        outcomes: BTreeMap::new(),
    };
    run.shards.sync();
    (0..600).for_each(|_| run.step());
    run.heal();

    let stored = &run.shards.stored;
    assert_eq!(run.outcomes.len(), run.sent_at.len());
    let mut counts = [0; 3];
    for (number, outcome) in &run.outcomes {
        let copies = stored.iter().filter(|(stored, _)| stored == number).count();
        let (kind, right) = match outcome {
            Ok(receipt) => (0, copies == 1 && stored.contains(&(*number, *receipt))),
            Err(SendError::NotStored(_)) => (1, copies == 0),
            Err(SendError::Unknown(_)) => (2, copies <= 1),
        };
        assert!(right, "record {number} has {copies} copies and the outcome {outcome:?}");
        counts[kind] += 1;
    }
    for key in 0..KEYS {
        let of_key: Vec<_> =
            stored.iter().map(|(number, _)| *number).filter(|number| number % (KEYS + 1) == key).collect();
        assert!(of_key.is_sorted(), "key {key} is out of order: {of_key:?}");
        let without_holes = (key..).step_by(KEYS as usize + 1).take(of_key.len()).eq(of_key.iter().copied());
        assert!(!stop_on_failure || without_holes, "key {key} has a hole: {of_key:?}");
    }
    counts
}

#[test]
fn under_random_faults_every_outcome_is_true_and_every_key_in_order() {
    let mut total = [0; 3];
    for seed in 0..1000 {
        let counts = std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
        total = std::array::from_fn(|kind| total[kind] + counts[kind]);
    }
    assert!(total.iter().all(|&count| count > 5000), "too few of some outcome: {total:?}");
}
