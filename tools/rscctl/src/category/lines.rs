//! Events and exports as JSON Lines. What is written here is read back as the same bytes.
//!
//! This is a stored format. An unknown field is refused, since to drop it would lose it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rsc_event_store::{Event, Timestamp, Uuid};
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::input::{self, Input, Place, Syntax, Values};
use crate::limits::EXPORT_LINE_BYTES;
use crate::record_json::Text;

pub(super) const FORMAT: u32 = 1;

/// Bytes: a string if they are UTF-8, and otherwise `{"base64": "…"}`.
#[derive(Default)]
pub(super) struct Payload(pub(super) Bytes);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EventLine {
    /// What `read` prints. An append has no use for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<u64>,
    id: Option<Uuid>,
    #[serde(rename = "type")]
    event_type: String,
    schema_version: Option<u32>,
    time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "even_null")]
    payload: Option<Payload>,
    /// In place of `payload`: a value, which is stored as it is written.
    #[serde(default, skip_serializing, deserialize_with = "even_null")]
    json: Option<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SnapshotLine {
    pub(super) schema_version: u32,
    pub(super) payload: Payload,
}

/// A line of an export. The first has `format` and `category`, and the last has `end`, the number of lines between
/// them. Each of those has `aggregate` and `version`, with `events` for a commit or else `snapshot`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportLine {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) format: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) aggregate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) events: Option<Vec<EventLine>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) snapshot: Option<SnapshotLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) end: Option<u64>,
}

/// Serde would take `null` for an absent field.
fn even_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

impl From<Event> for EventLine {
    fn from(event: Event) -> Self {
        Self {
            version: None,
            id: Some(event.id),
            event_type: event.event_type,
            schema_version: Some(event.schema_version),
            time: Some(event.time),
            metadata: event.metadata,
            payload: Some(Payload(event.payload)),
            json: None,
        }
    }
}

impl EventLine {
    pub(super) fn into_event(self, needs_id: bool) -> Result<Event> {
        ensure!(
            self.id.is_some() || !needs_id,
            "an event has no `id`, without which an import cannot be repeated"
        );
        let payload = match (self.payload, self.json) {
            (Some(_), Some(_)) => bail!("an event has both `payload` and `json`; give one"),
            (_, Some(json)) => Bytes::copy_from_slice(json.get().as_bytes()),
            (payload, None) => payload.unwrap_or_default().0,
        };
        let mut event = Event::new(self.event_type, payload);
        (event.id, event.time) = (self.id.unwrap_or(event.id), self.time.unwrap_or(event.time));
        (event.schema_version, event.metadata) =
            (self.schema_version.unwrap_or(event.schema_version), self.metadata);
        Ok(event)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Text::of(&self.0).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

const PAYLOAD_FORMS: &str =
    r#"a `payload` that is a string or {"base64": "…"}; any other value goes in `json`"#;

impl<'de> Visitor<'de> for Payload {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PAYLOAD_FORMS)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(Bytes::copy_from_slice(text.as_bytes())))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        let other = || de::Error::custom(format_args!("expected {PAYLOAD_FORMS}"));
        map.next_key::<String>()?.filter(|key| key == "base64").ok_or_else(other)?;
        let bytes = BASE64_STANDARD.decode(map.next_value::<String>()?);
        let bytes =
            bytes.map_err(|error| de::Error::custom(format_args!("the payload is not base64: {error}")))?;
        map.next_key::<String>()?.map_or(Ok(Self(bytes.into())), |_| Err(other()))
    }
}

/// A file, or standard input, of JSON objects.
pub(super) struct Source {
    input: Input,
    /// Where the last object stood, and the bytes of all so far.
    pub(super) place: Place,
    pub(super) bytes: usize,
}

impl Source {
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let input = Input::new(input::open(path)?.0, &Syntax::default(), Some(Values::Objects));
        Ok(Self { input, place: Place::line(0), bytes: 0 })
    }

    pub(super) fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some((place, text)) = self.input.next_text(EXPORT_LINE_BYTES)? else { return Ok(None) };
        (self.place, self.bytes) = (place, self.bytes + text.len());
        let parsed = serde_json::from_slice(&text)
            .map_err(|error| anyhow!("{}", error.to_string().replace(" at line 1 column ", " at column ")));
        parsed.map(Some).context(place)
    }
}
