//! The replicated machine: the metadata of `rsc-core`, and the users.
//!
//! The leader's memory lives under the same lock as the metadata, so it sees every change, in order, before
//! any request does.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use rsc_consensus::{Machine, MachineError};
use rsc_core::{Event, State};
use tokio::sync::watch;

use crate::access::Access;
use crate::leader::Desk;
use crate::stored::{self, Entry};
use crate::sync::lock;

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

    /// Makes a backup's replica the start of a new cluster that has `state`. It gets a new token key: the old one
    /// would let in the tokens of users who were removed after the backup, and whoever has read the backup.
    pub(crate) fn start_over(&self, state: State) {
        self.metadata().state = state;
        let command = self.access().new_token_key();
        self.access.send_modify(|access| _ = Arc::make_mut(access).apply(command));
    }

    /// Waits until the users are at `revision` or later.
    pub(crate) async fn reach_access(&self, revision: u64) {
        drop(self.access.subscribe().wait_for(|access| access.revision() >= revision).await);
    }
}

impl Machine for Replica {
    fn apply(&self, index: u64, entry: &[u8]) -> Result<Bytes, MachineError> {
        let entry = Entry::decode(entry).map_err(|error| format!("log entry {index}: {error}"))?;
        let answer = match entry {
            Entry::Metadata(command) => {
                let mut metadata = self.metadata();
                let Metadata { state, desk } = &mut *metadata;
                let (result, changes) = state.apply(command);
                if let Some(desk) = desk {
                    desk.observe(state, &changes);
                    drop(metadata);
                    for event in &changes.events {
                        match event {
                            Event::Loss { .. } => tracing::error!(stream = %changes.stream, "{event}"),
                            _ => tracing::info!(stream = %changes.stream, "{event}"),
                        }
                    }
                }
                stored::encode_answer(&result)
            }
            Entry::Access(command) => {
                let changed = self.access.send_if_modified(|access| Arc::make_mut(access).apply(command));
                stored::encode_answer(&changed)
            }
            Entry::SwitchToFormat2 => {
                self.metadata().state.switch(2);
                stored::encode_answer(&())
            }
            Entry::SwitchTo(format) => {
                self.metadata().state.switch(format.min(rsc_core::FORMAT));
                stored::encode_answer(&())
            }
        };
        Ok(answer?)
    }

    fn snapshot(&self) -> Result<Bytes, MachineError> {
        // Locked before the users are read: a backup is taken while entries are applied.
        let metadata = self.metadata();
        Ok(stored::encode_snapshot(&self.access(), &metadata.state)?)
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        let decoded = stored::decode_snapshot(snapshot);
        let (access, state) = decoded.map_err(|error| format!("the snapshot: {error}"))?;
        *self.metadata() = Metadata { state, desk: None };
        self.access.send_replace(Arc::new(access));
        Ok(())
    }

    fn format(&self) -> u32 {
        self.metadata().state.format()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;

    use super::*;
    use crate::access::{ADMIN, Hasher};

    /// The entries that set up `admin` and create the group `billing` on `orders`, one a line.
    const LOG: &str = include_str!("../tests/fixtures/log-1.base64");
    /// The snapshot after them.
    const SNAPSHOT: &str = include_str!("../tests/fixtures/snapshot-1.base64");

    fn bytes(line: &str) -> Vec<u8> {
        BASE64_STANDARD.decode(line.trim()).unwrap()
    }

    #[tokio::test]
    async fn a_stored_log_and_a_stored_snapshot_open_to_the_same_users_and_groups() {
        let (replayed, restored) = (Replica::default(), Replica::default());
        for (index, line) in (1..).zip(LOG.lines()) {
            replayed.apply(index, &bytes(line)).unwrap();
        }
        restored.restore(&bytes(SNAPSHOT)).unwrap();
        assert_eq!(replayed.snapshot().unwrap(), restored.snapshot().unwrap());
        // Until the switch, a node of the release before can take this node's snapshot.
        assert_eq!(replayed.snapshot().unwrap(), bytes(SNAPSHOT));
        for line in LOG.lines() {
            assert_eq!(Entry::decode(&bytes(line)).unwrap().encode(2).unwrap(), bytes(line));
        }
        for format in 2..=rsc_core::FORMAT {
            replayed.apply(9, &Entry::switch_to(format).encode(format - 1).unwrap()).unwrap();
            restored.restore(&replayed.snapshot().unwrap()).unwrap();
            assert_eq!((restored.format(), restored.snapshot().unwrap()[0].into()), (format, format));
        }

        let group = restored.metadata().state.group(&"orders".parse().unwrap(), &"billing".parse().unwrap());
        assert_eq!(group.unwrap().shard_count, 3);
        assert!(Hasher::new().verify(restored.access().user(ADMIN), "fixture").await);
    }

    #[test]
    fn a_later_format_stops_the_node_and_is_named() {
        let later = |line| [&[4], &bytes(line)[1..]].concat();
        let replica = Replica::default();
        for error in [
            replica.apply(1, &later(LOG.lines().next().unwrap())).unwrap_err(),
            replica.restore(&later(SNAPSHOT)).unwrap_err(),
        ] {
            assert!(error.to_string().contains("format version 4"), "{error}");
        }
    }

    #[test]
    fn fuzz_a_damaged_entry_or_snapshot_is_an_error_or_a_state_that_can_be_stored() {
        let log = Vec::from_iter(LOG.lines().map(bytes));
        for (place, entry) in log.iter().enumerate() {
            rsc_testkit::fuzz(&[entry], |damaged| {
                if Entry::decode(damaged).is_ok() {
                    let replica = Replica::default();
                    for entry in log[..place].iter().map(Vec::as_slice).chain([damaged]) {
                        replica.apply(1, entry).unwrap();
                    }
                    replica.restore(&replica.snapshot().unwrap()).unwrap();
                }
            });
        }
        let latest = Replica::default();
        latest.restore(&bytes(SNAPSHOT)).unwrap();
        latest.metadata().state.switch(rsc_core::FORMAT);
        rsc_testkit::fuzz(&[bytes(SNAPSHOT), latest.snapshot().unwrap().to_vec()], |damaged| {
            let replica = Replica::default();
            if replica.restore(damaged).is_ok() {
                replica.restore(&replica.snapshot().unwrap()).unwrap();
            }
        });
    }
}
