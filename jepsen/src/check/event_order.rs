//! A subscriber of the toolkit sees each event once, in the one order, or is told of the gap.

use std::collections::{BTreeMap, HashMap};

use super::finding::{Finding, with_refs};
use super::index::Index;
use super::model::EventRef;
use crate::history::{Event, Kind, Peer, ProcessId, Tag};
use crate::limits::MIN_EVENTS;

struct Publish {
    began: EventRef,
    confirmed: Option<EventRef>,
    refused: Option<EventRef>,
}

struct Subscriber {
    ready: EventRef,
    /// The last event, and the number that the next must have.
    next: Option<(EventRef, u64)>,
    /// After a reset, numbers recur, and a repeated batch is left out.
    was_reset: bool,
    last_gap: Option<EventRef>,
    /// The last event from each publisher.
    latest: HashMap<ProcessId, (EventRef, Tag)>,
}

pub(super) fn check(events: &[Event], index: &Index) -> Finding {
    let peers = || {
        with_refs(events).filter_map(|(when, event)| match &event.kind {
            Kind::Peer { dataset, did } => Some((when, event.by, *dataset, did)),
            _ => None,
        })
    };
    let mut publishes = BTreeMap::new();
    for (when, _, dataset, did) in peers() {
        let (Peer::Publish { event } | Peer::Published { event } | Peer::NotPublished { event }) = did else {
            continue;
        };
        let publish = publishes.entry((dataset, *event)).or_insert(Publish {
            began: when,
            confirmed: None,
            refused: None,
        });
        match did {
            Peer::Published { .. } => publish.confirmed = Some(when),
            Peer::NotPublished { .. } => publish.refused = Some(when),
            _ => {}
        }
    }

    let (mut finding, mut subscribers, mut numbers) = (Finding::default(), HashMap::new(), HashMap::new());
    let (mut seen, mut gaps) = (0, 0);
    for (when, by, dataset, did) in peers() {
        let new =
            Subscriber { ready: when, next: None, was_reset: false, last_gap: None, latest: HashMap::new() };
        let subscriber = subscribers.entry((dataset, by)).or_insert(new);
        let who = index.process_name(by);
        match *did {
            Peer::Lagged { events } => {
                (gaps, subscriber.last_gap) = (gaps + 1, Some(when));
                subscriber.next = subscriber.next.map(|(last, next)| (last, next + events));
            }
            Peer::Reset => {
                (gaps, subscriber.last_gap, subscriber.was_reset) = (gaps + 1, Some(when), true);
                if !index.incidents.iter().any(|incident| incident.began < when) {
                    let summary = format!("{who} was told of a loss that no fault made");
                    finding.violate("a reset with no loss", summary, [Some(when)]);
                }
            }
            Peer::Saw { event, sequence } => {
                seen += 1;
                let Some(publish) =
                    publishes.get(&(dataset, event)).filter(|publish| publish.refused.is_none())
                else {
                    let refused = publishes.get(&(dataset, event)).and_then(|publish| publish.refused);
                    let summary = format!("{who} saw event {event}");
                    finding.violate("an event that was not published", summary, [refused, Some(when)]);
                    continue;
                };
                if let Some((last, next)) = subscriber.next.replace((when, sequence + 1))
                    && next != sequence
                    && !subscriber.was_reset
                {
                    let summary = format!("{who} saw number {sequence} in place of {next}");
                    let refs = [Some(last), subscriber.last_gap, Some(when)];
                    finding.violate("a gap of the wrong size", summary, refs);
                }
                let (first, number) = *numbers.entry((dataset, event)).or_insert((when, sequence));
                if number != sequence && !was_under_way_in_a_loss(publish, index) {
                    let summary = format!("event {event} was number {number} and number {sequence}");
                    finding.violate("two orders", summary, [Some(first), Some(when)]);
                }

                let previous = subscriber.latest.insert(event.0, (when, event));
                let (since, after) = previous.unwrap_or((subscriber.ready, Tag(event.0, 0)));
                if after >= event {
                    let summary = format!("{who} saw event {event} after event {after}");
                    let refs = [Some(since), Some(when)];
                    finding.violate("an event again or out of order", summary, refs);
                } else if subscriber.last_gap.is_none_or(|gap| gap < since) {
                    let between = publishes.range((dataset, Tag(after.0, after.1 + 1))..(dataset, event));
                    for ((_, missed), publish) in
                        between.filter(|(_, it)| it.confirmed.is_some() && it.began > subscriber.ready)
                    {
                        let summary = format!("{who} missed event {missed}, and was not told");
                        let refs = [Some(since), publish.confirmed, Some(when)];
                        finding.violate("a silent gap", summary, refs);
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
            (published.min(seen) < MIN_EVENTS).then(|| format!("a run needs {MIN_EVENTS} events"));
    }
    finding
}

/// Such an event can be lost, and then published again in another place.
fn was_under_way_in_a_loss(publish: &Publish, index: &Index) -> bool {
    index.incidents.iter().any(|incident| {
        publish.confirmed.is_none_or(|confirmed| confirmed.at > incident.scope.since)
            && incident.repaired.is_none_or(|repaired| publish.began < repaired)
    })
}

#[cfg(test)]
mod tests {
    use super::super::builder::{A, B, Builder, PRODUCER};
    use super::*;
    use crate::history::LossScope;

    fn did(builder: &mut Builder, by: ProcessId, did: Peer) {
        builder.by(by, Kind::Peer { dataset: 0, did });
    }

    fn tag(number: u64) -> Tag {
        Tag(PRODUCER, number)
    }

    fn saw(number: u64, sequence: u64) -> Peer {
        Peer::Saw { event: tag(number), sequence }
    }

    /// `B` sees enough events in order. Then `A`, which subscribed before them, does these things.
    fn verdict(prepare: impl FnOnce(&mut Builder), steps: &[Peer]) -> String {
        let mut builder = Builder::new();
        did(&mut builder, A, Peer::Ready);
        for number in 1..=MIN_EVENTS as u64 {
            did(&mut builder, PRODUCER, Peer::Publish { event: tag(number) });
            did(&mut builder, PRODUCER, Peer::Published { event: tag(number) });
            did(&mut builder, B, saw(number, number));
        }
        prepare(&mut builder);
        steps.iter().for_each(|step| did(&mut builder, A, step.clone()));
        builder.verdict(check)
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
        let in_doubt = |builder: &mut Builder| did(builder, B, Peer::Publish { event: other });
        let refused = |builder: &mut Builder| {
            in_doubt(builder);
            did(builder, B, Peer::NotPublished { event: other });
        };
        assert_eq!(verdict(in_doubt, &[Peer::Saw { event: other, sequence: 99 }]), "held");
        assert_eq!(
            verdict(refused, &[Peer::Saw { event: other, sequence: 99 }]),
            "an event that was not published"
        );
    }

    #[test]
    fn a_reset_needs_a_loss_and_excuses_no_repeat() {
        let flush = |builder: &mut Builder| {
            builder.lose_data(LossScope { erases: true, ..LossScope::default() });
        };
        assert_eq!(verdict(|_| (), &[Peer::Reset]), "a reset with no loss");
        assert_eq!(verdict(flush, &[saw(1, 1), Peer::Reset, saw(5, 1)]), "held");
        assert_eq!(verdict(flush, &[saw(1, 1), Peer::Reset, saw(1, 1)]), "an event again or out of order");
    }

    #[test]
    fn few_events_prove_nothing() {
        let mut builder = Builder::new();
        assert_eq!(builder.verdict(check), "not exercised");
        did(&mut builder, A, Peer::Ready);
        assert_eq!(builder.verdict(check), "inconclusive");
    }
}
