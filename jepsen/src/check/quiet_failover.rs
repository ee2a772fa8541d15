//! **quiet-failover**: while slots move and primaries change, no error reaches the application.
//!
//! A send may wait, so it fails rightly only at its timeout, and only if Redis was down or the machine slow for
//! much of that time. A commit fails rightly only with its grant, which load alone can cost. And sends go on while
//! one of a primary's two replicas is frozen.

use super::facts::{Facts, Window};
use super::flow::Flow;
use super::{Finding, marked};
use crate::bounds::FLOW_PULSES;
use crate::history::{Drill, Event, RecordId, Role, Time, What};

const SEND: &str = "a send failed that could have waited or got through";
const CONSUMER: &str = "a consumer got an error";
const FROZEN: &str = "one frozen replica of two stopped sends";

/// How long before its timeout the SDK gives a waiting record up, so that its outcome is sure.
fn last_call_ms(timeout_ms: u64) -> u64 {
    (timeout_ms / 10).min(1000)
}

/// Whether a send to the drill's shard began and succeeded while the replica was frozen.
pub(crate) fn flow_past_frozen_replica(facts: &Facts, window: &Window) -> Flow {
    let Drill::FrozenReplica { shard: (stream, shard) } = window.drill else { return Flow::Pending };
    let sends = facts.sent_within(window.span()).filter(|(id, _)| facts.stream_of(**id) == Some(stream));
    let mut receipts = sends.filter_map(|(_, record)| record.stored);
    match () {
        () if receipts.any(|(mark, place)| place.0 == shard && mark.at < window.span().end) => Flow::Flowed,
        () if facts.pulses_within(window.span()).len() < FLOW_PULSES => Flow::Pending,
        () => Flow::Stuck(vec![(format!("no send to shard {shard} succeeded"), window.ended)]),
    }
}

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let drills =
        Vec::from_iter(facts.drills.iter().filter(|it| it.drill == Drill::Redis && it.ended.is_some()));
    let drill_at = |at: Time| drills.iter().find(|window| window.span().contains(&at));
    let timeouts = std::collections::HashMap::<_, _>::from_iter(events.iter().filter_map(|event| {
        let What::Started { process, role, .. } = &event.what else { return None };
        let Role::Producer { timeout_ms, .. } = **role else { return None };
        Some((*process, 1000 * (timeout_ms - last_call_ms(timeout_ms))))
    }));
    for (mark, event) in marked(events) {
        match &event.what {
            What::NotStored { seq, cause } | What::MaybeStored { seq, cause } => {
                let sent = facts.records.get(&RecordId(event.by, *seq)).and_then(|record| record.send());
                let Some((sent, window)) = sent.and_then(|sent| Some((sent, drill_at(sent.at)?))) else {
                    continue;
                };
                let early = timeouts.get(&event.by).is_some_and(|timeout| mark.at - sent.at < *timeout);
                let stuck = facts.pulses_within(sent.at..mark.at.min(window.span().end)).len() >= FLOW_PULSES;
                if early || stuck {
                    finding.violate(SEND, cause.clone(), [Some(window.began), Some(sent), Some(mark)]);
                }
            }
            What::Erred { cause, grant } => {
                let Some(window) = drill_at(mark.at) else { continue };
                let group = facts.processes.get(&event.by).and_then(|process| process.consumes);
                let tenure =
                    group.zip(*grant).and_then(|(group, grant)| facts.tenures.get(&(group, grant, event.by)));
                if tenure.and_then(|it| it.lost).is_none_or(|lost| lost.at >= window.span().end) {
                    finding.violate(CONSUMER, cause.clone(), [Some(window.began), Some(mark)]);
                }
            }
            _ => {}
        }
    }
    let mut drills = drills;
    for window in facts.drills.iter().filter(|it| matches!(it.drill, Drill::FrozenReplica { .. })) {
        match flow_past_frozen_replica(facts, window) {
            Flow::Flowed => drills.push(window),
            Flow::Pending => finding.doubt = Some("a replica was thawed too early to tell".into()),
            Flow::Stuck(idle) => idle
                .into_iter()
                .for_each(|(what, end)| finding.violate(FROZEN, what, [Some(window.began), end])),
        }
    }
    let sends: usize = drills.iter().map(|window| facts.sent_within(window.span()).count()).sum();
    finding.evidence = (sends > 0).then(|| format!("{sends} sends in {} drills", drills.len()));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, PRODUCER, Script};
    use super::*;

    fn drill(during: impl FnOnce(&mut Script, RecordId)) -> String {
        let mut s = Script::new();
        s.harness(What::DrillBegan(Box::new(Drill::Redis)));
        let record = s.send(0);
        during(&mut s, record);
        s.harness(What::DrillEnded);
        s.verdict(check)
    }

    #[test]
    fn a_send_may_fail_only_at_its_timeout_on_a_slow_machine() {
        for (pulses, stalls, verdict) in [(0, false, SEND), (0, true, "held"), (FLOW_PULSES, true, SEND)] {
            let found = drill(|s, record| {
                s.pulses(pulses);
                if stalls {
                    s.stall();
                }
                s.by(PRODUCER, What::NotStored { seq: record.1, cause: "MOVED".into() });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_send_may_be_given_up_at_its_last_call_and_no_sooner() {
        for (percent, verdict) in [(85, SEND), (99, "held")] {
            let found = drill(|s, record| {
                s.spend_timeout(percent);
                s.by(PRODUCER, What::NotStored { seq: record.1, cause: "timed out".into() });
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn sends_to_the_primary_of_a_frozen_replica_must_succeed() {
        for (shard, pulses, verdict) in [(0, 0, "held"), (1, 0, "inconclusive"), (1, FLOW_PULSES, FROZEN)] {
            let mut s = Script::new();
            s.harness(What::DrillBegan(Box::new(Drill::FrozenReplica { shard: (0, shard) })));
            s.store(0);
            s.pulses(pulses);
            s.harness(What::DrillEnded);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_consumer_may_get_an_error_only_for_a_grant_that_it_loses() {
        for (commit, lost, verdict) in
            [(false, true, CONSUMER), (true, false, CONSUMER), (true, true, "held")]
        {
            let found = drill(|s, _| {
                let grant = s.assign(A, 0, 1);
                s.by(A, What::Erred { cause: "TRYAGAIN".into(), grant: commit.then_some(grant) });
                if lost {
                    s.by(A, What::Lost { grant });
                }
            });
            assert_eq!(found, verdict);
        }
    }
}
