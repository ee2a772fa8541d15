//! The task that performs a named producer's I/O, and the state that it shares with the handle.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rsc_logic::Throttle;
use rsc_logic::producer::Cause;
use rsc_logic::source::{NamedError, NamedSource, Request};
use rsc_protocol::http::Routing;
use rsc_protocol::shard::RelayOutcome;
use rsc_protocol::{ProducerName, Routable, StreamName};
use rsc_shard::Shards;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::metrics::{BatchedMetrics, Metrics};
use crate::error::{Error, Result, call_error};
use crate::limits::STALL_WARNING;
use crate::transport::connections::Connections;
use crate::transport::coordinators::Coordinators;
use crate::transport::routing::{RefreshRequests, watch_routing};

pub(super) struct Shared {
    pub(super) stream: StreamName,
    pub(super) name: ProducerName,
    state: Mutex<State>,
    metrics: Metrics,
    /// Time 0 of `rsc_logic`'s clock.
    started: Instant,
    wake_driver: Notify,
    /// Notified whenever the driver has changed the state.
    answered: Notify,
    is_error_seen: AtomicBool,
}

struct State {
    source: NamedSource,
    /// When the driver's timer will wake it.
    driver_wakes_at: Duration,
}

impl Shared {
    /// Starts the driver.
    pub(super) fn start(
        name: ProducerName,
        source: NamedSource,
        connections: &Connections,
        routing: Routing,
    ) -> Result<Arc<Self>> {
        let shared = Arc::new(Self {
            state: Mutex::new(State { source, driver_wakes_at: Duration::ZERO }),
            metrics: Metrics::register(&routing.stream_prefix),
            started: Instant::now(),
            wake_driver: Notify::new(),
            answered: Notify::new(),
            is_error_seen: AtomicBool::new(false),
            stream: routing.stream_prefix.clone(),
            name,
        });
        tokio::spawn(Driver(shared.clone()).run(
            connections.coordinators.clone(),
            connections.shards()?.clone(),
            routing,
        ));
        Ok(shared)
    }

    /// Changes the state, and wakes the driver if there is new work for it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut NamedSource) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state.source);
        let wake_at =
            if state.source.error().is_some() { Some(Duration::ZERO) } else { state.source.wake_at() };
        if wake_at.is_some_and(|at| at < state.driver_wakes_at) {
            state.driver_wakes_at = Duration::ZERO;
            self.wake_driver.notify_one();
        }
        result
    }

    /// Waits until `attempt` succeeds, or the run has failed.
    pub(super) async fn until(
        &self,
        mut attempt: impl FnMut(&mut NamedSource) -> Option<()>,
    ) -> Result<(), NamedError> {
        loop {
            let answered = self.answered.notified();
            match self.update(|source| (attempt(source), source.error().cloned())) {
                (_, Some(error)) => {
                    self.is_error_seen.store(true, Ordering::Relaxed);
                    return Err(error);
                }
                (Some(()), None) => return Ok(()),
                (None, None) => answered.await,
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(error) =
            self.lock().source.error().filter(|_| !self.is_error_seen.load(Ordering::Relaxed))
        {
            rsc_redis::failure!(stream = %self.stream, name = %self.name, "{error}");
        }
    }
}

/// Dropping this ends the run, so that nobody waits for it after its runtime has shut down.
struct Driver(Arc<Shared>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.update(|source| {
            if !source.is_closed() {
                source.fail(NamedError::Send(Cause::Closed));
            }
        });
        self.0.answered.notify_waiters();
    }
}

impl Driver {
    async fn run(self, coordinators: Arc<Coordinators>, shards: Shards, start: Routing) {
        let (shared, refresh) = (&*self.0, Arc::new(RefreshRequests::default()));
        let (sender, mut routings) = mpsc::channel(1);
        let _watch =
            AbortOnDropHandle::new(tokio::spawn(watch_routing(coordinators, start, refresh.clone(), sender)));
        let (mut calls, mut published) = (FuturesUnordered::new(), BatchedMetrics::default());
        let stall_warnings = Throttle::new(1, STALL_WARNING);
        loop {
            let now = shared.started.elapsed();
            let (wake_at, blocker) = {
                let State { source, driver_wakes_at } = &mut *shared.lock();
                calls.extend(
                    std::iter::from_fn(|| source.poll(now))
                        .map(|request| self.call(&shards, &refresh, request)),
                );
                if source.error().is_some() || source.is_closed() {
                    break;
                } else if source.take_wants_routing() {
                    refresh.wanted.notify_one();
                }
                published.publish(&shared.metrics, source.buffered());
                *driver_wakes_at = source.wake_at().unwrap_or(now + STALL_WARNING);
                (*driver_wakes_at, source.blocker())
            };
            if let Some((since, cause)) = blocker.filter(|(since, _)| now >= *since + STALL_WARNING)
                && stall_warnings.admit(std::time::Instant::now()).is_some()
            {
                let seconds = (now - since).as_secs();
                rsc_redis::warning!(stream = %shared.stream, %cause, seconds, "records wait to be stored");
            }
            tokio::select! {
                Some(()) = calls.next() => shared.answered.notify_waiters(),
                Some(routing) = routings.recv() => shared.update(|source| match routing {
                    Ok(routing) => source.on_routing(Arc::new(routing)),
                    Err(Error::UnknownStream(_)) => source.on_stream_missing(),
                    Err(error) => source.on_routing_error(shared.started.elapsed(), error.to_string().into()),
                }),
                () = shared.wake_driver.notified() => {}
                () = sleep_until(shared.started + wake_at) => {}
            }
        }
        published.publish(&shared.metrics, 0);
    }

    async fn call(&self, shards: &Shards, refresh: &RefreshRequests, request: Request) {
        let Shared { metrics, started, .. } = &*self.0;
        match request {
            Request::Relay(call, relay) => {
                let (sent, bytes) = (Instant::now(), relay.records.iter().map(Routable::size).sum());
                let answer = shards.relay(&relay).await.map_err(|error| call_error(&error));
                let outcome = answer.as_ref().ok().map(|relayed| relayed.outcome);
                if outcome == Some(RelayOutcome::NoGuard) {
                    refresh.note_missing(call.shard());
                }
                let is_stored = outcome.map(|outcome| outcome == RelayOutcome::Stored);
                if !relay.records.is_empty() {
                    metrics.attempted(bytes, is_stored, sent.elapsed());
                    metrics.stored.increment(if is_stored == Some(true) {
                        relay.records.len() as u64
                    } else {
                        0
                    });
                }
                self.0.update(|source| source.on_relayed(started.elapsed(), call, answer));
            }
            Request::Update(update) => {
                let answer = shards.update_source(&update).await.map_err(|error| call_error(&error));
                self.0.update(|source| source.on_source_updated(started.elapsed(), answer));
            }
        }
    }
}
