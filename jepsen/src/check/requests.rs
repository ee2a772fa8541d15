//! **requests**: a request for one responder is run by at most one, a reply belongs to its request, and no work starts
//! where the caller was told that none would. Once faults stop, every peer answers and is answered again.
//!
//! A request that meets a loss of data or a switchover may be handled twice, so of that only its replies and its deadline
//! are judged.

use std::collections::{BTreeMap, HashSet};

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Answer, Asking, Event, Heard, Kind, ProcessId, RequestOp, Role, Tag, Time};
use crate::limits::{CLOCK_SLACK, FLOW_TICKS, MIN_ANSWERED};

const INVENTED: &str = "a request was run that nobody sent";
const TWO_RAN: &str = "two responders ran a request for one";
const AGAIN: &str = "a responder ran a request twice";
const FOREIGN: &str = "a reply is not one that was given to this request";
const COUNTED_TWICE: &str = "a reply was gathered twice";
const LEFT_OUT: &str = "a call that heard from every responder lacks a reply";
const STARTED: &str = "a request was run that was said not to be";
const LATE: &str = "a request was started after its timeout";
const CUT_OFF: &str = "a peer's requests or replies did not come back after the faults";

struct Run {
    when: EventRef,
    by: ProcessId,
    succeeds: bool,
    since: Time,
}

#[derive(Default)]
struct Call<'a> {
    asked: Option<(EventRef, Asking)>,
    runs: Vec<Run>,
    returned: Option<(EventRef, &'a Heard)>,
}

type Calls<'a> = BTreeMap<Tag, Call<'a>>;

fn calls_in(events: &[Event]) -> Calls<'_> {
    let mut calls = Calls::new();
    for (when, event) in with_refs(events) {
        let Kind::Request(op) = &event.kind else { continue };
        let (RequestOp::Ask { call, .. } | RequestOp::Run { call, .. } | RequestOp::Return { call, .. }) = op;
        let call = calls.entry(*call).or_default();
        match *op {
            RequestOp::Ask { how, .. } => call.asked = Some((when, how)),
            RequestOp::Run { succeeds, since, .. } => {
                call.runs.push(Run { when, by: event.by, succeeds, since })
            }
            RequestOp::Return { ref heard, .. } => call.returned = Some((when, heard)),
        }
    }
    calls
}

impl Call<'_> {
    /// Each reply that the caller got, with whether it is a success.
    fn replies(&self) -> Vec<(Answer, bool)> {
        let Some((_, Heard::Replies { answers, failures, .. })) = self.returned else { return Vec::new() };
        answers.iter().map(|it| (*it, true)).chain(failures.iter().map(|it| (*it, false))).collect()
    }

    fn events(&self) -> impl Iterator<Item = Option<EventRef>> {
        let runs = self.runs.iter().map(|run| Some(run.when));
        runs.chain([self.asked.map(|it| it.0), self.returned.map(|it| it.0)])
    }

    /// The kinds of violation in it.
    fn flaws(&self, id: Tag, index: &Index) -> Vec<&'static str> {
        let Some((asked, how)) = self.asked else { return vec![INVENTED] };
        let (runs, replies, heard) = (&self.runs, self.replies(), self.returned.map(|(_, heard)| heard));
        let was_given = |&(Answer(call, by), succeeds): &(Answer, bool)| {
            call == id && runs.iter().any(|run| (run.by, run.succeeds) == (by, succeeds))
        };
        let is_late = |run: &Run| matches!(self.returned, Some((when, Heard::Timeout)) if run.since > when.at + CLOCK_SLACK.as_micros() as Time);
        let mut flaws = vec![
            (FOREIGN, !replies.iter().all(was_given) || matches!(heard, Some(Heard::Garbled(_)))),
            (LATE, runs.iter().any(is_late)),
        ];

        let ended = self.events().flatten().max().unwrap_or(asked);
        if !index.meets_incident(asked.at, ended.at) {
            let responders = HashSet::<_>::from_iter(runs.iter().map(|run| run.by));
            let repliers = HashSet::<_>::from_iter(replies.iter().map(|(Answer(_, by), _)| *by));
            let is_left_out = match (how, heard) {
                (Asking::Gather, Some(Heard::Replies { silent: 0, .. })) => !responders.is_subset(&repliers),
                (Asking::First, Some(Heard::Replies { answers, .. })) => {
                    answers.is_empty() && runs.iter().any(|run| run.succeeds)
                }
                _ => false,
            };
            flaws.extend([
                (TWO_RAN, how == Asking::One && responders.len() > 1),
                (AGAIN, responders.len() < runs.len()),
                (COUNTED_TWICE, repliers.len() < replies.len()),
                (LEFT_OUT, is_left_out),
                (STARTED, matches!(heard, Some(Heard::NotStarted(_))) && !runs.is_empty()),
            ]);
        }
        flaws.into_iter().filter_map(|(kind, is_there)| is_there.then_some(kind)).collect()
    }
}

fn has_enough_answers(calls: &Calls<'_>) -> bool {
    [Asking::One, Asking::First, Asking::Gather].into_iter().all(|wanted| {
        let asked = calls.values().filter(|call| call.asked.is_some_and(|(_, how)| how == wanted));
        asked.filter(|call| !call.replies().is_empty()).count() >= MIN_ANSWERED
    })
}

/// The peers that have not both got and given a reply since the heal that ended the faults, each with that heal.
fn cut_off(events: &[Event], index: &Index, calls: &Calls<'_>) -> Vec<(ProcessId, EventRef)> {
    let (mut peers, mut healed) = (Vec::new(), None);
    for (when, event) in with_refs(events) {
        match &event.kind {
            Kind::Started { process, role, .. } if matches!(**role, Role::Peer { .. }) => {
                peers.push(*process)
            }
            Kind::Injected { .. } => healed = None,
            Kind::Healed => healed = healed.or(Some(when)),
            _ => {}
        }
    }
    let Some(healed) = healed else { return Vec::new() };
    let (mut got, mut gave) = (HashSet::new(), HashSet::new());
    for (id, call) in calls.iter().filter(|(_, call)| call.asked.is_some_and(|(asked, _)| asked > healed)) {
        for (Answer(_, by), _) in call.replies() {
            got.insert(id.0);
            gave.insert(by);
        }
    }
    peers.retain(|peer| index.is_alive(*peer, healed.at) && !(got.contains(peer) && gave.contains(peer)));
    peers.into_iter().map(|peer| (peer, healed)).collect()
}

pub(crate) fn has_enough_work(events: &[Event], index: &Index) -> bool {
    let calls = calls_in(events);
    has_enough_answers(&calls) && cut_off(events, index, &calls).is_empty()
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let (mut finding, calls) = (Finding::default(), calls_in(events));
    if calls.is_empty() {
        return finding;
    }
    for (&id, call) in &calls {
        for kind in call.flaws(id, index) {
            finding.violate(kind, format!("request {id}"), call.events());
        }
    }
    finding.doubt = (!has_enough_answers(&calls))
        .then(|| format!("a run needs {MIN_ANSWERED} answered calls of each kind"));
    for (peer, healed) in cut_off(events, index, &calls) {
        let (who, end) = (index.process_name(peer), index.processes[&peer].stopped.unwrap_or(Time::MAX));
        if index.ticks_within(healed.at..end).len() >= FLOW_TICKS {
            finding.violate(CUT_OFF, format!("{who} got no reply, or gave none"), [Some(healed)]);
        } else {
            finding.doubt = Some(format!("the run ended before {who} had got and given a reply"));
        }
    }
    let answered = calls.values().filter(|call| !call.replies().is_empty()).count();
    let timeouts = calls.values().filter(|call| matches!(call.returned, Some((_, Heard::Timeout)))).count();
    finding.evidence =
        Some(format!("{} calls, of which {answered} answered and {timeouts} timed out", calls.len()));
    finding
}

#[cfg(test)]
mod tests {
    use super::super::builder::Builder;
    use super::*;
    use crate::history::Asking::{First, Gather, One};
    use crate::history::LossScope;

    const P: ProcessId = 4;
    const Q: ProcessId = 5;

    struct Peers(Builder, u64);

    impl Peers {
        fn idle() -> Self {
            let mut s = Builder::new();
            for process in [P, Q] {
                let role = Box::new(Role::Peer { peer_id: process });
                s.harness(Kind::Started { process, name: "peer".into(), role });
            }
            Self(s, 0)
        }

        fn busy() -> Self {
            let mut peers = Self::idle();
            for how in [One, First, Gather].repeat(MIN_ANSWERED) {
                peers.call(P, how, &[(Q, true)], &[(Q, true)]);
            }
            peers
        }

        fn ask(&mut self, by: ProcessId, how: Asking, runs: &[(ProcessId, bool)]) -> Tag {
            self.1 += 1;
            let call = Tag(by, self.1);
            let since = self.0.by(by, Kind::Request(RequestOp::Ask { call, how }));
            for &(by, succeeds) in runs {
                self.run(by, call, succeeds, since);
            }
            call
        }

        fn run(&mut self, by: ProcessId, call: Tag, succeeds: bool, since: Time) {
            self.0.by(by, Kind::Request(RequestOp::Run { call, succeeds, since }));
        }

        fn end(&mut self, call: Tag, heard: Heard) -> Time {
            self.0.by(call.0, Kind::Request(RequestOp::Return { call, heard }))
        }

        fn call(
            &mut self,
            by: ProcessId,
            how: Asking,
            runs: &[(ProcessId, bool)],
            heard: &[(ProcessId, bool)],
        ) {
            let call = self.ask(by, how, runs);
            self.end(call, replies(call, heard, 0));
        }
    }

    fn replies(call: Tag, heard: &[(ProcessId, bool)], silent: usize) -> Heard {
        let of = |kind| heard.iter().filter(|it| it.1 == kind).map(|it| Answer(call, it.0)).collect();
        Heard::Replies { answers: of(true), failures: of(false), silent }
    }

    fn after(steps: impl FnOnce(&mut Peers)) -> String {
        let mut peers = Peers::busy();
        steps(&mut peers);
        peers.0.verdict(check)
    }

    type Flaw = (fn(&mut Peers), &'static str);

    const FLAWS: [Flaw; 12] = [
        (|p| p.run(Q, Tag(P, 999), true, 0), INVENTED),
        (|p| _ = p.ask(P, One, &[(P, true), (Q, true)]), TWO_RAN),
        (|p| _ = p.ask(P, Gather, &[(Q, true), (Q, true)]), AGAIN),
        (|p| p.call(P, One, &[(P, true)], &[(Q, true)]), FOREIGN),
        (|p| p.call(P, One, &[(Q, false)], &[(Q, true)]), FOREIGN),
        (
            |p| {
                let call = p.ask(P, One, &[(Q, true)]);
                p.end(call, replies(Tag(P, 1), &[(Q, true)], 0));
            },
            FOREIGN,
        ),
        (
            |p| {
                let call = p.ask(P, One, &[(Q, true)]);
                p.end(call, Heard::Garbled("it was dropped".into()));
            },
            FOREIGN,
        ),
        (|p| p.call(P, Gather, &[(Q, true)], &[(Q, true), (Q, true)]), COUNTED_TWICE),
        (|p| p.call(P, Gather, &[(P, false), (Q, true)], &[(Q, true)]), LEFT_OUT),
        (|p| p.call(P, First, &[(P, false), (Q, true)], &[(P, false)]), LEFT_OUT),
        (
            |p| {
                let call = p.ask(P, One, &[(Q, true)]);
                p.end(call, Heard::NotStarted("nobody responds".into()));
            },
            STARTED,
        ),
        (
            |p| {
                let call = p.ask(P, One, &[]);
                p.end(call, Heard::Timeout);
                p.0.ticks(1);
                let since = p.0.harness(Kind::Tick);
                p.run(Q, call, true, since);
            },
            LATE,
        ),
    ];

    #[test]
    fn each_flaw_is_a_violation_and_a_loss_excuses_only_repeats_that_it_meets() {
        for (flaw, kind) in FLAWS {
            assert_eq!(after(flaw), kind);
            let lose = |p: &mut Peers| {
                let since = p.0.harness(Kind::Tick);
                p.0.lose_data(LossScope { since, ..LossScope::default() });
            };
            let during = after(|p| {
                lose(p);
                flaw(p);
            });
            assert_eq!(during, if [INVENTED, FOREIGN, LATE].contains(&kind) { kind } else { "held" });
            let later = after(|p| {
                lose(p);
                p.0.harness(Kind::Repaired);
                flaw(p);
            });
            assert_eq!(later, kind);
        }
    }

    #[test]
    fn silence_failures_and_a_handler_that_was_frozen_at_its_start_are_free() {
        let verdict = after(|p| {
            p.call(P, First, &[(P, false), (Q, false)], &[(Q, false)]);
            p.call(P, First, &[(P, true), (Q, true)], &[(Q, true)]);
            let call = p.ask(P, Gather, &[(P, true), (Q, true)]);
            p.end(call, replies(call, &[(P, true)], 1));
            let call = p.ask(P, One, &[]);
            let timed_out = p.end(call, Heard::Timeout);
            p.0.stall();
            p.run(Q, call, true, timed_out - 1);
        });
        assert_eq!(verdict, "held");
    }

    #[test]
    fn after_the_last_fault_each_peer_must_get_and_give_a_reply() {
        for (caller, responder, ticks, verdict) in [
            (Q, P, FLOW_TICKS, "held"),
            (Q, Q, FLOW_TICKS, CUT_OFF),
            (P, P, FLOW_TICKS, CUT_OFF),
            (P, P, 1, "inconclusive"),
        ] {
            let found = after(|p| {
                p.0.harness(Kind::Healed);
                p.call(P, One, &[(Q, true)], &[(Q, true)]);
                p.call(caller, One, &[(responder, true)], &[(responder, true)]);
                p.0.ticks(ticks);
            });
            assert_eq!(found, verdict);
        }
    }

    #[test]
    fn too_few_answers_prove_nothing() {
        let mut peers = Peers::idle();
        assert_eq!(peers.0.verdict(check), "not exercised");
        peers.call(P, One, &[(Q, true)], &[(Q, true)]);
        assert_eq!(peers.0.verdict(check), "inconclusive");
    }
}
