//! The headers that describe a record. Whatever bytes it has, each is short, printable ASCII.

use std::fmt::Display;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use rsc::{KeyHash, Message, TRACEPARENT_FIELD, TRACESTATE_FIELD};
use serde::de::IgnoredAny;

use crate::consume::handling::plain_field;
use crate::limits::POST_KEY_BYTES;

/// With `+` among them, a decoder for forms gives the same key as one for paths.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'+');

/// Adds a record's headers to the user's own.
pub(super) fn describe(mut headers: HeaderMap, message: &Message, body: &[u8]) -> HeaderMap {
    let mut set = |name, value: &dyn Display| {
        let value = HeaderValue::try_from(value.to_string()).expect("it is printable ASCII");
        headers.entry(HeaderName::from_static(name)).or_insert(value);
    };
    set("rsc-stream", message.stream());
    set("rsc-shard", &message.shard());
    set("rsc-record-id", &message.id());
    set("rsc-sequence", &message.sequence());
    set("rsc-attempt", &message.attempt());
    set("rsc-fencing-token", &message.fencing_token());
    match message.key() {
        Some(key) if key.len() <= POST_KEY_BYTES => set("rsc-key", &percent_encode(key, ESCAPED)),
        // The server would refuse so long a header, and the record with it.
        Some(key) => set("rsc-key-hash", &KeyHash::of(Some(key))),
        None => {}
    }
    for name in [TRACEPARENT_FIELD, TRACESTATE_FIELD] {
        plain_field(message, name).inspect(|value| set(name, value));
    }
    headers.entry(CONTENT_TYPE).or_insert_with(|| content_type(message, body));
    headers
}

fn content_type(message: &Message, body: &[u8]) -> HeaderValue {
    // Frameworks parse only a body that is called JSON, and some then refuse a bare number or string.
    let is_json = || {
        matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
            && str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
    };
    let declared = plain_field(message, CONTENT_TYPE.as_str()).and_then(|text| text.parse().ok());
    declared.unwrap_or_else(|| {
        HeaderValue::from_static(if is_json() { "application/json" } else { "application/octet-stream" })
    })
}

#[cfg(test)]
mod tests {
    use rsc::testing;

    use super::*;

    fn header(message: testing::MessageBuilder, name: &str) -> Option<String> {
        let message = message.build();
        let headers = describe(HeaderMap::new(), &message, message.payload());
        headers.get(name).map(|value| value.to_str().unwrap().into())
    }

    #[test]
    fn any_key_stays_one_line_of_text_or_is_left_out() {
        let keyed = |key: &[u8]| testing::message("").key(key.to_vec());
        assert_eq!(header(keyed(b"user:42/a"), "rsc-key").unwrap(), "user:42/a");
        assert_eq!(
            header(keyed(b" a\r\nX: 1%+\0\xff\x7f"), "rsc-key").unwrap(),
            "%20a%0D%0AX:%201%25%2B%00%FF%7F"
        );
        assert_eq!(header(keyed(b""), "rsc-key").unwrap(), "");
        assert_eq!(header(testing::message(""), "rsc-key"), None);
        let long = keyed(&[b'k'; POST_KEY_BYTES + 1]);
        assert_eq!(
            (header(long.clone(), "rsc-key"), header(long, "rsc-key-hash").unwrap().len()),
            (None, 16)
        );
    }

    #[test]
    fn a_field_becomes_a_header_only_if_it_is_plain_text() {
        let traced =
            |value: &'static str| header(testing::message("").field("traceparent", value), "traceparent");
        assert_eq!((traced("00-ab").as_deref(), traced("00\r\nX: 1")), (Some("00-ab"), None));
        let kind = |message| header(message, "content-type").unwrap();
        assert_eq!(kind(testing::message(" {\"a\": 1}")), "application/json");
        assert_eq!(kind(testing::message("{a")), "application/octet-stream");
        assert_eq!(kind(testing::message("{}").field("content-type", "text/csv")), "text/csv");
        assert_eq!(kind(testing::message("{}").field("content-type", "a\nb")), "application/json");
    }
}
