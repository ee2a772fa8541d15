//! The replicated state machine: the metadata of `rsc-core`, and the users.
//!
//! The [`Observer`] lives under the same lock as the metadata. So it sees every change, in order, before any
//! request does, and a request that reads the state and then waits for a change misses no wake-up.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use rsc_consensus::{Machine, MachineError};
use rsc_core::{Changes, Event, State};
use rsc_protocol::StreamName;
use rsc_protocol::http::AutoscaleDecision;
use tokio::sync::watch;

use super::stored::{self, Entry};
use crate::auth::AuthStore;
use crate::sync::lock;

/// Sees each change of the metadata as it is applied.
pub(crate) trait Observer: Send + 'static {
    fn observe(&mut self, state: &State, changes: &Changes);
}

/// For a replica that no running node uses.
impl Observer for () {
    fn observe(&mut self, _: &State, _: &Changes) {}
}

pub(crate) struct Replica<O = ()> {
    metadata: Mutex<Metadata<O>>,
    /// Locked separately from the metadata, so that checking credentials never waits for an assignment.
    auth: watch::Sender<Arc<AuthStore>>,
}

pub(crate) struct Metadata<O> {
    pub(crate) state: State,
    /// Present while this node leads.
    pub(crate) observer: Option<O>,
}

impl<O> Default for Replica<O> {
    fn default() -> Self {
        let metadata = Metadata { state: State::default(), observer: None };
        Self { metadata: Mutex::new(metadata), auth: watch::Sender::default() }
    }
}

impl<O> Replica<O> {
    pub(crate) fn metadata(&self) -> MutexGuard<'_, Metadata<O>> {
        lock(&self.metadata)
    }

    pub(crate) fn auth(&self) -> Arc<AuthStore> {
        self.auth.borrow().clone()
    }

    /// Makes a backup's replica the start of a new cluster that has `state`. It gets a new token key: the old one
    /// would let in the tokens of users who were removed after the backup, and whoever has read the backup.
    pub(crate) fn start_over(&self, state: State) {
        self.metadata().state = state;
        let command = self.auth().new_token_key();
        self.auth.send_modify(|auth| _ = Arc::make_mut(auth).apply(command));
    }

    /// Waits until the users are at `revision` or later.
    pub(crate) async fn wait_for_users(&self, revision: u64) {
        drop(self.auth.subscribe().wait_for(|auth| auth.revision() >= revision).await);
    }
}

/// The log target of the audit log. It is on at any level, unless the filter names it.
pub(crate) const AUDIT_TARGET: &str = "audit";

/// Writes the autoscaler's decision to the audit log, as a change that no user asked for.
fn audit(stream: &StreamName, decision: &AutoscaleDecision) {
    tracing::info!(
        target: AUDIT_TARGET,
        stream = stream.as_str(),
        verdict = serde_json::json!(decision.verdict).as_str(),
        from_shards = decision.from_shard_count,
        to_shards = decision.to_shard_count,
        records_per_second = decision.records_per_second,
        target_rate = decision.target_rate,
        hot_key = decision.hot_key.as_ref().and_then(|hot| hot.key.as_deref()),
        reason = decision.message.as_str(),
        "autoscale",
    );
}

impl<O: Observer> Machine for Replica<O> {
    fn apply(&self, index: u64, entry: &[u8]) -> Result<Bytes, MachineError> {
        let entry = Entry::decode(entry).map_err(|error| format!("log entry {index}: {error}"))?;
        let answer = match entry {
            Entry::Metadata(command) => {
                let mut metadata = self.metadata();
                let Metadata { state, observer } = &mut *metadata;
                let (result, changes) = state.apply(command);
                if let Some(observer) = observer {
                    observer.observe(state, &changes);
                    drop(metadata);
                    for event in &changes.events {
                        match event {
                            Event::Loss { .. } => tracing::error!(stream = %changes.stream, "{event}"),
                            Event::Autoscale(decision) => audit(&changes.stream, decision),
                            _ => tracing::info!(stream = %changes.stream, "{event}"),
                        }
                    }
                }
                stored::encode_answer(&result)
            }
            Entry::Auth(command) => {
                let changed = self.auth.send_if_modified(|auth| Arc::make_mut(auth).apply(command));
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
        Ok(stored::encode_snapshot(&self.auth(), &metadata.state)?)
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        let decoded = stored::decode_snapshot(snapshot);
        let (auth, state) = decoded.map_err(|error| format!("the snapshot: {error}"))?;
        *self.metadata() = Metadata { state, observer: None };
        self.auth.send_replace(Arc::new(auth));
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
    use crate::auth::{ADMIN, Hasher};

    /// The entries that set up `admin` and create the group `billing` on `orders`, one a line.
    const LOG: &str = include_str!("../../tests/fixtures/log-1.base64");
    /// The snapshot after them.
    const SNAPSHOT: &str = include_str!("../../tests/fixtures/snapshot-1.base64");

    fn bytes(line: &str) -> Vec<u8> {
        BASE64_STANDARD.decode(line.trim()).unwrap()
    }

    #[tokio::test]
    async fn a_stored_log_and_a_stored_snapshot_open_to_the_same_users_and_groups() {
        let (replayed, restored) = (<Replica>::default(), <Replica>::default());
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
        assert!(Hasher::new().verify(restored.auth().user(ADMIN), "fixture").await);
    }

    #[test]
    fn a_later_format_stops_the_node_and_is_named() {
        let later = |line| [&[4], &bytes(line)[1..]].concat();
        let replica = <Replica>::default();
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
                    let replica = <Replica>::default();
                    for entry in log[..place].iter().map(Vec::as_slice).chain([damaged]) {
                        replica.apply(1, entry).unwrap();
                    }
                    replica.restore(&replica.snapshot().unwrap()).unwrap();
                }
            });
        }
        let latest = <Replica>::default();
        latest.restore(&bytes(SNAPSHOT)).unwrap();
        latest.metadata().state.switch(rsc_core::FORMAT);
        rsc_testkit::fuzz(&[bytes(SNAPSHOT), latest.snapshot().unwrap().to_vec()], |damaged| {
            let replica = <Replica>::default();
            if replica.restore(damaged).is_ok() {
                replica.restore(&replica.snapshot().unwrap()).unwrap();
            }
        });
    }
}
