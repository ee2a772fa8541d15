//! **safe-switchover**: when a running primary is replaced, no acknowledged write is lost, whether it went to a
//! stream, the toolkit or the event store.
//!
//! Each write is judged by what Redis holds afterwards, so a loss counts even if every reader had got the write.

use std::collections::HashMap;

use super::facts::{Facts, Mark};
use super::{Finding, event_store, marked};
use crate::history::{Event, Outcome, Peer, Stored, Time, What};

const RECORD: &str = "an acknowledged record is gone";
const EVENT: &str = "a confirmed toolkit event is gone";
const APPEND: &str = "an acknowledged append is gone";
const HALTED: &str = "the event store stopped";

type IsAcknowledgement = fn(&What) -> bool;

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    if facts.switchovers.is_empty() {
        return finding;
    }
    check_records(facts, &mut finding);
    // Which topics and aggregates an erasure took is not known, so theirs are judged only in runs without one.
    if !facts.incidents.iter().any(|incident| incident.harm.erases) {
        check_events(events, facts, &mut finding);
        check_appends(events, facts, &mut finding);
    }

    let kinds: [(&str, IsAcknowledgement); 3] = [
        ("records", |what| matches!(what, What::Stored { .. })),
        ("events", |what| matches!(what, What::Peer { did: Peer::Published { .. }, .. })),
        ("appends", |what| {
            matches!(what, What::Store(Stored::Outcome { outcome: Outcome::Appended(_), .. }))
        }),
    ];
    let mut counts = Vec::new();
    for (kind, is_acknowledgement) in kinds {
        let times = Vec::from_iter(events.iter().filter(|it| is_acknowledgement(&it.what)).map(|it| it.at));
        let first = facts.switchovers[0].began.at;
        let (before, after) = times.split_at(times.partition_point(|&at| at < first));
        if after.is_empty() && !before.is_empty() {
            finding.doubt = Some(format!("no {kind} were acknowledged once the switchovers began"));
        }
        let during = after.iter().filter(|&&at| is_switching(facts, at)).count();
        counts.extend((!times.is_empty()).then(|| format!("{during} {kind}")));
    }
    if facts.streams.iter().all(|stream| stream.trims || stream.listed.is_none()) {
        finding.doubt = finding.doubt.or((counts.len() < 2).then(|| "no write could be looked up".into()));
    }
    finding.evidence =
        Some(format!("{} acknowledged in {} switchovers", counts.join(", "), facts.switchovers.len()));
    finding
}

fn is_switching(facts: &Facts, at: Time) -> bool {
    facts.switchovers.iter().any(|switchover| switchover.span().contains(&at))
}

/// The start of the first switchover that could have taken a write which began at `began`.
fn suspect(facts: &Facts, began: Mark) -> Option<Mark> {
    facts.switchovers.iter().find(|switchover| began.at < switchover.span().end).map(|it| it.began)
}

fn check_records(facts: &Facts, finding: &mut Finding) {
    for (&id, record) in &facts.records {
        let stream = facts.stream_of(id).map(|stream| &facts.streams[stream]).filter(|it| !it.trims);
        let (Some(listed), Some(sent), Some((receipt, _))) =
            (stream.and_then(|it| it.listed), record.send(), record.stored)
        else {
            continue;
        };
        if let Some(switchover) = suspect(facts, sent).filter(|_| record.found.is_empty())
            && !facts.was_erased(id)
        {
            let marks = [switchover, sent, receipt, listed].map(Some);
            finding.violate(RECORD, format!("{id} is not in Redis at the end"), marks);
        }
    }
}

/// A topic numbers its events from 1, so an event's number exceeds the count of those confirmed before it was sent.
fn check_events(events: &[Event], facts: &Facts, finding: &mut Finding) {
    let (mut confirmed, mut least, mut short) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (mark, event) in marked(events) {
        let What::Peer { site, did } = &event.what else { continue };
        let confirmed: &mut u64 = confirmed.entry(site).or_default();
        match did {
            Peer::Published { .. } => *confirmed += 1,
            // An old primary may still number what is sent during a switchover.
            Peer::Publish { event } if !is_switching(facts, mark.at) => {
                least.insert((site, event), (mark, *confirmed + 1));
            }
            Peer::Saw { event, sequence } => {
                let Some(&(sent, least)) = least.get(&(site, event)) else { continue };
                let switchover = facts.switchovers.iter().rfind(|it| it.began < sent);
                let (known, missing) = (short.entry(site).or_insert(0), least.saturating_sub(*sequence));
                if let Some(switchover) = switchover.filter(|_| missing > *known) {
                    *known = missing;
                    let summary = format!("{} events were confirmed before number {sequence}", least - 1);
                    finding.violate(EVENT, summary, [switchover.began, sent, mark].map(Some));
                }
            }
            _ => {}
        }
    }
}

fn check_appends(events: &[Event], facts: &Facts, finding: &mut Finding) {
    for [called, acknowledged, read] in event_store::lost_appends(events) {
        if let Some(switchover) = suspect(facts, called) {
            let marks = [switchover, called, acknowledged, read].map(Some);
            finding.violate(APPEND, "its aggregate lacks it at the end".into(), marks);
        }
    }
    let halt = event_store::first_halt(events);
    if let Some(switchover) = facts.switchovers.iter().rfind(|it| Some(it.began) < halt) {
        finding.violate(HALTED, "it says that Redis lost events".into(), [Some(switchover.began), halt]);
    }
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, PRODUCER, Script};
    use super::*;
    use crate::history::{Expect, Harm, Tag};

    /// One record is acknowledged in a switchover, beside what `during` does.
    fn switchover(during: impl FnOnce(&mut Script)) -> Script {
        let mut s = Script::new();
        s.harness(What::Switching);
        s.store(0);
        during(&mut s);
        s.harness(What::Healed);
        s
    }

    fn verdict(mut s: Script) -> String {
        s.finish();
        s.verdict(check)
    }

    #[test]
    fn a_record_must_stay_even_if_it_was_handled_but_a_send_of_unknown_outcome_need_not() {
        assert_eq!(verdict(switchover(|s| _ = s.send(0))), "held");
        let lose = |s: &mut Script| {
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
        flushed.harness(What::Destroying(Box::new(Harm {
            shards: vec![(0, 0)],
            erases: true,
            ..Harm::default()
        })));
        assert_eq!(verdict(flushed), "held");
    }

    fn publish(s: &mut Script, count: u64, confirmed: bool, sequence: u64) {
        let event = Tag(PRODUCER, count);
        let steps = [Peer::Publish { event }, Peer::Saw { event, sequence }, Peer::Published { event }];
        for did in &steps[..2 + usize::from(confirmed)] {
            s.by(PRODUCER, What::Peer { site: 0, did: did.clone() });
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
        let holds = |events: &[u64]| Stored::Final { aggregate: 0, events: events.into() };
        let halted = Stored::Halted { cause: String::new() };
        for (end, expected) in [(holds(&[7]), "held"), (holds(&[]), APPEND), (halted, HALTED)] {
            let mut s = switchover(|s| {
                s.by(A, What::Store(Stored::Append { aggregate: 0, expect: Expect::Any, events: vec![7] }));
                s.by(A, What::Store(Stored::Outcome { event: 7, outcome: Outcome::Appended(1) }));
            });
            s.harness(What::Store(end));
            assert_eq!(verdict(s), expected);
        }
    }

    #[test]
    fn a_run_proves_nothing_without_a_switchover_or_without_writes_that_it_can_look_up() {
        assert_eq!(verdict(Script::new()), "not exercised");
        assert_eq!(switchover(|_| {}).verdict(check), "inconclusive");
        let mut stalled = Script::new();
        stalled.store(0);
        stalled.harness(What::Switching);
        assert_eq!(verdict(stalled), "inconclusive");
    }
}
