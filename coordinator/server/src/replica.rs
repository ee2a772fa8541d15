//! The replicated machine: the metadata of `rsc-core`, and the users.
//!
//! The leader's memory lives under the same lock as the metadata, so it sees every change, in order, before
//! any request does.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use rsc_consensus::{Machine, MachineError};
use rsc_core::{Command, State};
use rsc_raft_store::codec::{self, CodecError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::access::{Access, AccessCommand};
use crate::leader::Desk;
use crate::sync::lock;

const ENTRY_FORMAT: u8 = 1;
const SNAPSHOT_FORMAT: u8 = 1;

/// One entry of the Raft log. A stored format: add variants at the end and change none.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Answered with `Result<Outcome, Rejection>`.
    Metadata(Command),
    /// Answered with whether it took effect.
    Access(AccessCommand),
}

impl Entry {
    pub(crate) fn encode(&self) -> Result<Bytes, CodecError> {
        codec::encode(ENTRY_FORMAT, self).map(Bytes::from)
    }

    pub(crate) fn decode_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T, CodecError> {
        codec::decode(ENTRY_FORMAT, answer)
    }
}

#[derive(Default)]
pub(crate) struct Replica {
    metadata: Mutex<Metadata>,
    /// Apart from the metadata, so that checking credentials never waits for an assignment.
    access: watch::Sender<Arc<Access>>,
}

#[derive(Default)]
pub(crate) struct Metadata {
    pub(crate) state: State,
    /// Present while this node leads.
    pub(crate) desk: Option<Desk>,
}

impl Replica {
    pub(crate) fn metadata(&self) -> MutexGuard<'_, Metadata> {
        lock(&self.metadata)
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        self.access.borrow().clone()
    }

    /// Waits until the users are at `revision` or later.
    pub(crate) async fn reach_access(&self, revision: u64) {
        drop(self.access.subscribe().wait_for(|access| access.revision() >= revision).await);
    }
}

impl Machine for Replica {
    fn apply(&self, index: u64, entry: &[u8]) -> Result<Bytes, MachineError> {
        let entry =
            codec::decode(ENTRY_FORMAT, entry).map_err(|error| format!("log entry {index}: {error}"))?;
        let answer = match entry {
            Entry::Metadata(command) => {
                let mut metadata = self.metadata();
                let Metadata { state, desk } = &mut *metadata;
                let (result, changes) = state.apply(command);
                if let Some(desk) = desk {
                    desk.observe(state, &changes);
                    drop(metadata);
                    for event in &changes.events {
                        tracing::info!(stream = %changes.stream, "{event}");
                    }
                }
                codec::encode(ENTRY_FORMAT, &result)
            }
            Entry::Access(command) => {
                let changed = self.access.send_if_modified(|access| Arc::make_mut(access).apply(command));
                codec::encode(ENTRY_FORMAT, &changed)
            }
        };
        Ok(answer?.into())
    }

    fn snapshot(&self) -> Result<Bytes, MachineError> {
        Ok(codec::encode(SNAPSHOT_FORMAT, &(self.access(), &self.metadata().state))?.into())
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        let (access, state) =
            codec::decode(SNAPSHOT_FORMAT, snapshot).map_err(|error| format!("the snapshot: {error}"))?;
        *self.metadata() = Metadata { state, desk: None };
        self.access.send_replace(access);
        Ok(())
    }
}
