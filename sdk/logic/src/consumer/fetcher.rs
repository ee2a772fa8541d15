//! What a reader fetches next, and which of the fetched entries it keeps.
//!
//! Entries enter the window in id order and without a gap, and never from beyond the cut. Orphans come first:
//! entries that a member using `XREADGROUP` left pending. The cursor moves only over what was kept, so
//! whatever is dropped is simply read again. Records from notifications enter the window too, but only a fetch moves
//! the cursor over them.

use std::collections::{BTreeMap, BTreeSet};

use rsc_protocol::limits::FETCH_BYTES;
use rsc_protocol::shard::{Claimed, DamagedBatch, Fetch, Fetched, Grant, Notification, ReadPlan, SizeHint};
use rsc_protocol::{Entry, EntryId, GroupOrder, KeyHash, KeyRange};

use super::checksums::Checksums;
use super::unconfirmed::{Mismatch, Unconfirmed};
use super::window::{Prefix, Window, buffered_size};
use crate::limits::{
    FETCH_BATCHES, FETCH_GROWTH, KEY_WINDOW_PLACES, LARGE_ENTRY_BYTES, READ_AHEAD_BYTES, SLICE_RECORDS,
    SLICE_SPAN, UNCONFIRMED_RECORDS, WINDOW_RECORDS,
};

#[derive(Debug)]
pub(super) struct Fetcher {
    order: GroupOrder,
    keys: KeyRange,
    /// The parts of `keys` that earlier owners committed beyond the cursor.
    ahead: Vec<(KeyRange, EntryId)>,
    /// For each key, the last record beyond the cursor that an earlier owner set aside. It and those before it come from
    /// the key's queue, which may be done and gone by the time that they are read here.
    set_aside: BTreeMap<KeyHash, EntryId>,
    /// The highest of those.
    set_aside_through: EntryId,
    /// The highest of those records that is done with.
    set_aside_done: EntryId,
    batch_size: usize,
    byte_budget: usize,
    /// The largest recent record.
    record_size: usize,
    most_returned: usize,
    /// The most records in a recent stream entry.
    batch_records: usize,
    /// After a failed fetch, the next `reduced_for` entries are fetched at most this many at a time.
    reduced_count: usize,
    reduced_for: usize,
    size_hint: Option<SizeHint>,
    caught_up: bool,
    cursor: EntryId,
    checksums: Checksums,
    unconfirmed: Unconfirmed,
    /// While orphans are read: the position that they lie before.
    orphans_through: Option<EntryId>,
    /// Ids past the cursor that need no handling, such as those that the last owner acknowledged.
    already_acked: BTreeSet<EntryId>,
    final_cut: Option<EntryId>,
    at_cut: bool,
}

impl Fetcher {
    pub(super) fn new(grant: &Grant, batch_size: usize) -> Self {
        Self {
            order: grant.order,
            keys: grant.slice.keys,
            ahead: Vec::new(),
            set_aside: BTreeMap::new(),
            set_aside_through: EntryId::ZERO,
            set_aside_done: EntryId::ZERO,
            batch_size,
            byte_budget: READ_AHEAD_BYTES,
            record_size: 1,
            most_returned: 0,
            batch_records: 1,
            reduced_count: 0,
            reduced_for: 0,
            size_hint: None,
            caught_up: false,
            cursor: EntryId::ZERO,
            checksums: Checksums::default(),
            unconfirmed: Unconfirmed::default(),
            orphans_through: None,
            already_acked: BTreeSet::new(),
            final_cut: None,
            at_cut: false,
        }
    }

    /// Starts over from a claim, and returns the id up to which nothing is left to handle.
    pub(super) fn restart(&mut self, claimed: &Claimed) -> EntryId {
        self.orphans_through = claimed.orphans.then_some(claimed.position);
        self.cursor = if claimed.orphans { EntryId::ZERO } else { claimed.position };
        (self.checksums, self.unconfirmed) = Default::default();
        self.already_acked = claimed.acked.iter().copied().filter(|&id| id > self.cursor).collect();
        self.ahead.clone_from(&claimed.ahead);
        let set_aside = claimed.held.iter().filter(|held| held.through > self.cursor);
        self.set_aside = set_aside.map(|held| (held.key, held.through)).collect();
        self.set_aside_through = self.set_aside.values().copied().max().unwrap_or_default();
        self.set_aside_done = EntryId::ZERO;
        (self.final_cut, self.at_cut) = (None, false);
        self.cursor
    }

    /// Forgets that the cut was reached, because another Redis may answer now. An old primary can hold
    /// entries before the cut that the last one lacked, and the group would wait for them for ever.
    pub(super) fn forget_cut(&mut self) {
        (self.final_cut, self.at_cut) = (None, false);
    }

    pub(super) fn share_among(&mut self, readers: usize) {
        self.byte_budget = READ_AHEAD_BYTES / readers.max(1);
    }

    /// The highest id that this reader relies on the shard to have reached.
    pub(super) fn seen(&self) -> Option<EntryId> {
        self.unconfirmed.last().or(self.confirmed())
    }

    /// The same without the records that only a notification has shown.
    pub(super) fn confirmed(&self) -> Option<EntryId> {
        Some(self.orphans_through.unwrap_or(self.cursor)).filter(|&id| id > EntryId::ZERO)
    }

    /// How many of the last records that entered the window are of those.
    pub(super) fn unconfirmed(&self) -> usize {
        self.unconfirmed.len()
    }

    /// The longest prefix that has none of those.
    pub(super) fn confirmed_limit(&self) -> Option<Prefix> {
        self.unconfirmed.limit()
    }

    /// The fetch that returns the last entries again, unless this reader has not read up to its cursor itself.
    pub(super) fn refetch(&self, grant: &Grant) -> Option<Fetch> {
        let (grant, (after, count)) = (grant.clone(), self.checksums.range());
        let fetch = Fetch {
            grant,
            after,
            orphans_through: None,
            count,
            batch_records: 1,
            size_hint: None,
            caught_up: false,
        };
        self.checksums.ends_at(self.cursor).then_some(fetch)
    }

    /// Whether that fetch returned other records under the same ids.
    pub(super) fn has_forked(&self, fetched: &Fetched) -> bool {
        self.checksums.differs_from(&fetched.entries)
    }

    pub(super) fn already_acked(&self) -> impl Iterator<Item = EntryId> {
        self.already_acked.iter().copied()
    }

    /// Notes that an entry needs no handling, if it is past the cursor.
    pub(super) fn note_acked(&mut self, id: EntryId) {
        if id > self.cursor {
            self.already_acked.insert(id);
        }
    }

    /// Notes that a held record of this shard is done with, so that a handover lists it if the cursor has not reached it.
    pub(super) fn note_held_done(&mut self, key: KeyHash, id: EntryId) {
        if self.set_aside.get(&key).is_some_and(|&through| id <= through) {
            self.set_aside_done = self.set_aside_done.max(id);
            self.note_acked(id);
        }
    }

    /// Whether a handover has such a record to list.
    pub(super) fn has_held_done(&self) -> bool {
        self.set_aside_done > self.cursor
    }

    /// Whether everything of the grant's generation has been read.
    pub(super) fn is_at_cut(&self) -> bool {
        self.at_cut
    }

    /// Whether to fetch entries. Waiting until half the byte budget is free keeps fetches large.
    pub(super) fn has_room(&self, window: &Window) -> bool {
        let records = WINDOW_RECORDS.max(2 * self.batch_size);
        let fits = |used: usize, limit: usize| used + self.fetch_size() <= limit;
        let has_places = match self.order {
            GroupOrder::Shard => fits(window.len(), records),
            GroupOrder::Key => {
                fits(window.unacked(), records) && fits(window.len(), KEY_WINDOW_PLACES * records)
            }
        };
        // Every slice reads the whole shard, and what it has read ahead is read again after a split.
        let has_enough = self.keys != KeyRange::ALL
            && window.span() >= SLICE_SPAN
            && window.undiverted() >= SLICE_RECORDS.max(2 * window.parallelism());
        !self.at_cut && has_places && !has_enough && window.bytes() <= self.byte_budget / 2
    }

    /// The most records to ask for. A packed batch is read whole, and a fetch for each would cost as much as its records.
    fn fetch_size(&self) -> usize {
        match self.batch_records {
            0 | 1 => self.batch_size,
            records => self.batch_size.max((FETCH_BATCHES * records).min(WINDOW_RECORDS / 2)),
        }
    }

    /// The next fetch. Unless it `reads_on`, it asks only for the records that it has to confirm.
    pub(super) fn fetch(&mut self, grant: &Grant, window: &Window, reads_on: bool) -> Fetch {
        self.unconfirmed.on_fetch_sent();
        let fitting = self.byte_budget.saturating_sub(window.bytes()).min(FETCH_BYTES) / self.record_size;
        let most = if self.reduced_for > 0 { self.reduced_count } else { self.most_returned * FETCH_GROWTH };
        let wanted = fitting.min(most).clamp(1, self.fetch_size());
        let count = if reads_on && self.has_room(window) { wanted } else { wanted.min(self.unconfirmed()) };
        let Self { cursor: after, orphans_through, batch_records, size_hint, caught_up, .. } = *self;
        let mut fetch = Fetch {
            grant: grant.clone(),
            after,
            orphans_through,
            count,
            batch_records,
            size_hint,
            caught_up,
        };
        if matches!(fetch.plan(), ReadPlan::Stepwise(_))
            && self.record_size * batch_records >= LARGE_ENTRY_BYTES
        {
            fetch.count = ReadPlan::FEW * batch_records;
        }
        fetch
    }

    /// A fetch of `count` entries got no answer, so ask for fewer. They may be too large to arrive in time,
    /// and then the same fetch would fail for ever.
    pub(super) fn fetch_failed(&mut self, count: usize) {
        if count > 0 {
            (self.reduced_count, self.reduced_for) = (count / FETCH_GROWTH, self.reduced_for.max(count));
        }
    }

    /// Adds a notification's records to the window, if they come next and there is room. Returns whether it did.
    pub(super) fn accept_notified(
        &mut self,
        grant: &Grant,
        notified: Notification,
        window: &mut Window,
    ) -> bool {
        let Notification { incarnation, generation, previous, entries } = notified;
        let last = self.unconfirmed.last().unwrap_or(self.cursor);
        // An append of the grant's generation was stored while that was open, and so lies before its cut.
        let comes_next = (incarnation, generation) == (grant.shard.incarnation, grant.generation)
            && self.orphans_through.is_none()
            && self.final_cut.is_none()
            && previous == last
            && entries.first().is_some_and(|first| first.id > last);
        let fits = || {
            self.has_room(window)
                && self.unconfirmed() + entries.len() <= UNCONFIRMED_RECORDS
                && window.bytes() + entries.iter().map(buffered_size).sum::<usize>() <= self.byte_budget
        };
        let accepted = comes_next && fits();
        if accepted {
            for entry in entries {
                self.unconfirmed.push(&entry, window.whole());
                self.keep(grant, entry, window);
            }
        }
        accepted
    }

    fn keep(&mut self, grant: &Grant, mut entry: Entry, window: &mut Window) {
        let counts = self.orphans_through.is_none();
        let is_for_another =
            entry.record.take_redrive_target().is_some_and(|group| group != grant.group_incarnation);
        let is_acked = self.already_acked.remove(&entry.id) || is_for_another;
        if !self.is_own(entry.id, entry.record.key.as_deref()) {
            // A record that only a notification has shown keeps a place of its own, where a commit can stop.
            window.pass_over(entry.id, counts, self.unconfirmed() == 0);
        } else if is_acked || self.was_set_aside(&entry) {
            window.push_acked(entry.id, counts);
        } else if self.keys == KeyRange::ALL {
            window.push(entry, counts);
        } else {
            // Its bytes are part of a buffer that is mostly other slices' records.
            window.push(Entry { id: entry.id, record: entry.record.deep_copy() }, counts);
        }
    }

    fn was_set_aside(&self, entry: &Entry) -> bool {
        let through = || self.set_aside.get(&KeyHash::of(entry.record.key.as_deref()));
        entry.id <= self.set_aside_through && through().is_some_and(|&through| entry.id <= through)
    }

    /// Whether a record is in the slice, and after the position of its part.
    fn is_own(&mut self, id: EntryId, key: Option<&[u8]>) -> bool {
        self.ahead.retain(|(_, through)| id <= *through);
        if self.keys == KeyRange::ALL && self.ahead.is_empty() {
            return true;
        }
        let key = KeyHash::of(key);
        self.keys.contains(key) && !self.ahead.iter().any(|(keys, _)| keys.contains(key))
    }

    /// Adds the answer to a fetch of `count` entries to the window, and returns whether the shard may hold
    /// more. After an error the reader must start over.
    pub(super) fn accept(
        &mut self,
        grant: &Grant,
        count: usize,
        fetched: Fetched,
        window: &mut Window,
    ) -> Result<bool, Mismatch> {
        let generation = grant.generation;
        // The guard is read after the entries, so a short answer shows the end only if the cut was
        // already final when it was asked for.
        let was_final = self.final_cut.is_some();
        if fetched.generation > generation {
            self.final_cut = fetched.cut;
        }
        let is_final = self.final_cut.is_some();
        // A later generation should always come with our cut. If it does not, read nothing, which keeps the
        // order.
        let cut = fetched.cut.or((fetched.generation > generation).then_some(self.cursor));

        if let Some(DamagedBatch { first, last }) = fetched.damaged {
            if self.unconfirmed() > 0 {
                return Err(Mismatch::Gap);
            }
            for offset in 0..=last.seq - first.seq {
                let (id, counts) = (first.plus(offset), self.orphans_through.is_none());
                self.already_acked.remove(&id);
                if self.is_own(id, None) {
                    window.push_acked(id, counts)
                } else {
                    window.pass_over(id, counts, true)
                }
            }
            self.cursor = last;
            return Ok(true);
        }

        let returned = fetched.entries.len();
        if returned > 0 {
            self.batch_records = fetched.batch_records.max(self.batch_records / 2);
        }
        self.most_returned = self.most_returned.max(returned);
        let is_short = returned < count && !fetched.truncated;
        (self.size_hint, self.caught_up) = (fetched.size_hint, is_short);
        self.reduced_for = if is_short { 0 } else { self.reduced_for.saturating_sub(returned) };
        if let Some(largest) = fetched.entries.iter().map(buffered_size).max() {
            self.record_size = largest.max(self.record_size / 2);
        }
        let (mut beyond_cut, mut overflowed) = (false, false);
        let mut entries = fetched.entries.into_iter();
        while let Some(entry) = entries.next() {
            let is_new = self.unconfirmed() == 0;
            beyond_cut = cut.is_some_and(|cut| entry.id > cut);
            overflowed =
                is_new && window.bytes() > 0 && window.bytes() + buffered_size(&entry) > self.byte_budget;
            if beyond_cut || overflowed {
                break;
            }
            if !is_new {
                self.unconfirmed.confirm(&entry)?;
            }
            let counts = self.orphans_through.is_none();
            let is_left = |next: &Entry| {
                cut.is_some_and(|cut| next.id > cut)
                    || window.bytes() + buffered_size(&entry) + buffered_size(next) > self.byte_budget
            };
            let later = if entries.as_slice().first().is_some_and(is_left) { 0 } else { entries.len() };
            if counts && Checksums::wants(&entry, later) {
                self.checksums.push(self.cursor, &entry);
            }
            self.cursor = entry.id;
            if is_new {
                self.keep(grant, entry, window);
            } else {
                self.already_acked.remove(&entry.id);
            }
        }

        if let Some(position) = self.orphans_through {
            if count > 0 && returned == 0 || beyond_cut && is_final {
                // Committing this also clears pending ids whose entries were deleted.
                let through = cut.map_or(position, |cut| cut.min(position));
                if through > self.cursor {
                    window.push_acked(through, false);
                }
                (self.cursor, self.orphans_through) = (position, None);
                return Ok(true);
            }
            return Ok(!beyond_cut);
        }
        let exhausted = is_short && !overflowed;
        if exhausted || beyond_cut {
            self.unconfirmed.on_end()?;
        }
        self.at_cut |=
            self.final_cut.is_some_and(|cut| self.cursor >= cut || beyond_cut || was_final && exhausted);
        Ok(is_final || !(exhausted || beyond_cut))
    }
}
