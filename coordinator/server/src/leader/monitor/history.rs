//! The last minutes of each stream's and group's figures, so that a plot is full when it is opened.
//!
//! Every series ends at the latest point. It is kept by incarnation, so a name that is used again starts empty.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use rsc_protocol::Incarnation;

use super::readings::{Reading, total_rate};
use crate::limits;

/// The known figures at one time.
#[derive(Default)]
pub(super) struct Point {
    produced: HashMap<Incarnation, f64>,
    consumed: HashMap<Incarnation, f64>,
    lag: HashMap<Incarnation, f64>,
}

impl Point {
    pub(super) fn add(&mut self, stream: Incarnation, shards: impl Iterator<Item = Option<Arc<Reading>>>) {
        let Some(shards) = shards.collect::<Option<Vec<_>>>() else { return };
        let produced = total_rate(shards.iter().map(|shard| shard.produced_per_second()));
        self.produced.extend(produced.map(|rate| (stream, rate)));
        let mut groups = HashMap::new();
        for shard in &shards {
            for group in &shard.view.groups {
                let (seen, lag, rate) = groups.entry(group.incarnation).or_insert((0, Some(0), Some(0.0)));
                *seen += 1;
                *lag = lag.zip(group.lag).map(|(sum, lag)| sum + lag);
                *rate = rate.zip(shard.consumed_per_second(group)).map(|(sum, rate)| sum + rate);
            }
        }
        for (group, (_, lag, rate)) in groups.into_iter().filter(|(_, (seen, ..))| *seen == shards.len()) {
            self.lag.extend(lag.map(|lag| (group, lag as f64)));
            self.consumed.extend(total_rate([rate]).map(|rate| (group, rate)));
        }
    }
}

#[derive(Default)]
pub(crate) struct History {
    times: VecDeque<i64>,
    produced: Series,
    consumed: Series,
    lag: Series,
}

impl History {
    pub(super) fn push(&mut self, time: Timestamp, point: Point) {
        push(&mut self.times, time.as_millisecond());
        self.produced.push(point.produced);
        self.consumed.push(point.consumed);
        self.lag.push(point.lag);
    }

    /// The last `points` times, or as many as there are. The other methods return a value for each.
    pub(crate) fn times(&self, points: usize) -> Vec<i64> {
        self.times.range(self.times.len().saturating_sub(points)..).copied().collect()
    }

    pub(super) fn produced(&self, stream: Incarnation, points: usize) -> Vec<Option<f64>> {
        self.produced.last(stream, points.min(self.times.len())).collect()
    }

    pub(super) fn consumed(&self, group: Incarnation, points: usize) -> Vec<Option<f64>> {
        self.consumed.last(group, points.min(self.times.len())).collect()
    }

    pub(super) fn lag(&self, group: Incarnation, points: usize) -> Vec<Option<u64>> {
        self.lag.last(group, points.min(self.times.len())).map(|lag| lag.map(|lag| lag as u64)).collect()
    }
}

/// NaN stands for unknown, at half the size of an `Option`.
#[derive(Default)]
struct Series(HashMap<Incarnation, VecDeque<f64>>);

impl Series {
    fn push(&mut self, mut known: HashMap<Incarnation, f64>) {
        self.0.retain(|of, values| {
            push(values, known.remove(of).unwrap_or(f64::NAN));
            values.iter().any(|value| !value.is_nan())
        });
        self.0.extend(known.into_iter().map(|(of, value)| (of, [value].into())));
    }

    fn last(&self, of: Incarnation, points: usize) -> impl Iterator<Item = Option<f64>> {
        let values = self.0.get(&of);
        (1..=points)
            .rev()
            .map(move |back| Some(values?[values?.len().checked_sub(back)?]).filter(|value| !value.is_nan()))
    }
}

fn push<T>(values: &mut VecDeque<T>, value: T) {
    if values.len() == limits::HISTORY_POINTS {
        values.pop_front();
    }
    values.push_back(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_line_up_keep_their_gaps_and_end_with_their_subjects() {
        let (old, new, mut history) = (Incarnation(1), Incarnation(2), History::default());
        let add = |history: &mut History, lags: &[(Incarnation, f64)]| {
            history.push(Timestamp::now(), Point { lag: lags.iter().copied().collect(), ..Point::default() });
        };
        add(&mut history, &[(old, 5.0)]);
        add(&mut history, &[]);
        add(&mut history, &[(old, 0.0), (new, 9.0)]);
        assert_eq!(history.lag(old, 100), [Some(5), None, Some(0)]);
        assert_eq!(history.lag(new, 2), [None, Some(9)]);
        (0..limits::HISTORY_POINTS).for_each(|_| add(&mut history, &[(new, 1.0)]));
        assert_eq!(history.times(usize::MAX).len(), limits::HISTORY_POINTS);
        assert_eq!(Vec::from_iter(history.lag.0.keys()), [&new]);
    }
}
