//! The synced mark: what the log and the snapshots are known to hold.
//!
//! A log that ends early looks the same after a torn write, which is harmless, and after losing synced bytes,
//! which is not. The mark tells them apart. It never claims more than is synced: it is raised after the data's
//! sync and lowered before a truncation. And it is synced before anything is acknowledged, so it never claims
//! less than that either.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::limits::MARK_BYTES;
use crate::types::{LogId, RaftId, Vote};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Synced {
    /// The directory that this mark belongs to.
    pub(crate) raft_id: RaftId,
    pub(crate) vote: Option<Vote>,
    pub(crate) last: Option<LogId>,
    /// The number of the current snapshot. Changing it is what commits a snapshot.
    pub(crate) snapshot: Option<u64>,
}

impl Synced {
    /// A length byte, the sealed value, then zeros. The size is fixed so that a rewrite needs no new block.
    fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = disk::seal(self)?;
        bytes.insert(0, u8::try_from(bytes.len()).map_err(io::Error::other)?);
        bytes.resize(MARK_BYTES, 0);
        Ok(bytes)
    }
}

pub(crate) struct Mark {
    file: File,
    synced: Mutex<Synced>,
}

impl Mark {
    pub(crate) fn create(path: &Path, raft_id: RaftId) -> io::Result<()> {
        disk::write_synced(path, &Synced { raft_id, ..Synced::default() }.to_bytes()?)
    }

    pub(crate) fn open(path: &Path, raft_id: RaftId) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        if bytes.len() != MARK_BYTES {
            return Err(disk::damage(format!("it has {} bytes, not {MARK_BYTES}", bytes.len())));
        }
        let synced: Synced = disk::unseal(&bytes[1..=usize::from(bytes[0])])?;
        if synced.raft_id != raft_id {
            return Err(disk::damage("it comes from another data directory"));
        }
        let file = File::options().write(true).open(path)?;
        // The last process may have died between naming a snapshot here and syncing that.
        file.sync_data()?;
        Ok(Self { file, synced: Mutex::new(synced) })
    }

    pub(crate) fn get(&self) -> Synced {
        self.synced.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Changes the mark, without a sync.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Synced)) -> io::Result<()> {
        let mut synced = self.synced.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut synced);
        self.file.write_all_at(&synced.to_bytes()?, 0)
    }

    /// Durably records that the log is synced up to `vote` and `last`.
    pub(crate) fn raise(&self, vote: Option<Vote>, last: Option<LogId>) -> io::Result<()> {
        let before = self.get();
        if (before.vote, before.last) == (vote, last) {
            return Ok(());
        }
        self.update(|synced| (synced.vote, synced.last) = (vote, last))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
