//! The one place that knows bincode: a version byte, then the value.
//!
//! bincode carries no field names, so any change to a type but a new last enum variant needs a new version.
//! Serde shapes that describe themselves (`untagged`, `tag`, `flatten`, `skip_serializing_if`) cannot be used.

use bincode::config::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that [`decode`] reads. It stops a few hostile bytes from claiming all memory.
///
/// An integer counts at its width in memory, which can be eight times its encoded width.
pub const MAX_BYTES: usize = 512 << 20;

/// Bytes that are not a value of the expected type and version, or a value that cannot be stored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    /// The bytes were written in another format.
    #[error("it has format version {found}, and this program reads version {expected}")]
    Version {
        /// The version in front of the bytes.
        found: u8,
        /// The version asked for.
        expected: u8,
    },
    /// The bytes are damaged, or are of another type.
    #[error("it cannot be decoded: {0}")]
    Malformed(String),
    /// The value has a shape that bincode lacks, or is too large to be decoded again.
    #[error("it cannot be encoded: {0}")]
    Unencodable(String),
}

/// Encodes `value` behind `version`.
pub fn encode<T: Serialize + ?Sized>(version: u8, value: &T) -> Result<Vec<u8>, CodecError> {
    // Room for most values, so that encoding one allocates once.
    let mut bytes = Vec::with_capacity(256);
    bytes.push(version);
    let length = bincode::serde::encode_into_std_write(value, &mut bytes, standard())
        .map_err(|error| CodecError::Unencodable(error.to_string()))?;
    if length > MAX_BYTES {
        return Err(CodecError::Unencodable(format!("{length} bytes is over the limit of {MAX_BYTES}")));
    }
    Ok(bytes)
}

/// Decodes all of `bytes`, which [`encode`] wrote with the same `version`.
pub fn decode<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Result<T, CodecError> {
    let (&found, body) = bytes.split_first().ok_or_else(|| CodecError::Malformed("it is empty".into()))?;
    if found != version {
        return Err(CodecError::Version { found, expected: version });
    }
    let (value, read) = bincode::serde::decode_from_slice(body, standard().with_limit::<MAX_BYTES>())
        .map_err(|error| CodecError::Malformed(error.to_string()))?;
    match body.len() - read {
        0 => Ok(value),
        left => Err(CodecError::Malformed(format!("{left} bytes are left over"))),
    }
}
