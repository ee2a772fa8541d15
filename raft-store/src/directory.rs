//! Makes, locks and checks a data directory.
//!
//! A directory opens only if it holds everything that its node ever reported as stored.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{self, Lock};
use crate::identity::{self, Identity, IdentityFile};
use crate::log::Log;
use crate::machine::Machine;
use crate::replica::Replica;
use crate::snapshots::Snapshots;
use crate::watermark::Watermark;

const LOCK: &str = "lock";
const LOG: &str = "log";
const WATERMARK: &str = "synced";
const SNAPSHOTS: &str = "snapshots";
/// The identity of a directory that is still being made.
const UNFINISHED: &str = "identity.first";

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process has it open.
    #[error("data directory {0:?} is in use by another process; each node needs its own")]
    InUse(PathBuf),
    /// It was made by a node with another id.
    #[error(
        "data directory {dir:?} belongs to node {owner}, not to node {node_id}; check the node id and the path"
    )]
    OtherNode {
        /// The directory.
        dir: PathBuf,
        /// The node that made it.
        owner: u64,
        /// The node that asked for it.
        node_id: u64,
    },
    /// It has lost or changed something that was stored.
    #[error(
        "data directory {dir:?} is damaged at `{part}`: {cause}. If a majority of the nodes is healthy, move the \
         directory aside and start this node again, and they will refill it; otherwise restore from a backup"
    )]
    Damaged {
        /// The directory.
        dir: PathBuf,
        /// The file or directory in it.
        part: &'static str,
        /// What is wrong there.
        cause: io::Error,
    },
    /// It cannot be read or written now, or not by this version. What it holds may well be intact.
    #[error("cannot use data directory {dir:?} at `{part}`: {cause}")]
    Unusable {
        /// The directory.
        dir: PathBuf,
        /// The file or directory in it.
        part: &'static str,
        /// What failed there.
        cause: io::Error,
    },
}

/// An open data directory. It stays locked until its log and its replica are dropped.
pub struct Directory {
    /// The node and cluster that it belongs to.
    pub identity: IdentityFile,
    /// The log and the vote.
    pub log: Log,
    pub(crate) snapshots: Snapshots,
}

impl Directory {
    /// Opens `dir` for node `node_id`, making it if it is missing or empty. It blocks.
    pub fn open(dir: &Path, node_id: u64) -> Result<Self, OpenError> {
        let unusable = |part| move |cause| OpenError::Unusable { dir: dir.to_owned(), part, cause };
        let unreadable = |part| {
            move |cause: io::Error| match cause.kind() {
                ErrorKind::InvalidData
                | ErrorKind::InvalidInput
                | ErrorKind::UnexpectedEof
                | ErrorKind::NotFound
                | ErrorKind::Other => OpenError::Damaged { dir: dir.to_owned(), part, cause },
                _ => unusable(part)(cause),
            }
        };

        // The state may hold secrets. A directory that exists keeps the mode that its owner gave it.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable("."))?;
        let file = File::create(dir.join(LOCK)).map_err(unusable(LOCK))?;
        let lock = match file.try_lock() {
            Ok(()) => Arc::new(Lock(file)),
            Err(TryLockError::WouldBlock) => return Err(OpenError::InUse(dir.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(unusable(LOCK)(cause)),
        };
        create_if_new(dir, node_id).map_err(unusable("."))?;

        let identity = IdentityFile::open(dir, &lock).map_err(unreadable(identity::FILE))?;
        let &Identity { node_id: owner, raft_id, .. } = identity.get();
        if owner != node_id {
            return Err(OpenError::OtherNode { dir: dir.to_owned(), owner, node_id });
        }
        let watermark =
            Arc::new(Watermark::open(&dir.join(WATERMARK), raft_id).map_err(unreadable(WATERMARK))?);
        let log = Log::open(&dir.join(LOG), watermark.clone(), lock.clone()).map_err(unreadable(LOG))?;
        let snapshots =
            Snapshots::open(dir.join(SNAPSHOTS), watermark, lock).map_err(unreadable(SNAPSHOTS))?;
        let covered = snapshots.current().and_then(|snapshot| snapshot.meta.last_log_id);
        if covered < log.purged().map_err(unreadable(LOG))? {
            return Err(unreadable(SNAPSHOTS)(disk::damage(
                "no snapshot covers the entries cut from the log",
            )));
        }
        for part in [LOG, SNAPSHOTS] {
            close_to_others(&dir.join(part));
        }
        disk::sync(dir).map_err(unusable("."))?;
        Ok(Self { identity, log, snapshots })
    }

    /// The identity, and the two stores that openraft takes.
    pub fn into_parts(self, machine: Arc<dyn Machine>) -> (IdentityFile, Log, Replica) {
        (self.identity, self.log, Replica::new(machine, self.snapshots))
    }
}

/// Keeps other users out even if the data directory itself is open to all, as after a plain `mkdir`. A failure is
/// ignored: some file systems have no modes, and the directory may belong to another user.
fn close_to_others(dir: &Path) {
    if let Ok(mode) = fs::metadata(dir).map(|found| found.permissions().mode()) {
        // A volume that is shared through its group, as by Kubernetes' `fsGroup`, has the set-group-id bit.
        let kept = if mode & 0o2000 == 0 { 0o700 } else { 0o2770 };
        let _ = fs::set_permissions(dir, fs::Permissions::from_mode(mode & kept));
    }
}

/// The identity is written first, under a temporary name, and renamed last. So an interrupted first start, which
/// is safe to repeat, cannot be mistaken for a directory that lost its identity file.
fn create_if_new(dir: &Path, node_id: u64) -> io::Result<()> {
    let has = |name| dir.join(name).try_exists();
    if has(identity::FILE)? || (!has(UNFINISHED)? && (has(LOG)? || has(WATERMARK)? || has(SNAPSHOTS)?)) {
        return Ok(());
    }
    let identity = Identity::random(node_id);
    disk::write_synced(&dir.join(UNFINISHED), &disk::encode_checksummed(&identity)?)?;
    disk::sync(dir)?;
    disk::remove_tree(&dir.join(LOG))?;
    Log::create(&dir.join(LOG), identity.raft_id)?;
    Watermark::create(&dir.join(WATERMARK), identity.raft_id)?;
    disk::sync(dir)?;
    fs::rename(dir.join(UNFINISHED), dir.join(identity::FILE))?;
    // The directory's entry in its parent must be durable too. If we may not read the parent, we did not create that.
    match disk::sync(&dir.join("..")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}
