//! How commands and snapshots are stored, and how what an earlier release stored is read.
//!
//! From format 3 on, the live types are stored as MessagePack with the names of their fields and variants.
//! Formats 1 and 2 stored values by position, so their shapes are frozen in [`released`]. The two sets of
//! types are converted by name: see [`convert`].
//!
//! # Adding a stored field or command
//!
//! - Give a new field `#[serde(default)]`. Its default must mean what the data meant without it.
//! - Add a variant anywhere. Never rename a field or variant without `#[serde(rename)]`, and leave
//!   [`released`] alone.
//! - Until [`State::format`](crate::State::format) is 3, the cluster may have nodes of the earlier release, so
//!   everything must still fit format 2 and behave as it did there:
//!   - A new field of an existing command is dropped when the command is written. If that would be wrong, have
//!     [`Op::format`](crate::Op::format) return 3 when the field is set, as it must for a new command. A user
//!     then gets `UPGRADE_UNFINISHED`. The leader checks the state's format before it proposes such a command.
//!   - Applying a command must not set a new field of the state, or return a new rejection.
//! - Once a release has shipped with format 3, a further addition also raises [`FORMAT`](crate::FORMAT), so that
//!   it waits for every node. It needs no new frozen types.

pub mod released;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Far deeper than any stored type, and too shallow for damaged bytes to exhaust the stack.
const MAX_DEPTH: usize = 64;

/// Bytes that are not a value of the expected type, or a value that the target format has no place for.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StoredError {
    #[error("it cannot be encoded: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("it cannot be decoded: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
    #[error("it cannot be decoded: {0} bytes are left over")]
    LeftOver(usize),
}

/// Appends `value` to `bytes`, in the encoding of format 3.
pub fn encode(mut bytes: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>, StoredError> {
    rmp_serde::encode::write_named(&mut bytes, value)?;
    Ok(bytes)
}

/// Decodes all of `bytes`, which [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, StoredError> {
    let mut deserializer = rmp_serde::Deserializer::new(&mut bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    let value = T::deserialize(&mut deserializer)?;
    match bytes.len() {
        0 => Ok(value),
        left => Err(StoredError::LeftOver(left)),
    }
}

/// Turns a frozen type into its live one, or the reverse, by the names of fields and variants.
///
/// A field that only `T` has gets its default, and one that `T` lacks is dropped. A variant that `T` lacks is
/// an error.
pub fn convert<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, StoredError> {
    decode(&encode(Vec::new(), value)?)
}
