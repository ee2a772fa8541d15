//! Keeps the SDK's metrics, for the host's own library to read when it is scraped.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use serde::Serialize;

use crate::limits::BUCKETS;
use crate::sync::lock;

/// One metric with one set of labels.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sample {
    /// Its name, as Prometheus has it.
    pub name: String,
    /// What it measures.
    pub help: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its value.
    #[serde(flatten)]
    pub measure: Measure,
}

/// The value of a [`Sample`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Measure {
    /// A number that only rises.
    Counter {
        /// The count.
        value: u64,
    },
    /// A number that rises and falls.
    Gauge {
        /// The number.
        value: f64,
    },
    /// A distribution.
    Histogram {
        /// The values recorded.
        count: u64,
        /// Their sum.
        sum: f64,
        /// Upper bounds, each with the number of values up to it.
        buckets: Vec<(f64, u64)>,
    },
}

/// The last count is of the values above every bound.
#[derive(Default)]
struct Distribution(Mutex<([u64; BUCKETS.len() + 1], f64)>);

impl HistogramFn for Distribution {
    fn record(&self, value: f64) {
        let (counts, sum) = &mut *lock(&self.0);
        counts[BUCKETS.partition_point(|&bound| bound < value)] += 1;
        *sum += value;
    }
}

impl Distribution {
    fn measure(&self) -> Measure {
        let (mut counts, sum) = *lock(&self.0);
        (1..counts.len()).for_each(|at| counts[at] += counts[at - 1]);
        Measure::Histogram {
            count: counts[BUCKETS.len()],
            sum,
            buckets: BUCKETS.into_iter().zip(counts).collect(),
        }
    }
}

type Series<T> = Mutex<BTreeMap<(String, BTreeMap<String, String>), Arc<T>>>;

#[derive(Default)]
pub(crate) struct Meters {
    help: Mutex<BTreeMap<String, String>>,
    counters: Series<AtomicU64>,
    gauges: Series<AtomicU64>,
    histograms: Series<Distribution>,
}

fn register<T: Default>(series: &Series<T>, key: &Key) -> Arc<T> {
    let labels = key.labels().map(|label| (label.key().to_owned(), label.value().to_owned())).collect();
    lock(series).entry((key.name().to_owned(), labels)).or_default().clone()
}

impl Meters {
    pub(crate) fn samples(&self) -> Vec<Sample> {
        let count = |it: &AtomicU64| it.load(Ordering::Relaxed);
        let mut samples = self.read(&self.counters, |it| Measure::Counter { value: count(it) });
        samples.extend(self.read(&self.gauges, |it| Measure::Gauge { value: f64::from_bits(count(it)) }));
        samples.extend(self.read(&self.histograms, Distribution::measure));
        samples.sort_by(|a, b| a.name.cmp(&b.name));
        samples
    }

    fn describe(&self, name: &KeyName, help: &str) {
        lock(&self.help).insert(name.as_str().into(), help.into());
    }

    fn read<T>(&self, series: &Series<T>, measure: impl Fn(&T) -> Measure) -> Vec<Sample> {
        let (help, series) = (lock(&self.help), lock(series));
        let samples = series.iter().map(|((name, labels), meter)| Sample {
            name: name.clone(),
            help: help.get(name).cloned().unwrap_or_default(),
            labels: labels.clone(),
            measure: measure(meter),
        });
        samples.collect()
    }
}

/// `current` finds the meters of this process, which are others after a fork.
pub(crate) fn install(current: fn() -> &'static Meters) {
    // Only a Rust program that links this crate can have another recorder, and then that one stays.
    let _ = metrics::set_global_recorder(Collector(current));
}

struct Collector(fn() -> &'static Meters);

impl Recorder for Collector {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.0().describe(&name, &help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.0().describe(&name, &help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.0().describe(&name, &help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(register::<AtomicU64>(&self.0().counters, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(register::<AtomicU64>(&self.0().gauges, key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(register::<Distribution>(&self.0().histograms, key))
    }
}
