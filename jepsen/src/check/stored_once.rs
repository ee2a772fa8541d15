//! **stored-once**: a send has at most one place, and none if it was reported as not stored.
//!
//! Receipts, deliveries and Redis's final contents all name places, so a copy shows even once it is trimmed.

use super::finding::{Finding, with_refs};
use super::index::Index;
use crate::history::{Event, Kind};

const TWICE: &str = "a send has two places";
const REFUSED: &str = "a send reported as not stored is stored";
const INVENTED: &str = "a record was never sent";

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    for (id, record) in &index.records {
        let mut sightings = record.sightings();
        let Some((first, place)) = sightings.next() else { continue };
        if record.sent.is_none() {
            let summary = format!("{id} is stored as {place}, and nobody sent it");
            finding.violate(INVENTED, summary, [Some(first)]);
        }
        if index.was_exposed(*id) {
            continue;
        }
        if record.refused.is_some() {
            let summary = format!("{id} was reported as not stored, and is stored as {place}");
            finding.violate(REFUSED, summary, [record.send(), record.refused, Some(first)]);
        }
        if let Some((second, other)) = sightings.find(|(_, other)| *other != place) {
            let summary = format!("{id} is stored as {place} and as {other}");
            finding.violate(TWICE, summary, [record.send(), Some(first), Some(second)]);
        }
    }
    for (when, event) in with_refs(events) {
        if let Kind::Found { place, record: None, .. } = event.kind {
            let summary = format!("the entry {place} is no record of this run");
            finding.violate(INVENTED, summary, [Some(when)]);
        }
    }

    let unlisted = index.streams.iter().find(|stream| stream.listed.is_none());
    finding.doubt = unlisted.map(|stream| format!("the final contents of {} were not read", stream.name));
    let sends = index.records.len();
    let refused = index.records.values().filter(|it| it.refused.is_some()).count();
    let unknown = index.records.values().filter(|it| it.refused.is_none() && it.stored.is_none()).count();
    finding.evidence =
        (sends > 0).then(|| format!("{sends} sends, of which {refused} not stored and {unknown} unknown"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder, PRODUCER};
    use super::*;
    use crate::history::RecordId;

    #[test]
    fn a_send_of_unknown_outcome_may_be_stored_once_or_not_at_all() {
        let mut s = Builder::new();
        let (present, _absent) = (s.send(0), s.send(0));
        s.in_redis.push((s.place(present), present));
        s.store(0);
        assert_eq!(s.verdict(check), "inconclusive");
        s.finish();
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_copy_in_another_shard_is_a_violation() {
        let mut s = Builder::new();
        let record = s.store(0);
        s.shard = 1;
        s.in_redis.push((s.place(record), record));
        s.finish();
        assert_eq!(s.verdict(check), TWICE);
    }

    #[test]
    fn a_copy_shows_in_its_delivery_after_it_was_trimmed() {
        let mut s = Builder::with_trimming(true);
        let (grant, record) = (s.assign(A, 1, 1), s.store(0));
        s.handle(A, grant, record);
        s.finish();
        assert_eq!(s.verdict(check), TWICE);
    }

    #[test]
    fn a_send_reported_as_not_stored_must_be_absent() {
        let mut s = Builder::new();
        let record = s.send(0);
        s.by(PRODUCER, Kind::NotStored { seq: record.1, cause: "timed out".into() });
        s.finish();
        assert_eq!(s.verdict(check), "held");
        s.harness(Kind::Found { stream: 0, place: s.place(record), record: Some(record) });
        assert_eq!(s.verdict(check), REFUSED);
    }

    #[test]
    fn an_entry_that_nobody_sent_is_a_violation() {
        for record in [None, Some(RecordId(PRODUCER, 9))] {
            let mut s = Builder::new();
            s.harness(Kind::Found { stream: 0, place: s.place(RecordId(PRODUCER, 9)), record });
            assert_eq!(s.verdict(check), INVENTED);
        }
    }
}
