//! autoscale: a stream that is far over its target grows to the end of its range and no further, or says why not.

use super::finding::{Finding, with_refs};
use super::index::Index;
use crate::history::{Event, Kind};

pub(super) fn check(events: &[Event], _: &Index) -> Finding {
    let (mut finding, mut drills) = (Finding::default(), 0);
    for (at, event) in with_refs(events) {
        let Kind::Autoscaled { from, max, to } = event.kind else { continue };
        drills += 1;
        if to == from {
            finding.violate(
                "no growth",
                format!("a stream over its target stays at {from} shards"),
                [Some(at)],
            );
        } else if to != max {
            finding.violate(
                "wrong count",
                format!("a stream goes to {to} shards, and not to {max}"),
                [Some(at)],
            );
        }
    }
    finding.evidence = (drills > 0).then(|| format!("{drills} rise(s) across a change of leader"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::Builder;
    use super::super::finding::Status;
    use super::*;

    #[test]
    fn only_a_growth_to_the_maximum_holds() {
        let status = |to| {
            let mut builder = Builder::new();
            builder.harness(Kind::Autoscaled { from: 3, max: 4, to });
            let events = builder.history().events;
            check(&events, &Index::of(&events)).status()
        };
        assert_eq!(
            [2, 3, 4, 5].map(status),
            [Status::Violated, Status::Violated, Status::Held, Status::Violated]
        );
    }
}
