//! **safe-switchover**: when a running primary is replaced, no acknowledged write is lost, whether it went to a
//! stream, the toolkit or the event store.
//!
//! Each write is judged by what Redis holds afterwards, so a loss counts even if every reader had got the write.

use std::collections::HashMap;

use super::event_store;
use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Event, Kind, Outcome, Peer, StoreOp, Time};

const RECORD: &str = "an acknowledged record is gone";
const EVENT: &str = "a confirmed toolkit event is gone";
const APPEND: &str = "an acknowledged append is gone";
const HALTED: &str = "the event store stopped";

type IsAcknowledgement = fn(&Kind) -> bool;

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    if index.switchovers.is_empty() {
        return finding;
    }
    check_records(index, &mut finding);
    // Which topics and aggregates an erasure took is not known, so theirs are judged only in runs without one.
    let has_erasure = index.incidents.iter().any(|incident| incident.scope.erases);
    if !has_erasure {
        check_events(events, index, &mut finding);
        check_appends(events, index, &mut finding);
    }

    let kinds: [(&str, IsAcknowledgement); 3] = [
        ("records", |kind| matches!(kind, Kind::Stored { .. })),
        ("events", |kind| matches!(kind, Kind::Peer { did: Peer::Published { .. }, .. })),
        ("appends", |kind| {
            matches!(kind, Kind::Store(StoreOp::Outcome { outcome: Outcome::Appended(_), .. }))
        }),
    ];
    let mut counts = Vec::new();
    for (writes, is_acknowledgement) in &kinds[..if has_erasure { 1 } else { kinds.len() }] {
        let times = Vec::from_iter(events.iter().filter(|it| is_acknowledgement(&it.kind)).map(|it| it.at));
        let first = index.switchovers[0].began.at;
        let (before, after) = times.split_at(times.partition_point(|&at| at < first));
        if after.is_empty() && !before.is_empty() {
            finding.doubt = Some(format!("no {writes} were acknowledged once the switchovers began"));
        }
        let during = after.iter().filter(|&&at| is_switching(index, at)).count();
        counts.extend((!times.is_empty()).then(|| format!("{during} {writes}")));
    }
    if index.streams.iter().all(|stream| stream.trims || stream.listed.is_none()) {
        finding.doubt = finding.doubt.or((counts.len() < 2).then(|| "no write could be looked up".into()));
    }
    finding.evidence =
        Some(format!("{} acknowledged in {} switchovers", counts.join(", "), index.switchovers.len()));
    finding
}

fn is_switching(index: &Index, at: Time) -> bool {
    index.switchovers.iter().any(|switchover| switchover.span().contains(&at))
}

/// The start of the first switchover that could have lost a write which began at `began`.
fn suspect(index: &Index, began: EventRef) -> Option<EventRef> {
    index.switchovers.iter().find(|switchover| began.at < switchover.span().end).map(|it| it.began)
}

fn check_records(index: &Index, finding: &mut Finding) {
    for (&id, record) in &index.records {
        let stream = index.stream_of(id).map(|stream| &index.streams[stream]).filter(|it| !it.trims);
        let (Some(listed), Some(sent), Some((receipt, _))) =
            (stream.and_then(|it| it.listed), record.send(), record.stored)
        else {
            continue;
        };
        if let Some(switchover) = suspect(index, sent).filter(|_| record.found.is_empty())
            && !index.was_erased(id)
        {
            let refs = [switchover, sent, receipt, listed].map(Some);
            finding.violate(RECORD, format!("{id} is not in Redis at the end"), refs);
        }
    }
}

/// A topic numbers its events from 1, so an event's number exceeds the count of those confirmed before it was sent.
fn check_events(events: &[Event], index: &Index, finding: &mut Finding) {
    let (mut confirmed, mut least, mut short) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (when, event) in with_refs(events) {
        let Kind::Peer { dataset, did } = &event.kind else { continue };
        let confirmed: &mut u64 = confirmed.entry(dataset).or_default();
        match did {
            Peer::Published { .. } => *confirmed += 1,
            // An old primary may still number what is sent during a switchover.
            Peer::Publish { event } if !is_switching(index, when.at) => {
                least.insert((dataset, event), (when, *confirmed + 1));
            }
            Peer::Saw { event, sequence } => {
                let Some(&(sent, least)) = least.get(&(dataset, event)) else { continue };
                let switchover = index.switchovers.iter().rfind(|it| it.began < sent);
                let (known, missing) = (short.entry(dataset).or_insert(0), least.saturating_sub(*sequence));
                if let Some(switchover) = switchover.filter(|_| missing > *known) {
                    *known = missing;
                    let summary = format!("{} events were confirmed before number {sequence}", least - 1);
                    finding.violate(EVENT, summary, [switchover.began, sent, when].map(Some));
                }
            }
            _ => {}
        }
    }
}

fn check_appends(events: &[Event], index: &Index, finding: &mut Finding) {
    for [called, acknowledged, read] in event_store::lost_appends(events) {
        if let Some(switchover) = suspect(index, called) {
            let refs = [switchover, called, acknowledged, read].map(Some);
            finding.violate(APPEND, "its aggregate lacks it at the end".into(), refs);
        }
    }
    let halt = event_store::first_halt(events);
    if let Some(switchover) = index.switchovers.iter().rfind(|it| Some(it.began) < halt) {
        finding.violate(HALTED, "it says that Redis lost events".into(), [Some(switchover.began), halt]);
    }
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder, PRODUCER};
    use super::*;
    use crate::history::{Expect, LossScope, Tag};

    /// One record is acknowledged in a switchover, beside what `during` does.
    fn switchover(during: impl FnOnce(&mut Builder)) -> Builder {
        let mut s = Builder::new();
        s.harness(Kind::Switching);
        s.store(0);
        during(&mut s);
        s.harness(Kind::Healed);
        s
    }

    fn verdict(mut s: Builder) -> String {
        s.finish();
        s.verdict(check)
    }

    #[test]
    fn a_record_must_stay_even_if_it_was_handled_but_a_send_of_unknown_outcome_need_not() {
        assert_eq!(verdict(switchover(|s| _ = s.send(0))), "held");
        let lose = |s: &mut Builder| {
            let (grant, record) = (s.assign(A, 0, 1), s.store(0));
            s.handle(A, grant, record);
            s.in_redis.pop();
        };
        assert_eq!(verdict(switchover(lose)), RECORD);
    }

    #[test]
    fn a_switchover_is_not_blamed_for_a_later_record_or_a_flush() {
        let mut later = switchover(|_| {});
        later.store(0);
        later.in_redis.pop();
        assert_eq!(verdict(later), "held");

        let mut flushed = switchover(|s| s.in_redis.clear());
        flushed.lose_data(LossScope { shards: vec![(0, 0)], erases: true, ..LossScope::default() });
        assert_eq!(verdict(flushed), "held");
    }

    fn publish(s: &mut Builder, count: u64, confirmed: bool, sequence: u64) {
        let event = Tag(PRODUCER, count);
        let steps = [Peer::Publish { event }, Peer::Saw { event, sequence }, Peer::Published { event }];
        for did in &steps[..2 + usize::from(confirmed)] {
            s.by(PRODUCER, Kind::Peer { dataset: 0, did: did.clone() });
        }
    }

    #[test]
    fn a_topic_may_give_out_a_number_again_only_if_its_event_was_not_confirmed() {
        for (confirmed, next, expected) in [(true, 2, "held"), (false, 1, "held"), (true, 1, EVENT)] {
            let mut s = switchover(|s| publish(s, 1, confirmed, 1));
            publish(&mut s, 2, true, next);
            assert_eq!(verdict(s), expected);
        }
    }

    #[test]
    fn an_acknowledged_append_must_stay_and_the_store_must_go_on() {
        let holds = |events: &[u64]| StoreOp::Final { aggregate: 0, events: events.into() };
        let halted = StoreOp::Halted { cause: String::new() };
        for (end, expected) in [(holds(&[7]), "held"), (holds(&[]), APPEND), (halted, HALTED)] {
            let mut s = switchover(|s| {
                s.by(A, Kind::Store(StoreOp::Append { aggregate: 0, expect: Expect::Any, events: vec![7] }));
                s.by(A, Kind::Store(StoreOp::Outcome { event: 7, outcome: Outcome::Appended(1) }));
            });
            s.harness(Kind::Store(end));
            assert_eq!(verdict(s), expected);
        }
    }

    #[test]
    fn appends_must_go_on_unless_an_erasure_may_have_stopped_the_store() {
        for (erases, expected) in [(false, "inconclusive"), (true, "held")] {
            let mut s = Builder::new();
            s.by(A, Kind::Store(StoreOp::Append { aggregate: 0, expect: Expect::Any, events: vec![7] }));
            s.by(A, Kind::Store(StoreOp::Outcome { event: 7, outcome: Outcome::Appended(1) }));
            s.lose_data(LossScope { erases, ..LossScope::default() });
            s.harness(Kind::Switching);
            s.store(0);
            s.harness(Kind::Healed);
            assert_eq!(verdict(s), expected);
        }
    }

    #[test]
    fn a_run_proves_nothing_without_a_switchover_or_without_writes_that_it_can_look_up() {
        assert_eq!(verdict(Builder::new()), "not exercised");
        assert_eq!(switchover(|_| {}).verdict(check), "inconclusive");
        let mut stalled = Builder::new();
        stalled.store(0);
        stalled.harness(Kind::Switching);
        assert_eq!(verdict(stalled), "inconclusive");
    }
}
