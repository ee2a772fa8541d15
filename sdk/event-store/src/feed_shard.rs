//! Sends commits to one shard of the feed, in packed batches if the feed is packed.
//!
//! The shard takes only the commits after each bucket's watermark. Lua cannot take part of a packed batch, so it
//! refuses one that does not begin right after them all, and the batch is packed again from the watermarks it returns.

use bytes::Bytes;
use rsc_protocol::EncodedRecord;
use rsc_protocol::limits::{PACKED_BYTES, PACKED_RECORDS};
use rsc_redis::{Value, decode};
use rsc_shard::guard_key;

use crate::category::Category;
use crate::error::{Error, Result};
use crate::layout::{self, CommitId, Route};
use crate::limits;

/// More than a record of the feed has beside its commit: the key, and the field's name.
const RECORD_OVERHEAD: usize = 16;

/// Consecutive commits of one bucket. With none, it only asks for the watermark.
pub(crate) struct RelayBatch {
    pub(crate) bucket: u32,
    /// The watermark to assume if the guard has a lower one, or none.
    pub(crate) floor: CommitId,
    pub(crate) first: u64,
    pub(crate) commits: Vec<Bytes>,
}

/// Whether a shard takes commits of a generation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Open,
    /// It has `maxLen` unread records.
    Full,
    /// It is sealed, in another generation, or waits to be rebuilt.
    Closed,
}

/// Consecutive commits of a [`RelayBatch`].
#[derive(Clone, Copy)]
struct Part<'a> {
    batch: &'a RelayBatch,
    first: u64,
    commits: &'a [Bytes],
}

impl<'a> Part<'a> {
    fn whole(batch: &'a RelayBatch) -> Self {
        Self { batch, first: batch.first, commits: &batch.commits }
    }

    /// Keeps what the shard can take next, which after a gap is nothing.
    fn advance(&mut self, watermark: CommitId) {
        let taken = (watermark.number + 1).checked_sub(self.first);
        self.commits = taken.and_then(|taken| self.commits.get(taken as usize..)).unwrap_or_default();
        self.first = watermark.number + 1;
    }
}

/// The same parts, cut to what one packed batch holds. A first commit that is too large for one stays, alone.
fn fitting<'a>(parts: &[Part<'a>]) -> Vec<Part<'a>> {
    let (mut records, mut bytes) = (0, 0);
    let mut fits = |commit: &&Bytes| {
        (records, bytes) = (records + 1, bytes + commit.len() + RECORD_OVERHEAD);
        records == 1 || (records <= PACKED_RECORDS && bytes <= PACKED_BYTES)
    };
    let cut = |part: &Part<'a>| {
        let count = part.commits.iter().take_while(&mut fits).count();
        Part { commits: &part.commits[..count], ..*part }
    };
    parts.iter().map(cut).collect()
}

fn pack(parts: &[Part<'_>]) -> Option<Vec<u8>> {
    let records = parts.iter().filter(|part| !part.commits.is_empty()).flat_map(|part| {
        let key = Bytes::from(part.batch.bucket.to_string());
        part.commits.iter().map(move |commit| layout::feed_record(key.clone(), commit.clone()))
    });
    let encoded = records.map(|record| EncodedRecord::new(&record, usize::MAX).ok());
    rsc_shard::pack(&encoded.collect::<Option<Vec<_>>>()?)
}

impl Category {
    /// Sends commits to one shard, and returns each bucket's watermark afterwards.
    pub(crate) async fn relay_to_shard(
        &self,
        route: &Route,
        batches: &[RelayBatch],
    ) -> Result<(Admission, Vec<CommitId>)> {
        let mut unsent = Vec::from_iter(batches.iter().map(Part::whole));
        let (mut packs, mut repacks) = (self.is_packed(), 0);
        loop {
            let (status, watermarks) = if packs {
                let parts = fitting(&unsent);
                self.run_relay(route, &parts, pack(&parts)).await?
            } else {
                self.run_relay(route, &unsent, None).await?
            };
            match status.as_str() {
                "ok" => {}
                "overlap" => (packs, repacks) = (repacks < limits::RELAY_REPACKS, repacks + 1),
                "not-packed" => packs = false,
                "full" => return Ok((Admission::Full, watermarks)),
                "gone" => return Err(Error::Deleted(self.name.clone())),
                _ => return Ok((Admission::Closed, watermarks)),
            }
            unsent.iter_mut().zip(&watermarks).for_each(|(part, watermark)| part.advance(*watermark));
            if unsent.iter().all(|part| part.commits.is_empty()) {
                return Ok((Admission::Open, watermarks));
            }
        }
    }

    /// Calls `relay.lua`. `packed` is the batch of just these parts' commits.
    async fn run_relay(
        &self,
        route: &Route,
        parts: &[Part<'_>],
        packed: Option<Vec<u8>>,
    ) -> Result<(String, Vec<CommitId>)> {
        let commits = || parts.iter().flat_map(|part| part.commits);
        let (args, bytes) = match &packed {
            Some(batch) => (parts.len(), batch.len()),
            None => (commits().count(), commits().map(Bytes::len).sum()),
        };
        let keys = [route.shard.as_str(), &guard_key(&route.shard)];
        let mut call =
            layout::RELAY.call_with_capacity(&keys, args + 4 * parts.len() + 3, bytes + 72 * parts.len());
        call.arg(self.feed.0).arg(route.generation.0).arg(packed.as_deref().unwrap_or_default());
        for Part { batch, first, commits } in parts {
            call.arg(batch.bucket).arg(batch.floor.to_string()).arg(first).arg(commits.len());
            match packed {
                Some(_) => {
                    commits.last().iter().for_each(|last| _ = call.arg(&last[..layout::COMMIT_HEAD_BYTES]))
                }
                None => commits.iter().for_each(|commit| _ = call.arg(&commit[..])),
            }
        }
        let mut reply = self.write(&call).await?.decode::<Vec<Value>>()?.into_iter();
        let status = decode(reply.next().unwrap_or_default())?;
        let watermarks = parts.iter().map(|_| decode(reply.next().unwrap_or_default()));
        Ok((status, watermarks.collect::<Result<_, _>>()?))
    }
}
