//! The current snapshot, in sled.
//!
//! sled does not sync what it writes, and rewrites its files whenever it is opened. So each snapshot gets a
//! database of its own, which is written once, synced from outside and only then named by the [`Mark`], and is
//! read through a copy. A crash or a full disk cannot touch the snapshot before it.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, mpsc};
use std::{fs, io, thread};

use openraft::LogIdOptionExt;

use crate::directory::Lock;
use crate::disk::{self, damage};
use crate::limits::{SLED_CACHE_BYTES, SLED_OVERHEAD_BYTES, SLED_PATIENCE, SLED_SEGMENT_BYTES};
use crate::mark::Mark;
use crate::types::{Payload, RaftId, Snapshot, SnapshotMeta};

const KEY: &str = "snapshot";
const SCRATCH: &str = "reading";
const ROOM: &str = "room";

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
        let value = disk::seal(&(synced.raft_id, &snapshot.meta, &snapshot.snapshot))?;
        check_room(&self.dir, value.len() as u64)?;
        with_sled(&path, |database| database.insert(KEY, value).and_then(|_| database.flush()))?;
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

/// Fails on a disk that is too full for a snapshot. sled can miss the error of its own write, and wait for ever.
fn check_room(dir: &Path, bytes: u64) -> io::Result<()> {
    let path = dir.join(ROOM);
    let mut filler = io::repeat(1).take(bytes + SLED_OVERHEAD_BYTES);
    let written = fs::File::create(&path).and_then(|mut file| io::copy(&mut filler, &mut file));
    written.and(fs::remove_file(&path))
}

/// Opens a database for one piece of work. A panic in sled counts as damage.
///
/// All of it happens on one thread. Each opening takes 6 MB for a moment, and malloc would keep that much for
/// every thread that had ever done one.
fn with_sled<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&sled::Db) -> sled::Result<T> + Send + 'static,
) -> io::Result<T> {
    type Job = Box<dyn FnOnce() + Send>;
    static JOBS: LazyLock<mpsc::SyncSender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::sync_channel::<Job>(0);
        thread::spawn(move || jobs.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job)))));
        sender
    });

    let config = sled::Config::new().cache_capacity(SLED_CACHE_BYTES).segment_size(SLED_SEGMENT_BYTES);
    let config = config.flush_every_ms(None).path(path);
    let (sender, outcome) = mpsc::channel();
    drop(JOBS.send(Box::new(move || drop(sender.send(config.open().and_then(|database| work(&database)))))));
    match outcome.recv_timeout(SLED_PATIENCE) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(error),
        Ok(Err(error)) => Err(damage(error)),
        Err(mpsc::RecvTimeoutError::Disconnected) => Err(damage("sled panicked")),
        Err(mpsc::RecvTimeoutError::Timeout) => Err(io::Error::other("sled hangs; is the disk full?")),
    }
}

fn read(dir: &Path, number: u64, raft_id: RaftId) -> io::Result<Snapshot> {
    let scratch = dir.join(SCRATCH);
    disk::remove_tree(&scratch)?;
    disk::copy_tree(&dir.join(number.to_string()), &scratch)?;
    let bytes = with_sled(&scratch, |database| database.get(KEY))?;
    let bytes = bytes.ok_or_else(|| damage("the snapshot is gone from its database"))?;
    let (owner, meta, snapshot): (RaftId, SnapshotMeta, Payload) = disk::unseal(&bytes)?;
    if owner != raft_id || meta.last_log_id.next_index() != number {
        return Err(damage("it is not the snapshot that was saved here"));
    }
    Ok(Snapshot { meta, snapshot })
}
