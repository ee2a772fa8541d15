//! The in-process copies of the values in one partition of a cache.
//!
//! A copy is served only while the partition's log has been followed from the position at which the copy was read up
//! to a recent instant. So any change to the value, or a rollback of Redis, has been seen or soon will be.

use std::sync::{Arc, Mutex};

use quick_cache::{Weighter, unsync};
use rsc_protocol::slot_of;
use rsc_redis::sync::lock;
use tokio::time::Instant;

use crate::limits::{ELEMENT_OVERHEAD, NEAR_STALENESS, STRIPES};
use crate::log::{Position, Reader, Step};

/// What Redis had for a key.
pub(super) struct NearEntry<V> {
    /// `None` is a cached absence.
    pub value: Option<V>,
    pub bytes: usize,
    pub position: Position,
    pub until: Instant,
}

#[derive(Clone)]
struct ByBytes;

impl<V> Weighter<Box<[u8]>, NearEntry<V>> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, copy: &NearEntry<V>) -> u64 {
        (key.len() + copy.bytes + ELEMENT_OVERHEAD) as u64
    }
}

/// The number of changes seen so far. It is noted before a read is sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct ChangeCount(u64);

pub(super) struct NearCache<V>(Mutex<State<V>>);

struct State<V> {
    copies: unsync::Cache<Box<[u8]>, NearEntry<V>, ByBytes>,
    change_count: ChangeCount,
    /// The last change in each stripe of keys, with its position in the log if that is known.
    changes: [(ChangeCount, Option<Position>); STRIPES],
    followed: Position,
    /// `None` at first, and after a gap in the log until the log has been read to its end.
    trusted_until: Option<Instant>,
}

impl<V> NearCache<V> {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Mutex::new(State {
            copies: unsync::Cache::with_weighter(bytes / (4 * ELEMENT_OVERHEAD), bytes as u64, ByBytes),
            change_count: ChangeCount::default(),
            changes: [Default::default(); STRIPES],
            followed: Position::default(),
            trusted_until: None,
        }))
    }

    pub(super) fn get(&self, key: &[u8], now: Instant) -> Option<Option<V>>
    where
        V: Clone,
    {
        let state = lock(&self.0);
        let copy = state.copies.get(key)?;
        let followed = state.followed.covers(copy.position);
        (followed && now < copy.until.min(state.trusted_until?)).then(|| copy.value.clone())
    }

    pub(super) fn change_count(&self) -> ChangeCount {
        lock(&self.0).change_count
    }

    /// Keeps the reply to a read, unless a change that the reply may lack has been seen since it was sent.
    pub(super) fn insert_if_current(&self, key: &[u8], sent: ChangeCount, copy: NearEntry<V>) {
        let mut state = lock(&self.0);
        let (change_count, position) = state.changes[stripe(key)];
        if change_count <= sent || position == Some(copy.position) {
            state.copies.insert(key.into(), copy);
        }
    }

    /// Notes a change to one key, or with an empty one to all.
    pub(super) fn forget(&self, key: &[u8]) {
        lock(&self.0).forget(key, None);
    }

    pub(super) async fn follow(self: Arc<Self>, mut reader: Reader) {
        loop {
            let step = reader.next().await;
            lock(&self.0).take(step, reader.position());
        }
    }
}

impl<V> State<V> {
    fn take(&mut self, step: Step, cursor: Position) {
        match step {
            Step::Entry(entry) => {
                entry.items.for_each(|key| self.forget(&key, Some(entry.after)));
                self.followed = entry.after;
            }
            Step::Lagged(_) | Step::Reset => self.trusted_until = None,
            Step::CaughtUp(as_of) => {
                if self.trusted_until.replace(as_of + NEAR_STALENESS).is_none() {
                    self.forget(b"", None);
                }
                self.followed = cursor;
            }
            Step::Failed(error) => tracing::debug!(%error, "a near cache cannot follow changes"),
        }
    }

    fn forget(&mut self, key: &[u8], position: Option<Position>) {
        self.change_count.0 += 1;
        if key.is_empty() {
            self.copies.clear();
            self.changes.fill((self.change_count, position));
            return;
        }
        self.changes[stripe(key)] = (self.change_count, position);
        if self.copies.peek(key).is_some_and(|copy| Some(copy.position) != position) {
            self.copies.remove(key);
        }
    }
}

fn stripe(key: &[u8]) -> usize {
    usize::from(slot_of(key)) % STRIPES
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::codec::{Parts, pack};
    use crate::log::Entry;
    use crate::origin::Origin;

    fn at(seq: u64) -> Position {
        Position { incarnation: 1, seq, timestamp: seq }
    }

    /// A near cache that has followed the log up to entry 5.
    fn near() -> (NearCache<u64>, Instant) {
        let (near, now) = (NearCache::new(1 << 20), Instant::now());
        lock(&near.0).take(Step::CaughtUp(now), at(5));
        (near, now)
    }

    fn read_at(seq: u64, now: Instant) -> NearEntry<u64> {
        NearEntry { value: Some(seq), bytes: 1, position: at(seq), until: now + Duration::from_secs(60) }
    }

    fn change(near: &NearCache<u64>, seq: u64, key: &[u8]) {
        let (items, origin) = (Parts(pack(&[key]).into()), Origin(uuid::Uuid::nil()));
        let entry = Entry { before: at(seq - 1), after: at(seq), origin, counter: 0, items };
        lock(&near.0).take(Step::Entry(entry), at(seq));
    }

    #[test]
    fn a_reply_held_past_an_invalidation_is_not_kept() {
        for changed in [&b"k"[..], b""] {
            let (near, now) = near();
            let sent = near.change_count();
            change(&near, 6, changed);
            near.insert_if_current(b"k", sent, read_at(5, now));
            assert_eq!(near.get(b"k", now), None);
            near.insert_if_current(b"k", sent, read_at(6, now));
            assert_eq!(near.get(b"k", now), Some(Some(6)));
        }
    }

    #[test]
    fn a_copy_is_given_only_once_the_log_has_been_followed_to_it() {
        let (near, now) = near();
        near.insert_if_current(b"k", near.change_count(), read_at(6, now));
        assert_eq!(near.get(b"k", now), None);
        change(&near, 6, b"k");
        assert_eq!(near.get(b"k", now), Some(Some(6)));
        change(&near, 7, b"k");
        assert_eq!(near.get(b"k", now), None);
    }

    #[test]
    fn copies_are_not_given_once_the_log_has_been_silent_for_the_limit() {
        let (near, now) = near();
        near.insert_if_current(b"k", near.change_count(), read_at(5, now));
        assert_eq!(near.get(b"k", now + Duration::from_millis(1999)), Some(Some(5)));
        assert_eq!(near.get(b"k", now + Duration::from_secs(2)), None);
    }

    #[test]
    fn a_gap_in_the_log_ends_every_copy() {
        for gap in [Step::Reset, Step::Lagged(1)] {
            let (near, now) = near();
            near.insert_if_current(b"k", near.change_count(), read_at(5, now));
            lock(&near.0).take(gap, at(6));
            assert_eq!(near.get(b"k", now), None);
            lock(&near.0).take(Step::CaughtUp(now), at(6));
            assert_eq!(near.get(b"k", now), None);
        }
    }
}
