//! The bytes of log entries and snapshots: a format's number, then the value in that format.
//!
//! Everything is written in the format that the cluster has switched to, so that every node can read it.
//! [`rsc_core::stored`] says how to add a field or a command. The same rules hold for [`AuthStore`] and
//! [`AuthCommand`], where [`Entry::format`] names the format that a new command needs.

pub(super) mod released;

use anyhow::{Result, ensure};
use bytes::Bytes;
use rsc_core::stored::{self, convert, released as core};
use rsc_core::{Command, FORMAT, State};
use rsc_raft_store::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::auth::{AuthCommand, AuthStore};

/// The first format that stores the live types, by name.
const NAMED: u32 = 3;
/// Room for most entries and answers, so that encoding one allocates once.
const USUAL_BYTES: usize = 256;

/// One entry of the Raft log.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Answered with `Result<Outcome, Rejection>`.
    Metadata(Command),
    /// Answered with whether it took effect.
    #[serde(rename = "Access")]
    Auth(AuthCommand),
    /// From here on, the log and the snapshots may be in format 2.
    SwitchToFormat2,
    /// The same for a later format.
    SwitchTo(u32),
}

#[derive(Serialize, Deserialize)]
struct Snapshot<A, S> {
    #[serde(rename = "access")]
    auth: A,
    state: S,
}

impl Entry {
    pub(crate) fn switch_to(format: u32) -> Self {
        if format == 2 { Self::SwitchToFormat2 } else { Self::SwitchTo(format) }
    }

    /// The first format that has it.
    pub(crate) fn format(&self) -> u32 {
        match self {
            Self::Metadata(command) => command.op.format(),
            Self::Auth(AuthCommand::SetAdmin { .. } | AuthCommand::SetUser { .. }) => 1,
            Self::Auth(AuthCommand::RotateTokenKey { .. }) => 3,
            Self::SwitchToFormat2 => 2,
            Self::SwitchTo(format) => *format,
        }
    }

    /// For a cluster that has switched to `format`. Fields that this format lacks are dropped.
    pub(crate) fn encode(&self, format: u32) -> Result<Bytes> {
        match format.max(self.format()) {
            ..NAMED => Ok(codec::encode(self.format() as u8, &convert::<released::Entry>(self)?)?.into()),
            format => encode_named(format, self),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(match format_of(bytes)? {
            format @ (1 | 2) => convert(&codec::decode::<released::Entry>(format, bytes)?)?,
            _ => stored::decode(&bytes[1..])?,
        })
    }
}

pub(crate) fn encode_snapshot(auth: &AuthStore, state: &State) -> Result<Bytes> {
    if state.format() >= NAMED {
        return encode_named(state.format(), &Snapshot { auth, state });
    }
    let (auth, (rest, categories)) = (convert::<released::Access>(auth)?, core::State::of(state)?);
    let bytes = match state.format() {
        1 => codec::encode(1, &(auth, rest)),
        _ => codec::encode(2, &(auth, rest, categories)),
    };
    Ok(bytes?.into())
}

pub(crate) fn decode_snapshot(bytes: &[u8]) -> Result<(AuthStore, State)> {
    let (auth, state, categories): (released::Access, core::State, _) = match format_of(bytes)? {
        1 => codec::decode(1, bytes).map(|(auth, state)| (auth, state, None))?,
        2 => codec::decode(2, bytes).map(|(auth, state, categories)| (auth, state, Some(categories)))?,
        _ => return Ok(stored::decode(&bytes[1..]).map(|Snapshot { auth, state }| (auth, state))?),
    };
    Ok((convert(&auth)?, state.upgrade(categories.as_ref())?))
}

/// What applying an entry yields. It never leaves the process, so it has no format.
pub(crate) fn encode_answer(answer: &impl Serialize) -> Result<Bytes> {
    Ok(stored::encode(Vec::with_capacity(USUAL_BYTES), answer)?.into())
}

pub(crate) fn decode_answer<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(stored::decode(bytes)?)
}

fn encode_named(format: u32, value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    bytes.push(format as u8);
    Ok(stored::encode(bytes, value)?.into())
}

fn format_of(bytes: &[u8]) -> Result<u8> {
    let format = bytes.first().copied().unwrap_or_default();
    ensure!(
        (1..=FORMAT).contains(&format.into()),
        "it has format version {format}, and this program reads versions 1 to {FORMAT}"
    );
    Ok(format)
}
