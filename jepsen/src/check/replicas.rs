//! The toolkit's copies go through the same changes, end equal to Redis, and count each increment once.

use std::collections::{BTreeMap, HashMap};

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Event, Kind, Peer, Tag, Time};
use crate::limits::{PEERS, REDIS_PRIMARIES};

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let mut finding = Finding::default();
    // What each listener's changes add up to, and the change that replaced each value.
    let mut folds: HashMap<_, BTreeMap<u32, (EventRef, Tag)>> = HashMap::new();
    let mut successors = HashMap::new();
    // When each increment began that may have counted, and whether it certainly did.
    let mut increments: HashMap<_, HashMap<Tag, (Time, bool)>> = HashMap::new();
    let (mut changes, mut at_rest) = (0, 0);

    for (when, event) in with_refs(events) {
        let Kind::Peer { dataset, did } = &event.kind else { continue };
        let (fold, increments) =
            (folds.entry((*dataset, event.by)).or_default(), increments.entry(*dataset).or_default());
        let who = index.process_name(event.by);
        match did {
            Peer::Increment { write } => _ = increments.insert(*write, (when.at, false)),
            Peer::Incremented { write } => {
                _ = increments.entry(*write).and_modify(|(_, certain)| *certain = true)
            }
            Peer::NotIncremented { write } => _ = increments.remove(write),
            &Peer::Changed { key, old, new, net } => {
                changes += 1;
                let told = match new {
                    Some(new) => fold.insert(key, (when, new)),
                    None => fold.remove(&key),
                };
                if told.map(|(_, tag)| tag) != old {
                    let summary =
                        format!("{who} was told of a change to key {key} that does not follow the last");
                    let refs = [told.map(|(when, _)| when), Some(when)];
                    finding.violate("a change was skipped", summary, refs);
                }
                if let Some(old) = old.filter(|_| !net) {
                    let (first, next) = *successors.entry((*dataset, old)).or_insert((when, new));
                    // A change that Redis lost was seen before the repair.
                    let lost = index
                        .incidents
                        .iter()
                        .any(|it| it.scope.since < first.at && it.repaired.is_none_or(|end| first < end));
                    if next != new && !lost {
                        let summary = format!("the value {old} of key {key} was replaced in two ways");
                        finding.violate("two histories", summary, [Some(first), Some(when)]);
                    }
                }
            }
            Peer::AtRest { copy, redis } => {
                at_rest += 1;
                if copy != redis {
                    let summary = format!("{who} has a copy of its own");
                    finding.violate("a copy differs from Redis", summary, [Some(when)]);
                }
                if !fold.iter().map(|(key, (_, tag))| (*key, *tag)).eq(copy.map.iter().copied()) {
                    let summary = format!("{who} was not told all of its map");
                    finding.violate("the changes do not add up", summary, [Some(when)]);
                }
                let erasures = index.incidents.iter().filter(|incident| incident.scope.erases);
                let safe_from =
                    erasures.map(|it| it.repaired.map_or(Time::MAX, |end| end.at)).max().unwrap_or(0);
                let least =
                    increments.values().filter(|&&(began, certain)| certain && began >= safe_from).count();
                let most = increments.len();
                if !(least as i64..=most as i64).contains(&redis.count) {
                    let summary = format!("the counter is {}, and must be {least} to {most}", redis.count);
                    finding.violate("a wrong count", summary, [Some(when)]);
                }
            }
            _ => {}
        }
    }

    if !folds.is_empty() {
        let all = PEERS as usize * REDIS_PRIMARIES;
        finding.evidence = Some(format!("{changes} changes seen, {at_rest} copies compared at rest"));
        finding.doubt =
            (at_rest < all || changes == 0).then(|| format!("{all} copies must change and come to rest"));
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder};
    use super::*;
    use crate::history::{Contents, LossScope, ProcessId};

    fn change(old: Option<u64>, new: u64, net: bool) -> Peer {
        Peer::Changed { key: 0, old: old.map(|old| Tag(A, old)), new: Some(Tag(A, new)), net }
    }

    fn contents(value: u64, count: i64) -> Box<Contents> {
        Box::new(Contents { map: vec![(0, Tag(A, value))], list: vec![], count })
    }

    fn at_rest(value: u64, count: i64) -> Peer {
        Peer::AtRest { copy: contents(value, count), redis: contents(value, count) }
    }

    fn play(builder: &mut Builder, by: ProcessId, steps: &[Peer]) {
        steps.iter().for_each(|did| _ = builder.by(by, Kind::Peer { dataset: 0, did: did.clone() }));
    }

    /// `A` sees the values 1, 2 and 3. Of its increments one is done, one is not and one is in doubt.
    fn begun() -> Builder {
        let mut builder = Builder::new();
        let [one, two, three] = [1, 2, 3].map(|number| Tag(A, number));
        play(
            &mut builder,
            A,
            &[change(None, 1, false), change(Some(1), 2, false), change(Some(2), 3, false)],
        );
        play(&mut builder, A, &[one, two, three].map(|write| Peer::Increment { write }));
        play(&mut builder, A, &[Peer::Incremented { write: one }, Peer::NotIncremented { write: two }]);
        builder
    }

    fn verdict(mut builder: Builder, steps: &[Peer], end: Peer) -> String {
        play(&mut builder, B, steps);
        play(&mut builder, B, &vec![end; PEERS as usize * REDIS_PRIMARIES]);
        builder.verdict(check)
    }

    #[test]
    fn only_a_net_difference_may_jump_over_a_value() {
        let jump = |net| [change(None, 1, false), change(Some(1), 3, net)];
        assert_eq!(verdict(begun(), &jump(true), at_rest(3, 1)), "held");
        assert_eq!(verdict(begun(), &jump(false), at_rest(3, 1)), "two histories");
        let skip = [change(None, 1, false), change(Some(2), 3, false)];
        assert_eq!(verdict(begun(), &skip, at_rest(3, 1)), "a change was skipped");
    }

    #[test]
    fn a_copy_and_its_changes_must_end_equal_to_redis() {
        let stale = Peer::AtRest { copy: contents(2, 1), redis: contents(3, 1) };
        assert_eq!(verdict(begun(), &[change(None, 2, true)], stale), "a copy differs from Redis");
        assert_eq!(verdict(begun(), &[change(None, 2, true)], at_rest(3, 1)), "the changes do not add up");
    }

    #[test]
    fn a_counter_has_each_confirmed_increment_unless_erased_and_never_one_more() {
        let count = |builder, count| verdict(builder, &[change(None, 3, true)], at_rest(3, count));
        assert_eq!(
            [0, 1, 2, 3].map(|n| count(begun(), n)),
            ["a wrong count", "held", "held", "a wrong count"]
        );
        let after_loss = |erases| {
            let mut builder = begun();
            builder.lose_data(LossScope { erases, ..LossScope::default() });
            builder.harness(Kind::Repaired);
            builder
        };
        assert_eq!([count(after_loss(true), 0), count(after_loss(false), 0)], ["held", "a wrong count"]);
    }

    #[test]
    fn copies_that_never_came_to_rest_prove_nothing() {
        assert_eq!(Builder::new().verdict(check), "not exercised");
        assert_eq!(begun().verdict(check), "inconclusive");
    }
}
