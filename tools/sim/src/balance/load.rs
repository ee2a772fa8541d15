//! A steady load of skewed keys, and the best that members could do with it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use fastrand::Rng;
use rsc_protocol::{GroupOrder, KeyHash, ShardIndex, shard_for_key};

use super::member::Record;
use crate::limits::BALANCE_EVEN_RECORDS;

pub(super) struct Key {
    pub(super) shard: ShardIndex,
    pub(super) hash: KeyHash,
    /// What one of its records takes a member of full speed, in seconds.
    pub(super) cost: f64,
    /// Its share of the records.
    share: f64,
}

impl Key {
    /// Its part of the handler time of an average record.
    pub(super) fn work(&self) -> f64 {
        self.share * self.cost
    }
}

pub(super) struct Load {
    pub(super) keys: Vec<Key>,
    /// Records a second. They arrive at random times.
    pub(super) rate: f64,
    /// The key of each record, over and over.
    sequence: Vec<usize>,
    sent: usize,
    next_at: f64,
}

impl Load {
    /// Like the airports of flights: 220 keys, of which the busiest has 5.5 % of the records.
    pub(super) fn generate(rng: &mut Rng) -> Vec<String> {
        let names = rng.u16(..);
        (0..5000).map(|_| format!("{names}-{}", (4.0 * 56_f64.powf(rng.f64())) as u32)).collect()
    }

    /// It sends nothing until it has a rate.
    pub(super) fn of(recorded: &[String], shards: NonZeroU32, cost: f64) -> Self {
        let (mut keys, mut numbers) = (Vec::new(), BTreeMap::new());
        let number = |name| {
            let name: &[u8] = String::as_bytes(name);
            let number = *numbers.entry(name).or_insert_with(|| {
                keys.push(Key {
                    shard: shard_for_key(name, shards),
                    hash: KeyHash::of(Some(name)),
                    cost,
                    share: 0.0,
                });
                keys.len() - 1
            });
            keys[number].share += 1.0 / recorded.len() as f64;
            number
        };
        let sequence = recorded.iter().map(number).collect();
        Self { keys, rate: 0.0, sequence, sent: 0, next_at: 0.0 }
    }

    /// Gives each shard the same share of the records, in a random order that does not repeat within a measurement.
    pub(super) fn even_out(&mut self, rng: &mut Rng) {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        self.sequence.iter().for_each(|&key| shards.entry(self.keys[key].shard).or_default().push(key));
        let turns = shards.values().cycle().take(shards.len() * BALANCE_EVEN_RECORDS);
        self.sequence = turns.map(|keys| keys[rng.usize(..keys.len())]).collect();
        rng.shuffle(&mut self.sequence);
        self.keys.iter_mut().for_each(|key| key.share = 0.0);
        self.sequence.iter().for_each(|&key| self.keys[key].share += 1.0 / self.sequence.len() as f64);
    }

    /// The next record that arrives before `now`.
    pub(super) fn next(&mut self, now: f64, rng: &mut Rng) -> Option<Record> {
        if self.rate == 0.0 {
            self.next_at = now;
        }
        if self.next_at >= now {
            return None;
        }
        let (arrived, key) = (self.next_at, self.sequence[self.sent % self.sequence.len()]);
        self.sent += 1;
        self.next_at -= (1.0 - rng.f64()).ln() / self.rate;
        Some(Record { arrived, key: (key, self.keys[key].hash), cost: self.keys[key].cost })
    }

    /// The least work that the busiest of members with these speeds can have. For a group ordered by key it is a lower bound.
    pub(super) fn best(&self, order: GroupOrder, speeds: &[f64]) -> f64 {
        let works = self.keys.iter().map(Key::work);
        if order == GroupOrder::Key {
            let even = works.clone().sum::<f64>() / speeds.iter().sum::<f64>();
            return even.max(works.fold(0.0, f64::max) / speeds.iter().copied().fold(0.0, f64::max));
        }
        let mut shards = BTreeMap::<_, f64>::new();
        self.keys.iter().for_each(|key| *shards.entry(key.shard).or_default() += key.work());
        let mut shards = Vec::from_iter(shards.into_values());
        shards.sort_by(|a, b| b.total_cmp(a));
        least_peak(&shards, &mut Vec::from_iter(speeds.iter().map(|&speed| (speed, 0.0))), f64::INFINITY)
    }
}

/// Tries every way to give `shards` to members, each a speed and a load, that could beat `best`.
fn least_peak(shards: &[f64], members: &mut [(f64, f64)], mut best: f64) -> f64 {
    let peak = members.iter().map(|(_, load)| *load).fold(0.0, f64::max);
    let Some((shard, rest)) = shards.split_first().filter(|_| peak < best) else { return best.min(peak) };
    for at in 0..members.len() {
        let (speed, load) = members[at];
        if !members[..at].contains(&(speed, load)) {
            members[at].1 += shard / speed;
            best = least_peak(rest, members, best);
            members[at].1 = load;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_possible_is_not_what_a_greedy_choice_gives() {
        let best = |shards: &[f64], speeds: [f64; 2]| {
            least_peak(shards, &mut speeds.map(|it| (it, 0.0)), f64::INFINITY)
        };
        assert_eq!(best(&[3.0, 3.0, 2.0, 2.0, 2.0], [1.0, 1.0]), 6.0);
        assert_eq!(best(&[3.0, 3.0, 2.0, 2.0, 2.0], [1.0, 0.5]), 8.0);
    }
}
