//! Keys and fields as JSON: a string where the bytes are UTF-8, and base64 where they are not.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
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
