//! Appends events, and retries until the outcome is known.
//!
//! A Redis that has lost commits would hand out used versions again, and it cannot lose any without closing the
//! connection. So no answer is passed to the caller until the bucket has been checked over the connection that it
//! came on.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rsc_protocol::shard::ConnectionId;
use rsc_redis::ErrorKind;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::batch::{Append, Decision, Queued};
use crate::category::{Bucket, Category};
use crate::error::{Error, Result};
use crate::event::{Appended, Event};
use crate::expected::Expected;
use crate::layout;
use crate::limits;
use crate::store::EventStore;

impl EventStore {
    /// Stores `events` at the end of `aggregate`, all of them or none, if its version is as `expected`.
    ///
    /// It is idempotent: an append of the same events gives the first result again, however much later and from
    /// whichever process. It needs no coordinator and does not wait for the feed.
    ///
    /// Not cancel-safe: the events may be stored although the future was dropped.
    pub async fn append(&self, aggregate: &str, expected: Expected, events: &[Event]) -> Result<Appended> {
        layout::check_aggregate_id(aggregate)?;
        let bucket = self.category.bucket_of(aggregate);
        let append = Arc::new(Append {
            bucket: bucket.index,
            aggregate: aggregate.into(),
            expected,
            token: events.first().map_or(0, |event| event.id.as_u64_pair().1) ^ fastrand::u64(..),
            events: layout::encode_events(events)?,
        });
        // Whether an attempt may have been stored, or may yet be.
        let mut in_doubt = false;
        let mut budget = self.retry_budget();
        let error = loop {
            match self.attempt(bucket, &append, &mut in_doubt).await {
                Ok(Decision { status, number, .. }) => match &*status {
                    "stored" | "repeated" => {
                        return Ok(Appended {
                            first_version: number,
                            version: number + events.len() as u64 - 1,
                        });
                    }
                    "reused" => return Err(Error::ReusedEventId(events[number as usize - 1].id)),
                    "conflict" => {
                        // A delayed copy of the request could still succeed if the aggregate has yet to reach the
                        // expected version.
                        in_doubt &= matches!(expected, Expected::Exists)
                            || matches!(expected, Expected::Exact(version) if version > number);
                        break Error::Conflict { aggregate: aggregate.into(), expected, actual: number };
                    }
                    _ => {}
                },
                Err(Error::Redis(error)) if budget.back_off(&error.0).await => {}
                Err(error @ Error::Forked { .. }) => return Err(error),
                Err(error) => break error,
            }
        };
        Err(if in_doubt { Error::Unknown(error.into()) } else { error })
    }

    async fn attempt(&self, bucket: &Bucket, append: &Arc<Append>, in_doubt: &mut bool) -> Result<Decision> {
        let category = &self.category;
        if let Some(refusal) = category.eviction.borrow().clone() {
            return Err(refusal);
        }
        if bucket.progress().checked.is_none() {
            Box::pin(category.check_unless(bucket, |checked| checked.is_some())).await?;
        }
        let (decision, decided) = oneshot::channel();
        let in_use = if category.is_sharded.load(Ordering::Relaxed) {
            self.queues.len()
        } else {
            limits::STANDALONE_QUEUES
        };
        _ = self.queues[bucket.index as usize % in_use].send(Queued(append.clone(), decision));
        let stopped = || rsc_redis::Error::new(ErrorKind::Unexpected, "the runtime is shutting down");
        let decision = decided.await.unwrap_or_else(|_| Err(stopped().after_sending().into()));
        let decision = decision.inspect_err(|error| {
            if let Error::Redis(error) = error {
                *in_doubt |= error.0.may_have_run();
                bucket.progress().checked = None;
            }
        })?;
        category.check_status(bucket, &decision.status)?;
        if decision.status == "behind" {
            Box::pin(category.check_unless(bucket, |_| false)).await?;
        } else if let Some(connection_id) = decision.unchecked {
            *in_doubt |= decision.status == "stored";
            Box::pin(category.check_unless(bucket, |checked| checked == Some(connection_id))).await?;
            category.record_decision(bucket, append, &decision);
        }
        Ok(decision)
    }
}

impl Category {
    async fn check_unless(
        &self,
        bucket: &Bucket,
        is_done: impl Fn(Option<ConnectionId>) -> bool,
    ) -> Result<()> {
        // Without a limit, each waiter would sit through the failed check of every one before it.
        let slow = |_| rsc_redis::Error::new(ErrorKind::Timeout, "a bucket could not be checked");
        let _turn = timeout(limits::CHECK_WAIT, bucket.checking.lock()).await.map_err(slow)?;
        if !is_done(bucket.progress().checked) {
            self.check(bucket).await?;
        }
        Ok(())
    }
}
