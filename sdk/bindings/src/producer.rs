//! A producer that is closed, at the latest, with its client or its process.

use std::sync::Arc;

use rsc::{LostWrites, Pending, Receipt, Record};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::Call;
use crate::completions::{Completion, Completions};
use crate::connection::Connection;
use crate::error::Result;
use crate::limits::QUEUED_LOSSES;
use crate::options::ProducerOptions;
use crate::process::{Local, Process};

/// See [`rsc::Producer`]. If it is dropped, its records are still sent, and closing the client waits for them.
pub struct Producer(Local<Running>);

struct Running {
    sdk: rsc::Producer,
    losses: Arc<Mutex<mpsc::Receiver<LostWrites>>>,
    /// Has it closed in the background.
    closing: CancellationToken,
    _on_drop: DropGuard,
}

impl Producer {
    pub(crate) async fn start(
        connection: Connection,
        options: ProducerOptions,
        completions: Option<Arc<Completions>>,
    ) -> Result<Self> {
        let (process, (report, losses)) = (connection.process, mpsc::channel(QUEUED_LOSSES));
        let mut builder =
            options.builder(&connection.sdk).on_data_loss(move |loss| drop(report.try_send(loss)));
        if let Some(completions) = completions {
            builder = builder.on_outcomes(move |sends| {
                completions.push(if sends.is_empty() {
                    Completion::Abandoned
                } else {
                    Completion::Sends(sends)
                });
            });
        }
        let sdk = builder.await?;
        let producer = sdk.clone();
        let closing =
            connection.close_later("a producer was left open", async move { Ok(producer.close().await?) });
        let (losses, _on_drop) = (Arc::new(Mutex::new(losses)), closing.clone().drop_guard());
        Ok(Self(Local::new(process, Running { sdk, losses, closing, _on_drop })))
    }

    fn inline<T: Send + 'static, F>(&self, work: impl FnOnce(rsc::Producer) -> F + Send + 'static) -> Call<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let sdk = self.0.get().map(|it| it.sdk.clone());
        Call::inline(self.process(), async { work(sdk?).await })
    }

    /// The process that it belongs to.
    pub fn process(&self) -> &'static Process {
        self.0.process()
    }

    /// The first poll fixes the record's place in the order, and is ready unless the buffer is full. Any thread may poll the
    /// [`Pending`].
    pub fn enqueue(&self, record: Record) -> Call<Pending> {
        self.inline(async |sdk| Ok(sdk.enqueue(record).await?))
    }

    /// The same, where outcomes go to [`Completions`].
    pub fn enqueue_with_ticket(&self, record: Record, ticket: u32) -> Call<()> {
        self.inline(async move |sdk| Ok(sdk.enqueue_with_ticket(record, ticket).await.map(drop)?))
    }

    /// Enqueues the record, and waits until it is stored.
    pub fn send(&self, record: Record) -> Call<Receipt> {
        self.inline(async |sdk| Ok(sdk.send_record(record).await?))
    }

    /// See [`rsc::Producer::flush`].
    pub fn flush(&self) -> Call<()> {
        self.inline(async |sdk| Ok(sdk.flush().await?))
    }

    /// See [`rsc::Producer::close`]. In a forked child it does nothing, as the records are the parent's to send.
    pub fn close(&self) -> Call<()> {
        let running = self.0.get().ok().map(|it| (it.sdk.clone(), it.closing.clone()));
        Call::inline(Process::current(), async {
            let Some((sdk, closing)) = running else { return Ok(()) };
            let _then = closing.drop_guard();
            Ok(sdk.close().await?)
        })
    }

    /// The next time that a shard turns out to have lost writes, or `None` once the producer has ended.
    pub fn next_loss(&self) -> Call<Option<LostWrites>> {
        let losses = self.0.get().map(|it| it.losses.clone());
        Call::inline(self.process(), async { Ok(losses?.lock().await.recv().await) })
    }

    /// See [`rsc::Producer::shard_count`].
    pub fn shard_count(&self) -> Result<u32> {
        Ok(self.0.get()?.sdk.shard_count())
    }
}
