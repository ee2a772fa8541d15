//! Reads a stream in one of the SDK's forms. Some records are slow and some fail, so that faults find work in hand.

use std::future::ready;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use rsc::{ConsumerBuilder, Delivery, Message, ShardLease};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::{Actor, MEMBER_PREFIX, payload};
use crate::bounds::{FAILS_ONE_IN, PARALLELISM, POLL, RETRY, SHUTDOWN_TIMEOUT, SLOW_MS, SLOW_ONE_IN};
use crate::history::{Grant, Journal, RecordId, Style, What};

fn grant_of(lease: &ShardLease) -> Grant {
    Grant { shard: lease.shard.0, token: lease.fencing_token.0 }
}

/// Records that the application has `message`.
fn begin(journal: &Journal, message: &Message) -> (RecordId, Grant) {
    // No producer has this process number, so the checkers see a record that nobody sent.
    let record = payload::read(message.payload()).unwrap_or(RecordId(0, 0));
    let grant = Grant { shard: message.shard().0, token: message.fencing_token().0 };
    journal.record(What::Begin { record, grant, id: message.id() });
    (record, grant)
}

/// Handles records that succeed or fail together.
async fn handle(journal: Journal, messages: Vec<Message>) -> Result<()> {
    let fails = fastrand::u32(..FAILS_ONE_IN) == 0;
    for message in &messages {
        let (record, grant) = begin(&journal, message);
        work().await;
        if fails {
            journal.record(What::Failed { record });
            bail!("a failure on purpose");
        }
        journal.record(What::Done { record, grant });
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
        journal.record(What::Failed { record });
        return;
    }
    let asked = journal.record(What::Done { record, grant });
    journal.record(match delivery.commit().await {
        Ok(()) => What::Committed { record, grant, asked },
        Err(error) => What::Erred { cause: error.to_string(), grant: Some(grant) },
    });
}

fn recorded(actor: &Actor, consumer: ConsumerBuilder) -> ConsumerBuilder {
    let on = |event: fn(&ShardLease) -> What| {
        let journal = actor.journal.clone();
        move |lease: ShardLease| ready(_ = journal.record(event(&lease)))
    };
    let (revoked, gate) = (on(|lease| What::Revoked { grant: grant_of(lease) }), actor.orders.gate.clone());
    let journal = actor.journal.clone();
    consumer
        .on_assigned(on(|lease| What::Assigned { grant: grant_of(lease), generation: lease.generation.0 }))
        .on_lost(on(|lease| What::Lost { grant: grant_of(lease) }))
        .on_revoked(move |lease| {
            let (recorded, gate) = (revoked(lease), gate.clone());
            async move {
                recorded.await;
                while gate.exists() {
                    sleep(POLL).await;
                }
            }
        })
        .on_data_loss(move |loss| {
            journal.record(What::DataLoss { report: loss.to_string(), shard: Some(loss.lease.shard.0) });
        })
}

pub(super) async fn run(actor: &Actor, stream: &str, group: &str, style: Style) -> Result<()> {
    let Some(client) = actor.connect().await? else { return Ok(()) };
    let consume = async || {
        let consumer = recorded(actor, client.consumer(stream, group))
            .member_id(format!("{MEMBER_PREFIX}{}", actor.orders.process))
            .retry_backoff(RETRY.0, RETRY.1)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .shutdown_on(actor.leave.clone().cancelled_owned());
        let journal = actor.journal.clone();
        let ended = match style {
            Style::Serial => consumer.run(move |one| handle(journal.clone(), vec![one])).await,
            Style::Parallel => {
                consumer.parallelism(PARALLELISM).run(move |one| handle(journal.clone(), vec![one])).await
            }
            Style::Batch => consumer.run_batch(move |batch| handle(journal.clone(), batch)).await,
            Style::Subscription => subscribe(consumer.parallelism(PARALLELISM), journal).await,
        };
        match ended {
            // Its grants are on record as lost.
            Err(rsc::Error::ShutdownTimedOut { .. }) => Ok(()),
            ended => ended.inspect_err(|error| {
                actor.journal.record(What::Erred { cause: error.to_string(), grant: None });
            }),
        }
    };
    actor.persist(consume).await.map(drop)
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
