//! Appends. Those that wait at the same time share a script call, and each is decided by itself.
//!
//! No answer from a connection is passed on until the bucket has been checked over that connection, so a Redis
//! that went back in time cannot hand out a used version unnoticed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use rsc_protocol::shard::Link;
use rsc_redis::ErrorKind;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::category::{Bucket, Category};
use crate::layout::{self, LogEntry, Mark};
use crate::limits;
use crate::{Appended, Error, Event, EventStore, Expected, Result};

struct Append {
    bucket: u32,
    aggregate: String,
    expected: Expected,
    token: u64,
    events: Vec<Bytes>,
}

/// One attempt, which waits for the next script call.
pub(crate) struct Queued(Arc<Append>, oneshot::Sender<Result<Answer>>);

/// What `append.lua` said.
struct Answer {
    word: String,
    number: u64,
    head: Mark,
    /// Set if the bucket has not been checked over this connection.
    unchecked: Option<Link>,
}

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
        let mut patience = self.patience();
        let error = loop {
            match self.attempt(bucket, &append, &mut in_doubt).await {
                Ok(Answer { word, number, .. }) => match word.as_str() {
                    "stored" | "repeated" => {
                        return Ok(Appended {
                            first_version: number,
                            version: number + events.len() as u64 - 1,
                        });
                    }
                    "reused" => return Err(Error::ReusedEventId(events[number as usize - 1].id)),
                    "conflict" => {
                        // A late copy of the request could still meet an expectation that lies ahead.
                        in_doubt &= matches!(expected, Expected::Exists)
                            || matches!(expected, Expected::Exact(version) if version > number);
                        break Error::Conflict { aggregate: aggregate.into(), expected, actual: number };
                    }
                    _ => {}
                },
                Err(error) if patience.waits_out(&error).await => {}
                Err(error @ Error::Forked { .. }) => return Err(error),
                Err(error) => break error,
            }
        };
        Err(if in_doubt { Error::Unknown(error.into()) } else { error })
    }

    async fn attempt(&self, bucket: &Bucket, append: &Arc<Append>, in_doubt: &mut bool) -> Result<Answer> {
        let category = &self.category;
        if let Some(refusal) = category.eviction.borrow().clone() {
            return Err(refusal);
        }
        if bucket.known().checked.is_none() {
            Box::pin(category.check_unless(bucket, |checked| checked.is_some())).await?;
        }
        let (answer, answered) = oneshot::channel();
        let in_use = if category.is_sharded.load(Ordering::Relaxed) {
            self.queues.len()
        } else {
            limits::STANDALONE_QUEUES
        };
        _ = self.queues[bucket.index as usize % in_use].send(Queued(append.clone(), answer));
        let stopped = || rsc_redis::Error::new(ErrorKind::Unexpected, "the runtime is shutting down");
        let answer = answered.await.unwrap_or_else(|_| Err(stopped().after_sending().into()));
        let answer = answer.inspect_err(|error| {
            if let Error::Redis(error) = error {
                *in_doubt |= error.may_have_run();
                bucket.known().checked = None;
            }
        })?;
        category.refusal(bucket, &answer.word)?;
        if answer.word == "behind" {
            Box::pin(category.check_unless(bucket, |_| false)).await?;
        } else if let Some(connection_id) = answer.unchecked {
            *in_doubt |= answer.word == "stored";
            Box::pin(category.check_unless(bucket, |checked| checked == Some(connection_id))).await?;
            category.note(bucket, append, &answer);
        }
        Ok(answer)
    }
}

impl Category {
    async fn check_unless(&self, bucket: &Bucket, is_done: impl Fn(Option<Link>) -> bool) -> Result<()> {
        // Each that waits would otherwise sit through the failure of every one before it.
        let slow = |_| rsc_redis::Error::new(ErrorKind::Timeout, "a bucket could not be checked");
        let _turn = timeout(limits::CHECK_WAIT, bucket.checking.lock()).await.map_err(slow)?;
        if !is_done(bucket.known().checked) {
            self.check(bucket).await?;
        }
        Ok(())
    }

    /// Remembers the bucket's head, and hands a commit to the relay.
    fn note(&self, bucket: &Bucket, append: &Append, Answer { word, number, head, .. }: &Answer) {
        let mut known = bucket.known();
        known.seen.raise(*head);
        if word == "stored" {
            let bytes = known.fresh_bytes + append.events.iter().map(Bytes::len).sum::<usize>();
            if bytes <= limits::FRESH_BYTES {
                let commit = layout::encode_commit(*head, &append.aggregate, *number, &append.events);
                known.fresh_bytes += commit.len();
                known.fresh.push((head.number, commit));
            }
        } else if word != "repeated" {
            return;
        }
        known.owed = known.owed.max(head.number);
        self.relay_wanted.notify_one();
    }

    /// Runs the appends of some buckets that one script can reach, one call at a time.
    pub(crate) async fn run_appends(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Queued>) {
        while let Some(first) = queue.recv().await {
            let (mut batch, mut bytes, mut next) = (Vec::new(), 0, Some(first));
            while let Some(queued) = next {
                bytes += queued.0.events.iter().map(Bytes::len).sum::<usize>();
                batch.push(queued);
                let has_room = batch.len() < limits::BATCH.0 && bytes < limits::BATCH.1;
                next = if has_room { queue.try_recv().ok() } else { None };
            }
            match self.run_batch(&batch, bytes).await {
                Ok(answers) => batch.into_iter().zip(answers).for_each(|(it, answer)| _ = it.1.send(answer)),
                Err(error) => {
                    batch.into_iter().for_each(|it| _ = it.1.send(Err(error.clone())));
                    // The others would wait for the same failure one call after another, past their timeouts.
                    let unsent = Error::from(rsc_redis::Error::new(ErrorKind::Unavailable, &error));
                    while let Ok(Queued(_, answer)) = queue.try_recv() {
                        _ = answer.send(Err(unsent.clone()));
                    }
                }
            }
        }
    }

    async fn run_batch(&self, batch: &[Queued], bytes: usize) -> Result<Vec<Result<Answer>>> {
        let appends =
            || batch.iter().map(|Queued(append, _)| (&self.buckets[append.bucket as usize], &**append));
        let places = Vec::from_iter(appends().map(|(bucket, append)| {
            let seen = bucket.known().seen.number;
            (
                seen,
                layout::segment_key(&bucket.key, seen),
                layout::aggregate_key(&bucket.key, &append.aggregate),
            )
        }));
        let keys = appends().zip(&places).flat_map(|((bucket, _), (_, log, own))| [&bucket.key, log, own]);
        let keys = Vec::from_iter(keys.map(String::as_str));
        let mut call = layout::APPEND.call_with_capacity(&keys, 6 * batch.len(), bytes + 96 * batch.len());
        call.arg(self.feed.0);
        for ((_, append), (seen, ..)) in appends().zip(&places) {
            call.arg(seen);
            match append.expected {
                Expected::Any => call.arg("any"),
                Expected::Exists => call.arg("exists"),
                Expected::NoStream => call.arg(0),
                Expected::Exact(version) => call.arg(version),
            };
            call.arg(LogEntry::end(append.token, append.events.len(), &append.aggregate))
                .arg(append.events.len());
            append.events.iter().for_each(|event| _ = call.arg(&event[..]));
        }

        let reply = match self.write(&call).await {
            // It is sharded behind one endpoint. Nothing ran, and the next attempts each keep to their bucket.
            Err(Error::Redis(error))
                if error.spans_slots() && batch.iter().any(|it| it.0.bucket != batch[0].0.bucket) =>
            {
                self.is_sharded.store(true, Ordering::Relaxed);
                return Err(rsc_redis::Error::new(ErrorKind::Unavailable, error).into());
            }
            reply => reply?,
        };
        let connection_id = reply.connection_id;
        let answers = reply.decode::<Vec<(String, u64, String)>>()?;
        let answers = appends().zip(answers).map(|((bucket, append), (word, number, text))| {
            let head = Mark::parse(&text).ok_or_else(|| refused(&text, &bucket.key))?;
            let unchecked = (bucket.known().checked != Some(connection_id)).then_some(connection_id);
            let answer = Answer { word, number, head, unchecked };
            if unchecked.is_none() {
                self.note(bucket, append, &answer);
            }
            Ok(answer)
        });
        Ok(answers.collect())
    }
}

/// An error that Redis raised within one append.
fn refused(text: &str, bucket: &str) -> rsc_redis::Error {
    let error = |kind| rsc_redis::Error::new(kind, text).about(format_args!("bucket `{bucket}`"));
    match text.split(' ').next() {
        Some("OOM") => error(ErrorKind::OutOfMemory),
        Some("WRONGTYPE") => error(ErrorKind::WrongType),
        Some("LAYOUT") => error(ErrorKind::Unsupported),
        Some("READONLY" | "MISCONF" | "NOREPLICAS") => error(ErrorKind::Unavailable),
        _ if text.contains("non local key") || text.contains("cluster is down") => {
            error(ErrorKind::Unavailable)
        }
        _ => error(ErrorKind::Unexpected).after_sending(),
    }
}
