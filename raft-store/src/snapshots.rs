//! The current snapshot, in sled.
//!
//! sled does not sync what it writes, and rewrites its files whenever it is opened. So each snapshot gets a
//! database of its own, which is written once, synced from outside and only then named by the [`Mark`], and is
//! read through a copy. A crash or a full disk cannot touch the snapshot before it.

use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use openraft::LogIdOptionExt;

use crate::directory::Lock;
use crate::disk::{self, damage};
use crate::limits::SLED_CACHE_BYTES;
use crate::mark::Mark;
use crate::types::{Payload, RaftId, Snapshot, SnapshotMeta};

const KEY: &str = "snapshot";
const SCRATCH: &str = "reading";

pub(crate) struct Snapshots {
    dir: PathBuf,
    mark: Arc<Mark>,
    current: Mutex<Option<Snapshot>>,
    /// Held while saving: a snapshot built here and one from the leader can arrive together.
    saving: Mutex<()>,
    _lock: Arc<Lock>,
}

impl Snapshots {
    /// Reads the snapshot that `mark` names, and removes any other.
    pub(crate) fn open(dir: PathBuf, mark: Arc<Mark>, lock: Arc<Lock>) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let synced = mark.get();
        let current = synced.snapshot.map(|number| read(&dir, number, synced.raft_id)).transpose()?;
        let snapshots = Self { dir, mark, current: Mutex::new(current), saving: Mutex::new(()), _lock: lock };
        snapshots.remove_others()?;
        Ok(snapshots)
    }

    pub(crate) fn current(&self) -> Option<Snapshot> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Makes `snapshot` durable and current, unless the current one covers as much. It blocks.
    pub(crate) fn save(&self, snapshot: &Snapshot) -> io::Result<()> {
        let _saving = self.saving.lock().unwrap_or_else(PoisonError::into_inner);
        let number = snapshot.meta.last_log_id.next_index();
        let synced = self.mark.get();
        if synced.snapshot >= Some(number) {
            return Ok(());
        }
        let path = self.dir.join(number.to_string());
        let database = open_sled(&path)?;
        database.insert(KEY, disk::seal(&(synced.raft_id, &snapshot.meta, &snapshot.snapshot))?)?;
        database.flush()?;
        drop(database);
        disk::sync_tree(&path)?;
        disk::sync(&self.dir)?;

        self.mark.update(|synced| synced.snapshot = Some(number))?;
        self.mark.sync()?;
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(snapshot.clone());
        self.remove_others()
    }

    fn remove_others(&self) -> io::Result<()> {
        let current = self.mark.get().snapshot.map(|number| self.dir.join(number.to_string()));
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() && Some(entry.path()) != current {
                disk::remove_tree(&entry.path())?;
            }
        }
        Ok(())
    }
}

fn open_sled(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(path).cache_capacity(SLED_CACHE_BYTES).flush_every_ms(None).open()
}

fn read(dir: &Path, number: u64, raft_id: RaftId) -> io::Result<Snapshot> {
    let scratch = dir.join(SCRATCH);
    disk::remove_tree(&scratch)?;
    disk::copy_tree(&dir.join(number.to_string()), &scratch)?;
    let bytes = match catch_unwind(|| open_sled(&scratch)?.get(KEY)) {
        Ok(Ok(Some(bytes))) => bytes,
        Ok(Ok(None)) => return Err(damage("the snapshot is gone from its database")),
        Ok(Err(sled::Error::Io(error))) => return Err(error),
        Ok(Err(error)) => return Err(damage(error)),
        Err(_) => return Err(damage("sled panicked on reading it")),
    };
    let (owner, meta, snapshot): (RaftId, SnapshotMeta, Payload) = disk::unseal(&bytes)?;
    if owner != raft_id || meta.last_log_id.next_index() != number {
        return Err(damage("it is not the snapshot that was saved here"));
    }
    Ok(Snapshot { meta, snapshot })
}
