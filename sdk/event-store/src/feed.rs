//! Moves one bucket's commits into the feed, exactly once and in order, across reshards.
//!
//! A bucket's *route* names the one shard and generation that take its commits. That shard's guard has the bucket's
//! *watermark*: the last commit that it took.
//!
//! A generation is published only once the one before is sealed for good. So a relay that has seen a later generation
//! published can read the final watermark from the old shard, and store it in the bucket together with the next
//! route. Until then the new shard is sent nothing from this bucket. This holds however many relays run, and wherever
//! one dies.

use rsc_protocol::shard::ConnectionId;
use tokio::time::Instant;

use crate::category::{Bucket, Category};
use crate::error::Result;
use crate::feed_shard::{Admission, RelayBatch};
use crate::layout::{self, CommitId, Route};

/// A bucket's state, as confirmed by the replicas.
pub(crate) struct BucketState {
    pub(crate) head: CommitId,
    pub(crate) relayed: CommitId,
    pub(crate) route: Option<Route>,
    connection_id: ConnectionId,
}

impl Category {
    /// Fails with [`Error::Forked`](crate::Error), and stops the bucket for everyone, unless its log has this commit.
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
