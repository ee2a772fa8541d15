//! Whether records got through during a drill.
//!
//! Only records sent after the drill asked for them count, so nothing that was already buffered can pass for
//! progress. One is enough, however long it took.

use std::collections::HashSet;

use super::facts::{Facts, GroupId, Mark, Tenure, Window};
use crate::bounds::FLOW_PULSES;

pub(crate) enum Flow {
    Flowed,
    /// Something has not moved, but the machine has not given it a fair chance yet.
    Pending,
    /// What did not move, each with the event that gave it its work.
    Stuck(Vec<(String, Option<Mark>)>),
}

/// Looks at each producer of `groups`, and at each grant in them that was held at the start and `must_flow`.
pub(crate) fn of(
    facts: &Facts,
    window: &Window,
    groups: &[GroupId],
    must_flow: impl Fn(&Tenure) -> bool,
) -> Flow {
    let Some(from) = window.expect_flow else { return Flow::Pending };
    let span = from.at..window.resumed.map_or(window.span().end, |resumed| resumed.at);
    let deliveries = facts.sent_within(span.clone()).flat_map(|(_, record)| &record.deliveries);
    let done = deliveries.filter(|it| it.done.is_some_and(|done| span.contains(&done.at)));
    let reading = HashSet::<_>::from_iter(done.map(|it| (it.group, it.grant, it.process)));

    let mut idle = Vec::new();
    for (producer, stream) in facts.idle_producers(span.clone()) {
        if groups.iter().any(|&group| facts.groups[group].stream == stream) {
            idle.push((format!("{} stored nothing", facts.process_name(producer)), None));
        }
    }
    for (key @ (group, grant, process), tenure) in facts.held_at(window.began.at) {
        if groups.contains(group) && must_flow(tenure) && !reading.contains(key) {
            let who = facts.process_name(*process);
            idle.push((format!("{who} handled nothing new from {grant}"), Some(tenure.assigned)));
        }
    }
    match () {
        () if idle.is_empty() => Flow::Flowed,
        () if facts.pulses_within(span).len() < FLOW_PULSES => Flow::Pending,
        () => Flow::Stuck(idle),
    }
}
