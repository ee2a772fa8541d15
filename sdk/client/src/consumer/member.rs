//! One member's task: it carries heartbeats, and starts and stops a task for each grant.
//!
//! It runs none of the application's code, so no handler or callback can delay a heartbeat.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use rsc_logic::consumer::{Beat, GrantId, MemberConfig, MemberEvent, Membership, OPEN_HEARTBEATS, Outcome};
use rsc_protocol::http::{Capacity, ErrorCode, Heartbeat, HeartbeatReply};
use rsc_protocol::{MemberId, limits};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::bounds::HUNG_WARNING;
use super::run::Run;
use super::tenure::{Form, News, Signals, Tenure};
use crate::transport::Request;
use crate::{Error, Result};

pub(super) async fn member<F: Form>(run: Arc<Run>, config: MemberConfig, form: Arc<F>) -> Result<()> {
    let id = config.member.clone();
    // The seed makes request ids, so it must not depend on how the application seeds `fastrand`.
    let mut membership = Membership::new(config, uuid::Uuid::new_v4().as_u64_pair().1);
    let mut signals = HashMap::<GrantId, Signals>::new();
    let mut tasks = JoinSet::new();
    // Bounded by the grants: each sends one item as it ends, and one for each time it finishes its shard.
    let (reporter, mut news) = mpsc::unbounded_channel();
    let mut heartbeats = VecDeque::new();
    let (mut closing, mut last_error) = (false, None);
    let mut heard = Vec::new();
    loop {
        let now = run.now();
        for news in heard.drain(..) {
            match news {
                News::Finished(grant) => membership.finished(grant),
                News::Ended(grant) => {
                    signals.remove(&grant);
                    run.grants.fetch_sub(1, Ordering::Relaxed);
                    membership.ended(now, grant);
                }
            }
        }
        while let Some(event) = membership.poll_event(now) {
            match event {
                MemberEvent::Start(grant_id, grant) => {
                    let tenure = Tenure::new(run.clone(), id.clone(), grant_id, grant, reporter.clone());
                    signals.insert(grant_id, tenure.signals.clone());
                    run.grants.fetch_add(1, Ordering::Relaxed);
                    tasks.spawn(tenure.serve(form.clone()));
                }
                MemberEvent::Revoke(grant) => {
                    signals.get(&grant).into_iter().for_each(|to| to.revoked.cancel())
                }
                MemberEvent::Lost(grant) => signals.get(&grant).into_iter().for_each(|to| to.lost.cancel()),
                MemberEvent::Stopped(outcome) => return conclude(&run, id, outcome, last_error),
            }
        }
        if let Some(mut beat) = membership.poll_heartbeat(now) {
            add_progress(&run, &signals, &mut beat.body);
            heartbeats.truncate(OPEN_HEARTBEATS - 1);
            heartbeats.push_front(Box::pin(send(&run, beat)));
        }
        tokio::select! {
            (request_id, reply) = first_to_end(&mut heartbeats) => match reply {
                Ok(reply) => membership.on_reply(run.now(), reply),
                Err(error) => {
                    run.metrics.heartbeat_errors.increment(1);
                    if let Some(suppressed) = run.heartbeat_warnings.admit() {
                        rsc_shard::warning!(stream = %run.stream, group = %run.group, member = ?id, %error, suppressed, "a heartbeat failed");
                    }
                    membership.on_failure(run.now(), &request_id, error.code());
                    last_error = Some(error);
                }
            },
            _ = news.recv_many(&mut heard, usize::MAX) => {}
            Some(_) = tasks.join_next() => {}
            () = run.stop.cancelled(), if !closing => {
                closing = true;
                membership.close(run.now());
            }
            () = run.sleep_until(membership.wake_at()) => {}
        }
    }
}

/// Cancel-safe. It never ends while there is no future.
async fn first_to_end<F: Future + Unpin>(futures: &mut VecDeque<F>) -> F::Output {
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

fn add_progress(run: &Run, grants: &HashMap<GrantId, Signals>, body: &mut Heartbeat) {
    let (mut shards, mut in_hand) = (Vec::new(), 0);
    for shard in grants.values().filter_map(|signals| signals.shard.get()?.upgrade()) {
        shard.with_reader(|reader, now| {
            shards.push(reader.progress(now, shard.lease.shard));
            in_hand += reader.in_hand();
        });
    }
    if shards.is_empty() {
        return;
    }
    // A record that fails is logged as it does. One whose handler never returns would not be.
    let hung = shards.iter().filter_map(|told| Some((told.shard.shard_index, told.stuck.as_ref()?)));
    if let Some((shard, record)) = hung.filter(|(_, it)| it.error.is_none()).max_by_key(|(_, it)| it.for_ms)
        && Duration::from_millis(record.for_ms) >= HUNG_WARNING
        && run.hung_warnings.admit_every(HUNG_WARNING).is_some()
    {
        let (id, seconds) = (record.record_id, record.for_ms / 1000);
        rsc_shard::warning!(stream = %run.stream, group = %run.group, %shard, %id, seconds, "a record is still not acknowledged");
    }
    shards.sort_unstable_by_key(|progress| progress.shard);
    for surplus in shards.iter_mut().filter(|progress| progress.stuck.is_some()).skip(limits::STUCK_RECORDS) {
        surplus.stuck = None;
    }
    let workers = shards.len() * run.options.reader().parallelism;
    body.runtime_consumer_capacity = Some(Capacity {
        runtime_max_concurrency: workers as i32,
        available_concurrency: workers.saturating_sub(in_hand) as i32,
    });
    body.shard_progress = Some(shards);
}

async fn send(run: &Run, beat: Beat) -> (String, Result<HeartbeatReply>) {
    let Beat { body, timeout } = beat;
    let request = Request::group(&run.stream, &run.group, &["members", &body.member_id, "heartbeat"])
        .post(&body)
        .held(Duration::from_millis(body.hold_ms.unwrap_or(0)));
    (body.request_id, run.client.transport().attempt(&request, timeout).await)
}

fn conclude(run: &Run, member: MemberId, outcome: Outcome, last_error: Option<Error>) -> Result<()> {
    let (stream, group) = (&run.stream, &run.group);
    Err(match outcome {
        Outcome::Closed => return Ok(()),
        Outcome::Overdue(shards) => Error::ShutdownTimedOut { timeout: run.options.shutdown_timeout, shards },
        Outcome::Superseded => Error::Superseded(member),
        Outcome::Rejected(reason) => {
            Error::Refused { code: ErrorCode::InvalidRequest, message: reason.replace(char::is_control, " ") }
        }
        Outcome::Refused(code) => {
            last_error.filter(|error| error.code() == Some(code)).unwrap_or_else(|| {
                let message = format!("group `{group}` of stream `{stream}` was deleted and created again");
                Error::Refused { code, message }
            })
        }
    })
}
