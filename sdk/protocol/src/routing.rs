//! From a record's key to a shard, and from a shard to a Redis key and slot.
//!
//! Clients in other languages compute the same from `docs/reference/routing.md`, so none of this may ever change.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::ShardIndex;
use crate::names::StreamName;

/// Slots in a Redis Cluster.
pub const SLOT_COUNT: u16 = 16_384;

fn murmur(mut bytes: &[u8], seed: u32) -> u32 {
    murmur3::murmur3_32(&mut bytes, seed).expect("reading a slice cannot fail")
}

/// The shard of `key` among `shard_count` shards.
pub fn shard_for_key(key: &[u8], shard_count: NonZeroU32) -> ShardIndex {
    // Hashes in the last, partial round of the modulus would favour the low shards, so they are redrawn.
    let fair_below = (1 << 32) - (1u64 << 32) % u64::from(shard_count.get());
    let mut hash = murmur(key, 0);
    let mut attempt = 0u32;
    while u64::from(hash) >= fair_below {
        attempt += 1;
        hash = murmur(key, murmur(&attempt.to_le_bytes(), 0));
    }
    ShardIndex(hash % shard_count)
}

/// The Redis Cluster slot of a Redis key.
pub fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|&byte| byte == b'}').filter(|&len| len > 0).map(|len| &rest[..len])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOT_COUNT
}

/// The Redis key of a shard's stream. It never changes once chosen.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct ShardKey(Arc<str>);

impl ShardKey {
    /// The key in the `plain` layout: `orders:3`.
    pub fn plain(stream: &StreamName, shard: ShardIndex) -> Self {
        Self(format!("{stream}:{shard}").into())
    }

    /// The key in the `balanced` layout, where `tag` alone decides the slot: `orders:3:{417}`.
    pub fn tagged(stream: &StreamName, shard: ShardIndex, tag: u32) -> Self {
        Self(format!("{stream}:{shard}:{{{tag}}}").into())
    }

    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key's Redis Cluster slot.
    pub fn slot(&self) -> u16 {
        slot_of(self.0.as_bytes())
    }
}

impl fmt::Display for ShardKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Which slots share a primary. A Redis that is not a cluster is one primary with every slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlotMap {
    /// Each primary's slots, ordered by its lowest slot.
    pub primaries: Vec<Vec<RangeInclusive<u16>>>,
}

impl SlotMap {
    /// One primary with every slot.
    pub fn single() -> Self {
        Self { primaries: vec![vec![0..=SLOT_COUNT - 1]] }
    }

    /// The place in [`Self::primaries`] of the primary that serves `slot`.
    pub fn primary_of(&self, slot: u16) -> Option<usize> {
        self.primaries.iter().position(|ranges| ranges.iter().any(|range| range.contains(&slot)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_murmur3_x86_32() {
        assert_eq!(murmur(b"", 1), 0x514e_28b7);
        assert_eq!(murmur(b"hello", 0), 0x248b_fa47);
        assert_eq!(shard_for_key(b"hello", 12.try_into().unwrap()), ShardIndex(0x248b_fa47 % 12));
    }

    #[test]
    fn redrawing_keeps_a_huge_count_fair() {
        // With 3 * 2^30 shards, a plain modulus would put half of all keys in the lowest third.
        let count = NonZeroU32::new(3 << 30).unwrap();
        let low = (0..3000u32).filter(|key| shard_for_key(&key.to_be_bytes(), count).0 < 1 << 30).count();
        assert!((900..1100).contains(&low), "{low}");
    }

    #[test]
    fn slots_follow_hash_tags() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"{orders:3}:guard"), slot_of(b"orders:3"));
        assert_eq!(slot_of(b"a{b}{c}"), slot_of(b"b"));
        assert_ne!(slot_of(b"a{}{b}"), slot_of(b"b"));
    }

    #[test]
    fn routing_matches_the_vectors_of_another_implementation() {
        let vectors = Vec::from_iter(include_str!("../tests/fixtures/routing-vectors.jsonl").lines());
        assert!(vectors.len() > 50);
        for line in vectors {
            let vector: serde_json::Value = serde_json::from_str(line).unwrap();
            let count = NonZeroU32::new(vector["shardCount"].as_u64().unwrap() as u32).unwrap();
            let shard = shard_for_key(vector["key"].as_str().unwrap().as_bytes(), count);
            assert_eq!(vector["shard"], shard.0, "{line}");
        }
    }

    #[test]
    fn routing_matches_the_examples_in_the_docs() {
        let rows = include_str!("../../../docs/reference/routing.md")
            .lines()
            .filter_map(|it| it.strip_prefix("| `"));
        let checked = rows.map(|row| {
            let cells = Vec::from_iter(row.split(['`', '|', ',']).map(str::trim).filter(|it| !it.is_empty()));
            let (key, count) = (cells[0].as_bytes(), cells[2].parse().unwrap());
            assert_eq!(
                [murmur(key, 0), shard_for_key(key, count).0].map(|it| it.to_string()),
                [cells[1], cells[3]]
            );
        });
        assert_eq!(checked.count(), 4);
    }
}
