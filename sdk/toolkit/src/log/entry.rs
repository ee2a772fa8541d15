//! A log's entries, as the stream and the notifications carry them, and positions in a log.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use uuid::Uuid;

use crate::codec::Parts;
use crate::error::{Error, Result};
use crate::origin::Origin;

/// The position after an entry. Readers at equal positions have followed the same history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// Random, and new each time that the log is created. 0 while there is none.
    pub incarnation: u64,
    /// How many items have been appended.
    pub seq: u64,
    /// When the last item was appended, in microseconds by Redis's clock. It grows with each entry.
    pub timestamp: u64,
}

impl Position {
    /// From what Lua's `position()` gives.
    pub(crate) fn parse(text: &[u8]) -> Result<Self> {
        let position = std::str::from_utf8(text).ok().and_then(|text| Self::take(&mut text.split(' ')));
        position.ok_or_else(|| Error::malformed("position"))
    }

    /// Whether `other` is no further on, as far as can be told without the entries in between.
    pub(crate) fn covers(self, other: Self) -> bool {
        other.incarnation == self.incarnation && other.seq <= self.seq && other.timestamp <= self.timestamp
    }

    fn take<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        let incarnation = u64::from_str_radix(words.next()?, 16).ok()?;
        Some(Self { incarnation, seq: words.next()?.parse().ok()?, timestamp: words.next()?.parse().ok()? })
    }
}

/// What one script call appended.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub before: Position,
    pub after: Position,
    pub origin: Origin,
    /// The number of the writer's batch, or 0.
    pub counter: u64,
    pub items: Parts,
}

impl Entry {
    pub(super) fn parse(bytes: Bytes) -> Option<Self> {
        let (header, items) = first_line(bytes)?;
        let mut words = std::str::from_utf8(&header).ok()?.split(' ');
        let before = Position::take(&mut words)?;
        let after =
            Position { seq: words.next()?.parse().ok()?, timestamp: words.next()?.parse().ok()?, ..before };
        let origin = Origin(Uuid::try_parse(words.next()?).ok()?);
        let counter = words.next()?.parse().ok()?;
        (after.seq > before.seq).then_some(Self { before, after, origin, counter, items: Parts(items) })
    }

    /// When it was appended, by Redis's clock.
    pub(crate) fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.after.timestamp)
    }
}

/// Splits at the first line end.
pub(super) fn first_line(mut bytes: Bytes) -> Option<(Bytes, Bytes)> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    let rest = bytes.split_off(end + 1);
    bytes.truncate(end);
    Some((bytes, rest))
}
