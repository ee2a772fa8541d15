//! The host's handle to a running consumer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared as SharedFuture};
use tokio_util::sync::DropGuard;

use super::session::{Session, Shared};
use super::worker::Worker;
use crate::call::Call;
use crate::connection::Connection;
use crate::error::{Error, Kind, Result};
use crate::events::Event;
use crate::options::ConsumerOptions;
use crate::process::{Local, Process};

/// A member of a group. The host gives it [workers](Self::worker), and takes its events. Dropping it stops it.
pub struct Consumer(Local<Running>);

struct Running {
    shared: Arc<Shared>,
    result: SharedFuture<BoxFuture<'static, Result<()>>>,
    _on_drop: DropGuard,
}

impl Consumer {
    pub(crate) async fn start(connection: Connection, options: ConsumerOptions) -> Result<Self> {
        options.check()?;
        let (process, tasks) = (connection.process, connection.scope.consumers.clone());
        let stop = tasks.stop.child_token();
        let _on_drop = stop.clone().drop_guard();
        let shared = Arc::new(Shared {
            connection,
            options,
            workers: Arc::default(),
            stop,
            abandoned: Default::default(),
            is_overdue: false.into(),
        });
        let (session, workers) = (Session::join(shared.clone()).await?, shared.workers.clone());
        let run = async move {
            let result = tokio::spawn(session.run()).await;
            workers.queue.end();
            result
        };
        let task = process.scope.consumers.running.spawn(tasks.running.track_future(run));
        let result =
            task.map(|ended| ended.flatten().unwrap_or_else(|it| Err(Error::new(Kind::Internal, it))));
        Ok(Self(Local::new(process, Running { shared, result: result.boxed().shared(), _on_drop })))
    }

    /// The process that it belongs to.
    pub fn process(&self) -> &'static Process {
        self.0.process()
    }

    /// A new worker. Exactly one party takes the events: one such worker, or the caller of [`Self::poll_event`].
    pub fn worker(&self, takes_events: bool) -> Result<Worker> {
        let shared = &self.0.get()?.shared;
        Ok(Worker::new(
            self.process(),
            shared.workers.clone(),
            shared.stop.clone(),
            shared.options.batches,
            takes_events,
        ))
    }

    /// For a host that starts workers as they are needed. It is ready with true once records wait for one, and with false once
    /// the consumer has ended. Only one thread may poll, and it must then start a worker.
    pub fn poll_unserved(&self, waker: &Waker) -> Poll<Result<bool>> {
        self.0.get()?.shared.workers.queue.poll_unserved(waker).map(|offer| Ok(offer.is_some()))
    }

    /// The next event, or `None` once the consumer has ended and every event is taken.
    pub fn poll_event(&self, waker: &Waker) -> Poll<Result<Option<Event>>> {
        self.0.get()?.shared.workers.queue.poll_event(waker).map(Ok)
    }

    /// The [ids](Worker::id) of the workers whose records are of a grant that has ended. Their outcomes no longer count.
    pub fn lost_workers(&self) -> Result<Vec<u64>> {
        Ok(self.0.get()?.shared.workers.lost())
    }

    /// Whether it has left its group at the processing timeout, and has not joined again.
    pub fn is_overdue(&self) -> bool {
        self.0.get().is_ok_and(|it| it.shared.is_overdue.load(Ordering::Relaxed))
    }

    /// Returns whatever any worker has in hand, so that a stop does not wait for deliveries that nobody will acknowledge. For a
    /// delivery, that counts toward no attempt limit.
    pub fn give_back(&self) {
        self.0.get().into_iter().for_each(|it| it.shared.workers.give_back());
    }

    /// Stops for a host that will serve it no more. Grants with records in hand are lost, and no event waits for its answer.
    pub fn abandon(&self) {
        self.stop();
        self.0.get().into_iter().for_each(|it| it.shared.abandoned.cancel());
    }

    /// Begins to finish the records in hand, commit and leave. Workers and events must be served until it has ended. In a forked
    /// child it does nothing.
    pub fn stop(&self) {
        self.0.get().into_iter().for_each(|it| it.shared.stop.cancel());
    }

    /// Waits until it has ended, and fails with the error that ended it.
    pub fn ended(&self) -> Call<()> {
        let result = self.0.get().map(|it| it.result.clone());
        Call::inline(self.process(), async { result?.await })
    }
}
