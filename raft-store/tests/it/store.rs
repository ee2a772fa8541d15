//! A store, and ways to fill, read and copy it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::{EntryPayload, Membership, RaftLogReader, RaftSnapshotBuilder};
use rsc_raft_store::{
    Directory, Entry, Identity, IdentityFile, Log, LogId, Machine, MachineError, OpenError, Payload, Peer,
    Replica, SnapshotMeta, Types, Vote,
};
use tempfile::TempDir;
use uuid::Uuid;

/// Its state is every command, end to end.
#[derive(Default)]
struct Concatenation(Mutex<Vec<u8>>);

impl Machine for Concatenation {
    fn apply(&self, _index: u64, command: &[u8]) -> Result<Bytes, MachineError> {
        self.0.lock().unwrap().extend(command);
        Ok(Bytes::new())
    }

    fn snapshot(&self) -> Result<Bytes, MachineError> {
        Ok(self.0.lock().unwrap().clone().into())
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        *self.0.lock().unwrap() = snapshot.to_vec();
        Ok(())
    }
}

pub(crate) fn id(term: u64, index: u64) -> LogId {
    openraft::testing::log_id::<Types>(term, 77, index)
}

pub(crate) fn command(term: u64, index: u64, size: usize) -> Entry {
    let bytes = vec![b'a' + (index % 26) as u8; size];
    Entry { log_id: id(term, index), payload: EntryPayload::Normal(Payload(bytes.into())) }
}

/// An entry of each kind, then commands.
pub(crate) fn sample_entries(size: usize) -> Vec<Entry> {
    let peer = Peer { node_id: 1, url: "http://one:7401".into() };
    let membership =
        Membership::new(vec![[77].into()], std::collections::BTreeMap::from([(77, peer)])).unwrap();
    let first = [
        Entry { log_id: id(1, 0), payload: EntryPayload::Membership(membership) },
        Entry { log_id: id(1, 1), payload: EntryPayload::Blank },
    ];
    first.into_iter().chain((2..8).map(|index| command(1, index, size))).collect()
}

/// All that a store has acknowledged as stored.
#[derive(Debug, PartialEq)]
pub(crate) struct Contents {
    pub(crate) identity: Identity,
    pub(crate) vote: Option<Vote>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) snapshot: Option<(SnapshotMeta, Payload)>,
}

pub(crate) struct Store {
    pub(crate) identity: IdentityFile,
    pub(crate) log: Log,
    pub(crate) replica: Replica,
}

impl Store {
    pub(crate) fn open(dir: &Path) -> Result<Self, OpenError> {
        let (identity, log, replica) = Directory::open(dir, 1)?.into_parts(Arc::<Concatenation>::default());
        Ok(Self { identity, log, replica })
    }

    /// A closed directory with a snapshot up to entry 4, and entries 3 to 7 of `size` bytes each.
    pub(crate) async fn sample(size: usize) -> (TempDir, Contents) {
        let dir = TempDir::new().unwrap();
        let mut store = Self::open(dir.path()).unwrap();
        store.identity.set_bootstrap(b"promises".to_vec()).unwrap();
        store.identity.set_cluster_id(Uuid::from_u128(42)).unwrap();
        store.log.save_vote(&Vote::new_committed(1, 77)).await.unwrap();
        let entries = sample_entries(size);
        store.append(entries[..7].to_vec()).await;
        store.log.save_committed(Some(id(1, 5))).await.unwrap();
        store.snapshot_after(entries[..5].to_vec()).await;
        store.log.purge(id(1, 2)).await.unwrap();
        store.append(entries[7..].to_vec()).await;
        (dir, store.contents().await)
    }

    pub(crate) async fn append(&mut self, entries: Vec<Entry>) {
        self.log.blocking_append(entries).await.unwrap();
    }

    pub(crate) async fn snapshot_after(&mut self, entries: Vec<Entry>) {
        let entries = futures_util::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))));
        self.replica.apply(entries).await.unwrap();
        self.replica.get_snapshot_builder().await.build_snapshot().await.unwrap();
    }

    pub(crate) async fn contents(&mut self) -> Contents {
        let snapshot = self.replica.get_current_snapshot().await.unwrap();
        Contents {
            identity: self.identity.get().clone(),
            vote: self.log.read_vote().await.unwrap(),
            entries: self.log.try_get_log_entries(..).await.unwrap(),
            snapshot: snapshot.map(|snapshot| (snapshot.meta, snapshot.snapshot)),
        }
    }
}

/// The files under `dir` that hold anything, relative to it and in order.
pub(crate) fn files(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).iter().map(|file| Path::new(&entry.file_name()).join(file)));
        } else if entry.metadata().unwrap().len() > 0 {
            found.push(entry.file_name().into());
        }
    }
    found.sort();
    found
}

pub(crate) fn log_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).into_iter().filter(|file| file.starts_with("log")).collect()
}

/// What a process that was killed now would leave.
pub(crate) fn copy(dir: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in files(dir) {
        let target = copy.path().join(&file);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(dir.join(file), target).unwrap();
    }
    copy
}

/// A copy of `dir` with one file changed.
pub(crate) fn altered(dir: &Path, file: &Path, change: impl FnOnce(&mut Vec<u8>)) -> TempDir {
    let copy = copy(dir);
    let mut bytes = fs::read(dir.join(file)).unwrap();
    change(&mut bytes);
    fs::write(copy.path().join(file), bytes).unwrap();
    copy
}
