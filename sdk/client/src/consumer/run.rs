//! One run of a consumer: its start, what its members share, and its end.
//!
//! A run ends only when all its members have. The first error stops the others and is the run's result.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use rsc_logic::consumer::MemberConfig;
use rsc_protocol::http::Routing;
use rsc_protocol::{GroupName, StreamName};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::ConsumerBuilder;
use super::bounds::WARNING_GAP;
use super::builder::{Callbacks, Options};
use super::member::member;
use super::metrics::Metrics;
use super::tenure::Form;
use crate::transport::Request;
use crate::{Client, Error, Result};

pub(super) struct Run {
    pub(super) client: Client,
    pub(super) stream: StreamName,
    pub(super) group: GroupName,
    pub(super) options: Options,
    pub(super) callbacks: Callbacks,
    /// The grants that share the memory for reading ahead.
    pub(super) grants: AtomicUsize,
    pub(super) stop: CancellationToken,
    pub(super) metrics: Metrics,
    pub(super) heartbeat_warnings: Throttle,
    pub(super) redis_warnings: Throttle,
    pub(super) handler_warnings: Throttle,
    pub(super) hung_warnings: Throttle,
    pub(super) grant_warnings: Throttle,
    pub(super) loss_warnings: Throttle,
    pub(super) letter_warnings: Throttle,
    error: OnceLock<Error>,
    started: Instant,
}

impl Run {
    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) async fn sleep_until(&self, at: Option<Duration>) {
        match at {
            Some(at) => sleep_until(self.started + at).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.stop.cancel();
    }

    /// Routing is what a user with only the role `MEMBER` may read, and it names what is missing.
    async fn check_readable(&self) -> Result<()> {
        let request =
            Request::group(&self.stream, &self.group, &["producer-routing"]).query("listShards=false".into());
        let routing: Routing = self.client.transport().call(&request).await?;
        if routing.shard_count > 0 {
            return Ok(());
        }
        // Scaling to zero drains a stream, and someone has to be let in to read the rest.
        match self.client.admin().group_shards(self.stream.as_str(), self.group.as_str()).await {
            Ok(shards) if shards.total_lag.is_some_and(|lag| lag > 0) => Ok(()),
            _ => Err(Error::NoShards(self.stream.clone())),
        }
    }
}

/// A consumer at work. Dropping this starts a graceful shutdown that nobody waits for.
#[derive(Debug)]
pub(super) struct Running {
    task: Option<JoinHandle<Result<()>>>,
    stop: CancellationToken,
}

impl ConsumerBuilder {
    pub(super) async fn start<F: Form>(self, form: F) -> Result<Running> {
        let Self { client, options, callbacks, mut shutdown } = self;
        options.check()?;
        let mut ids = options.member_ids()?;
        let run = Arc::new(Run {
            client,
            stream: options.stream.parse()?,
            group: options.group.parse()?,
            metrics: Metrics::register(&options.stream, &options.group),
            options,
            callbacks,
            grants: AtomicUsize::new(0),
            stop: CancellationToken::new(),
            heartbeat_warnings: Throttle::default(),
            redis_warnings: Throttle::default(),
            handler_warnings: Throttle::default(),
            hung_warnings: Throttle::default(),
            grant_warnings: Throttle::default(),
            loss_warnings: Throttle::default(),
            letter_warnings: Throttle::default(),
            error: OnceLock::new(),
            started: Instant::now(),
        });
        let check = async {
            run.check_readable().await?;
            if F::GUARDED {
                run.client.shards()?.redis().ping_any().await?;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            checked = check => checked?,
            () = &mut shutdown => ids.clear(),
        }

        let (form, instance) = (Arc::new(form), uuid::Uuid::new_v4().to_string());
        let mut members = JoinSet::new();
        for id in ids {
            let config = MemberConfig {
                group: run.group.clone(),
                member: id,
                instance: instance.clone(),
                guarded: F::GUARDED,
                static_member: run.options.static_member,
                shutdown_timeout: run.options.shutdown_timeout,
            };
            members.spawn(member(run.clone(), config, form.clone()));
        }
        let stop = run.stop.clone();
        let task = tokio::spawn(async move {
            while !members.is_empty() {
                tokio::select! {
                    Some(ended) = members.join_next() => {
                        if let Err(error) = ended.unwrap_or_else(|failure| Err(broken(&failure))) {
                            run.fail(error);
                        }
                    }
                    () = &mut shutdown, if !run.stop.is_cancelled() => run.stop.cancel(),
                }
            }
            run.error.get().cloned().map_or(Ok(()), Err)
        });
        Ok(Running { task: Some(task), stop })
    }
}

impl Running {
    /// Ready once the run has ended: with its error the first time, if it had one.
    pub(super) fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(task) = &mut self.task else { return Poll::Ready(Ok(())) };
        let ended = ready!(task.poll_unpin(context));
        self.task = None;
        Poll::Ready(ended.unwrap_or_else(|failure| Err(broken(&failure))))
    }

    pub(super) async fn end(mut self) -> Result<()> {
        std::future::poll_fn(|context| self.poll_end(context)).await
    }

    pub(super) async fn close(self) -> Result<()> {
        self.stop.cancel();
        self.end().await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

fn broken(failure: &tokio::task::JoinError) -> Error {
    Error::ConsumerFailed(failure.to_string())
}

/// Keeps one kind of warning from flooding the log.
#[derive(Default)]
pub(super) struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    /// If this warning may be logged: how many were suppressed since the last.
    pub(super) fn admit(&self) -> Option<u64> {
        self.admit_every(WARNING_GAP)
    }

    pub(super) fn admit_every(&self, gap: Duration) -> Option<u64> {
        let (last, suppressed) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_some_and(|last| last.elapsed() < gap) {
            *suppressed += 1;
            return None;
        }
        *last = Some(Instant::now());
        Some(std::mem::take(suppressed))
    }
}
