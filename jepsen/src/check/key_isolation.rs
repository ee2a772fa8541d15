//! **key-isolation**: in a group ordered by key, a key that fails or waits holds up only itself.
//!
//! A drill keeps some keys failing through trimming, a handover and a reshard. If they held up their slice, the handover or
//! the reshard, records of the other keys would wait for as long as the drill lasts.

use super::finding::Finding;
use super::index::Index;
use super::model::{DrillWindow, EventRef, Record};
use crate::history::{Drill, Event, RecordId, Time};
use crate::limits::FLOW_TICKS;

const HELD_UP: &str = "a record waited while other keys failed";
const PINNED: &str = "a failing key kept its shard from being trimmed";

/// The records that were sent to the drill's group during it, with whether their key is one that fails.
fn records<'a>(
    index: &'a Index,
    window: &'a DrillWindow,
) -> impl Iterator<Item = (RecordId, &'a Record, bool)> {
    index.sent_within(window.span()).filter_map(|(&id, record)| {
        let Drill::FailingKeys { group, keys } = &window.drill else { return None };
        let is_ours =
            index.stream_of(id) == Some(index.groups.get(*group)?.stream) && record.stored.is_some();
        is_ours.then_some((id, record, keys.contains(&record.hash?)))
    })
}

/// Those of the keys that do not fail.
pub(crate) fn others<'a>(
    index: &'a Index,
    window: &'a DrillWindow,
) -> impl Iterator<Item = (RecordId, &'a Record)> {
    records(index, window).filter(|(.., fails)| !fails).map(|(id, record, _)| (id, record))
}

pub(crate) fn is_broken(index: &Index, window: &DrillWindow) -> bool {
    let mut finding = Finding::default();
    judge(index, window, &mut finding);
    !finding.violations.is_empty()
}

/// Returns how many records of other keys were sent after the first failure, and handled within the drill.
fn judge(index: &Index, window: &DrillWindow, finding: &mut Finding) -> usize {
    let Drill::FailingKeys { group, .. } = window.drill else { return 0 };
    let end = window.span().end;
    let is_long = |from: EventRef, to: Time| index.ticks_within(from.at..to.min(end)).len() >= FLOW_TICKS;
    let mut first_failure = None;
    for (id, record, _) in records(index, window).filter(|(.., fails)| *fails) {
        let Some(failed) = record.deliveries_to(group).filter_map(|it| it.failed).min() else { continue };
        first_failure = Some(first_failure.map_or(failed, |first: EventRef| first.min(failed)));
        if let Some((probed, true)) = record.probed.filter(|(probed, _)| is_long(failed, probed.at)) {
            finding.violate(
                PINNED,
                format!("{id} stayed in its shard"),
                [window.began, failed, probed].map(Some),
            );
        }
    }
    let Some(failed) = first_failure else { return 0 };
    let mut passed = 0;
    for (id, record) in others(index, window) {
        let (stored, done) = (record.stored.map(|(when, _)| when), record.first_done(group));
        if stored.is_some_and(|stored| is_long(stored, done.map_or(end, |done| done.at))) {
            let summary = format!("{} did not get to {id}", index.group_name(group));
            finding.violate(HELD_UP, summary, [Some(window.began), Some(failed), stored, window.ended]);
        }
        passed += usize::from(record.sent_after(failed.at) && done.is_some_and(|done| done.at < end));
    }
    passed
}

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let drills =
        Vec::from_iter(index.drills.iter().filter(|it| matches!(it.drill, Drill::FailingKeys { .. })));
    let ended = drills.iter().filter(|window| window.ended.is_some());
    let passed: usize = ended.map(|window| judge(index, window, &mut finding)).sum();
    finding.doubt =
        (!drills.is_empty() && passed == 0).then(|| "no record was seen to pass a failing key".into());
    finding.evidence =
        (passed > 0).then(|| format!("{passed} records passed failing keys in {} drills", drills.len()));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder, hash};
    use super::*;
    use crate::history::{Grant, Kind};

    /// Key 0 fails. `during` gets the grant and its record.
    fn drill(during: impl FnOnce(&mut Builder, Grant, RecordId)) -> String {
        let mut s = Builder::by_key();
        let grant = s.assign(A, 0, 1);
        s.harness(Kind::DrillBegan(Box::new(Drill::FailingKeys { group: 0, keys: vec![hash(0)] })));
        let failing = s.store(0);
        s.fail(A, grant, failing);
        during(&mut s, grant, failing);
        s.harness(Kind::DrillEnded);
        s.verdict(check)
    }

    #[test]
    fn only_the_failing_keys_own_records_may_wait() {
        for (waiting, verdict) in [(0, "held"), (2, HELD_UP)] {
            let found = drill(|s, grant, _| {
                let (_waits, passes) = (s.store(waiting), s.store(1));
                s.handle(A, grant, passes);
                s.ticks(FLOW_TICKS);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_record_that_gets_through_late_was_held_up_unless_the_machine_was_slow() {
        for (ticks, verdict) in [(FLOW_TICKS, HELD_UP), (FLOW_TICKS - 1, "held")] {
            let found = drill(|s, grant, _| {
                let other = s.store(1);
                s.ticks(ticks);
                s.stall();
                s.handle(A, grant, other);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn the_failing_record_must_be_trimmed_in_time() {
        for (kept, ticks, verdict) in
            [(false, FLOW_TICKS, "held"), (true, FLOW_TICKS, PINNED), (true, 1, "held")]
        {
            let found = drill(|s, grant, record| {
                let other = s.store(1);
                s.handle(A, grant, other);
                s.ticks(ticks);
                s.harness(Kind::Probed { record, kept });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_drill_in_which_nothing_passed_proves_nothing() {
        assert_eq!(drill(|s, _, _| _ = s.store(1)), "inconclusive");
        assert_eq!(Builder::by_key().verdict(check), "not exercised");
    }
}
