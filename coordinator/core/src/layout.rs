//! A stream's keys, its generations, and where each generation ends in each key.
//!
//! Every shard has a cut for each kept generation that was sealed while it existed, and its cuts never
//! decrease. So each record belongs to exactly one generation: the first whose cut is not below its id.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rsc_protocol::shard::Watermark;
use rsc_protocol::{EntryId, Generation, KeyLayout, ShardIndex, ShardKey, Version};
use serde::{Deserialize, Serialize};

use crate::stored::remote;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    #[serde(with = "remote::KeyLayout")]
    pub(crate) kind: KeyLayout,
    /// The key of every index that was ever used, so that a shard that comes back has its old name.
    pub(crate) keys: Vec<ShardKey>,
    /// The shards that Redis has or is being given: published, prepared, or removed and not yet deleted.
    pub(crate) shards: BTreeMap<ShardIndex, Shard>,
    pub(crate) oldest: Generation,
    /// The shard counts from `oldest` to the published generation.
    pub(crate) counts: VecDeque<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shard {
    /// The version of the last change that concerned this shard's guard alone.
    pub(crate) spec_version: Version,
    /// Redis has not yet confirmed that it created the key for this stream.
    pub(crate) fresh: bool,
    /// The version that ordered its deletion. Until Redis answers, it is neither synced nor read.
    pub(crate) retiring: Option<Version>,
    pub(crate) cuts: Vec<(Generation, EntryId)>,
    #[serde(default)]
    pub(crate) checkpoint: Checkpoint,
}

/// What a leader has verified that a shard held. A later checkpoint compares greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Rises whenever the watermark may go back: after a loss, and when the shard is deleted.
    pub(crate) resets: u64,
    #[serde(with = "remote::Watermark")]
    pub(crate) watermark: Watermark,
}

impl Checkpoint {
    /// Starts over, for a shard that is about to be deleted. The default stays, since format 2 can store no other.
    pub(crate) fn reset(&mut self) {
        if *self != Self::default() {
            *self = Self { resets: self.resets + 1, watermark: Watermark::default() };
        }
    }
}

impl Shard {
    pub(crate) fn cut(&self, generation: Generation) -> Option<EntryId> {
        let at = self.cuts.binary_search_by_key(&generation, |(sealed, _)| *sealed).ok()?;
        Some(self.cuts[at].1)
    }

    /// The last cut of the generations before this one.
    pub(crate) fn cut_before(&self, generation: Generation) -> Option<EntryId> {
        let earlier = self.cuts.partition_point(|(sealed, _)| *sealed < generation);
        self.cuts[..earlier].last().map(|(_, cut)| *cut)
    }

    /// The sealed generation that a record belongs to.
    pub(crate) fn generation_of(&self, id: EntryId) -> Option<Generation> {
        self.cuts.get(self.cuts.partition_point(|(_, cut)| *cut < id)).map(|(sealed, _)| *sealed)
    }
}

impl Layout {
    pub(crate) fn new(kind: KeyLayout, keys: Vec<ShardKey>) -> Self {
        let count = keys.len() as u32;
        let mut layout =
            Self { kind, keys, shards: BTreeMap::new(), oldest: Generation(1), counts: [count].into() };
        layout.prepare(count);
        layout
    }

    pub(crate) fn published(&self) -> Generation {
        Generation(self.oldest.0 + self.counts.len().saturating_sub(1) as u64)
    }

    /// Shards in the published generation.
    pub(crate) fn count(&self) -> u32 {
        self.counts.back().copied().unwrap_or_default()
    }

    fn counts_since(&self, generation: Generation) -> impl Iterator<Item = u32> {
        self.counts.iter().copied().skip(generation.0.saturating_sub(self.oldest.0) as usize)
    }

    pub(crate) fn count_of(&self, generation: Generation) -> u32 {
        self.counts_since(generation).next().unwrap_or_default()
    }

    /// The most shards in `generation` or any later one.
    pub(crate) fn widest_since(&self, generation: Generation) -> u32 {
        self.counts_since(generation).max().unwrap_or_default()
    }

    pub(crate) fn key(&self, shard: ShardIndex) -> Option<&ShardKey> {
        self.keys.get(shard.0 as usize)
    }

    /// The shards that are not being deleted.
    pub(crate) fn kept(&self) -> impl Iterator<Item = (ShardIndex, &Shard)> {
        self.shards.iter().filter(|(_, shard)| shard.retiring.is_none()).map(|(index, shard)| (*index, shard))
    }

    /// A shard that was deleted and created again has no cut for the generations before, and no record.
    pub(crate) fn existed_in(&self, index: ShardIndex, generation: Generation) -> bool {
        self.shards.get(&index).is_some_and(|shard| {
            shard.retiring.is_none()
                && if generation == self.published() { !shard.fresh } else { shard.cut(generation).is_some() }
        })
    }

    /// A generation's shards, without those that were deleted since.
    pub(crate) fn shards_of(&self, generation: Generation) -> BTreeSet<ShardIndex> {
        (0..self.count_of(generation))
            .map(ShardIndex)
            .filter(|&index| self.existed_in(index, generation))
            .collect()
    }

    /// Whether a shard is beyond the shard count of a generation, and can have records in it all the same.
    pub(crate) fn can_be_extra(&self, index: ShardIndex, generation: Generation) -> bool {
        index.0 >= self.count_of(generation) && self.existed_in(index, generation)
    }

    /// Adds those of the first `count` shards that are missing. One that was being deleted is kept after all: the sync
    /// that follows either stops the delete or rebuilds the shard.
    pub(crate) fn prepare(&mut self, count: u32) {
        for index in (0..count).map(ShardIndex) {
            let new = || Shard { fresh: true, ..Shard::default() };
            self.shards.entry(index).or_insert_with(new).retiring = None;
        }
    }

    /// Notes that Redis has every kept shard.
    pub(crate) fn provisioned(&mut self) {
        for shard in self.shards.values_mut().filter(|shard| shard.retiring.is_none()) {
            shard.fresh = false;
        }
    }

    /// Ends the published generation at `cuts`. A shard that was being deleted was not sealed, so
    /// anything that turns up in it belongs to the next.
    pub(crate) fn publish(&mut self, count: u32, cuts: &BTreeMap<ShardIndex, EntryId>) {
        let sealed = self.published();
        for (index, shard) in &mut self.shards {
            let last = shard.cuts.last().map(|(_, cut)| *cut);
            shard.cuts.push((sealed, cuts.get(index).copied().max(last).unwrap_or_default()));
        }
        self.counts.push_back(count);
    }

    /// Forgets the generations before `oldest`. A shard keeps its last cut, above which its ids must
    /// start if it is rebuilt.
    pub(crate) fn prune(&mut self, oldest: Generation) {
        while self.oldest < oldest && self.counts.len() > 1 {
            self.counts.pop_front();
            self.oldest = self.oldest.next();
        }
        for shard in self.shards.values_mut() {
            let old = shard.cuts.partition_point(|(sealed, _)| *sealed < self.oldest);
            shard.cuts.drain(..old.min(shard.cuts.len().saturating_sub(1)));
        }
    }
}
