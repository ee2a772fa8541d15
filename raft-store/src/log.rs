//! The log and the vote.
//!
//! Nothing is reported as stored before the log is synced and the [`Watermark`] says so.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::{fs, io};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::oneshot;

use crate::disk::{Lock, damage};
use crate::group_commit::GroupCommit;
use crate::limits::BATCH_BYTES;
use crate::types::{Entry, LogId, RaftId, Types, Vote};
use crate::wal::{self, OnSynced, Stored, Wal};
use crate::watermark::{Durable, Watermark};

/// openraft's log store, and its reader. Clones share it.
#[derive(Clone)]
pub struct Log {
    wal: Arc<Mutex<Wal>>,
    watermark: Arc<Watermark>,
    group_commit: Arc<GroupCommit>,
    /// Declared last, so that the log is closed before the directory is released.
    _lock: Arc<Lock>,
}

impl Log {
    pub(crate) fn create(dir: &Path, raft_id: RaftId) -> io::Result<()> {
        fs::create_dir(dir)?;
        let mut wal = wal::open(dir)?;
        wal.save_user_data(Some(Stored(raft_id)))?;
        wal.flush(true, None)?;
        wal.wait_worker_idle()
    }

    /// Opens the log, dropping a torn last write, and checks that it holds all that `watermark` says.
    pub(crate) fn open(dir: &Path, watermark: Arc<Watermark>, lock: Arc<Lock>) -> io::Result<Self> {
        let wal = wal::open(dir)?;
        check(&wal, &watermark.get())?;
        let log =
            Self { wal: Arc::new(Mutex::new(wal)), watermark, group_commit: Arc::default(), _lock: lock };
        // A killed process may have left writes that are only in the page cache, and Raft will now report it as stored.
        let (sender, receiver) = mpsc::channel();
        log.sync_then(move |result| drop(sender.send(result)))?;
        receiver.recv().map_err(io::Error::other)??;
        Ok(log)
    }

    pub(crate) fn purged(&self) -> io::Result<Option<LogId>> {
        Ok(self.wal()?.log_state().purged().map(|id| id.0))
    }

    fn wal(&self) -> io::Result<MutexGuard<'_, Wal>> {
        self.wal.lock().map_err(|_| io::Error::other("an earlier use of the log panicked"))
    }

    /// Syncs all that was written, raises the watermark to it, then calls `then` on the writer's thread.
    fn sync_then(&self, then: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        let mut wal = self.wal()?;
        let state = wal.log_state();
        let (vote, last) = (state.vote().map(|vote| vote.0), state.last().map(|id| id.0));
        let (watermark, group_commit, number) =
            (self.watermark.clone(), self.group_commit.clone(), self.group_commit.request());
        let synced =
            move |result| group_commit.synced(number, result, || watermark.raise(vote, last), Box::new(then));
        wal::flush(&mut wal, true, Some(OnSynced::new(synced)))
    }

    async fn sync(&self) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.sync_then(move |result| drop(sender.send(result)))?;
        receiver.await.map_err(io::Error::other)?
    }

    /// Reads from `start` until `end`, or until `budget` bytes are reached.
    fn read(&self, start: u64, end: u64, budget: usize) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.wal()?.read(start, end.max(start)) {
            let (_, Stored(entry)) = record?;
            bytes += wal::entry_size(&entry);
            entries.push(entry);
            if bytes >= budget {
                break;
            }
        }
        Ok(entries)
    }
}

fn check(wal: &Wal, durable: &Durable) -> io::Result<()> {
    let state = wal.log_state();
    if state.user_data != Some(Stored(durable.raft_id)) {
        return Err(damage("it was emptied, or comes from another data directory"));
    }
    if state.vote().map(|vote| vote.0) < durable.vote {
        return Err(damage("it has lost a vote that was synced"));
    }
    let id_at =
        |index| wal.read(index, index + 1).next().transpose().map(|record| record.map(|(id, _)| id.0));
    let first = state.purged().map(|id| id.0).next_index();
    if let Some(last) = durable.last
        && last.index() >= first
        && id_at(last.index())? != Some(last)
    {
        return Err(damage(format!("it has lost entries: it was synced up to entry {}", last.index())));
    }
    // raft-log notices a missing file between two others, but not a missing first one.
    if state.last() != state.purged() && id_at(first)?.is_none() {
        return Err(damage(format!("it has lost its oldest entries, from entry {first}")));
    }
    Ok(())
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start, end, BATCH_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.wal()?.log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.wal()?.log_state().last().map(|id| id.0);
        Ok(LogState { last_purged_log_id: self.purged()?, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.wal()?.save_vote(Stored(*vote))?;
        self.sync().await
    }

    /// Only a hint that lets a restarted node rebuild its state before it finds a leader, so it is not synced.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut wal = self.wal()?;
        let Some(committed) = committed.map(Stored) else { return Ok(()) };
        // A snapshot from the leader commits entries that this log never held.
        if Some(&committed) > wal.log_state().last() {
            return Ok(());
        }
        wal.commit(committed)?;
        wal::flush(&mut wal, false, None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.wal()?.log_state().committed().map(|id| id.0))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.wal()?.append(entries.into_iter().map(|entry| (Stored(entry.log_id), Stored(entry))))?;
        self.sync_then(move |result| callback.io_completed(result))
    }

    async fn truncate_after(&mut self, keep: Option<LogId>) -> io::Result<()> {
        // An append still in flight would raise the watermark again after it was lowered.
        self.sync().await?;
        let last = self.watermark.get().last;
        if keep.next_index() >= last.next_index() {
            return Ok(());
        }
        self.watermark.update(|durable| durable.last = keep)?;
        let watermark = self.watermark.clone();
        tokio::task::spawn_blocking(move || watermark.sync()).await??;
        let from = keep.next_index().max(self.purged()?.next_index());
        self.wal()?.truncate(from)?;
        self.sync().await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.wal()?.purge(Stored(upto))?;
        self.sync().await
    }
}

#[cfg(test)]
mod tests {
    use openraft::entry::RaftEntry;
    use openraft::storage::RaftLogStorageExt;
    use openraft::testing::log_id;

    use super::*;
    use crate::directory::Directory;

    /// Reading a file back proves nothing about a sync, so this counts the writer's calls to `fdatasync`.
    #[tokio::test]
    async fn every_acknowledged_write_was_synced() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = Directory::open(dir.path(), 1).unwrap().log;
        let mut seen = 0;
        let mut synced_since = |log: &Log| {
            let now = log.wal().unwrap().stat().flush_metrics.sync_batch_count;
            std::mem::replace(&mut seen, now) < now
        };
        synced_since(&log);

        log.save_vote(&Vote::new(1, 1)).await.unwrap();
        assert!(synced_since(&log), "vote");
        log.blocking_append((0..3).map(|index| Entry::new_blank(log_id::<Types>(1, 1, index))))
            .await
            .unwrap();
        assert!(synced_since(&log), "append");
        log.purge(log_id::<Types>(1, 1, 0)).await.unwrap();
        assert!(synced_since(&log), "purge");
    }
}
