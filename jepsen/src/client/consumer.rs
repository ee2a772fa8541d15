//! Reads a stream in one of the SDK's consume modes. Some records are slow and some fail, so that faults hit records in
//! progress.

use std::future::ready;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use rsc::{ConsumerBuilder, Delivery, Message, ShardLease};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::context::{ClientContext, MEMBER_PREFIX};
use super::payload;
use crate::history::{ConsumeMode, Grant, Journal, Kind, RecordId};
use crate::limits::{FAILS_ONE_IN, PARALLELISM, POLL, RETRY, SHUTDOWN_TIMEOUT, SLOW_MS, SLOW_ONE_IN};

fn grant_of(lease: &ShardLease) -> Grant {
    Grant { shard: lease.shard.0, token: lease.fencing_token.0 }
}

/// Records that the application has `message`.
fn begin(journal: &Journal, message: &Message) -> (RecordId, Grant) {
    // No producer has this process number, so the checkers see a record that nobody sent.
    let record = payload::read(message.payload()).unwrap_or(RecordId(0, 0));
    let grant = Grant { shard: message.shard().0, token: message.fencing_token().0 };
    journal.record(Kind::Begin { record, grant, id: message.id() });
    (record, grant)
}

/// Handles records that succeed or fail together.
async fn handle(journal: Journal, messages: Vec<Message>) -> Result<()> {
    let fails = fastrand::u32(..FAILS_ONE_IN) == 0;
    for message in &messages {
        let (record, grant) = begin(&journal, message);
        work().await;
        if fails {
            journal.record(Kind::Failed { record });
            bail!("a failure on purpose");
        }
        journal.record(Kind::Done { record, grant });
    }
    Ok(())
}

async fn work() {
    if fastrand::u32(..SLOW_ONE_IN) == 0 {
        sleep(Duration::from_millis(fastrand::u64(SLOW_MS))).await;
    }
}

async fn handle_and_commit(journal: Journal, delivery: Delivery) {
    let (record, grant) = begin(&journal, &delivery);
    work().await;
    if fastrand::u32(..FAILS_ONE_IN) == 0 {
        journal.record(Kind::Failed { record });
        return;
    }
    let asked = journal.record(Kind::Done { record, grant });
    journal.record(match delivery.commit().await {
        Ok(()) => Kind::Committed { record, grant, asked },
        Err(error) => Kind::Erred { cause: error.to_string(), grant: Some(grant) },
    });
}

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
                while hold_file.exists() {
                    sleep(POLL).await;
                }
            }
        })
        .on_data_loss(move |loss| {
            journal.record(Kind::DataLoss { report: loss.to_string(), shard: Some(loss.lease.shard.0) });
        })
}

pub(super) async fn run(ctx: &ClientContext, stream: &str, group: &str, style: ConsumeMode) -> Result<()> {
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    let consume = async || {
        let consumer = recorded(ctx, client.consumer(stream, group))
            .member_id(format!("{MEMBER_PREFIX}{}", ctx.config.process))
            .retry_backoff(RETRY.0, RETRY.1)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .shutdown_on(ctx.leave.clone().cancelled_owned());
        let journal = ctx.journal.clone();
        let ended = match style {
            ConsumeMode::Serial => consumer.run(move |one| handle(journal.clone(), vec![one])).await,
            ConsumeMode::Parallel => {
                consumer.parallelism(PARALLELISM).run(move |one| handle(journal.clone(), vec![one])).await
            }
            ConsumeMode::Batch => consumer.run_batch(move |batch| handle(journal.clone(), batch)).await,
            ConsumeMode::Subscription => subscribe(consumer.parallelism(PARALLELISM), journal).await,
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

async fn subscribe(consumer: ConsumerBuilder, journal: Journal) -> rsc::Result<()> {
    let (mut deliveries, handlers) = (consumer.subscribe().await?, TaskTracker::new());
    while let Some(delivery) = deliveries.try_next().await? {
        handlers.spawn(handle_and_commit(journal.clone(), delivery));
    }
    handlers.close();
    handlers.wait().await;
    Ok(())
}
