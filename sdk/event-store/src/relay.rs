//! Relays commits to the feed: this process's own at once, and those that other processes left behind by a periodic
//! sweep.
//!
//! Each round sends one call to each shard, with the buffered commits of all its buckets. A bucket that needs more
//! catches up from its log in a task of its own, so a shard that is sealed, full or down delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rsc_redis::{ConnectionKind, cmd};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::category::{Bucket, Category, Progress};
use crate::error::Result;
use crate::feed_shard::{Admission, RelayBatch};
use crate::layout::{CommitId, Route};
use crate::limits;

/// The pause before the next sweep, given the last and whether that one found anything to do.
pub(crate) fn next_sweep(last: Duration, found_work: bool) -> Duration {
    if found_work { limits::SWEEP_EVERY } else { limits::IDLE_SWEEP_EVERY.min(last * 2) }
}

impl Progress {
    /// Takes the first consecutive buffered commits that the feed may lack. The others are dropped, and read from the
    /// log later.
    fn take_buffered(&mut self, bucket: u32, floor: CommitId) -> Option<RelayBatch> {
        self.buffered_bytes = 0;
        let mut buffered = self.buffered.drain(..).filter(|(number, _)| *number > self.relayed).peekable();
        let first = buffered.peek()?.0;
        let run =
            buffered.zip(first..).map_while(|((number, commit), next)| (number == next).then_some(commit));
        Some(RelayBatch { bucket, floor, first, commits: run.collect() })
    }
}

impl Category {
    pub(crate) async fn relay(self: Arc<Self>) {
        let mut work = JoinSet::new();
        loop {
            self.relay_wanted.notified().await;
            while work.try_join_next().is_some() {}
            let mut round = HashMap::<Route, Vec<RelayBatch>>::new();
            for bucket in &self.buckets {
                let mut progress = bucket.progress();
                if progress.busy || !(progress.needs_check || progress.relay_target > progress.relayed) {
                    continue;
                }
                progress.busy = true;
                let route = progress.route.clone().filter(|_| !progress.needs_check);
                match route
                    .and_then(|(route, floor)| Some((route, progress.take_buffered(bucket.index, floor)?)))
                {
                    Some((route, batch)) => round.entry(route).or_default().push(batch),
                    None => drop(work.spawn(self.clone().catch_up(bucket.index, None))),
                }
            }
            let commits: usize = round.values().flatten().map(|batch| batch.commits.len()).sum();
            for (route, batches) in round {
                work.spawn(self.clone().relay_buffered(route, batches));
            }
            sleep((limits::RELAY_PACE.0 * commits as u32).min(limits::RELAY_PACE.1)).await;
        }
    }

    async fn relay_buffered(self: Arc<Self>, route: Route, batches: Vec<RelayBatch>) {
        let decision = self
            .relay_to_shard(&route, &batches)
            .await
            .ok()
            .filter(|(admission, _)| *admission == Admission::Open);
        let mut behind = Vec::new();
        for (index, batch) in batches.into_iter().enumerate() {
            let watermark = decision.as_ref().map(|(_, watermarks)| watermarks[index].number);
            match watermark {
                Some(watermark) if watermark >= batch.first => {
                    self.release(&self.buckets[batch.bucket as usize], watermark);
                }
                _ => behind.push(self.clone().catch_up(batch.bucket, watermark)),
            }
        }
        self.relay_status.send_modify(String::clear);
        join_all(behind).await;
    }

    fn release(&self, bucket: &Bucket, watermark: u64) {
        let mut progress = bucket.progress();
        (progress.busy, progress.relayed) = (false, progress.relayed.max(watermark));
        if progress.needs_check || progress.relay_target > progress.relayed {
            self.relay_wanted.notify_one();
        }
    }

    /// Relays from the bucket's log, for as long as that takes. `watermark` is one that was just seen.
    async fn catch_up(self: Arc<Self>, index: u32, mut watermark: Option<u64>) {
        let bucket = &self.buckets[index as usize];
        let (mut backoff, mut changes, mut warned) = (limits::RETRY_BACKOFF, self.routing.subscribe(), false);
        loop {
            changes.mark_unchanged();
            let cause = match self.relay_from_log(bucket, watermark.take()).await {
                Ok(Ok(watermark)) => {
                    self.release(bucket, watermark);
                    return self.relay_status.send_modify(String::clear);
                }
                Ok(Err(Admission::Full)) => {
                    "the feed is full, until its slowest projection catches up".into()
                }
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
            self.relay_status.send_replace(cause);
            _ = timeout(pause, changes.changed()).await;
        }
    }

    /// Returns the watermark once it has reached the head, or why the shard takes no more.
    async fn relay_from_log(
        &self,
        bucket: &Bucket,
        watermark: Option<u64>,
    ) -> Result<Result<u64, Admission>> {
        let (mut watermark, head) = match watermark {
            Some(watermark) => (watermark, bucket.progress().seen.number),
            None => {
                bucket.progress().needs_check = false;
                self.check(bucket).await.map(|state| (state.relayed.number, state.head.number))?
            }
        };
        while watermark < head {
            let Some((route, floor)) = bucket.progress().route.clone() else {
                return Ok(Err(Admission::Closed));
            };
            let commits = self.read_log(bucket, watermark, head).await?;
            let batch = RelayBatch { bucket: bucket.index, floor, first: watermark + 1, commits };
            match self.relay_to_shard(&route, &[batch]).await? {
                (Admission::Open, watermarks) => watermark = watermarks[0].number,
                (admission, _) => return Ok(Err(admission)),
            }
        }
        Ok(Ok(watermark))
    }

    /// Looks for buckets that are ahead of the feed, or whose Redis may have rolled back.
    pub(crate) async fn sweep(self: Arc<Self>) {
        let (mut connection_ids, mut pause) = (vec![None; self.buckets.len()], limits::SWEEP_EVERY / 2);
        loop {
            let polls = self.buckets.iter().zip(&mut connection_ids).map(async |(bucket, connection_id)| {
                let mut read = cmd("HMGET");
                read.arg(&bucket.key).arg("head").arg("relayed");
                let Ok(reply) = self.redis.command(ConnectionKind::Read, &bucket.key, &read).await else {
                    return true;
                };
                let reconnected =
                    connection_id.replace(reply.connection_id).is_some_and(|old| old != reply.connection_id);
                let needs_check = reconnected
                    || reply.decode().is_ok_and(|(head, relayed): (CommitId, CommitId)| head != relayed);
                if needs_check {
                    bucket.progress().needs_check = true;
                    self.relay_wanted.notify_one();
                }
                needs_check
            });
            pause = next_sweep(pause, join_all(polls.collect::<Vec<_>>()).await.contains(&true));
            sleep(pause.mul_f32(1.0 - fastrand::f32() / 4.0)).await;
        }
    }
}
