//! A reader, its shard and a clock, driven one step at a time.

use std::time::Duration;

use rsc_protocol::shard::Grant;
use rsc_protocol::{GroupOrder, KeyRange, Record, ShardIndex, Slice};

use crate::consumer::tests::support::{Shard, grant, ms};
use crate::consumer::{AckHandle, Reader, ReaderConfig, ReaderEvent, Request};

pub(super) struct Rig {
    pub(super) shard: Shard,
    pub(super) reader: Reader,
    pub(super) now: Duration,
}

pub(super) fn reader(epoch: u64, parallelism: usize) -> Reader {
    reader_of(grant(epoch), parallelism)
}

pub(super) fn key_reader(epoch: u64, keys: KeyRange, parallelism: usize) -> Reader {
    let slice = Slice { shard: ShardIndex(0), keys };
    reader_of(Grant { slice, order: GroupOrder::Key, ..grant(epoch) }, parallelism)
}

fn reader_of(grant: Grant, parallelism: usize) -> Reader {
    Reader::new(grant, ReaderConfig { batch_size: 100, parallelism, retry: (ms(100), ms(400)) }, 7)
}

impl Rig {
    /// A shard with one record for each letter of `keys`, which is its key.
    pub(super) fn new(keys: &str, parallelism: usize) -> Self {
        let mut rig = Self { shard: Shard::new(), reader: reader(5, parallelism), now: ms(1000) };
        rig.append(keys);
        rig
    }

    /// The same, ordered by key.
    pub(super) fn by_key(keys: &str, parallelism: usize) -> Self {
        Self { reader: key_reader(5, KeyRange::ALL, parallelism), ..Self::new(keys, parallelism) }
    }

    pub(super) fn append(&mut self, keys: &str) {
        keys.chars().for_each(|key| self.shard.append(Record::new("").with_key(key.to_string())));
    }

    pub(super) fn fail_over_to(&mut self, mut other: Shard) {
        other.connection = self.shard.connection + 1;
        self.shard = other;
    }

    /// Answers requests, in no time, until there is none.
    pub(super) fn run(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        for _ in 0..100 {
            if let Some(action) = self.reader.poll_retry_action(self.now) {
                self.shard.act(self.now, &action).deliver(&mut self.reader, self.now);
            } else if let Some(request) = self.reader.poll_request(self.now) {
                self.shard.run(self.now, &request).deliver(&mut self.reader, self.now);
                requests.push(request);
            } else {
                return requests;
            }
        }
        panic!("a hot loop: {:?}", requests.last())
    }

    pub(super) fn wait(&mut self, millis: u64) -> Vec<Request> {
        self.now += ms(millis);
        self.run()
    }

    pub(super) fn try_take(&mut self, most: usize) -> Option<(Vec<u64>, AckHandle)> {
        let mut ids = Vec::new();
        let handle = self.reader.take(self.now, most, |entry, _| ids.push(entry.id.ms))?;
        Some((ids, handle))
    }

    pub(super) fn next(&mut self, most: usize) -> Option<(Vec<u64>, AckHandle)> {
        self.try_take(most).or_else(|| {
            self.run();
            self.try_take(most)
        })
    }

    #[track_caller]
    pub(super) fn take(&mut self, expected: u64) -> AckHandle {
        let (ids, handle) = self.next(1).expect("a record");
        assert_eq!(ids, [expected]);
        handle
    }

    #[track_caller]
    pub(super) fn handle(&mut self, expected: u64) {
        let handle = self.take(expected);
        self.reader.ack(self.now, handle);
    }

    pub(super) fn drain(&mut self) -> Vec<u64> {
        let mut handled = Vec::new();
        while let Some((ids, handle)) = self.next(1) {
            handled.extend(ids);
            self.reader.ack(self.now, handle);
        }
        handled
    }

    /// One request whose answer takes `millis`.
    pub(super) fn slow_round_trip(&mut self, millis: u64) {
        let reply = self.shard.run(self.now, &self.reader.poll_request(self.now).expect("a request"));
        self.now += ms(millis);
        reply.deliver(&mut self.reader, self.now);
    }

    pub(super) fn events(&mut self) -> Vec<ReaderEvent> {
        std::iter::from_fn(|| self.reader.poll_event()).collect()
    }
}
