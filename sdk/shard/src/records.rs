//! The records of one read without a group.
//!
//! They stay as Redis sent them until they are taken, so at most one batch is unpacked at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rsc_protocol::http::Direction;
use rsc_protocol::{Entry, EntryId, Record};

use crate::batch::BatchError;
use crate::unpack::Batch;

/// The next record in some direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NextRecord {
    /// Its id.
    pub id: EntryId,
    /// The bytes of the entry that holds it. A read with room for fewer returns nothing.
    pub entry_bytes: usize,
}

/// Why a record cannot be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the packed batch of the records {first} to {last} cannot be read: {problem}")]
pub struct UnreadableBatch {
    /// The first record of its batch.
    pub first: EntryId,
    /// The last.
    pub last: EntryId,
    problem: BatchError,
}

/// Gives each record that was read, in the direction of the read. Each record of a damaged batch is an error.
#[derive(Debug)]
pub struct Records {
    direction: Direction,
    range: RangeInclusive<EntryId>,
    stored: VecDeque<Entry>,
    /// What is left of the last entry that was opened, and that entry's bytes.
    opened: VecDeque<(EntryId, Result<Record, UnreadableBatch>)>,
    opened_bytes: usize,
    /// The first record that was left in Redis.
    unread: Option<NextRecord>,
    taken: Option<EntryId>,
    unpacked_bytes: usize,
}

impl Records {
    pub(crate) fn new(
        direction: Direction,
        range: RangeInclusive<EntryId>,
        stored: Vec<Entry>,
        unread: Option<NextRecord>,
    ) -> Self {
        let (stored, opened) = (stored.into(), VecDeque::new());
        Self { direction, range, stored, opened, opened_bytes: 0, unread, taken: None, unpacked_bytes: 0 }
    }

    /// The ids that the read could return.
    pub fn range(&self) -> &RangeInclusive<EntryId> {
        &self.range
    }

    /// The first record that was not taken, whether it was read or not. After a forward read it may lie past the range.
    pub fn upcoming(&self) -> Option<NextRecord> {
        let opened = self.opened.front().map(|&(id, _)| NextRecord { id, entry_bytes: self.opened_bytes });
        let stored = self.stored.front().map(|entry| {
            let id = match self.direction {
                Direction::Forward => first_id(entry).max(*self.range.start()),
                Direction::Backward => entry.id.min(*self.range.end()),
            };
            NextRecord { id, entry_bytes: entry.record.stored_size() }
        });
        let next = opened.or(stored).or(self.unread)?;
        Some(NextRecord { id: self.past_taken(next.id)?, ..next })
    }

    /// The bytes of the records in the entries that were opened so far, which measures the work done.
    pub fn unpacked_bytes(&self) -> usize {
        self.unpacked_bytes
    }

    /// `id`, or else the nearest id past the last one taken. A damaged header can claim its neighbour's ids.
    fn past_taken(&self, id: EntryId) -> Option<EntryId> {
        Some(match (self.taken, self.direction) {
            (None, _) => id,
            (Some(taken), Direction::Forward) => id.max(taken.checked_next()?),
            (Some(taken), Direction::Backward) => id.min(taken.checked_previous()?),
        })
    }

    fn open(&mut self, entry: Entry) {
        self.opened_bytes = entry.record.stored_size();
        let (first, last, mut entries) = (first_id(&entry), entry.id, Vec::new());
        let mut records = match Batch::of(&entry).map(|batch| batch.unpack(EntryId::ZERO, &mut entries)) {
            None => vec![(entry.id, Ok(entry.record))],
            Some(Ok(())) => Vec::from_iter(entries.into_iter().map(|entry| (entry.id, Ok(entry.record)))),
            Some(Err(problem)) => {
                let error = UnreadableBatch { first, last, problem };
                Vec::from_iter((first.seq..=last.seq).map(|seq| (EntryId { seq, ..last }, Err(error))))
            }
        };
        self.unpacked_bytes += records.iter().flat_map(|(_, record)| record).map(Record::size).sum::<usize>();
        records.retain(|&(id, _)| self.range.contains(&id) && self.past_taken(id) == Some(id));
        if self.direction == Direction::Backward {
            records.reverse();
        }
        self.opened = records.into();
    }
}

fn first_id(entry: &Entry) -> EntryId {
    Batch::of(entry).map_or(entry.id, |batch| batch.first_after(EntryId::ZERO))
}

impl Iterator for Records {
    type Item = (EntryId, Result<Record, UnreadableBatch>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.opened.is_empty() {
            let entry = self.stored.pop_front()?;
            self.open(entry);
        }
        self.opened.pop_front().inspect(|&(id, _)| self.taken = Some(id))
    }
}
