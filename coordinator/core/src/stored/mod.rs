//! How commands and snapshots are stored, and how what an earlier release stored is read.
//!
//! | Format | Encoding | Types |
//! |---|---|---|
//! | 1 and 2 | bincode, by position | Frozen in [`released`], and converted by name with [`convert`] |
//! | 3 and later | MessagePack, with the names of fields and variants | This crate's own |
//!
//! Two rules keep the bytes on disk from changing by accident:
//!
//! - **No struct or enum of `rsc-protocol` is stored through its own serde derive**, which follows the HTTP API.
//!   Each has a stored twin in `remote.rs`. Only names, keys and ids, which are plain strings and numbers, are shared.
//! - **Every stored field and variant is listed in `tests/fixtures/format-N.schema`.** The test `schema` traces the
//!   types, and fails if they differ from that file or break the first rule. The `.bin` fixtures beside it check that
//!   real logs and snapshots still open and replay to the same state.
//!
//! # Adding a field or a command
//!
//! 1. Give a new field `#[serde(default)]`, whose default must mean what the data meant without it. A new variant can
//!    go anywhere. To rename either in the code, keep its stored name with `#[serde(rename)]`.
//! 2. Run `RSC_WRITE_FIXTURE=1 cargo test --test core schema`, and commit the lines that it adds. It refuses to drop
//!    or change a line: for a format that was never released, delete its fixtures first.
//! 3. Until [`State::format`](crate::State::format) reaches [`FORMAT`], the cluster may have nodes of the earlier
//!    release, so everything must still fit the earlier format and behave as it did there:
//!    - A new field of an existing command does not reach those nodes. If that would be wrong, have
//!      [`Op::format`](crate::Op::format) return the new format when the field is set, as it must for a new command.
//!      A user then gets `UPGRADE_UNFINISHED`. The leader checks the state's format before it proposes such a command.
//!    - Applying a command must not set a new field of the state, or return a new rejection.
//! 4. Once a release has shipped with [`FORMAT`], the next addition also raises it, so that the addition waits for
//!    every node. That needs no new frozen types.
//!
//! Names are validated when they are decoded, so the rules for a name may be relaxed but never tightened.

pub mod released;
pub(crate) mod remote;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::limits;

/// The number of the latest format: the serialized shape of the state, commands, outcomes and rejections, and what
/// each command does. Whoever stores them writes the format's number in front.
pub const FORMAT: u32 = 3;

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
    deserializer.set_max_depth(limits::STORED_DEPTH);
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
