//! Whether records got through during a drill.
//!
//! Only records sent after the drill asked for them count, so nothing that was already buffered can pass for
//! progress. One is enough, however long it took.

use std::collections::HashSet;

use super::index::Index;
use super::model::{DrillWindow, EventRef, GroupId, Ownership};
use crate::limits::FLOW_TICKS;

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
    for (key @ (group, grant, process), ownership) in index.held_at(window.began.at) {
        if groups.contains(group) && must_flow(ownership) && !reading.contains(key) {
            let who = index.process_name(*process);
            idle.push((format!("{who} handled nothing new from {grant}"), Some(ownership.assigned)));
        }
    }
    match () {
        () if idle.is_empty() => Flow::Flowed,
        () if index.ticks_within(span).len() < FLOW_TICKS => Flow::Pending,
        () => Flow::Stuck(idle),
    }
}
