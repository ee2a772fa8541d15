//! A connection, and the producers and consumers that end with it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::completions::Completions;
use crate::connection::Connection;
use crate::consumer::handle::Consumer;
use crate::error::{Error, Kind, Result};
use crate::limits::EXIT_GRACE;
use crate::named::NamedProducer;
use crate::options::{
    ClientOptions, ConsumerOptions, NamedProducerOptions, PeekOptions, ProducerOptions, parse,
};
use crate::peek::Peek;
use crate::process::{Local, Process};
use crate::producer::Producer;

/// A connection to one cluster and its Redis. Dropping it closes nothing that it started.
pub struct Client(Local<Connection>);

/// How a member from [`Client::run_member`] is told to end.
#[derive(Clone)]
pub struct Shutdown {
    /// It is to finish what is in progress, and leave.
    pub stop: CancellationToken,
    /// It is to wait for the host no longer.
    pub abandon: CancellationToken,
}

impl Client {
    /// Reaches one node and signs in.
    pub fn connect(options: ClientOptions) -> Call<Self> {
        let process = Process::current();
        Call::spawn(process, async move {
            let sdk = options.builder()?.connect().await?;
            Ok(Self(Local::new(process, Connection::new(process, sdk))))
        })
    }

    fn open(&self) -> Result<Connection> {
        let connection = self.0.get()?;
        if connection.scope.producers.stop.is_cancelled() {
            return Err(Error::new(Kind::Closed, "the client is closed"));
        }
        Ok(connection.clone())
    }

    fn start<T: Send + 'static, F>(&self, work: impl FnOnce(Connection) -> F + Send + 'static) -> Call<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let connection = self.open();
        Call::spawn(self.process(), async { work(connection?).await })
    }

    /// The process that it belongs to.
    pub fn process(&self) -> &'static Process {
        self.0.process()
    }

    /// The SDK's client, for what only one language offers.
    pub fn sdk(&self) -> Result<rsc::Client> {
        Ok(self.open()?.sdk)
    }

    /// Another handle to this connection.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self(Local::new(self.process(), self.open()?)))
    }

    /// For a writer that only one language offers. Runs `flush` once the token is cancelled, at the latest when producers are
    /// closed. [`Self::close`] waits for it, and reports its failure.
    pub fn flush_later(
        &self,
        flush: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<CancellationToken> {
        let _entered = self.process().runtime()?.enter();
        Ok(self.open()?.close_later("queued writes were not flushed", flush))
    }

    /// Runs a member of a group that only one language offers. It is stopped and waited for as a consumer is, and goes on if
    /// the call is dropped.
    pub fn run_member<F>(&self, run: impl FnOnce(Shutdown) -> F) -> Result<(Shutdown, Call<()>)>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let Connection { process, scope, .. } = self.open()?;
        let _entered = process.runtime()?.enter();
        let shutdown = Shutdown { stop: scope.consumers.stop.child_token(), abandon: Default::default() };
        let (mut ended, abandon) = (Box::pin(run(shutdown.clone())), shutdown.abandon.clone());
        let task = process.scope.consumers.running.spawn(scope.consumers.running.track_future(async move {
            let exiting = async {
                process.scope.consumers.stop.cancelled().await;
                tokio::time::sleep(EXIT_GRACE).await;
            };
            tokio::select! {
                result = &mut ended => return result,
                () = exiting => abandon.cancel(),
            }
            ended.await
        }));
        let result = async { task.await.unwrap_or_else(|it| Err(Error::new(Kind::Internal, it))) };
        Ok((shutdown, Call::inline(process, result)))
    }

    /// Starts a producer.
    pub fn producer(&self, options: ProducerOptions) -> Call<Producer> {
        self.start(|connection| Producer::start(connection, options, None))
    }

    /// Starts a producer whose outcomes go to `completions`. Send with [`Producer::enqueue_with_ticket`].
    pub fn producer_into(&self, options: ProducerOptions, completions: Arc<Completions>) -> Call<Producer> {
        self.start(|connection| Producer::start(connection, options, Some(completions)))
    }

    /// Starts a named producer, which takes the name from any earlier one.
    pub fn named_producer(&self, options: NamedProducerOptions) -> Call<NamedProducer> {
        self.start(|connection| NamedProducer::start(connection, options))
    }

    /// Starts a consumer. It fails if the options are not valid, or the group cannot be read.
    pub fn consumer(&self, options: ConsumerOptions) -> Call<Consumer> {
        self.start(|connection| Consumer::start(connection, options))
    }

    /// Starts to read without a group.
    pub fn peek(&self, options: PeekOptions) -> Call<Peek> {
        self.start(async |it| Ok(Peek::new(it.process, options.builder(&it.sdk).await?)))
    }

    /// Makes an [admin call](crate::admin). The result is JSON.
    pub fn admin(&self, method: &str, arguments: &str) -> Call<String> {
        let (method, arguments) = (method.to_owned(), parse(arguments));
        self.start(async move |it| crate::admin::call(it.sdk.admin(), &method, arguments?).await)
    }

    /// Stops its consumers, waits for them, and then closes its producers. It fails with [`Kind::Flush`] as those would.
    ///
    /// The host's workers must go on meanwhile. In a forked child it does nothing, as all that is the parent's.
    pub fn close(&self) -> Call<()> {
        let connection = self.0.get().ok().cloned();
        Call::spawn(Process::current(), async move {
            let Some(connection) = connection else { return Ok(()) };
            connection.close().await
        })
    }
}
