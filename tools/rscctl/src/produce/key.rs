//! Finds a record's key in a line of JSON. A number is the key exactly as written, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::limits::{SHOWN_CHARS, SHOWN_FIELDS};
use crate::terminal::list;

/// The value of `field` in the JSON object `line`.
pub(super) fn key_of(line: &[u8], field: &str) -> Result<Bytes> {
    let Object(fields) = parse(line)?;
    let mut values = fields.iter().filter(|(Name(name), _)| name == field).map(|(_, value)| value.get());
    let Some(value) = values.next() else {
        let names = fields.iter().take(SHOWN_FIELDS).map(|(Name(name), _)| name.chars().take(SHOWN_CHARS));
        let names = list(names.map(|name| format!("{:?}", String::from_iter(name))));
        bail!(
            "it has no field {field:?} (its fields: {names}{})",
            if fields.len() > SHOWN_FIELDS { ", ..." } else { "" }
        );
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

fn parse(line: &[u8]) -> Result<Object<'_>> {
    ensure!(!line.contains(&0), "it holds a NUL byte; if the input is UTF-16, save it as UTF-8");
    let text = str::from_utf8(line)
        .map_err(|error| anyhow!("byte {} is not UTF-8; save the input as UTF-8", error.valid_up_to() + 1))?;
    ensure!(
        text.trim_start().starts_with('{'),
        "it is not a JSON object; --key-field needs one on each line"
    );
    serde_json::from_str(text).map_err(|error| {
        // The parser counts lines within our one line, which would only mislead.
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        let advice = match () {
            () if text.contains("}\r{") => "; lines must end in LF or CRLF, not in CR alone",
            () if error.is_eof() => "; each object must be whole on one line",
            () => "",
        };
        anyhow!("it is not valid JSON ({cause} at column {}){advice}", error.column())
    })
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
    fn a_line_without_a_usable_key_names_the_cause() {
        let cases: [(&[u8], &str); 11] = [
            (br#"{"K":1}"#, r#"no field "k" (its fields: "K")"#),
            (br#"{"k":null}"#, "is null"),
            (br#"{"k":[1]}"#, "is an array"),
            (br#"{"k":1,"k":2}"#, "twice"),
            (br#"{"k":"\ud800"}"#, "not valid Unicode"),
            (b"[1]", "not a JSON object"),
            (br#"{"k":1},"#, "trailing characters at column 8"),
            (b"{", "whole on one line"),
            (b"{\"k\":1}\r{\"k\":2}", "CR alone"),
            (b"{\"k\":\"\xfc\"}", "byte 7 is not UTF-8"),
            (b"{\0\"\0", "UTF-16"),
        ];
        for (line, cause) in cases {
            let error = key_of(line, "k").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
