//! Sends keyed records in bursts, and never sends one again: every retry is the SDK's own.

use std::time::Duration;

use anyhow::Result;
use rsc::{Producer, Record, SendError};
use rsc_protocol::KeyHash;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;

use super::context::ClientContext;
use super::keys::key_name;
use super::{driven, payload};
use crate::history::{Kind, Place, RecordId};
use crate::limits::{BURST, LONG_TIMEOUT_MS, PACE_SLACK};

enum Via {
    Sdk(Producer),
    Driver(driven::Producer),
}

/// A producer that records each send and its outcome.
struct Sender<'a> {
    ctx: &'a ClientContext,
    via: Via,
    seq: u64,
    outcomes: TaskTracker,
}

impl<'a> Sender<'a> {
    /// Returns `None` if the client is told to leave first.
    async fn start(ctx: &'a ClientContext, stream: &str, timeout: Duration) -> Result<Option<Self>> {
        let sender = |via| Self { ctx, via, seq: 0, outcomes: TaskTracker::new() };
        if let Some(command) = &ctx.config.driver {
            return Ok(driven::Producer::start(ctx, command, stream, timeout)
                .await?
                .map(Via::Driver)
                .map(sender));
        }
        let Some(client) = ctx.connect().await? else { return Ok(None) };
        let start = async || {
            let journal = ctx.journal.clone();
            let report = move |lost: rsc::LostWrites| {
                journal.record(Kind::DataLoss { report: lost.to_string(), shard: Some(lost.shard.0) });
            };
            client.producer(stream).timeout(timeout).on_data_loss(report).await
        };
        let producer = ctx.retry_transient(start).await?;
        Ok(producer.map(Via::Sdk).map(sender))
    }

    async fn send(&mut self, key: u32, name: String, text: &str) -> Result<()> {
        self.seq += 1;
        let (seq, journal) = (self.seq, self.ctx.journal.clone());
        let payload = payload::write(RecordId(self.ctx.config.process, seq), text);
        journal.record(Kind::Send { seq, key, hash: Some(KeyHash::of(Some(name.as_bytes()))) });
        let pending = match &mut self.via {
            Via::Sdk(producer) => producer.enqueue(Record::new(payload).with_key(name)).await,
            Via::Driver(driver) => return driver.send(seq, name, payload).await,
        };
        self.outcomes.spawn(async move {
            journal.record(match async { pending?.await }.await {
                Ok(receipt) => Kind::Stored { seq, place: Place(receipt.shard.0, receipt.id) },
                Err(SendError::NotStored(cause)) => Kind::NotStored { seq, cause: cause.to_string() },
                Err(SendError::Unknown(cause)) => Kind::MaybeStored { seq, cause: cause.to_string() },
            });
        });
        Ok(())
    }

    async fn close(self) -> Result<()> {
        self.outcomes.close();
        self.outcomes.wait().await;
        match self.via {
            Via::Sdk(producer) => Ok(producer.close().await?),
            Via::Driver(driver) => driver.close().await,
        }
    }
}

pub(super) async fn run(ctx: &ClientContext, stream: &str, timeout: Duration) -> Result<()> {
    let (load, mut rng) = (ctx.config.load, fastrand::Rng::with_seed(ctx.config.seed).fork());
    let (lines, skip, rate) = match &ctx.config.input {
        Some((input, sent)) => (input.load()?, *sent, input.rate),
        None => (Vec::new(), 0, load.rate),
    };
    // It starts over at the end, so that every fault meets the input.
    let mut lines = lines.iter().cycle().skip(skip);
    let Some(mut sender) = Sender::start(ctx, stream, timeout).await? else { return Ok(()) };
    let mut pace = Pace::new(rate);
    while !ctx.leave.is_cancelled() {
        let burst = fastrand::u32(1..=BURST);
        let mut key = 0;
        for index in 0..burst {
            // Order is at risk only between records of one key that are on their way together.
            if index == 0 || fastrand::u8(..3) == 0 {
                key = fastrand::u32(..load.keys(stream));
            }
            match lines.next() {
                Some(line) => sender.send(line.key_number, line.key.clone(), &line.text).await?,
                None => {
                    sender.send(key, key_name(key), &payload::padding(&mut rng, load.large_share())).await?
                }
            }
        }
        pace.pause_after(burst).await;
    }
    sender.close().await
}

/// Keeps bursts at a number of records a second, however long it takes to send them.
pub(super) struct Pace {
    rate: u32,
    due: Instant,
}

impl Pace {
    pub(super) fn new(rate: u32) -> Self {
        Self { rate, due: Instant::now() }
    }

    /// Waits for a random time.
    pub(super) async fn pause_after(&mut self, burst: u32) {
        let gap = Duration::from_secs_f64(2.0 * fastrand::f64() * f64::from(burst) / f64::from(self.rate));
        self.due = self.due.max(Instant::now() - PACE_SLACK) + gap;
        sleep_until(self.due).await;
    }
}

pub(super) async fn backlog(ctx: &ClientContext, stream: &str, keys: &[u32]) -> Result<()> {
    let timeout = Duration::from_millis(LONG_TIMEOUT_MS);
    let Some(mut sender) = Sender::start(ctx, stream, timeout).await? else { return Ok(()) };
    for &key in keys {
        sender.send(key, key_name(key), payload::BACKLOG).await?;
    }
    ctx.leave.cancelled().await;
    sender.close().await
}
