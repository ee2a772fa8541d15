//! What producers and consumers tell a recorder of the `metrics` crate.
//!
//! The test's runtime has one thread, so a recorder that is local to it hears every task.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use rsc::Record;
use rsc::api::Create;
use rsc_testkit::eventually;
use tokio_util::sync::CancellationToken;

use crate::world::{Kind, World, in_time, numbered};

/// A histogram's value is its sum.
#[derive(Default)]
struct Series {
    value: Mutex<f64>,
    calls: AtomicU64,
}

impl Series {
    fn add(&self, by: f64) {
        *self.value.lock().unwrap() += by;
        self.calls.fetch_add(1, SeqCst);
    }
}

impl metrics::CounterFn for Series {
    fn increment(&self, by: u64) {
        self.add(by as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("two clients would overwrite each other");
    }
}

impl metrics::GaugeFn for Series {
    fn increment(&self, by: f64) {
        self.add(by);
    }

    fn decrement(&self, by: f64) {
        self.add(-by);
    }

    fn set(&self, _: f64) {
        panic!("two clients would overwrite each other");
    }
}

impl metrics::HistogramFn for Series {
    fn record(&self, value: f64) {
        self.add(value);
    }
}

#[derive(Default)]
struct Recorder {
    series: Mutex<BTreeMap<String, Arc<Series>>>,
    registrations: AtomicU64,
}

impl Recorder {
    fn register(&self, key: &Key) -> Arc<Series> {
        assert!(
            include_str!("../../../../docs/reference/sdk.md").contains(key.name()),
            "{key} is not documented"
        );
        self.registrations.fetch_add(1, SeqCst);
        let name = key.labels().fold(key.name().to_owned(), |name, label| name + " " + label.value());
        self.series.lock().unwrap().entry(name).or_default().clone()
    }

    fn value(&self, name: &str) -> f64 {
        *self.series.lock().unwrap()[&format!("rsc_{name}")].value.lock().unwrap()
    }

    fn calls(&self) -> u64 {
        self.series.lock().unwrap().values().map(|series| series.calls.load(SeqCst)).sum()
    }
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.register(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.register(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.register(key))
    }
}

#[tokio::test]
async fn records_are_counted_exactly_and_by_the_batch() {
    const RECORDS: usize = 5000;
    let seen = Recorder::default();
    let _guard = metrics::set_default_local_recorder(&seen);
    in_time(async {
        let world = World::with_orders(Kind::Standalone, 2).await;
        world.admin.create_group("orders", "billing", Create::default()).await.unwrap();

        let producer = world.client.producer("orders").await.unwrap();
        let registered = seen.registrations.load(SeqCst);
        let records = Vec::from_iter((0..RECORDS).map(|number| numbered(number % 7, number)));
        for record in &records {
            producer.enqueue(record.clone()).await.unwrap();
        }
        let error = producer.enqueue(Record::new(vec![0; rsc::limits::RECORD_BYTES + 1])).await.unwrap_err();
        assert!(
            matches!(error, rsc::SendError::NotStored(rsc::Cause::Invalid(rsc::InvalidRecord::TooLarge(_)))),
            "{error}"
        );
        producer.flush().await.unwrap();
        assert_eq!(seen.value("producer_records_total orders stored"), RECORDS as f64);
        assert_eq!(seen.value("producer_records_total orders not_stored"), 1.0);
        let bytes = records.iter().map(Record::size).sum::<usize>();
        assert_eq!(seen.value("producer_stored_bytes_total orders"), bytes as f64);
        assert_eq!(seen.value("producer_buffered_records orders"), 0.0);
        assert!(seen.value("producer_batches_total orders stored") >= 10.0);
        assert!(seen.value("producer_batch_duration_seconds orders") > 0.0);
        assert_eq!(seen.registrations.load(SeqCst), registered);

        let acknowledged = || seen.value("consumer_acknowledged_records_total orders billing");
        let stop = CancellationToken::new();
        let consumer = world.client.consumer("orders", "billing").shutdown_on(stop.clone().cancelled_owned());
        let run = consumer.run(|message| async move {
            if message.payload() == b"0/7" {
                message.dead_letter("unwanted");
            }
            if message.payload() == b"0/0" && message.attempt() < 3 { Err("not yet") } else { Ok(()) }
        });
        let watch = async {
            eventually("every record to be counted", async || acknowledged() >= RECORDS as f64).await;
            assert_eq!(seen.value("consumer_shards orders billing"), 2.0);
            stop.cancel();
        };
        tokio::join!(biased; run, watch).0.unwrap();
        assert_eq!(acknowledged(), RECORDS as f64);
        assert_eq!(seen.value("consumer_handler_failures_total orders billing"), 2.0);
        assert_eq!(seen.value("consumer_dead_letters_total orders billing"), 1.0);
        assert_eq!(seen.value("consumer_shards orders billing"), 0.0);
        assert_eq!(seen.value("consumer_shards_lost_total orders billing"), 0.0);
        assert!(seen.value("consumer_record_age_seconds orders billing") > 0.0);
        assert!(seen.calls() < RECORDS as u64 / 2, "{} calls of the recorder", seen.calls());

        producer.send("a", "last").await.unwrap();
        let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
        drop(deliveries.try_next().await.unwrap());
        deliveries.try_next().await.unwrap().unwrap().ack();
        deliveries.close().await.unwrap();
        assert_eq!(acknowledged(), RECORDS as f64 + 1.0);
        assert_eq!(seen.value("consumer_handler_failures_total orders billing"), 3.0);

        let hasty = world.client.producer("orders").timeout(Duration::from_secs(1)).await.unwrap();
        world.servers()[0].freeze();
        let pending = hasty.enqueue(Record::new("into the void")).await.unwrap();
        tokio::task::yield_now().await;
        assert_eq!(seen.value("producer_buffered_records orders"), 1.0);
        assert!(matches!(pending.await, Err(rsc::SendError::Unknown(_))));
        assert_eq!(seen.value("producer_records_total orders unknown"), 1.0);
    })
    .await;
}
