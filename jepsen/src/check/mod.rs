//! Judges a history: one checker for each promise.
//!
//! A violation rests on the order of events, or on a count of ticks, and never on how long something took. Whatever a
//! history cannot decide is a *doubt*, and a run with a doubt proves nothing.

mod autoscale;
mod balance;
mod batches;
#[cfg(test)]
pub(crate) mod builder;
pub(crate) mod caches;
pub(crate) mod convergence;
pub(crate) mod data_plane_independence;
pub(crate) mod durable_metadata;
pub(crate) mod elastic_drain;
mod event_order;
pub(crate) mod event_store;
pub(crate) mod exactly_once;
mod finding;
pub(crate) mod flow;
mod incident;
pub(crate) mod index;
pub(crate) mod key_isolation;
mod key_order;
pub(crate) mod model;
mod no_loss;
mod one_owner;
pub(crate) mod quiet_failover;
pub(crate) mod quiet_handover;
mod replicas;
pub(crate) mod reported_loss;
pub(crate) mod requests;
mod safe_switchover;
mod slices;
mod stored_once;

use std::collections::BTreeSet;

pub(crate) use self::batches::Batches;
use self::finding::Checker;
pub(crate) use self::finding::{Finding, Status, Violations};
use self::index::Index;
pub(crate) use self::slices::Slices;
use crate::history::{History, Kind};
use crate::limits::{ATTEMPTS, MIN_RECORDS};

const PROMISES: [(&str, Checker); 22] = [
    ("no-loss", no_loss::check),
    ("stored-once", stored_once::check),
    ("key-order", key_order::check),
    ("exactly-once", exactly_once::check),
    ("one-owner", one_owner::check),
    ("quiet-handover", quiet_handover::check),
    ("elastic-drain", elastic_drain::check),
    ("key-isolation", key_isolation::check),
    ("autoscale", autoscale::check),
    ("balance", balance::check),
    ("data-plane-independence", data_plane_independence::check),
    ("durable-metadata", durable_metadata::check),
    ("convergence", convergence::check),
    ("quiet-failover", quiet_failover::check),
    ("safe-switchover", safe_switchover::check),
    ("reported-loss", reported_loss::check),
    ("event-order", event_order::check),
    ("replicas", replicas::check),
    ("requests", requests::check),
    ("caches", caches::check),
    ("linearizable-appends", event_store::appends),
    ("gapless-projections", event_store::projections),
];

/// The figures of a run's last line.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) records: usize,
    pub(crate) faults: usize,
    pub(crate) violations: usize,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.faults += more.faults;
        self.violations += more.violations;
    }
}

pub(crate) struct Verdict {
    pub(crate) promises: Vec<(&'static str, Finding)>,
    /// Why the run as a whole proves nothing.
    pub(crate) doubts: Vec<String>,
    pub(crate) counts: Counts,
    pub(crate) batches: Option<Batches>,
    pub(crate) slices: Option<Slices>,
}

impl Verdict {
    pub(crate) fn of(history: &History, index: &Index) -> Self {
        let promises = Vec::from(PROMISES.map(|(name, check)| (name, check(&history.events, index))));
        let held = index.held_faults();
        let counts = Counts {
            records: index.records.values().filter(|record| record.stored.is_some()).count(),
            faults: held.values().sum(),
            violations: promises.iter().flat_map(|(_, it)| it.violations.values()).map(|it| it.count).sum(),
        };

        let mut doubts = Vec::from_iter(history.events.iter().filter_map(|event| match &event.kind {
            Kind::Aborted { why } => Some(format!("the run stopped early: {why}")),
            _ => None,
        }));
        if !index.streams.is_empty() && counts.records < MIN_RECORDS {
            doubts.push(format!("only {} records were stored; a run needs {MIN_RECORDS}", counts.records));
        }
        let batches = Batches::of(&history.events, index);
        if batches.as_ref().is_some_and(|batches| batches.count == 0) {
            doubts.push("a stream was packed, but no batch was seen in Redis".into());
        }
        if counts.faults == 0 {
            doubts.push("no fault took hold".into());
        } else {
            let tries = |fault| index.attempts.values().filter(|attempt| attempt.fault == fault).count();
            let tried = BTreeSet::from_iter(index.attempts.values().map(|attempt| attempt.fault.as_str()));
            let mut expected =
                BTreeSet::from_iter(tried.into_iter().filter(|&fault| tries(fault) >= ATTEMPTS));
            expected.extend(history.header.required.iter().map(String::as_str));
            let missing = expected.into_iter().filter(|fault| !held.contains_key(fault));
            doubts.extend(missing.map(|fault| format!("the fault {fault} never took hold")));
        }
        Self { promises, doubts, counts, batches, slices: Slices::of(index) }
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

#[cfg(test)]
mod tests {
    use super::builder::{A, Builder};
    use super::model::EventRef;
    use super::*;

    fn run(records: usize, outcome: Kind) -> Builder {
        let mut builder = Builder::new();
        let grant = builder.assign(A, 0, 1);
        builder.harness(Kind::Injected { attempt: 1, fault: "kill-leader".into() });
        builder.harness(outcome);
        for _ in 0..records {
            let record = builder.store(0);
            builder.handle(A, grant, record);
        }
        builder.finish();
        builder
    }

    fn held() -> Kind {
        Kind::Held { attempt: 1, proof: "it is gone".into() }
    }

    fn status_of(history: &History) -> Status {
        Verdict::of(history, &Index::of(&history.events)).status()
    }

    #[test]
    fn enough_work_under_a_fault_that_held_proves_the_promises() {
        assert_eq!(status_of(&run(MIN_RECORDS, held()).history()), Status::Held);
    }

    #[test]
    fn too_little_work_proves_nothing() {
        assert_eq!(status_of(&run(MIN_RECORDS - 1, held()).history()), Status::Inconclusive);
        assert_eq!(status_of(&History::default()), Status::Inconclusive);
    }

    #[test]
    fn a_packed_stream_with_no_batch_proves_nothing() {
        let mut builder = run(MIN_RECORDS, held());
        builder.harness(Kind::Packed { stream: 0 });
        assert_eq!(status_of(&builder.history()), Status::Inconclusive);

        let place = crate::history::Place(0, rsc::EntryId { ms: 1, seq: 2 });
        builder.harness(Kind::Batch { stream: 0, place, records: 3 });
        assert_eq!(status_of(&builder.history()), Status::Held);
    }

    #[test]
    fn faults_that_missed_prove_nothing() {
        let missed = Kind::Missed { attempt: 1, why: "no packet was dropped".into() };
        assert_eq!(status_of(&run(MIN_RECORDS, missed).history()), Status::Inconclusive);

        let mut history = run(MIN_RECORDS, held()).history();
        history.header.required.push("packet-loss".into());
        assert_eq!(status_of(&history), Status::Inconclusive);

        let mut builder = run(MIN_RECORDS, held());
        for attempt in (2..).take(ATTEMPTS) {
            builder.harness(Kind::Injected { attempt, fault: "packet-loss".into() });
        }
        assert_eq!(status_of(&builder.history()), Status::Inconclusive);
    }

    #[test]
    fn a_violation_counts_even_in_a_run_that_stopped_early() {
        let mut builder = run(MIN_RECORDS, held());
        builder.harness(Kind::Aborted { why: "interrupted".into() });
        assert_eq!(status_of(&builder.history()), Status::Inconclusive);
        builder.harness(Kind::Crashed { name: "coordinator-1".into(), log: "panicked".into() });
        assert_eq!(status_of(&builder.history()), Status::Violated);
    }

    #[test]
    fn the_smallest_example_of_a_kind_is_kept() {
        let mut finding = Finding::default();
        for times in [&[1, 2, 3][..], &[10, 50], &[60, 61], &[70, 90]] {
            let summary = format!("{times:?}");
            finding.violate("kind", summary, times.iter().map(|&at| Some(EventRef { at, event: 0 })));
        }
        let Violations { count, summary, .. } = &finding.violations["kind"];
        assert_eq!((*count, summary.as_str()), (4, "[60, 61]"));
    }
}
