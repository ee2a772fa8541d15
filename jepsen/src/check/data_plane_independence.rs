//! **data-plane-independence**: with every coordinator down for longer than a lease, each producer still
//! stores records and each owner still handles them.

use super::Finding;
use super::facts::{Facts, Window};
use super::flow::{self, Flow};
use crate::bounds::IN_FLIGHT_PULSES;
use crate::history::{Drill, Event};

const STOPPED: &str = "records stopped while the coordinators were down";

pub(crate) fn flow(facts: &Facts, outage: &Window) -> Flow {
    // The coordinators' last decisions may still end a grant, and nobody is left to make the next.
    let in_flight =
        facts.pulses_within(outage.span()).get(IN_FLIGHT_PULSES).map_or(outage.span().end, |at| *at);
    let groups = Vec::from_iter(0..facts.groups.len());
    flow::of(facts, outage, &groups, |tenure| tenure.ended().is_none_or(|ended| ended.at > in_flight))
}

pub(super) fn check(_: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    let (mut tried, mut flowed) = (0, 0);
    for outage in facts.drills.iter().filter(|window| window.drill == Drill::Outage) {
        tried += 1;
        match flow(facts, outage) {
            _ if outage.spoiled || outage.ended.is_none() => {}
            Flow::Pending => {}
            Flow::Flowed => flowed += 1,
            Flow::Stuck(idle) => {
                for (summary, assigned) in idle {
                    finding.violate(
                        STOPPED,
                        summary,
                        [assigned, Some(outage.began), outage.expect_flow, outage.ended],
                    );
                }
            }
        }
    }
    finding.doubt = (tried > 0 && flowed == 0).then(|| "no outage could be judged".into());
    finding.evidence = (flowed > 0).then(|| format!("{flowed} outages, each longer than a lease"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, Script};
    use super::*;
    use crate::bounds::FLOW_PULSES;
    use crate::history::{Grant, RecordId, What};

    /// `during` gets the grant, and a record from before the outage.
    fn outage(spoiled: bool, during: impl FnOnce(&mut Script, Grant, RecordId)) -> String {
        let mut s = Script::new();
        let (grant, old) = (s.assign(A, 0, 1), s.store(0));
        s.harness(What::DrillBegan(Box::new(Drill::Outage)));
        s.harness(What::ExpectFlow);
        during(&mut s, grant, old);
        s.harness(What::DrillEnded);
        if spoiled {
            s.harness(What::DrillSpoiled);
        }
        s.verdict(check)
    }

    #[test]
    fn one_new_record_is_enough_however_slow() {
        let verdict = outage(false, |s, grant, _| {
            let record = s.store(0);
            s.pulses(2 * FLOW_PULSES);
            s.handle(A, grant, record);
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn a_consumer_that_only_empties_its_buffer_has_stopped() {
        let verdict = outage(false, |s, grant, old| {
            s.handle(A, grant, old);
            s.store(0);
            s.pulses(FLOW_PULSES);
        });
        assert_eq!(verdict, STOPPED);
    }

    #[test]
    fn a_consumer_that_gives_up_when_its_lease_ends_has_stopped() {
        for (pulses_before, verdict) in [(IN_FLIGHT_PULSES + 1, STOPPED), (0, "held")] {
            let found = outage(false, |s, grant, _| {
                s.pulses(pulses_before);
                s.by(A, What::Lost { grant });
                s.store(0);
                s.pulses(FLOW_PULSES);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_producer_that_stores_nothing_has_stopped() {
        let verdict = outage(false, |s, grant, _| {
            let record = s.send(0);
            s.handle(A, grant, record);
            s.pulses(FLOW_PULSES);
        });
        assert_eq!(verdict, STOPPED);
    }

    #[test]
    fn a_slow_machine_or_a_reshard_in_mid_seal_blames_nobody() {
        assert_eq!(outage(false, |s, _, _| s.stall()), "inconclusive");
        assert_eq!(outage(true, |s, _, _| s.pulses(FLOW_PULSES)), "inconclusive");
        assert_eq!(Script::new().verdict(check), "not exercised");
    }
}
