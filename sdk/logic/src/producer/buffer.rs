//! Shares a producer's buffer among the shards, so that one that is full or down cannot take all of it.
//!
//! Any record may use the first three quarters. The last quarter is divided evenly among the shards, and a shard
//! with nothing in the buffer may always add one record while any room is left. Senders wait in one line for each
//! shard. Records without a key count as one more shard.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroU32;
use std::task::Waker;

use rsc_protocol::shard_for_key;

/// One record's part of the buffer. The caller gives it back with [`Buffer::release`].
#[derive(Debug, PartialEq, Eq)]
pub struct Room {
    layout: u32,
    share: u32,
    weight: usize,
}

/// Names a sender that waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiting(u64);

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
    /// Rises when the shard count changes. Room from before then counts only toward `used`.
    layout: u32,
    /// What each shard has, and last what the records without a key have.
    shares: Vec<usize>,
    /// No line is empty.
    lines: BTreeMap<u32, BTreeMap<Waiting, Waiter>>,
    /// Room that was given to a sender who has not come for it yet.
    granted: BTreeMap<Waiting, Room>,
    arrivals: u64,
}

impl Buffer {
    /// An empty buffer of [`Config::capacity`](super::Config::capacity).
    pub fn new(capacity: usize, shards: u32) -> Self {
        let (lines, granted) = Default::default();
        Self {
            capacity,
            used: 0,
            layout: 0,
            shares: vec![0; shards as usize + 1],
            lines,
            granted,
            arrivals: 0,
        }
    }

    /// Takes room for a record, or joins its shard's line. The caller then uses [`Self::poll`] or [`Self::leave`].
    pub fn take(&mut self, key: Option<&[u8]>, weight: usize) -> Result<Room, Waiting> {
        let share = self.share_of(key);
        if !self.lines.contains_key(&share) && self.fits(share, weight) {
            return Ok(self.occupy(share, weight));
        }
        self.arrivals += 1;
        let waiter = Waiter { key: key.map(Into::into), weight, waker: Waker::noop().clone() };
        self.lines.entry(share).or_default().insert(Waiting(self.arrivals), waiter);
        Err(Waiting(self.arrivals))
    }

    /// The sender's room, if it has some by now. Otherwise `waker` is woken when it does.
    pub fn poll(&mut self, key: Option<&[u8]>, waiting: Waiting, waker: &Waker) -> Option<Room> {
        let share = self.share_of(key);
        if let Some(waiter) = self.lines.get_mut(&share).and_then(|line| line.get_mut(&waiting)) {
            waiter.waker.clone_from(waker);
        }
        self.granted.remove(&waiting)
    }

    /// The sender has given up. It does nothing if the sender has taken its room.
    pub fn leave(&mut self, key: Option<&[u8]>, waiting: Waiting) {
        let share = self.share_of(key);
        if let Some(room) = self.granted.remove(&waiting) {
            self.release([room]);
        } else if self.lines.get_mut(&share).is_some_and(|line| line.remove(&waiting).is_some()) {
            self.serve([share]);
        }
    }

    /// Frees room, and gives it to those who wait.
    pub fn release(&mut self, rooms: impl IntoIterator<Item = Room>) {
        for Room { layout, share, weight } in rooms {
            self.used -= weight;
            if layout == self.layout {
                self.shares[share as usize] -= weight;
            }
        }
        self.serve(Vec::from_iter(self.lines.keys().copied()));
    }

    /// Follows a reshard.
    pub fn set_shards(&mut self, shards: u32) {
        if self.shares.len() != shards as usize + 1 {
            (self.layout, self.shares) = (self.layout.wrapping_add(1), vec![0; shards as usize + 1]);
            for (waiting, waiter) in std::mem::take(&mut self.lines).into_values().flatten() {
                self.lines.entry(self.share_of(waiter.key.as_deref())).or_default().insert(waiting, waiter);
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

    fn occupy(&mut self, share: u32, weight: usize) -> Room {
        self.used += weight;
        self.shares[share as usize] += weight;
        Room { layout: self.layout, share, weight }
    }

    /// Gives room to the heads of these lines for as long as any fits, to the one that has waited longest first.
    fn serve(&mut self, shares: impl IntoIterator<Item = u32>) {
        let mut heads = BinaryHeap::from_iter(shares.into_iter().filter_map(|share| self.head(share)));
        while let Some(Reverse((waiting, share, weight))) = heads.pop() {
            if self.fits(share, weight)
                && let Some(waiter) = self.lines.get_mut(&share).and_then(|line| line.remove(&waiting))
            {
                let room = self.occupy(share, weight);
                self.granted.insert(waiting, room);
                waiter.waker.wake();
                heads.extend(self.head(share));
            }
        }
    }

    /// Forgets the line if it is empty.
    fn head(&mut self, share: u32) -> Option<Reverse<(Waiting, u32, usize)>> {
        let head = self.lines.get(&share)?.first_key_value();
        let head = head.map(|(&waiting, waiter)| Reverse((waiting, share, waiter.weight)));
        if head.is_none() {
            self.lines.remove(&share);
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

    fn fill(buffer: &mut Buffer, key: &[u8], weight: usize) -> (Vec<Room>, Waiting) {
        let mut rooms = Vec::new();
        loop {
            match buffer.take(Some(key), weight) {
                Ok(room) => rooms.push(room),
                Err(waiting) => return (rooms, waiting),
            }
        }
    }

    #[test]
    fn however_many_shards_are_stuck_the_last_has_room_also_for_a_large_record() {
        let mut buffer = Buffer::new(1600, 7);
        let taken = Vec::from_iter((0..6).map(|shard| fill(&mut buffer, &key_of(shard, 7), 10).0.len()));
        assert_eq!(taken, [120, 5, 5, 5, 5, 5]);
        assert_eq!(fill(&mut buffer, &key_of(6, 7), 400).0.len(), 1);
        assert!(buffer.take(None, 10).is_err(), "the buffer is over its size by one record at most");
        assert_eq!(fill(&mut Buffer::new(1600, 1), &key_of(0, 1), 10).0.len(), 160);
    }

    #[test]
    fn a_keys_senders_get_room_in_order_through_a_reshard_and_one_that_leaves_holds_nothing() {
        let (mut buffer, key) = (Buffer::new(40, 1), key_of(0, 1));
        let (mut rooms, first) = fill(&mut buffer, &key, 10);
        let [large, small] = [30, 10].map(|weight| buffer.take(Some(&key), weight).unwrap_err());
        let poll = |buffer: &mut Buffer, waiting| buffer.poll(Some(&key), waiting, Waker::noop());
        buffer.set_shards(3);
        buffer.release(rooms.drain(..3));
        assert_eq!((poll(&mut buffer, large), poll(&mut buffer, small)), (None, None));
        buffer.leave(Some(&key), large);
        rooms.push(poll(&mut buffer, small).unwrap());
        buffer.leave(Some(&key), first);
        buffer.release(rooms);
        assert!(buffer.used == 0 && buffer.shares == [0; 4] && buffer.lines.is_empty());
    }
}
