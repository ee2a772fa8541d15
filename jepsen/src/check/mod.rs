//! Judges a history: one checker for each promise.
//!
//! A violation rests on the order of events, or on a count of pulses, and never on how long something took.
//! What a history leaves open is a doubt, and a run with a doubt proves nothing.

pub(crate) mod convergence;
pub(crate) mod data_plane_independence;
pub(crate) mod durable_metadata;
mod event_order;
pub(crate) mod event_store;
pub(crate) mod facts;
pub(crate) mod flow;
mod incident;
mod key_order;
mod no_loss;
mod one_owner;
pub(crate) mod quiet_failover;
pub(crate) mod quiet_handover;
mod replicas;
pub(crate) mod reported_loss;
mod safe_switchover;
#[cfg(test)]
pub(crate) mod script;
mod stored_once;

use std::collections::{BTreeMap, BTreeSet};

use self::facts::{Facts, Mark};
use crate::bounds::{ATTEMPTS, EXAMPLE_EVENTS, LEAST_RECORDS};
use crate::history::{Event, History, What};

type Checker = fn(&[Event], &Facts) -> Finding;

const PROMISES: [(&str, Checker); 15] = [
    ("no-loss", no_loss::check),
    ("stored-once", stored_once::check),
    ("key-order", key_order::check),
    ("one-owner", one_owner::check),
    ("quiet-handover", quiet_handover::check),
    ("data-plane-independence", data_plane_independence::check),
    ("durable-metadata", durable_metadata::check),
    ("convergence", convergence::check),
    ("quiet-failover", quiet_failover::check),
    ("safe-switchover", safe_switchover::check),
    ("reported-loss", reported_loss::check),
    ("event-order", event_order::check),
    ("replicas", replicas::check),
    ("linearizable-appends", event_store::appends),
    ("gapless-projections", event_store::projections),
];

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
    pub(crate) example: Vec<Mark>,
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
    fn violate(
        &mut self,
        kind: &'static str,
        summary: String,
        marks: impl IntoIterator<Item = Option<Mark>>,
    ) {
        let mut example: Vec<_> = marks.into_iter().flatten().collect();
        example.sort_unstable();
        example.dedup();
        example.drain(..example.len().saturating_sub(EXAMPLE_EVENTS));
        let size = |marks: &[Mark]| (marks.len(), marks.last().map(|last| last.at - marks[0].at));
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

/// The figures of a run's last line.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) records: usize,
    pub(crate) faults: usize,
    pub(crate) violations: usize,
}

pub(crate) struct Verdict {
    pub(crate) promises: Vec<(&'static str, Finding)>,
    /// Why the run as a whole proves nothing.
    pub(crate) doubts: Vec<String>,
    pub(crate) counts: Counts,
}

impl Verdict {
    pub(crate) fn of(history: &History, facts: &Facts) -> Self {
        let promises = Vec::from(PROMISES.map(|(name, check)| (name, check(&history.events, facts))));
        let held = facts.held_faults();
        let counts = Counts {
            records: facts.records.values().filter(|record| record.stored.is_some()).count(),
            faults: held.values().sum(),
            violations: promises.iter().flat_map(|(_, it)| it.violations.values()).map(|it| it.count).sum(),
        };

        let mut doubts = Vec::from_iter(history.events.iter().filter_map(|event| match &event.what {
            What::Aborted { why } => Some(format!("the run stopped early: {why}")),
            _ => None,
        }));
        if !facts.streams.is_empty() && counts.records < LEAST_RECORDS {
            doubts.push(format!("only {} records were stored; a run needs {LEAST_RECORDS}", counts.records));
        }
        if counts.faults == 0 {
            doubts.push("no fault took hold".into());
        } else {
            let tries = |fault| facts.strikes.values().filter(|strike| strike.fault == fault).count();
            let tried = BTreeSet::from_iter(facts.strikes.values().map(|strike| strike.fault.as_str()));
            let mut expected =
                BTreeSet::from_iter(tried.into_iter().filter(|&fault| tries(fault) >= ATTEMPTS));
            expected.extend(history.header.required.iter().map(String::as_str));
            let missing = expected.into_iter().filter(|fault| !held.contains_key(fault));
            doubts.extend(missing.map(|fault| format!("the fault {fault} never took hold")));
        }
        Self { promises, doubts, counts }
    }

    pub(crate) fn status(&self) -> Status {
        let worst = self.promises.iter().map(|(_, finding)| finding.status()).max();
        match worst {
            Some(Status::Violated) => Status::Violated,
            Some(Status::Held) if self.doubts.is_empty() => Status::Held,
            _ => Status::Inconclusive,
        }
    }
}

/// Every event with its mark.
fn marked(events: &[Event]) -> impl Iterator<Item = (Mark, &Event)> {
    events.iter().enumerate().map(|(index, event)| (Mark { at: event.at, event: index }, event))
}

#[cfg(test)]
mod tests {
    use super::script::{A, Script};
    use super::*;

    fn run(records: usize, outcome: What) -> Script {
        let mut script = Script::new();
        let grant = script.assign(A, 0, 1);
        script.harness(What::Struck { strike: 1, fault: "kill-leader".into() });
        script.harness(outcome);
        for _ in 0..records {
            let record = script.store(0);
            script.handle(A, grant, record);
        }
        script.finish();
        script
    }

    fn held() -> What {
        What::Held { strike: 1, proof: "it is gone".into() }
    }

    fn status_of(history: &History) -> Status {
        Verdict::of(history, &Facts::of(&history.events)).status()
    }

    #[test]
    fn enough_work_under_a_fault_that_held_proves_the_promises() {
        assert_eq!(status_of(&run(LEAST_RECORDS, held()).history()), Status::Held);
    }

    #[test]
    fn too_little_work_proves_nothing() {
        assert_eq!(status_of(&run(LEAST_RECORDS - 1, held()).history()), Status::Inconclusive);
        assert_eq!(status_of(&History::default()), Status::Inconclusive);
    }

    #[test]
    fn faults_that_missed_prove_nothing() {
        let missed = What::Missed { strike: 1, why: "no packet was dropped".into() };
        assert_eq!(status_of(&run(LEAST_RECORDS, missed).history()), Status::Inconclusive);

        let mut history = run(LEAST_RECORDS, held()).history();
        history.header.required.push("packet-loss".into());
        assert_eq!(status_of(&history), Status::Inconclusive);

        let mut script = run(LEAST_RECORDS, held());
        for strike in (2..).take(ATTEMPTS) {
            script.harness(What::Struck { strike, fault: "packet-loss".into() });
        }
        assert_eq!(status_of(&script.history()), Status::Inconclusive);
    }

    #[test]
    fn a_violation_counts_even_in_a_run_that_stopped_early() {
        let mut script = run(LEAST_RECORDS, held());
        script.harness(What::Aborted { why: "interrupted".into() });
        assert_eq!(status_of(&script.history()), Status::Inconclusive);
        script.harness(What::Crashed { name: "coordinator-1".into(), log: "panicked".into() });
        assert_eq!(status_of(&script.history()), Status::Violated);
    }

    #[test]
    fn the_smallest_example_of_a_kind_is_kept() {
        let mut finding = Finding::default();
        for times in [&[1, 2, 3][..], &[10, 50], &[60, 61], &[70, 90]] {
            finding.violate(
                "kind",
                format!("{times:?}"),
                times.iter().map(|&at| Some(Mark { at, event: 0 })),
            );
        }
        let Violations { count, summary, .. } = &finding.violations["kind"];
        assert_eq!((*count, summary.as_str()), (4, "[60, 61]"));
    }
}
