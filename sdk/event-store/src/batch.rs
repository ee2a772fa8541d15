//! Batches appends: those that wait at the same time share one script call, in which each is decided by itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use rsc_protocol::shard::ConnectionId;
use rsc_redis::ErrorKind;
use tokio::sync::{mpsc, oneshot};

use crate::category::{Bucket, Category};
use crate::error::{Error, RedisError, Result};
use crate::expected::Expected;
use crate::layout::{self, CommitId, LogEntry};
use crate::limits;

pub(crate) struct Append {
    pub bucket: u32,
    pub aggregate: String,
    pub expected: Expected,
    pub token: u64,
    pub events: Vec<Bytes>,
}

/// One attempt, which waits for the next script call.
pub(crate) struct Queued(pub Arc<Append>, pub oneshot::Sender<Result<Decision>>);

/// What `append.lua` decided.
pub(crate) struct Decision {
    pub status: String,
    pub number: u64,
    pub head: CommitId,
    /// The connection that it came on, if the bucket has not been checked over that one yet.
    pub unchecked: Option<ConnectionId>,
}

impl Category {
    /// Records the bucket's head, and hands a stored commit to the relay.
    pub(crate) fn record_decision(
        &self,
        bucket: &Bucket,
        append: &Append,
        Decision { status, number, head, .. }: &Decision,
    ) {
        let mut progress = bucket.progress();
        progress.seen.raise(*head);
        if status == "stored" {
            let bytes = progress.buffered_bytes + append.events.iter().map(Bytes::len).sum::<usize>();
            if bytes <= limits::RELAY_BUFFER_BYTES {
                let commit = layout::encode_commit(*head, &append.aggregate, *number, &append.events);
                progress.buffered_bytes += commit.len();
                progress.buffered.push((head.number, commit));
            }
        } else if status != "repeated" {
            return;
        }
        progress.relay_target = progress.relay_target.max(head.number);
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
                Ok(decisions) => {
                    batch.into_iter().zip(decisions).for_each(|(it, decision)| _ = it.1.send(decision))
                }
                Err(error) => {
                    batch.into_iter().for_each(|it| _ = it.1.send(Err(error.clone())));
                    // The others would wait for the same failure one call after another, past their timeouts.
                    let unsent = Error::from(rsc_redis::Error::new(ErrorKind::Unavailable, &error));
                    while let Ok(Queued(_, decision)) = queue.try_recv() {
                        _ = decision.send(Err(unsent.clone()));
                    }
                }
            }
        }
    }

    async fn run_batch(&self, batch: &[Queued], bytes: usize) -> Result<Vec<Result<Decision>>> {
        let appends =
            || batch.iter().map(|Queued(append, _)| (&self.buckets[append.bucket as usize], &**append));
        let (is_packed, uses_lists) = (self.is_packed(), self.uses_lists());
        let positions = Vec::from_iter(appends().map(|(bucket, append)| {
            let seen = bucket.progress().seen.number;
            let mut keys = layout::aggregate_keys(&bucket.key, &append.aggregate, uses_lists);
            (seen, [Some(layout::segment_key(&bucket.key, seen)), keys.next(), keys.next()])
        }));
        let keys = appends()
            .zip(&positions)
            .flat_map(|((bucket, _), (_, keys))| [&bucket.key].into_iter().chain(keys.iter().flatten()));
        let keys = Vec::from_iter(keys.map(String::as_str));
        let mut call = layout::APPEND.call_with_capacity(&keys, 6 * batch.len(), bytes + 96 * batch.len());
        call.arg(self.feed.0).arg(match (uses_lists, is_packed) {
            (false, _) => "",
            (true, false) => "plain",
            (true, true) => "packed",
        });
        for ((_, append), (seen, ..)) in appends().zip(&positions) {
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
            // This Redis is sharded behind one endpoint. Nothing ran, and from now on each call stays within one
            // bucket.
            Err(Error::Redis(RedisError(error)))
                if error.spans_slots() && batch.iter().any(|it| it.0.bucket != batch[0].0.bucket) =>
            {
                self.is_sharded.store(true, Ordering::Relaxed);
                return Err(rsc_redis::Error::new(ErrorKind::Unavailable, error).into());
            }
            reply => reply?,
        };
        let connection_id = reply.connection_id;
        let decisions = reply.decode::<Vec<(String, u64, String)>>()?;
        let decisions = appends().zip(decisions).map(|((bucket, append), (status, number, text))| {
            let head = CommitId::parse(&text).ok_or_else(|| refused(&text, &bucket.key))?;
            let unchecked = (bucket.progress().checked != Some(connection_id)).then_some(connection_id);
            let decision = Decision { status, number, head, unchecked };
            if unchecked.is_none() {
                self.record_decision(bucket, append, &decision);
            }
            Ok(decision)
        });
        Ok(decisions.collect())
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
