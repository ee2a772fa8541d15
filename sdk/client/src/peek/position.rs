//! How far a reader without a group has come in one shard.
//!
//! After each read it knows either the id of the next record, or how many records the shard had been given when there
//! was none left. Either is enough to tell at the next read whether unread records were trimmed in between.

use std::ops::RangeInclusive;

use rsc_protocol::EntryId;
use rsc_shard::{NextRecord, ShardExtent};

#[derive(Debug, Clone, Copy)]
enum Expected {
    /// The reader has wanted nothing of the shard so far, so it does not matter what was trimmed.
    Anything,
    Record(NextRecord),
    /// No record was left when the shard had been given `added`, the last of them with the id `last`.
    End {
        added: u64,
        last: EntryId,
    },
}

#[derive(Debug)]
pub(super) struct Position {
    /// The ids that are left to read.
    rest: Option<RangeInclusive<EntryId>>,
    expected: Expected,
}

impl Position {
    /// In a shard that may have been trimmed before.
    pub(super) fn new(ids: RangeInclusive<EntryId>) -> Self {
        Self { rest: Some(ids), expected: Expected::Anything }
    }

    /// In a shard that was created after the reader started.
    pub(super) fn in_new_shard(ids: RangeInclusive<EntryId>) -> Self {
        Self { rest: Some(ids), expected: Expected::End { added: 0, last: EntryId::ZERO } }
    }

    /// The ids that are left, unless no record can have one.
    pub(super) fn rest(&self) -> Option<RangeInclusive<EntryId>> {
        self.rest.clone().filter(|rest| !rest.is_empty())
    }

    /// The bytes of the next entry, if they are known.
    pub(super) fn entry_bytes(&self) -> usize {
        if let Expected::Record(next) = self.expected { next.entry_bytes } else { 0 }
    }

    /// Leaves out the ids above `last`.
    pub(super) fn end_at(&mut self, last: EntryId) {
        self.rest = self.rest.take().map(|rest| *rest.start()..=last.min(*rest.end()));
    }

    /// The reader wants none of the records that the shard is given from now on, until it reads here again.
    pub(super) fn look_away(&mut self) {
        self.expected = Expected::Anything;
    }

    pub(super) fn pass(&mut self, id: EntryId) {
        self.rest = self.rest.take().and_then(|rest| Some(id.checked_next()?..=*rest.end()));
    }

    /// Ends a read whose records were all passed.
    pub(super) fn finish_read(&mut self, next: Option<NextRecord>, shard: &ShardExtent) {
        self.expected = next.map_or(Expected::End { added: shard.added, last: shard.last }, Expected::Record);
        self.rest.take_if(|rest| next.map_or(shard.now_ms > rest.end().ms, |next| next.id > *rest.end()));
    }

    /// Whether the shard has lost records that the reader had not come to.
    pub(super) fn was_overtaken(&self, shard: &ShardExtent) -> bool {
        let lacks = |id| shard.first.is_none_or(|first| first > id);
        match (self.expected, self.rest()) {
            (Expected::Record(next), _) => lacks(next.id),
            (Expected::End { added, last }, Some(rest)) => {
                // A shard that was deleted and created again counts from 0.
                let passed = if shard.added < added { 0 } else { added };
                shard.removed > passed
                    && shard.last > last
                    && shard.last >= *rest.start()
                    && lacks(*rest.start())
            }
            _ => false,
        }
    }

    /// Notes that the shard was deleted, and returns whether it took unread records along. `last` is its last id, if
    /// that is still known.
    pub(super) fn finish_removed(&mut self, last: Option<EntryId>) -> bool {
        let (was_overtaken, seen) = match self.expected {
            Expected::Anything => (false, EntryId::ZERO),
            Expected::Record(next) => (true, next.id),
            Expected::End { last: seen, .. } => {
                let is_unread = |(last, rest): (_, RangeInclusive<_>)| last > seen && last >= *rest.start();
                (last.zip(self.rest()).is_some_and(is_unread), seen)
            }
        };
        self.expected = Expected::End { added: 0, last: last.unwrap_or(seen) };
        was_overtaken
    }
}
