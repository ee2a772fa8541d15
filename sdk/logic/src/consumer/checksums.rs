//! Checksums of the last few entries that a reader has read.
//!
//! If Redis's clock goes back together with its data, new records can get the ids of lost ones. It is then
//! not enough that the shard has the reader's last id. So after claiming again, the reader fetches these
//! entries once more and compares them.

use std::collections::VecDeque;

use rsc_protocol::{Entry, EntryId};

use crate::limits::{RECENT_ENTRIES, RECENT_ENTRY_BYTES};

#[derive(Debug, Default)]
pub(super) struct Checksums {
    /// The shard had no entry between this and the first of `entries`.
    after: EntryId,
    /// Consecutive, oldest first.
    entries: VecDeque<(EntryId, u32)>,
    /// A large entry is kept alone, so that fetching them again stays cheap.
    is_large: bool,
}

impl Checksums {
    /// Whether to remember an entry that has `later` more after it in the same fetch.
    pub(super) fn wants(entry: &Entry, later: usize) -> bool {
        later == 0 || later < RECENT_ENTRIES && entry.record.size() <= RECENT_ENTRY_BYTES
    }

    /// Remembers the entry that came next after `previous`.
    pub(super) fn push(&mut self, previous: EntryId, entry: &Entry) {
        let is_large = entry.record.size() > RECENT_ENTRY_BYTES;
        if is_large || self.is_large || !self.ends_at(previous) {
            self.entries.clear();
            self.after = previous;
        }
        self.is_large = is_large;
        self.entries.push_back((entry.id, checksum(entry)));
        if self.entries.len() > RECENT_ENTRIES
            && let Some((oldest, _)) = self.entries.pop_front()
        {
            self.after = oldest;
        }
    }

    pub(super) fn ends_at(&self, id: EntryId) -> bool {
        self.entries.back().is_some_and(|(last, _)| *last == id)
    }

    /// The `after` and the `count` of the fetch that returns them.
    pub(super) fn range(&self) -> (EntryId, usize) {
        (self.after, self.entries.len())
    }

    /// Whether that fetch returned an entry which is not what it was. One that is missing may have been trimmed.
    pub(super) fn differs_from(&self, fetched: &[Entry]) -> bool {
        let last = self.entries.back().map_or(self.after, |(last, _)| *last);
        fetched.iter().any(|entry| entry.id <= last && !self.entries.contains(&(entry.id, checksum(entry))))
    }
}

pub(super) fn checksum(entry: &Entry) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    let fields = entry.record.fields.iter().flat_map(|(name, value)| [name, value]);
    for part in entry.record.key.iter().chain(fields) {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize()
}
