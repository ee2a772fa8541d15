//! Reads a stream in one of the SDK's consume modes, and records its grants.

use std::future::ready;

use anyhow::Result;
use futures_util::TryStreamExt;
use rsc::{ConsumerBuilder, ShardLease};
use tokio_util::task::TaskTracker;

use super::context::{ClientContext, MEMBER_PREFIX};
use super::handler::{Handler, grant_of, hold};
use crate::history::{ConsumeMode, Kind};
use crate::limits::{PARALLELISM, RETRY, SHUTDOWN_TIMEOUT, TROUBLED_BATCH};

fn recorded(ctx: &ClientContext, consumer: ConsumerBuilder) -> ConsumerBuilder {
    let on = |event: fn(&ShardLease) -> Kind| {
        let journal = ctx.journal.clone();
        move |lease: ShardLease| ready(_ = journal.record(event(&lease)))
    };
    let (revoked, hold_file) =
        (on(|lease| Kind::Revoked { grant: grant_of(lease) }), ctx.config.hold_file.clone());
    let journal = ctx.journal.clone();
    consumer
        .on_assigned(on(|lease| Kind::Assigned { grant: grant_of(lease), generation: lease.generation.0 }))
        .on_lost(on(|lease| Kind::Lost { grant: grant_of(lease) }))
        .on_revoked(move |lease| {
            let (recorded, hold_file) = (revoked(lease), hold_file.clone());
            async move {
                recorded.await;
                hold(hold_file).await;
            }
        })
        .on_data_loss(move |loss| {
            journal.record(Kind::DataLoss { report: loss.to_string(), shard: Some(loss.lease.shard.0) });
        })
}

pub(super) async fn run(
    ctx: &ClientContext,
    stream: &str,
    group: &str,
    style: ConsumeMode,
    troubled: bool,
    output: Option<&str>,
) -> Result<()> {
    let handler = Handler::new(ctx, troubled, output);
    if let Some(command) = &ctx.config.driver {
        return super::driven::consume(ctx, command, (stream, group), (style, troubled), handler).await;
    }
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    let consume = async || {
        let consumer = recorded(ctx, client.consumer(stream, group))
            .member_id(format!("{MEMBER_PREFIX}{}", ctx.config.process))
            .retry_backoff(RETRY.0, RETRY.1)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .shutdown_on(ctx.leave.clone().cancelled_owned());
        let consumer = output.into_iter().fold(consumer, |consumer, output| consumer.output(output));
        let handler = handler.clone();
        let ended = match style {
            ConsumeMode::Serial => consumer.run(move |one| handler.clone().handle_messages(vec![one])).await,
            ConsumeMode::Parallel => {
                consumer
                    .parallelism(PARALLELISM)
                    .run(move |one| handler.clone().handle_messages(vec![one]))
                    .await
            }
            ConsumeMode::Batch => {
                let consumer = if troubled { consumer.batch_size(TROUBLED_BATCH) } else { consumer };
                consumer.run_batch(move |batch| handler.clone().handle_messages(batch)).await
            }
            ConsumeMode::Subscription => subscribe(consumer.parallelism(PARALLELISM), handler).await,
        };
        match ended {
            // Its grants are on record as lost.
            Err(rsc::Error::ShutdownTimedOut { .. }) => Ok(()),
            ended => ended.inspect_err(|error| {
                ctx.journal.record(Kind::Erred { cause: error.to_string(), grant: None });
            }),
        }
    };
    ctx.retry_transient(consume).await.map(drop)
}

async fn subscribe(consumer: ConsumerBuilder, handler: Handler) -> rsc::Result<()> {
    let (mut deliveries, handlers) = (consumer.subscribe().await?, TaskTracker::new());
    while let Some(delivery) = deliveries.try_next().await? {
        handlers.spawn(handler.clone().handle_and_commit(delivery));
    }
    handlers.close();
    handlers.wait().await;
    Ok(())
}
