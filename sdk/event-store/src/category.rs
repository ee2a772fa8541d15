//! What the handles and tasks of one open category share: its buckets, and the latest routing of its feed.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use rsc::api::{self, ErrorCode, Routing};
use rsc::{Client, Incarnation, ShardIndex, StreamName};
use rsc_protocol::shard::ConnectionId;
use rsc_protocol::{MinReplicas, StreamFormat, shard_for_key};
use rsc_redis::sync::lock;
use rsc_redis::{Primary, Redis, Reply, Script, ScriptCall, Topology};
use rsc_shard::Shards;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::audit::Auditor;
use crate::error::{Error, Result};
use crate::layout::{self, CommitId, Route};
use crate::limits;

/// The status of a script that was not given the list of an aggregate which may have one.
pub(crate) const NEEDS_LISTS: &str = "needs-lists";

pub(crate) struct Category {
    pub(crate) name: StreamName,
    pub(crate) feed: Incarnation,
    pub(crate) client: Client,
    pub(crate) redis: Redis,
    pub(crate) shards: Shards,
    pub(crate) buckets: Vec<Bucket>,
    pub(crate) routing: watch::Sender<Routing>,
    /// Someone waits for a newer routing.
    pub(crate) routing_wanted: Notify,
    /// A bucket has work for the relay.
    pub(crate) relay_wanted: Notify,
    /// Changes whenever the relay makes progress or fails. It holds the cause of a failure, and is otherwise empty.
    pub(crate) relay_status: watch::Sender<String>,
    /// Whether Redis is sharded, so that a script can reach only one bucket.
    pub(crate) is_sharded: AtomicBool,
    /// Why appends are refused, while Redis may evict an aggregate.
    pub(crate) eviction: watch::Sender<Option<Error>>,
    pub(crate) auditor: Auditor,
    /// A bucket was found to have layout 2.
    has_lists: AtomicBool,
    deleted: AtomicBool,
}

pub(crate) struct Bucket {
    pub(crate) index: u32,
    pub(crate) key: String,
    progress: Mutex<Progress>,
    /// Held by an appender that checks the bucket, so that others wait for the result.
    pub(crate) checking: tokio::sync::Mutex<()>,
}

/// What this process knows of a bucket.
#[derive(Default)]
pub(crate) struct Progress {
    /// The latest commit seen. Only commits that the replicas have count, so if it is missing later, that is a loss.
    pub(crate) seen: CommitId,
    /// The connection over which the bucket was last checked. Redis cannot roll back without closing it.
    pub(crate) checked: Option<ConnectionId>,
    /// The shard that its commits go to, and a commit up to which the feed is known to have them all.
    pub(crate) route: Option<(Route, CommitId)>,
    /// The last commit that this process must get into the feed, and the last that is known to be there.
    pub(crate) relay_target: u64,
    pub(crate) relayed: u64,
    /// This process's own commits that wait for the relay, by number, and their bytes.
    pub(crate) buffered: Vec<(u64, Bytes)>,
    pub(crate) buffered_bytes: usize,
    /// Set by the sweep: the bucket must be checked, and relayed up to its head.
    pub(crate) needs_check: bool,
    /// The relay is at work on it.
    pub(crate) busy: bool,
}

impl Bucket {
    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    /// Its shard among those of `routing`, unless there are none.
    pub(crate) fn shard_in(&self, routing: &Routing) -> Option<ShardIndex> {
        Some(shard_for_key(self.index.to_string().as_bytes(), NonZeroU32::new(routing.shard_count)?))
    }
}

impl Category {
    pub(crate) fn new(
        client: &Client,
        api::Category { name, buckets, feed, .. }: api::Category,
    ) -> Result<Self> {
        let bucket = |index| Bucket {
            index,
            key: rsc_shard::bucket_key(&name, index),
            progress: Mutex::default(),
            checking: tokio::sync::Mutex::default(),
        };
        Ok(Self {
            feed: feed.incarnation,
            client: client.clone(),
            redis: client.redis()?.clone(),
            shards: Shards::new(client.redis()?.clone()),
            buckets: (0..buckets).map(bucket).collect(),
            routing: watch::Sender::new(feed),
            routing_wanted: Notify::new(),
            relay_wanted: Notify::new(),
            relay_status: watch::Sender::default(),
            is_sharded: AtomicBool::new(false),
            eviction: watch::Sender::default(),
            auditor: Auditor::new(client.admin(), name.clone()),
            has_lists: AtomicBool::new(false),
            deleted: AtomicBool::new(false),
            name,
        })
    }

    pub(crate) fn bucket_of(&self, aggregate: &str) -> &Bucket {
        let count = NonZeroU32::new(self.buckets.len() as u32).expect("a category has buckets");
        &self.buckets[shard_for_key(aggregate.as_bytes(), count).0 as usize]
    }

    /// Begins a call of a script that starts with `bucket.lua`.
    pub(crate) fn call(&self, script: &'static Script, keys: &[&str]) -> ScriptCall<'static> {
        let mut call = script.call(keys);
        call.arg(self.feed.0);
        call
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.routing.borrow().format == StreamFormat::Packed
    }

    /// Whether scripts are given the aggregates' lists. A category that was never packed goes without: they need more
    /// commands in the ACL, and a key that does not exist makes a script wait while its slot migrates.
    pub(crate) fn uses_lists(&self) -> bool {
        self.has_lists.load(Ordering::Relaxed) || self.is_packed()
    }

    /// Makes every later script get the lists.
    pub(crate) fn note_lists(&self) {
        self.has_lists.store(true, Ordering::Relaxed);
    }

    /// Like [`Self::call`], for a script on a bucket and one of its aggregates.
    pub(crate) fn call_on_aggregate(
        &self,
        script: &'static Script,
        bucket: &Bucket,
        aggregate: &str,
    ) -> ScriptCall<'static> {
        let mut keys = layout::aggregate_keys(&bucket.key, aggregate, self.uses_lists());
        let hash = keys.next().expect("an aggregate has a hash");
        match keys.next() {
            Some(list) => self.call(script, &[&bucket.key, &hash, &list]),
            None => self.call(script, &[&bucket.key, &hash]),
        }
    }

    /// Like [`Self::call`], for a script that looks for `commit_id` in the bucket's log.
    pub(crate) fn call_with_commit(
        &self,
        script: &'static Script,
        bucket: &Bucket,
        commit_id: CommitId,
    ) -> ScriptCall<'static> {
        let segment = layout::segment_key(&bucket.key, commit_id.number.saturating_sub(1));
        let keys: &[&str] = if commit_id.number > 0 { &[&bucket.key, &segment] } else { &[&bucket.key] };
        let mut call = self.call(script, keys);
        call.arg(commit_id.to_string());
        call
    }

    /// Runs a script that writes, and answers only once the feed's `minReplicas` have all that it saw.
    pub(crate) async fn write(&self, call: &ScriptCall<'_>) -> Result<Reply> {
        Ok(self.redis.run_confirmed(call, self.replicas_for_write()?).await?)
    }

    /// The feed's `minReplicas`. It fails once the category is known to be deleted.
    pub(crate) fn replicas_for_write(&self) -> Result<MinReplicas> {
        if self.deleted.load(Ordering::Relaxed) {
            return Err(Error::Deleted(self.name.clone()));
        }
        Ok(self.routing.borrow().replicas())
    }

    /// Turns a status with which `bucket.lua` refuses a bucket into an error. After [`NEEDS_LISTS`] the caller must
    /// make its call again.
    pub(crate) fn check_status(&self, bucket: &Bucket, status: &str) -> Result<()> {
        let (category, bucket) = (self.name.clone(), bucket.index);
        match status {
            "missing" => Err(Error::MissingBucket { category, bucket }),
            "forked" => Err(Error::Forked { category, bucket }),
            "deleted" => Err(Error::Deleted(category)),
            NEEDS_LISTS => {
                self.note_lists();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Learns what kind of Redis this is, and its eviction policy.
    pub(crate) async fn refresh_topology(&self) -> Result<()> {
        let Topology { is_cluster, primaries, .. } = self.redis.topology().await?;
        self.is_sharded.fetch_or(is_cluster, Ordering::Relaxed);
        let evicting = primaries.into_iter().find(Primary::may_evict_any_key);
        self.eviction.send_replace(
            evicting.map(|it| Error::MayEvict { node: it.address, policy: it.eviction_policy }),
        );
        Ok(())
    }

    pub(crate) async fn follow_topology(self: Arc<Self>) {
        loop {
            sleep(limits::SWEEP_EVERY).await;
            _ = self.refresh_topology().await;
        }
    }

    /// Keeps the routing fresh until the category is deleted. No append waits for this.
    pub(crate) async fn follow_routing(self: Arc<Self>) {
        let (admin, (least, most)) = (self.client.admin(), limits::ROUTING_EVERY);
        loop {
            _ = timeout(most, self.routing_wanted.notified()).await;
            match admin.category(self.name.as_str()).await {
                Ok(category) if category.feed.incarnation == self.feed => {
                    if category.feed.metadata_version > self.routing.borrow().metadata_version {
                        self.routing.send_replace(category.feed);
                    }
                }
                Err(error) if error.code() != Some(ErrorCode::CategoryNotFound) => {
                    tracing::debug!(category = %self.name, %error, "relaying goes on with the last routing");
                }
                _ => return self.deleted.store(true, Ordering::Relaxed),
            }
            sleep(least).await;
        }
    }
}
