//! **no-loss**: every group handles each record whose send succeeded, trimmed stream or not.
//!
//! A record that a group lacks is lost once the coordinator says that the group has nothing left to read, or
//! once Redis no longer has it. Until then it may only be late. A group that may hold keys can have a record that its shard
//! lacks, so there only the first counts.

use super::finding::Finding;
use super::index::Index;
use super::model::{EventRef, GroupId};
use crate::history::Event;

pub(super) const SKIPPED: &str = "a group never handled a stored record";
pub(super) const VANISHED: &str = "a stored record is not in Redis";

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let drained = Vec::from_iter((0..index.groups.len()).map(|group| drained(index, group)));
    let (mut stored, mut trimmed, mut unread, mut erased) = (0, 0, 0, 0);
    for (&id, record) in &index.records {
        let (Some((receipt, _)), Some(stream)) = (record.stored, index.stream_of(id)) else { continue };
        stored += 1;
        let gone = index.streams[stream].listed.filter(|_| record.found.is_empty());
        trimmed += usize::from(gone.is_some() && index.streams[stream].trims);
        erased += usize::from(index.was_erased(id));
        if gone.is_some() && !index.streams[stream].trims && !index.was_erased(id) {
            let summary =
                format!("{id} was stored in a stream that trims nothing, and is not there at the end");
            finding.violate(VANISHED, summary, [record.send(), Some(receipt), gone]);
        }
        for group in index.groups_of(stream).filter(|&group| record.first_done(group).is_none()) {
            if index.was_erased_for(id, group) {
                continue;
            }
            let Some(proof) = gone.filter(|_| !index.groups[group].by_key).or(drained[group]) else {
                unread += 1;
                continue;
            };
            let tries = record.deliveries_to(group).map(|delivery| Some(delivery.began));
            let summary = format!("{id} was stored, and {} went on without it", index.group_name(group));
            finding.violate(SKIPPED, summary, tries.chain([record.send(), Some(receipt), Some(proof)]));
        }
    }
    finding.doubt = (unread > 0).then(|| format!("the run ended with {unread} deliveries still to come"));
    finding.evidence = (stored > 0).then(|| {
        let text =
            format!("{stored} stored records, {trimmed} of them trimmed; {} groups", index.groups.len());
        match index.incidents.len() {
            0 => text,
            losses => {
                let exposed = index.records.keys().filter(|&&id| index.was_exposed(id)).count();
                format!("{text}; {losses} losses and switchovers erased {erased} and exposed {exposed}")
            }
        }
    });
    finding
}

/// When the group was said to have nothing left to read, with the producers stopped.
fn drained(index: &Index, group: GroupId) -> Option<EventRef> {
    let (_, when, view) = index.settle_waits.last().filter(|(.., view)| view.draining)?;
    let seen = view.groups.iter().find(|it| index.group_id(&it.stream, &it.name) == Some(group))?;
    (seen.lag == Some(0)).then_some(*when)
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder};
    use super::*;

    #[test]
    fn repeats_and_absent_sends_of_unknown_outcome_are_no_loss() {
        let mut s = Builder::new();
        let (old, new, record) = (s.assign(A, 0, 1), s.assign(B, 0, 2), s.store(0));
        s.send(0);
        s.handle(A, old, record);
        s.handle(B, new, record);
        s.finish();
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_record_that_was_begun_but_never_finished_is_lost() {
        let mut s = Builder::new();
        let (grant, record) = (s.assign(A, 0, 1), s.store(0));
        s.begin(A, grant, record);
        s.finish();
        assert_eq!(s.verdict(check), SKIPPED);
    }

    #[test]
    fn a_record_that_still_waits_in_redis_is_a_doubt() {
        let mut s = Builder::new();
        s.store(0);
        s.view.groups[0].lag = Some(1);
        s.finish();
        assert_eq!(s.verdict(check), "inconclusive");
    }

    #[test]
    fn a_trimmed_record_may_still_be_held_until_the_lag_is_zero() {
        for (lag, verdict) in [(1, "inconclusive"), (0, SKIPPED)] {
            let mut s = Builder::by_key();
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            s.fail(A, grant, record);
            s.in_redis.clear();
            s.view.groups[0].lag = Some(lag);
            s.finish();
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn trimming_may_remove_only_what_was_handled() {
        for (trims, handled, verdict) in
            [(true, true, "held"), (true, false, SKIPPED), (false, true, VANISHED)]
        {
            let mut s = Builder::with_trimming(trims);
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
