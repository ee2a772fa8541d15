//! Acknowledges records in the window, and in their held key if they have one.

use std::time::Duration;

use super::state::Reader;
use crate::consumer::window::{AckHandle, Buffered};

impl Reader {
    /// Tells a held key that the handle's first `records` are done with. A dead letter's script has removed its record.
    pub(super) fn note_settled(&mut self, now: Duration, handle: &AckHandle, records: usize) {
        for record in self.window.of(handle).take(records) {
            let Some(key) = record.run() else { return };
            let is_held = handle.has_copies() && !self.retries.given_up.contains_key(&record.record_id());
            self.held.on_settled(now, key, record.record_id(), is_held.then_some(handle.index()));
            if record.record_id().shard == self.grant.slice.shard {
                self.fetcher.note_held_done(key, record.id);
            }
        }
    }

    pub(super) fn acknowledge(&mut self, now: Duration, handle: AckHandle) {
        if self.held.is_empty() {
            return self.window.ack(handle);
        }
        self.note_settled(now, &handle, handle.count());
        let run = self.window.first_of(&handle).and_then(Buffered::run);
        let ended = run.filter(|_| self.window.ends_queue(&handle));
        self.window.ack(handle);
        ended.into_iter().for_each(|key| self.held.on_run_ended(now, key, &mut self.window));
    }
}
