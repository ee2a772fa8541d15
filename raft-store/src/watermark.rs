//! The durable watermark: a small file that records how much of the log, and which snapshot, is known to be on disk.
//!
//! A log that ends early looks the same after a torn write, which is harmless, and after the disk lost synced
//! bytes, which is not. The watermark tells the two apart, because of two rules:
//!
//! - It is never ahead of the disk: it is raised after the data's sync, and lowered before a truncation.
//! - It is never behind what was acknowledged: it is itself synced before each acknowledgement.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::limits::WATERMARK_BYTES;
use crate::types::{LogId, RaftId, Vote};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Durable {
    /// The directory that this watermark belongs to.
    pub(crate) raft_id: RaftId,
    pub(crate) vote: Option<Vote>,
    pub(crate) last: Option<LogId>,
    /// The number of the current snapshot. Changing it is what commits a snapshot.
    pub(crate) snapshot: Option<u64>,
}

impl Durable {
    /// A length byte, the checksummed value, then zeros. The size is fixed so that a rewrite needs no new block.
    fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = disk::encode_checksummed(self)?;
        bytes.insert(0, u8::try_from(bytes.len()).map_err(io::Error::other)?);
        bytes.resize(WATERMARK_BYTES, 0);
        Ok(bytes)
    }
}

pub(crate) struct Watermark {
    file: File,
    durable: Mutex<Durable>,
}

impl Watermark {
    pub(crate) fn create(path: &Path, raft_id: RaftId) -> io::Result<()> {
        disk::write_synced(path, &Durable { raft_id, ..Durable::default() }.to_bytes()?)
    }

    pub(crate) fn open(path: &Path, raft_id: RaftId) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        if bytes.len() != WATERMARK_BYTES {
            return Err(disk::damage(format!("it has {} bytes, not {WATERMARK_BYTES}", bytes.len())));
        }
        let durable: Durable = disk::decode_checksummed(&bytes[1..=usize::from(bytes[0])])?;
        if durable.raft_id != raft_id {
            return Err(disk::damage("it comes from another data directory"));
        }
        let file = File::options().write(true).open(path)?;
        // The previous process may have died after recording a snapshot here and before syncing this file.
        file.sync_data()?;
        Ok(Self { file, durable: Mutex::new(durable) })
    }

    pub(crate) fn get(&self) -> Durable {
        self.durable.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Changes the watermark, without a sync.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Durable)) -> io::Result<()> {
        let mut durable = self.durable.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut durable);
        self.file.write_all_at(&durable.to_bytes()?, 0)
    }

    /// Durably records that the log is synced up to `vote` and `last`.
    pub(crate) fn raise(&self, vote: Option<Vote>, last: Option<LogId>) -> io::Result<()> {
        let before = self.get();
        if (before.vote, before.last) == (vote, last) {
            return Ok(());
        }
        self.update(|durable| (durable.vote, durable.last) = (vote, last))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
