//! The current snapshot, in sled.
//!
//! sled does not sync what it writes, and rewrites its files whenever it is opened. So each snapshot gets a
//! database of its own, which we write once, sync ourselves, and only then record in the [`Watermark`]. It is read
//! through a copy. So a crash or a full disk cannot damage the previous snapshot.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, mpsc};
use std::{fs, io, thread};

use openraft::LogIdOptionExt;

use crate::disk::{self, Lock, damage};
use crate::limits::{SLED_CACHE_BYTES, SLED_OVERHEAD_BYTES, SLED_SEGMENT_BYTES, SLED_TIMEOUT};
use crate::types::{Payload, RaftId, Snapshot, SnapshotMeta};
use crate::watermark::Watermark;

const KEY: &str = "snapshot";
const SCRATCH: &str = "reading";
const ROOM: &str = "room";

pub(crate) struct Snapshots {
    dir: PathBuf,
    watermark: Arc<Watermark>,
    current: Mutex<Option<Snapshot>>,
    /// Held while saving: a snapshot built here and one from the leader can arrive together.
    saving: Mutex<()>,
    _lock: Arc<Lock>,
}

impl Snapshots {
    /// Reads the snapshot that `watermark` records, and removes any other.
    pub(crate) fn open(dir: PathBuf, watermark: Arc<Watermark>, lock: Arc<Lock>) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let durable = watermark.get();
        let current = durable.snapshot.map(|number| read(&dir, number, durable.raft_id)).transpose()?;
        let snapshots =
            Self { dir, watermark, current: Mutex::new(current), saving: Mutex::new(()), _lock: lock };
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
        let durable = self.watermark.get();
        if durable.snapshot >= Some(number) {
            return Ok(());
        }
        let path = self.dir.join(number.to_string());
        let value = disk::encode_checksummed(&(durable.raft_id, &snapshot.meta, &snapshot.snapshot))?;
        check_free_space(&self.dir, value.len() as u64)?;
        with_sled(&path, |database| database.insert(KEY, value).and_then(|_| database.flush()))?;
        disk::sync_tree(&path)?;
        disk::sync(&self.dir)?;

        self.watermark.update(|durable| durable.snapshot = Some(number))?;
        self.watermark.sync()?;
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = Some(snapshot.clone());
        self.remove_others()
    }

    fn remove_others(&self) -> io::Result<()> {
        let current = self.watermark.get().snapshot.map(|number| self.dir.join(number.to_string()));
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
fn check_free_space(dir: &Path, bytes: u64) -> io::Result<()> {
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
    match outcome.recv_timeout(SLED_TIMEOUT) {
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
    let (owner, meta, snapshot): (RaftId, SnapshotMeta, Payload) = disk::decode_checksummed(&bytes)?;
    if owner != raft_id || meta.last_log_id.next_index() != number {
        return Err(damage("it is not the snapshot that was saved here"));
    }
    Ok(Snapshot { meta, snapshot })
}
