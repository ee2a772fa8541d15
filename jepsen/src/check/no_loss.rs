//! **no-loss**: every group handles each record whose send succeeded, trimmed stream or not.
//!
//! A record that a group lacks is lost once the coordinator says that the group has nothing left to read, or
//! once Redis no longer has it. Until then it may only be late.

use super::facts::{Facts, GroupId, Mark};
use super::{Finding, marked};
use crate::history::{Event, What};

const SKIPPED: &str = "a group never handled a stored record";
const VANISHED: &str = "a stored record is not in Redis";
const REPORTED: &str = "the SDK reported lost data";

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let drained = Vec::from_iter((0..facts.groups.len()).map(|group| drained(facts, group)));
    let (mut stored, mut trimmed, mut unread) = (0, 0, 0);
    for (&id, record) in &facts.records {
        let (Some((receipt, _)), Some(stream)) = (record.stored, facts.stream_of(id)) else { continue };
        stored += 1;
        let gone = facts.streams[stream].listed.filter(|_| record.found.is_empty());
        trimmed += usize::from(gone.is_some() && facts.streams[stream].trims);
        if gone.is_some() && !facts.streams[stream].trims {
            let summary =
                format!("{id} was stored in a stream that trims nothing, and is not there at the end");
            finding.violate(VANISHED, summary, [record.send(), Some(receipt), gone]);
        }
        for group in facts.groups_of(stream).filter(|&group| record.first_done(group).is_none()) {
            let Some(proof) = gone.or(drained[group]) else {
                unread += 1;
                continue;
            };
            let tries = record.deliveries_to(group).map(|delivery| Some(delivery.began));
            let summary = format!("{id} was stored, and {} went on without it", facts.group_name(group));
            finding.violate(SKIPPED, summary, tries.chain([record.send(), Some(receipt), Some(proof)]));
        }
    }
    // No fault here makes Redis lose data, so the report is either a loss or a false alarm.
    for (mark, event) in marked(events) {
        if let What::DataLoss { report } = &event.what {
            finding.violate(REPORTED, report.clone(), [Some(mark)]);
        }
    }
    finding.doubt = (unread > 0).then(|| format!("the run ended with {unread} deliveries still to come"));
    finding.evidence = (stored > 0).then(|| {
        format!("{stored} stored records, {trimmed} of them trimmed; {} groups", facts.groups.len())
    });
    finding
}

/// When the group was said to have nothing left to read, with the producers stopped.
fn drained(facts: &Facts, group: GroupId) -> Option<Mark> {
    let (_, mark, view) = facts.rests.last().filter(|(.., view)| view.draining)?;
    let seen = view.groups.iter().find(|it| facts.group_id(&it.stream, &it.name) == Some(group))?;
    (seen.lag == Some(0)).then_some(*mark)
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, PRODUCER, Script};
    use super::*;

    #[test]
    fn repeats_and_absent_sends_of_unknown_outcome_are_no_loss() {
        let mut s = Script::new();
        let (old, new, record) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.store(0));
        s.send(0);
        s.handle(A, old, record);
        s.handle(B, new, record);
        s.finish();
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_record_that_was_begun_but_never_finished_is_lost() {
        let mut s = Script::new();
        let (grant, record) = (s.assign(A, 0, 1), s.store(0));
        s.begin(A, grant, record);
        s.finish();
        assert_eq!(s.verdict(check), SKIPPED);
    }

    #[test]
    fn a_record_that_still_waits_in_redis_is_a_doubt() {
        let mut s = Script::new();
        s.store(0);
        s.view.groups[0].lag = Some(1);
        s.finish();
        assert_eq!(s.verdict(check), "inconclusive");
    }

    #[test]
    fn trimming_may_remove_only_what_was_handled() {
        for (trims, handled, verdict) in
            [(true, true, "held"), (true, false, SKIPPED), (false, true, VANISHED)]
        {
            let mut s = Script::with_trimming(trims);
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            if handled {
                s.handle(A, grant, record);
            }
            s.in_redis.clear();
            s.view.groups[0].lag = None;
            s.finish();
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_report_of_lost_data_is_a_violation() {
        let mut s = Script::new();
        s.by(PRODUCER, What::DataLoss { report: "Redis lost recent writes".into() });
        assert_eq!(s.verdict(check), REPORTED);
    }
}
