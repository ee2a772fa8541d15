//! Finds a record's key in its JSON. A number is the key exactly as written, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::terminal::names;

/// The value of `field` in the JSON object `text`.
pub(super) fn key_of(text: &[u8], field: &str) -> Result<Bytes> {
    let Object(fields) = serde_json::from_slice(text).context("it is not a valid JSON object")?;
    let mut values = fields.iter().filter(|(Name(name), _)| name == field).map(|(_, value)| value.get());
    let Some(value) = values.next() else {
        bail!("it has no field {field:?} (its fields: {})", names(fields.iter().map(|(Name(name), _)| name)));
    };
    ensure!(values.next().is_none(), "it has the field {field:?} twice, so its key is ambiguous");
    let kind = match value.as_bytes().first() {
        Some(b'"') => {
            let text = serde_json::from_str::<String>(value);
            return text.map(Bytes::from).map_err(|_| anyhow!("the field {field:?} is not valid Unicode"));
        }
        Some(b'-' | b'0'..=b'9') => return Ok(Bytes::copy_from_slice(value.as_bytes())),
        Some(b'{') => "an object",
        Some(b'[') => "an array",
        _ => value,
    };
    bail!("the field {field:?} is {kind}, and a key must be a string or a number")
}

/// An object's fields in order, with repeats, and with the values left as text.
struct Object<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_kept_as_written() {
        for number in ["7", "1.0", "-0", "1e3", "123456789012345678901234567890", "1e999"] {
            assert_eq!(key_of(format!(r#"{{"k": {number} }}"#).as_bytes(), "k").unwrap(), number);
        }
    }

    #[test]
    fn a_string_is_unescaped_and_nested_fields_are_passed_over() {
        assert_eq!(key_of(br#"{"a":{"k":1},"\u006b":"Z\u00fcrich"}"#, "k").unwrap(), "Zürich");
    }

    #[test]
    fn an_object_without_a_usable_key_names_the_cause() {
        let cases: [(&[u8], &str); 5] = [
            (br#"{"K":1}"#, r#"no field "k" (its fields: "K")"#),
            (br#"{"k":null}"#, "is null"),
            (br#"{"k":[1]}"#, "is an array"),
            (br#"{"k":1,"k":2}"#, "twice"),
            (br#"{"k":"\ud800"}"#, "not valid Unicode"),
        ];
        for (line, cause) in cases {
            let error = key_of(line, "k").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
