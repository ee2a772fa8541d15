//! Records: a Redis stream entry with the user's own fields, and the key in one reserved field.

use bytes::Bytes;

use crate::{EntryId, limits};

/// The field that holds a record's body, by convention.
pub const PAYLOAD_FIELD: &str = "payload";
/// The field of a stream entry that holds the record's key. Users cannot set it themselves.
pub const KEY_FIELD: &str = "rsc:key";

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
    /// It sets [`KEY_FIELD`].
    #[error("the field name `{KEY_FIELD}` is reserved for the record's key")]
    ReservedField,
}

impl Record {
    /// A record without a key, with `payload` as its only field.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self::default().with_field(PAYLOAD_FIELD, payload)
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

    /// The bytes in the key and in the names and values of the fields.
    pub fn size(&self) -> usize {
        let fields: usize = self.fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        fields + self.key.as_ref().map_or(0, Bytes::len)
    }

    /// Checks that a shard can store the record.
    pub fn validate(&self) -> Result<(), InvalidRecord> {
        match (self.fields.len(), self.size()) {
            (0, _) => Err(InvalidRecord::NoFields),
            (count, _) if count > limits::RECORD_FIELDS => Err(InvalidRecord::TooManyFields(count)),
            (_, size) if size > limits::RECORD_BYTES => Err(InvalidRecord::TooLarge(size)),
            _ if self.field(KEY_FIELD).is_some() => Err(InvalidRecord::ReservedField),
            _ => Ok(()),
        }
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
