//! Drives a [`Machine`] for openraft.
//!
//! The machine runs on blocking threads, so a slow command or a large snapshot never delays a heartbeat. Its
//! state is not stored: openraft rebuilds it at start from the snapshot and the log.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use openraft::storage::{ApplyResponder, EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::task::spawn_blocking;

use crate::limits::APPLY_BATCH;
use crate::machine::Machine;
use crate::snapshots::Snapshots;
use crate::types::{LogId, Payload, Snapshot, SnapshotMeta, Types};

/// openraft's state machine.
pub struct Replica {
    machine: Arc<dyn Machine>,
    snapshots: Arc<Snapshots>,
    /// What `machine` has applied.
    applied: SnapshotMeta,
}

impl Replica {
    pub(crate) fn new(machine: Arc<dyn Machine>, snapshots: Snapshots) -> Self {
        Self { machine, snapshots: Arc::new(snapshots), applied: SnapshotMeta::default() }
    }
}

type Replies = Vec<(ApplyResponder<Types>, Payload)>;

/// The replies go out after the batch. A caller that is woken sooner would only wait for the machine's lock.
fn apply_batch(
    machine: &dyn Machine,
    mut applied: SnapshotMeta,
    batch: Vec<io::Result<EntryResponder<Types>>>,
) -> io::Result<(SnapshotMeta, Replies)> {
    let mut replies = Vec::new();
    for item in batch {
        let (entry, responder) = item?;
        let index = entry.log_id.index();
        let mut reply = Payload::default();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(command) => {
                reply.0 = machine
                    .apply(index, &command.0)
                    .map_err(|error| io::Error::other(format!("entry {index} cannot be applied: {error}")))?;
            }
            EntryPayload::Membership(membership) => {
                applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
            }
        }
        applied.last_log_id = Some(entry.log_id);
        replies.extend(responder.map(|responder| (responder, reply)));
    }
    Ok((applied, replies))
}

impl RaftStateMachine<Types> for Replica {
    type SnapshotData = Payload;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut batches = entries.ready_chunks(APPLY_BATCH);
        while let Some(batch) = batches.next().await {
            let (machine, applied) = (self.machine.clone(), self.applied.clone());
            let (applied, replies) = spawn_blocking(move || apply_batch(&*machine, applied, batch)).await??;
            self.applied = applied;
            for (responder, reply) in replies {
                responder.send(reply);
            }
        }
        Ok(())
    }

    /// The state is captured here, between two entries. The builder saves it while later ones are applied.
    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let machine = self.machine.clone();
        let snapshot = match spawn_blocking(move || machine.snapshot()).await {
            Ok(Ok(state)) => Ok(Snapshot { meta: self.applied.clone(), snapshot: Payload(state) }),
            Ok(Err(error)) => Err(error.to_string()),
            Err(panic) => Err(panic.to_string()),
        };
        SnapshotBuilder { snapshot, snapshots: self.snapshots.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, state: Payload) -> io::Result<()> {
        let (machine, snapshots) = (self.machine.clone(), self.snapshots.clone());
        let snapshot = Snapshot { meta: meta.clone(), snapshot: state };
        // Restored first: a snapshot that this program cannot read must not replace one that it can.
        spawn_blocking(move || {
            machine
                .restore(&snapshot.snapshot.0)
                .map_err(|error| io::Error::other(format!("the snapshot cannot be restored: {error}")))?;
            snapshots.save(&snapshot)
        })
        .await??;
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.current())
    }
}

/// A captured state that has yet to be saved.
pub struct SnapshotBuilder {
    snapshot: Result<Snapshot, String>,
    snapshots: Arc<Snapshots>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Payload;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self
            .snapshot
            .clone()
            .map_err(|error| io::Error::other(format!("no snapshot can be taken: {error}")))?;
        let snapshots = self.snapshots.clone();
        spawn_blocking(move || snapshots.save(&snapshot).map(|()| snapshot)).await?
    }
}
