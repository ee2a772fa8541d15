//! Reads whole commits from a bucket's log, for the relay, replays and exports.

use bytes::Bytes;
use rsc_redis::{ConnectionKind, cmd};

use crate::category::{Bucket, Category};
use crate::error::{Error, Result};
use crate::event::Commit;
use crate::layout::{self, CommitId, LogEntry};
use crate::limits;

impl Category {
    /// Some of the commits after number `after` and up to `until`, at least one, as the feed has them.
    pub(crate) async fn read_log(&self, bucket: &Bucket, after: u64, until: u64) -> Result<Vec<Bytes>> {
        let start = after % limits::SEGMENT;
        let count = (until - after).min(limits::PAGE_COMMITS).min(limits::SEGMENT - start);
        let segment = layout::segment_key(&bucket.key, after);
        let mut range = cmd("LRANGE");
        range.arg(&segment).arg(start).arg(start + count - 1);
        let texts: Vec<String> =
            self.redis.command(ConnectionKind::Read, &segment, &range).await?.decode()?;
        let entries = texts.iter().map(|text| LogEntry::parse(text)).collect::<Option<Vec<_>>>();
        let entries =
            entries.filter(|entries| !entries.is_empty()).ok_or_else(|| damaged(bucket, after + 1))?;

        let uses_lists = self.uses_lists();
        let mut events = self.read_events(bucket, &entries, uses_lists).await?;
        if !uses_lists && events.iter().flatten().any(Bytes::is_empty) && self.has_layout_2(bucket).await? {
            self.note_lists();
            events = self.read_events(bucket, &entries, true).await?;
        }
        let commit = |(number, (entry, events)): (u64, (&LogEntry, Vec<Bytes>))| {
            if events.iter().any(Bytes::is_empty) {
                return Err(damaged(bucket, number));
            }
            let commit_id = CommitId { number, token: entry.token };
            Ok(layout::encode_commit(commit_id, &entry.aggregate, entry.first_version, &events))
        };
        (after + 1..).zip(entries.iter().zip(events)).map(commit).collect()
    }

    /// The events of the first few of these commits. One that is missing is empty.
    async fn read_events(
        &self,
        bucket: &Bucket,
        entries: &[LogEntry],
        uses_lists: bool,
    ) -> Result<Vec<Vec<Bytes>>> {
        let keys =
            entries.iter().flat_map(|it| layout::aggregate_keys(&bucket.key, &it.aggregate, uses_lists));
        let keys = Vec::from_iter(keys);
        let mut call = self.call(&layout::COMMITS, &Vec::from_iter(keys.iter().map(String::as_str)));
        entries.iter().for_each(|it| _ = call.arg(it.first_version).arg(it.first_version + it.count - 1));
        let commits: Vec<Vec<Bytes>> = self.redis.run(ConnectionKind::Read, &call).await?.decode()?;
        Ok(commits.into_iter().map(layout::join_events).collect())
    }

    async fn has_layout_2(&self, bucket: &Bucket) -> Result<bool> {
        let mut read = cmd("HGET");
        read.arg(&bucket.key).arg("layout");
        let layout: Option<String> =
            self.redis.command(ConnectionKind::Read, &bucket.key, &read).await?.decode()?;
        Ok(layout.as_deref() == Some("2"))
    }

    /// Like [`Self::read_log`], decoded.
    pub(crate) async fn read_commits(&self, bucket: &Bucket, after: u64, until: u64) -> Result<Vec<Commit>> {
        let decode =
            |(number, bytes)| Commit::decode(bucket.index, bytes).ok_or_else(|| damaged(bucket, number));
        (after + 1..).zip(self.read_log(bucket, after, until).await?).map(decode).collect()
    }
}

fn damaged(bucket: &Bucket, number: u64) -> Error {
    Error::Damaged(format!("commit {number} of bucket `{}`", bucket.key))
}
