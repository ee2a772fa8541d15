//! The values that users give to the store and get from it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{Error, Result};

/// Something that happened to an aggregate.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Unique within its aggregate. It is how the store recognises a repeated append.
    pub id: Uuid,
    /// What kind of thing happened.
    pub event_type: String,
    /// The version of the payload's shape, for readers that upgrade old events.
    pub schema_version: u32,
    /// When it was made, by its maker's clock. It is kept to the microsecond, and orders nothing.
    pub time: Timestamp,
    /// Such as a correlation id.
    pub metadata: BTreeMap<String, String>,
    /// Any bytes.
    pub payload: Bytes,
}

impl Event {
    /// An event with a random id, schema version 1 and the present time.
    pub fn new(event_type: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        let now = Timestamp::now();
        Self {
            id: Uuid::new_v4(),
            event_type: event_type.into(),
            schema_version: 1,
            time: Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now),
            metadata: BTreeMap::new(),
            payload: payload.into(),
        }
    }

    /// The same, with `value` as JSON.
    pub fn from_json(event_type: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        let unwritable = |error| Error::Json(format!("the event cannot be written as JSON: {error}"));
        Ok(Self::new(event_type, serde_json::to_vec(value).map_err(unwritable)?))
    }

    /// Sets the id. One that is derived from a request makes that request safe to repeat from any process.
    #[must_use]
    pub fn with_id(self, id: Uuid) -> Self {
        Self { id, ..self }
    }

    /// Sets the schema version.
    #[must_use]
    pub fn with_schema_version(self, schema_version: u32) -> Self {
        Self { schema_version, ..self }
    }

    /// Adds an entry to the metadata.
    #[must_use]
    pub fn with_metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }

    /// The payload, parsed as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        // Serde's own text quotes the payload, which may be a secret, and this one ends up in logs.
        serde_json::from_slice(&self.payload).map_err(|error| {
            let (id, kind, wanted) = (self.id, &self.event_type, std::any::type_name::<T>());
            let (line, column) = (error.line(), error.column());
            Error::Json(format!(
                "event {id} of type {kind:?} is no `{wanted}`, at line {line} column {column}"
            ))
        })
    }
}

/// An event in its place.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded {
    /// Its aggregate's id.
    pub aggregate: Arc<str>,
    /// Its place in the aggregate, from 1 and without gaps.
    pub version: u64,
    /// The event.
    pub event: Event,
}

impl Deref for Recorded {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.event
    }
}

/// The events of one append.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// Its aggregate's bucket.
    pub bucket: u32,
    /// Its place in that bucket's log, from 1 and without gaps.
    pub number: u64,
    /// Its aggregate's id.
    pub aggregate: Arc<str>,
    /// The version of its first event.
    pub first_version: u64,
    /// At least one.
    pub events: Vec<Event>,
    pub(crate) token: u64,
}

/// Where an append's events are. A repeat of the append gives the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The version of its first event.
    pub first_version: u64,
    /// The version of its last, which the next append can expect.
    pub version: u64,
}

/// An aggregate's state as of one version. Each aggregate keeps its latest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The version of the last event in it.
    pub version: u64,
    /// The version of the payload's shape.
    pub schema_version: u32,
    /// Any bytes.
    pub payload: Bytes,
}
