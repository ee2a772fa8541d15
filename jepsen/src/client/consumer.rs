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
use super::trouble::{Fate, Troubles};
use crate::history::{ConsumeMode, Grant, Journal, Kind, RecordId};
use crate::limits::{
    FAILS_ONE_IN, PARALLELISM, POLL, RETRY, SHUTDOWN_TIMEOUT, SLOW_MS, SLOW_ONE_IN, TROUBLED_BATCH,
};

fn grant_of(lease: &ShardLease) -> Grant {
    Grant { shard: lease.shard.0, token: lease.fencing_token.0, keys: lease.keys }
}

/// The application.
#[derive(Clone)]
struct Handler {
    journal: Journal,
    troubles: Troubles,
}

impl Handler {
    /// Records that the application has `message`.
    fn begin(&self, message: &Message) -> (RecordId, Grant) {
        // No producer has this process number, so the checkers see a record that nobody sent.
        let record = payload::read(message.payload()).unwrap_or(RecordId(0, 0));
        let grant = grant_of(message.lease());
        let moved_from = Some(message.shard().0).filter(|&shard| shard != grant.shard);
        let sequence = Some(message.sequence().to_string());
        self.journal.record(Kind::Begin { record, grant, id: message.id(), moved_from, sequence });
        (record, grant)
    }

    /// Handles records that succeed or fail together.
    async fn handle(self, messages: Vec<Message>) -> Result<()> {
        let (fails, mut longest) = (fastrand::u32(..FAILS_ONE_IN) == 0, Duration::ZERO);
        for message in &messages {
            match self.troubles.fate(message) {
                Fate::Takes(time) => longest = longest.max(time),
                Fate::Waits(delay) if messages.len() == 1 => {
                    self.journal.record(Kind::Delayed { record: self.begin(message).0 });
                    message.retry_after(delay);
                    return Ok(());
                }
                Fate::Waits(_) | Fate::Fails => {
                    // The key may have gone down only since its earlier records were looked at.
                    let first = messages.iter().find(|it| it.key() == message.key()).unwrap_or(message);
                    self.journal.record(Kind::Failed { record: self.begin(first).0 });
                    bail!("its key is down");
                }
            }
        }
        for message in &messages {
            let (record, grant) = self.begin(message);
            work(std::mem::take(&mut longest)).await;
            if fails {
                self.journal.record(Kind::Failed { record });
                bail!("a failure on purpose");
            }
            self.journal.record(Kind::Done { record, grant });
        }
        Ok(())
    }

    async fn handle_and_commit(self, delivery: Delivery) {
        let (record, grant) = self.begin(&delivery);
        let fate = self.troubles.fate(&delivery);
        match fate {
            Fate::Takes(time) => work(time).await,
            Fate::Fails => {}
            Fate::Waits(delay) => {
                self.journal.record(Kind::Delayed { record });
                return delivery.retry_after(delay);
            }
        }
        if matches!(fate, Fate::Fails) || fastrand::u32(..FAILS_ONE_IN) == 0 {
            self.journal.record(Kind::Failed { record });
            return;
        }
        let asked = self.journal.record(Kind::Done { record, grant });
        self.journal.record(match delivery.commit().await {
            Ok(()) => Kind::Committed { record, grant, asked },
            Err(error) => Kind::Erred { cause: error.to_string(), grant: Some(grant) },
        });
    }
}

async fn work(least: Duration) {
    let slow = (fastrand::u32(..SLOW_ONE_IN) == 0).then(|| Duration::from_millis(fastrand::u64(SLOW_MS)));
    let time = least.max(slow.unwrap_or_default());
    if !time.is_zero() {
        sleep(time).await;
    }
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

pub(super) async fn run(
    ctx: &ClientContext,
    stream: &str,
    group: &str,
    style: ConsumeMode,
    troubled: bool,
) -> Result<()> {
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    let consume = async || {
        let consumer = recorded(ctx, client.consumer(stream, group))
            .member_id(format!("{MEMBER_PREFIX}{}", ctx.config.process))
            .retry_backoff(RETRY.0, RETRY.1)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .shutdown_on(ctx.leave.clone().cancelled_owned());
        let handler =
            Handler { journal: ctx.journal.clone(), troubles: Troubles::new(&ctx.config, troubled) };
        let ended = match style {
            ConsumeMode::Serial => consumer.run(move |one| handler.clone().handle(vec![one])).await,
            ConsumeMode::Parallel => {
                consumer.parallelism(PARALLELISM).run(move |one| handler.clone().handle(vec![one])).await
            }
            ConsumeMode::Batch => {
                let consumer = if troubled { consumer.batch_size(TROUBLED_BATCH) } else { consumer };
                consumer.run_batch(move |batch| handler.clone().handle(batch)).await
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
