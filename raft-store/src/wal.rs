//! Fits openraft's types to raft-log, which frames and checksums each record.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use openraft::EntryPayload;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::types::{Entry, FORMAT, LogId, RaftId, Vote};
use crate::{codec, disk, limits};

pub(crate) type Wal = raft_log::RaftLog<WalTypes>;

pub(crate) fn open(dir: &Path) -> io::Result<Wal> {
    let dir = dir
        .to_str()
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidFilename, "its path is not UTF-8"))?;
    let mut config = raft_log::Config::new(dir);
    config.log_cache_capacity = Some(limits::LOG_CACHE_BYTES);
    config.wal.chunk_max_size = Some(limits::LOG_FILE_BYTES);
    config.wal.chunk_max_records = Some(limits::LOG_FILE_RECORDS);
    config.wal.read_buffer_size = Some(limits::LOG_READ_BUFFER_BYTES);
    config.wal.flush_batch_wait = Some(limits::GROUP_COMMIT_WAIT);
    config.wal.flush_queue_max_bytes = Some(limits::LOG_QUEUE_BYTES);
    Wal::open(Arc::new(config))
}

/// Hands what was written to the writer.
///
/// A writer that failed on an unsynced write had no callback to report to, so this fetches its error.
pub(crate) fn flush(wal: &mut Wal, sync: bool, then: Option<OnSynced>) -> io::Result<()> {
    wal.flush(sync, then).map_err(|closed| wal.wait_worker_idle().err().unwrap_or(closed))
}

/// About how many bytes an entry takes, in memory or encoded.
pub(crate) fn entry_size(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(command) = &entry.payload { command.0.len() } else { 0 }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct WalTypes;

impl raft_log::Types for WalTypes {
    type LogId = Stored<LogId>;
    type LogPayload = Stored<Entry>;
    type Vote = Stored<Vote>;
    type Callback = OnSynced;
    /// The directory that the log belongs to.
    type UserData = Stored<RaftId>;

    fn log_index(log_id: &Stored<LogId>) -> u64 {
        log_id.0.index()
    }

    fn payload_size(entry: &Stored<Entry>) -> u64 {
        entry_size(&entry.0) as u64
    }
}

/// A value in a record: its length as four bytes, then its encoding.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stored<T>(pub(crate) T);

impl<T: Serialize> Encode for Stored<T> {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let bytes = codec::encode(FORMAT, &self.0).map_err(io::Error::other)?;
        writer.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        writer.write_all(&bytes)?;
        Ok(4 + bytes.len())
    }
}

impl<T: DeserializeOwned> Decode for Stored<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let mut length = [0; 4];
        reader.read_exact(&mut length)?;
        let length = u64::from(u32::from_le_bytes(length));
        // The checksum has not been seen yet, so the length is not trusted with an allocation.
        let mut bytes = Vec::new();
        if (reader.take(length).read_to_end(&mut bytes)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        codec::decode(FORMAT, &bytes).map(Stored).map_err(disk::damage)
    }
}

/// A callback that is called exactly once, with the result of a sync.
///
/// A writer that has failed drops its queue, which counts as an error.
pub(crate) struct OnSynced(Option<Box<dyn FnOnce(io::Result<()>) + Send>>);

impl OnSynced {
    pub(crate) fn new(then: impl FnOnce(io::Result<()>) + Send + 'static) -> Self {
        Self(Some(Box::new(then)))
    }
}

impl raft_log::Callback for OnSynced {
    fn send(mut self, result: io::Result<()>) {
        if let Some(then) = self.0.take() {
            then(result);
        }
    }
}

impl Drop for OnSynced {
    fn drop(&mut self) {
        if let Some(then) = self.0.take() {
            then(Err(io::Error::other("an earlier write to the log failed; is the disk full?")));
        }
    }
}
