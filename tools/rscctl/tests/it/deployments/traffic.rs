//! Producers and consumers of numbered records, which note what they were told.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rsc::consumer::Loss;
use rsc::{Client, DataLoss, LostWrites, Message, Producer, Record, ShardLease};
use rsc_testkit::eventually;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;

/// Enough that a few shards all get records.
pub(super) const KEYS: u64 = 32;

pub(super) fn record(number: u64) -> Record {
    Record::new(number.to_string()).with_key((number % KEYS).to_string())
}

pub(super) struct TestProducer {
    pub(super) producer: Producer,
    losses: Arc<Mutex<Vec<LostWrites>>>,
}

impl TestProducer {
    pub(super) async fn start(client: &Client) -> Self {
        let losses = Arc::new(Mutex::new(Vec::new()));
        let noted = losses.clone();
        let producer = client.producer("orders").on_data_loss(move |loss| noted.lock().unwrap().push(loss));
        Self { producer: producer.await.unwrap(), losses }
    }

    /// Stores these records, with no error.
    pub(super) async fn send(&self, numbers: Range<u64>) {
        for number in numbers {
            drop(self.producer.enqueue(record(number)).await.unwrap());
        }
        self.producer.flush().await.unwrap();
    }

    /// The shard of each loss that it was told of, sorted.
    pub(super) fn lossy_shards(&self) -> Vec<u32> {
        sorted(self.losses.lock().unwrap().iter().map(|loss| loss.shard.0))
    }
}

fn sorted(shards: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut shards = Vec::from_iter(shards);
    shards.sort_unstable();
    shards
}

#[derive(Default)]
struct Notes {
    numbers: Vec<u64>,
    losses: Vec<DataLoss>,
    leases: Vec<ShardLease>,
}

pub(super) struct TestConsumer {
    notes: Arc<Mutex<Notes>>,
    stop: CancellationToken,
    task: JoinHandle<rsc::Result<()>>,
}

impl TestConsumer {
    pub(super) fn start(client: &Client, group: &str) -> Self {
        let (notes, stop) = (Arc::<Mutex<Notes>>::default(), CancellationToken::new());
        let [handled, lost, assigned] = [(); 3].map(|()| notes.clone());
        let consumer = client.consumer("orders", group).shutdown_on(stop.clone().cancelled_owned());
        let consumer = consumer.on_data_loss(move |loss| lost.lock().unwrap().losses.push(loss));
        let consumer = consumer.on_assigned(move |lease| {
            assigned.lock().unwrap().leases.push(lease);
            async {}
        });
        let run = consumer.run_batch(move |batch: Vec<Message>| {
            let numbers = batch.iter().map(|message| message.json::<u64>().unwrap());
            handled.lock().unwrap().numbers.extend(numbers);
            async { anyhow::Ok(()) }
        });
        Self { notes, stop, task: tokio::spawn(run) }
    }

    pub(super) fn numbers(&self) -> Vec<u64> {
        self.notes.lock().unwrap().numbers.clone()
    }

    pub(super) fn count(&self) -> usize {
        self.notes.lock().unwrap().numbers.len()
    }

    pub(super) fn leases(&self) -> Vec<ShardLease> {
        self.notes.lock().unwrap().leases.clone()
    }

    /// The shard of each loss that it was told of, sorted.
    pub(super) fn lossy_shards(&self) -> Vec<u32> {
        sorted(self.notes.lock().unwrap().losses.iter().map(|loss| loss.lease.shard.0))
    }

    pub(super) fn losses(&self) -> Vec<Loss> {
        self.notes.lock().unwrap().losses.iter().map(|it| it.loss).collect()
    }

    /// The unread records that it was told are gone.
    pub(super) fn missed(&self) -> u64 {
        let missed = |it: &DataLoss| if let Loss::Removed { count } = it.loss { count } else { 0 };
        self.notes.lock().unwrap().losses.iter().map(missed).sum()
    }

    pub(super) async fn until_handled(&self, numbers: Range<u64>) {
        let handled = async || {
            assert!(!self.task.is_finished(), "the consumer ended");
            let seen = BTreeSet::from_iter(self.numbers());
            seen.range(numbers.clone()).count() as u64 == numbers.end - numbers.start
        };
        eventually(&format!("records {numbers:?} to be handled"), handled).await;
    }

    /// Stops it, and checks that it never failed and that each key's records first came in order.
    pub(super) async fn stop(self) {
        let (mut seen, mut latest) = (HashSet::new(), [None; KEYS as usize]);
        for number in self.numbers().into_iter().filter(|&number| seen.insert(number)) {
            let before = latest[(number % KEYS) as usize].replace(number);
            assert!(before < Some(number), "{number} came after {before:?}");
        }
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }
}

/// Runs `faults` while records flow, and checks that each send succeeded, was stored once and was handled.
pub(super) async fn under_load(env: &Environment, faults: impl AsyncFnOnce(&TestConsumer)) {
    let (sender, reader) =
        (TestProducer::start(&env.client).await, TestConsumer::start(&env.client, "billing"));
    let (done, mut sent) = (AtomicBool::new(false), 0);
    let load = async {
        while !done.load(Ordering::Relaxed) {
            sender.send(sent..sent + KEYS).await;
            sent += KEYS;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let faults = async {
        until_flowing(&reader).await;
        faults(&reader).await;
        until_flowing(&reader).await;
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, faults);
    reader.until_handled(0..sent).await;
    env.until_length(sent).await;
    assert_eq!(sender.lossy_shards(), [0u32; 0]);
    reader.stop().await;
}

/// Waits until every key has had more records handled.
pub(super) async fn until_flowing(reader: &TestConsumer) {
    let next = reader.numbers().into_iter().max().unwrap_or(0) + 2 * KEYS;
    reader.until_handled(next..next + KEYS).await;
}
