//! Sends commits to one shard of the feed. A bucket is a source, whose mark is its watermark.
//!
//! The shard refuses a request unless each bucket's commits begin right after its watermark. The request is then made
//! again from the watermarks that it returns, with fewer commits each time.

use std::sync::Arc;

use bytes::Bytes;
use rsc_protocol::limits::{PACKED_BYTES, PACKED_RECORDS};
use rsc_protocol::shard::{Mark, Refusal, Relay, RelayOutcome, RelayPart, Relayed, ShardRef, SourceId};
use rsc_protocol::{EncodedRecord, StreamFormat};
use rsc_redis::ErrorKind;

use crate::category::Category;
use crate::error::{Error, Result};
use crate::layout::{self, CommitId, Route};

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

/// What is left to send of a [`RelayBatch`].
struct Unsent<'a> {
    batch: &'a RelayBatch,
    /// The highest that is known.
    watermark: CommitId,
    first: u64,
    commits: &'a [Bytes],
    /// How many of those the next request has.
    count: usize,
}

impl<'a> Unsent<'a> {
    fn new(batch: &'a RelayBatch) -> Self {
        let mut unsent =
            Self { batch, watermark: batch.floor, first: batch.first, commits: &batch.commits, count: 0 };
        if batch.floor.number >= batch.first {
            unsent.advance(batch.floor);
        }
        unsent
    }

    /// Keeps what the shard can take next, which after a gap is nothing.
    fn advance(&mut self, mark: CommitId) {
        self.watermark = if mark.number >= self.batch.floor.number { mark } else { self.batch.floor };
        let taken = (self.watermark.number + 1).checked_sub(self.first);
        self.commits = taken.and_then(|taken| self.commits.get(taken as usize..)).unwrap_or_default();
        self.first = self.watermark.number + 1;
    }

    fn part(&self) -> RelayPart {
        let (source, first) = (SourceId::Bucket(self.batch.bucket), self.first);
        let Some(last) = self.commits[..self.count].last() else { return RelayPart::query(source) };
        // The guard's mark is missing or old until the shard takes a commit of the bucket in this generation.
        let after = if first - 1 == self.batch.floor.number { 0 } else { first - 1 };
        let through = Mark { number: first + self.count as u64 - 1, token: layout::commit_token(last) };
        RelayPart { source, after, first, through }
    }
}

/// Chooses the commits of the next request, and returns their records. For a packed feed those are what one batch holds,
/// or else one commit that is too large for it.
fn next_records(unsent: &mut [Unsent<'_>], format: StreamFormat) -> Result<Arc<[EncodedRecord]>> {
    let (mut records, mut bytes) = (0, 0);
    let mut fits = |commit: &&Bytes| {
        (records, bytes) = (records + 1, bytes + commit.len() + RECORD_OVERHEAD);
        format != StreamFormat::Packed || records == 1 || (records <= PACKED_RECORDS && bytes <= PACKED_BYTES)
    };
    let mut encoded = Vec::with_capacity(unsent.iter().map(|it| it.commits.len()).sum());
    for bucket in unsent {
        bucket.count = bucket.commits.iter().take_while(&mut fits).count();
        let mut record = layout::feed_record(bucket.batch.bucket.to_string().into(), Bytes::new());
        for commit in &bucket.commits[..bucket.count] {
            record.fields[0].1 = commit.clone();
            let record = EncodedRecord::new(&record, usize::MAX);
            encoded
                .push(record.map_err(|problem| Error::Invalid(format!("a commit is no record: {problem}")))?);
        }
    }
    Ok(encoded.into())
}

impl Category {
    /// Sends commits to one shard, and returns each bucket's watermark afterwards.
    pub(crate) async fn relay_to_shard(
        &self,
        route: &Route,
        batches: &[RelayBatch],
    ) -> Result<(Admission, Vec<CommitId>)> {
        let mut unsent = Vec::from_iter(batches.iter().map(Unsent::new));
        let format = self.routing.borrow().format;
        loop {
            let records = next_records(&mut unsent, format)?;
            let is_query = records.is_empty();
            let is_named = |bucket: &Unsent<'_>| is_query || bucket.count > 0;
            let relay = Relay {
                shard: ShardRef { key: route.shard.clone(), incarnation: self.feed },
                generation: route.generation,
                holder: 0,
                parts: unsent.iter().filter(|it| is_named(it)).map(Unsent::part).collect(),
                records,
                format,
                min_replicas: self.replicas_for_write()?,
            };
            let Relayed { outcome, marks } = self.shards.relay(&relay).await?;
            for (bucket, Mark { number, token }) in unsent.iter_mut().filter(|it| is_named(it)).zip(marks) {
                bucket.advance(CommitId { number, token });
            }
            let admission = match outcome {
                RelayOutcome::Stored | RelayOutcome::Open => Admission::Open,
                RelayOutcome::Refused(Refusal::Full) => Admission::Full,
                RelayOutcome::Refused(Refusal::OutOfMemory) => {
                    let about = format_args!("shard `{}`", route.shard);
                    return Err(rsc_redis::Error::new(ErrorKind::OutOfMemory, about).into());
                }
                RelayOutcome::Gone => return Err(Error::Deleted(self.name.clone())),
                _ => Admission::Closed,
            };
            if admission != Admission::Open || unsent.iter().all(|it| it.commits.is_empty()) {
                return Ok((admission, unsent.iter().map(|it| it.watermark).collect()));
            }
        }
    }
}
