//! Batches appends: those that wait at the same time share one script call, in which each is decided by itself.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{BufMut, Bytes};
use redis::Value;
use rsc_protocol::shard::ConnectionId;
use rsc_redis::{ErrorKind, ScriptCall, decode};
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

impl Append {
    /// Adds all but the events themselves, as `append.lua` reads it. Lua's numbers are doubles.
    fn add_to_plan(&self, plan: &mut Vec<u8>) {
        plan.put_f64(match self.expected {
            Expected::Any => -1.0,
            Expected::Exists => -2.0,
            Expected::NoStream => 0.0,
            Expected::Exact(version) => version as f64,
        });
        let entry = LogEntry::end(self.token, self.events.len(), &self.aggregate);
        plan.put_u16(self.events.len() as u16);
        plan.put_u16(entry.len() as u16);
        plan.put_slice(entry.as_bytes());
        self.events.iter().for_each(|event| plan.put_slice(layout::id_of(event)));
    }
}

/// One attempt, which waits for the next script call.
pub(crate) struct Queued(pub Arc<Append>, pub oneshot::Sender<Result<Decision>>);

/// What `append.lua` decided.
pub(crate) struct Decision {
    pub status: Cow<'static, str>,
    pub number: u64,
    /// The commit that was stored, or else the bucket's last.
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
            batch.sort_by_key(|it| it.0.bucket);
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
            // The callers that have just been answered often append again. Without this, the first of them would take
            // the next call for itself, and the others would wait behind it.
            tokio::task::yield_now().await;
        }
    }

    /// The call of `append.lua` for a batch that is sorted by bucket.
    fn append_call(&self, batch: &[Queued], bytes: usize) -> ScriptCall<'static> {
        let is_packed = self.is_packed();
        let uses_lists = is_packed || self.uses_lists();
        let (mut keys, mut plan) =
            (Vec::with_capacity(4 * batch.len()), Vec::with_capacity(96 * batch.len()));
        for (bucket, appends) in self.by_bucket(batch) {
            let seen = bucket.progress().seen.number;
            keys.extend([Cow::from(&bucket.key), layout::segment_key(&bucket.key, seen).into()]);
            plan.put_f64(seen as f64);
            plan.put_u16(appends.len() as u16);
            for Queued(append, _) in appends {
                keys.extend(
                    layout::aggregate_keys(&bucket.key, &append.aggregate, uses_lists).map(Cow::from),
                );
                append.add_to_plan(&mut plan);
            }
        }
        let keys = Vec::from_iter(keys.iter().map(|key| &**key));
        let mut call = layout::APPEND.call_with_capacity(&keys, 3 + batch.len(), bytes + plan.len() + 32);
        let format = match (is_packed, uses_lists) {
            (true, _) => "packed",
            (false, true) => "plain",
            (false, false) => "",
        };
        call.arg(self.feed.0).arg(format).arg(plan);
        for event in batch.iter().flat_map(|it| &it.0.events) {
            if is_packed {
                call.arg(layout::without_id(event));
            } else {
                call.arg(&event[..]);
            }
        }
        call
    }

    fn by_bucket<'a>(&'a self, batch: &'a [Queued]) -> impl Iterator<Item = (&'a Bucket, &'a [Queued])> {
        let groups = batch.chunk_by(|a, b| a.0.bucket == b.0.bucket);
        groups.map(|appends| (&self.buckets[appends[0].0.bucket as usize], appends))
    }

    async fn run_batch(&self, batch: &[Queued], bytes: usize) -> Result<Vec<Result<Decision>>> {
        let reply = match self.write(&self.append_call(batch, bytes)).await {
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
        let mut values = reply.decode::<Vec<Value>>()?.into_iter();
        let mut decisions = Vec::with_capacity(batch.len());
        for (bucket, appends) in self.by_bucket(batch) {
            let outcomes = Vec::from_iter(values.by_ref().take(appends.len()));
            let head: String = decode(values.next().unwrap_or_default())?;
            let unchecked = (bucket.progress().checked != Some(connection_id)).then_some(connection_id);
            let mut later = outcomes.iter().filter(|outcome| matches!(outcome, Value::Int(_))).count() as u64;
            for (Queued(append, _), outcome) in appends.iter().zip(outcomes) {
                let decision = status_of(outcome, bucket).and_then(|(status, number)| {
                    let mut head = CommitId::parse(&head).ok_or_else(|| refused(&head, bucket))?;
                    // The commits that were stored are consecutive, and end at the head.
                    if status == "stored" {
                        later -= 1;
                        head = CommitId { number: head.number - later, token: append.token };
                    }
                    Ok(Decision { status, number, head, unchecked })
                });
                if let (Ok(decision), None) = (&decision, unchecked) {
                    self.record_decision(bucket, append, decision);
                }
                decisions.push(decision);
            }
        }
        Ok(decisions)
    }
}

/// The status and the number in one append's outcome.
fn status_of(outcome: Value, bucket: &Bucket) -> Result<(Cow<'static, str>, u64)> {
    if let Value::Int(first) = outcome {
        return Ok(("stored".into(), first as u64));
    }
    match decode::<(String, Value)>(outcome)? {
        (status, Value::Int(number)) => Ok((status.into(), number as u64)),
        (_, text) => Err(refused(&decode::<String>(text)?, bucket).into()),
    }
}

/// An error that Redis raised within one append.
fn refused(text: &str, bucket: &Bucket) -> rsc_redis::Error {
    let error = |kind| rsc_redis::Error::new(kind, text).about(format_args!("bucket `{}`", bucket.key));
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
