//! `held.lua`: the hash of one group's held keys.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rsc_protocol::limits::{HELD_RECORD_OVERHEAD, MAX_DELAY_MS, SHOWN_KEY_BYTES};
use rsc_protocol::shard::{HeldKey, HeldKeyDetail, HeldRecord, HeldTotals, Place, RetryState};
use rsc_protocol::{EntryId, Generation, KeyHash, Record, ShardIndex, truncate_text};

#[derive(Debug, Clone, Default)]
pub(crate) struct Queues {
    pub(crate) by_key: BTreeMap<KeyHash, Queue>,
    /// The records that were ever added.
    pub(crate) serial: u64,
    /// What each key has taken in the latest move.
    pub(crate) moved: BTreeMap<KeyHash, Taken>,
    records: u64,
    bytes: u64,
}

/// A generation, and for each source and number of a queue there, the number of the last record.
pub(crate) type Taken = (Generation, BTreeMap<(ShardIndex, u64), u64>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    /// Never empty.
    pub(crate) records: VecDeque<Slot>,
    pub(crate) through: EntryId,
    pub(crate) after: EntryId,
    pub(crate) first: FirstRecord,
    pub(crate) since_ms: u64,
    pub(crate) number: u64,
    /// The record that began it, for its key.
    origin: Record,
}

/// How a queue's first record has fared.
#[derive(Debug, Clone, Default)]
pub(crate) struct FirstRecord {
    retry: RetryState,
    pub(crate) due_ms: u64,
    pub(crate) is_urged: bool,
    error: String,
}

impl FirstRecord {
    pub(crate) fn new(now_ms: u64, retry: RetryState, error: &str) -> Self {
        let due_in = retry.due_in.as_millis().min(MAX_DELAY_MS.into()) as u64;
        let due_ms = if due_in == 0 { 0 } else { now_ms + due_in };
        Self { retry, due_ms, is_urged: false, error: truncate_text(error).into() }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub(crate) record: HeldRecord,
    pub(crate) number: u64,
    /// Whether it is in this shard's stream.
    pub(crate) is_own: bool,
}

impl Slot {
    pub(crate) fn bytes(&self) -> u64 {
        self.record.entry.record.size() as u64 + HELD_RECORD_OVERHEAD
    }
}

impl Queue {
    /// Places the undecided records at its end after `id`, and after the records before them.
    pub(crate) fn place(&mut self, generation: Generation, id: EntryId) {
        let last_placed = self.records.iter().rposition(|slot| slot.record.place != Place::Undecided);
        let floor = match last_placed.map(|at| &self.records[at].record) {
            Some(&HeldRecord { generation: its, place: Place::After { id, .. }, .. })
                if its == generation =>
            {
                id
            }
            _ => EntryId::ZERO,
        };
        let id = id.max(floor).max(self.through);
        for Slot { record, number, .. } in self.records.range_mut(last_placed.map_or(0, |at| at + 1)..) {
            (record.generation, record.place) = (generation, Place::After { id, number: *number });
        }
    }

    pub(crate) fn summary(&self, now_ms: u64, key: KeyHash) -> HeldKey {
        let due_in = Duration::from_millis(self.first.due_ms.saturating_sub(now_ms));
        HeldKey {
            key,
            first: self.records[0].record.id(),
            records: self.records.len() as u64,
            through: self.through,
            after: self.after,
            retry: RetryState { due_in, ..self.first.retry },
            is_urged: self.first.is_urged,
        }
    }

    pub(crate) fn detail(&self, now_ms: u64, key: KeyHash) -> HeldKeyDetail {
        HeldKeyDetail {
            held: self.summary(now_ms, key),
            preview: self.origin.key.as_ref().map(|key| key.slice(..key.len().min(SHOWN_KEY_BYTES))),
            bytes: self.records.iter().map(Slot::bytes).sum(),
            age: Duration::from_millis(now_ms.saturating_sub(self.since_ms)),
            error: self.first.error.clone(),
        }
    }
}

impl Queues {
    pub(crate) fn totals(&self) -> HeldTotals {
        let (keys, has_keyless) = (self.by_key.len() as u64, self.by_key.contains_key(&KeyHash::NO_KEY));
        HeldTotals { keys, records: self.records, bytes: self.bytes, has_keyless }
    }

    pub(crate) fn has_room(&self, key: KeyHash, (keys, bytes): (u64, u64)) -> bool {
        self.bytes < bytes && (self.by_key.contains_key(&key) || (self.by_key.len() as u64) < keys)
    }

    pub(crate) fn push(&mut self, now_ms: u64, key: KeyHash, record: HeldRecord, is_own: bool) -> &mut Queue {
        self.serial += 1;
        let slot = Slot { record, number: self.serial, is_own };
        (self.records, self.bytes) = (self.records + 1, self.bytes + slot.bytes());
        let queue = self.by_key.entry(key).or_insert_with(|| {
            let origin = Record { key: slot.record.entry.record.key.clone(), fields: Vec::new() };
            Queue { since_ms: now_ms, number: slot.number, origin, ..Queue::default() }
        });
        queue.records.push_back(slot);
        queue
    }

    /// Removes and returns those among a key's first `count` records that `is_removed` takes.
    pub(crate) fn remove(
        &mut self,
        key: KeyHash,
        count: usize,
        mut is_removed: impl FnMut(&Slot) -> bool,
    ) -> Vec<Slot> {
        let Some(queue) = self.by_key.get_mut(&key) else { return Vec::new() };
        let first = queue.records[0].number;
        let front = queue.records.drain(..count.min(queue.records.len()));
        let (removed, kept): (Vec<_>, Vec<_>) = front.partition(|slot| is_removed(slot));
        kept.into_iter().rev().for_each(|slot| queue.records.push_front(slot));
        match queue.records.front() {
            None => _ = self.by_key.remove(&key),
            Some(slot) if slot.number != first => queue.first = FirstRecord::default(),
            Some(_) => {}
        }
        self.records -= removed.len() as u64;
        self.bytes -= removed.iter().map(Slot::bytes).sum::<u64>();
        removed
    }

    /// Forgets what a key took in a move, if it is no longer held.
    pub(crate) fn forget_move(&mut self, key: KeyHash) {
        if !self.by_key.contains_key(&key) {
            self.moved.remove(&key);
        }
    }
}
