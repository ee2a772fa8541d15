//! Keys and fields as JSON: a string where the bytes are UTF-8, and base64 where they are not.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rsc::{EntryId, Record, ShardIndex};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Text<'a> {
    Utf8(&'a str),
    Binary { base64: String },
}

impl<'a> Text<'a> {
    pub(crate) fn of(bytes: &'a Bytes) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) }, Self::Utf8)
    }
}

pub(crate) struct Fields<'a>(pub(crate) &'a [(Bytes, Bytes)]);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| {
            // JSON allows only a string as a name.
            let name = match Text::of(name) {
                Text::Utf8(name) => std::borrow::Cow::Borrowed(name),
                Text::Binary { base64 } => format!("base64:{base64}").into(),
            };
            (name, Text::of(value))
        }))
    }
}

#[derive(Serialize)]
struct Line<'a> {
    shard: ShardIndex,
    id: EntryId,
    key: Option<Text<'a>>,
    fields: Fields<'a>,
}

/// Adds a record to `lines`, as `consume` and `stream peek` print it.
pub(crate) fn write_line(lines: &mut Vec<u8>, shard: ShardIndex, id: EntryId, record: &Record) -> Result<()> {
    let (key, fields) = (record.key.as_ref().map(Text::of), Fields(&record.fields));
    serde_json::to_writer(&mut *lines, &Line { shard, id, key, fields })?;
    lines.push(b'\n');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_that_are_not_text_are_base64() {
        let fields = [("a".into(), "é".into()), (Bytes::from_static(b"\xff"), Bytes::from_static(b"\xfe"))];
        let json = serde_json::to_string(&Fields(&fields)).unwrap();
        assert_eq!(json, r#"{"a":"é","base64:/w==":{"base64":"/g=="}}"#);
    }
}
