//! **key-order**: in each group, a producer's record first starts only after the one before it with that key
//! has succeeded.
//!
//! Repeats are free. A send of unknown outcome takes its place in the order if it was ever seen to exist. Each record
//! has one sequence, which is above that of the record before it.

use std::collections::HashMap;

use super::finding::Finding;
use super::index::Index;
use crate::history::Event;

const OVERTAKEN: &str = "a record started before the one ahead of it had succeeded";
const SEQUENCE_CHANGED: &str = "a record came again with another sequence";
const SEQUENCE_FELL: &str = "a record's sequence is not above that of the one ahead of it";

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let (mut latest, mut latest_sequence) = (HashMap::new(), HashMap::new());
    let mut pairs = 0;
    for (&id, record) in &index.records {
        let exists = record.stored.is_some() || !record.found.is_empty() || !record.deliveries.is_empty();
        let (Some((_, key)), Some(stream), true) = (record.sent, index.stream_of(id), exists) else {
            continue;
        };
        let sequences = || record.deliveries.iter().filter_map(|it| Some((it.sequence.as_ref()?, it.began)));
        let sequence = sequences().next().filter(|_| !index.was_exposed(id));
        if let Some((sequence, began)) = sequence {
            if let Some((other, again)) = sequences().find(|(other, _)| *other != sequence) {
                let summary = format!("{id} came with {sequence} and with {other}");
                finding.violate(SEQUENCE_CHANGED, summary, [Some(began), Some(again)]);
            }
            let ahead = latest_sequence.insert((id.0, stream, key), (id, sequence, began));
            if let Some((ahead_id, higher, ahead_began)) = ahead.filter(|ahead| ahead.1 >= sequence) {
                let summary = format!("{id} has {sequence}, and {ahead_id} before it has {higher}");
                finding.violate(SEQUENCE_FELL, summary, [Some(ahead_began), Some(began)]);
            }
        }
        for group in index.groups_of(stream) {
            // Nothing waits for a record that Redis lost.
            let lost = index.was_erased_for(id, group)
                || (record.stored.is_none() && record.found.is_empty() && index.was_exposed(id));
            if lost && record.first_done(group).is_none() {
                continue;
            }
            let Some((ahead_id, ahead)) = latest.insert((id.0, key, group), (id, record)) else { continue };
            let Some(began) = record.deliveries_to(group).map(|delivery| delivery.began).min() else {
                continue;
            };
            pairs += 1;
            let done = ahead.first_done(group);
            if done.is_none_or(|done| done.at > began.at)
                && !(index.was_exposed(id) && index.was_exposed(ahead_id))
            {
                let group = index.group_name(group);
                let summary =
                    format!("{group} started {id} before {ahead_id}, also of key {key}, had succeeded");
                finding.violate(OVERTAKEN, summary, [ahead.send(), record.send(), Some(began), done]);
            }
        }
    }
    finding.evidence = (pairs > 0).then(|| format!("{pairs} pairs of records with one key"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder};
    use super::*;
    use crate::history::Kind;

    #[test]
    fn other_keys_repeats_and_absent_sends_leave_the_order_whole() {
        let mut s = Builder::new();
        let (old, new) = (s.assign(A, 0, 1), s.assign(B, 0, 2));
        let (first, _absent, second, other) = (s.store(0), s.send(0), s.store(0), s.store(1));
        for record in [other, first, second] {
            s.handle(A, old, record);
        }
        s.handle(B, new, first);
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn starting_while_the_one_ahead_is_in_hand_breaks_it() {
        let mut s = Builder::new();
        let (grant, first, second) = (s.assign(A, 0, 1), s.store(0), s.store(0));
        s.begin(A, grant, first);
        s.handle(A, grant, second);
        s.by(A, Kind::Done { record: first, grant });
        assert_eq!(s.verdict(check), OVERTAKEN);
    }

    #[test]
    fn a_sequence_rises_along_a_key_and_stays_on_a_repeat() {
        for (second_as, again_as, verdict) in
            [("2", "1", "held"), ("1", "1", SEQUENCE_FELL), ("2", "3", SEQUENCE_CHANGED)]
        {
            let mut s = Builder::new();
            let (grant, first, second) = (s.assign(A, 0, 1), s.store(0), s.store(0));
            for (record, sequence) in [(first, "1"), (second, second_as), (first, again_as)] {
                s.handle_as(A, grant, record, sequence);
            }
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn going_on_after_a_failure_breaks_it() {
        let mut s = Builder::new();
        let (grant, first, second) = (s.assign(A, 0, 1), s.store(0), s.store(0));
        s.begin(A, grant, first);
        s.by(A, Kind::Failed { record: first });
        s.handle(A, grant, second);
        assert_eq!(s.verdict(check), OVERTAKEN);
    }

    #[test]
    fn a_send_of_unknown_outcome_must_not_come_late() {
        let mut s = Builder::new();
        let (grant, unknown, second) = (s.assign(A, 0, 1), s.send(0), s.store(0));
        s.handle(A, grant, second);
        s.handle(A, grant, unknown);
        assert_eq!(s.verdict(check), OVERTAKEN);
    }
}
