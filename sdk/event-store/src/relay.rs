//! Gets commits into the feed: this process's own at once, and by a sweep those that others left behind.
//!
//! A round offers each shard, in one call, what waits in memory for all of its buckets. A bucket for which that is
//! not enough catches up by itself from its log, so a shard that is sealed, full or down delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rsc_redis::{ConnectionKind, cmd};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::category::{Bucket, Category, Known};
use crate::feed::{Gate, Offer};
use crate::layout::{Mark, Route};
use crate::limits;

/// The pause before the next sweep, given the last and whether that one found anything to do.
pub(crate) fn next_sweep(last: Duration, found_work: bool) -> Duration {
    if found_work { limits::SWEEP_EVERY } else { limits::IDLE_SWEEP_EVERY.min(last * 2) }
}

impl Known {
    /// The first run of consecutive commits in memory that the feed may lack. The others are dropped.
    fn take_fresh(&mut self, bucket: u32, floor: Mark) -> Option<Offer> {
        self.fresh_bytes = 0;
        let mut fresh = self.fresh.drain(..).filter(|(number, _)| *number > self.relayed).peekable();
        let first = fresh.peek()?.0;
        let run = fresh.zip(first..).map_while(|((number, commit), next)| (number == next).then_some(commit));
        Some(Offer { bucket, floor, first, commits: run.collect() })
    }
}

impl Category {
    pub(crate) async fn relay(self: Arc<Self>) {
        let mut work = JoinSet::new();
        loop {
            self.relay_wanted.notified().await;
            while work.try_join_next().is_some() {}
            let mut round = HashMap::<Route, Vec<Offer>>::new();
            for bucket in &self.buckets {
                let mut known = bucket.known();
                if known.busy || !(known.suspect || known.owed > known.relayed) {
                    continue;
                }
                known.busy = true;
                let route = known.route.clone().filter(|_| !known.suspect);
                match route.and_then(|(route, floor)| Some((route, known.take_fresh(bucket.index, floor)?))) {
                    Some((route, offer)) => round.entry(route).or_default().push(offer),
                    None => drop(work.spawn(self.clone().catch_up(bucket.index, None))),
                }
            }
            let commits: usize = round.values().flatten().map(|offer| offer.commits.len()).sum();
            for (route, offers) in round {
                work.spawn(self.clone().relay_fresh(route, offers));
            }
            sleep((limits::RELAY_PACE.0 * commits as u32).min(limits::RELAY_PACE.1)).await;
        }
    }

    async fn relay_fresh(self: Arc<Self>, route: Route, offers: Vec<Offer>) {
        let answer = self.offer(&route, &offers).await.ok().filter(|(gate, _)| *gate == Gate::Open);
        let mut behind = Vec::new();
        for (place, offer) in offers.into_iter().enumerate() {
            let watermark = answer.as_ref().map(|(_, watermarks)| watermarks[place].number);
            match watermark {
                Some(watermark) if watermark >= offer.first => {
                    self.release(&self.buckets[offer.bucket as usize], watermark);
                }
                _ => behind.push(self.clone().catch_up(offer.bucket, watermark)),
            }
        }
        self.relay_news.send_modify(String::clear);
        join_all(behind).await;
    }

    fn release(&self, bucket: &Bucket, watermark: u64) {
        let mut known = bucket.known();
        (known.busy, known.relayed) = (false, known.relayed.max(watermark));
        if known.suspect || known.owed > known.relayed {
            self.relay_wanted.notify_one();
        }
    }

    /// Relays from the bucket's log, for as long as that takes. `watermark` is one that was just seen.
    async fn catch_up(self: Arc<Self>, index: u32, mut watermark: Option<u64>) {
        let bucket = &self.buckets[index as usize];
        let (mut backoff, mut news, mut warned) = (limits::RETRY_BACKOFF, self.routing.subscribe(), false);
        loop {
            news.mark_unchanged();
            let cause = match self.copy(bucket, watermark.take()).await {
                Ok(Ok(watermark)) => {
                    self.release(bucket, watermark);
                    return self.relay_news.send_modify(String::clear);
                }
                Ok(Err(Gate::Full)) => "the feed is full, until its slowest projection catches up".into(),
                Ok(Err(_)) => {
                    self.routing_wanted.notify_one();
                    "the feed is being resharded or repaired, or has no shards".into()
                }
                Err(error) => error.to_string(),
            };
            let pause = backoff.next_jittered();
            if pause >= limits::RELAY_WARNING_DELAY && !std::mem::replace(&mut warned, true) {
                rsc_redis::warning!(category = %self.name, bucket = index, %cause, "commits wait to be relayed");
            }
            self.relay_news.send_replace(cause);
            _ = timeout(pause, news.changed()).await;
        }
    }

    /// Returns the watermark once it has reached the head, or the gate that stopped it.
    async fn copy(&self, bucket: &Bucket, watermark: Option<u64>) -> Result<Result<u64, Gate>> {
        let (mut watermark, head) = match watermark {
            Some(watermark) => (watermark, bucket.known().seen.number),
            None => {
                bucket.known().suspect = false;
                self.check(bucket).await.map(|standing| (standing.relayed.number, standing.head.number))?
            }
        };
        while watermark < head {
            let Some((route, floor)) = bucket.known().route.clone() else { return Ok(Err(Gate::Closed)) };
            let commits = self.read_log(bucket, watermark, head).await?;
            let offer = Offer { bucket: bucket.index, floor, first: watermark + 1, commits };
            match self.offer(&route, &[offer]).await? {
                (Gate::Open, watermarks) => watermark = watermarks[0].number,
                (gate, _) => return Ok(Err(gate)),
            }
        }
        Ok(Ok(watermark))
    }

    /// Looks for buckets that are ahead of the feed, or whose Redis may have gone back in time.
    pub(crate) async fn sweep(self: Arc<Self>) {
        let (mut connection_ids, mut pause) = (vec![None; self.buckets.len()], limits::SWEEP_EVERY / 2);
        loop {
            let looks = self.buckets.iter().zip(&mut connection_ids).map(async |(bucket, connection_id)| {
                let mut read = cmd("HMGET");
                read.arg(&bucket.key).arg("head").arg("relayed");
                let Ok(reply) = self.redis.command(ConnectionKind::Read, &bucket.key, &read).await else {
                    return true;
                };
                let reconnected =
                    connection_id.replace(reply.connection_id).is_some_and(|old| old != reply.connection_id);
                let suspect =
                    reconnected || reply.decode().is_ok_and(|(head, relayed): (Mark, Mark)| head != relayed);
                if suspect {
                    bucket.known().suspect = true;
                    self.relay_wanted.notify_one();
                }
                suspect
            });
            pause = next_sweep(pause, join_all(looks.collect::<Vec<_>>()).await.contains(&true));
            sleep(pause.mul_f32(1.0 - fastrand::f32() / 4.0)).await;
        }
    }
}
