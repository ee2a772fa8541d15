//! Shares a producer's buffer among the shards, so that one that is full or down cannot take all of it.
//!
//! Any record may use the first three quarters. The last quarter is divided evenly among the shards, and a
//! shard with nothing in the buffer may always add one record while any room is left. Waiting senders queue
//! by shard. Records without a key count as one more shard.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroU32;
use std::task::Waker;

use rsc_protocol::shard_for_key;

/// One record's part of the buffer. The caller gives it back with [`Buffer::release`].
#[derive(Debug, PartialEq, Eq)]
pub struct Permit {
    layout: u32,
    route: Route,
    /// At most the buffer's capacity.
    weight: u32,
}

impl Permit {
    /// Where the buffer expects the record to go, so that its key need not be hashed again.
    pub fn route(&self) -> Route {
        self.route
    }
}

/// The shard of a record's key among so many shards. It means nothing for a record without a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub(super) shard: u32,
    pub(super) shards: u32,
}

/// Names a sender that waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(u64);

#[derive(Debug)]
struct Waiter {
    key: Option<Box<[u8]>>,
    weight: usize,
    waker: Waker,
}

/// The room that records without an outcome take, and the senders that wait for some.
#[derive(Debug)]
pub struct Buffer {
    capacity: usize,
    used: usize,
    /// Rises when the shard count changes. Older permits count only toward `used`.
    layout: u32,
    /// What each shard has, and last what the records without a key have.
    shares: Vec<usize>,
    /// The waiting senders of each share, in order of arrival. No queue is empty.
    waiters: BTreeMap<u32, BTreeMap<WaiterId, Waiter>>,
    /// Permits that their senders have not picked up yet.
    unclaimed: BTreeMap<WaiterId, Permit>,
    arrivals: u64,
}

impl Buffer {
    /// An empty buffer of [`Config::capacity`](crate::producer::Config::capacity).
    pub fn new(capacity: usize, shards: u32) -> Self {
        let (waiters, unclaimed) = Default::default();
        Self {
            capacity,
            used: 0,
            layout: 0,
            shares: vec![0; shards as usize + 1],
            waiters,
            unclaimed,
            arrivals: 0,
        }
    }

    /// Takes a permit for a record, or joins its shard's queue. The caller then uses [`Self::poll`] or
    /// [`Self::leave`].
    pub fn take(&mut self, key: Option<&[u8]>, weight: usize) -> Result<Permit, WaiterId> {
        let share = self.share_of(key);
        if !self.waiters.contains_key(&share) && self.fits(share, weight) {
            return Ok(self.occupy(share, weight));
        }
        self.arrivals += 1;
        let waiter = Waiter { key: key.map(Into::into), weight, waker: Waker::noop().clone() };
        self.waiters.entry(share).or_default().insert(WaiterId(self.arrivals), waiter);
        Err(WaiterId(self.arrivals))
    }

    /// The sender's permit, if it has one by now. Otherwise `waker` is woken when it does.
    pub fn poll(&mut self, key: Option<&[u8]>, id: WaiterId, waker: &Waker) -> Option<Permit> {
        let share = self.share_of(key);
        if let Some(waiter) = self.waiters.get_mut(&share).and_then(|queue| queue.get_mut(&id)) {
            waiter.waker.clone_from(waker);
        }
        self.unclaimed.remove(&id)
    }

    /// The sender has stopped waiting. This does nothing if it has taken its permit.
    pub fn leave(&mut self, key: Option<&[u8]>, id: WaiterId) {
        let share = self.share_of(key);
        if let Some(permit) = self.unclaimed.remove(&id) {
            self.release([permit]);
        } else if self.waiters.get_mut(&share).is_some_and(|queue| queue.remove(&id).is_some()) {
            self.wake_waiters([share]);
        }
    }

    /// Frees room, and gives it to those who wait.
    pub fn release(&mut self, permits: impl IntoIterator<Item = Permit>) {
        for Permit { layout, route, weight } in permits {
            self.used -= weight as usize;
            if layout == self.layout {
                self.shares[route.shard as usize] -= weight as usize;
            }
        }
        self.wake_waiters(Vec::from_iter(self.waiters.keys().copied()));
    }

    /// Follows a reshard.
    pub fn set_shards(&mut self, shards: u32) {
        if self.shares.len() != shards as usize + 1 {
            (self.layout, self.shares) = (self.layout.wrapping_add(1), vec![0; shards as usize + 1]);
            for (id, waiter) in std::mem::take(&mut self.waiters).into_values().flatten() {
                self.waiters.entry(self.share_of(waiter.key.as_deref())).or_default().insert(id, waiter);
            }
            self.release([]);
        }
    }

    /// The shard count that it goes by.
    pub fn shards(&self) -> u32 {
        self.shares.len() as u32 - 1
    }

    fn share_of(&self, key: Option<&[u8]>) -> u32 {
        let shards = self.shards();
        key.zip(NonZeroU32::new(shards)).map_or(shards, |(key, count)| shard_for_key(key, count).0)
    }

    fn fits(&self, share: u32, weight: usize) -> bool {
        // With one shard there is no other to keep room for.
        let kept = if self.shares.len() > 2 { self.capacity / 4 } else { 0 };
        let (own, after) = (self.shares[share as usize], self.used + weight);
        after <= self.capacity - kept
            || (after <= self.capacity && own + weight <= kept / self.shares.len())
            || (own == 0 && self.used < self.capacity)
    }

    fn occupy(&mut self, share: u32, weight: usize) -> Permit {
        self.used += weight;
        self.shares[share as usize] += weight;
        Permit {
            layout: self.layout,
            route: Route { shard: share, shards: self.shards() },
            weight: weight as u32,
        }
    }

    /// Gives permits to the heads of these queues for as long as any fits, longest wait first.
    fn wake_waiters(&mut self, shares: impl IntoIterator<Item = u32>) {
        let mut heads = BinaryHeap::from_iter(shares.into_iter().filter_map(|share| self.head(share)));
        while let Some(Reverse((id, share, weight))) = heads.pop() {
            if self.fits(share, weight)
                && let Some(waiter) = self.waiters.get_mut(&share).and_then(|queue| queue.remove(&id))
            {
                let permit = self.occupy(share, weight);
                self.unclaimed.insert(id, permit);
                waiter.waker.wake();
                heads.extend(self.head(share));
            }
        }
    }

    /// The first waiter of a queue. An empty queue is removed.
    fn head(&mut self, share: u32) -> Option<Reverse<(WaiterId, u32, usize)>> {
        let head = self.waiters.get(&share)?.first_key_value();
        let head = head.map(|(&id, waiter)| Reverse((id, share, waiter.weight)));
        if head.is_none() {
            self.waiters.remove(&share);
        }
        head
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_of(shard: u32, shards: u32) -> Vec<u8> {
        let mut keys = (0u32..).map(|number| number.to_string().into_bytes());
        keys.find(|key| shard_for_key(key, shards.try_into().unwrap()).0 == shard).unwrap()
    }

    fn fill(buffer: &mut Buffer, key: &[u8], weight: usize) -> (Vec<Permit>, WaiterId) {
        let mut permits = Vec::new();
        loop {
            match buffer.take(Some(key), weight) {
                Ok(permit) => permits.push(permit),
                Err(id) => return (permits, id),
            }
        }
    }

    #[test]
    fn however_many_shards_are_stuck_the_last_has_room_also_for_a_large_record() {
        let mut buffer = Buffer::new(1600, 7);
        let taken = Vec::from_iter((0..6).map(|shard| fill(&mut buffer, &key_of(shard, 7), 10).0.len()));
        assert_eq!(taken, [120, 5, 5, 5, 5, 5]);
        assert_eq!(fill(&mut buffer, &key_of(6, 7), 400).0.len(), 1);
        assert_eq!(
            buffer.take(None, 10),
            Err(WaiterId(8)),
            "the buffer is over its size by one record at most"
        );
        assert_eq!(fill(&mut Buffer::new(1600, 1), &key_of(0, 1), 10).0.len(), 160);
    }

    #[test]
    fn a_keys_senders_get_room_in_order_through_a_reshard_and_one_that_leaves_holds_nothing() {
        let (mut buffer, key) = (Buffer::new(40, 1), key_of(0, 1));
        let (mut permits, first) = fill(&mut buffer, &key, 10);
        let [large, small] = [30, 10].map(|weight| buffer.take(Some(&key), weight).unwrap_err());
        let poll = |buffer: &mut Buffer, id| buffer.poll(Some(&key), id, Waker::noop());
        buffer.set_shards(3);
        buffer.release(permits.drain(..3));
        assert_eq!((poll(&mut buffer, large), poll(&mut buffer, small)), (None, None));
        buffer.leave(Some(&key), large);
        permits.push(poll(&mut buffer, small).unwrap());
        buffer.leave(Some(&key), first);
        buffer.release(permits);
        assert!(buffer.used == 0 && buffer.shares == [0; 4] && buffer.waiters.is_empty());
    }
}
