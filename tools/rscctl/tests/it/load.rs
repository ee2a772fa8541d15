//! A producer, a consumer and an administrator that keep working on stream `s` while a test operates.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rsc::{Client, Message};
use rsc_testkit::eventually;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const KEYS: u64 = 13;
const PACE: Duration = Duration::from_millis(10);

/// What group `g` was given, in order: each record's number and fencing token.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<(u64, u64)>>>);

impl Seen {
    pub(crate) fn all(&self) -> Vec<(u64, u64)> {
        self.0.lock().unwrap().clone()
    }

    /// Waits for the records below `count`, and checks that each key's first deliveries came in order.
    pub(crate) async fn has_all(&self, count: u64) {
        let numbers = || self.all().into_iter().map(|(number, _)| number);
        eventually("every record", async || BTreeSet::from_iter(numbers()).into_iter().eq(0..count)).await;
        let mut next = BTreeMap::new();
        for number in numbers() {
            let next = next.entry(number % KEYS).or_insert(number % KEYS);
            assert!(number <= *next, "{number} came before {next}");
            *next = (*next).max(number + KEYS);
        }
    }

    pub(crate) async fn grows(&self) {
        let before = self.all().len();
        eventually("records to flow", async || self.all().len() > before + 10).await;
    }
}

/// A client at work.
pub(crate) struct Running<T>(CancellationToken, JoinHandle<T>);

impl<T: Send + 'static> Running<T> {
    fn start<F: Future<Output = T> + Send + 'static>(work: impl FnOnce(CancellationToken) -> F) -> Self {
        let stop = CancellationToken::new();
        Self(stop.clone(), tokio::spawn(work(stop)))
    }

    pub(crate) async fn stop(self) -> T {
        self.0.cancel();
        self.1.await.unwrap()
    }
}

/// Sends numbers from `first` on, none of which may fail, and ends with the next one.
pub(crate) async fn produce(client: &Client, first: u64) -> Running<u64> {
    let producer = client.producer("s").await.unwrap();
    Running::start(async move |stop| {
        let mut number = first;
        while !stop.is_cancelled() {
            producer.send((number % KEYS).to_string(), number.to_string()).await.unwrap();
            number += 1;
            tokio::time::sleep(PACE).await;
        }
        number
    })
}

pub(crate) fn consume(client: &Client, group: &str, seen: &Seen) -> Running<rsc::Result<()>> {
    let (consumer, seen) = (client.consumer("s", group), seen.clone());
    let handle = move |message: Message| {
        seen.0.lock().unwrap().push((message.json().unwrap(), message.fencing_token().0));
        async { Ok::<(), Infallible>(()) }
    };
    Running::start(async move |stop| consumer.shutdown_on(stop.cancelled_owned()).run(handle).await)
}

/// Creates and deletes groups, none of which may fail, and ends with how many.
pub(crate) fn administer(client: &Client) -> Running<u64> {
    let admin = client.admin();
    Running::start(async move |stop| {
        let mut rounds = 0;
        while !stop.is_cancelled() {
            admin.create_group("s", "passing", Default::default()).await.unwrap();
            admin.delete_group("s", "passing", Default::default()).await.unwrap();
            rounds += 1;
            tokio::time::sleep(20 * PACE).await;
        }
        rounds
    })
}
