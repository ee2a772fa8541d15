//! `relay.lua`.

use rsc_protocol::EncodedRecord;
use rsc_protocol::shard::{Mark, Refusal, Relay, RelayOutcome, RelayPart, Relayed, SourceId};

use crate::Shard;
use crate::append::{check_gate, store};
use crate::guard::{Guard, GuardState};

impl Shard {
    /// Stores records if they follow their sources' marks. `now_ms` is Redis's clock.
    pub fn relay(&mut self, now_ms: u64, relay: &Relay) -> Relayed {
        let without_marks = |outcome| Relayed { outcome, marks: vec![Mark::default(); relay.parts.len()] };
        let incarnation = relay.shard.incarnation;
        let Some(guard) = self.guard.as_mut().filter(|guard| guard.incarnation >= incarnation) else {
            return without_marks(RelayOutcome::NoGuard);
        };
        if guard.incarnation > incarnation || guard.state == GuardState::Deleted {
            return without_marks(RelayOutcome::Gone);
        }
        let is_fenced = relay.parts.iter().any(|part| mark_of(guard, relay, part).1 > relay.holder);
        let follows =
            |part: &RelayPart| (part.after..part.first).contains(&mark_of(guard, relay, part).0.number);
        let follows = !relay.records.is_empty() && relay.parts.iter().all(follows);
        let outcome = match (self.stream.as_mut(), check_gate(guard, relay.generation)) {
            (None, _) if guard.is_live() => RelayOutcome::NoGuard,
            _ if is_fenced => RelayOutcome::Fenced,
            (_, Err(refusal)) => RelayOutcome::Refused(refusal),
            (None, _) => RelayOutcome::Refused(Refusal::StaleGeneration),
            _ if !follows => RelayOutcome::Open,
            (Some(stream), Ok(())) => {
                let records = relay.records.iter().map(EncodedRecord::decode);
                store(guard, stream, &mut self.effects, now_ms, (relay.generation, relay.format), records)
                    .map_or_else(RelayOutcome::Refused, |_| RelayOutcome::Stored)
            }
        };
        let is_stored = outcome == RelayOutcome::Stored;
        let marks = relay.parts.iter().map(|part| {
            let mark = if is_stored { part.through } else { mark_of(guard, relay, part).0 };
            match part.source {
                SourceId::Bucket(bucket) if is_stored => _ = guard.bucket_marks.insert(bucket, mark),
                SourceId::Routed(source) if is_stored || !is_fenced && relay.holder > 0 => {
                    guard.marks.insert((relay.generation, source), (mark, relay.holder));
                }
                _ => {}
            }
            mark
        });
        Relayed { outcome, marks: marks.collect() }
    }
}

/// With the highest holder that it has seen.
fn mark_of(guard: &Guard, relay: &Relay, part: &RelayPart) -> (Mark, u64) {
    let mark = match part.source {
        SourceId::Bucket(bucket) => guard.bucket_marks.get(&bucket).map(|&mark| (mark, 0)),
        SourceId::Routed(source) => guard.marks.get(&(relay.generation, source)).copied(),
    };
    mark.unwrap_or_default()
}
