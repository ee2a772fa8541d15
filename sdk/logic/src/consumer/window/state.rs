//! A window's records: how they enter it, how they are found, and how the prefix passes them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::shard::RecordId;
use rsc_protocol::{Entry, EntryId, GroupOrder, KeyHash, ShardIndex};

use super::record::{AckHandle, Buffered, FIRST_COPY, Prefix, Queue};

#[derive(Debug, Default)]
pub(in crate::consumer) struct Window {
    pub(super) shard: ShardIndex,
    order: GroupOrder,
    pub(super) parallelism: usize,
    pub(super) prefix: Prefix,
    pub(super) records: VecDeque<Buffered>,
    /// The prefix that there would be if every record were acknowledged.
    whole: Prefix,
    unacked: usize,
    pub(super) diverted: usize,
    bytes: usize,
    pub(super) copies: BTreeMap<u64, Buffered>,
    pub(super) copies_made: u64,
    pub(super) copy_bytes: usize,
    /// The copy that stands in for each record that was set aside while in progress.
    pub(super) replaced: BTreeMap<u64, u64>,
    pub(super) slice_tail: Option<u64>,
    key_tails: BTreeMap<KeyHash, u64>,
    pub(super) ready: BinaryHeap<Reverse<u64>>,
    /// No record is taken from `ready`.
    pub(super) is_blocked: bool,
    /// The runs that are ready: those that go on, and those that begin with a record which has failed.
    pub(super) runs: VecDeque<u64>,
    pub(super) failed_runs: VecDeque<u64>,
    /// The deliveries since the last from each of those.
    pub(super) since_run: u32,
    pub(super) since_failed_run: u32,
    pub(super) retries: BinaryHeap<Reverse<(Duration, u64)>>,
    pub(super) in_progress: usize,
    pub(super) restarts: u64,
    /// Handles from before a restart. Their keys are no longer known, so every record waits for them.
    pub(super) stale_handles: usize,
}

impl Window {
    pub(in crate::consumer) fn new(shard: ShardIndex, order: GroupOrder, parallelism: usize) -> Self {
        Self { shard, order, parallelism, since_run: u32::MAX, since_failed_run: u32::MAX, ..Self::default() }
    }

    /// Forgets every record, and goes on after `id`. No index is ever used twice.
    pub(in crate::consumer) fn restart(&mut self, id: EntryId) {
        let prefix = Prefix { id, end: self.whole.end, ..Prefix::default() };
        *self = Self {
            prefix,
            whole: prefix,
            copies_made: self.copies_made,
            restarts: self.restarts + 1,
            stale_handles: self.stale_handles + self.in_progress,
            ..Self::new(self.shard, self.order, self.parallelism)
        };
    }

    pub(in crate::consumer) fn prefix(&self) -> Prefix {
        self.prefix
    }

    /// What the prefix will be once it has passed every record.
    pub(in crate::consumer) fn whole(&self) -> Prefix {
        self.whole
    }

    pub(in crate::consumer) fn len(&self) -> usize {
        self.records.len()
    }

    pub(in crate::consumer) fn unacked(&self) -> usize {
        self.unacked
    }

    pub(in crate::consumer) fn diverted(&self) -> usize {
        self.diverted
    }

    /// The unacknowledged records that are in a queue.
    pub(in crate::consumer) fn undiverted(&self) -> usize {
        self.unacked - self.diverted
    }

    /// The shard's records that it spans, other slices' too.
    pub(in crate::consumer) fn span(&self) -> u64 {
        self.whole.counted - self.prefix.counted
    }

    pub(in crate::consumer) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(in crate::consumer) fn parallelism(&self) -> usize {
        self.parallelism
    }

    pub(in crate::consumer) fn in_progress(&self) -> usize {
        self.in_progress + self.stale_handles
    }

    pub(in crate::consumer) fn has_stale_handles(&self) -> bool {
        self.stale_handles > 0
    }

    pub(in crate::consumer) fn is_idle(&self) -> bool {
        self.in_progress() == 0
    }

    pub(in crate::consumer) fn records(&self) -> &VecDeque<Buffered> {
        &self.records
    }

    pub(in crate::consumer) fn copies(&self) -> impl Iterator<Item = &Buffered> {
        self.copies.values()
    }

    pub(in crate::consumer) fn acked_ahead(&self) -> impl Iterator<Item = EntryId> {
        let acked = self.records.iter().filter(|it| it.entry.is_none() && it.queue != Queue::PassedOver);
        acked.map(|record| record.id)
    }

    pub(in crate::consumer) fn push(&mut self, entry: Entry, counts: bool) {
        let index = self.whole.end;
        let (queue, before) = match entry.record.key.as_deref() {
            _ if self.parallelism == 1 => (Queue::Slice, self.slice_tail.replace(index)),
            None if self.order == GroupOrder::Shard => (Queue::None, None),
            // Two keys with one hash share a queue, which costs a little parallelism and no order.
            key => {
                let key = KeyHash::of(key);
                (Queue::Key(key), self.key_tails.insert(key, index))
            }
        };
        match before {
            Some(before) => self.record(before).next_in_queue = Some(index),
            None => self.ready.push(Reverse(index)),
        }
        let record = Buffered { counted: counts.into(), ..Buffered::new(self.shard, Arc::new(entry), queue) };
        self.bytes += record.size as usize;
        self.unacked += 1;
        self.append(record);
    }

    /// Adds an id of this reader's that needs no handling.
    pub(in crate::consumer) fn push_acked(&mut self, id: EntryId, counts: bool) {
        self.append(Buffered { id, counted: counts.into(), ..Buffered::default() });
        self.advance();
    }

    /// Adds an id that is not this reader's. If it `may_merge`, it shares a place with those right before it.
    pub(in crate::consumer) fn pass_over(&mut self, id: EntryId, counts: bool, may_merge: bool) {
        let counted = u32::from(counts);
        match self.records.back_mut() {
            Some(last) if may_merge && last.queue == Queue::PassedOver && last.counted < u32::MAX => {
                (last.id, last.counted) = (id, last.counted + counted);
                (self.whole.id, self.whole.counted) = (id, self.whole.counted + u64::from(counted));
            }
            _ => self.append(Buffered { id, counted, queue: Queue::PassedOver, ..Buffered::default() }),
        }
        self.advance();
    }

    fn append(&mut self, record: Buffered) {
        self.whole = extended(self.whole, &record);
        self.records.push_back(record);
    }

    pub(in crate::consumer) fn record(&mut self, index: u64) -> &mut Buffered {
        match index {
            FIRST_COPY.. => self.copies.get_mut(&index).expect("a copy stays until it is settled"),
            _ => &mut self.records[(index - self.prefix.end) as usize],
        }
    }

    pub(in crate::consumer) fn at(&self, index: u64) -> Option<&Buffered> {
        match index {
            FIRST_COPY.. => self.copies.get(&index),
            _ => self.records.get(index.checked_sub(self.prefix.end)? as usize),
        }
    }

    /// The index of this record, unless it is acknowledged. A copy comes before the record that it stands in for.
    pub(in crate::consumer) fn find(&self, id: RecordId) -> Option<u64> {
        let copy = self.copies.iter().find(|(_, copy)| copy.record_id() == id);
        copy.map(|(index, _)| *index).or_else(|| self.find_in_shard(id.id).filter(|_| id.shard == self.shard))
    }

    /// The same without copies.
    pub(in crate::consumer) fn find_in_shard(&self, id: EntryId) -> Option<u64> {
        let at = self.records.binary_search_by_key(&id, |record| record.id).ok()?;
        self.records[at].entry.is_some().then_some(self.prefix.end + at as u64)
    }

    /// The indexes of a queue's records from `first` on.
    pub(super) fn queue_from(&self, first: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(first), |&index| self.at(index)?.next_in_queue)
    }

    /// The indexes of the handle's records. One from before a restart has none.
    pub(in crate::consumer) fn indexes(&self, handle: &AckHandle) -> impl Iterator<Item = u64> {
        self.queue_from(handle.first).take(if handle.restarts == self.restarts { handle.count } else { 0 })
    }

    pub(in crate::consumer) fn of(&self, handle: &AckHandle) -> impl Iterator<Item = &Buffered> {
        self.indexes(handle).filter_map(|index| self.at(index))
    }

    pub(in crate::consumer) fn first_of(&self, handle: &AckHandle) -> Option<&Buffered> {
        self.at(self.indexes(handle).next()?)
    }

    /// Makes `next` ready, now that the record before it has left `queue`.
    pub(super) fn continue_queue(&mut self, queue: Queue, next: Option<u64>) {
        match (queue, next) {
            (Queue::Run(_), Some(next)) => self.runs.push_back(next),
            (_, Some(next)) => self.ready.push(Reverse(next)),
            (Queue::Slice, None) => self.slice_tail = None,
            (Queue::Key(key), None) => _ = self.key_tails.remove(&key),
            _ => {}
        }
    }

    /// Acknowledges one record, and returns its place in its queue, which the caller must continue.
    pub(super) fn settle(&mut self, index: u64) -> (Queue, Option<u64>) {
        let record = self.record(index);
        let (place, size) = ((record.queue, record.next_in_queue), record.size as usize);
        record.entry = None;
        if index >= FIRST_COPY {
            self.copies.remove(&index);
            self.copy_bytes -= size;
        } else {
            (self.bytes, self.unacked) = (self.bytes - size, self.unacked - 1);
        }
        place
    }

    pub(super) fn advance(&mut self) {
        while let Some(record) = self.records.pop_front_if(|record| record.entry.is_none()) {
            self.prefix = extended(self.prefix, &record);
        }
    }
}

fn extended(prefix: Prefix, record: &Buffered) -> Prefix {
    let counted = u64::from(record.counted);
    let own = if record.queue == Queue::PassedOver { 0 } else { counted };
    Prefix { id: record.id, end: prefix.end + 1, counted: prefix.counted + counted, own: prefix.own + own }
}
