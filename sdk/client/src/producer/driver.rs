//! The one task behind a producer's handles. It feeds the logic and carries out what that decides.
//!
//! It ends only when no record can arrive any more and each has its outcome.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rsc_logic::producer::{
    self as logic, Action, Call, Cause, CheckCall, Fault, LostWrites, Receipt, Room, SendError,
};
use rsc_protocol::Record;
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, CheckWrite, Checked};
use rsc_shard::Shards;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::bounds::{INBOX_CHUNK, STALL_WARNING, VOID_GRACE};
use super::metrics::{Metrics, Tally};
use super::pending::Reply;
use super::{Shared, routing};
use crate::Error;
use crate::transport::Transport;

pub(super) type LossHandler = Arc<dyn Fn(LostWrites) + Send + Sync>;

pub(super) enum Message {
    Record { sent_at: Duration, record: Record, room: Room, reply: Reply },
    Flush(oneshot::Sender<()>),
    Close,
}

struct Ticket {
    number: u64,
    room: Room,
    /// None if nobody waits. The channel is then freed while it is still in the cache.
    reply: Option<Reply>,
}

struct Flush {
    /// It waits for the records numbered up to this.
    last: u64,
    left: usize,
    done: oneshot::Sender<()>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    logic: logic::Producer<Ticket>,
    inbox: mpsc::UnboundedReceiver<Message>,
    on_data_loss: Option<LossHandler>,
    records: u64,
    /// Records whose outcome has not been handed over.
    open: usize,
    flushes: Vec<Flush>,
    tally: Tally,
    warned_at: Duration,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        routing: &Routing,
        inbox: mpsc::UnboundedReceiver<Message>,
        on_data_loss: Option<LossHandler>,
    ) -> Self {
        // Two producers with one seed would take each other's batches for repeats, so it comes from the OS.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let logic = logic::Producer::new(shared.config, routing, high ^ low);
        Self {
            shared,
            logic,
            inbox,
            on_data_loss,
            records: 0,
            open: 0,
            flushes: Vec::new(),
            tally: Tally::default(),
            warned_at: Duration::ZERO,
        }
    }

    pub(super) async fn run(mut self, transport: Arc<Transport>, shards: Shards, start: Routing) {
        let urgent = Arc::new(routing::Urgency::default());
        let (tell, mut news) = mpsc::channel(1);
        let _watch =
            AbortOnDropHandle::new(tokio::spawn(routing::watch(transport, start, urgent.clone(), tell)));
        let shared = self.shared.clone();
        let started = shared.started;
        let (mut calls, mut checks) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut messages, mut freed) = (Vec::new(), Vec::new());
        let mut timer = std::pin::pin!(sleep_until(started));
        let (mut accepting, mut give_up_at) = (true, None);
        loop {
            let now = started.elapsed();
            while let Some(action) = self.logic.poll(now) {
                match action {
                    Action::Append(call, request) => {
                        calls.push(append(&shards, &shared.metrics, call, request))
                    }
                    Action::Check(call, request) => checks.push(check(&shards, call, request)),
                    Action::Done(ticket, outcome) => freed.push(self.finish(ticket, outcome)),
                    Action::FetchRouting => urgent.wanted.notify_one(),
                    Action::LostWrites(loss) => self.report(loss),
                }
            }
            self.tally.publish(&shared.metrics, self.open);
            if !freed.is_empty() {
                self.shared.space.buffer().release(freed.drain(..));
            }
            for flush in self.flushes.extract_if(.., |flush| flush.left == 0) {
                let _ = flush.done.send(());
            }
            if !accepting && self.open == 0 {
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
            tokio::select! {
                Some((call, answer)) = calls.next() => {
                    if answer == Ok(Appended::NoGuard) {
                        urgent.note_missing(call.shard());
                    }
                    self.logic.on_answer(started.elapsed(), call, answer);
                    self.warn_if_stalled(started.elapsed(), call);
                    // What has arrived meanwhile belongs in the lane's next batch.
                    for _ in 0..INBOX_CHUNK {
                        let Ok(message) = self.inbox.try_recv() else { break };
                        self.accept(message);
                    }
                }
                Some((call, answer)) = checks.next() => self.logic.on_checked(started.elapsed(), call, answer),
                count = self.inbox.recv_many(&mut messages, INBOX_CHUNK), if accepting => {
                    accepting = count > 0;
                    messages.drain(..).for_each(|message| self.accept(message));
                }
                Some(routing) = news.recv() => match routing {
                    Ok(routing) => {
                        self.shared.space.buffer().set_shards(routing.shard_count);
                        self.logic.on_routing(&routing);
                    }
                    Err(Error::UnknownStream(_)) => self.logic.on_stream_missing(),
                    Err(error) => self.logic.on_routing_error(error.to_string().into()),
                },
                () = &mut timer, if wake_at.is_some() => {}
            }
        }
    }

    fn accept(&mut self, message: Message) {
        match message {
            Message::Record { sent_at, record, room, reply } => {
                self.records += 1;
                self.open += 1;
                let reply = Some(reply).filter(|reply| !reply.is_closed());
                self.logic.enqueue(sent_at, record, Ticket { number: self.records, room, reply });
            }
            Message::Flush(done) => {
                self.flushes.retain(|flush| !flush.done.is_closed());
                self.flushes.push(Flush { last: self.records, left: self.open, done });
            }
            Message::Close => self.inbox.close(),
        }
    }

    /// Hands an outcome over, and returns the buffer space that it frees.
    fn finish(&mut self, ticket: Ticket, outcome: Result<Receipt, SendError>) -> Room {
        self.open -= 1;
        for flush in self.flushes.iter_mut().filter(|flush| ticket.number <= flush.last) {
            flush.left -= 1;
        }
        match &outcome {
            Ok(_) => self.tally.stored += 1,
            Err(error) => self.shared.metrics.failed(error, 1),
        }
        let outcome = outcome.map_err(|error| self.shared.ledger.enter(error));
        if let Some(reply) = ticket.reply {
            let _ = reply.send(outcome);
        }
        ticket.room
    }

    fn warn_if_stalled(&mut self, now: Duration, call: Call) {
        if let Some((since, cause)) = self.logic.obstacle(call)
            && now >= since.max(self.warned_at) + STALL_WARNING
        {
            self.warned_at = now;
            let seconds = (now - since).as_secs();
            rsc_shard::warning!(stream = %self.shared.stream, %cause, seconds, "records wait to be stored");
        }
    }

    fn report(&self, loss: LostWrites) {
        rsc_shard::failure!("{loss}");
        self.shared.metrics.data_loss.increment(1);
        if let Some(handler) = &self.on_data_loss {
            // The panic is printed where it happens. It must not take the waiting records with it.
            let _ = catch_unwind(AssertUnwindSafe(|| handler(loss)));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.close();
        while let Ok(message) = self.inbox.try_recv() {
            self.accept(message);
        }
        if self.open > 0 {
            // The runtime is shutting down. The next flush reports this, or else the log.
            self.shared.ledger.abandon(self.open);
            self.shared.metrics.failed(&SendError::Unknown(Cause::Closed), self.open);
        }
        self.tally.publish(&self.shared.metrics, 0);
        self.shared.space.close();
        self.shared.ended.cancel();
    }
}

async fn append(
    shards: &Shards,
    metrics: &Metrics,
    call: Call,
    request: Append,
) -> (Call, Result<Appended, Fault>) {
    let sent = Instant::now();
    let answer = shards.append(&request).await;
    metrics.attempted(&request, answer.as_ref().ok(), sent.elapsed());
    (call, answer.map_err(fault))
}

async fn check(shards: &Shards, call: CheckCall, request: CheckWrite) -> (CheckCall, Result<Checked, Fault>) {
    (call, shards.check_write(&request).await.map_err(fault))
}

fn fault(error: rsc_shard::Error) -> Fault {
    Fault {
        may_have_run: error.may_have_run(),
        transient: error.is_retryable(),
        detail: error.to_string().into(),
    }
}
