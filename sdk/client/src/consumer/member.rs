//! One member's task: it carries heartbeats, and starts and stops a task for each grant.
//!
//! It runs none of the application's code, so no handler or callback can delay a heartbeat.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rsc_logic::consumer::{
    GrantId, HeartbeatRequest, MemberConfig, MemberEvent, Membership, OPEN_HEARTBEATS, StopReason,
};
use rsc_protocol::http::{Capacity, ErrorCode, Heartbeat, HeartbeatReply};
use rsc_protocol::{MemberId, limits};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::shard_task::{ConsumeMode, ShardTask, TaskEvent, TaskHandle};
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::limits::HUNG_WARNING;
use crate::transport::request::Request;

pub(super) async fn run_member<M: ConsumeMode>(
    shared: Arc<Shared>,
    config: MemberConfig,
    mode: Arc<M>,
) -> Result<()> {
    let id = config.member.clone();
    // The seed makes request ids, so it must not depend on how the application seeds `fastrand`.
    let mut membership = Membership::new(config, uuid::Uuid::new_v4().as_u64_pair().1);
    let mut handles = HashMap::<GrantId, TaskHandle>::new();
    let mut tasks = JoinSet::new();
    // Bounded in effect: a task sends one event when it ends, and one when it reaches its cut or its load changes in kind.
    let (reporter, mut task_events) = mpsc::unbounded_channel();
    let mut heartbeats = VecDeque::new();
    let (mut closing, mut last_error) = (false, None);
    let mut received = Vec::new();
    loop {
        let now = shared.now();
        for event in received.drain(..) {
            match event {
                TaskEvent::Finished(grant) => membership.finished(grant),
                TaskEvent::LoadChanged => membership.report_now(),
                TaskEvent::Ended(grant) => {
                    handles.remove(&grant);
                    shared.grants.fetch_sub(1, Ordering::Relaxed);
                    membership.ended(now, grant);
                }
            }
        }
        while let Some(event) = membership.poll_event(now) {
            match event {
                MemberEvent::Start(grant_id, grant) => {
                    let task = ShardTask::new(shared.clone(), id.clone(), grant_id, grant, reporter.clone());
                    handles.insert(grant_id, task.handle.clone());
                    shared.grants.fetch_add(1, Ordering::Relaxed);
                    tasks.spawn(task.run(mode.clone()));
                }
                MemberEvent::Revoke(grant) => {
                    handles.get(&grant).into_iter().for_each(|task| task.revoked.cancel())
                }
                MemberEvent::Lost(grant) => {
                    handles.get(&grant).into_iter().for_each(|task| task.lost.cancel())
                }
                MemberEvent::Stopped(outcome) => return to_result(&shared, id, outcome, last_error),
            }
        }
        if let Some(mut heartbeat) = membership.poll_heartbeat(now) {
            add_progress(&shared, &handles, &mut heartbeat.body);
            heartbeats.truncate(OPEN_HEARTBEATS - 1);
            heartbeats.push_front(Box::pin(send(&shared, heartbeat)));
        }
        tokio::select! {
            (request_id, reply) = first_to_complete(&mut heartbeats) => match reply {
                Ok(reply) => membership.on_reply(shared.now(), reply),
                Err(error) => {
                    shared.metrics.heartbeat_errors.increment(1);
                    if let Some(suppressed) = shared.warnings.heartbeat.admit(Instant::now()) {
                        rsc_redis::warning!(stream = %shared.stream, group = %shared.group, member = ?id, %error, suppressed, "a heartbeat failed");
                    }
                    membership.on_failure(shared.now(), &request_id, error.code());
                    last_error = Some(error);
                }
            },
            _ = task_events.recv_many(&mut received, usize::MAX) => {}
            Some(_) = tasks.join_next() => {}
            () = shared.stop.cancelled(), if !closing => {
                closing = true;
                membership.close(shared.now());
            }
            () = shared.sleep_until(membership.wake_at()) => {}
        }
    }
}

/// Cancel-safe. It stays pending while `futures` is empty.
async fn first_to_complete<F: Future + Unpin>(futures: &mut VecDeque<F>) -> F::Output {
    std::future::poll_fn(|context| {
        for index in 0..futures.len() {
            if let Poll::Ready(output) = futures[index].poll_unpin(context) {
                futures.remove(index);
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}

fn add_progress(shared: &Shared, grants: &HashMap<GrantId, TaskHandle>, body: &mut Heartbeat) {
    let (mut shards, mut in_progress) = (Vec::new(), 0);
    for shard in grants.values().filter_map(|task| task.shard.get()?.upgrade()) {
        shard.with_reader(|reader, now| {
            shards.push(reader.progress(now));
            in_progress += reader.in_progress();
        });
    }
    if shards.is_empty() {
        return;
    }
    // Failures are logged as they happen. A handler that never returns is noticed only here.
    let hung =
        shards.iter().filter_map(|progress| Some((progress.shard.shard_index, progress.stuck.as_ref()?)));
    if let Some((shard, record)) =
        hung.filter(|(_, it)| it.error.is_none() && it.retry_in_ms.is_none()).max_by_key(|(_, it)| it.for_ms)
        && Duration::from_millis(record.for_ms) >= HUNG_WARNING
        && shared.warnings.hung_handler.admit(Instant::now()).is_some()
    {
        let (id, seconds) = (record.record_id, record.for_ms / 1000);
        rsc_redis::warning!(stream = %shared.stream, group = %shared.group, %shard, %id, seconds, "a record is still not acknowledged");
    }
    shards.sort_unstable_by_key(|progress| (progress.shard, progress.keys));
    for surplus in shards.iter_mut().filter(|progress| progress.stuck.is_some()).skip(limits::STUCK_RECORDS) {
        surplus.stuck = None;
    }
    let workers = shards.len() * shared.options.reader().parallelism;
    body.runtime_consumer_capacity = Some(Capacity {
        runtime_max_concurrency: workers as i32,
        available_concurrency: workers.saturating_sub(in_progress) as i32,
    });
    body.shard_progress = Some(shards);
}

async fn send(shared: &Shared, heartbeat: HeartbeatRequest) -> (String, Result<HeartbeatReply>) {
    let HeartbeatRequest { body, timeout } = heartbeat;
    let request = Request::group(&shared.stream, &shared.group, &["members", &body.member_id, "heartbeat"])
        .post(&body)
        .held(Duration::from_millis(body.hold_ms.unwrap_or(0)));
    (body.request_id, shared.connections.coordinators.attempt(&request, timeout).await)
}

fn to_result(
    shared: &Shared,
    member: MemberId,
    outcome: StopReason,
    last_error: Option<Error>,
) -> Result<()> {
    let (stream, group) = (&shared.stream, &shared.group);
    Err(match outcome {
        StopReason::Closed => return Ok(()),
        StopReason::Overdue(shards) => {
            Error::ShutdownTimedOut { timeout: shared.options.shutdown_timeout, shards }
        }
        StopReason::Superseded => Error::Superseded(member),
        StopReason::Rejected(reason) => {
            Error::Refused { code: ErrorCode::InvalidRequest, message: reason.replace(char::is_control, " ") }
        }
        StopReason::Refused(code) => {
            last_error.filter(|error| error.code() == Some(code)).unwrap_or_else(|| {
                let message = format!("group `{group}` of stream `{stream}` was deleted and created again");
                Error::Refused { code, message }
            })
        }
    })
}
