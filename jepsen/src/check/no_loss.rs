//! **no-loss**: every group handles each record whose send succeeded, trimmed stream or not.
//!
//! A record that a group lacks is lost once the coordinator says that the group has nothing left to read, or
//! once Redis no longer has it. Until then it may only be late.

use super::Finding;
use super::facts::{Facts, GroupId, Mark};
use crate::history::Event;

pub(super) const SKIPPED: &str = "a group never handled a stored record";
pub(super) const VANISHED: &str = "a stored record is not in Redis";

pub(super) fn check(_: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let drained = Vec::from_iter((0..facts.groups.len()).map(|group| drained(facts, group)));
    let (mut stored, mut trimmed, mut unread, mut erased) = (0, 0, 0, 0);
    for (&id, record) in &facts.records {
        let (Some((receipt, _)), Some(stream)) = (record.stored, facts.stream_of(id)) else { continue };
        stored += 1;
        let gone = facts.streams[stream].listed.filter(|_| record.found.is_empty());
        trimmed += usize::from(gone.is_some() && facts.streams[stream].trims);
        erased += usize::from(facts.was_erased(id));
        if gone.is_some() && !facts.streams[stream].trims && !facts.was_erased(id) {
            let summary =
                format!("{id} was stored in a stream that trims nothing, and is not there at the end");
            finding.violate(VANISHED, summary, [record.send(), Some(receipt), gone]);
        }
        for group in facts.groups_of(stream).filter(|&group| record.first_done(group).is_none()) {
            if facts.was_erased_for(id, group) {
                continue;
            }
            let Some(proof) = gone.or(drained[group]) else {
                unread += 1;
                continue;
            };
            let tries = record.deliveries_to(group).map(|delivery| Some(delivery.began));
            let summary = format!("{id} was stored, and {} went on without it", facts.group_name(group));
            finding.violate(SKIPPED, summary, tries.chain([record.send(), Some(receipt), Some(proof)]));
        }
    }
    finding.doubt = (unread > 0).then(|| format!("the run ended with {unread} deliveries still to come"));
    finding.evidence = (stored > 0).then(|| {
        let text =
            format!("{stored} stored records, {trimmed} of them trimmed; {} groups", facts.groups.len());
        match facts.incidents.len() {
            0 => text,
            losses => {
                let exposed = facts.records.keys().filter(|&&id| facts.was_exposed(id)).count();
                format!("{text}; {losses} losses and switchovers erased {erased} and exposed {exposed}")
            }
        }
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
    use super::super::script::{A, B, Script};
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
}
