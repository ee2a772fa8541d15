//! The builder of a consumer. Each way to consume adds the method that starts it.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::options::{Callback, Callbacks, Options};
use crate::message::{DataLoss, ShardLease};
use crate::transport::connections::Connections;

/// The options of a consumer. It joins its group at [`run`](Self::run), [`run_batch`](Self::run_batch),
/// [`subscribe`](Self::subscribe) or [`assignments`](Self::assignments).
#[must_use]
pub struct ConsumerBuilder {
    pub(super) connections: Connections,
    pub(super) options: Options,
    pub(super) callbacks: Callbacks,
    pub(super) shutdown: BoxFuture<'static, ()>,
}

fn boxed<F: Future<Output = ()> + Send + 'static>(
    callback: impl Fn(ShardLease) -> F + Send + Sync + 'static,
) -> Option<Callback> {
    Some(Box::new(move |lease| callback(lease).boxed()))
}

impl ConsumerBuilder {
    pub(crate) fn new(connections: Connections, stream: &str, group: &str) -> Self {
        let (options, shutdown) = (Options::new(stream, group), std::future::pending().boxed());
        Self { connections, options, callbacks: Callbacks::default(), shutdown }
    }

    /// The member's id. Unless set, it is `POD_IP` or the host name, the process id and a random part.
    /// Of two live consumers with one id, the older ends with [`Error::Superseded`](crate::Error::Superseded).
    pub fn member_id(mut self, id: impl AsRef<str>) -> Self {
        self.options.member_id = Some(id.as_ref().into());
        self
    }

    /// Keeps the member's shards for it while it restarts, until its lease ends. Needs [`Self::member_id`].
    pub fn static_member(mut self, keep: bool) -> Self {
        self.options.static_member = keep;
        self
    }

    /// Joins as this many members, and so takes as many shares of the shards. With more than one, their
    /// ids end in `-m0`, `-m1` and so on. A member works on all of its shards at once in any case.
    pub fn concurrency(mut self, members: usize) -> Self {
        self.options.concurrency = members;
        self
    }

    /// The most records in one read from Redis, and in one call of a batch handler: 500 unless set.
    pub fn batch_size(mut self, records: usize) -> Self {
        self.options.batch_size = records;
        self
    }

    /// The most records of one shard in progress at once. Each has a different key, or none. With 1 the whole
    /// shard is handled in order. Unless set, it is 1 for a handler and 1,024 for a subscription. In a group ordered by key it
    /// holds for each slice, and records without a key go one at a time.
    pub fn parallelism(mut self, records: usize) -> Self {
        self.options.parallelism = Some(records);
        self
    }

    /// The pause before a failed record comes again. It doubles from `first` up to `longest`: 100 ms and
    /// 10 s unless set.
    pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.options.retry = (first, longest);
        self
    }

    /// Makes a record a dead letter once it has failed this often. Unless set, it is retried without end.
    ///
    /// The count is kept in Redis. After a crash the next owner delivers records one at a time for a while,
    /// so a record that kills the process becomes a dead letter too, and its neighbours do not.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = Some(attempts);
        self
    }

    /// Makes it a *stage*, whose handler can [emit](crate::Message::emit) records to this stream. Call it once for each stream.
    ///
    /// A record's outputs are committed together with the record, and stored exactly once. Those of one key's records stay in
    /// order. While a stream takes no more, the stage stops reading.
    ///
    /// ```no_run
    /// # async fn example(client: rsc::Client) -> rsc::Result<()> {
    /// let shout = |message: rsc::Message| async move {
    ///     message.emit("loud", "everyone", message.payload().to_ascii_uppercase())
    /// };
    /// client.consumer("quiet", "shouting").output("loud").run(shout).await
    /// # }
    /// ```
    pub fn output(mut self, stream: impl AsRef<str>) -> Self {
        self.options.outputs.push(stream.as_ref().into());
        self
    }

    /// Once `signal` completes, finishes the records in progress, commits them and leaves the group.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = signal.map(drop).boxed();
        self
    }

    /// The longest that a shutdown takes, whatever is down or stuck: 25 s unless set. Its last quarter,
    /// 3 s at most, is kept for leaving the group. Shards that are still busy then are lost.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.options.shutdown_timeout = timeout;
        self
    }

    /// Runs before a grant's first record. The grant then ends in exactly one of [`Self::on_revoked`] and
    /// [`Self::on_lost`]. If this panics, the grant is lost and the shard is granted anew.
    pub fn on_assigned<F>(mut self, callback: impl Fn(ShardLease) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.callbacks.assigned = boxed(callback);
        self
    }

    /// Runs after a grant's last commit and before any other member gets the shard. It is cancelled if
    /// the member overruns the group's rebalance timeout or its own shutdown timeout.
    pub fn on_revoked<F>(mut self, callback: impl Fn(ShardLease) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.callbacks.revoked = boxed(callback);
        self
    }

    /// Runs when a grant has ended without a handover, after its handlers were cancelled. Another member
    /// may already own the shard. It is cancelled after 10 s.
    pub fn on_lost<F>(mut self, callback: impl Fn(ShardLease) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.callbacks.lost = boxed(callback);
        self
    }

    /// Runs when Redis turns out to have lost records. That is also logged. It must not block.
    pub fn on_data_loss(mut self, callback: impl Fn(DataLoss) + Send + Sync + 'static) -> Self {
        self.callbacks.data_loss = Some(Box::new(callback));
        self
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}
