//! The one task behind a producer's handles. It feeds the logic and carries out what that decides.
//!
//! It ends only when no record can arrive any more and each has its outcome.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rsc_logic::Throttle;
use rsc_logic::producer::{
    self as logic, Action, AppendId, CallError, Cause, CheckId, Config, LostWrites, Permit, Receipt,
    SendError,
};
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, CheckWrite, Checked};
use rsc_protocol::{EncodedRecord, Routable, StreamName};
use rsc_shard::Shards;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::{Arrivals, Enqueued, Inbox};
use super::metrics::{BatchedMetrics, Metrics};
use super::pending::{FailureTracker, Reply};
use crate::error::{Error, Result, call_error};
use crate::limits::{IDLE_INBOX_RECORDS, SHARED_OUTCOMES, STALL_WARNING, VOID_GRACE};
use crate::traces::Tracer;
use crate::transport::coordinators::Coordinators;
use crate::transport::routing::{RefreshRequests, watch_routing};

pub(super) type LossHandler = Arc<dyn Fn(LostWrites) + Send + Sync>;

/// What the handles share with the driver.
pub(super) struct Shared {
    pub(super) stream: StreamName,
    pub(super) config: Config,
    /// Time 0 of `rsc_logic`'s clock.
    pub(super) started: Instant,
    pub(super) inbox: Inbox,
    pub(super) failures: Arc<FailureTracker>,
    pub(super) metrics: Metrics,
    pub(super) ended: CancellationToken,
    pub(super) tracer: Option<Tracer>,
}

type Ticketed = Vec<(u32, Result<Receipt, SendError>)>;
pub(super) type OutcomeHandler = Box<dyn Fn(Ticketed) + Send + Sync>;

/// What the driver keeps of a record until its outcome.
struct RecordContext {
    number: u64,
    permit: Permit,
    reply: Reply,
    ticket: u32,
}

struct Flush {
    /// It waits for the records numbered up to this.
    last: u64,
    left: usize,
    done: oneshot::Sender<()>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    logic: logic::Producer<RecordContext, EncodedRecord>,
    /// Empty between uses. The inbox and the driver exchange theirs, so that neither allocates.
    arrivals: Arrivals,
    accepting: bool,
    on_data_loss: Option<LossHandler>,
    /// With the outcomes that it has yet to get.
    on_outcomes: Option<(OutcomeHandler, Ticketed)>,
    records: u64,
    /// Records without an outcome.
    pending: usize,
    flushes: Vec<Flush>,
    batched_metrics: BatchedMetrics,
    stall_warnings: Throttle,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        routing: &Routing,
        on_data_loss: Option<LossHandler>,
        on_outcomes: Option<OutcomeHandler>,
    ) -> Self {
        // Two producers with one seed would take each other's batches for repeats, so it comes from the OS.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let logic = logic::Producer::new(shared.config, routing, high ^ low);
        Self {
            shared,
            logic,
            arrivals: Arrivals::default(),
            accepting: true,
            on_data_loss,
            on_outcomes: on_outcomes.map(|handler| (handler, Vec::new())),
            records: 0,
            pending: 0,
            flushes: Vec::new(),
            batched_metrics: BatchedMetrics::default(),
            stall_warnings: Throttle::new(1, STALL_WARNING),
        }
    }

    pub(super) async fn run(mut self, coordinators: Arc<Coordinators>, shards: Shards, start: Routing) {
        let refresh = Arc::new(RefreshRequests::default());
        let (sender, mut updates) = mpsc::channel(1);
        let _watch =
            AbortOnDropHandle::new(tokio::spawn(watch_routing(coordinators, start, refresh.clone(), sender)));
        let shared = self.shared.clone();
        let started = shared.started;
        let (mut calls, mut checks) = (FuturesUnordered::new(), FuturesUnordered::new());
        let mut freed = Vec::new();
        let mut timer = std::pin::pin!(sleep_until(started));
        let mut give_up_at = None;
        loop {
            // Records that arrived while a batch was on its way belong in the shard's next one.
            self.accept_arrivals();
            let now = started.elapsed();
            while let Some(action) = self.logic.poll(now) {
                match action {
                    Action::Append(call, request) => {
                        calls.push(append(&shards, &shared.metrics, call, request))
                    }
                    Action::Check(call, request) => checks.push(check(&shards, call, request)),
                    Action::Done(context, outcome) => freed.push(self.finish(context, outcome)),
                    Action::FetchRouting => refresh.wanted.notify_one(),
                    Action::LostWrites(loss) => self.report(loss),
                }
            }
            self.batched_metrics.publish(&shared.metrics, self.pending);
            if !freed.is_empty() {
                if let Some((handler, outcomes)) = &mut self.on_outcomes {
                    handler(std::mem::take(outcomes));
                }
                shared.inbox.release(freed.drain(..));
                if self.pending == 0 {
                    self.arrivals.records.shrink_to(IDLE_INBOX_RECORDS);
                    shared.inbox.shrink(IDLE_INBOX_RECORDS);
                }
            }
            for flush in self.flushes.extract_if(.., |flush| flush.left == 0) {
                let _ = flush.done.send(());
            }
            if !self.accepting && self.pending == 0 {
                let Some(deadline) = give_up_at else {
                    give_up_at = Some(now + VOID_GRACE);
                    self.logic.check_before_closing(now);
                    continue;
                };
                if self.logic.is_settled() && !self.logic.is_checking() || now >= deadline {
                    return;
                }
            }

            let wake_at: Option<Instant> =
                self.logic.next_timer().into_iter().chain(give_up_at).min().map(|at| started + at);
            if let Some(at) = wake_at.filter(|&at| at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            let wants_records = !self.logic.is_busy();
            tokio::select! {
                Some((call, answer)) = calls.next() => {
                    if answer == Ok(Appended::NoGuard) {
                        refresh.note_missing(call.shard());
                    }
                    self.logic.on_answer(started.elapsed(), call, answer);
                    self.warn_if_stalled(started.elapsed(), call);
                }
                Some((call, answer)) = checks.next() => self.logic.on_checked(started.elapsed(), call, answer),
                () = poll_fn(|context| shared.inbox.poll_arrived(context, wants_records)) => {}
                Some(routing) = updates.recv() => match routing {
                    Ok(routing) => {
                        shared.inbox.set_shards(routing.shard_count);
                        self.logic.on_routing(&routing);
                    }
                    Err(Error::UnknownStream(_)) => self.logic.on_stream_missing(),
                    Err(error) => self.logic.on_routing_error(error.to_string().into()),
                },
                () = &mut timer, if wake_at.is_some() => {}
            }
        }
    }

    fn accept_arrivals(&mut self) {
        self.shared.inbox.take(&mut self.arrivals);
        let Arrivals { records, outcomes, flushes, is_last } = &mut self.arrivals;
        self.accepting &= !std::mem::take(is_last);
        for (before, done) in flushes.drain(..) {
            self.flushes.retain(|flush| !flush.done.is_closed());
            self.flushes.push(Flush {
                last: self.records + before as u64,
                left: self.pending + before,
                done,
            });
        }
        self.pending += records.len();
        let mut records = records.drain(..);
        for outcomes in outcomes.drain(..) {
            let awaited = Some(outcomes).filter(|outcomes| Arc::strong_count(outcomes) > 1);
            for (index, Enqueued { sent_at, record, permit, ticket }) in
                (0..SHARED_OUTCOMES).zip(&mut records)
            {
                self.records += 1;
                let (route, reply) = (permit.route(), Reply::new(awaited.clone(), index));
                let context = RecordContext { number: self.records, permit, reply, ticket };
                self.logic.enqueue_routed(sent_at, record, context, route);
            }
        }
    }

    /// Delivers a record's outcome, and returns the buffer space that it frees.
    fn finish(&mut self, context: RecordContext, outcome: Result<Receipt, SendError>) -> Permit {
        self.pending -= 1;
        for flush in self.flushes.iter_mut().filter(|flush| context.number <= flush.last) {
            flush.left -= 1;
        }
        match &outcome {
            Ok(_) => self.batched_metrics.stored += 1,
            Err(error) => self.shared.metrics.failed(error, 1),
        }
        match &mut self.on_outcomes {
            Some((_, outcomes)) => outcomes.push((context.ticket, outcome)),
            None => context.reply.send(outcome.map_err(|error| self.shared.failures.add(error))),
        }
        context.permit
    }

    fn warn_if_stalled(&mut self, now: Duration, call: AppendId) {
        if let Some((since, cause)) = self.logic.blocked_by(call)
            && now >= since + STALL_WARNING
            && self.stall_warnings.admit(std::time::Instant::now()).is_some()
        {
            let seconds = (now - since).as_secs();
            rsc_redis::warning!(stream = %self.shared.stream, %cause, seconds, "records wait to be stored");
        }
    }

    fn report(&self, loss: LostWrites) {
        rsc_redis::failure!("{loss}");
        self.shared.metrics.data_loss.increment(1);
        if let Some(handler) = &self.on_data_loss {
            // The panic hook has printed it. A panic must not end the driver, which holds the waiting
            // records.
            let _ = catch_unwind(AssertUnwindSafe(|| handler(loss)));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.inbox.close();
        self.accept_arrivals();
        if self.pending > 0 {
            // The runtime is shutting down. The next flush reports this, or else the log.
            self.shared.failures.abandon(self.pending);
            self.shared.metrics.failed(&SendError::Unknown(Cause::Closed), self.pending);
            self.on_outcomes.iter().for_each(|(handler, _)| handler(Vec::new()));
        }
        self.batched_metrics.publish(&self.shared.metrics, 0);
        self.shared.inbox.shrink(0);
        self.shared.ended.cancel();
    }
}

async fn append(
    shards: &Shards,
    metrics: &Metrics,
    call: AppendId,
    request: Append<EncodedRecord>,
) -> (AppendId, Result<Appended, CallError>) {
    let (sent, bytes) = (Instant::now(), request.records.iter().map(Routable::size).sum());
    let answer = shards.append_encoded(&request).await.map_err(|error| call_error(&error));
    metrics.attempted(
        bytes,
        answer.as_ref().ok().map(|it| matches!(it, Appended::Stored { .. })),
        sent.elapsed(),
    );
    (call, answer)
}

async fn check(shards: &Shards, call: CheckId, request: CheckWrite) -> (CheckId, Result<Checked, CallError>) {
    (call, shards.check_write(&request).await.map_err(|error| call_error(&error)))
}
