//! Where a consumer's shards and events wait for the host, and its workers wait for them.
//!
//! What is queued is the shards that have records, never the records. Each offer wakes one idle worker, and a worker becomes idle
//! only while there is no offer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::task::{Poll, Waker};

use rsc::consumer::offers::Offer;
use tokio::sync::oneshot;

use crate::events::{Event, GrantChange};
use crate::limits::QUEUED_LOSSES;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    offers: VecDeque<Offer>,
    /// Checks in a row that found offers waiting, with none taken in between.
    unserved_checks: u32,
    /// By worker. The lowest is woken first, so light work stays on few threads.
    idle: BTreeMap<u64, Waker>,
    events: VecDeque<Event>,
    event_waker: Option<Waker>,
    /// Told when a worker asks for records.
    demand: Option<oneshot::Sender<()>>,
    has_ended: bool,
}

impl Queue {
    /// Changes the state, and wakes those that `change` returns once the lock is free.
    fn update<W: IntoIterator<Item = Waker>>(&self, change: impl FnOnce(&mut State) -> W) {
        let wakers = change(&mut lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn offer(&self, offer: Offer) {
        self.update(|state| {
            state.offers.push_back(offer);
            state.idle.pop_first().map(|(_, waker)| waker)
        });
    }

    /// `None` once the consumer has ended.
    pub(super) fn poll_offer(&self, worker: u64, waker: &Waker) -> Poll<Option<Offer>> {
        self.poll_offers(worker, waker, VecDeque::pop_front)
    }

    /// The same without taking the offer. It is woken only if no worker is idle.
    pub(super) fn poll_unserved(&self, waker: &Waker) -> Poll<Option<()>> {
        self.poll_offers(u64::MAX, waker, |offers| offers.front().map(|_| ()))
    }

    fn poll_offers<T>(
        &self,
        worker: u64,
        waker: &Waker,
        look: impl FnOnce(&mut VecDeque<Offer>) -> Option<T>,
    ) -> Poll<Option<T>> {
        let mut state = lock(&self.0);
        if state.events.is_empty()
            && let Some(demand) = state.demand.take()
        {
            let _ = demand.send(());
        }
        state.unserved_checks = 0;
        let offer = look(&mut state.offers);
        if offer.is_none() && !state.has_ended {
            state.idle.insert(worker, waker.clone());
            return Poll::Pending;
        }
        state.idle.remove(&worker);
        Poll::Ready(offer)
    }

    /// A worker asks no more. If it was woken for an offer, another is.
    pub(super) fn leave(&self, worker: u64) {
        self.update(|state| {
            let was_woken = state.idle.remove(&worker).is_none() && !state.offers.is_empty();
            if was_woken { state.idle.pop_first().map(|(_, waker)| waker) } else { None }
        });
    }

    /// Counts a check, and returns for how many the offers have waited.
    pub(super) fn check_offers(&self) -> u32 {
        let mut state = lock(&self.0);
        state.unserved_checks = if state.offers.is_empty() { 0 } else { state.unserved_checks + 1 };
        state.unserved_checks
    }

    /// Forgets the offers and wakes the idle workers. The receiver completes once one asks, and the host has taken every event.
    pub(super) fn await_demand(&self) -> oneshot::Receiver<()> {
        let (demand, asked) = oneshot::channel();
        self.update(|state| {
            state.offers.clear();
            state.demand = Some(demand);
            std::mem::take(&mut state.idle).into_values()
        });
        asked
    }

    /// A grant has two events at most, and each session waits for those of the one before, so only losses need a bound.
    pub(super) fn announce(&self, event: Event) {
        self.update(|state| {
            if !matches!(event, Event::DataLoss(_)) || state.events.len() < QUEUED_LOSSES {
                state.events.push_back(event);
            }
            state.event_waker.take()
        });
    }

    /// `None` once the consumer has ended and every event is taken.
    pub(super) fn poll_event(&self, waker: &Waker) -> Poll<Option<Event>> {
        let mut state = lock(&self.0);
        match state.events.pop_front() {
            // The handover did not wait for the host, so another member may have the shard.
            Some(Event::Grant(GrantChange::Revoked, lease, answer)) if !answer.is_awaited() => {
                Poll::Ready(Some(Event::Grant(GrantChange::Lost, lease, answer)))
            }
            None if !state.has_ended => {
                state.event_waker = Some(waker.clone());
                Poll::Pending
            }
            event => Poll::Ready(event),
        }
    }

    pub(super) fn end(&self) {
        self.update(|state| {
            state.has_ended = true;
            state.offers.clear();
            std::mem::take(&mut state.idle).into_values().chain(state.event_waker.take())
        });
    }
}
