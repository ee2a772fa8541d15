//! Records: a Redis stream entry with the user's own fields, and the key in one reserved field.

use bytes::Bytes;

use crate::ids::{EntryId, Incarnation};
use crate::limits;

/// The field that holds a record's body, by convention.
pub const PAYLOAD_FIELD: &str = "payload";
/// The field of a stream entry that holds the record's key. Users cannot set it themselves.
pub const KEY_FIELD: &str = "rsc:key";
/// The last field of a redriven dead letter: the incarnation of the only group that is to handle it.
pub const REDRIVE_FIELD: &str = "rsc:redrive";
/// The first field of an entry that is a packed batch.
pub const BATCH_FIELD: &str = "rsc:batch";
/// The field that holds a record's W3C trace context, as the HTTP header of that name would. Anyone may set it.
pub const TRACEPARENT_FIELD: &str = "traceparent";
/// The field that holds the vendors' part of that context.
pub const TRACESTATE_FIELD: &str = "tracestate";
/// The fields that tracing may add to a record.
pub const TRACE_FIELDS: [&str; 2] = [TRACEPARENT_FIELD, TRACESTATE_FIELD];

/// An optional key and some fields. All of them are bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// Records with equal keys are handled in the order sent. Those with none are spread evenly.
    pub key: Option<Bytes>,
    /// Names and values, in order.
    pub fields: Vec<(Bytes, Bytes)>,
}

/// Why a record cannot be sent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRecord {
    /// Redis cannot store an entry without a field.
    #[error("the record has no field")]
    NoFields,
    /// It is over [`limits::RECORD_BYTES`].
    #[error("the record has {0} bytes and the limit is {limit}", limit = limits::RECORD_BYTES)]
    TooLarge(usize),
    /// It is over [`limits::RECORD_FIELDS`].
    #[error("the record has {0} fields and the limit is {limit}", limit = limits::RECORD_FIELDS)]
    TooManyFields(usize),
    /// It sets [`KEY_FIELD`], [`REDRIVE_FIELD`] or [`BATCH_FIELD`].
    #[error("the field names `{KEY_FIELD}`, `{REDRIVE_FIELD}` and `{BATCH_FIELD}` are reserved")]
    ReservedField,
}

impl Record {
    /// A record without a key, with `payload` as its only field.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { key: None, fields: vec![(PAYLOAD_FIELD.into(), payload.into())] }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a field.
    #[must_use]
    pub fn with_field(mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.fields.push((name.into(), value.into()));
        self
    }

    /// The value of the first field called `name`.
    pub fn field(&self, name: impl AsRef<[u8]>) -> Option<&Bytes> {
        self.fields.iter().find(|(field, _)| field == name.as_ref()).map(|(_, value)| value)
    }

    /// A copy that shares no buffer with this one, and so does not keep a whole batch in memory.
    #[must_use]
    pub fn deep_copy(&self) -> Self {
        let fields = self.fields.iter().flat_map(|(name, value)| [&name[..], value]);
        let mut bytes = Bytes::from(Vec::from_iter(self.key.as_deref().into_iter().chain(fields)).concat());
        let mut next = |part: &Bytes| bytes.split_to(part.len());
        let key = self.key.as_ref().map(&mut next);
        Self { key, fields: self.fields.iter().map(|(name, value)| (next(name), next(value))).collect() }
    }

    /// The bytes in the key and in the names and values of the fields.
    #[inline]
    pub fn size(&self) -> usize {
        let fields: usize = self.fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        fields + self.key.as_ref().map_or(0, Bytes::len)
    }

    /// The bytes of a plain entry that holds the record, which also has the name of the key's field.
    pub fn stored_size(&self) -> usize {
        self.size() + self.key.as_ref().map_or(0, |_| KEY_FIELD.len())
    }

    /// Checks that a producer may send the record.
    pub fn validate(&self) -> Result<(), InvalidRecord> {
        self.check(&self.fields)
    }

    /// Checks that a shard can store the record. A last field of [`REDRIVE_FIELD`] is allowed, and counts
    /// toward no limit.
    pub fn validate_redriven(&self) -> Result<(), InvalidRecord> {
        self.check(&self.fields[..self.fields.len() - usize::from(self.redrive_target().is_some())])
    }

    /// Addresses a redriven record to one group, so that the others pass over it.
    #[must_use]
    pub fn with_redrive_target(mut self, group: Incarnation) -> Self {
        self.take_redrive_target();
        self.with_field(REDRIVE_FIELD, group.to_string())
    }

    /// Removes that field, and returns the group that it named.
    pub fn take_redrive_target(&mut self) -> Option<Incarnation> {
        self.redrive_target().inspect(|_| drop(self.fields.pop()))
    }

    fn redrive_target(&self) -> Option<Incarnation> {
        let (_, value) = self.fields.last().filter(|(name, _)| name == REDRIVE_FIELD)?;
        str::from_utf8(value).ok()?.parse().ok().map(Incarnation)
    }

    fn check(&self, fields: &[(Bytes, Bytes)]) -> Result<(), InvalidRecord> {
        let exempt = self.fields[fields.len()..].iter().map(|(name, value)| name.len() + value.len());
        let reserved =
            |(name, _): &(Bytes, Bytes)| name == KEY_FIELD || name == REDRIVE_FIELD || name == BATCH_FIELD;
        match (fields.len(), self.size() - exempt.sum::<usize>()) {
            (0, _) => Err(InvalidRecord::NoFields),
            (count, _) if count > limits::RECORD_FIELDS => Err(InvalidRecord::TooManyFields(count)),
            (_, size) if size > limits::RECORD_BYTES => Err(InvalidRecord::TooLarge(size)),
            _ if fields.iter().any(reserved) => Err(InvalidRecord::ReservedField),
            _ => Ok(()),
        }
    }
}

/// What a producer must know of a record, in whatever form it keeps that.
pub trait Routable: Clone {
    /// Its [`Record::key`].
    fn key(&self) -> Option<&[u8]>;
    /// Its [`Record::size`].
    fn size(&self) -> usize;
}

impl Routable for Record {
    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn size(&self) -> usize {
        Record::size(self)
    }
}

/// A record as read from a shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the shard.
    pub id: EntryId,
    /// Its content.
    pub record: Record,
}

/// The start of a key, as text for people.
pub fn key_preview(key: &[u8]) -> String {
    String::from_utf8_lossy(&key[..key.len().min(limits::SHOWN_KEY_BYTES)]).into_owned()
}

/// Truncates an error or a reason to the length that is stored.
pub fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::TEXT_BYTES)]
}
