//! **data-plane-independence**: with every coordinator down for longer than a lease, each producer still
//! stores records and each owner still handles them.

use super::finding::Finding;
use super::flow::{self, Flow};
use super::index::Index;
use super::model::DrillWindow;
use crate::history::{Drill, Event};
use crate::limits::IN_FLIGHT_TICKS;

const STOPPED: &str = "records stopped while the coordinators were down";

pub(crate) fn flow(index: &Index, outage: &DrillWindow) -> Flow {
    // The coordinators' last decisions may still end a grant, and nobody is left to make the next.
    let in_flight =
        index.ticks_within(outage.span()).get(IN_FLIGHT_TICKS).map_or(outage.span().end, |at| *at);
    let groups = Vec::from_iter(0..index.groups.len());
    flow::of(index, outage, &groups, |ownership| ownership.ended().is_none_or(|ended| ended.at > in_flight))
}

pub(super) fn check(_: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    let (mut tried, mut flowed) = (0, 0);
    for outage in index.drills.iter().filter(|window| window.drill == Drill::Outage) {
        tried += 1;
        match flow(index, outage) {
            _ if outage.spoiled || outage.ended.is_none() => {}
            Flow::Pending => {}
            Flow::Flowed => flowed += 1,
            Flow::Stuck(idle) => {
                for (summary, assigned) in idle {
                    let refs = [assigned, Some(outage.began), outage.expect_flow, outage.ended];
                    finding.violate(STOPPED, summary, refs);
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
    use super::super::builder::{A, Builder};
    use super::*;
    use crate::history::{Grant, Kind, RecordId};
    use crate::limits::FLOW_TICKS;

    /// `during` gets the grant, and a record from before the outage.
    fn outage(spoiled: bool, during: impl FnOnce(&mut Builder, Grant, RecordId)) -> String {
        let mut s = Builder::new();
        let (grant, old) = (s.assign(A, 0, 1), s.store(0));
        s.harness(Kind::DrillBegan(Box::new(Drill::Outage)));
        s.harness(Kind::ExpectFlow);
        during(&mut s, grant, old);
        s.harness(Kind::DrillEnded);
        if spoiled {
            s.harness(Kind::DrillSpoiled);
        }
        s.verdict(check)
    }

    #[test]
    fn one_new_record_is_enough_however_slow() {
        let verdict = outage(false, |s, grant, _| {
            let record = s.store(0);
            s.ticks(2 * FLOW_TICKS);
            s.handle(A, grant, record);
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn a_consumer_that_only_empties_its_buffer_has_stopped() {
        let verdict = outage(false, |s, grant, old| {
            s.handle(A, grant, old);
            s.store(0);
            s.ticks(FLOW_TICKS);
        });
        assert_eq!(verdict, STOPPED);
    }

    #[test]
    fn a_consumer_that_gives_up_when_its_lease_ends_has_stopped() {
        for (ticks_before, verdict) in [(IN_FLIGHT_TICKS + 1, STOPPED), (0, "held")] {
            let found = outage(false, |s, grant, _| {
                s.ticks(ticks_before);
                s.by(A, Kind::Lost { grant });
                s.store(0);
                s.ticks(FLOW_TICKS);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn a_producer_that_stores_nothing_has_stopped() {
        let verdict = outage(false, |s, grant, _| {
            let record = s.send(0);
            s.handle(A, grant, record);
            s.ticks(FLOW_TICKS);
        });
        assert_eq!(verdict, STOPPED);
    }

    #[test]
    fn of_many_shards_only_those_that_got_a_record_must_flow() {
        for (shards, handles, verdict) in [(200, true, "held"), (200, false, STOPPED), (2, true, STOPPED)] {
            let mut s = Builder::new();
            let (busy, _idle) = (s.assign(A, 0, 1), s.assign(A, 1, 1));
            s.view.groups[0].owners = vec![Some(A); shards];
            s.settle(0);
            s.harness(Kind::DrillBegan(Box::new(Drill::Outage)));
            s.harness(Kind::ExpectFlow);
            let records = [(); 50].map(|()| s.store(0));
            if handles {
                s.handle(A, busy, records[0]);
            }
            s.ticks(FLOW_TICKS);
            s.harness(Kind::DrillEnded);
            assert_eq!(s.verdict(check), verdict);
        }
    }

    #[test]
    fn a_slow_machine_or_a_reshard_in_mid_seal_blames_nobody() {
        assert_eq!(outage(false, |s, _, _| s.stall()), "inconclusive");
        assert_eq!(outage(true, |s, _, _| s.ticks(FLOW_TICKS)), "inconclusive");
        assert_eq!(Builder::new().verdict(check), "not exercised");
    }
}
