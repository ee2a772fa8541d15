//! The records that a source has been given above its floor, and whether the marks in Redis agree with them.
//!
//! A mark stands for every earlier record of its shard. If it stems from another input, or from an outbox that Redis has rolled
//! back, believing it would drop records. So the floor rises only while every mark that was seen is verified.

use std::collections::{BTreeMap, VecDeque};

use rsc_protocol::shard::Mark;

#[derive(Debug, Default)]
pub(super) struct History {
    floor: Mark,
    /// The last record of each run that shares a token.
    above: VecDeque<Mark>,
    /// The tokens of marks beyond the last record, by number.
    unverified: BTreeMap<u64, u64>,
    /// The number of a mark that names a record which this history lacks.
    diverged_at: Option<u64>,
}

impl History {
    pub(super) fn starting_at(floor: Mark) -> Self {
        Self { floor, ..Self::default() }
    }

    pub(super) fn floor(&self) -> Mark {
        self.floor
    }

    pub(super) fn last(&self) -> Mark {
        self.above.back().copied().unwrap_or(self.floor)
    }

    pub(super) fn len(&self) -> usize {
        self.above.len()
    }

    pub(super) fn highest_unverified(&self) -> Option<u64> {
        self.unverified.last_key_value().map(|(number, _)| *number)
    }

    pub(super) fn lowest_unverified(&self) -> Option<Mark> {
        self.unverified.first_key_value().map(|(&number, &token)| Mark { number, token })
    }

    pub(super) fn diverged_at(&self) -> Option<u64> {
        self.diverged_at
    }

    pub(super) fn diverge_at(&mut self, number: u64) {
        self.diverged_at.get_or_insert(number);
    }

    pub(super) fn is_verified(&self) -> bool {
        self.unverified.is_empty() && self.diverged_at.is_none()
    }

    /// Adds the records after the last one, through `last`.
    pub(super) fn push(&mut self, last: Mark) {
        self.above.push_back(last);
        while let Some(seen) = self.unverified.first_entry().filter(|seen| *seen.key() <= last.number) {
            let (number, token) = seen.remove_entry();
            self.verify(Mark { number, token });
        }
    }

    /// The mark of a record above the floor.
    pub(super) fn mark_of(&self, number: u64) -> Option<Mark> {
        let run = self.above.get(self.above.partition_point(|run| run.number < number))?;
        Some(Mark { number, token: run.token })
    }

    /// Checks a mark from Redis, now or once its record is added.
    pub(super) fn verify(&mut self, mark: Mark) {
        match self.mark_of(mark.number) {
            _ if mark.number <= self.floor.number => {}
            Some(own) if own != mark => self.diverge_at(mark.number),
            Some(_) => {}
            None => _ = self.unverified.insert(mark.number, mark.token),
        }
    }

    /// Every record below `unstored` is stored, or every one if there is none.
    pub(super) fn settle(&mut self, unstored: Option<u64>) {
        if self.is_verified() {
            let stored = self.above.partition_point(|run| unstored.is_none_or(|number| run.number < number));
            self.floor = self.above.drain(..stored).next_back().unwrap_or(self.floor);
        }
    }

    /// Takes in a floor that another relay of the source may have raised.
    pub(super) fn raise_floor(&mut self, floor: Mark) {
        if floor.number > self.floor.number {
            self.floor = floor;
            self.above.retain(|run| run.number > floor.number);
            self.unverified.retain(|number, _| *number > floor.number);
        }
    }
}
