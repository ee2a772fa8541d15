//! Whether records got through during a drill.
//!
//! Only records sent after the drill asked for them count, so nothing that was already buffered can pass for
//! progress. One is enough, however long it took.

use std::collections::HashSet;
use std::ops::Range;

use super::index::Index;
use super::model::{DrillWindow, EventRef, GroupId, Ownership};
use crate::history::{Grant, Time};
use crate::limits::{FLOW_TICKS, SLICE_SAMPLE};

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
    let mut undecided = false;
    for (key @ (group, grant, process), ownership) in index.held_at(window.began.at) {
        if groups.contains(group) && must_flow(ownership) && !reading.contains(key) {
            let has_work = has_work(index, *group, *grant, span.clone());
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

/// Whether a grant has records within `span`, once that can be told. Every shard has keys, but a slice may have none.
fn has_work(index: &Index, group: GroupId, grant: Grant, span: Range<Time>) -> Option<bool> {
    if grant.is_whole() {
        return Some(true);
    }
    let sent =
        index.sent_within(span).filter(|(id, _)| index.stream_of(**id) == Some(index.groups[group].stream));
    let mut stored = Vec::from_iter(sent.filter_map(|(_, record)| Some((record.stored?, record))));
    stored.sort_by_key(|((when, _), _)| *when);
    Some(
        stored
            .get(..SLICE_SAMPLE)?
            .iter()
            .any(|((_, place), record)| place.0 == grant.shard && record.has_key_of(grant)),
    )
}
