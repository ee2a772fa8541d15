//! The steps between one bucket and the feed.
//!
//! A bucket's *route* names the one shard and generation that take its commits, and that shard's guard has the
//! bucket's watermark. A generation is published only once the one before is sealed for good. So whoever has seen
//! a later one published can read the final watermark from the old shard, and store it in the bucket together with
//! the next route. Until then the new shard is offered nothing of this bucket, which keeps each commit in the feed
//! once and in order, however many relays run and wherever one dies.

use bytes::Bytes;
use rsc_protocol::shard::Link;
use rsc_redis::{Value, decode};
use rsc_shard::guard_key;
use tokio::time::Instant;

use crate::category::{Bucket, Category};
use crate::layout::{self, Mark, Route};
use crate::{Error, Result};

/// Consecutive commits of one bucket, or none to only learn its watermark.
pub(crate) struct Offer {
    pub(crate) bucket: u32,
    /// Where to go on if the guard knows less.
    pub(crate) floor: Mark,
    pub(crate) first: u64,
    pub(crate) commits: Vec<Bytes>,
}

/// Whether a shard takes commits of a generation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Gate {
    Open,
    /// It has `maxLen` unread records.
    Full,
    /// It is sealed, in another generation, or waits to be rebuilt.
    Closed,
}

/// A bucket, as the replicas have it too.
pub(crate) struct Standing {
    pub(crate) head: Mark,
    pub(crate) relayed: Mark,
    pub(crate) route: Option<Route>,
    connection_id: Link,
}

impl Category {
    /// Offers commits to one shard, and returns each bucket's watermark afterwards.
    pub(crate) async fn offer(&self, route: &Route, offers: &[Offer]) -> Result<(Gate, Vec<Mark>)> {
        let commits = || offers.iter().flat_map(|offer| &offer.commits);
        let (args, bytes) = (commits().count(), commits().map(Bytes::len).sum::<usize>());
        let keys = [route.shard.as_str(), &guard_key(&route.shard)];
        let mut call =
            layout::RELAY.call_with_capacity(&keys, args + 4 * offers.len(), bytes + 48 * offers.len());
        call.arg(self.feed.0).arg(route.generation.0);
        for offer in offers {
            call.arg(offer.bucket).arg(offer.floor.to_string()).arg(offer.first).arg(offer.commits.len());
            offer.commits.iter().for_each(|commit| _ = call.arg(&commit[..]));
        }
        let mut reply = self.write(&call).await?.decode::<Vec<Value>>()?.into_iter();
        let gate = match decode::<String>(reply.next().unwrap_or_default())?.as_str() {
            "ok" => Gate::Open,
            "full" => Gate::Full,
            "gone" => return Err(Error::Deleted(self.name.clone())),
            _ => Gate::Closed,
        };
        let watermarks = offers.iter().map(|_| decode(reply.next().unwrap_or_default()));
        Ok((gate, watermarks.collect::<Result<_, _>>()?))
    }

    /// Fails with [`Error::Forked`], and stops the bucket for everyone, unless its log has this commit.
    pub(crate) async fn attest(&self, bucket: &Bucket, seen: Mark) -> Result<Standing> {
        self.attest_with(bucket, seen, (false, None::<[String; 2]>)).await
    }

    async fn attest_with(
        &self,
        bucket: &Bucket,
        mark: Mark,
        (is_watermark, handover): (bool, Option<[String; 2]>),
    ) -> Result<Standing> {
        let mut call = self.call_about(&layout::ATTEST, bucket, mark);
        call.arg(is_watermark);
        handover.iter().flatten().for_each(|route| _ = call.arg(route));
        let reply = self.write(&call).await?;
        let connection_id = reply.connection_id;
        let (word, head, relayed, route): (String, _, _, String) = reply.decode()?;
        self.refusal(bucket, &word)?;
        Ok(Standing { head, relayed, route: Route::parse(&route), connection_id })
    }

    /// Checks that the bucket has all that this process, the leader and the feed have seen of it, and moves it to
    /// the latest generation that this process knows of.
    pub(crate) async fn check(&self, bucket: &Bucket) -> Result<Standing> {
        let (seen, asked) = (bucket.known().seen, Instant::now());
        let mut standing = self.attest(bucket, seen).await?;
        let connection_id = standing.connection_id;
        if self.audit_since(connection_id).await > asked {
            standing = self.attest(bucket, seen).await?;
        }
        loop {
            // Read before the watermark, which is final only if the next generation was published by then.
            let next = self.route_after(bucket, standing.route.as_ref());
            let (gate, watermark) = match &standing.route {
                None => (Gate::Closed, standing.relayed),
                Some(route) => {
                    let ask =
                        Offer { bucket: bucket.index, floor: standing.relayed, first: 0, commits: vec![] };
                    self.offer(route, &[ask]).await.map(|(gate, marks)| (gate, marks[0]))?
                }
            };
            let ended = standing.route.as_ref().map_or_else(String::new, Route::to_string);
            let handover = next.filter(|_| gate == Gate::Closed).map(|next| [ended, next.to_string()]);
            let moves = handover.is_some();
            if moves || watermark != standing.relayed {
                standing = self.attest_with(bucket, watermark, (true, handover)).await?;
            }
            if !moves {
                break;
            }
        }
        let mut known = bucket.known();
        // Over a newer connection, what this process had seen was not checked.
        if standing.connection_id == connection_id {
            known.seen.raise(standing.head);
            known.checked = Some(connection_id);
        }
        known.route = standing.route.clone().map(|route| (route, standing.relayed));
        known.relayed = known.relayed.max(standing.relayed.number);
        Ok(standing)
    }

    fn route_after(&self, bucket: &Bucket, route: Option<&Route>) -> Option<Route> {
        let routing = self.routing.borrow();
        let shard = routing.shards.get(bucket.shard_in(&routing)?.0 as usize)?.stream_key.clone();
        let is_later = route.is_none_or(|route| route.generation < routing.generation);
        is_later.then_some(Route { generation: routing.generation, shard })
    }
}
