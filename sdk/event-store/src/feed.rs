//! Moves one bucket's commits into the feed, exactly once and in order, across reshards.
//!
//! A bucket's *route* names the one shard and generation that take its commits. That shard's guard has the bucket's
//! *watermark*: the last commit that it took.
//!
//! A generation is published only once the one before is sealed for good. So a relay that has seen a later generation
//! published can read the final watermark from the old shard, and store it in the bucket together with the next
//! route. Until then the new shard is sent nothing from this bucket. This holds however many relays run, and wherever
//! one dies.

use bytes::Bytes;
use rsc_protocol::shard::ConnectionId;
use rsc_redis::{Value, decode};
use rsc_shard::guard_key;
use tokio::time::Instant;

use crate::category::{Bucket, Category};
use crate::error::{Error, Result};
use crate::layout::{self, CommitId, Route};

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

/// A bucket's state, as confirmed by the replicas.
pub(crate) struct BucketState {
    pub(crate) head: CommitId,
    pub(crate) relayed: CommitId,
    pub(crate) route: Option<Route>,
    connection_id: ConnectionId,
}

impl Category {
    /// Sends commits to one shard, and returns each bucket's watermark afterwards.
    pub(crate) async fn relay_to_shard(
        &self,
        route: &Route,
        batches: &[RelayBatch],
    ) -> Result<(Admission, Vec<CommitId>)> {
        let commits = || batches.iter().flat_map(|batch| &batch.commits);
        let (args, bytes) = (commits().count(), commits().map(Bytes::len).sum::<usize>());
        let keys = [route.shard.as_str(), &guard_key(&route.shard)];
        let mut call =
            layout::RELAY.call_with_capacity(&keys, args + 4 * batches.len(), bytes + 48 * batches.len());
        call.arg(self.feed.0).arg(route.generation.0);
        for batch in batches {
            call.arg(batch.bucket).arg(batch.floor.to_string()).arg(batch.first).arg(batch.commits.len());
            batch.commits.iter().for_each(|commit| _ = call.arg(&commit[..]));
        }
        let mut reply = self.write(&call).await?.decode::<Vec<Value>>()?.into_iter();
        let admission = match decode::<String>(reply.next().unwrap_or_default())?.as_str() {
            "ok" => Admission::Open,
            "full" => Admission::Full,
            "gone" => return Err(Error::Deleted(self.name.clone())),
            _ => Admission::Closed,
        };
        let watermarks = batches.iter().map(|_| decode(reply.next().unwrap_or_default()));
        Ok((admission, watermarks.collect::<Result<_, _>>()?))
    }

    /// Fails with [`Error::Forked`], and stops the bucket for everyone, unless its log has this commit.
    pub(crate) async fn verify(&self, bucket: &Bucket, seen: CommitId) -> Result<BucketState> {
        self.verify_with(bucket, seen, (false, None::<[String; 2]>)).await
    }

    async fn verify_with(
        &self,
        bucket: &Bucket,
        commit_id: CommitId,
        (is_watermark, handover): (bool, Option<[String; 2]>),
    ) -> Result<BucketState> {
        let mut call = self.call_with_commit(&layout::VERIFY, bucket, commit_id);
        call.arg(is_watermark);
        handover.iter().flatten().for_each(|route| _ = call.arg(route));
        let reply = self.write(&call).await?;
        let connection_id = reply.connection_id;
        let (status, head, relayed, route): (String, _, _, String) = reply.decode()?;
        self.check_status(bucket, &status)?;
        Ok(BucketState { head, relayed, route: Route::parse(&route), connection_id })
    }

    /// Checks that the bucket has all that this process, the leader and the feed have seen of it, and moves it to
    /// the latest generation that this process knows of.
    pub(crate) async fn check(&self, bucket: &Bucket) -> Result<BucketState> {
        let (seen, asked) = (bucket.progress().seen, Instant::now());
        let mut state = self.verify(bucket, seen).await?;
        let connection_id = state.connection_id;
        if self.auditor.audit_since(connection_id).await > asked {
            state = self.verify(bucket, seen).await?;
        }
        loop {
            // Read before the watermark, which is final only if the next generation was published by then.
            let next = self.route_after(bucket, state.route.as_ref());
            let (admission, watermark) = match &state.route {
                None => (Admission::Closed, state.relayed),
                Some(route) => {
                    let query =
                        RelayBatch { bucket: bucket.index, floor: state.relayed, first: 0, commits: vec![] };
                    self.relay_to_shard(route, &[query])
                        .await
                        .map(|(admission, watermarks)| (admission, watermarks[0]))?
                }
            };
            let ended = state.route.as_ref().map_or_else(String::new, Route::to_string);
            let handover =
                next.filter(|_| admission == Admission::Closed).map(|next| [ended, next.to_string()]);
            let moves = handover.is_some();
            if moves || watermark != state.relayed {
                state = self.verify_with(bucket, watermark, (true, handover)).await?;
            }
            if !moves {
                break;
            }
        }
        let mut progress = bucket.progress();
        // If the connection changed meanwhile, what this process had seen was not checked over the new one.
        if state.connection_id == connection_id {
            progress.seen.raise(state.head);
            progress.checked = Some(connection_id);
        }
        progress.route = state.route.clone().map(|route| (route, state.relayed));
        progress.relayed = progress.relayed.max(state.relayed.number);
        Ok(state)
    }

    fn route_after(&self, bucket: &Bucket, route: Option<&Route>) -> Option<Route> {
        let routing = self.routing.borrow();
        let shard = routing.shards.get(bucket.shard_in(&routing)?.0 as usize)?.stream_key.clone();
        let is_later = route.is_none_or(|route| route.generation < routing.generation);
        is_later.then_some(Route { generation: routing.generation, shard })
    }
}
