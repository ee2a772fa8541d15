//! What the reconciler last saw of each shard, and how fast its counts rise.
//!
//! A shard has a reading only while its last step succeeded, and not long ago. Anything else is unknown.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rsc_core::{Step, StepResult};
use rsc_protocol::Incarnation;
use rsc_protocol::shard::{GroupView, Inspected, ShardRef, ShardView, Synced};
use rsc_shard::Shards;
use tokio::time::Instant;

use crate::limits;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Readings(Mutex<HashMap<ShardRef, Arc<Reading>>>);

#[derive(Clone)]
pub(super) struct Reading {
    at: Instant,
    /// The time by the shard's own clock, which its ids are from. None if Redis did not report it, or the shard is empty.
    pub(super) redis_ms: Option<u64>,
    pub(super) view: ShardView,
    produced: RateMeter,
    /// For each of the view's groups whose lag is known, by incarnation.
    consumed: HashMap<Incarnation, RateMeter>,
}

impl Readings {
    pub(crate) async fn record(&self, shards: &Shards, step: &Step, result: &StepResult) {
        let shard = match step {
            Step::Sync { spec, .. } => &spec.shard,
            Step::Inspect(inspect) => &inspect.shard,
            Step::Verify(_)
            | Step::Trim(_)
            | Step::Delete(_)
            | Step::MoveHeld(_)
            | Step::SampleKeys { .. } => return,
        };
        match result {
            StepResult::Synced(Synced::Done { view, .. }) | StepResult::Inspected(Inspected::Found(view)) => {
                let redis_ms = if view.length > 0 { shards.time(&shard.key).await.ok() } else { None };
                let mut readings = lock(&self.0);
                let last = readings.remove(shard).map(Arc::unwrap_or_clone);
                let is_delta = matches!(step, Step::Sync { .. }) && view.partial.is_some();
                readings.insert(
                    shard.clone(),
                    Arc::new(Reading { redis_ms, ..Reading::after(last, view, is_delta) }),
                );
            }
            // A full sync follows at once.
            StepResult::Synced(Synced::Diverged) => {}
            _ => drop(lock(&self.0).remove(shard)),
        }
    }

    pub(super) fn get(&self, shard: &ShardRef) -> Option<Arc<Reading>> {
        lock(&self.0).get(shard).cloned()
    }

    /// Drops what two sweeps over `shard_count` shards should have replaced: deleted shards, and those whose
    /// steps queue behind a primary that hangs.
    pub(super) fn expire(&self, shard_count: usize) {
        let sweep = rsc_core::limits::AUDIT_PACE * shard_count as u32;
        lock(&self.0).retain(|_, reading| reading.at.elapsed() < limits::READING_LIFE + 2 * sweep);
    }
}

impl Reading {
    /// A sync by a delta leaves the rates of the groups that it does not name to the next inspection.
    fn after(last: Option<Self>, seen: &ShardView, is_delta: bool) -> Self {
        let at = Instant::now();
        let unused = RateMeter::unused(at).filter(|_| seen.entries_added == 0);
        let (view, produced, mut old) = match last {
            Some(Self { mut view, produced, consumed, .. }) => {
                view.merge_newer(seen.clone());
                (view, Some(produced), consumed)
            }
            None => (seen.clone(), unused, HashMap::new()),
        };
        let meters =
            Vec::from_iter(if is_delta { &seen.groups } else { &view.groups }.iter().filter_map(|group| {
                let meter = old.remove(&group.incarnation).or(unused);
                let done = view.entries_added.saturating_sub(group.lag?);
                Some((group.incarnation, RateMeter::after(meter, (at, done))))
            }));
        let mut consumed = if is_delta { old } else { HashMap::new() };
        consumed.extend(meters);
        let produced = RateMeter::after(produced, (at, view.entries_added));
        Self { at, redis_ms: None, view, produced, consumed }
    }

    pub(super) fn produced_per_second(&self) -> Option<f64> {
        self.produced.per_second()
    }

    pub(super) fn consumed_per_second(&self, group: &GroupView) -> Option<f64> {
        self.consumed.get(&group.incarnation)?.per_second()
    }
}

type Count = (Instant, u64);

/// The rate of a count over the last one to two [`limits::RATE_WINDOW`]s.
#[derive(Clone, Copy)]
struct RateMeter {
    from: Count,
    /// Takes the place of `from` once it is a window old.
    next: Count,
    last: Count,
}

impl RateMeter {
    /// The past of a shard that has never had an entry is known, so a reshard leaves no gap in a stream's rates.
    fn unused(at: Instant) -> Option<Self> {
        Some(Self::after(None, (at.checked_sub(limits::MIN_RATE_SPAN)?, 0)))
    }

    fn after(meter: Option<Self>, last: Count) -> Self {
        // A seek or a loss of data makes a count fall. Nothing from before can be compared with it.
        match meter.filter(|meter| meter.last.1 <= last.1) {
            None => Self { from: last, next: last, last },
            Some(Self { next, .. }) if last.0 - next.0 >= limits::RATE_WINDOW => {
                Self { from: next, next: last, last }
            }
            Some(meter) => Self { last, ..meter },
        }
    }

    fn per_second(self) -> Option<f64> {
        let span = self.last.0 - self.from.0;
        (span >= limits::MIN_RATE_SPAN).then(|| (self.last.1 - self.from.1) as f64 / span.as_secs_f64())
    }
}

/// A sum of rates, to a thousandth. Unknown if any is.
pub(super) fn total_rate(rates: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    let sum = rates.into_iter().try_fold(0.0, |sum, rate| Some(sum + rate?))?;
    Some((sum * 1000.0).round() / 1000.0)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn rates(counts: &[(u64, u64)]) -> Vec<Option<f64>> {
        let (origin, mut meter) = (Instant::now(), None);
        let step = |&(ms, count): &(u64, u64)| {
            meter = Some(RateMeter::after(meter, (origin + Duration::from_millis(ms), count)));
            meter?.per_second()
        };
        counts.iter().map(step).collect()
    }

    #[test]
    fn a_rate_needs_a_span_and_forgets_a_burst() {
        let found = rates(&[(0, 7), (10, 9), (2000, 207), (4000, 407), (6000, 407), (8000, 407)]);
        assert_eq!(found, [None, None, Some(100.0), Some(100.0), Some(400.0 / 6.0), Some(0.0)]);
    }

    #[test]
    fn an_unused_shard_has_a_rate_from_its_first_reading() {
        let at = Instant::now();
        let first = RateMeter::after(RateMeter::unused(at), (at, 0));
        assert_eq!(first.per_second(), Some(0.0));
        assert_eq!(
            RateMeter::after(Some(first), (at + Duration::from_millis(250), 5)).per_second(),
            Some(4.0)
        );
    }

    #[test]
    fn a_count_that_falls_starts_over() {
        assert_eq!(rates(&[(0, 0), (2000, 900), (4000, 100), (6000, 120)])[2..], [None, Some(10.0)]);
    }
}
