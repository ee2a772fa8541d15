//! A slow, steady flow of numbered records, which shows when a stream paused.
//!
//! The records cycle through a few keys, one for each shard. Record `n` has key `n % keys`.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use rsc::{Client, Message, Record};
use rsc_protocol::shard_for_key;
use rsc_testkit::retry;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{GROUP, millis};
use crate::report::quantile;

/// The shortest time between records that a timer can keep.
pub(super) const MIN_PERIOD: Duration = Duration::from_millis(1);

/// Records that wait longer than this, in milliseconds, have paused.
pub(super) const PAUSE_MS: f64 = 50.0;

/// A task that can be asked to finish. Dropping it ends it at once.
pub(super) struct Running<T> {
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<T>>,
}

impl<T: Send + 'static> Running<T> {
    pub(super) fn start<F>(work: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        Self { task: AbortOnDropHandle::new(tokio::spawn(work(stop.clone()))), stop }
    }

    pub(super) async fn finish(self) -> Result<T> {
        self.stop.cancel();
        self.task.await?
    }
}

/// When a record was handed to the producer, and when its send succeeded.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) at: Instant,
    pub(super) stored: Instant,
}

/// Sends a record each `period`, to each of `shards` shards in turn.
pub(super) async fn produce(
    client: &Client,
    stream: &str,
    shards: u32,
    period: Duration,
) -> Result<Running<Vec<Sent>>> {
    let count = NonZeroU32::new(shards).context("there is no shard")?;
    let key_of = |shard| {
        (0u32..).map(|key| key.to_string()).find(|key| shard_for_key(key.as_bytes(), count).0 == shard)
    };
    let keys = Vec::from_iter((0..shards).filter_map(key_of));
    let producer = client.producer(stream).await?;
    Ok(Running::start(async move |stop| {
        let (mut sent, mut pending, mut ticks) = (Vec::new(), FuturesUnordered::new(), interval(period));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while !(stop.is_cancelled() && pending.is_empty()) {
            tokio::select! {
                _ = ticks.tick(), if !stop.is_cancelled() => {
                    let (number, at) = (sent.len(), Instant::now());
                    sent.push(Sent { at, stored: at });
                    let record = Record::new(number.to_string()).with_key(keys[number % keys.len()].clone());
                    pending.push(producer.enqueue(record).await?.map_ok(move |_| number));
                }
                Some(number) = pending.next() => sent[number?].stored = Instant::now(),
                else => break,
            }
        }
        producer.close().await?;
        Ok(sent)
    }))
}

/// A record that reached a handler.
#[derive(Clone)]
pub(super) struct Arrival {
    pub(super) number: usize,
    pub(super) at: Instant,
    pub(super) member: String,
}

/// What the members of one group have handled, in order. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Inbox(Arc<Mutex<Vec<Arrival>>>);

impl Inbox {
    pub(super) fn arrivals(&self) -> MutexGuard<'_, Vec<Arrival>> {
        self.0.lock().expect("no holder panics")
    }

    pub(super) fn note(&self, member: &str, payload: &[u8]) -> Result<()> {
        let number = std::str::from_utf8(payload)?.parse()?;
        self.arrivals().push(Arrival { number, at: Instant::now(), member: member.into() });
        Ok(())
    }

    /// Joins [`GROUP`] with the SDK's defaults. It leaves gracefully when it is finished.
    pub(super) fn join(&self, client: &Client, stream: &str) -> Running<()> {
        let (inbox, consumer) = (self.clone(), client.consumer(stream, GROUP));
        let handler = move |message: Message| {
            std::future::ready(inbox.note(message.member().as_str(), message.payload()))
        };
        Running::start(|stop| consumer.shutdown_on(stop.cancelled_owned()).run(handler).err_into())
    }

    /// Waits for all `records`, and returns them by number. It fails unless each came once, in its key's order.
    pub(super) async fn all(&self, records: usize, keys: u32) -> Result<Vec<Arrival>> {
        retry("every record", || async {
            let count = self.arrivals().len();
            if count >= records { Ok(()) } else { Err(format!("{count} of {records} came")) }
        })
        .await?;
        let (mut arrivals, keys) = (self.arrivals().clone(), keys as usize);
        let mut due = Vec::from_iter(0..keys);
        for Arrival { number, .. } in &arrivals {
            let due = &mut due[number % keys];
            ensure!(number == due, "record {number} came where record {due} was due");
            *due += keys;
        }
        arrivals.sort_by_key(|arrival| arrival.number);
        Ok(arrivals)
    }
}

/// The longest, in milliseconds, that a record sent within `window` took until its time in `ends`.
pub(super) fn longest_wait(
    sent: &[Sent],
    window: std::ops::Range<Instant>,
    ends: impl IntoIterator<Item = Instant>,
) -> f64 {
    let within = sent.iter().zip(ends).filter(|(sent, _)| window.contains(&sent.at));
    quantile(within.map(|(sent, end)| millis(end - sent.at)), 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_repeat_a_gap_or_a_swap_within_a_key_fails_the_run() {
        for (numbers, wrong) in [
            ([1, 0, 3, 2], None),
            ([0, 1, 1, 2], Some((1, 3))),
            ([0, 1, 2, 5], Some((5, 3))),
            ([2, 1, 0, 3], Some((2, 0))),
        ] {
            let inbox = Inbox::default();
            numbers.iter().for_each(|number| inbox.note("a", number.to_string().as_bytes()).unwrap());
            let expected = wrong.map(|(came, due)| format!("record {came} came where record {due} was due"));
            assert_eq!(inbox.all(4, 2).await.err().map(|error| error.to_string()), expected);
        }
    }
}
