//! Slices: the ranges of a second key hash by which a group's members share one shard.
//!
//! Guards and held keys are stored under this hash, so it may never change.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::ids::ShardIndex;

/// Stands for a key: its XXH3 hash, which is independent of the routing hash. As text it has 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// The records without a key count as one key. A version 1 producer may have routed them by a key that we cannot see.
    pub const NO_KEY: Self = Self(0);

    /// The hash of a record's key.
    pub fn of(key: Option<&[u8]>) -> Self {
        key.map_or(Self::NO_KEY, |key| Self(xxh3_64(key).max(1)))
    }

    /// Its top 16 bits, which decide its slice.
    pub fn point(self) -> u16 {
        (self.0 >> 48) as u16
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not a [`KeyHash`] or a [`KeyRange`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid text {text:?}: expected {expected}")]
pub struct InvalidHash {
    text: String,
    expected: &'static str,
}

impl InvalidHash {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(64).collect(), expected }
    }
}

fn hexadecimal(text: &str, digits: usize) -> Option<u64> {
    let is_whole = text.len() == digits && !text.starts_with('+');
    u64::from_str_radix(text, 16).ok().filter(|_| is_whole)
}

impl FromStr for KeyHash {
    type Err = InvalidHash;

    fn from_str(text: &str) -> Result<Self, InvalidHash> {
        hexadecimal(text, 16)
            .map(Self)
            .ok_or_else(|| InvalidHash::new(text, "a key's hash of 16 hexadecimal digits"))
    }
}

/// The keys whose [`KeyHash::point`] lies between two bounds, both included. As text it is `0000-7fff`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KeyRange {
    first: u16,
    last: u16,
}

impl KeyRange {
    /// Every key.
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    /// None if it would be empty.
    pub fn new(first: u16, last: u16) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    /// Its lowest point.
    pub fn first(self) -> u16 {
        self.first
    }

    /// Its highest point.
    pub fn last(self) -> u16 {
        self.last
    }

    /// Its share of all points, from 0 to 1.
    pub fn share(self) -> f64 {
        (f64::from(self.last - self.first) + 1.0) / 65_536.0
    }

    fn points(self) -> usize {
        usize::from(self.last - self.first) + 1
    }

    /// Which of its `count` equal parts has this key, if any does.
    pub fn part_of(self, key: KeyHash, count: usize) -> Option<usize> {
        self.contains(key).then(|| usize::from(key.point() - self.first) * count / self.points())
    }

    /// These of its `count` equal parts. None if they have no point.
    pub fn parts(self, parts: Range<usize>, count: usize) -> Option<Self> {
        let edge =
            |part: usize| usize::from(self.first) + (part.min(count) * self.points()).div_ceil(count.max(1));
        Self::new(edge(parts.start).try_into().ok()?, edge(parts.end).checked_sub(1)?.try_into().ok()?)
    }

    /// Whether it has this key.
    pub fn contains(self, key: KeyHash) -> bool {
        (self.first..=self.last).contains(&key.point())
    }

    /// The points that both have.
    pub fn intersection(self, other: Self) -> Option<Self> {
        Self::new(self.first.max(other.first), self.last.min(other.last))
    }

    /// The points below `point`, and the rest, unless either would be empty.
    pub fn split_at(self, point: u16) -> Option<(Self, Self)> {
        Self::new(self.first, point.checked_sub(1)?).zip(Self::new(point, self.last))
    }

    /// Both together, if `next` begins where this ends.
    pub fn join(self, next: Self) -> Option<Self> {
        (self.last.checked_add(1) == Some(next.first)).then_some(Self { last: next.last, ..self })
    }
}

impl Default for KeyRange {
    fn default() -> Self {
        Self::ALL
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}-{:04x}", self.first, self.last)
    }
}

impl fmt::Debug for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for KeyRange {
    type Err = InvalidHash;

    fn from_str(text: &str) -> Result<Self, InvalidHash> {
        let point = |text| Some(hexadecimal(text, 4)? as u16);
        text.split_once('-')
            .and_then(|(first, last)| Self::new(point(first)?, point(last)?))
            .ok_or_else(|| InvalidHash::new(text, "a range of key hashes like 0000-7fff"))
    }
}

macro_rules! as_string {
    ($($name:ident),+) => {$(
        impl TryFrom<String> for $name {
            type Error = InvalidHash;

            fn try_from(text: String) -> Result<Self, InvalidHash> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::schema::Schema> {
                String::schema()
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $name {}
    )+};
}
as_string!(KeyHash, KeyRange);

/// Some of one shard's keys. It is what a member is granted. In a group ordered by shard, it has them all.
///
/// It is stored as one number, which for a whole shard is the shard's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Slice {
    /// The shard.
    pub shard: ShardIndex,
    /// The keys.
    pub keys: KeyRange,
}

impl Slice {
    /// All of a shard's keys.
    pub const fn whole(shard: ShardIndex) -> Self {
        Self { shard, keys: KeyRange::ALL }
    }

    /// Whether it has all of its shard's keys.
    pub fn is_whole(self) -> bool {
        self.keys == KeyRange::ALL
    }

    /// Whether a record can be in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.shard == other.shard && self.keys.intersection(other.keys).is_some()
    }

    /// The bounds between which an ordered map has every slice of `shard`.
    pub fn all_of(shard: ShardIndex) -> std::ops::RangeInclusive<Self> {
        let point = |point| Self { shard, keys: KeyRange { first: point, last: point } };
        point(0)..=point(u16::MAX)
    }
}

impl From<Slice> for u64 {
    fn from(Slice { shard, keys }: Slice) -> Self {
        u64::from(keys.first) << 48 | u64::from(!keys.last) << 32 | u64::from(shard.0)
    }
}

impl TryFrom<u64> for Slice {
    type Error = InvalidHash;

    fn try_from(number: u64) -> Result<Self, InvalidHash> {
        let keys = KeyRange::new((number >> 48) as u16, !((number >> 32) as u16));
        let keys = keys.ok_or_else(|| InvalidHash::new(&number.to_string(), "the number of a slice"))?;
        Ok(Self { shard: ShardIndex(number as u32), keys })
    }
}

/// `3` for a whole shard, and else `3/0000-7fff`.
impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_whole() { self.shard.fmt(f) } else { write!(f, "{}/{}", self.shard, self.keys) }
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_xxh3_with_no_seed() {
        assert_eq!(KeyHash::of(Some(b"")).to_string(), "2d06800538d394c2");
        assert_eq!(KeyHash::of(Some(b"")).point(), 0x2d06);
        assert_eq!(KeyHash::of(None), KeyHash::NO_KEY);
    }

    #[test]
    fn halves_are_disjoint_and_join_again() {
        let (low, high) = KeyRange::ALL.split_at(0x8000).unwrap();
        assert_eq!((low.to_string(), "8000-FFFF".parse()), ("0000-7fff".into(), Ok(high)));
        assert_eq!(
            (low.intersection(high), low.join(high), high.join(low)),
            (None, Some(KeyRange::ALL), None)
        );
        assert_eq!([low.split_at(0), low.split_at(0x8000), high.split_at(0x8000)], [None; 3]);
        for text in ["7fff-0000", "0-1", "+000-0001", "0000", ""] {
            assert!(text.parse::<KeyRange>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_whole_shard_is_stored_as_its_index() {
        assert_eq!(u64::from(Slice::whole(ShardIndex(7))), 7);
        let part = Slice { shard: ShardIndex(7), keys: KeyRange::new(3, 9).unwrap() };
        assert_eq!(Slice::try_from(u64::from(part)), Ok(part));
        assert!(Slice::all_of(ShardIndex(7)).contains(&part));
        assert!(Slice::try_from(u64::MAX).is_err());
    }
}
