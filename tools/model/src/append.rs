//! `sequence.lua`, `append.lua`, `append_packed.lua` and `size_hint.lua`.

use rsc_protocol::limits::NOTIFIED_RECORDS;
use rsc_protocol::shard::{Append, Appended, Gate, Notification, Refusal, SizeHint};
use rsc_protocol::{Entry, Overflow, StreamFormat};

use crate::guard::{Guard, GuardState, LastBatch};
use crate::stream::Stream;
use crate::{Effects, Shard};

impl Shard {
    /// Decides one sequence of one producer, once. `now_ms` is Redis's clock.
    pub fn append(&mut self, now_ms: u64, append: &Append) -> Appended {
        let incarnation = append.shard.incarnation;
        let Some(guard) = self.guard.as_mut().filter(|guard| guard.incarnation >= incarnation) else {
            return Appended::NoGuard;
        };
        if guard.incarnation > incarnation || guard.state == GuardState::Deleted {
            return Appended::Gone;
        } else if guard.is_live() && self.stream.is_none() {
            return Appended::NoGuard;
        }
        let last = guard.producers.entry(append.producer).or_default();
        let has_forked = append.sequence == last.sequence + 1
            && append.previous.is_some_and(|id| Some(id) != last.first());
        last.has_gap |= append.sequence > last.sequence + 1 || has_forked;
        if last.has_gap {
            return Appended::Gap;
        } else if let Some(decision) = last.decision.filter(|_| append.sequence == last.sequence) {
            return decision;
        } else if append.sequence < last.sequence {
            return Appended::Late;
        }
        let decision = match self.stream.as_mut().filter(|_| guard.is_live()) {
            _ if append.records.is_empty() => Appended::Refused(Refusal::Voided),
            None => Appended::Refused(Refusal::StaleGeneration),
            Some(stream) => decide(guard, stream, &mut self.effects, now_ms, append),
        };
        guard.producers.insert(
            append.producer,
            LastBatch { sequence: append.sequence, decision: Some(decision), has_gap: false },
        );
        decision
    }
}

fn decide(
    guard: &mut Guard,
    stream: &mut Stream,
    effects: &mut Effects,
    now_ms: u64,
    append: &Append,
) -> Appended {
    let sealed = guard.state == GuardState::Live(Gate::Sealed);
    let opens = sealed && append.generation == guard.generation.next();
    if append.generation < guard.generation {
        return Appended::Refused(Refusal::StaleGeneration);
    } else if append.generation == guard.generation && sealed {
        return Appended::Refused(Refusal::Sealed);
    } else if !opens
        && (append.generation > guard.generation || guard.state == GuardState::Live(Gate::Closed))
    {
        return Appended::Refused(Refusal::NotOpen);
    }
    if opens {
        (guard.generation, guard.state, effects.notified) =
            (append.generation, GuardState::Live(Gate::Open), true);
    }
    let limit = guard.max_len;
    if guard.overflow == Overflow::PushBack && stream.length() >= limit && stream.unread() >= limit {
        return Appended::Refused(Refusal::Full);
    }
    let at = effects.added.len();
    effects.added.extend(append.records.iter().map(|record| stream.add(now_ms, record.clone())));
    let first = effects.added[at].id;
    if append.records.len() > 1
        && append.format == StreamFormat::Packed
        && guard.format == StreamFormat::Packed
    {
        stream.pack(append.records.len());
    }
    let unbroken = guard
        .size_hint
        .filter(|size_hint| stream.after(size_hint.last).next().is_none_or(|entry| entry.id >= first));
    let from = unbroken.map_or(first, |size_hint| size_hint.first);
    guard.size_hint =
        Some(SizeHint { first: from, last: stream.last, entry_bytes: SizeHint::LEAST_ENTRY_BYTES });
    if guard.overflow == Overflow::DropOldest && stream.length() > limit && stream.unread() > limit {
        effects.dropped.extend(stream.remove_oldest(|_, left| left >= limit));
    }
    let is_sent = !opens && guard.overflow == Overflow::PushBack && append.records.len() <= NOTIFIED_RECORDS;
    effects.notification = unbroken.filter(|_| is_sent).map(|size_hint| Notification {
        incarnation: guard.incarnation,
        generation: append.generation,
        previous: size_hint.last,
        entries: effects.added[at..].iter().map(|entry| Entry::clone(entry)).collect(),
    });
    effects.notified = true;
    Appended::Stored { first }
}
