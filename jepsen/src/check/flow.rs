//! Whether records got through during a drill.
//!
//! Only records sent after the drill asked for them count, so nothing that was already buffered can pass for
//! progress. One is enough, however long it took.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::index::Index;
use super::model::{DrillWindow, EventRef, GroupId, Ownership, Record};
use crate::history::{Grant, Time};
use crate::limits::{BUSY_SHARDS, FLOW_TICKS, SHARDS_PER_SAMPLE, SLICE_SAMPLE};

pub(crate) enum Flow {
    Flowed,
    /// Something has not moved, but too few ticks have passed to call it stuck.
    Pending,
    /// What did not move, each with the event that gave it its work.
    Stuck(Vec<(String, Option<EventRef>)>),
}

/// Looks at each producer of `groups`, and at each grant in them that was held at the start and `must_flow`.
pub(crate) fn of(
    index: &Index,
    window: &DrillWindow,
    groups: &[GroupId],
    must_flow: impl Fn(&Ownership) -> bool,
) -> Flow {
    let Some(from) = window.expect_flow else { return Flow::Pending };
    let span = from.at..window.resumed.map_or(window.span().end, |resumed| resumed.at);
    let deliveries = index.sent_within(span.clone()).flat_map(|(_, record)| &record.deliveries);
    let done = deliveries.filter(|it| it.done.is_some_and(|done| span.contains(&done.at)));
    let reading = HashSet::<_>::from_iter(done.map(|it| (it.group, it.grant, it.process)));

    let mut idle = Vec::new();
    for (producer, stream) in index.idle_producers(span.clone()) {
        if groups.iter().any(|&group| index.groups[group].stream == stream) {
            idle.push((format!("{} stored nothing", index.process_name(producer)), None));
        }
    }
    let (mut undecided, mut work) = (false, HashMap::new());
    for (key @ (group, grant, process), ownership) in index.held_at(window.began.at) {
        if groups.contains(group) && must_flow(ownership) && !reading.contains(key) {
            let has_work =
                work.entry(group).or_insert_with(|| Work::of(index, *group, span.clone())).is_for(*grant);
            undecided |= has_work.is_none();
            if has_work != Some(true) {
                continue;
            }
            let who = index.process_name(*process);
            idle.push((format!("{who} handled nothing new from {grant}"), Some(ownership.assigned)));
        }
    }
    match () {
        () if idle.is_empty() && !undecided => Flow::Flowed,
        () if idle.is_empty() || index.ticks_within(span).len() < FLOW_TICKS => Flow::Pending,
        () => Flow::Stuck(idle),
    }
}

/// Which of a group's grants have records in a drill. Each of a few shards does. A slice, or one of many shards, may
/// have none.
struct Work<'a> {
    has_few_shards: bool,
    /// The first records that were stored, each with its shard, once there are enough.
    sample: Option<Vec<(u32, &'a Record)>>,
}

impl<'a> Work<'a> {
    fn of(index: &'a Index, group: GroupId, span: Range<Time>) -> Self {
        let (shards, stream) =
            (index.shard_count(group, span.start).unwrap_or(0), index.groups[group].stream);
        let sent = index.sent_within(span).filter(|(id, _)| index.stream_of(**id) == Some(stream));
        let mut stored = Vec::from_iter(sent.filter_map(|(_, record)| Some((record.stored?, record))));
        stored.sort_by_key(|((when, _), _)| *when);
        let first = stored.get(..SLICE_SAMPLE.max(shards / SHARDS_PER_SAMPLE));
        let sample = first.map(|first| first.iter().map(|&((_, place), record)| (place.0, record)).collect());
        Self { has_few_shards: shards <= BUSY_SHARDS, sample }
    }

    /// `None` until that can be told.
    fn is_for(&self, grant: Grant) -> Option<bool> {
        if grant.is_whole() && self.has_few_shards {
            return Some(true);
        }
        Some(
            self.sample
                .as_ref()?
                .iter()
                .any(|(shard, record)| *shard == grant.shard && record.has_key_of(grant)),
        )
    }
}
