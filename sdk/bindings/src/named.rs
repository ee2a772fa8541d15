//! A named producer that is closed, at the latest, with its client or its process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rsc::{NamedError, Record};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::Call;
use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::options::NamedProducerOptions;
use crate::process::{Local, Process};

/// See [`rsc::NamedProducer`].
pub struct NamedProducer(Local<Running>);

struct Running {
    run: Arc<Run>,
    /// Has it closed in the background.
    closing: CancellationToken,
    _on_drop: DropGuard,
}

struct Run {
    sdk: rsc::NamedProducer,
    /// Every call returns the run's first failure, which the client must not report again.
    has_reported: AtomicBool,
    is_abandoned: AtomicBool,
}

impl Run {
    fn report(&self, result: Result<(), NamedError>) -> Result<()> {
        result.map_err(Error::from).inspect_err(|_| self.has_reported.store(true, Ordering::Relaxed))
    }
}

impl NamedProducer {
    pub(crate) async fn start(connection: Connection, options: NamedProducerOptions) -> Result<Self> {
        let sdk = options.builder(&connection.sdk).await?;
        let run = Arc::new(Run { sdk, has_reported: false.into(), is_abandoned: false.into() });
        let left = run.clone();
        let closing = connection.close_later("a named producer was left open", async move {
            if left.is_abandoned.load(Ordering::Relaxed) {
                return Ok(());
            }
            match left.sdk.close().await {
                Err(error) if !left.has_reported.load(Ordering::Relaxed) => Err(error.into()),
                _ => Ok(()),
            }
        });
        let _on_drop = closing.clone().drop_guard();
        Ok(Self(Local::new(connection.process, Running { run, closing, _on_drop })))
    }

    fn inline<F>(&self, work: impl FnOnce(Arc<Run>) -> F + Send + 'static) -> Call<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let run = self.0.get().map(|it| it.run.clone());
        Call::inline(self.0.process(), async { work(run?).await })
    }

    /// The first poll is ready unless the buffer is full.
    pub fn enqueue(&self, number: u64, record: Record) -> Call<()> {
        self.inline(async move |run| run.report(run.sdk.enqueue(number, record).await))
    }

    /// See [`rsc::NamedProducer::flush`].
    pub fn flush(&self) -> Call<()> {
        self.inline(async |run| run.report(run.sdk.flush().await))
    }

    /// See [`rsc::NamedProducer::close`]. In a forked child it does nothing.
    pub fn close(&self) -> Call<()> {
        let running = self.0.get().ok().map(|it| (it.run.clone(), it.closing.clone()));
        Call::inline(Process::current(), async {
            let Some((run, closing)) = running else { return Ok(()) };
            let _then = closing.drop_guard();
            run.report(run.sdk.close().await)
        })
    }

    /// For a run whose input has broken off, before it is dropped. It is then not closed, but stops as a dropped
    /// [`rsc::NamedProducer`] does.
    pub fn abandon(&self) {
        if let Ok(Running { run, closing, .. }) = self.0.get() {
            run.is_abandoned.store(true, Ordering::Relaxed);
            closing.cancel();
        }
    }

    /// See [`rsc::NamedProducer::stored_through`].
    pub fn stored_through(&self) -> Result<u64> {
        Ok(self.0.get()?.run.sdk.stored_through())
    }

    /// See [`rsc::NamedProducer::skipped`].
    pub fn skipped(&self) -> Result<u64> {
        Ok(self.0.get()?.run.sdk.skipped())
    }
}
