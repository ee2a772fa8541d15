//! Starts a consumer's members, and waits for them.
//!
//! A consumer ends only when all its members have. The first error stops the others and is its result.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use rsc_logic::consumer::MemberConfig;
use rsc_protocol::http::Routing;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::builder::ConsumerBuilder;
use super::member::run_member;
use super::shard_task::ConsumeMode;
use super::shared::Shared;
use crate::admin::handle::Admin;
use crate::error::{Error, Result};
use crate::transport::request::Request;

/// A running consumer. Dropping this starts a graceful shutdown that nobody waits for.
#[derive(Debug)]
pub(super) struct ConsumerHandle {
    task: Option<JoinHandle<Result<()>>>,
    stop: CancellationToken,
}

impl ConsumerBuilder {
    pub(super) async fn start<M: ConsumeMode>(self, mode: M) -> Result<ConsumerHandle> {
        let Self { connections, options, callbacks, mut shutdown } = self;
        options.check()?;
        if !M::GUARDED && !options.outputs.is_empty() {
            return Err(Error::Config(
                "`assignments` delivers no messages, so it can have no outputs".into(),
            ));
        }
        let mut ids = options.member_ids()?;
        let shared = Arc::new(Shared::new(connections, options, callbacks)?);
        let check = async {
            check_readable(&shared).await?;
            for stream in shared.outputs.iter().chain(shared.outputs.first().map(|_| &shared.stream)) {
                shared.routings.require(stream).await?;
            }
            if M::GUARDED {
                shared.connections.shards()?.redis().ping_any().await?;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            checked = check => checked?,
            () = &mut shutdown => ids.clear(),
        }

        let (mode, instance) = (Arc::new(mode), uuid::Uuid::new_v4().to_string());
        let mut members = JoinSet::new();
        for id in ids {
            let config = MemberConfig {
                group: shared.group.clone(),
                member: id,
                instance: instance.clone(),
                guarded: M::GUARDED,
                static_member: shared.options.static_member,
                shutdown_timeout: shared.options.shutdown_timeout,
            };
            members.spawn(run_member(shared.clone(), config, mode.clone()));
        }
        let stop = shared.stop.clone();
        let task = tokio::spawn(async move {
            while !members.is_empty() {
                tokio::select! {
                    Some(ended) = members.join_next() => {
                        if let Err(error) = ended.unwrap_or_else(|failure| Err(task_failed(&failure))) {
                            shared.fail(error);
                        }
                    }
                    () = &mut shutdown, if !shared.stop.is_cancelled() => shared.stop.cancel(),
                }
            }
            shared.result()
        });
        Ok(ConsumerHandle { task: Some(task), stop })
    }
}

impl ConsumerHandle {
    /// Ready once the consumer has ended. Only the first such poll returns its error.
    pub(super) fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(task) = &mut self.task else { return Poll::Ready(Ok(())) };
        let ended = ready!(task.poll_unpin(context));
        self.task = None;
        Poll::Ready(ended.unwrap_or_else(|failure| Err(task_failed(&failure))))
    }

    pub(super) async fn end(mut self) -> Result<()> {
        std::future::poll_fn(|context| self.poll_end(context)).await
    }

    pub(super) async fn close(self) -> Result<()> {
        self.stop.cancel();
        self.end().await
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

fn task_failed(failure: &tokio::task::JoinError) -> Error {
    Error::ConsumerFailed(failure.to_string())
}

/// Checks that the group exists and has something to read. It asks for routing, which a user with only the
/// role `MEMBER` may read, and whose error names what is missing.
async fn check_readable(shared: &Shared) -> Result<()> {
    let request =
        Request::group(&shared.stream, &shared.group, &["producer-routing"]).query("listShards=false".into());
    let routing: Routing = shared.connections.coordinators.call(&request).await?;
    if routing.shard_count > 0 {
        return Ok(());
    }
    // A stream that was scaled to zero may still hold records or outputs for this group.
    let admin = Admin::new(shared.connections.coordinators.clone());
    match admin.group_shards(shared.stream.as_str(), shared.group.as_str()).await {
        Ok(shards) if shards.total_lag.is_some_and(|lag| lag > 0) => Ok(()),
        Ok(shards) if shards.shards.iter().any(|shard| shard.waiting_outputs > Some(0)) => Ok(()),
        _ => Err(Error::NoShards(shared.stream.clone())),
    }
}
