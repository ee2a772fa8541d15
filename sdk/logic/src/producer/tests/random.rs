//! Loses, repeats and delays appends while the stream is resharded, and checks what the shards end up with.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rsc_protocol::shard::{Append, Appended, Checked, Refusal};
use rsc_protocol::{EntryId, PAYLOAD_FIELD, ProducerId, Record, ShardKey};

use super::routing;
use crate::producer::{Action, Call, Config, Fault, Producer, Receipt, SendError};

const KEYS: u64 = 5;
const TIMEOUT: Duration = Duration::from_secs(3);

/// All shards of the stream. Ids come from one counter, so they tell the order of storing.
#[derive(Default)]
struct Shards {
    generation: u64,
    sealed: bool,
    full: bool,
    decided: HashMap<(ShardKey, ProducerId), (u64, Appended)>,
    stored: Vec<u64>,
}

impl Shards {
    fn append(&mut self, append: &Append) -> Appended {
        let writer = (append.shard.key.clone(), append.producer);
        let (last, answer) = self.decided.get(&writer).copied().unwrap_or((0, Appended::Late));
        assert!(append.sequence <= last + 1, "a gap in sequences");
        if append.sequence <= last {
            return if append.sequence == last { answer } else { Appended::Late };
        }
        let answer = match () {
            () if append.records.is_empty() => Appended::Refused(Refusal::Voided),
            () if append.generation.0 < self.generation => Appended::Refused(Refusal::StaleGeneration),
            () if self.sealed => Appended::Refused(Refusal::Sealed),
            () if self.full => Appended::Refused(Refusal::Full),
            () => {
                let first = EntryId { ms: 1, seq: self.stored.len() as u64 };
                let number = |record: &Record| record.field(PAYLOAD_FIELD).unwrap()[..].try_into().unwrap();
                self.stored.extend(append.records.iter().map(number).map(u64::from_be_bytes));
                Appended::Stored { first }
            }
        };
        self.decided.insert(writer, (append.sequence, answer));
        answer
    }
}

struct Run {
    rng: fastrand::Rng,
    now: Duration,
    producer: Producer<u64>,
    shards: Shards,
    /// The shard count of each generation, from the first.
    counts: Vec<u32>,
    calls: Vec<(Call, Append)>,
    /// Copies of requests that are still on their way.
    strays: Vec<Append>,
    sent_at: Vec<Duration>,
    outcomes: BTreeMap<u64, Result<Receipt, SendError>>,
}

impl Run {
    fn pump(&mut self) {
        while let Some(action) = self.producer.poll(self.now) {
            match action {
                Action::Append(call, append) => self.calls.push((call, append)),
                Action::Done(number, outcome) => {
                    assert!(self.now <= self.sent_at[number as usize] + TIMEOUT + Duration::from_millis(10));
                    assert!(self.outcomes.insert(number, outcome).is_none(), "two outcomes");
                }
                Action::Check(call, _) => self.producer.on_checked(self.now, call, Ok(Checked::Intact)),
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
        self.producer.on_routing(&routing(generation, self.counts[generation as usize - 1]));
    }

    fn answer(&mut self) {
        let (call, append) = self.calls.swap_remove(self.rng.usize(..self.calls.len()));
        let fault = |may_have_run| Err(Fault { may_have_run, transient: true, detail: "down".into() });
        let answer = match self.rng.u8(..10) {
            0 => fault(false),
            1 => {
                self.shards.append(&append);
                fault(true)
            }
            2 | 3 => {
                self.strays.push(append);
                fault(true)
            }
            4 => {
                self.strays.push(append.clone());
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
            62..68 if !self.strays.is_empty() => {
                self.shards.append(&self.strays.swap_remove(self.rng.usize(..self.strays.len())));
            }
            68..85 => {
                let time = Duration::from_millis(self.rng.u64(..200));
                self.pass(time);
            }
            85 => self.pass(TIMEOUT),
            86..90 => self.shards.full = self.rng.u8(..4) == 0,
            90 => self.shards.sealed = !self.shards.sealed,
            91..95 if self.shards.sealed => {
                self.counts.push(self.rng.u32(1..6));
                (self.shards.generation, self.shards.sealed) = (self.shards.generation + 1, false);
            }
            95.. => {
                let generation = (self.shards.generation - self.rng.u64(..2)).max(1);
                self.tell_routing(generation);
            }
            _ => {}
        }
        self.pump();
    }

    fn heal(&mut self) {
        (self.shards.sealed, self.shards.full) = (false, false);
        self.tell_routing(self.shards.generation);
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
        for stray in &self.strays {
            self.shards.append(stray);
        }
        assert_eq!(self.shards.stored.len(), settled, "a late copy was stored");
    }
}

/// How many records ended as stored, not stored and unknown.
fn run(seed: u64) -> [usize; 3] {
    let stop_on_failure = seed.is_multiple_of(4);
    let config = Config { timeout: TIMEOUT, batch_records: 4, stop_on_failure, ..Config::default() };
    let mut run = Run {
        rng: fastrand::Rng::with_seed(seed),
        now: Duration::ZERO,
        producer: Producer::new(config, &routing(1, 3), seed),
        shards: Shards { generation: 1, ..Shards::default() },
        counts: vec![3],
        calls: Vec::new(),
        strays: Vec::new(),
        sent_at: Vec::new(),
        outcomes: BTreeMap::new(),
    };
    (0..600).for_each(|_| run.step());
    run.heal();

    let stored = &run.shards.stored;
    assert_eq!(run.outcomes.len(), run.sent_at.len());
    let mut tally = [0; 3];
    for (number, outcome) in &run.outcomes {
        let copies = stored.iter().filter(|&stored| stored == number).count();
        let (kind, right) = match outcome {
            Ok(receipt) => (0, copies == 1 && stored[receipt.id.seq as usize] == *number),
            Err(SendError::NotStored(_)) => (1, copies == 0),
            Err(SendError::Unknown(_)) => (2, copies <= 1),
        };
        assert!(right, "record {number} has {copies} copies and the outcome {outcome:?}");
        tally[kind] += 1;
    }
    for key in 0..KEYS {
        let of_key: Vec<_> = stored.iter().copied().filter(|number| number % (KEYS + 1) == key).collect();
        assert!(of_key.is_sorted(), "key {key} is out of order: {of_key:?}");
        let without_holes = (key..).step_by(KEYS as usize + 1).take(of_key.len()).eq(of_key.iter().copied());
        assert!(!stop_on_failure || without_holes, "key {key} has a hole: {of_key:?}");
    }
    tally
}

#[test]
fn under_random_faults_every_outcome_is_true_and_every_key_in_order() {
    let mut total = [0; 3];
    for seed in 0..1000 {
        let tally = std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
        total = std::array::from_fn(|kind| total[kind] + tally[kind]);
    }
    assert!(total.iter().all(|&count| count > 5000), "too few of some outcome: {total:?}");
}
