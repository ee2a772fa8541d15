//! **reported-loss**: each loss of data reaches health and every client that it touched, and no other is reported.
//!
//! A loss *touches* a producer if it took a record that was acknowledged to that producer, and a consumer if it took
//! a record that the consumer was handed. Such a client must have been told by the time that it uses the shard again.
//! If it had handed its slice over by the repair, it is enough that some member of its group is told.
//! A switchover discards only unconfirmed writes. It is no loss to health or to a producer, but a consumer that had
//! read such a write may be told. A rollback that takes only unconfirmed writes looks the same, and nobody need hear of it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::event_store;
use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::{EventRef, GroupId, Incident, StreamId};
use crate::history::{Event, Kind, ProcessId, Time};
use crate::limits::REPORT_TICKS;

const FALSE_ALARM: &str = "a loss was reported that no fault explains";
const NOT_IN_HEALTH: &str = "Redis lost data, and health does not show it";
const NOT_TOLD: &str = "Redis lost a client's records, and it was not told";
const STORE_GOES_ON: &str = "Redis lost acknowledged appends, and the event store did not say so";

/// One client's use of one shard.
type Use = (ProcessId, (StreamId, u32));

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let reports = check_reports(events, index, &mut finding);
    let (mut losses, mut touched) = (0, 0);
    for (number, incident) in index.incidents.iter().enumerate().filter(|(_, it)| !it.scope.planned) {
        // A later incident's reports must not cover for this one.
        let next = index.incidents.get(number + 1);
        let span = incident.began.at..next.map_or(Time::MAX, |next| next.began.at);
        losses += 1;
        match health(index, &span) {
            _ if !incident.scope.erases => {}
            Health::Shows => {}
            Health::MayYet => finding.doubt = Some("the run did not wait long enough for health".into()),
            Health::Silent(viewed) => {
                let refs = [Some(incident.began), incident.repaired, Some(viewed)];
                finding.violate(NOT_IN_HEALTH, "its count of losses did not rise".into(), refs);
            }
        }
        let told = HashSet::<_>::from_iter(reports.iter().filter(|it| span.contains(&it.0)).map(|it| it.1));
        let clients = touched_by(index, incident, span.end).into_iter().filter(|_| incident.scope.erases);
        for (by @ (process, (_, shard)), refs) in clients {
            touched += 1;
            let group = group_if_handed_over(index, incident, &events[refs[0].event]);
            let is_of_group = |other| group.is_some() && index.processes[other].consumes == group;
            if !told.iter().any(|(other, place)| *place == by.1 && (*other == process || is_of_group(other)))
            {
                let summary = format!("{} went on in shard {shard}", index.process_name(process));
                finding.violate(NOT_TOLD, summary, refs.into_iter().chain([incident.began]).map(Some));
            }
        }
    }
    if index.incidents.iter().any(|it| it.scope.erases) && event_store::first_halt(events).is_none() {
        for refs in event_store::lost_appends(events) {
            finding.violate(STORE_GOES_ON, "no append, read or projection failed".into(), refs.map(Some));
        }
    }
    finding.evidence =
        (losses > 0).then(|| format!("{losses} losses on purpose, which touched clients {touched} times"));
    finding
}

/// The group of a delivery, if that may have slices, and the delivery's grant was handed over before the repair. Only the
/// next member to claim the shard learns of the loss then.
fn group_if_handed_over(index: &Index, incident: &Incident, delivery: &Event) -> Option<GroupId> {
    let Kind::Begin { grant, .. } = delivery.kind else { return None };
    let group = index.processes.get(&delivery.by)?.consumes.filter(|&group| index.groups[group].by_key)?;
    let ownership = index.ownerships.get(&(group, grant, delivery.by))?;
    (ownership.was_handed_over() && ownership.revoked < incident.repaired).then_some(group)
}

/// Finds the false alarms, and returns the clients' other reports with their times.
fn check_reports(events: &[Event], index: &Index, finding: &mut Finding) -> Vec<(Time, Use)> {
    let mut reports = Vec::new();
    for (when, event) in with_refs(events) {
        let Kind::DataLoss { report, shard } = &event.kind else { continue };
        let process = index.processes.get(&event.by);
        let produces = process.and_then(|it| it.produces);
        let consumes = process.and_then(|it| it.consumes).map(|group| index.groups[group].stream);
        let is_explained = |&shard: &(StreamId, u32)| {
            // A stage reports a loss in its output under the grant whose outputs those were.
            let reaches = |it: &Incident| it.scope.may_reach(shard) || process.is_some_and(|it| it.is_stage);
            let mut earlier = index.incidents.iter().filter(|it| it.began < when && reaches(it));
            earlier.any(|it| !it.scope.planned || produces.is_none())
        };
        match produces.or(consumes).zip(*shard).filter(is_explained) {
            Some(shard) => reports.push((when.at, (event.by, shard))),
            None => finding.violate(FALSE_ALARM, report.clone(), [Some(when)]),
        }
    }
    let mut known = 0;
    for (_, viewed, view) in index.settle_waits.iter().filter(|(.., view)| view.errors.is_empty()) {
        let last = index.incidents.iter().rfind(|it| it.began < *viewed);
        if view.losses > known && last.is_none_or(|it| it.scope.planned) {
            let refs = [last.map(|it| it.began), Some(*viewed)];
            finding.violate(FALSE_ALARM, "health says that Redis lost data".into(), refs);
        }
        known = view.losses;
    }
    reports
}

enum Health {
    Shows,
    MayYet,
    /// Health still did not show it at this view, long after the loss.
    Silent(EventRef),
}

fn health(index: &Index, span: &Range<Time>) -> Health {
    let before =
        index.settle_waits.iter().rfind(|(_, viewed, _)| viewed.at < span.start).map_or(0, |it| it.2.losses);
    let views = || {
        index
            .settle_waits
            .iter()
            .filter(|(_, viewed, view)| span.contains(&viewed.at) && view.errors.is_empty())
    };
    if views().any(|(.., view)| view.losses > before) {
        return Health::Shows;
    }
    let is_late = |since| index.ticks_within(span.start..since).len() >= REPORT_TICKS;
    views()
        .rfind(|(since, ..)| is_late(*since))
        .map_or(Health::MayYet, |(_, viewed, _)| Health::Silent(*viewed))
}

/// Whether it is too early to tell if health shows the last loss.
pub(crate) fn awaits_health(index: &Index) -> bool {
    let loss = index.incidents.last().filter(|it| it.scope.erases);
    loss.is_some_and(|it| matches!(health(index, &(it.began.at..Time::MAX)), Health::MayYet))
}

/// Each client that certainly lost a record in a shard, and used that shard again between the repair and `end`. The
/// references are to the two records.
fn touched_by(index: &Index, incident: &Incident, end: Time) -> BTreeMap<Use, [EventRef; 2]> {
    let (Some(lost_since), Some(repaired)) = (incident.scope.lost_since, incident.repaired) else {
        return BTreeMap::new();
    };
    let uses = |span: Range<Time>| {
        let mut uses = BTreeMap::new();
        for (&id, record) in index.sent_within(span.clone()) {
            let Some(stream) = index.stream_of(id) else { continue };
            let receipt = record.stored.map(|(when, place)| (id.0, place.0, when));
            let deliveries = record.deliveries.iter().map(|it| (it.process, it.grant.shard, it.began));
            for (process, shard, when) in receipt.into_iter().chain(deliveries) {
                if when.at < span.end && incident.scope.shards.contains(&(stream, shard)) {
                    uses.entry((process, (stream, shard))).or_insert(when);
                }
            }
        }
        uses
    };
    let again = uses(repaired.at..end);
    let lost = uses(lost_since.max(incident.scope.since)..incident.began.at);
    lost.into_iter().filter_map(|(by, lost)| Some((by, [lost, *again.get(&by)?]))).collect()
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, PRODUCER};
    use super::*;
    use crate::history::{Expect, LossScope, Outcome, StoreOp};

    fn flush() -> LossScope {
        LossScope { shards: vec![(0, 0)], erases: true, lost_since: Some(0), ..LossScope::default() }
    }

    fn tell(s: &mut Builder, client: ProcessId, shard: u32) {
        s.by(client, Kind::DataLoss { report: "Redis lost recent writes".into(), shard: Some(shard) });
    }

    /// A loss that these clients hear of, and after which health has this count.
    fn lose(s: &mut Builder, scope: LossScope, told: &[ProcessId], losses: u64) {
        s.lose_data(scope);
        told.iter().for_each(|&client| tell(s, client, 0));
        s.view.losses = losses;
        s.harness(Kind::Repaired);
        s.ticks(REPORT_TICKS);
        let since = s.harness(Kind::Healed);
        s.settle(since);
    }

    fn pass_a_record(s: &mut Builder, consumer: ProcessId) {
        let (grant, record) = (s.assign(consumer, s.shard, 1), s.store(0));
        s.handle(consumer, grant, record);
    }

    #[test]
    fn each_loss_must_raise_the_count_in_health_whoever_else_was_told() {
        for (counts, verdict) in [([1, 2], "held"), ([1, 1], NOT_IN_HEALTH), ([0, 1], NOT_IN_HEALTH)] {
            let mut s = Builder::new();
            counts.into_iter().for_each(|count| lose(&mut s, flush(), &[PRODUCER, A], count));
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn another_member_may_be_told_in_place_of_one_that_had_handed_its_slice_over() {
        for (hands_over, told, verdict) in [
            (true, &[PRODUCER, B][..], "held"),
            (true, &[PRODUCER], NOT_TOLD),
            (false, &[PRODUCER, B], NOT_TOLD),
        ] {
            let mut s = Builder::by_key();
            let (grant, record) = (s.assign(A, 0, 0), s.store(0));
            s.handle(A, grant, record);
            if hands_over {
                s.by(A, Kind::Revoked { grant });
            }
            lose(&mut s, flush(), told, 1);
            pass_a_record(&mut s, A);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_rollback_of_unconfirmed_writes_may_but_need_not_reach_those_who_read_them() {
        for (told, verdict) in [(&[A][..], "held"), (&[], "held")] {
            let mut s = Builder::new();
            let (grant, record) = (s.assign(A, 0, 1), s.send(0));
            s.handle(A, grant, record);
            lose(&mut s, LossScope { erases: false, ..flush() }, told, 0);
            pass_a_record(&mut s, A);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn only_a_stage_may_report_a_loss_under_a_shard_that_it_did_not_hit() {
        let mut s = Builder::new();
        lose(&mut s, flush(), &[], 1);
        tell(&mut s, A, 1);
        assert_eq!(s.verdict(check), FALSE_ALARM);
        s.make_stage();
        assert_eq!(s.verdict(check), "held");
    }

    #[test]
    fn a_slow_machine_is_not_blamed_for_a_late_report() {
        let mut s = Builder::new();
        s.lose_data(flush());
        s.stall();
        s.finish();
        assert_eq!(s.verdict(check), "inconclusive");
    }

    #[test]
    fn every_client_that_lost_a_record_and_goes_on_must_be_told() {
        for (told, verdict) in [(&[PRODUCER, A][..], "held"), (&[PRODUCER], NOT_TOLD), (&[A, B], NOT_TOLD)] {
            let mut s = Builder::new();
            pass_a_record(&mut s, A);
            lose(&mut s, flush(), told, 1);
            pass_a_record(&mut s, A);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_client_need_not_hear_of_records_that_stayed_or_of_a_shard_that_it_left() {
        let mut left = Builder::new();
        pass_a_record(&mut left, A);
        lose(&mut left, flush(), &[PRODUCER], 1);
        pass_a_record(&mut left, B);
        assert_eq!(left.verdict(check), "held");

        let mut stayed = Builder::new();
        pass_a_record(&mut stayed, A);
        let lost_since = Some(stayed.harness(Kind::Tick));
        lose(&mut stayed, LossScope { lost_since, ..flush() }, &[], 1);
        pass_a_record(&mut stayed, A);
        assert_eq!(stayed.verdict(check), "held");
    }

    #[test]
    fn a_report_needs_an_earlier_loss_in_its_shard() {
        let reports: [fn(&mut Builder); 4] = [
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
            let mut s = Builder::new();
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
            let mut s = Builder::new();
            lose(
                &mut s,
                LossScope { shards: vec![(0, 0)], planned: true, ..LossScope::default() },
                told,
                losses,
            );
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn an_event_store_that_lost_an_acknowledged_append_must_stop() {
        for (halts, verdict) in [(true, "held"), (false, STORE_GOES_ON)] {
            let mut s = Builder::new();
            s.by(A, Kind::Store(StoreOp::Append { aggregate: 0, expect: Expect::Any, events: vec![7] }));
            s.by(A, Kind::Store(StoreOp::Outcome { event: 7, outcome: Outcome::Appended(1) }));
            lose(&mut s, flush(), &[], 1);
            if halts {
                s.by(A, Kind::Store(StoreOp::Halted { cause: String::new() }));
            }
            s.harness(Kind::Store(StoreOp::Final { aggregate: 0, events: Vec::new() }));
            assert_eq!(s.verdict(check), verdict);
        }
    }
}
