//! Reads of aggregates, exports and snapshots.
//!
//! An aggregate without keys has no events only if its bucket exists. Reads still work in a bucket that has forked,
//! so that what is left can be exported.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use rsc_redis::{ConnectionKind, cmd};

use crate::category::{Bucket, NEEDS_LISTS};
use crate::error::{Error, Result, within};
use crate::event::{Commit, Recorded, Snapshot};
use crate::layout::{self, CommitId};
use crate::limits;
use crate::store::EventStore;

/// Which of an aggregate's events to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Read {
    backward: bool,
    from: u64,
    limit: usize,
}

impl Read {
    /// From the first event on.
    pub fn forward() -> Self {
        Self { backward: false, from: 1, limit: limits::PAGE_EVENTS }
    }

    /// From the last event back.
    pub fn backward() -> Self {
        Self { backward: true, from: u64::MAX, ..Self::forward() }
    }

    /// Begins with the event that has this version.
    pub fn from(self, version: u64) -> Self {
        Self { from: version, ..self }
    }

    /// The most events in a page: 1,000 unless set, and never more. A page also ends soon after 1 MiB.
    pub fn limit(self, events: usize) -> Self {
        Self { limit: events.min(limits::PAGE_EVENTS), ..self }
    }
}

/// Consecutive events of one aggregate.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// In the order asked for.
    pub events: Vec<Recorded>,
    /// The aggregate's version, which is 0 if it has no event.
    pub version: u64,
    /// The read that goes on from here, unless this is the end.
    pub next: Option<Read>,
}

/// All that is needed to know an aggregate's state.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// Its snapshot.
    pub snapshot: Option<Snapshot>,
    /// Its events after that.
    pub events: Vec<Recorded>,
    /// The version that they lead to.
    pub version: u64,
}

/// What `read.lua` returns.
type Stored = (String, u64, u64, Bytes, u64, Vec<Bytes>, Option<CommitId>);

impl EventStore {
    /// Reads a page of an aggregate's events. A snapshot hides none of them.
    pub async fn read_stream(&self, aggregate: &str, read: Read) -> Result<Page> {
        if read.limit == 0 {
            return Err(Error::Invalid("a read's limit must be at least 1".into()));
        }
        Ok(self.read_page(aggregate, read, false).await?.1)
    }

    /// The version of an aggregate's last event, or 0 if it has none.
    pub async fn stream_version(&self, aggregate: &str) -> Result<u64> {
        Ok(self.read_page(aggregate, Read::forward().limit(0), false).await?.1.version)
    }

    /// An aggregate's latest snapshot.
    pub async fn read_snapshot(&self, aggregate: &str) -> Result<Option<Snapshot>> {
        Ok(self.read_page(aggregate, Read::forward().limit(0), true).await?.0)
    }

    /// An aggregate's snapshot and every event after it. The events before it cost nothing.
    pub async fn load(&self, aggregate: &str) -> Result<Loaded> {
        let (snapshot, Page { mut events, version, mut next }) =
            self.read_page(aggregate, Read::forward(), true).await?;
        // It stops at the first page's version, since a busy aggregate may grow as fast as it is read.
        while let Some(read) = next.filter(|read| read.from <= version) {
            let page = self.read_stream(aggregate, read.limit((version + 1 - read.from) as usize)).await?;
            events.extend(page.events);
            next = page.next;
        }
        Ok(Loaded { snapshot, events, version })
    }

    /// Keeps `snapshot` in place of the aggregate's last one, and says whether it did: one of an earlier version
    /// is ignored. One of a version that the aggregate has not reached is refused.
    pub async fn save_snapshot(&self, aggregate: &str, snapshot: &Snapshot) -> Result<bool> {
        layout::check_aggregate_id(aggregate)?;
        within("bytes in the snapshot", snapshot.payload.len(), limits::SNAPSHOT_BYTES)?;
        if snapshot.version == 0 {
            return Err(Error::Invalid(
                "a snapshot's version is that of its last event, so at least 1".into(),
            ));
        }
        let (category, bucket) = (&self.category, self.category.bucket_of(aggregate));
        loop {
            let mut call = category.call_on_aggregate(&layout::SNAPSHOT, bucket, aggregate);
            call.arg(snapshot.version).arg(layout::encode_snapshot(snapshot));
            let (status, actual): (String, u64) = self.retry(|| category.write(&call)).await?.decode()?;
            category.check_status(bucket, &status)?;
            match status.as_str() {
                NEEDS_LISTS => {}
                "ahead" => return Err(Error::SnapshotAhead { version: snapshot.version, actual }),
                status => return Ok(status == "ok"),
            }
        }
    }

    async fn read_stored(
        &self,
        bucket: &Bucket,
        aggregate: &str,
        read: Read,
        after_snapshot: bool,
    ) -> Result<Stored> {
        let category = &self.category;
        let mut call = category.call_on_aggregate(&layout::READ, bucket, aggregate);
        let (way, least) = match read.backward {
            true => ("backward", 0),
            false => (if after_snapshot { "snapshot" } else { "forward" }, 1),
        };
        let waits = category.routing.borrow().replicas().waits();
        let (confirms, touch) = (self.confirms_reads && waits, category.call(&layout::TOUCH, &[&bucket.key]));
        call.arg(way).arg(read.from.clamp(least, limits::MAX_VERSION)).arg(read.limit).arg(confirms);
        let run = || async {
            if confirms {
                return Ok(category.write(&call).await?.decode()?);
            }
            let reading = async { category.redis.run(ConnectionKind::Read, &call).await?.decode() };
            // A commit that only the primary has could be discarded, and its version given to another event.
            let is_safe =
                |(.., head): &Stored| !waits || head.is_none_or(|head| head == bucket.progress().seen);
            Ok(category.redis.with_failover_check_unless(&touch, reading, is_safe).await?)
        };
        self.retry(run).await
    }

    pub(crate) async fn read_page(
        &self,
        aggregate: &str,
        read: Read,
        after_snapshot: bool,
    ) -> Result<(Option<Snapshot>, Page)> {
        layout::check_aggregate_id(aggregate)?;
        let bucket = self.category.bucket_of(aggregate);
        let (_, version, snapshot_at, snapshot, from, events, _) = loop {
            let stored = self.read_stored(bucket, aggregate, read, after_snapshot).await?;
            if stored.0 != "forked" {
                self.category.check_status(bucket, &stored.0)?;
            }
            if stored.0 != NEEDS_LISTS {
                break stored;
            }
        };

        let damaged =
            |what: String| Error::Damaged(format!("{what} of aggregate {aggregate:?} in `{}`", bucket.key));
        if snapshot_at > version {
            return Err(damaged(format!("event {}", version + 1)));
        }
        let events = layout::join_events(events);
        let snapshot = (snapshot_at > 0).then(|| layout::decode_snapshot(snapshot_at, snapshot));
        let snapshot = snapshot.map(|it| it.ok_or_else(|| damaged("the snapshot".into()))).transpose()?;
        let version_at = |index: u64| if read.backward { from - index } else { from + index };
        let next =
            Some(read.from(version_at(events.len() as u64))).filter(|it| (1..=version).contains(&it.from));
        let id = Arc::<str>::from(aggregate);
        let events = (0..).zip(events).map(|(index, bytes)| {
            let version = version_at(index);
            let event = layout::decode_event(bytes).ok_or_else(|| damaged(format!("event {version}")))?;
            Ok(Recorded { aggregate: id.clone(), version, event })
        });
        Ok((snapshot, Page { events: events.collect::<Result<_>>()?, version, next }))
    }

    /// Every commit of the category: bucket by bucket, each in order and up to where it was when its turn came.
    pub fn commits(&self) -> impl Stream<Item = Result<Commit>> + Send + '_ {
        let pages = stream::try_unfold(
            (0, 0, None),
            move |(index, after, head): (usize, u64, Option<u64>)| async move {
                let Some(bucket) = self.category.buckets.get(index) else { return Ok(None) };
                let head = match head {
                    Some(head) => head,
                    None => self.bucket_fields(bucket, "").await?.0.number,
                };
                if after == head {
                    return Ok::<_, Error>(Some((Vec::new(), (index + 1, 0, None))));
                }
                let page = self.retry(|| self.category.read_commits(bucket, after, head)).await?;
                let next = (index, after + page.len() as u64, Some(head));
                Ok(Some((page, next)))
            },
        );
        pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten()
    }

    /// A bucket's head, and one more field.
    pub(crate) async fn bucket_fields(
        &self,
        bucket: &Bucket,
        field: &str,
    ) -> Result<(CommitId, Option<String>)> {
        let mut read = cmd("HMGET");
        read.arg(&bucket.key).arg("layout").arg("head").arg(field);
        let reply = self.retry(|| async {
            Ok(self.category.redis.command(ConnectionKind::Read, &bucket.key, &read).await?)
        });
        let (layout, head, value): (Option<String>, _, _) = reply.await?.decode()?;
        match layout.as_deref() {
            None => self.category.check_status(bucket, "missing")?,
            Some("1" | "2") => {}
            Some(_) => return Err(Error::Damaged(format!("bucket `{}`", bucket.key))),
        }
        Ok((head, value))
    }
}
