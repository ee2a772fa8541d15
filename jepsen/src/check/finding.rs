//! What one checker reports: its evidence, its violations and its doubt.

use std::collections::BTreeMap;

use super::index::Index;
use super::model::EventRef;
use crate::history::Event;
use crate::limits::EXAMPLE_EVENTS;

pub(crate) type Checker = fn(&[Event], &Index) -> Finding;

/// What one checker found.
#[derive(Debug, Default)]
pub(crate) struct Finding {
    /// What it judged, in words. Nothing, if the run did not exercise the promise.
    pub(crate) evidence: Option<String>,
    /// By kind.
    pub(crate) violations: BTreeMap<&'static str, Violations>,
    pub(crate) doubt: Option<String>,
}

/// The violations of one kind, with the smallest as their example.
#[derive(Debug)]
pub(crate) struct Violations {
    pub(crate) count: usize,
    pub(crate) summary: String,
    pub(crate) example: Vec<EventRef>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    NotExercised,
    Held,
    Inconclusive,
    Violated,
}

impl Status {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::NotExercised => "not exercised",
            Self::Held => "held",
            Self::Inconclusive => "inconclusive",
            Self::Violated => "violated",
        }
    }

    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Held => 0,
            Self::Violated => 1,
            Self::NotExercised | Self::Inconclusive => 2,
        }
    }
}

impl Finding {
    /// Counts a violation. The example with the fewest events stays, and of those the shortest in time.
    pub(crate) fn violate(
        &mut self,
        kind: &'static str,
        summary: String,
        refs: impl IntoIterator<Item = Option<EventRef>>,
    ) {
        let mut example: Vec<_> = refs.into_iter().flatten().collect();
        example.sort_unstable();
        example.dedup();
        example.drain(..example.len().saturating_sub(EXAMPLE_EVENTS));
        let size = |refs: &[EventRef]| (refs.len(), refs.last().map(|last| last.at - refs[0].at));
        match self.violations.get_mut(kind) {
            Some(known) if size(&known.example) <= size(&example) => known.count += 1,
            Some(known) => *known = Violations { count: known.count + 1, summary, example },
            None => drop(self.violations.insert(kind, Violations { count: 1, summary, example })),
        }
    }

    pub(crate) fn status(&self) -> Status {
        match self {
            _ if !self.violations.is_empty() => Status::Violated,
            Self { doubt: Some(_), .. } => Status::Inconclusive,
            Self { evidence: Some(_), .. } => Status::Held,
            _ => Status::NotExercised,
        }
    }
}

/// Every event, with a reference to it.
pub(crate) fn with_refs(events: &[Event]) -> impl Iterator<Item = (EventRef, &Event)> {
    events.iter().enumerate().map(|(index, event)| (EventRef { at: event.at, event: index }, event))
}
