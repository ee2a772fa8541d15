//! The toolkit's copies go through the same changes, end equal to Redis, and count each increment once.

use std::collections::{BTreeMap, HashMap};

use super::facts::{Facts, Mark};
use super::{Finding, marked};
use crate::bounds::{PEERS, REDIS_PRIMARIES};
use crate::history::{Event, Peer, Tag, Time, What};

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let mut finding = Finding::default();
    // What each listener's changes add up to, and the change that replaced each value.
    let mut folds: HashMap<_, BTreeMap<u32, (Mark, Tag)>> = HashMap::new();
    let mut successors = HashMap::new();
    // When each increment began that may have counted, and whether it certainly did.
    let mut increments: HashMap<_, HashMap<Tag, (Time, bool)>> = HashMap::new();
    let (mut changes, mut at_rest) = (0, 0);

    for (mark, event) in marked(events) {
        let What::Peer { site, did } = &event.what else { continue };
        let (fold, increments) =
            (folds.entry((*site, event.by)).or_default(), increments.entry(*site).or_default());
        let who = facts.process_name(event.by);
        match did {
            Peer::Increment { write } => _ = increments.insert(*write, (mark.at, false)),
            Peer::Incremented { write } => {
                _ = increments.entry(*write).and_modify(|(_, certain)| *certain = true)
            }
            Peer::NotIncremented { write } => _ = increments.remove(write),
            &Peer::Changed { key, old, new, net } => {
                changes += 1;
                let told = match new {
                    Some(new) => fold.insert(key, (mark, new)),
                    None => fold.remove(&key),
                };
                if told.map(|(_, tag)| tag) != old {
                    let summary =
                        format!("{who} was told of a change to key {key} that does not follow the last");
                    finding.violate(
                        "a change was skipped",
                        summary,
                        [told.map(|(mark, _)| mark), Some(mark)],
                    );
                }
                if let Some(old) = old.filter(|_| !net) {
                    let (first, next) = *successors.entry((*site, old)).or_insert((mark, new));
                    // A change that Redis lost was seen before the repair.
                    let lost = facts
                        .incidents
                        .iter()
                        .any(|it| it.harm.since < first.at && it.repaired.is_none_or(|end| first < end));
                    if next != new && !lost {
                        let summary = format!("the value {old} of key {key} was replaced in two ways");
                        finding.violate("two histories", summary, [Some(first), Some(mark)]);
                    }
                }
            }
            Peer::AtRest { copy, redis } => {
                at_rest += 1;
                if copy != redis {
                    finding.violate(
                        "a copy differs from Redis",
                        format!("{who} has a copy of its own"),
                        [Some(mark)],
                    );
                }
                if !fold.iter().map(|(key, (_, tag))| (*key, *tag)).eq(copy.map.iter().copied()) {
                    finding.violate(
                        "the changes do not add up",
                        format!("{who} was not told all of its map"),
                        [Some(mark)],
                    );
                }
                let erasures = facts.incidents.iter().filter(|incident| incident.harm.erases);
                let safe_from =
                    erasures.map(|it| it.repaired.map_or(Time::MAX, |end| end.at)).max().unwrap_or(0);
                let least =
                    increments.values().filter(|&&(began, certain)| certain && began >= safe_from).count();
                let most = increments.len();
                if !(least as i64..=most as i64).contains(&redis.count) {
                    let summary = format!("the counter is {}, and must be {least} to {most}", redis.count);
                    finding.violate("a wrong count", summary, [Some(mark)]);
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
    use super::super::script::{A, B, Script};
    use super::*;
    use crate::history::{Contents, Harm, ProcessId};

    fn change(old: Option<u64>, new: u64, net: bool) -> Peer {
        Peer::Changed { key: 0, old: old.map(|old| Tag(A, old)), new: Some(Tag(A, new)), net }
    }

    fn contents(value: u64, count: i64) -> Box<Contents> {
        Box::new(Contents { map: vec![(0, Tag(A, value))], list: vec![], count })
    }

    fn at_rest(value: u64, count: i64) -> Peer {
        Peer::AtRest { copy: contents(value, count), redis: contents(value, count) }
    }

    fn play(script: &mut Script, by: ProcessId, steps: &[Peer]) {
        steps.iter().for_each(|did| _ = script.by(by, What::Peer { site: 0, did: did.clone() }));
    }

    /// `A` sees the values 1, 2 and 3. Of its increments one is done, one is not and one is in doubt.
    fn begun() -> Script {
        let mut script = Script::new();
        let [one, two, three] = [1, 2, 3].map(|number| Tag(A, number));
        play(&mut script, A, &[change(None, 1, false), change(Some(1), 2, false), change(Some(2), 3, false)]);
        play(&mut script, A, &[one, two, three].map(|write| Peer::Increment { write }));
        play(&mut script, A, &[Peer::Incremented { write: one }, Peer::NotIncremented { write: two }]);
        script
    }

    fn verdict(mut script: Script, steps: &[Peer], end: Peer) -> String {
        play(&mut script, B, steps);
        play(&mut script, B, &vec![end; PEERS as usize * REDIS_PRIMARIES]);
        script.verdict(check)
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
        let count = |script, count| verdict(script, &[change(None, 3, true)], at_rest(3, count));
        assert_eq!(
            [0, 1, 2, 3].map(|n| count(begun(), n)),
            ["a wrong count", "held", "held", "a wrong count"]
        );
        let after_loss = |erases| {
            let mut script = begun();
            script.harness(What::Destroying(Box::new(Harm { erases, ..Harm::default() })));
            script.harness(What::Repaired);
            script
        };
        assert_eq!([count(after_loss(true), 0), count(after_loss(false), 0)], ["held", "a wrong count"]);
    }

    #[test]
    fn copies_that_never_came_to_rest_prove_nothing() {
        assert_eq!(Script::new().verdict(check), "not exercised");
        assert_eq!(begun().verdict(check), "inconclusive");
    }
}
