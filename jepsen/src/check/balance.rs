//! balance: a member that is many times slower than the others gives up some of its shards.

use super::finding::{Finding, with_refs};
use super::index::Index;
use crate::history::{Event, Kind};

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let (mut finding, mut drills) = (Finding::default(), 0);
    for (at, event) in with_refs(events) {
        let Kind::Balanced { slow, before, after } = event.kind else { continue };
        drills += 1;
        if after >= before {
            let summary = format!("{} is slow, and keeps its shards", index.process_name(slow));
            finding.violate("no move", summary, [Some(at)]);
        }
    }
    finding.evidence = (drills > 0).then(|| format!("{drills} slow member(s)"));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder};
    use super::super::finding::Status;
    use super::*;

    #[test]
    fn only_a_smaller_share_holds() {
        let status = |after| {
            let mut builder = Builder::new();
            builder.harness(Kind::Balanced { slow: A, before: 3000, after });
            let events = builder.history().events;
            check(&events, &Index::of(&events)).status()
        };
        assert_eq!([2000, 3000, 4000].map(status), [Status::Held, Status::Violated, Status::Violated]);
    }
}
