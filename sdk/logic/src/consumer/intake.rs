//! What a reader asks its shard for next, and which of the entries it keeps.
//!
//! Entries enter the window in id order and without a gap, orphans first, and never from beyond the cut.
//! The cursor moves only over what was kept, so whatever is dropped is simply read again.

use std::collections::BTreeSet;

use rsc_protocol::limits::FETCH_BYTES;
use rsc_protocol::shard::{Claimed, Fetch, Fetched, Grant, Run};
use rsc_protocol::{Entry, EntryId};

use super::bounds::{FETCH_GROWTH, READ_AHEAD_BYTES, WINDOW_RECORDS};
use super::recent::Recent;
use super::window::{Window, cost};

#[derive(Debug)]
pub(super) struct Intake {
    batch_size: usize,
    byte_share: usize,
    /// The largest recent record.
    record_cost: usize,
    most_returned: usize,
    /// The most to ask for among the next `wary_for` entries, which a failed fetch had asked for.
    wary_count: usize,
    wary_for: usize,
    run: Option<Run>,
    caught_up: bool,
    cursor: EntryId,
    recent: Recent,
    /// While orphans are read: the position that they lie before.
    orphans_through: Option<EntryId>,
    /// What the last owner acknowledged, and this reader has not come to yet.
    inherited: BTreeSet<EntryId>,
    final_cut: Option<EntryId>,
    at_cut: bool,
}

impl Intake {
    pub(super) fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            byte_share: READ_AHEAD_BYTES,
            record_cost: 1,
            most_returned: 0,
            wary_count: 0,
            wary_for: 0,
            run: None,
            caught_up: false,
            cursor: EntryId::ZERO,
            recent: Recent::default(),
            orphans_through: None,
            inherited: BTreeSet::new(),
            final_cut: None,
            at_cut: false,
        }
    }

    /// Starts over from a claim, and returns the id up to which nothing is left to handle.
    pub(super) fn restart(&mut self, claimed: Claimed) -> EntryId {
        self.orphans_through = claimed.orphans.then_some(claimed.position);
        self.cursor = if claimed.orphans { EntryId::ZERO } else { claimed.position };
        self.recent = Recent::default();
        self.inherited = claimed.acked.into_iter().filter(|&id| id > self.cursor).collect();
        (self.final_cut, self.at_cut) = (None, false);
        self.cursor
    }

    /// Another Redis may answer now. If that is an old primary, it can hold entries up to the cut that the
    /// last one lacked, and the group would wait for them for ever.
    pub(super) fn doubt_end(&mut self) {
        (self.final_cut, self.at_cut) = (None, false);
    }

    pub(super) fn share_among(&mut self, readers: usize) {
        self.byte_share = READ_AHEAD_BYTES / readers.max(1);
    }

    /// The highest id that this reader relies on the shard to have reached.
    pub(super) fn seen(&self) -> Option<EntryId> {
        Some(self.orphans_through.unwrap_or(self.cursor)).filter(|&id| id > EntryId::ZERO)
    }

    /// The fetch that returns the last entries again, unless this reader has not read up to its cursor itself.
    pub(super) fn refetch(&self, grant: &Grant) -> Option<Fetch> {
        let (grant, (after, count)) = (grant.clone(), self.recent.range());
        let fetch = Fetch { grant, after, orphans_through: None, count, run: None, caught_up: false };
        self.recent.ends_at(self.cursor).then_some(fetch)
    }

    /// Whether the answer to that fetch is of another history.
    pub(super) fn has_forked(&self, fetched: &Fetched) -> bool {
        self.recent.differs_from(&fetched.entries)
    }

    pub(super) fn inherited(&self) -> impl Iterator<Item = EntryId> {
        self.inherited.iter().copied()
    }

    /// Notes that an entry needs no handling, if the reader has yet to come to it.
    pub(super) fn inherit(&mut self, id: EntryId) {
        if id > self.cursor {
            self.inherited.insert(id);
        }
    }

    /// Whether everything of the grant's generation has been read.
    pub(super) fn is_at_cut(&self) -> bool {
        self.at_cut
    }

    /// Waiting until half the share is free keeps fetches large.
    pub(super) fn has_room(&self, window: &Window) -> bool {
        let records = WINDOW_RECORDS.max(2 * self.batch_size);
        !self.at_cut && window.len() + self.batch_size <= records && window.bytes() <= self.byte_share / 2
    }

    pub(super) fn fetch(&self, grant: &Grant, window: &Window) -> Fetch {
        let fitting = self.byte_share.saturating_sub(window.bytes()).min(FETCH_BYTES) / self.record_cost;
        let most = if self.wary_for > 0 { self.wary_count } else { self.most_returned * FETCH_GROWTH };
        let wanted = fitting.min(most).clamp(1, self.batch_size);
        let count = if self.has_room(window) { wanted } else { 0 };
        let Self { cursor: after, orphans_through, run, caught_up, .. } = *self;
        Fetch { grant: grant.clone(), after, orphans_through, count, run, caught_up }
    }

    /// A fetch of `count` entries got no answer. If they were too large to arrive in time, nothing shows
    /// that, and the same fetch would fail for ever.
    pub(super) fn fetch_failed(&mut self, count: usize) {
        if count > 0 {
            (self.wary_count, self.wary_for) = (count / FETCH_GROWTH, self.wary_for.max(count));
        }
    }

    /// Takes in the answer to a fetch of `count` entries, and tells whether the shard may hold more now.
    pub(super) fn accept(
        &mut self,
        grant: &Grant,
        count: usize,
        fetched: Fetched,
        window: &mut Window,
    ) -> bool {
        let generation = grant.generation;
        // The guard is read after the entries, so a short answer shows the end only if the cut was
        // already final when it was asked for.
        let was_final = self.final_cut.is_some();
        if fetched.generation > generation {
            self.final_cut = fetched.cut;
        }
        let is_final = self.final_cut.is_some();
        // A later generation without our cut breaks the contract. Reading nothing keeps the order.
        let cut = fetched.cut.or((fetched.generation > generation).then_some(self.cursor));

        let returned = fetched.entries.len();
        self.most_returned = self.most_returned.max(returned);
        let is_short = returned < count && !fetched.abridged;
        (self.run, self.caught_up) = (fetched.run, is_short);
        self.wary_for = if is_short { 0 } else { self.wary_for.saturating_sub(returned) };
        if let Some(largest) = fetched.entries.iter().map(cost).max() {
            self.record_cost = largest.max(self.record_cost / 2);
        }
        let (mut beyond_cut, mut overflowed) = (false, false);
        let mut entries = fetched.entries.into_iter();
        while let Some(mut entry) = entries.next() {
            beyond_cut = cut.is_some_and(|cut| entry.id > cut);
            overflowed = window.bytes() > 0 && window.bytes() + cost(&entry) > self.byte_share;
            if beyond_cut || overflowed {
                break;
            }
            let counts = self.orphans_through.is_none();
            let is_left = |next: &Entry| {
                cut.is_some_and(|cut| next.id > cut)
                    || window.bytes() + cost(&entry) + cost(next) > self.byte_share
            };
            let later = if entries.as_slice().first().is_some_and(is_left) { 0 } else { entries.len() };
            if counts && Recent::wants(&entry, later) {
                self.recent.push(self.cursor, &entry);
            }
            self.cursor = entry.id;
            let is_for_another =
                entry.record.take_mark().is_some_and(|group| group != grant.group_incarnation);
            if self.inherited.remove(&entry.id) || is_for_another {
                window.push_acked(entry.id, counts);
            } else {
                window.push(entry, counts);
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
                return true;
            }
            return !beyond_cut;
        }
        let exhausted = is_short && !overflowed;
        self.at_cut |=
            self.final_cut.is_some_and(|cut| self.cursor >= cut || beyond_cut || was_final && exhausted);
        is_final || !(exhausted || beyond_cut)
    }
}
