//! Takes a held key's records out of a window's queues, and puts them back as a run.
//!
//! A diverted record stays unacknowledged, and so holds back the prefix, until Redis holds it or a run has delivered it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use rsc_protocol::KeyHash;
use rsc_protocol::shard::HeldRecord;

use super::record::{AckHandle, Buffered, FIRST_COPY, Queue};
use super::state::Window;

impl Window {
    /// Holds back every record but those of runs and retries.
    pub(in crate::consumer) fn set_blocked(&mut self, is_blocked: bool) {
        self.is_blocked = is_blocked;
    }

    /// The keys of the records that were delivered and not acknowledged.
    pub(in crate::consumer) fn started_keys(&self) -> BTreeSet<KeyHash> {
        self.records.iter().filter(|it| it.attempts > 0 && it.entry.is_some()).map(Buffered::key).collect()
    }

    /// The runs that wait for their turn, those of failing keys apart, and the bytes of all copies.
    pub(in crate::consumer) fn run_backlog(&self) -> ([usize; 2], usize) {
        ([self.runs.len(), self.failed_runs.len()], self.copy_bytes)
    }

    /// The records and copies that wait only for a handler. It counts a batch in progress as one record.
    pub(in crate::consumer) fn waiting(&self) -> usize {
        (self.undiverted() + self.copies.len()).saturating_sub(self.failed_runs.len() + self.in_progress())
    }

    /// The index that the next copy gets.
    pub(in crate::consumer) fn next_copy(&self) -> u64 {
        FIRST_COPY + self.copies_made
    }

    pub(in crate::consumer) fn is_copy(index: u64) -> bool {
        index >= FIRST_COPY
    }

    /// Whether the handle's last record ends its queue.
    pub(in crate::consumer) fn ends_queue(&self, handle: &AckHandle) -> bool {
        self.of(handle).last().is_some_and(|record| record.next_in_queue.is_none())
    }

    fn divert(&mut self, index: u64) -> (Queue, Option<u64>) {
        self.diverted += 1;
        let record = self.record(index);
        record.in_progress = false;
        (std::mem::replace(&mut record.queue, Queue::Diverted), record.next_in_queue.take())
    }

    /// Diverts the oldest ready record if its key `is_held`, and returns the key and the index.
    pub(in crate::consumer) fn divert_ready(
        &mut self,
        is_held: impl Fn(KeyHash) -> bool,
    ) -> Option<(KeyHash, u64)> {
        let &Reverse(index) = self.ready.peek().filter(|_| !self.is_blocked)?;
        let key = Some(self.record(index).key()).filter(|&key| is_held(key))?;
        self.ready.pop();
        let (queue, next) = self.divert(index);
        self.continue_queue(queue, next);
        Some((key, index))
    }

    /// Diverts the records that a batch of `most` from `first` on would include, if their key `is_held`.
    pub(in crate::consumer) fn divert_after(
        &mut self,
        first: u64,
        most: usize,
        is_held: impl Fn(KeyHash) -> bool,
    ) -> Vec<(KeyHash, u64)> {
        let (mut last, mut count, mut diverted) = (first, 1, Vec::new());
        while count < most
            && let Buffered { queue: Queue::Slice, next_in_queue: Some(index), .. } = *self.record(last)
        {
            let key = self.record(index).key();
            if !is_held(key) {
                (last, count) = (index, count + 1);
                continue;
            }
            let (_, next) = self.divert(index);
            self.record(last).next_in_queue = next;
            if next.is_none() {
                self.slice_tail = Some(last);
            }
            diverted.push((key, index));
        }
        diverted
    }

    /// Diverts the first of several records, and takes it out of their handle.
    pub(in crate::consumer) fn divert_first(&mut self, handle: &mut AckHandle) -> u64 {
        let (_, next) = self.divert(handle.first);
        handle.count -= 1;
        std::mem::replace(&mut handle.first, next.expect("a handle's records are linked"))
    }

    /// Takes back the handle of one record, or of any part of a run. Returns the records that this diverts: that one, or the
    /// rest of the run. Copies are dropped.
    pub(in crate::consumer) fn withdraw(&mut self, handle: AckHandle) -> Vec<u64> {
        if self.count_returned(&handle) { self.withdraw_from(handle.first) } else { Vec::new() }
    }

    fn withdraw_from(&mut self, first: u64) -> Vec<u64> {
        let mut diverted = Vec::new();
        if self.record(first).run().is_none() {
            let (queue, next) = self.divert(first);
            self.continue_queue(queue, next);
            diverted.push(first);
        } else {
            for index in Vec::from_iter(self.queue_from(first)) {
                if Self::is_copy(index) {
                    self.settle(index);
                } else {
                    self.divert(index);
                    diverted.push(index);
                }
            }
        }
        self.advance();
        diverted
    }

    /// Acknowledges a diverted record.
    pub(in crate::consumer) fn ack_diverted(&mut self, index: u64) {
        self.diverted -= 1;
        self.settle(index);
        self.advance();
    }

    /// Makes copies of held records, and returns their indexes.
    pub(in crate::consumer) fn copy(&mut self, records: Vec<HeldRecord>) -> Vec<u64> {
        let copy = |HeldRecord { shard, generation, place, entry }| {
            let held_at = Some(Box::new((generation, place)));
            self.add_copy(Buffered { held_at, ..Buffered::new(shard, entry, Queue::Diverted) })
        };
        records.into_iter().map(copy).collect()
    }

    fn add_copy(&mut self, copy: Buffered) -> u64 {
        let index = self.next_copy();
        self.copies_made += 1;
        self.copy_bytes += copy.size as usize;
        self.copies.insert(index, copy);
        index
    }

    /// Makes a run of diverted records or of copies. `has_failed` is about the first.
    pub(in crate::consumer) fn start_run(&mut self, key: KeyHash, indexes: &[u64], has_failed: bool) {
        for (at, &index) in indexes.iter().enumerate() {
            self.diverted -= usize::from(!Self::is_copy(index));
            let record = self.record(index);
            (record.queue, record.next_in_queue) = (Queue::Run(key), indexes.get(at + 1).copied());
        }
        if has_failed { &mut self.failed_runs } else { &mut self.runs }.extend(indexes.first());
    }

    /// When the oldest record was first delivered, if the application has it alone.
    pub(in crate::consumer) fn oldest_in_progress_since(&self) -> Option<Duration> {
        self.records.front().filter(|record| record.in_progress && record.is_alone).map(|record| record.since)
    }

    /// Diverts that record, and leaves a copy as a run in its place. Returns its key and what was diverted.
    pub(in crate::consumer) fn replace_oldest(&mut self) -> Option<(KeyHash, Vec<u64>)> {
        let (index, record) = (self.prefix.end, self.records.front_mut()?);
        let key = record.key();
        let copy = Buffered {
            attempts: record.attempts,
            since: record.since,
            in_progress: true,
            trouble: record.trouble.take(),
            ..Buffered::new(record.shard, record.entry.clone()?, Queue::Run(key))
        };
        let copy = self.add_copy(copy);
        self.replaced.insert(index, copy);
        Some((key, self.withdraw_from(index)))
    }

    /// Points a handle that comes back at the copy that has replaced its record, if one has.
    pub(in crate::consumer) fn resolve(&mut self, handle: &mut AckHandle) {
        if let Some(copy) = self.replaced.remove(&handle.first) {
            handle.first = copy;
        }
    }
}
