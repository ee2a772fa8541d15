//! **reported-loss**: each loss of data reaches health and every client that it touched, and no other is reported.
//!
//! A loss *touches* a producer if it took a record that was acknowledged to that producer, and a consumer if it took
//! a record that the consumer was handed. Such a client must have been told by the time that it uses the shard again.
//! A switchover discards only unconfirmed writes. It is no loss to health or to a producer, but a consumer that had
//! read such a write may be told. A rollback that takes only unconfirmed writes looks the same, and nobody need hear of it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::facts::{Facts, Mark, StreamId};
use super::incident::Incident;
use super::{Finding, event_store, marked};
use crate::bounds::REPORT_PULSES;
use crate::history::{Event, ProcessId, Time, What};

const FALSE_ALARM: &str = "a loss was reported that no fault explains";
const NOT_IN_HEALTH: &str = "Redis lost data, and health does not show it";
const NOT_TOLD: &str = "Redis lost a client's records, and it was not told";
const STORE_GOES_ON: &str = "Redis lost acknowledged appends, and the event store did not say so";

/// One client's use of one shard.
type Use = (ProcessId, (StreamId, u32));

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let reports = check_reports(events, facts, &mut finding);
    let (mut losses, mut touched) = (0, 0);
    for (index, incident) in facts.incidents.iter().enumerate().filter(|(_, it)| !it.harm.planned) {
        // A later incident's reports must not cover for this one.
        let next = facts.incidents.get(index + 1);
        let span = incident.began.at..next.map_or(Time::MAX, |next| next.began.at);
        losses += 1;
        match health(facts, &span) {
            _ if !incident.harm.erases => {}
            Health::Shows => {}
            Health::MayYet => finding.doubt = Some("the run did not wait long enough for health".into()),
            Health::Silent(look) => {
                let marks = [Some(incident.began), incident.repaired, Some(look)];
                finding.violate(NOT_IN_HEALTH, "its count of losses did not rise".into(), marks);
            }
        }
        let told = HashSet::<_>::from_iter(reports.iter().filter(|it| span.contains(&it.0)).map(|it| it.1));
        let clients = touched_by(facts, incident, span.end).into_iter().filter(|_| incident.harm.erases);
        for (by @ (process, (_, shard)), marks) in clients {
            touched += 1;
            if !told.contains(&by) {
                let summary = format!("{} went on in shard {shard}", facts.process_name(process));
                finding.violate(NOT_TOLD, summary, marks.into_iter().chain([incident.began]).map(Some));
            }
        }
    }
    if facts.incidents.iter().any(|it| it.harm.erases) && event_store::first_halt(events).is_none() {
        for marks in event_store::lost_appends(events) {
            finding.violate(STORE_GOES_ON, "no append, read or projection failed".into(), marks.map(Some));
        }
    }
    finding.evidence =
        (losses > 0).then(|| format!("{losses} losses on purpose, which touched clients {touched} times"));
    finding
}

/// Finds the false alarms, and returns the clients' other reports with their times.
fn check_reports(events: &[Event], facts: &Facts, finding: &mut Finding) -> Vec<(Time, Use)> {
    let mut reports = Vec::new();
    for (mark, event) in marked(events) {
        let What::DataLoss { report, shard } = &event.what else { continue };
        let process = facts.processes.get(&event.by);
        let produces = process.and_then(|it| it.produces);
        let consumes = process.and_then(|it| it.consumes).map(|group| facts.groups[group].stream);
        let is_explained = |&shard: &(StreamId, u32)| {
            let mut earlier = facts.incidents.iter().filter(|it| it.began < mark && it.harm.may_reach(shard));
            earlier.any(|it| !it.harm.planned || produces.is_none())
        };
        match produces.or(consumes).zip(*shard).filter(is_explained) {
            Some(shard) => reports.push((mark.at, (event.by, shard))),
            None => finding.violate(FALSE_ALARM, report.clone(), [Some(mark)]),
        }
    }
    let mut known = 0;
    for (_, look, view) in facts.rests.iter().filter(|(.., view)| view.errors.is_empty()) {
        let last = facts.incidents.iter().rfind(|it| it.began < *look);
        if view.losses > known && last.is_none_or(|it| it.harm.planned) {
            let marks = [last.map(|it| it.began), Some(*look)];
            finding.violate(FALSE_ALARM, "health says that Redis lost data".into(), marks);
        }
        known = view.losses;
    }
    reports
}

enum Health {
    Shows,
    MayYet,
    /// Not even at this look, long after the loss.
    Silent(Mark),
}

fn health(facts: &Facts, span: &Range<Time>) -> Health {
    let before = facts.rests.iter().rfind(|(_, look, _)| look.at < span.start).map_or(0, |it| it.2.losses);
    let looks =
        || facts.rests.iter().filter(|(_, look, view)| span.contains(&look.at) && view.errors.is_empty());
    if looks().any(|(.., view)| view.losses > before) {
        return Health::Shows;
    }
    let is_late = |since| facts.pulses_within(span.start..since).len() >= REPORT_PULSES;
    looks().rfind(|(since, ..)| is_late(*since)).map_or(Health::MayYet, |(_, look, _)| Health::Silent(*look))
}

/// Whether it is too early to tell if health shows the last loss.
pub(crate) fn awaits_health(facts: &Facts) -> bool {
    let loss = facts.incidents.last().filter(|it| it.harm.erases);
    loss.is_some_and(|it| matches!(health(facts, &(it.began.at..Time::MAX)), Health::MayYet))
}

/// Each client that certainly lost a record in a shard, and used that shard again between the repair and `end`.
/// The marks are those of the two records.
fn touched_by(facts: &Facts, incident: &Incident, end: Time) -> BTreeMap<Use, [Mark; 2]> {
    let (Some(lost_since), Some(repaired)) = (incident.harm.lost_since, incident.repaired) else {
        return BTreeMap::new();
    };
    let uses = |span: Range<Time>| {
        let mut uses = BTreeMap::new();
        for (&id, record) in facts.sent_within(span.clone()) {
            let Some(stream) = facts.stream_of(id) else { continue };
            let receipt = record.stored.map(|(mark, place)| (id.0, place.0, mark));
            let deliveries = record.deliveries.iter().map(|it| (it.process, it.grant.shard, it.began));
            for (process, shard, mark) in receipt.into_iter().chain(deliveries) {
                if mark.at < span.end && incident.harm.shards.contains(&(stream, shard)) {
                    uses.entry((process, (stream, shard))).or_insert(mark);
                }
            }
        }
        uses
    };
    let again = uses(repaired.at..end);
    let lost = uses(lost_since.max(incident.harm.since)..incident.began.at);
    lost.into_iter().filter_map(|(by, lost)| Some((by, [lost, *again.get(&by)?]))).collect()
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, PRODUCER, Script};
    use super::*;
    use crate::history::{Expect, Harm, Outcome, Stored};

    fn flush() -> Harm {
        Harm { shards: vec![(0, 0)], erases: true, lost_since: Some(0), ..Harm::default() }
    }

    fn tell(s: &mut Script, client: ProcessId, shard: u32) {
        s.by(client, What::DataLoss { report: "Redis lost recent writes".into(), shard: Some(shard) });
    }

    /// A loss that these clients hear of, and after which health has this count.
    fn lose(s: &mut Script, harm: Harm, told: &[ProcessId], losses: u64) {
        s.harness(What::Destroying(Box::new(harm)));
        told.iter().for_each(|&client| tell(s, client, 0));
        s.view.losses = losses;
        s.harness(What::Repaired);
        s.pulses(REPORT_PULSES);
        let since = s.harness(What::Healed);
        s.settle(since);
    }

    fn pass_a_record(s: &mut Script, consumer: ProcessId) {
        let (grant, record) = (s.assign(consumer, s.shard, 1), s.store(0));
        s.handle(consumer, grant, record);
    }

    #[test]
    fn each_loss_must_raise_the_count_in_health_whoever_else_was_told() {
        for (counts, verdict) in [([1, 2], "held"), ([1, 1], NOT_IN_HEALTH), ([0, 1], NOT_IN_HEALTH)] {
            let mut s = Script::new();
            counts.into_iter().for_each(|count| lose(&mut s, flush(), &[PRODUCER, A], count));
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_rollback_of_unconfirmed_writes_may_but_need_not_reach_those_who_read_them() {
        for (told, verdict) in [(&[A][..], "held"), (&[], "held")] {
            let mut s = Script::new();
            let (grant, record) = (s.assign(A, 0, 1), s.send(0));
            s.handle(A, grant, record);
            lose(&mut s, Harm { erases: false, ..flush() }, told, 0);
            pass_a_record(&mut s, A);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_slow_machine_is_not_blamed_for_a_late_report() {
        let mut s = Script::new();
        s.harness(What::Destroying(Box::new(flush())));
        s.stall();
        s.finish();
        assert_eq!(s.verdict(check), "inconclusive");
    }

    #[test]
    fn every_client_that_lost_a_record_and_goes_on_must_be_told() {
        for (told, verdict) in [(&[PRODUCER, A][..], "held"), (&[PRODUCER], NOT_TOLD), (&[A, B], NOT_TOLD)] {
            let mut s = Script::new();
            pass_a_record(&mut s, A);
            lose(&mut s, flush(), told, 1);
            pass_a_record(&mut s, A);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_client_need_not_hear_of_records_that_stayed_or_of_a_shard_that_it_left() {
        let mut left = Script::new();
        pass_a_record(&mut left, A);
        lose(&mut left, flush(), &[PRODUCER], 1);
        pass_a_record(&mut left, B);
        assert_eq!(left.verdict(check), "held");

        let mut stayed = Script::new();
        pass_a_record(&mut stayed, A);
        let lost_since = Some(stayed.harness(What::Pulse));
        lose(&mut stayed, Harm { lost_since, ..flush() }, &[], 1);
        pass_a_record(&mut stayed, A);
        assert_eq!(stayed.verdict(check), "held");
    }

    #[test]
    fn a_report_needs_an_earlier_loss_in_its_shard() {
        let reports: [fn(&mut Script); 4] = [
            |s| tell(s, PRODUCER, 0),
            |s| {
                tell(s, A, 0);
                lose(s, flush(), &[], 1);
            },
            |s| {
                lose(s, flush(), &[], 1);
                tell(s, PRODUCER, 1);
            },
            |s| {
                s.view.losses = 1;
                s.finish();
            },
        ];
        for report in reports {
            let mut s = Script::new();
            report(&mut s);
            assert_eq!(s.verdict(check), FALSE_ALARM);
        }
    }

    #[test]
    fn a_switchover_is_no_loss_to_health_or_to_a_producer() {
        let quiet = "not exercised";
        for (told, losses, verdict) in
            [(&[][..], 0, quiet), (&[A], 0, quiet), (&[PRODUCER], 0, FALSE_ALARM), (&[], 1, FALSE_ALARM)]
        {
            let mut s = Script::new();
            lose(&mut s, Harm { shards: vec![(0, 0)], planned: true, ..Harm::default() }, told, losses);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn an_event_store_that_lost_an_acknowledged_append_must_stop() {
        for (halts, verdict) in [(true, "held"), (false, STORE_GOES_ON)] {
            let mut s = Script::new();
            s.by(A, What::Store(Stored::Append { aggregate: 0, expect: Expect::Any, events: vec![7] }));
            s.by(A, What::Store(Stored::Outcome { event: 7, outcome: Outcome::Appended(1) }));
            lose(&mut s, flush(), &[], 1);
            if halts {
                s.by(A, What::Store(Stored::Halted { cause: String::new() }));
            }
            s.harness(What::Store(Stored::Final { aggregate: 0, events: Vec::new() }));
            assert_eq!(s.verdict(check), verdict);
        }
    }
}
