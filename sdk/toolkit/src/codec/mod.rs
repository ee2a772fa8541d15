//! How values become bytes: JSON for what users give us, and length-prefixed items around it.

mod strict_json;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::error::{Error, Result};
use crate::limits;

/// A value as JSON, within the size limit. `what` names it in an error.
pub(crate) fn encode<T: Serialize + ?Sized>(what: &'static str, value: &T) -> Result<Vec<u8>> {
    let json =
        strict_json::to_vec(value).map_err(|cause| Error::Encode { what, cause: cause.to_string() })?;
    within(what, json, limits::VALUE_BYTES)
}

/// Like [`encode`], and checks that the JSON decodes as a `T`. For values that are stored, where a bad one would
/// last.
pub(crate) fn encode_checked<T: Serialize + DeserializeOwned>(
    what: &'static str,
    value: &T,
) -> Result<Vec<u8>> {
    let json = encode(what, value)?;
    decode::<T>(what, &json)
        .map_err(|error| Error::Encode { what, cause: format!("it would not read back: {error}") })?;
    Ok(json)
}

/// A key as JSON with its objects' fields sorted, so that equal keys are equal bytes in every process.
pub(crate) fn encode_key<T: Serialize + ?Sized>(what: &'static str, key: &T) -> Result<Vec<u8>> {
    let mut json = encode(what, key)?;
    if matches!(json.first(), Some(b'{' | b'[')) {
        let mut tree =
            serde_json::to_value(key).map_err(|cause| Error::Encode { what, cause: cause.to_string() })?;
        tree.sort_all_objects();
        json = encode(what, &tree)?;
    }
    within(what, json, limits::KEY_BYTES)
}

fn within(what: &'static str, json: Vec<u8>, limit: usize) -> Result<Vec<u8>> {
    check_size(what, &json, limit).map(|()| json)
}

pub(crate) fn check_size(what: &'static str, json: &[u8], limit: usize) -> Result<()> {
    if json.len() > limit { Err(Error::TooLarge { what, size: json.len(), limit }) } else { Ok(()) }
}

/// A value from JSON.
pub(crate) fn decode<T: DeserializeOwned>(what: &'static str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        // Serde's message quotes the data, which may be a secret. What it expected comes from the program, and is
        // safe to show.
        let text = error.to_string();
        let cause = match (error.classify(), text.rsplit_once(", expected ")) {
            (Category::Data, _) if text.starts_with("missing field") => text,
            (Category::Data, Some((_, wanted)))
                if text.starts_with("invalid ") || text.starts_with("unknown ") =>
            {
                format!("expected {wanted}")
            }
            (Category::Data, _) => format!("it does not fit at column {}", error.column()),
            _ => text,
        };
        Error::Decode { what, wanted: std::any::type_name::<T>(), cause }
    })
}

/// Joins parts, each after its length in four bytes, high byte first. Lua's `pack` does the same.
pub(crate) fn pack(parts: &[&[u8]]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(parts.iter().map(|part| 4 + part.len()).sum());
    parts.iter().for_each(|part| push(&mut packed, part));
    packed
}

/// Adds a part to those in `packed`.
pub(crate) fn push(packed: &mut Vec<u8>, part: &[u8]) {
    packed.extend_from_slice(&(part.len() as u32).to_be_bytes());
    packed.extend_from_slice(part);
}

/// The parts that were packed. It ends early at one that is cut short.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parts(pub Bytes);

impl Iterator for Parts {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let length = self.0.try_get_u32().ok()? as usize;
        if length > self.0.len() {
            self.0.clear();
            return None;
        }
        Some(self.0.split_to(length))
    }
}

/// The first `N` parts, if there are so many.
pub(crate) fn unpack<const N: usize>(packed: Bytes) -> Option<[Bytes; N]> {
    let (mut parts, mut whole) = (Parts(packed), true);
    let first = std::array::from_fn(|_| {
        parts.next().unwrap_or_else(|| {
            whole = false;
            Bytes::new()
        })
    });
    whole.then_some(first)
}

/// A number, or anything else, that a script wrote as text.
pub(crate) fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn equal_keys_are_equal_bytes_whatever_order_their_fields_come_in() {
        let key = || (0..20).map(|n| (n.to_string(), n)).collect::<HashMap<_, _>>();
        assert_eq!(encode_key("key", &key()), encode_key("key", &key()));
    }

    #[test]
    fn a_decoding_error_says_what_was_expected_and_not_what_was_found() {
        let error = decode::<u32>("value", br#""hunter2""#).unwrap_err().to_string();
        assert!(error.contains("expected u32") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn parts_that_are_cut_short_end_early() {
        let packed = Bytes::from(pack(&[b"one", b"", b"three"]));
        assert_eq!(Parts(packed.clone()).collect::<Vec<_>>(), ["one", "", "three"]);
        for cut in 0..packed.len() {
            assert_eq!(unpack::<3>(packed.slice(..cut)), None);
        }
    }
}
