//! A projection's options, and its life as a consumer of the feed.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use rsc::api::{Create, ErrorCode};
use rsc::{ConsumerBuilder, GrantEpoch, Message, ShardIndex, ShardLease};
use rsc_redis::sync::lock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;
use crate::layout::{self, CommitId};
use crate::limits;
use crate::projection::{Projected, Projection, ShardWorker};
use crate::store::EventStore;

/// The options of one member of a projection. It joins at [`run`](Self::run).
#[must_use]
pub struct ProjectionBuilder {
    store: EventStore,
    name: String,
    consumer: ConsumerBuilder,
    shutdown: BoxFuture<'static, ()>,
}

impl EventStore {
    /// Prepares to work on the projection `name`, which is a consumer group on the feed. A new one is created, and
    /// gets every event since the category's first, however much of the feed was trimmed.
    pub fn subscribe(&self, name: &str) -> ProjectionBuilder {
        let (first, longest) = limits::HANDLER_BACKOFF;
        let consumer = self.category.client.consumer(self.name(), name).retry_backoff(first, longest);
        ProjectionBuilder {
            store: self.clone(),
            name: name.into(),
            consumer,
            shutdown: std::future::pending().boxed(),
        }
    }

    /// The commits that a projection has yet to handle, whether they are in the feed or not.
    pub async fn lag(&self, projection: &str) -> Result<u64> {
        let group = self.category.client.admin().group(self.name().as_str(), projection).await?;
        let (field, prefix) = (layout::checkpoint_field(projection), format!("{} ", group.incarnation));
        let buckets = self.category.buckets.iter().map(|bucket| self.bucket_fields(bucket, &field));
        let lag = |(head, checkpoint): (CommitId, Option<String>)| {
            let commit_id =
                checkpoint.and_then(|text| CommitId::parse(text.strip_prefix(&prefix)?.split_once(' ')?.1));
            head.number.saturating_sub(commit_id.unwrap_or_default().number)
        };
        Ok(try_join_all(Vec::from_iter(buckets)).await?.into_iter().map(lag).sum())
    }
}

/// The grants that are held, each with the task that replays its buckets and stores their checkpoints.
#[derive(Default)]
struct ShardWorkers(Mutex<HashMap<(ShardIndex, GrantEpoch), Held>>);
type Held = (Arc<ShardWorker>, AbortOnDropHandle<()>);

impl ShardWorkers {
    fn begin(&self, projection: &Arc<Projection>, lease: ShardLease) {
        let (key, worker) =
            ((lease.shard, lease.fencing_token), Arc::new(ShardWorker::new(projection.clone(), lease)));
        let replay = AbortOnDropHandle::new(tokio::spawn(worker.clone().serve()));
        lock(&self.0).insert(key, (worker, replay));
    }

    fn of(&self, message: &Message) -> Option<Arc<ShardWorker>> {
        lock(&self.0).get(&(message.shard(), message.fencing_token())).map(|(worker, _)| worker.clone())
    }

    /// Dropping the result cancels the replay with its handler.
    fn end(&self, lease: &ShardLease) -> Option<Held> {
        lock(&self.0).remove(&(lease.shard, lease.fencing_token))
    }
}

impl ProjectionBuilder {
    /// See [`ConsumerBuilder::member_id`].
    pub fn member_id(self, id: impl AsRef<str>) -> Self {
        Self { consumer: self.consumer.member_id(id), ..self }
    }

    /// See [`ConsumerBuilder::static_member`].
    pub fn static_member(self, keep: bool) -> Self {
        Self { consumer: self.consumer.static_member(keep), ..self }
    }

    /// The most commits of one shard of the feed in progress at once, each from another bucket: 1 unless set.
    pub fn parallelism(self, commits: usize) -> Self {
        Self { consumer: self.consumer.parallelism(commits), ..self }
    }

    /// Once `signal` completes, finishes what is in progress, records how far it has come and leaves.
    pub fn shutdown_on(self, signal: impl Future + Send + 'static) -> Self {
        Self { shutdown: signal.map(drop).boxed(), ..self }
    }

    /// See [`ConsumerBuilder::shutdown_timeout`].
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self { consumer: self.consumer.shutdown_timeout(timeout), ..self }
    }

    /// Calls `handler` for each event, until a shutdown or a final error such as [`Error::Forked`](crate::Error).
    ///
    /// An aggregate's next event comes only after the one before has succeeded, so its versions have no gap. After
    /// an `Err` or a panic the event comes again. After a crash, the latest events can come again: a handler that
    /// stores each aggregate's version with its result, and skips what is not above that, acts exactly once.
    /// Different aggregates are handled at the same time.
    ///
    /// Dropping this future shuts the member down gracefully, in the background.
    pub async fn run<F, E>(self, handler: impl Fn(Projected) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let Self { store, name, consumer, shutdown } = self;
        match store
            .category
            .client
            .admin()
            .create_group(store.name().as_str(), &name, Create::default())
            .await
        {
            // A user with only the role `MEMBER` joins what another has created.
            Err(error)
                if !matches!(error.code(), Some(ErrorCode::GroupAlreadyExists | ErrorCode::Forbidden)) =>
            {
                return Err(error.into());
            }
            _ => {}
        }

        let handler = Arc::new(handler);
        let handle = move |event| {
            let handler = handler.clone();
            let call = async move { handler(event).await.map_err(|error| format!("{error:#}")) };
            AssertUnwindSafe(call)
                .catch_unwind()
                .map(|ran| ran.unwrap_or_else(|_| Err("it panicked".into())))
                .boxed()
        };
        let projection = Arc::new(Projection {
            store,
            name,
            handler: Box::new(handle),
            failure: OnceLock::new(),
            failed: CancellationToken::new(),
        });
        let workers = Arc::new(ShardWorkers::default());
        let (assigned, revoked, lost) = (workers.clone(), workers.clone(), workers.clone());
        let (shared, failed) = (projection.clone(), projection.failed.clone());
        let ended = consumer
            .shutdown_on(async move { failed.run_until_cancelled(shutdown).await })
            .on_assigned(move |lease| {
                assigned.begin(&shared, lease);
                async {}
            })
            .on_revoked(move |lease| {
                let held = revoked.end(&lease);
                async move {
                    if let Some((worker, replay)) = held {
                        worker.revoked.cancel();
                        _ = replay.await;
                    }
                }
            })
            .on_lost(move |lease| {
                drop(lost.end(&lease));
                async {}
            })
            .run(move |message| {
                let worker = workers.of(&message);
                async move { worker.ok_or("the shard was lost")?.follow(message).await }
            })
            .await;
        projection.failure.get().cloned().map_or(ended.map_err(Into::into), Err)
    }
}

impl fmt::Debug for ProjectionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProjectionBuilder").field("consumer", &self.consumer).finish_non_exhaustive()
    }
}
