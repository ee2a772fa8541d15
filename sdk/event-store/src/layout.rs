//! What the store keeps in Redis, byte for byte, and the scripts that keep it. These are layouts 1 and 2: a
//! change to anything here needs a new number in the bucket, and a new fixture.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;
use redis::{FromRedisValue, ParsingError, Value};
use rsc::{Generation, Record, ShardKey};
use rsc_redis::{Script, lua_constants};

pub(crate) use rsc_shard::segment_key;
use uuid::Uuid;

use crate::error::Error;
use crate::error::Result;
use crate::error::within;
use crate::event::Commit;
use crate::event::Event;
use crate::event::Snapshot;
use crate::limits;

macro_rules! script {
    ($name:ident = $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(&(lua_constants(limits::SCRIPT_CONSTANTS) + concat!($(include_str!(concat!("lua/", $file, ".lua"))),+)))
        });
    };
}

script!(APPEND = "bucket", "append");
script!(VERIFY = "bucket", "verify");
script!(READ = "bucket", "events", "read");
script!(TOUCH = "bucket", "touch");
script!(COMMITS = "bucket", "events", "commits");
script!(SNAPSHOT = "bucket", "snapshot");
script!(CHECKPOINT = "bucket", "checkpoint");

const COMMIT_FIELD: &str = "commit";
const COMMIT_FORMAT: u8 = 1;
/// An event's time, id, place in its append, schema version and the lengths of its type and metadata.
const EVENT_HEAD_BYTES: usize = 36;
const TIME_BYTES: usize = 8;
const ID_BYTES: usize = 16;

/// An aggregate's hash, and its list if wanted. The fixed suffixes keep any id from producing another kind of key.
pub(crate) fn aggregate_keys(bucket: &str, aggregate: &str, with_list: bool) -> impl Iterator<Item = String> {
    let suffixes = [":events", ":list"].into_iter().take(1 + usize::from(with_list));
    suffixes.map(move |suffix| [bucket, ":", aggregate, suffix].concat())
}

pub(crate) fn checkpoint_field(projection: &str) -> String {
    format!("projection:{projection}")
}

/// Identifies a commit: its number, and a random token that tells it from any other that had that number before a
/// rollback.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CommitId {
    pub(crate) number: u64,
    pub(crate) token: u64,
}

impl CommitId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (number, token) = text.split_once(' ')?;
        Some(Self { number: number.parse().ok()?, token: u64::from_str_radix(token, 16).ok()? })
    }

    pub(crate) fn raise(&mut self, to: Self) {
        if to.number > self.number {
            *self = to;
        }
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:016x}", self.number, self.token)
    }
}

impl FromRedisValue for CommitId {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        match Option::<String>::from_redis_value(value)? {
            None => Ok(Self::default()),
            Some(text) => Self::parse(&text).ok_or_else(|| "not a commit id".into()),
        }
    }
}

/// The one shard that takes a bucket's commits, until its generation ends.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) generation: Generation,
    pub(crate) shard: ShardKey,
}

impl Route {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (generation, shard) = text.split_once(' ')?;
        let shard = serde_json::from_value(shard.into()).ok()?;
        Some(Self { generation: Generation(generation.parse().ok()?), shard })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.generation, self.shard)
    }
}

/// A commit without its events, as a bucket's log has it.
#[derive(Debug, Clone)]
pub(crate) struct LogEntry {
    pub(crate) first_version: u64,
    pub(crate) token: u64,
    pub(crate) count: u64,
    pub(crate) aggregate: Arc<str>,
}

impl LogEntry {
    /// All but the first version, which only the script knows.
    pub(crate) fn end(token: u64, count: usize, aggregate: &str) -> String {
        format!("{token:016x} {count} {aggregate}")
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut words = text.splitn(4, ' ');
        Some(Self {
            first_version: words
                .next()?
                .parse()
                .ok()
                .filter(|first| (1..limits::MAX_VERSION).contains(first))?,
            token: u64::from_str_radix(words.next()?, 16).ok()?,
            count: words.next()?.parse::<u16>().ok().filter(|count| *count > 0)?.into(),
            aggregate: words.next()?.into(),
        })
    }
}

pub(crate) fn check_aggregate_id(id: &str) -> Result<()> {
    check_name("an aggregate's id", id)?;
    within("bytes in the aggregate's id", id.len(), limits::AGGREGATE_ID_BYTES)
}

fn check_name(what: &str, name: &str) -> Result<()> {
    match name.chars().find(|c| c.is_control()) {
        _ if name.is_empty() => Err(Error::Invalid(format!("{what} cannot be empty"))),
        Some(control) => Err(Error::Invalid(format!("{what} cannot hold the character {control:?}"))),
        None => Ok(()),
    }
}

fn size_of(event: &Event) -> usize {
    let metadata: usize = event.metadata.iter().map(|(name, value)| 8 + name.len() + value.len()).sum();
    EVENT_HEAD_BYTES + event.event_type.len() + metadata + event.payload.len()
}

/// The events of one append, if they are within the limits.
pub(crate) fn encode_events(events: &[Event]) -> Result<Vec<Bytes>> {
    if events.is_empty() {
        return Err(Error::EmptyAppend);
    }
    within("events in the append", events.len(), limits::APPEND_EVENTS)?;
    within("bytes in the append", events.iter().map(size_of).sum(), limits::APPEND_BYTES)?;
    let mut ids = HashSet::new();
    let encode = |(index, event): (u16, &Event)| {
        check_name("an event's type", &event.event_type)?;
        within("bytes in an event's type", event.event_type.len(), limits::EVENT_TYPE_BYTES)?;
        within("entries in an event's metadata", event.metadata.len(), limits::METADATA_ENTRIES)?;
        if events.len() > 1 && !ids.insert(event.id) {
            return Err(Error::ReusedEventId(event.id));
        }
        let mut bytes = Vec::with_capacity(size_of(event));
        bytes.put_i64(event.time.as_microsecond());
        bytes.put_slice(event.id.as_bytes());
        bytes.put_u16(index);
        bytes.put_u16(events.len() as u16);
        bytes.put_u32(event.schema_version);
        bytes.put_u16(event.event_type.len() as u16);
        bytes.put_u16(event.metadata.len() as u16);
        bytes.put_slice(event.event_type.as_bytes());
        for (name, value) in &event.metadata {
            put_sized(&mut bytes, name.as_bytes());
            put_sized(&mut bytes, value.as_bytes());
        }
        bytes.put_slice(&event.payload);
        Ok(bytes.into())
    };
    (0..).zip(events).map(encode).collect()
}

/// The id in an event that [`encode_events`] made.
pub(crate) fn id_of(event: &[u8]) -> &[u8] {
    &event[TIME_BYTES..TIME_BYTES + ID_BYTES]
}

/// The rest of such an event, as a list has it.
pub(crate) fn without_id(event: &[u8]) -> Vec<u8> {
    [&event[..TIME_BYTES], &event[TIME_BYTES + ID_BYTES..]].concat()
}

/// Puts the events of a script's reply together. One from a list comes as its id and then the rest, and no whole event
/// is as short as an id. One that is missing or cut comes out empty.
pub(crate) fn join_events(parts: Vec<Bytes>) -> Vec<Bytes> {
    let (mut events, mut parts) = (Vec::with_capacity(parts.len()), parts.into_iter());
    while let Some(mut event) = parts.next() {
        if event.len() == ID_BYTES {
            let rest = parts.next().unwrap_or_default();
            let joined = rest.split_at_checked(TIME_BYTES).map(|(time, rest)| [time, &event, rest].concat());
            event = joined.unwrap_or_default().into();
        }
        events.push(event);
    }
    events
}

pub(crate) fn decode_event(mut bytes: Bytes) -> Option<Event> {
    let mut head = take(&mut bytes, EVENT_HEAD_BYTES)?;
    // `from_microsecond` refuses the last second that a timestamp can have.
    let time = Timestamp::from_nanosecond(i128::from(head.get_i64()) * 1000).ok()?;
    let id = Uuid::from_u128(head.get_u128());
    head.advance(4);
    let (schema_version, type_bytes, entries) = (head.get_u32(), head.get_u16(), head.get_u16());
    let event_type = text(take(&mut bytes, type_bytes.into())?)?;
    let entry = |_| Some((text(take_sized(&mut bytes)?)?, text(take_sized(&mut bytes)?)?));
    let metadata = (0..entries).map(entry).collect::<Option<_>>()?;
    Some(Event { id, event_type, schema_version, time, metadata, payload: bytes })
}

/// A commit as the feed has it.
pub(crate) fn encode_commit(
    commit_id: CommitId,
    aggregate: &str,
    first_version: u64,
    events: &[Bytes],
) -> Bytes {
    let size: usize = events.iter().map(|event| 4 + event.len()).sum();
    let mut bytes = Vec::with_capacity(37 + aggregate.len() + size);
    bytes.put_u8(COMMIT_FORMAT);
    bytes.extend(
        (0..16).rev().map(|digit| b"0123456789abcdef"[(commit_id.token >> (4 * digit)) as usize & 15]),
    );
    bytes.put_u64(commit_id.number);
    bytes.put_u64(first_version);
    put_sized(&mut bytes, aggregate.as_bytes());
    events.iter().for_each(|event| put_sized(&mut bytes, event));
    bytes.into()
}

/// The token of a commit that [`encode_commit`] made.
pub(crate) fn commit_token(commit: &[u8]) -> u64 {
    let digit = |&digit: &u8| u64::from(char::from(digit).to_digit(16).unwrap_or_default());
    commit.iter().skip(1).take(16).fold(0, |token, byte| token << 4 | digit(byte))
}

/// The feed's record for a commit. Its key is the bucket's number.
pub(crate) fn feed_record(key: Bytes, commit: Bytes) -> Record {
    Record { key: Some(key), fields: vec![(Bytes::from_static(COMMIT_FIELD.as_bytes()), commit)] }
}

impl Commit {
    /// The commit in a record of a category's feed, for a plain consumer of that stream. None if the record is no
    /// commit.
    pub fn from_record(record: &Record) -> Option<Self> {
        let bucket = str::from_utf8(record.key.as_ref()?).ok()?.parse().ok()?;
        Self::decode(bucket, record.field(COMMIT_FIELD)?.clone())
    }

    pub(crate) fn decode(bucket: u32, mut bytes: Bytes) -> Option<Self> {
        bytes.try_get_u8().ok().filter(|&format| format == COMMIT_FORMAT)?;
        let token = u64::from_str_radix(str::from_utf8(&take(&mut bytes, 16)?).ok()?, 16).ok()?;
        let mut counter = || bytes.try_get_u64().ok().filter(|it| (1..limits::MAX_VERSION).contains(it));
        let (number, first_version) = (counter()?, counter()?);
        let aggregate = text(take_sized(&mut bytes)?)?.into();
        let mut events = Vec::new();
        while events.is_empty() || !bytes.is_empty() {
            events.push(decode_event(take_sized(&mut bytes)?)?);
        }
        Some(Self { bucket, number, aggregate, first_version, events, token })
    }

    pub(crate) fn commit_id(&self) -> CommitId {
        CommitId { number: self.number, token: self.token }
    }
}

pub(crate) fn encode_snapshot(snapshot: &Snapshot) -> Vec<u8> {
    [&snapshot.schema_version.to_be_bytes()[..], &snapshot.payload].concat()
}

pub(crate) fn decode_snapshot(version: u64, mut bytes: Bytes) -> Option<Snapshot> {
    Some(Snapshot { version, schema_version: bytes.try_get_u32().ok()?, payload: bytes })
}

fn put_sized(bytes: &mut Vec<u8>, part: &[u8]) {
    bytes.put_u32(part.len() as u32);
    bytes.put_slice(part);
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()?;
    take(bytes, length as usize)
}

fn text(bytes: Bytes) -> Option<String> {
    String::from_utf8(bytes.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_of_any_time_can_be_read_back() {
        for time in [Timestamp::MIN, Timestamp::MAX] {
            let stored = encode_events(&[Event { time, ..Event::new("a", "") }]).unwrap().remove(0);
            assert_eq!(decode_event(stored).unwrap().time.as_microsecond(), time.as_microsecond());
        }
    }

    #[test]
    fn fuzz_a_damaged_commit_is_refused_or_has_an_event() {
        let events = [Event::new("a", vec![0, 255]).with_metadata("é", ""), Event::new("b", "")];
        let commit_id = CommitId { number: 7, token: 0xab };
        let whole = encode_commit(commit_id, "x y", 3, &encode_events(&events).unwrap());
        let commit = Commit::decode(0, whole.clone()).unwrap();
        assert_eq!((commit.commit_id(), &commit.events[..]), (commit_id, &events[..]));
        rsc_testkit::fuzz(&[whole], |bytes| {
            assert!(Commit::decode(0, Bytes::copy_from_slice(bytes)).is_none_or(|it| !it.events.is_empty()));
        });
    }
}
