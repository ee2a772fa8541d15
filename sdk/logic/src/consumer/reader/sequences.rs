//! Gives each record its sequence, and decides where a redriven record stands among its key's others.
//!
//! Only the reader knows which records of the key a redriven one will be delivered between. So it tells Redis with the first
//! update that reads the record or adds another behind it, and Redis keeps that place for every later delivery.

use std::collections::BTreeMap;

use rsc_protocol::shard::{Place, UpdateHeld};
use rsc_protocol::{EntryId, Sequence};

use super::state::Reader;
use crate::consumer::window::{AckHandle, Buffered};

impl Reader {
    /// The sequences of a delivery's records. Unless it [has copies](AckHandle::has_copies), they follow from the grant and
    /// the records' ids.
    pub fn sequences(&self, handle: &AckHandle) -> impl Iterator<Item = Sequence> {
        self.window.of(handle).map(|record| {
            let stored_here = (self.grant.generation, Place::Stored);
            let (generation, place) = record.held_at.as_deref().copied().unwrap_or(stored_here);
            Sequence::new(self.grant.shard.incarnation, generation, record.record_id(), place)
        })
    }

    /// Places each key's redriven records directly before its first record that is neither handled nor held.
    pub(super) fn place_redriven(&self, mut update: UpdateHeld) -> UpdateHeld {
        // A redrive ends the claim, so its key is among those of the next one.
        if !self.has_claimed_held_keys {
            return update;
        }
        let keys = update.keys.iter_mut().filter(|key| key.read > 0 || !key.add.is_empty());
        let mut open = BTreeMap::from_iter(keys.map(|key| (key.key, &mut key.redriven_after)));
        let mut unhandled = self.window.records().iter().filter(|record| record.entry.is_some());
        while !open.is_empty()
            && let Some(record) = unhandled.next()
        {
            if let Some(place) = open.remove(&Buffered::key(record)) {
                *place = Some(record.id.checked_previous().unwrap_or(EntryId::ZERO));
            }
        }
        // Records that were handled, and trimmed before their commit, lie beyond a window that began at the position.
        let end = self.window.whole().id.max(self.gone_through);
        open.into_values().for_each(|place| *place = Some(end));
        update
    }
}
