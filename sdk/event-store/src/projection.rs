//! What a projection does with one shard of the feed, and with the buckets that go to it.
//!
//! Each bucket has a checkpoint, and the handler is only ever given the commit after it. That commit comes from the
//! feed or, if the feed does not have it next, from the bucket's log. So a new projection, a trimmed feed, a crash
//! and a record that the feed has lost are all handled the same way.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};
use rsc::{GrantEpoch, Message, ShardLease};
use rsc_redis::ConnectionKind;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::category::{Bucket, Category};
use crate::error::Error;
use crate::event::{Commit, Recorded};
use crate::layout::{self, CommitId};
use crate::limits;
use crate::relay::next_sweep;
use crate::store::EventStore;

/// An event, as a projection's handler gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Projected {
    /// The event in its place.
    pub recorded: Recorded,
    /// A number that rises whenever this aggregate gets a new owner among the projection's members.
    pub fencing_token: GrantEpoch,
}

impl Deref for Projected {
    type Target = Recorded;

    fn deref(&self) -> &Recorded {
        &self.recorded
    }
}

type Handler = Box<dyn Fn(Projected) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(crate) struct Projection {
    pub(crate) store: EventStore,
    pub(crate) name: String,
    pub(crate) handler: Handler,
    /// The error that ends the member, once `failed` is cancelled.
    pub(crate) failure: OnceLock<Error>,
    pub(crate) failed: CancellationToken,
}

/// The work of one grant: one shard of the feed, in one generation.
pub(crate) struct ShardWorker {
    projection: Arc<Projection>,
    lease: ShardLease,
    /// By bucket. Whoever holds one may call the handler for that bucket.
    cursors: Vec<Mutex<Cursor>>,
    /// A cursor has moved.
    unsaved: Notify,
    pub(crate) revoked: CancellationToken,
}

#[derive(Default)]
struct Cursor {
    /// The last commit that was handled whole.
    done: CommitId,
    /// How many events of the next commit were handled.
    begun: usize,
    /// The checkpoint in Redis. None until the bucket is taken over.
    saved: Option<CommitId>,
}

impl ShardWorker {
    pub(crate) fn new(projection: Arc<Projection>, lease: ShardLease) -> Self {
        let cursors = projection.store.category.buckets.iter().map(|_| Mutex::default()).collect();
        Self { projection, lease, cursors, unsaved: Notify::new(), revoked: CancellationToken::new() }
    }

    fn category(&self) -> &Category {
        &self.projection.store.category
    }

    /// Returns the cause to retry with. An error that no retry can fix also stops the member.
    fn fail(&self, error: impl Into<Error>) -> String {
        let error = error.into();
        if matches!(error, Error::Forked { .. } | Error::MissingBucket { .. } | Error::Deleted(_)) {
            self.projection.failure.get_or_init(|| error.clone());
            self.projection.failed.cancel();
        }
        error.to_string()
    }

    /// Handles a record of the feed. Its acknowledgement need not wait for the checkpoint: a next owner that finds
    /// the checkpoint behind the feed replays the difference.
    pub(crate) async fn follow(&self, message: Message) -> Result<(), String> {
        let commit = Commit::from_record(message.record());
        let Some(commit) = commit.filter(|it| (it.bucket as usize) < self.cursors.len()) else {
            rsc_redis::warning!(shard = %self.lease.key, id = %message.id(), "the feed has a record that is no commit");
            return Ok(());
        };
        let deadline = Instant::now() + limits::REPLAY_BUDGET;
        let bucket = &self.category().buckets[commit.bucket as usize];
        let cursor = &mut *self.cursors[commit.bucket as usize].lock().await;
        if cursor.saved.is_none() {
            self.checkpoint(bucket, cursor).await?;
        }
        if commit.number == cursor.done.number && commit.commit_id() != cursor.done {
            self.category().verify(bucket, cursor.done).await.map_err(|error| self.fail(error))?;
        }
        while cursor.done.number + 1 < commit.number {
            if Instant::now() >= deadline {
                let (index, done, goal) = (bucket.index, cursor.done.number, commit.number);
                return Err(format!("bucket {index} is being replayed, and is at commit {done} of {goal}"));
            }
            self.replay_page(bucket, cursor, commit.number - 1, || Instant::now() >= deadline).await?;
        }
        self.deliver(cursor, commit).await
    }

    /// Replays and stores checkpoints until the grant is revoked, and stores the last ones then.
    pub(crate) async fn serve(self: Arc<Self>) {
        let keep_saving = async {
            while self.revoked.run_until_cancelled(self.unsaved.notified()).await.is_some() {
                if self.save_all().await.is_err() {
                    self.unsaved.notify_one();
                }
                self.revoked.run_until_cancelled(sleep(limits::CHECKPOINT_EVERY)).await;
            }
        };
        tokio::join!(self.replay(), keep_saving);
        if let Err(error) = self.save_all().await {
            rsc_redis::warning!(projection = %self.projection.name, ?error, "the next owner will repeat some events");
        }
    }

    /// Replays what the feed will not bring.
    async fn replay(&self) {
        let Some(Some(buckets)) = self.revoked.run_until_cancelled(self.buckets()).await else { return };
        let mut pause = limits::SWEEP_EVERY / 2;
        loop {
            let (mut failure, mut found_work) = (None, false);
            for bucket in &buckets {
                let replayed = self.replay_bucket(bucket).await;
                found_work |= replayed != Ok(false);
                failure = replayed.err().or(failure);
            }
            pause = next_sweep(pause, found_work);
            if let Some(error) = failure {
                rsc_redis::warning!(projection = %self.projection.name, shard = %self.lease.key, ?error, "a replay failed");
            }
            if self.revoked.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }

    /// The grant's buckets. None if its generation is past, which leaves the replay to the grants of a later one.
    async fn buckets(&self) -> Option<Vec<&Bucket>> {
        let (category, generation) = (self.category(), self.lease.generation);
        let mut routings = category.routing.subscribe();
        if routings.borrow().generation < generation {
            category.routing_wanted.notify_one();
        }
        let routing = routings.wait_for(|routing| routing.generation >= generation).await.ok()?;
        let assigned =
            category.buckets.iter().filter(|bucket| bucket.shard_in(&routing) == Some(self.lease.shard));
        (routing.generation == generation).then(|| assigned.collect())
    }

    /// Tells whether there was anything to replay.
    async fn replay_bucket(&self, bucket: &Bucket) -> Result<bool, String> {
        let (mut goal, mut replayed) = (None, false);
        while !self.revoked.is_cancelled() {
            let cursor = &mut *self.cursors[bucket.index as usize].lock().await;
            let goal = match goal {
                Some(goal) => goal,
                None => *goal.insert(self.checkpoint(bucket, cursor).await?.number),
            };
            if cursor.done.number >= goal {
                break;
            }
            self.replay_page(bucket, cursor, goal, || self.revoked.is_cancelled()).await?;
            replayed = true;
        }
        Ok(replayed)
    }

    async fn replay_page(
        &self,
        bucket: &Bucket,
        cursor: &mut Cursor,
        until: u64,
        must_stop: impl Fn() -> bool,
    ) -> Result<(), String> {
        let commits = self.category().read_commits(bucket, cursor.done.number, until).await;
        // The ownership check comes after the read, so that a deposed member handles nothing that was read after the
        // takeover.
        self.checkpoint(bucket, cursor).await?;
        for commit in commits.map_err(|error| self.fail(error))? {
            if must_stop() {
                break;
            }
            self.deliver(cursor, commit).await?;
        }
        Ok(())
    }

    async fn deliver(&self, cursor: &mut Cursor, commit: Commit) -> Result<(), String> {
        if commit.number != cursor.done.number + 1 {
            return Ok(());
        }
        let commit_id = commit.commit_id();
        for (version, event) in (commit.first_version..).zip(commit.events).skip(cursor.begun) {
            let recorded = Recorded { aggregate: commit.aggregate.clone(), version, event };
            let handled =
                (self.projection.handler)(Projected { recorded, fencing_token: self.lease.fencing_token });
            handled.await.map_err(|error| format!("version {version} of {:?}: {error}", commit.aggregate))?;
            cursor.begun += 1;
            tokio::task::coop::consume_budget().await;
        }
        (cursor.done, cursor.begun) = (commit_id, 0);
        self.unsaved.notify_one();
        Ok(())
    }

    async fn save_all(&self) -> Result<(), String> {
        let saves = self.category().buckets.iter().zip(&self.cursors).map(|(bucket, cursor)| async move {
            let cursor = &mut *cursor.lock().await;
            if cursor.saved.is_some_and(|saved| saved != cursor.done) {
                self.checkpoint(bucket, cursor).await?;
            }
            Ok(())
        });
        join_all(Vec::from_iter(saves)).await.into_iter().collect()
    }

    /// Takes the bucket over, or confirms that it is still ours, and stores the cursor. Returns how far the feed is
    /// known to have the bucket's commits.
    async fn checkpoint(&self, bucket: &Bucket, cursor: &mut Cursor) -> Result<CommitId, String> {
        let category = self.category();
        let mut call = category.call_with_commit(&layout::CHECKPOINT, bucket, cursor.done);
        call.arg(layout::checkpoint_field(&self.projection.name)).arg(self.lease.group_incarnation.0);
        call.arg(self.lease.fencing_token.0);
        let reply = category.redis.run(ConnectionKind::Control, &call).await.and_then(|reply| reply.decode());
        let (status, saved, relayed): (String, CommitId, CommitId) =
            reply.map_err(|error| self.fail(error))?;
        if matches!(status.as_str(), "lost" | "forked") {
            // This stops the member only if the replicas confirm the loss.
            category.verify(bucket, cursor.done).await.map_err(|error| self.fail(error))?;
            return Err(format!("bucket {} was read from a Redis that is out of date", bucket.index));
        }
        category.check_status(bucket, &status).map_err(|error| self.fail(error))?;
        if status == "deposed" {
            return Err(format!("another member has taken bucket {} over", bucket.index));
        }
        if saved != cursor.done {
            (cursor.done, cursor.begun) = (saved, 0);
        }
        cursor.saved = Some(saved);
        Ok(relayed)
    }
}
