//! A subscriber of the toolkit sees each event once, in the one order, or is told of the gap.

use std::collections::{BTreeMap, HashMap};

use super::facts::{Facts, Mark};
use super::{Finding, marked};
use crate::bounds::LEAST_EVENTS;
use crate::history::{Event, Peer, ProcessId, Tag, What};

struct Publish {
    began: Mark,
    confirmed: Option<Mark>,
    refused: Option<Mark>,
}

struct Subscriber {
    ready: Mark,
    /// The last event, and the number that the next must have.
    next: Option<(Mark, u64)>,
    /// After a reset, numbers recur, and a repeated batch is left out.
    was_reset: bool,
    last_gap: Option<Mark>,
    /// The last event from each publisher.
    latest: HashMap<ProcessId, (Mark, Tag)>,
}

pub(super) fn check(events: &[Event], facts: &Facts) -> Finding {
    let peers = || {
        marked(events).filter_map(|(mark, event)| match &event.what {
            What::Peer { site, did } => Some((mark, event.by, *site, did)),
            _ => None,
        })
    };
    let mut publishes = BTreeMap::new();
    for (mark, _, site, did) in peers() {
        let (Peer::Publish { event } | Peer::Published { event } | Peer::NotPublished { event }) = did else {
            continue;
        };
        let publish = publishes.entry((site, *event)).or_insert(Publish {
            began: mark,
            confirmed: None,
            refused: None,
        });
        match did {
            Peer::Published { .. } => publish.confirmed = Some(mark),
            Peer::NotPublished { .. } => publish.refused = Some(mark),
            _ => {}
        }
    }

    let (mut finding, mut subscribers, mut numbers) = (Finding::default(), HashMap::new(), HashMap::new());
    let (mut seen, mut gaps) = (0, 0);
    for (mark, by, site, did) in peers() {
        let new =
            Subscriber { ready: mark, next: None, was_reset: false, last_gap: None, latest: HashMap::new() };
        let subscriber = subscribers.entry((site, by)).or_insert(new);
        let who = facts.process_name(by);
        match *did {
            Peer::Lagged { events } => {
                (gaps, subscriber.last_gap) = (gaps + 1, Some(mark));
                subscriber.next = subscriber.next.map(|(last, next)| (last, next + events));
            }
            Peer::Reset => {
                (gaps, subscriber.last_gap, subscriber.was_reset) = (gaps + 1, Some(mark), true);
                if !facts.incidents.iter().any(|incident| incident.began < mark) {
                    finding.violate(
                        "a reset with no loss",
                        format!("{who} was told of a loss that no fault made"),
                        [Some(mark)],
                    );
                }
            }
            Peer::Saw { event, sequence } => {
                seen += 1;
                let Some(publish) = publishes.get(&(site, event)).filter(|publish| publish.refused.is_none())
                else {
                    let refused = publishes.get(&(site, event)).and_then(|publish| publish.refused);
                    finding.violate(
                        "an event that was not published",
                        format!("{who} saw event {event}"),
                        [refused, Some(mark)],
                    );
                    continue;
                };
                if let Some((last, next)) = subscriber.next.replace((mark, sequence + 1))
                    && next != sequence
                    && !subscriber.was_reset
                {
                    let summary = format!("{who} saw number {sequence} in place of {next}");
                    finding.violate(
                        "a gap of the wrong size",
                        summary,
                        [Some(last), subscriber.last_gap, Some(mark)],
                    );
                }
                let (first, number) = *numbers.entry((site, event)).or_insert((mark, sequence));
                if number != sequence && !was_under_way_in_a_loss(publish, facts) {
                    let summary = format!("event {event} was number {number} and number {sequence}");
                    finding.violate("two orders", summary, [Some(first), Some(mark)]);
                }

                let previous = subscriber.latest.insert(event.0, (mark, event));
                let (since, after) = previous.unwrap_or((subscriber.ready, Tag(event.0, 0)));
                if after >= event {
                    let summary = format!("{who} saw event {event} after event {after}");
                    finding.violate("an event again or out of order", summary, [Some(since), Some(mark)]);
                } else if subscriber.last_gap.is_none_or(|gap| gap < since) {
                    let between = publishes.range((site, Tag(after.0, after.1 + 1))..(site, event));
                    for ((_, missed), publish) in
                        between.filter(|(_, it)| it.confirmed.is_some() && it.began > subscriber.ready)
                    {
                        let summary = format!("{who} missed event {missed}, and was not told");
                        finding.violate(
                            "a silent gap",
                            summary,
                            [Some(since), publish.confirmed, Some(mark)],
                        );
                    }
                }
            }
            _ => {}
        }
    }

    let published = publishes.values().filter(|publish| publish.confirmed.is_some()).count();
    if !subscribers.is_empty() {
        finding.evidence = Some(format!("{published} events, seen {seen} times, {gaps} reported gaps"));
        finding.doubt =
            (published.min(seen) < LEAST_EVENTS).then(|| format!("a run needs {LEAST_EVENTS} events"));
    }
    finding
}

/// Such an event can be lost, and then published again in another place.
fn was_under_way_in_a_loss(publish: &Publish, facts: &Facts) -> bool {
    facts.incidents.iter().any(|incident| {
        publish.confirmed.is_none_or(|confirmed| confirmed.at > incident.harm.since)
            && incident.repaired.is_none_or(|repaired| publish.began < repaired)
    })
}

#[cfg(test)]
mod tests {
    use super::super::script::{A, B, PRODUCER, Script};
    use super::*;
    use crate::history::Harm;

    fn did(script: &mut Script, by: ProcessId, did: Peer) {
        script.by(by, What::Peer { site: 0, did });
    }

    fn tag(number: u64) -> Tag {
        Tag(PRODUCER, number)
    }

    fn saw(number: u64, sequence: u64) -> Peer {
        Peer::Saw { event: tag(number), sequence }
    }

    /// `B` sees enough events in order. Then `A`, which subscribed before them, does these things.
    fn verdict(prepare: impl FnOnce(&mut Script), steps: &[Peer]) -> String {
        let mut script = Script::new();
        did(&mut script, A, Peer::Ready);
        for number in 1..=LEAST_EVENTS as u64 {
            did(&mut script, PRODUCER, Peer::Publish { event: tag(number) });
            did(&mut script, PRODUCER, Peer::Published { event: tag(number) });
            did(&mut script, B, saw(number, number));
        }
        prepare(&mut script);
        steps.iter().for_each(|step| did(&mut script, A, step.clone()));
        script.verdict(check)
    }

    #[test]
    fn events_in_order_or_with_their_gap_reported_hold() {
        assert_eq!(verdict(|_| (), &[saw(1, 1), saw(2, 2)]), "held");
        assert_eq!(verdict(|_| (), &[saw(1, 1), Peer::Lagged { events: 2 }, saw(4, 4)]), "held");
    }

    #[test]
    fn a_gap_must_be_reported_and_have_its_size() {
        assert_eq!(verdict(|_| (), &[saw(2, 2)]), "a silent gap");
        assert_eq!(verdict(|_| (), &[saw(1, 1), saw(3, 3)]), "a gap of the wrong size; a silent gap");
        assert_eq!(
            verdict(|_| (), &[saw(1, 1), Peer::Lagged { events: 1 }, saw(4, 4)]),
            "a gap of the wrong size"
        );
        assert_eq!(
            verdict(|_| (), &[Peer::Lagged { events: 1 }, saw(2, 2), saw(4, 3)]),
            "a silent gap; two orders"
        );
    }

    #[test]
    fn an_event_comes_once_and_only_if_it_may_have_been_published() {
        assert_eq!(verdict(|_| (), &[saw(1, 1), saw(1, 2)]), "an event again or out of order; two orders");
        assert_eq!(verdict(|_| (), &[saw(999, 1)]), "an event that was not published");
        let other = Tag(B, 1);
        let in_doubt = |script: &mut Script| did(script, B, Peer::Publish { event: other });
        let refused = |script: &mut Script| {
            in_doubt(script);
            did(script, B, Peer::NotPublished { event: other });
        };
        assert_eq!(verdict(in_doubt, &[Peer::Saw { event: other, sequence: 99 }]), "held");
        assert_eq!(
            verdict(refused, &[Peer::Saw { event: other, sequence: 99 }]),
            "an event that was not published"
        );
    }

    #[test]
    fn a_reset_needs_a_loss_and_excuses_no_repeat() {
        let flush = |script: &mut Script| {
            script.harness(What::Destroying(Box::new(Harm { erases: true, ..Harm::default() })));
        };
        assert_eq!(verdict(|_| (), &[Peer::Reset]), "a reset with no loss");
        assert_eq!(verdict(flush, &[saw(1, 1), Peer::Reset, saw(5, 1)]), "held");
        assert_eq!(verdict(flush, &[saw(1, 1), Peer::Reset, saw(1, 1)]), "an event again or out of order");
    }

    #[test]
    fn few_events_prove_nothing() {
        let mut script = Script::new();
        assert_eq!(script.verdict(check), "not exercised");
        did(&mut script, A, Peer::Ready);
        assert_eq!(script.verdict(check), "inconclusive");
    }
}
