//! The records that a reader took from notifications, and that no fetch has returned yet.
//!
//! A notification comes over another connection than the claim, and so perhaps from a deposed primary or from before a
//! rollback. Its records may be delivered, but they say nothing of what the claimed shard holds under or between their
//! ids. So the next fetch starts before them and must return the same ones, and until then no request names them.

use std::collections::VecDeque;

use rsc_protocol::{Entry, EntryId};

use super::checksums::checksum;
use super::window::Prefix;

/// How the claimed shard differs from what the notifications said.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mismatch {
    /// It has another record under the same id.
    Forked,
    /// It lacks a record, or has one more.
    Gap,
}

#[derive(Debug, Default)]
pub(super) struct Unconfirmed {
    /// The last records of the window, oldest first, each with its checksum and the prefix that ends before it.
    entries: VecDeque<(EntryId, u32, Prefix)>,
    /// How many of them came before the last fetch was sent. It cannot have been too early for those.
    expected: usize,
}

impl Unconfirmed {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn last(&self) -> Option<EntryId> {
        self.entries.back().map(|(id, ..)| *id)
    }

    pub(super) fn push(&mut self, entry: &Entry, before: Prefix) {
        self.entries.push_back((entry.id, checksum(entry), before));
    }

    /// The longest prefix that has none of them.
    pub(super) fn limit(&self) -> Option<Prefix> {
        self.entries.front().map(|(.., before)| *before)
    }

    pub(super) fn on_fetch_sent(&mut self) {
        self.expected = self.entries.len();
    }

    /// Compares the oldest with the next entry of a fetch.
    pub(super) fn confirm(&mut self, entry: &Entry) -> Result<(), Mismatch> {
        match self.entries.front() {
            Some(&(id, sum, _)) if id == entry.id && sum != checksum(entry) => Err(Mismatch::Forked),
            Some(&(id, ..)) if id == entry.id => {
                self.entries.pop_front();
                self.expected = self.expected.saturating_sub(1);
                Ok(())
            }
            _ => Err(Mismatch::Gap),
        }
    }

    /// The fetch has come to the end of the shard, or of the generation.
    pub(super) fn on_end(&self) -> Result<(), Mismatch> {
        if self.expected == 0 { Ok(()) } else { Err(Mismatch::Gap) }
    }
}
