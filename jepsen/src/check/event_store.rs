//! **linearizable-appends** and **gapless-projections**.
//!
//! An aggregate's final history gives every append and every conflict its one possible place, so no search is
//! needed: the places must fit the outcomes, and an operation that ended before another began must not lie after it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Event, Expect, Kind, Outcome, StoreOp};
use crate::limits::{MIN_APPENDS, MIN_FEED_RESHARDS};

struct Append<'a> {
    aggregate: u32,
    expect: Expect,
    events: &'a [u64],
    called: EventRef,
    returned: Option<(EventRef, Outcome)>,
}

#[derive(Default)]
struct Gathered<'a> {
    is_exercised: bool,
    /// By their first events.
    appends: BTreeMap<u64, Append<'a>>,
    finals: BTreeMap<u32, (EventRef, &'a [u64])>,
    reshards: u64,
    /// The first report of a loss that no flush explains.
    false_alarm: Option<EventRef>,
    was_flushed: bool,
}

fn stored(events: &[Event]) -> impl Iterator<Item = (EventRef, &StoreOp)> {
    with_refs(events)
        .filter_map(|(when, event)| if let Kind::Store(it) = &event.kind { Some((when, it)) } else { None })
}

/// Like [`gather_all`], without the final histories if an old dump may have cut them short.
fn gather(events: &[Event]) -> Gathered<'_> {
    let mut all = gather_all(events);
    if events.iter().any(|it| matches!(&it.kind, Kind::LosingData(scope) if scope.is_old_dump())) {
        all.finals.clear();
    }
    all
}

fn gather_all(events: &[Event]) -> Gathered<'_> {
    let flushed = events.iter().position(|it| matches!(&it.kind, Kind::LosingData(scope) if scope.erases));
    let mut all = Gathered { was_flushed: flushed.is_some(), ..Gathered::default() };
    for (when, what) in stored(events) {
        match what {
            StoreOp::Category => all.is_exercised = true,
            &StoreOp::Append { aggregate, expect, ref events } => {
                let append = Append { aggregate, expect, events, called: when, returned: None };
                all.appends.extend(events.first().map(|&first| (first, append)));
            }
            StoreOp::Outcome { event, outcome } => {
                all.appends.entry(*event).and_modify(|append| append.returned = Some((when, *outcome)));
            }
            StoreOp::Final { aggregate, events } => drop(all.finals.insert(*aggregate, (when, events))),
            StoreOp::Resharded { generation } => {
                all.reshards = all.reshards.max(generation.saturating_sub(1))
            }
            StoreOp::Halted { .. } if flushed.is_none_or(|flush| when.event < flush) => {
                all.false_alarm.get_or_insert(when);
            }
            _ => {}
        }
    }
    all
}

impl Gathered<'_> {
    fn count(&self, is: fn(Outcome) -> bool) -> usize {
        self.appends.values().filter(|it| it.returned.is_some_and(|(_, outcome)| is(outcome))).count()
    }

    fn is_enough(&self) -> bool {
        self.count(|it| matches!(it, Outcome::Appended(_))) >= MIN_APPENDS
            && self.reshards >= MIN_FEED_RESHARDS
    }

    fn finding(&self, evidence: String) -> Finding {
        let unread = self.appends.values().any(|append| !self.finals.contains_key(&append.aggregate));
        let doubt = match () {
            () if !self.is_enough() => Some("too few appends or reshards of the feed"),
            () if unread && !self.was_flushed => Some("not every aggregate was read at the end"),
            () => None,
        };
        let if_exercised = |text| Some(text).filter(|_| self.is_exercised);
        Finding {
            evidence: if_exercised(evidence),
            doubt: doubt.and_then(|it| if_exercised(it.into())),
            ..Finding::default()
        }
    }
}

pub(crate) fn has_enough_work(events: &[Event]) -> bool {
    gather(events).is_enough()
}

/// Each acknowledged append that its aggregate lacks at the end: its call, its outcome and that last read.
pub(super) fn lost_appends(events: &[Event]) -> Vec<[EventRef; 3]> {
    let all = gather_all(events);
    let lost = all.appends.iter().filter_map(|(event, append)| {
        let (acknowledged, Outcome::Appended(first)) = append.returned? else { return None };
        let (read, history) = all.finals.get(&append.aggregate)?;
        (history.get((first as usize).wrapping_sub(1)) != Some(event)).then_some([
            append.called,
            acknowledged,
            *read,
        ])
    });
    lost.collect()
}

/// When the store first said that Redis lost events.
pub(crate) fn first_halt(events: &[Event]) -> Option<EventRef> {
    stored(events).find(|(_, it)| matches!(it, StoreOp::Halted { .. })).map(|(when, _)| when)
}

fn meets(expect: Expect, version: u64) -> bool {
    match expect {
        Expect::Any => true,
        Expect::Exists => version > 0,
        Expect::Exact(expected) => version == expected,
    }
}

pub(super) fn appends(events: &[Event], _: &Index) -> Finding {
    let all = gather(events);
    let (appended, conflicts) = (
        all.count(|it| matches!(it, Outcome::Appended(_))),
        all.count(|it| matches!(it, Outcome::Conflict(_))),
    );
    let mut finding = all.finding(format!("{appended} appends and {conflicts} conflicts"));
    if let Some(when) = all.false_alarm {
        finding.violate("a loss is reported that no fault explains", "the store halted".into(), [Some(when)]);
    }
    for aggregate in BTreeSet::from_iter(all.appends.values().map(|append| append.aggregate)) {
        let mut violate = |kind, refs: &[Option<EventRef>]| {
            finding.violate(kind, format!("aggregate {aggregate}"), refs.iter().copied());
        };
        let own = || all.appends.values().filter(|append| append.aggregate == aggregate);
        let firsts = all.finals.get(&aggregate).map(|&(read, history)| {
            split(history, &all.appends, aggregate).unwrap_or_else(|| {
                violate("a history is not made of whole appends, each once", &[Some(read)]);
                HashMap::new()
            })
        });
        let boundaries = all.finals.get(&aggregate).zip(firsts.as_ref()).map(|((_, history), firsts)| {
            BTreeSet::from_iter(firsts.values().map(|first| first - 1).chain([history.len() as u64]))
        });

        // An append leads up to its last version, and a conflict lies just after.
        let mut placed = Vec::new();
        for append in own() {
            let (ended, outcome) = append.returned.unzip();
            let (refs, found) =
                ([Some(append.called), ended], firsts.as_ref().map(|it| it.get(&append.events[0])));
            let first = match (outcome, found) {
                (Some(Outcome::Appended(first)), Some(found)) if found != Some(&first) => {
                    violate("an acknowledged append is not where it was said to be", &refs);
                    continue;
                }
                (Some(Outcome::Conflict(_) | Outcome::NotStored), Some(Some(_))) => {
                    violate("a refused append was stored", &refs);
                    continue;
                }
                (Some(Outcome::Conflict(actual)), _) => {
                    if meets(append.expect, actual)
                        || boundaries.as_ref().is_some_and(|it| !it.contains(&actual))
                    {
                        violate("a conflict names a version that cannot have caused it", &refs);
                    }
                    placed.push(((actual, true), append));
                    continue;
                }
                (Some(Outcome::Appended(first)), _) | (None, Some(Some(&first))) => first,
                _ => continue,
            };
            if !meets(append.expect, first.saturating_sub(1)) {
                violate("an append was stored against its expectation", &refs);
            }
            placed.push(((first.saturating_sub(1) + append.events.len() as u64, false), append));
        }

        // In the order of places, nothing may end before an earlier one began.
        placed.sort_by_key(|(place, _)| *place);
        let mut last_begun = None::<&Append>;
        for same in placed.chunk_by(|a, b| a.0 == b.0) {
            if let [((_, false), a), (_, b), ..] = same {
                violate("two appends have the same version", &[Some(a.called), Some(b.called)]);
            }
            for (_, append) in same {
                let ended = append.returned.map(|(when, _)| when);
                if let Some(earlier) = last_begun.filter(|it| ended.is_some_and(|end| end.at < it.called.at))
                {
                    let refs =
                        [Some(append.called), ended, Some(earlier.called), earlier.returned.map(|it| it.0)];
                    violate("an aggregate's appends are not linearizable", &refs);
                }
            }
            last_begun =
                same.iter().map(|(_, append)| *append).chain(last_begun).max_by_key(|it| it.called.at);
        }
    }
    finding
}

/// The first version of each append in `history`, by its first event. None if it holds anything else.
fn split(history: &[u64], appends: &BTreeMap<u64, Append<'_>>, aggregate: u32) -> Option<HashMap<u64, u64>> {
    let (mut firsts, mut rest) = (HashMap::new(), history);
    while let Some(first) = rest.first() {
        let append = appends.get(first).filter(|append| append.aggregate == aggregate)?;
        firsts.insert(*first, (history.len() - rest.len()) as u64 + 1).is_none().then_some(())?;
        rest = rest.strip_prefix(append.events)?;
    }
    Some(firsts)
}

pub(super) fn projections(events: &[Event], _: &Index) -> Finding {
    let all = gather(events);
    let projected = stored(events).filter(|(_, it)| matches!(it, StoreOp::Projected { .. })).count();
    let mut finding = all.finding(format!("{projected} events projected, over {} reshards", all.reshards));
    let (mut reached, mut drained) = (HashMap::<_, (u64, Option<EventRef>)>::new(), Vec::new());
    for (when, what) in stored(events) {
        match what {
            StoreOp::Projected { projection, aggregate, version, event } => {
                let summary = || format!("version {version} of aggregate {aggregate} in {projection}");
                let last = reached.entry((projection, *aggregate)).or_default();
                if *version > last.0 + 1 {
                    let refs = [last.1, Some(when)];
                    finding.violate("a version comes before the one ahead of it", summary(), refs);
                }
                *last = (*version, Some(when)).max(*last);
                if let Some((read, history)) = all.finals.get(aggregate)
                    && history.get((*version as usize).wrapping_sub(1)) != Some(event)
                {
                    let refs = [Some(when), Some(*read)];
                    finding.violate("a projected event is not the stored one", summary(), refs);
                }
            }
            StoreOp::Drained { projection } => drained.push((when, projection)),
            _ => {}
        }
    }
    for (when, projection) in &drained {
        for (aggregate, (read, history)) in &all.finals {
            let (version, last) = reached.get(&(projection, *aggregate)).copied().unwrap_or_default();
            if version < history.len() as u64 {
                let summary = format!("{projection} ends at version {version} of aggregate {aggregate}");
                let refs = [last, Some(*when), Some(*read)];
                finding.violate("a drained projection lacks events", summary, refs);
            }
        }
    }
    if all.is_exercised && drained.is_empty() && !all.was_flushed {
        finding.doubt.get_or_insert("no projection was drained".into());
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, Builder};
    use super::super::finding::{Checker, Status};
    use super::*;
    use crate::history::LossScope;

    fn call(expect: Expect, events: &[u64]) -> StoreOp {
        StoreOp::Append { aggregate: 0, expect, events: events.into() }
    }

    fn appended(event: u64, first: u64) -> StoreOp {
        StoreOp::Outcome { event, outcome: Outcome::Appended(first) }
    }

    fn conflict(event: u64, actual: u64) -> StoreOp {
        StoreOp::Outcome { event, outcome: Outcome::Conflict(actual) }
    }

    fn holds(events: &[u64]) -> StoreOp {
        StoreOp::Final { aggregate: 0, events: events.into() }
    }

    fn projected(version: u64, event: u64) -> StoreOp {
        StoreOp::Projected { projection: "p".into(), aggregate: 0, version, event }
    }

    fn judge(mut builder: Builder, checker: Checker, history: &[StoreOp]) -> Finding {
        builder.harness(Kind::Store(StoreOp::Category));
        history.iter().for_each(|what| _ = builder.by(A, Kind::Store(what.clone())));
        let events = builder.history().events;
        checker(&events, &Index::of(&events))
    }

    #[track_caller]
    fn assert_finds(checker: Checker, history: &[StoreOp], kind: &str) {
        let finding = judge(Builder::new(), checker, history);
        assert!(finding.violations.keys().any(|found| found.contains(kind)), "{finding:?}");
    }

    #[test]
    fn overlapping_appends_and_unknown_outcomes_may_go_either_way_but_little_work_proves_nothing() {
        let history = [
            call(Expect::Any, &[1, 2]),
            call(Expect::Exact(0), &[3]),
            call(Expect::Exists, &[4]),
            call(Expect::Any, &[5]),
            appended(1, 2),
            appended(3, 1),
            call(Expect::Exact(3), &[6]),
            conflict(6, 4),
            holds(&[3, 1, 2, 4]),
        ];
        assert_eq!(judge(Builder::new(), appends, &history).status(), Status::Inconclusive);
    }

    #[test]
    fn each_way_in_which_appends_are_not_linearizable_is_found() {
        let (one, two) = (|| call(Expect::Any, &[1]), || call(Expect::Any, &[2]));
        let exact = |version| call(Expect::Exact(version), &[2]);
        for (history, kind) in [
            (vec![one(), appended(1, 1), holds(&[])], "not where"),
            (vec![one(), holds(&[1, 1])], "whole appends"),
            (vec![call(Expect::Any, &[1, 2]), holds(&[1])], "whole appends"),
            (vec![one(), holds(&[9])], "whole appends"),
            (vec![exact(1), conflict(2, 0), holds(&[2])], "refused append"),
            (vec![one(), exact(0), holds(&[1, 2])], "against its expectation"),
            (vec![exact(0), conflict(2, 0), holds(&[])], "cannot have caused"),
            (
                vec![call(Expect::Any, &[7, 8]), exact(0), conflict(2, 1), holds(&[7, 8])],
                "cannot have caused",
            ),
            (vec![one(), appended(1, 2), two(), appended(2, 1), holds(&[2, 1])], "not linearizable"),
            (vec![one(), appended(1, 1), exact(1), conflict(2, 0), holds(&[1])], "not linearizable"),
            (vec![exact(0), conflict(2, 1), one(), holds(&[1])], "not linearizable"),
            (vec![one(), two(), appended(1, 1), appended(2, 1)], "same version"),
        ] {
            assert_finds(appends, &history, kind);
        }
    }

    #[test]
    fn only_a_flush_excuses_a_halt() {
        let halt = [StoreOp::Halted { cause: String::new() }];
        for erases in [false, true] {
            let mut builder = Builder::new();
            builder.lose_data(LossScope { erases, ..LossScope::default() });
            assert_eq!(judge(builder, appends, &halt).violations.is_empty(), erases);
        }
    }

    #[test]
    fn a_projection_may_repeat_but_not_skip_invent_or_stop_short() {
        let drained = || StoreOp::Drained { projection: "p".into() };
        let repeats = [
            projected(1, 7),
            projected(2, 8),
            projected(1, 7),
            projected(3, 9),
            drained(),
            holds(&[7, 8, 9]),
        ];
        assert!(judge(Builder::new(), projections, &repeats).violations.is_empty());
        assert_finds(projections, &[projected(2, 8), projected(1, 7)], "comes before");
        assert_finds(projections, &[projected(1, 8), holds(&[7])], "not the stored one");
        assert_finds(projections, &[projected(1, 7), drained(), holds(&[7, 8])], "lacks events");
    }
}
