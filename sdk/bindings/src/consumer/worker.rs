//! One thread's or coroutine's way to take records and to settle them.
//!
//! A record leaves its shard's reader only in the call that gives it to the host. So the reader checks the grant before each
//! record, keeps each key in order, and makes a revoke wait only for the records in hand, as it does for a Rust handler.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use rsc::Message;
use rsc::consumer::offers::Taken;
use tokio_util::sync::CancellationToken;

use super::queue::Queue;
use crate::call::Call;
use crate::error::{Error, Kind, Result};
use crate::events::Event;
use crate::limits::TURN;
use crate::process::{Local, Process};
use crate::sync::lock;

const NOT_ACKNOWLEDGED: &str = "it was not acknowledged";

/// What a worker has in hand.
struct InHand {
    taken: Taken,
    /// How many checks have found it there.
    checks: u32,
    /// The record, if [`Worker::poll_next`] took it by itself, as it does for every delivery.
    single: Option<Message>,
}

impl InHand {
    fn fail(self) {
        let _ = self.taken.settle(Err(NOT_ACKNOWLEDGED), Duration::ZERO, &mut Vec::new());
    }

    fn give_back(self) {
        let Some(message) = &self.single else { return self.fail() };
        // Unlike a failure, a delay counts toward no attempt limit.
        message.retry_after(Duration::ZERO);
        let _ = self.taken.settle(Ok(()), Duration::ZERO, &mut Vec::new());
    }
}

type Hand = Mutex<Option<InHand>>;

/// What the workers of one consumer share.
#[derive(Default)]
pub(super) struct Workers {
    pub(super) queue: Queue,
    hands: Mutex<BTreeMap<u64, Arc<Hand>>>,
    made: AtomicU64,
}

impl Workers {
    fn each(&self, mut visit: impl FnMut(u64, &mut Option<InHand>)) {
        lock(&self.hands).iter().for_each(|(id, hand)| visit(*id, &mut lock(hand)));
    }

    /// Counts a check, and returns the most that any records in hand have seen, under a grant that still holds.
    pub(super) fn check_hands(&self) -> u32 {
        let mut oldest = 0;
        self.each(|_, hand| {
            if let Some(InHand { checks, .. }) = hand.as_mut().filter(|it| !it.taken.is_lost()) {
                *checks += 1;
                oldest = oldest.max(*checks);
            }
        });
        oldest
    }

    pub(super) fn lose_grants_in_hand(&self) {
        self.each(|_, hand| hand.iter().for_each(|it| it.taken.lose()));
    }

    pub(super) fn lost(&self) -> Vec<u64> {
        let mut lost = Vec::new();
        self.each(|id, hand| lost.extend(hand.as_ref().filter(|it| it.taken.is_lost()).map(|_| id)));
        lost
    }

    pub(super) fn give_back(&self) {
        self.each(|_, hand| hand.take().into_iter().for_each(InHand::give_back));
    }
}

/// What a worker is to do next.
#[derive(Debug)]
pub enum Next {
    /// Handle [`Worker::records`], and settle them.
    Records,
    /// Act on this. Only a worker that [takes events](crate::Consumer::worker) gets one.
    Event(Event),
    /// Stop, as the consumer has ended.
    Ended,
}

/// Has one record or one batch in hand at a time. A handler's loop is:
///
/// ```text
/// while poll_next() is Records:
///     do outcome = handle(records()) while advance(outcome)
/// ```
///
/// Where the application acknowledges by hand, each delivery is a worker of its own. Dropping a worker fails what it has.
pub struct Worker {
    state: Local<State>,
    id: u64,
    records: Vec<Message>,
}

struct State {
    id: u64,
    workers: Arc<Workers>,
    hand: Arc<Hand>,
    stop: CancellationToken,
    takes_batches: bool,
    takes_events: bool,
    /// It may be among the idle workers, or have been woken for an offer.
    is_waiting: bool,
}

impl Drop for State {
    fn drop(&mut self) {
        lock(&self.workers.hands).remove(&self.id);
        lock(&self.hand).take().into_iter().for_each(InHand::fail);
        self.stop_waiting();
    }
}

impl State {
    fn stop_waiting(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.workers.queue.leave(self.id);
        }
    }
}

impl Worker {
    pub(super) fn new(
        process: &'static Process,
        workers: Arc<Workers>,
        stop: CancellationToken,
        takes_batches: bool,
        takes_events: bool,
    ) -> Self {
        let (id, hand) = (workers.made.fetch_add(1, Ordering::Relaxed), Arc::<Hand>::default());
        lock(&workers.hands).insert(id, hand.clone());
        let state = State { id, workers, hand, stop, takes_batches, takes_events, is_waiting: false };
        Self { state: Local::new(process, state), id, records: Vec::new() }
    }

    /// Its number among the consumer's workers.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Takes records, or else `waker` is woken when there may be some. Call it only when a handler can start at once.
    /// After a stop it takes none.
    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Result<Next>> {
        let state = self.state.get_mut()?;
        if lock(&state.hand).is_some() {
            return Poll::Ready(Err(Error::new(
                Kind::Internal,
                "a worker asked for records before it had settled its last",
            )));
        }
        loop {
            if state.takes_events
                && let Poll::Ready(event) = state.workers.queue.poll_event(waker)
            {
                state.stop_waiting();
                return Poll::Ready(Ok(event.map_or(Next::Ended, Next::Event)));
            }
            state.is_waiting = true;
            let offer = ready!(state.workers.queue.poll_offer(state.id, waker));
            state.is_waiting = false;
            // The shard's reader hears of a stop only later.
            if offer.is_some() && state.stop.is_cancelled() {
                continue;
            }
            match offer.map(|offer| offer.accept(state.takes_batches, &mut self.records)) {
                Some(Some(taken)) => {
                    let single = if let [only] = &self.records[..] { Some(only.clone()) } else { None };
                    *lock(&state.hand) = Some(InHand { taken, checks: 0, single });
                    return Poll::Ready(Ok(Next::Records));
                }
                None if !state.takes_events => return Poll::Ready(Ok(Next::Ended)),
                _ => {}
            }
        }
    }

    /// Whether it has records of a grant that has ended.
    pub fn is_lost(&self) -> bool {
        self.state.get().is_ok_and(|state| lock(&state.hand).as_ref().is_some_and(|it| it.taken.is_lost()))
    }

    /// The records in hand: one, unless the consumer takes batches. The host may move them out.
    pub fn records(&mut self) -> &mut Vec<Message> {
        &mut self.records
    }

    /// Acknowledges the records in hand or fails them, and returns whether it has taken their shard's next ones.
    ///
    /// It is false at least every [`TURN`], and a coroutine then yields to its event loop before it polls again.
    pub fn advance(&mut self, outcome: Result<(), &str>) -> Result<bool> {
        self.settle_within(outcome, TURN)
    }

    /// The same without taking any. With nothing in hand it does nothing.
    pub fn settle(&mut self, outcome: Result<(), &str>) -> Result<()> {
        self.settle_within(outcome, Duration::ZERO).map(drop)
    }

    fn settle_within(&mut self, outcome: Result<(), &str>, turn: Duration) -> Result<bool> {
        let mut hand = lock(&self.state.get()?.hand);
        let next = hand.take().and_then(|it| it.taken.settle(outcome, turn, &mut self.records));
        *hand = next.map(|taken| InHand { taken, checks: 0, single: None });
        Ok(hand.is_some())
    }

    /// Acknowledges the records in hand at once. The call waits until Redis has that, as [`rsc::Delivery::commit`] does.
    pub fn commit(&mut self) -> Result<Call<()>> {
        let InHand { taken, .. } = lock(&self.state.get()?.hand)
            .take()
            .ok_or_else(|| Error::new(Kind::Closed, "the delivery is already settled"))?;
        let committed = taken.commit();
        Ok(Call::inline(self.state.process(), async { Ok(committed.await?) }))
    }
}
