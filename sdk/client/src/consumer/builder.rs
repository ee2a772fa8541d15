//! A consumer's options. They are all checked when it starts, before it joins the group.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rsc_logic::consumer::ReaderConfig;
use rsc_protocol::MemberId;

use super::bounds::{
    BATCH_SIZE, MAX_ATTEMPTS, MAX_BATCH_SIZE, MAX_CONCURRENCY, MAX_DURATION, MAX_PARALLELISM, RETRY,
    SHUTDOWN_TIMEOUT,
};
use super::{DataLoss, ShardLease};
use crate::{Client, Error, Result};

pub(super) type Callback = Box<dyn Fn(ShardLease) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) assigned: Option<Callback>,
    pub(super) revoked: Option<Callback>,
    pub(super) lost: Option<Callback>,
    pub(super) data_loss: Option<Box<dyn Fn(DataLoss) + Send + Sync>>,
}

#[derive(Debug)]
pub(super) struct Options {
    pub(super) stream: String,
    pub(super) group: String,
    member_id: Option<String>,
    pub(super) static_member: bool,
    concurrency: usize,
    pub(super) batch_size: usize,
    pub(super) parallelism: Option<usize>,
    retry: (Duration, Duration),
    pub(super) max_attempts: Option<u32>,
    pub(super) shutdown_timeout: Duration,
}

/// The options of a consumer. It joins its group at [`run`](Self::run), [`run_batch`](Self::run_batch),
/// [`subscribe`](Self::subscribe) or [`assignments`](Self::assignments).
#[must_use]
pub struct ConsumerBuilder {
    pub(super) client: Client,
    pub(super) options: Options,
    pub(super) callbacks: Callbacks,
    pub(super) shutdown: BoxFuture<'static, ()>,
}

impl Client {
    /// Prepares to read `stream` as a member of `group`.
    pub fn consumer(&self, stream: impl AsRef<str>, group: impl AsRef<str>) -> ConsumerBuilder {
        let options = Options {
            stream: stream.as_ref().into(),
            group: group.as_ref().into(),
            member_id: None,
            static_member: false,
            concurrency: 1,
            batch_size: BATCH_SIZE,
            parallelism: None,
            retry: RETRY,
            max_attempts: None,
            shutdown_timeout: SHUTDOWN_TIMEOUT,
        };
        let shutdown = std::future::pending().boxed();
        ConsumerBuilder { client: self.clone(), options, callbacks: Callbacks::default(), shutdown }
    }
}

fn boxed<F: Future<Output = ()> + Send + 'static>(
    callback: impl Fn(ShardLease) -> F + Send + Sync + 'static,
) -> Option<Callback> {
    Some(Box::new(move |lease| callback(lease).boxed()))
}

impl ConsumerBuilder {
    /// The member's id. Unless set, it is `POD_IP` or the host name, the process id and a random part.
    /// Of two live consumers with one id, the older ends with [`Error::Superseded`].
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

    /// The most records of one shard in hand at once, each with another key or with none. With 1 the whole
    /// shard is handled in order. Unless set, it is 1 for a handler and 1,024 for a subscription.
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
    /// The count is kept in Redis. After a crash the next owner hands records out one at a time for a while,
    /// so a record that kills the process is given up too, and no other with it.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = Some(attempts);
        self
    }

    /// Once `signal` completes, finishes what is in hand, commits it and leaves the group.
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

    /// Is told when Redis turns out to have lost records. That is also logged. It must not block.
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

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("concurrency", self.concurrency, MAX_CONCURRENCY),
            ("max_attempts", self.max_attempts.unwrap_or(1) as usize, MAX_ATTEMPTS),
            ("batch_size", self.batch_size, MAX_BATCH_SIZE),
            ("parallelism", self.reader().parallelism, MAX_PARALLELISM),
        ];
        if let Some((name, count, most)) = counts.iter().find(|(_, count, most)| !(1..=*most).contains(count))
        {
            return Err(Error::Config(format!("{name} is {count}; it must be from 1 to {most}")));
        }
        let (first, longest) = self.retry;
        let times = [
            ("the longest pause of retry_backoff", longest, MAX_DURATION),
            ("the first pause of retry_backoff", first, longest),
            ("shutdown_timeout", self.shutdown_timeout, MAX_DURATION),
        ];
        if let Some((name, time, most)) = times.iter().find(|(_, time, most)| time.is_zero() || time > most) {
            return Err(Error::Config(format!(
                "{name} is {time:?}; it must be above 0 and at most {most:?}"
            )));
        }
        if self.static_member && self.member_id.is_none() {
            return Err(Error::Config(
                "a static member needs a member_id that is the same after a restart".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn reader(&self) -> ReaderConfig {
        ReaderConfig {
            batch_size: self.batch_size,
            parallelism: self.parallelism.unwrap_or(1),
            retry: self.retry,
        }
    }

    pub(super) fn member_ids(&self) -> Result<Vec<MemberId>> {
        let base: MemberId = self.member_id.clone().unwrap_or_else(default_member_id).parse()?;
        match self.concurrency {
            1 => Ok(vec![base]),
            members => (0..members).map(|index| Ok(format!("{base}-m{index}").parse()?)).collect(),
        }
    }
}

/// The process id is for people. It is 1 in most containers, so the random part keeps consumers apart.
fn default_member_id() -> String {
    let pod = std::env::var("POD_IP").ok().filter(|ip| !ip.trim().is_empty());
    let host = pod.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let host: String =
        host.chars().filter(|&c| c.is_ascii_alphanumeric() || ".:-_".contains(c)).take(128).collect();
    format!("{host}-{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0)
}
