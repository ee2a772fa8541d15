//! A record's place in the order of its key, as one value that a database can compare.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::ids::{EntryId, Generation, Incarnation, ShardIndex};
use crate::shard::{Place, RecordId};

/// A value that rises from each record of a key to the next, and is the same on every delivery of a record.
///
/// Its text is always [`Self::DIGITS`] decimal digits. So it sorts the same as bytes, as text in any collation, and as a
/// number. Store it as text, and do not take it apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence {
    stream: Incarnation,
    // Within one generation, a key's records are all in one shard, so their ids order them.
    generation: Generation,
    id: EntryId,
    /// Above 0 for a redriven record, which lies between `id` and the next.
    redrive: u64,
    /// Tells apart the records of different keys that have the same id.
    shard: ShardIndex,
}

impl Sequence {
    /// The length of its text.
    pub const DIGITS: usize = 82;

    #[doc(hidden)]
    pub fn new(stream: Incarnation, generation: Generation, record: RecordId, place: Place) -> Self {
        let (id, redrive) = match place {
            Place::Stored | Place::Undecided => (record.id, 0),
            Place::After { id, number } => (id, number),
        };
        Self { stream, generation, id, redrive, shard: record.shard }
    }

    /// For a client in another language, which makes the text only if it is asked for.
    #[doc(hidden)]
    pub fn to_parts(self) -> [u64; 6] {
        [self.stream.0, self.generation.0, self.id.ms, self.id.seq, self.redrive, self.shard.0.into()]
    }

    #[doc(hidden)]
    pub fn from_parts([stream, generation, ms, seq, redrive, shard]: [u64; 6]) -> Self {
        let (stream, generation) = (Incarnation(stream), Generation(generation));
        Self { stream, generation, id: EntryId { ms, seq }, redrive, shard: ShardIndex(shard as u32) }
    }
}

// Users' databases hold this text, so it must never change. Letters or separators would sort differently in some locales.
impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stream, generation, id: EntryId { ms, seq }, redrive, shard } = self;
        write!(f, "{:016}{:010}{ms:020}{seq:020}{redrive:012}{:04}", stream.0, generation.0, shard.0)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Sequence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequence(stream: u64, generation: u64, shard: u32, id: &str, place: Place) -> Sequence {
        let record = RecordId { shard: ShardIndex(shard), id: id.parse().unwrap() };
        Sequence::new(Incarnation(stream), Generation(generation), record, place)
    }

    #[test]
    fn its_text_is_fixed() {
        let parts = [
            "0000000000000007",
            "0000000002",
            "00000001767225600000",
            "00000000000000000011",
            "000000000000",
            "0003",
        ];
        assert_eq!(sequence(7, 2, 3, "1767225600000-11", Place::Stored).to_string(), parts.concat());
    }

    #[test]
    fn its_text_sorts_as_it_does() {
        let after = |number| Place::After { id: "9-9".parse().unwrap(), number };
        let rising = [
            sequence(9, 9, 4095, "9-9", Place::Stored),
            sequence(9, 9, 1, "50-1099511627776", after(9)),
            sequence(9, 9, 0, "40-1099511627776", after(10)),
            sequence(9, 9, 0, "9-10", Place::Stored),
            sequence(9, 9, 0, "10-0", Place::Stored),
            sequence(9, 9, 0, &EntryId::MAX.to_string(), Place::Stored),
            sequence(9, 10, 0, "1-0", Place::Stored),
            sequence(10, 1, 0, "1-0", Place::Stored),
            sequence(1 << 53, 1, 0, "1-0", Place::Stored),
        ];
        assert!(rising.is_sorted_by(|a, b| a < b && a.to_string() < b.to_string()));
        assert!(rising.iter().all(|it| it.to_string().len() == Sequence::DIGITS));
        assert!(rising.iter().all(|it| Sequence::from_parts(it.to_parts()) == *it));
    }
}
