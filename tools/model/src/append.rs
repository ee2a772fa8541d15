//! `sequence.lua`, `admission.lua`, `append.lua`, `append_packed.lua` and `size_hint.lua`.

use rsc_protocol::limits::NOTIFIED_RECORDS;
use rsc_protocol::shard::{Append, Appended, Gate, Notification, Refusal, SizeHint};
use rsc_protocol::{Entry, EntryId, Generation, Overflow, Record, StreamFormat};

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
            Some(stream) => {
                let (routing, records) = ((append.generation, append.format), append.records.iter().cloned());
                check_gate(guard, append.generation)
                    .and_then(|()| store(guard, stream, &mut self.effects, now_ms, routing, records))
                    .map_or_else(Appended::Refused, |first| Appended::Stored { first })
            }
        };
        guard.producers.insert(
            append.producer,
            LastBatch { sequence: append.sequence, decision: Some(decision), has_gap: false },
        );
        decision
    }
}

pub(crate) fn check_gate(guard: &Guard, generation: Generation) -> Result<(), Refusal> {
    let sealed = guard.state == GuardState::Live(Gate::Sealed);
    let opens = sealed && generation == guard.generation.next();
    if !guard.is_live() || generation < guard.generation {
        Err(Refusal::StaleGeneration)
    } else if generation == guard.generation && sealed {
        Err(Refusal::Sealed)
    } else if !opens && (generation > guard.generation || guard.state == GuardState::Live(Gate::Closed)) {
        Err(Refusal::NotOpen)
    } else {
        Ok(())
    }
}

/// Stores records that have passed the gate, if there is room. Returns the first one's id.
pub(crate) fn store(
    guard: &mut Guard,
    stream: &mut Stream,
    effects: &mut Effects,
    now_ms: u64,
    (generation, format): (Generation, StreamFormat),
    records: impl ExactSizeIterator<Item = Record>,
) -> Result<EntryId, Refusal> {
    let (opens, count) = (generation > guard.generation, records.len());
    if opens {
        (guard.generation, guard.state, effects.notified) = (generation, GuardState::Live(Gate::Open), true);
    }
    let limit = guard.max_len;
    if guard.overflow == Overflow::PushBack && stream.length() >= limit && stream.unread() >= limit {
        return Err(Refusal::Full);
    }
    let at = effects.added.len();
    effects.added.extend(records.map(|record| stream.add(now_ms, record)));
    let first = effects.added[at].id;
    if count > 1 && format == StreamFormat::Packed && guard.format == StreamFormat::Packed {
        stream.pack(count);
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
    let is_sent = !opens && guard.overflow == Overflow::PushBack && count <= NOTIFIED_RECORDS;
    effects.notification = unbroken.filter(|_| is_sent).map(|size_hint| Notification {
        incarnation: guard.incarnation,
        generation,
        previous: size_hint.last,
        entries: effects.added[at..].iter().map(|entry| Entry::clone(entry)).collect(),
    });
    effects.notified = true;
    Ok(first)
}
