//! Turns a history into the page's charts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::svg::{ALARM, Bar, COLOURS, Line, Scale, Timeline, escape, legend, round_up};
use crate::check::Verdict;
use crate::check::index::Index;
use crate::check::model::{Attempt, GroupId, Process};
use crate::faults::{self, Timing};
use crate::history::{History, Kind, Reply, Time};
use crate::limits::{CHART_POINTS, CHART_SHARDS};

pub(super) struct Charts<'a> {
    history: &'a History,
    index: &'a Index,
    timeline: Timeline,
    /// The time that one point stands for.
    bucket: Time,
}

fn timing(attempt: &Attempt) -> Timing {
    faults::all().find(|fault| fault.name == attempt.fault).map_or(Timing::Mixed, |fault| fault.timing)
}

fn span_of(attempt: &Attempt, end: Time) -> Range<Time> {
    match timing(attempt) {
        Timing::Throughout => attempt.began..attempt.decided.unwrap_or(end),
        _ => attempt.began..attempt.healed.unwrap_or(end),
    }
}

impl<'a> Charts<'a> {
    pub(super) fn new(history: &'a History, index: &'a Index, verdict: &Verdict) -> Self {
        let (start, length) = (history.start(), (history.end() - history.start()).max(1));
        let bucket = round_up((length / CHART_POINTS).max(500_000) as f64) as Time;
        let span = start..start + length.div_ceil(bucket) * bucket;
        // Faults that were healed together are one shade.
        let mut shades = BTreeMap::new();
        for attempt in
            index.attempts.values().filter(|it| it.outcome.is_ok() && timing(it) != Timing::Throughout)
        {
            let class = if timing(attempt) == Timing::Drill { "drill" } else { "fault" };
            shades.entry(attempt.healed).or_insert((span_of(attempt, history.end()), class));
        }
        let violations = verdict.promises.iter().flat_map(|(_, finding)| finding.violations.values());
        let alarms = violations.filter_map(|it| Some(it.example.last()?.at)).collect();
        Self {
            history,
            index,
            timeline: Timeline { span, shades: shades.into_values().collect(), alarms },
            bucket,
        }
    }

    fn buckets(&self, samples: impl Iterator<Item = (Time, f64)>) -> Vec<Vec<f64>> {
        let Range { start, end } = self.timeline.span;
        let mut buckets = vec![Vec::new(); ((end - start) / self.bucket) as usize];
        for (at, value) in samples {
            if let Some(bucket) = buckets.get_mut(((at - start) / self.bucket) as usize) {
                bucket.push(value);
            }
        }
        buckets
    }

    fn rate(&self, name: &str, colour: &'static str, samples: impl Iterator<Item = (Time, f64)>) -> Line {
        let per_second = |bucket: Vec<f64>| Some(bucket.iter().sum::<f64>() * 1e6 / self.bucket as f64);
        Line {
            name: name.into(),
            colour,
            values: self.buckets(samples).into_iter().map(per_second).collect(),
        }
    }

    fn count(&self, name: &str, colour: &'static str, counts: impl Fn(&Kind) -> bool) -> Line {
        self.rate(
            name,
            colour,
            self.history.events.iter().filter(|it| counts(&it.kind)).map(|it| (it.at, 1.0)),
        )
    }

    /// The median and the slowest of the spans that began in each bucket.
    fn latency(
        &self,
        name: &str,
        colours: [usize; 2],
        spans: impl Iterator<Item = Range<Time>>,
    ) -> [Line; 2] {
        let mut buckets =
            self.buckets(spans.map(|span| (span.start, span.end.saturating_sub(span.start) as f64 / 1e3)));
        buckets.iter_mut().for_each(|bucket| bucket.sort_by(f64::total_cmp));
        [("median", 50, colours[0]), ("p99", 99, colours[1])].map(|(label, percent, colour)| Line {
            name: format!("{name}, {label}"),
            colour: COLOURS[colour],
            values: buckets.iter().map(|bucket| bucket.get(bucket.len() * percent / 100).copied()).collect(),
        })
    }

    /// Whether the group was there before any record. A later one only replays.
    fn is_live(&self, group: GroupId) -> bool {
        let stream = self.index.groups[group].stream;
        let first = |fits: &dyn Fn(&Process) -> bool| self.index.processes.values().position(fits);
        first(&|it| it.consumes == Some(group)) < first(&|it| it.produces == Some(stream))
    }

    pub(super) fn faults(&self) -> String {
        let mut rows = BTreeMap::<String, Vec<Bar>>::new();
        for attempt in self.index.attempts.values() {
            let (colour, tip) = match (&attempt.outcome, timing(attempt)) {
                (Err(why), _) => ("#c4c9d0", format!("missed: {why}")),
                (Ok(proof), Timing::Drill) => (COLOURS[0], proof.clone()),
                (Ok(proof), _) => (COLOURS[1], proof.clone()),
            };
            let bar = Bar { span: span_of(attempt, self.history.end()), colour, tip, broken: false };
            rows.entry(attempt.fault.clone()).or_default().push(bar);
        }
        legend([("fault", COLOURS[1]), ("drill, with no other fault", COLOURS[0]), ("missed", "#c4c9d0")])
            + &self.timeline.rows(&Vec::from_iter(rows))
    }

    pub(super) fn records(&self) -> [String; 2] {
        let index = self.index;
        let live = |stream| Vec::from_iter(index.groups_of(stream).filter(|&group| self.is_live(group)));
        let live = Vec::from_iter((0..index.streams.len()).map(live));
        let firsts = || {
            let records =
                index.records.iter().filter_map(|(&id, it)| Some((&live[index.stream_of(id)?], it)));
            records.flat_map(|(groups, record)| {
                let first =
                    move |&group| Some((record.send()?.at..record.first_done(group)?.at, groups.len()));
                groups.iter().filter_map(first)
            })
        };
        let throughput = [
            self.count("stored", COLOURS[0], |kind| matches!(kind, Kind::Stored { .. })),
            self.rate(
                "handled, mean of the groups",
                COLOURS[2],
                firsts().map(|(span, groups)| (span.end, 1.0 / groups as f64)),
            ),
            self.count("not stored or unknown", ALARM, |it| {
                matches!(it, Kind::NotStored { .. } | Kind::MaybeStored { .. })
            }),
        ];
        let sends = index.records.values().filter_map(|record| Some(record.send()?.at..record.stored?.0.at));
        let latency = [
            self.latency("until stored", [0, 4], sends),
            self.latency("until handled", [2, 3], firsts().map(|it| it.0)),
        ];
        [
            self.timeline.lines(&throughput, Scale::PerSecond),
            self.timeline.lines(latency.as_flattened(), Scale::Milliseconds),
        ]
    }

    pub(super) fn metadata(&self) -> Option<[String; 2]> {
        let (mut open, mut spans) = (HashMap::new(), Vec::new());
        for event in &self.history.events {
            match &event.kind {
                Kind::Call { op, .. } => drop(open.insert((event.by, op), event.at)),
                Kind::Return { op, reply } => {
                    let called = open.remove(&(event.by, op)).filter(|_| !matches!(reply, Reply::Unknown(_)));
                    spans.extend(called.map(|called| called..event.at));
                }
                _ => {}
            }
        }
        let throughput = [
            self.rate("answered", COLOURS[0], spans.iter().map(|span| (span.end, 1.0))),
            self.count("no answer", ALARM, |kind| {
                matches!(kind, Kind::Return { reply: Reply::Unknown(_), .. })
            }),
        ];
        let latency = self.latency("until answered", [0, 4], spans.iter().cloned());
        let charts = [
            self.timeline.lines(&throughput, Scale::PerSecond),
            self.timeline.lines(&latency, Scale::Milliseconds),
        ];
        (!spans.is_empty()).then_some(charts)
    }

    pub(super) fn ownership(&self, group: GroupId) -> String {
        let index = self.index;
        let all = || index.ownerships.iter().filter(move |((of, ..), _)| *of == group);
        let step = all().map(|((_, grant, _), _)| grant.shard / CHART_SHARDS + 1).max().unwrap_or(1);
        let ownerships = || all().filter(move |((_, grant, _), _)| grant.shard.is_multiple_of(step));
        let name = |process| index.processes[process].name.as_str();
        let names = BTreeSet::from_iter(ownerships().map(|((.., process), _)| name(process)));
        let colours = BTreeMap::from_iter(names.into_iter().zip(COLOURS.into_iter().cycle()));
        // Slices are drawn by the owners of four of a shard's points.
        let points = if index.groups[group].by_key { &[0x2000, 0x6000, 0xa000, 0xe000][..] } else { &[0] };
        let bars = ownerships().flat_map(|it @ ((_, grant, _), _)| {
            points
                .iter()
                .filter(|point| (grant.keys.first()..=grant.keys.last()).contains(point))
                .map(move |&point| (it, point))
        });
        let mut rows = BTreeMap::<(u32, u16), Vec<Bar>>::new();
        for (((_, grant, process), ownership), point) in bars {
            let end = ownership.ended().map(|it| it.at).or(index.processes[process].stopped);
            rows.entry((grant.shard, point)).or_default().push(Bar {
                span: ownership.assigned.at..end.unwrap_or(self.history.end()),
                colour: colours[name(process)],
                tip: format!(
                    "{}: {grant}, generation {}",
                    index.process_name(*process),
                    ownership.generation
                ),
                broken: end.is_some() && !ownership.was_handed_over(),
            });
        }
        let rows = Vec::from_iter(rows.into_iter().map(|(row, bars)| match row {
            (shard, 0) => (format!("shard {shard}"), bars),
            (shard, point) => (format!("shard {shard} at {point:04x}"), bars),
        }));
        format!(
            "<h3>{}</h3>{}{}",
            escape(&index.group_name(group)),
            legend(colours),
            self.timeline.rows(&rows)
        )
    }
}
