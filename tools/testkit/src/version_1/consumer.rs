//! The version 1 consumer, one step at a time: a heartbeat, an `XREADGROUP`, an `XACK`.
//!
//! It reads only new entries of the shards that its last `OK` assigned, and never reclaims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Client, Keyspace, number};

const JOIN: i64 = 0;
const LEAVE: i64 = -1;
const CONCURRENCY: usize = 4;

/// Which of the existing clients a [`Consumer`] imitates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// One thread beats and reads in turn. It releases a shard by leaving it out, and reads nothing unless its
    /// last status was `OK`.
    Python,
    /// It beats while it works. It lists a shard as `DRAINING` while entries are in flight, then as `REVOKED`.
    Jvm,
}

/// An entry that a [`Consumer`] has read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its shard.
    pub shard: u32,
    /// Its id there.
    pub id: String,
    /// Its field `payload`, or nothing if it has none.
    pub payload: String,
}

/// A member of a group. Clones are the same member.
#[derive(Clone)]
pub struct Consumer {
    pub(super) client: Client,
    pub(super) style: Style,
    id: String,
    redis: Arc<Keyspace>,
    membership: Arc<Mutex<Membership>>,
}

#[derive(Default)]
struct Membership {
    epoch: i64,
    version: i64,
    is_ok: bool,
    owned: BTreeSet<u32>,
    revoking: BTreeSet<u32>,
    progress: BTreeMap<u32, Progress>,
    refusals: Vec<String>,
}

#[derive(Default)]
struct Progress {
    /// Entries that are not acknowledged, and reads that are not answered.
    in_flight: usize,
    delivered: Option<String>,
    acked: Option<String>,
}

impl Membership {
    fn in_flight(&self, shard: u32) -> usize {
        self.progress.get(&shard).map_or(0, |progress| progress.in_flight)
    }
}

impl Consumer {
    pub(super) fn new(client: Client, id: &str, style: Style) -> Self {
        let redis = Arc::new(Keyspace::new(&client.redis_url));
        Self { client, style, id: id.to_owned(), redis, membership: Arc::default() }
    }

    fn membership(&self) -> MutexGuard<'_, Membership> {
        self.membership.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The shards that it may read.
    pub fn owned(&self) -> BTreeSet<u32> {
        self.membership().owned.clone()
    }

    /// The shards that it must give up, and has not yet reported as `REVOKED`.
    pub fn revoking(&self) -> BTreeSet<u32> {
        self.membership().revoking.clone()
    }

    /// Every status other than `OK` that it was given.
    pub fn refusals(&self) -> Vec<String> {
        self.membership().refusals.clone()
    }

    /// Sends one heartbeat, and acts on the reply. The first joins the group.
    pub async fn beat(&self) -> Result<()> {
        let (body, released) = self.report();
        let reply = self.client.call(Method::POST, &["members", &self.id, "heartbeat"], Some(&body)).await?;
        let is_ours = reply["responseTo"] == body["requestId"] && reply["memberId"] == self.id;
        ensure!(is_ours, "{reply} does not answer {body}");
        let status = reply["status"].as_str().with_context(|| format!("{reply} has no status"))?;

        let mut membership = self.membership();
        membership.is_ok = status == "OK";
        membership.version = number(&reply, "metadataVersion")?;
        if !membership.is_ok {
            membership.refusals.push(status.to_owned());
            if matches!(status, "UNKNOWN_MEMBER_ID" | "FENCED_MEMBER_EPOCH") {
                (membership.epoch, membership.owned, membership.revoking) = (JOIN, [].into(), [].into());
            }
            return Ok(());
        }
        let listed = reply["assignment"]["assignedShards"].as_array().context("there is no assignment")?;
        let assigned = listed.iter().map(|shard| Ok(number(shard, "shardIndex")?.try_into()?));
        let assigned = assigned.collect::<Result<BTreeSet<u32>>>()?;
        if self.style == Style::Jvm {
            membership.revoking = &(&(&membership.revoking - &released) | &membership.owned) - &assigned;
        }
        (membership.epoch, membership.owned) = (number(&reply, "memberEpoch")?, assigned);
        Ok(())
    }

    /// The next heartbeat, and the shards that it reports as `REVOKED`.
    fn report(&self) -> (Value, BTreeSet<u32>) {
        let membership = self.membership();
        let shard = |index: u32| json!({"shardIndex": index});
        let busy = membership.progress.values().filter(|progress| progress.in_flight > 0).count();
        let mut body = json!({
            "protocolVersion": 1,
            "requestId": Uuid::new_v4().to_string(),
            "memberId": self.id,
            "memberName": self.client.group,
            "memberEpoch": membership.epoch,
            "metadataVersion": membership.version,
            "runtimeConsumerCapacity": {
                "runtimeMaxConcurrency": CONCURRENCY,
                "availableConcurrency": CONCURRENCY.saturating_sub(busy),
            },
            "ownedShards": Vec::from_iter(membership.owned.iter().copied().map(shard)),
        });
        if self.style == Style::Jvm {
            let revoking = membership.revoking.iter().map(|&index| {
                let in_flight = membership.in_flight(index);
                let state = if in_flight > 0 { "DRAINING" } else { "REVOKED" };
                json!({"shard": shard(index), "state": state, "inFlight": in_flight, "ackedAt": null})
            });
            let progress = membership.owned.iter().filter_map(|&index| {
                let Progress { in_flight, delivered, acked } = membership.progress.get(&index)?;
                Some(json!({
                    "shard": shard(index),
                    "streamKey": self.client.key(index),
                    "lastDeliveredId": delivered,
                    "lastAckedId": acked,
                    "pendingCount": in_flight,
                }))
            });
            (body["revokingShards"], body["shardProgress"]) = (revoking.collect(), progress.collect());
        }
        (
            body,
            membership.revoking.iter().copied().filter(|&index| membership.in_flight(index) == 0).collect(),
        )
    }

    /// Reads up to `count` new entries of each of its shards. They are pending until [`Self::ack`].
    pub async fn read(&self, count: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for shard in self.owned() {
            entries.extend(self.read_shard(shard, count).await?);
        }
        Ok(entries)
    }

    pub(super) async fn read_shard(&self, shard: u32, count: usize) -> Result<Vec<Entry>> {
        type Streams = Option<Vec<(String, Vec<(String, BTreeMap<String, String>)>)>>;
        {
            let mut membership = self.membership();
            if !membership.owned.contains(&shard) || (self.style == Style::Python && !membership.is_ok) {
                return Ok(Vec::new());
            }
            membership.progress.entry(shard).or_default().in_flight += 1;
        }
        let key = self.client.key(shard);
        let mut read = redis::cmd("XREADGROUP");
        read.arg(&["GROUP", &self.client.group, &self.id, "COUNT"]).arg(count).arg(&["STREAMS", &key, ">"]);
        let streams: Streams = self.redis.run(&key, &read).await?;
        let entries = Vec::from_iter(streams.into_iter().flatten().flat_map(|(_, entries)| entries).map(
            |(id, mut fields)| Entry { shard, id, payload: fields.remove("payload").unwrap_or_default() },
        ));

        let mut membership = self.membership();
        let progress = membership.progress.entry(shard).or_default();
        progress.in_flight = progress.in_flight + entries.len() - 1;
        progress.delivered = entries.last().map(|entry| entry.id.clone()).or(progress.delivered.take());
        Ok(entries)
    }

    /// Acknowledges an entry that it has read.
    pub async fn ack(&self, entry: &Entry) -> Result<()> {
        let key = self.client.key(entry.shard);
        self.redis.run::<u64>(&key, redis::cmd("XACK").arg(&[&key, &self.client.group, &entry.id])).await?;
        let mut membership = self.membership();
        let progress = membership.progress.entry(entry.shard).or_default();
        (progress.in_flight, progress.acked) = (progress.in_flight.saturating_sub(1), Some(entry.id.clone()));
        Ok(())
    }

    /// Leaves the group. What it has not acknowledged stays pending.
    pub async fn leave(&self) -> Result<()> {
        {
            let mut membership = self.membership();
            (membership.epoch, membership.owned, membership.revoking) = (LEAVE, [].into(), [].into());
        }
        self.beat().await
    }
}
