//! The outputs of a stage's acknowledged records, until a request takes them to Redis.
//!
//! A request takes every acknowledgement in the window so far, so Redis never has a record's outputs without those of its key's
//! earlier records. Outputs of held records go only with the update that removes those.

use std::collections::BTreeMap;
use std::time::Duration;

use rsc_protocol::limits::OUTPUT_OVERHEAD;
use rsc_protocol::shard::Outputs;
use rsc_protocol::{EncodedRecord, EntryId, KeyHash, MinReplicas, Routable, StreamName};

use super::types::Output;
use crate::limits::{COMMIT_OUTPUT_BYTES, MOST_PENDING_OUTPUT_BYTES, PENDING_ACKS, PENDING_OUTPUT_BYTES};

/// What some acknowledged records have added.
#[derive(Debug, Default)]
struct Acknowledged {
    ids: Vec<EntryId>,
    /// Few streams, so they are searched in turn.
    records: Vec<(StreamName, Vec<EncodedRecord>)>,
    bytes: usize,
}

impl Acknowledged {
    fn of_stream(&mut self, stream: &StreamName) -> &mut Vec<EncodedRecord> {
        let at = self.records.iter().position(|(name, _)| name == stream).unwrap_or_else(|| {
            self.records.push((stream.clone(), Vec::new()));
            self.records.len() - 1
        });
        &mut self.records[at].1
    }
}

#[derive(Debug, Default)]
pub(super) struct PendingOutputs {
    window: Acknowledged,
    /// When the first output in `window` was added.
    since: Option<Duration>,
    held: BTreeMap<KeyHash, Acknowledged>,
    held_bytes: usize,
    pub(super) in_flight: Option<Outputs>,
    /// The last request updated held keys, so a commit has the next turn.
    pub(super) owes_commit: bool,
    /// A fetch has told whether the generation has ended.
    pub(super) has_fetched: bool,
}

impl PendingOutputs {
    /// `held` is the key of records that Redis holds.
    pub(super) fn add<'a>(
        &mut self,
        now: Duration,
        held: Option<KeyHash>,
        ids: impl Iterator<Item = EntryId>,
        outputs: impl Iterator<Item = Output<'a>>,
    ) {
        let acknowledged = match held {
            Some(key) => self.held.entry(key).or_default(),
            None => &mut self.window,
        };
        let before = acknowledged.bytes;
        acknowledged.ids.extend(ids);
        for (stream, record) in outputs {
            acknowledged.bytes += record.size() + OUTPUT_OVERHEAD;
            acknowledged.of_stream(stream).push(record);
        }
        match held {
            Some(_) => self.held_bytes += acknowledged.bytes - before,
            None => self.since = self.since.or((acknowledged.bytes > 0).then_some(now)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.since.is_none() && self.held.is_empty() && self.in_flight.is_none()
    }

    pub(super) fn is_full(&self) -> bool {
        self.window.bytes + self.held_bytes >= PENDING_OUTPUT_BYTES || self.window.ids.len() >= PENDING_ACKS
    }

    /// Handlers in progress go on adding outputs when it is full. This says that one request could not take more.
    pub(super) fn is_overfull(&self) -> bool {
        self.window.bytes + self.held_bytes >= MOST_PENDING_OUTPUT_BYTES
    }

    /// When to commit the window's outputs, if others may join them for `delay`.
    pub(super) fn due(&self, delay: Duration) -> Option<Duration> {
        let is_urgent = self.window.bytes >= COMMIT_OUTPUT_BYTES || self.window.ids.len() >= PENDING_ACKS / 2;
        if is_urgent { Some(Duration::ZERO) } else { self.since.map(|since| since + delay) }
    }

    /// Takes what goes with a request that moves the position `through` an id, and removes the handled records of `keys`.
    pub(super) fn send(
        &mut self,
        (claim, token, min_replicas): (u64, u64, MinReplicas),
        through: EntryId,
        keys: impl Iterator<Item = KeyHash>,
    ) -> Outputs {
        let mut sent = std::mem::take(&mut self.window);
        for mut held in keys.filter_map(|key| self.held.remove(&key)) {
            self.held_bytes -= held.bytes;
            sent.ids.append(&mut held.ids);
            held.records.iter_mut().for_each(|(stream, records)| sent.of_stream(stream).append(records));
        }
        sent.ids.retain(|&id| id > through);
        sent.ids.sort_unstable();
        let batches = sent.records.into_iter().map(|(stream, records)| (stream, records.into())).collect();
        self.since = None;
        self.in_flight.insert(Outputs { claim, acked: sent.ids, token, batches, min_replicas }).clone()
    }
}
