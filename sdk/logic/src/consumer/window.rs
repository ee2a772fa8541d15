//! The records between a reader's acknowledged prefix and its cursor, and which of them may be delivered.
//!
//! Records that must stay in order form a key queue: one for each key, or one for the whole shard at a
//! parallelism of 1. Only a queue's oldest unacknowledged record is ever ready, in progress or waiting for a
//! retry. Among ready records the oldest goes first, which keeps the prefix moving.
//!
//! A record's *index* counts the records that this reader has read before it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::{Entry, EntryId};

use crate::limits::RECORD_OVERHEAD_BYTES;

/// Stands for the records of one delivery. It goes back to its reader exactly once, as a success or a
/// failure.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "its records stay in progress until it is given back"]
pub struct AckHandle {
    first: u64,
    last: u64,
    count: usize,
    attempt: u32,
}

impl AckHandle {
    /// How often its first record was delivered under this grant, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The index of its last record.
    pub fn index(&self) -> u64 {
        self.last
    }

    pub(super) fn is_single(&self) -> bool {
        self.count == 1
    }
}

/// How much is acknowledged without a gap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    /// Its last id.
    pub(super) id: EntryId,
    /// The index of the first record after it.
    pub(super) end: u64,
    /// Its entries that count toward Redis's `entries-read`.
    pub(super) counted: u64,
}

#[derive(Debug, Default)]
pub(super) struct Buffered {
    pub(super) id: EntryId,
    /// Gone once acknowledged.
    pub(super) entry: Option<Arc<Entry>>,
    buffered_size: usize,
    counts: bool,
    pub(super) attempts: u32,
    /// When it was first delivered.
    pub(super) since: Duration,
    /// The application has it.
    pub(super) in_progress: bool,
    pub(super) error: Option<Arc<str>>,
    key_queue: Option<u64>,
    next_in_queue: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    parallelism: usize,
    prefix: Prefix,
    records: VecDeque<Buffered>,
    bytes: usize,
    queue_tails: BTreeMap<u64, u64>,
    ready: BinaryHeap<Reverse<u64>>,
    retries: BinaryHeap<Reverse<(Duration, u64)>>,
    in_progress: usize,
    /// Handles from before a restart. Their keys are no longer known, so every record waits for them.
    stale_handles: usize,
}

/// The memory that `entry` takes while it is buffered.
pub(super) fn buffered_size(entry: &Entry) -> usize {
    entry.record.size() + RECORD_OVERHEAD_BYTES
}

impl Window {
    pub(super) fn new(parallelism: usize) -> Self {
        Self { parallelism, ..Self::default() }
    }

    /// Forgets every record, and goes on after `id`. No index is ever used twice.
    pub(super) fn restart(&mut self, id: EntryId) {
        let prefix = Prefix { id, end: self.prefix.end + self.records.len() as u64, counted: 0 };
        *self = Self {
            prefix,
            stale_handles: self.stale_handles + self.in_progress,
            ..Self::new(self.parallelism)
        };
    }

    pub(super) fn prefix(&self) -> Prefix {
        self.prefix
    }

    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_progress + self.stale_handles == 0
    }

    pub(super) fn acked_ahead(&self) -> impl Iterator<Item = EntryId> {
        self.records.iter().filter(|record| record.entry.is_none()).map(|record| record.id)
    }

    pub(super) fn push(&mut self, entry: Entry, counts: bool) {
        let index = self.prefix.end + self.records.len() as u64;
        let key_queue = self.key_queue_of(&entry);
        match key_queue.and_then(|key_queue| self.queue_tails.insert(key_queue, index)) {
            Some(before) => self.record(before).next_in_queue = Some(index),
            None => self.ready.push(Reverse(index)),
        }
        let (id, buffered_size) = (entry.id, buffered_size(&entry));
        self.bytes += buffered_size;
        let entry = Some(Arc::new(entry));
        self.records.push_back(Buffered {
            id,
            entry,
            buffered_size,
            counts,
            key_queue,
            ..Buffered::default()
        });
    }

    /// Adds an id that needs no handling.
    pub(super) fn push_acked(&mut self, id: EntryId, counts: bool) {
        self.records.push_back(Buffered { id, counts, ..Buffered::default() });
        self.advance();
    }

    /// Two keys with one hash share a queue, which costs a little parallelism and no order.
    fn key_queue_of(&self, entry: &Entry) -> Option<u64> {
        if self.parallelism == 1 {
            return Some(0);
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(entry.record.key.as_ref()?);
        Some(hasher.finish())
    }

    fn record(&mut self, index: u64) -> &mut Buffered {
        &mut self.records[(index - self.prefix.end) as usize]
    }

    pub(super) fn next_retry(&self) -> Option<Duration> {
        self.retries.peek().map(|Reverse((at, _))| *at)
    }

    /// A record that waits for a retry counts toward the parallelism, so a failing handler is not fed the
    /// whole window.
    pub(super) fn can_take(&self, now: Duration) -> bool {
        let has_capacity = self.in_progress + self.retries.len() < self.parallelism;
        self.stale_handles == 0
            && (self.next_retry().is_some_and(|at| at <= now) || has_capacity && !self.ready.is_empty())
    }

    /// Delivers up to `most` records of one key queue, each with its attempt. Call it only if
    /// [`Self::can_take`].
    pub(super) fn take(
        &mut self,
        now: Duration,
        most: usize,
        mut deliver: impl FnMut(&Arc<Entry>, u32),
    ) -> Option<AckHandle> {
        let first = match self.next_retry() {
            Some(at) if at <= now => self.retries.pop()?.0.1,
            _ => self.ready.pop()?.0,
        };
        let attempt = self.record(first).attempts.saturating_add(1);
        let mut handle = AckHandle { first, last: first, count: 0, attempt };
        loop {
            let record = self.record(handle.last);
            if record.attempts == 0 {
                record.since = now;
            }
            (record.attempts, record.in_progress) = (record.attempts.saturating_add(1), true);
            deliver(
                record.entry.as_ref().expect("a key queue holds only unacknowledged records"),
                record.attempts,
            );
            handle.count += 1;
            match record.next_in_queue {
                Some(next) if handle.count < most => handle.last = next,
                _ => break,
            }
        }
        self.in_progress += 1;
        Some(handle)
    }

    pub(super) fn parallelism(&self) -> usize {
        self.parallelism
    }

    pub(super) fn in_progress(&self) -> usize {
        self.in_progress + self.stale_handles
    }

    pub(super) fn records(&self) -> &VecDeque<Buffered> {
        &self.records
    }

    fn at(&self, index: u64) -> Option<&Buffered> {
        self.records.get(index.checked_sub(self.prefix.end)? as usize)
    }

    /// The record that [`Self::take`] would begin with.
    pub(super) fn peek(&self, now: Duration) -> Option<EntryId> {
        let due = self.retries.peek().filter(|Reverse((at, _))| *at <= now).map(|Reverse((_, index))| *index);
        let index = due.or(self.ready.peek().map(|Reverse(index)| *index));
        Some(self.at(index.filter(|_| self.can_take(now))?)?.id)
    }

    /// The record with this id, unless it is acknowledged.
    pub(super) fn find(&self, id: EntryId) -> Option<&Buffered> {
        let at = self.records.binary_search_by_key(&id, |record| record.id).ok()?;
        Some(&self.records[at]).filter(|record| record.entry.is_some())
    }

    fn indexes(&self, handle: &AckHandle) -> impl Iterator<Item = u64> {
        let first = Some(handle.first).filter(|&first| first >= self.prefix.end);
        std::iter::successors(first, |&index| self.at(index)?.next_in_queue).take(handle.count)
    }

    /// The handle's records. One from before a restart has none.
    pub(super) fn ids(&self, handle: &AckHandle) -> impl Iterator<Item = EntryId> {
        self.indexes(handle).filter_map(|index| Some(self.at(index)?.id))
    }

    /// The application has returned the handle's records without acknowledging them.
    pub(super) fn mark_returned(&mut self, handle: &AckHandle, error: Option<&str>) {
        let error = error.map(Arc::<str>::from);
        for index in Vec::from_iter(self.indexes(handle)) {
            let record = self.record(index);
            (record.in_progress, record.error) = (false, error.clone().or(record.error.take()));
        }
    }

    /// Ends every pause before a retry.
    pub(super) fn retry_now(&mut self) {
        self.retries =
            self.retries.drain().map(|Reverse((_, index))| Reverse((Duration::ZERO, index))).collect();
    }

    /// Counts the handle as returned, and says whether it stands for records of this window.
    fn count_returned(&mut self, handle: &AckHandle) -> bool {
        let current = handle.first >= self.prefix.end;
        *(if current { &mut self.in_progress } else { &mut self.stale_handles }) -= 1;
        current
    }

    pub(super) fn ack(&mut self, handle: AckHandle) {
        if !self.count_returned(&handle) {
            return;
        }
        let (mut next, mut key_queue) = (Some(handle.first), None);
        while let Some(index) = next.filter(|&index| index <= handle.last) {
            let record = self.record(index);
            record.entry = None;
            (next, key_queue) = (record.next_in_queue, record.key_queue);
            self.bytes -= record.buffered_size;
        }
        if let Some(next) = next {
            self.ready.push(Reverse(next));
        } else if let Some(key_queue) = key_queue {
            self.queue_tails.remove(&key_queue);
        }
        self.advance();
    }

    pub(super) fn retry(&mut self, handle: AckHandle, at: Duration) {
        if self.count_returned(&handle) {
            self.retries.push(Reverse((at, handle.first)));
        }
    }

    fn advance(&mut self) {
        while let Some(record) = self.records.pop_front_if(|record| record.entry.is_none()) {
            let counted = self.prefix.counted + u64::from(record.counts);
            self.prefix = Prefix { id: record.id, end: self.prefix.end + 1, counted };
        }
    }
}
