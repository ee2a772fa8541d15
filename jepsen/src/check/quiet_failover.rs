//! **quiet-failover**: while slots move and primaries change, no error reaches the application.
//!
//! A send may wait, so it fails rightly only at its timeout, and only if Redis was down or the machine slow for
//! much of that time. A commit fails rightly only with its grant, which load alone can cost, or in a stage, which starts
//! again from what Redis has at each new claim. And sends go on while one of a primary's two replicas is frozen.

use super::finding::{Finding, with_refs};
use super::flow::Flow;
use super::index::Index;
use super::model::DrillWindow;
use crate::history::{Drill, Event, Kind, Place, RecordId, Role, Time};
use crate::limits::FLOW_TICKS;

const SEND: &str = "a send failed that could have waited or got through";
const CONSUMER: &str = "a consumer got an error";
const FROZEN: &str = "one frozen replica of two stopped sends";

/// The SDK fails a queued record this long before its timeout, so that it can still say for certain that it is not
/// stored.
fn last_call_ms(timeout_ms: u64) -> u64 {
    (timeout_ms / 10).min(1000)
}

/// Whether a send to the drill's primary began and succeeded while the replica was frozen.
pub(crate) fn flow_past_frozen_replica(index: &Index, window: &DrillWindow) -> Flow {
    let Drill::FrozenReplica { shard: (stream, shard), ref others } = window.drill else {
        return Flow::Pending;
    };
    let sends = index.sent_within(window.span()).filter(|(id, _)| index.stream_of(**id) == Some(stream));
    let mut receipts = sends.filter_map(|(_, record)| record.stored);
    let is_there = |place: Place| place.0 == shard || others.contains(&place.0);
    match () {
        () if receipts.any(|(when, place)| is_there(place) && when.at < window.span().end) => Flow::Flowed,
        () if index.ticks_within(window.span()).len() < FLOW_TICKS => Flow::Pending,
        () => Flow::Stuck(vec![(format!("no send to the primary of shard {shard} succeeded"), window.ended)]),
    }
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let drills =
        Vec::from_iter(index.drills.iter().filter(|it| it.drill == Drill::Redis && it.ended.is_some()));
    let drill_at = |at: Time| drills.iter().find(|window| window.span().contains(&at));
    let timeouts = std::collections::HashMap::<_, _>::from_iter(events.iter().filter_map(|event| {
        let Kind::Started { process, role, .. } = &event.kind else { return None };
        let Role::Producer { timeout_ms, .. } = **role else { return None };
        Some((*process, 1000 * (timeout_ms - last_call_ms(timeout_ms))))
    }));
    for (when, event) in with_refs(events) {
        match &event.kind {
            Kind::NotStored { seq, cause } | Kind::MaybeStored { seq, cause } => {
                let sent = index.records.get(&RecordId(event.by, *seq)).and_then(|record| record.send());
                let Some((sent, window)) = sent.and_then(|sent| Some((sent, drill_at(sent.at)?))) else {
                    continue;
                };
                let early = timeouts.get(&event.by).is_some_and(|timeout| when.at - sent.at < *timeout);
                let stuck = index.ticks_within(sent.at..when.at.min(window.span().end)).len() >= FLOW_TICKS;
                if early || stuck {
                    finding.violate(SEND, cause.clone(), [Some(window.began), Some(sent), Some(when)]);
                }
            }
            Kind::Erred { cause, grant } => {
                let Some(window) = drill_at(when.at) else { continue };
                let process = index.processes.get(&event.by);
                if grant.is_some() && process.is_some_and(|it| it.is_stage) {
                    continue;
                }
                let group = process.and_then(|process| process.consumes);
                let ownership = group
                    .zip(*grant)
                    .and_then(|(group, grant)| index.ownerships.get(&(group, grant, event.by)));
                if ownership.and_then(|it| it.lost).is_none_or(|lost| lost.at >= window.span().end) {
                    finding.violate(CONSUMER, cause.clone(), [Some(window.began), Some(when)]);
                }
            }
            _ => {}
        }
    }
    let mut drills = drills;
    for window in index.drills.iter().filter(|it| matches!(it.drill, Drill::FrozenReplica { .. })) {
        match flow_past_frozen_replica(index, window) {
            Flow::Flowed => drills.push(window),
            Flow::Pending => finding.doubt = Some("a replica was thawed too early to tell".into()),
            Flow::Stuck(idle) => idle
                .into_iter()
                .for_each(|(what, end)| finding.violate(FROZEN, what, [Some(window.began), end])),
        }
    }
    let sends: usize = drills.iter().map(|window| index.sent_within(window.span()).count()).sum();
    finding.evidence = (sends > 0).then(|| format!("{sends} sends in {} drills", drills.len()));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder, PRODUCER};
    use super::*;

    fn drill(during: impl FnOnce(&mut Builder, RecordId)) -> String {
        let mut s = Builder::new();
        s.harness(Kind::DrillBegan(Box::new(Drill::Redis)));
        let record = s.send(0);
        during(&mut s, record);
        s.harness(Kind::DrillEnded);
        s.verdict(check)
    }

    #[test]
    fn a_send_may_fail_only_at_its_timeout_on_a_slow_machine() {
        for (ticks, stalls, verdict) in [(0, false, SEND), (0, true, "held"), (FLOW_TICKS, true, SEND)] {
            let found = drill(|s, record| {
                s.ticks(ticks);
                if stalls {
                    s.stall();
                }
                s.by(PRODUCER, Kind::NotStored { seq: record.1, cause: "MOVED".into() });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_send_may_be_given_up_at_its_last_call_and_no_sooner() {
        for (percent, verdict) in [(85, SEND), (99, "held")] {
            let found = drill(|s, record| {
                s.spend_timeout(percent);
                s.by(PRODUCER, Kind::NotStored { seq: record.1, cause: "timed out".into() });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn sends_to_the_primary_of_a_frozen_replica_must_succeed() {
        for (shard, other, ticks, verdict) in
            [(0, 2, 0, "held"), (1, 0, 0, "held"), (1, 2, 0, "inconclusive"), (1, 2, FLOW_TICKS, FROZEN)]
        {
            let mut s = Builder::new();
            s.harness(Kind::DrillBegan(Box::new(Drill::FrozenReplica {
                shard: (0, shard),
                others: vec![other],
            })));
            s.store(0);
            s.ticks(ticks);
            s.harness(Kind::DrillEnded);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_stage_may_fail_a_commit_and_nothing_else() {
        for (commit, verdict) in [(true, "held"), (false, CONSUMER)] {
            let found = drill(|s, _| {
                s.make_stage();
                let grant = s.assign(A, 0, 1);
                s.by(A, Kind::Erred { cause: "not committed".into(), grant: commit.then_some(grant) });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_consumer_may_get_an_error_only_for_a_grant_that_it_loses() {
        for (commit, lost, verdict) in
            [(false, true, CONSUMER), (true, false, CONSUMER), (true, true, "held")]
        {
            let found = drill(|s, _| {
                let grant = s.assign(A, 0, 1);
                s.by(A, Kind::Erred { cause: "TRYAGAIN".into(), grant: commit.then_some(grant) });
                if lost {
                    s.by(A, Kind::Lost { grant });
                }
            });
            assert_eq!(found, verdict);
        }
    }
}
