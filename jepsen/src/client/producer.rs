//! Sends keyed records in bursts, and never sends one again: every retry is the SDK's own.

use std::time::Duration;

use anyhow::Result;
use rsc::{Record, SendError};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::context::ClientContext;
use super::payload;
use crate::history::{Kind, Place, RecordId};
use crate::limits::{BURST, KEYS};

fn key_name(key: u32) -> String {
    format!("key-{key}")
}

pub(super) async fn run(ctx: &ClientContext, stream: &str, timeout: Duration) -> Result<()> {
    let (lines, skip, rate) = match &ctx.config.input {
        Some((input, sent)) => (input.load()?, *sent, input.rate),
        None => (Vec::new(), 0, ctx.config.rate),
    };
    // It starts over at the end, so that every fault meets the input.
    let mut lines = lines.iter().cycle().skip(skip);
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    let start = async || {
        let journal = ctx.journal.clone();
        let report = move |lost: rsc::LostWrites| {
            journal.record(Kind::DataLoss { report: lost.to_string(), shard: Some(lost.shard.0) });
        };
        client.producer(stream).timeout(timeout).on_data_loss(report).await
    };
    let Some(producer) = ctx.retry_transient(start).await? else { return Ok(()) };

    let outcomes = TaskTracker::new();
    let mut seq = 0;
    while !ctx.leave.is_cancelled() {
        let burst = fastrand::u32(1..=BURST);
        let mut key = 0;
        for index in 0..burst {
            // Order is at risk only between records of one key that are on their way together.
            if index == 0 || fastrand::u8(..3) == 0 {
                key = fastrand::u32(..KEYS);
            }
            seq += 1;
            let (key, name, text) = match lines.next() {
                Some(line) => (line.key_number, line.key.clone(), line.text.as_str()),
                None => (key, key_name(key), ""),
            };
            let record = Record::new(payload::write(RecordId(ctx.config.process, seq), text));
            ctx.journal.record(Kind::Send { seq, key });
            let (pending, journal) = (producer.enqueue(record.with_key(name)).await, ctx.journal.clone());
            outcomes.spawn(async move {
                journal.record(match async { pending?.await }.await {
                    Ok(receipt) => Kind::Stored { seq, place: Place(receipt.shard.0, receipt.id) },
                    Err(SendError::NotStored(cause)) => Kind::NotStored { seq, cause: cause.to_string() },
                    Err(SendError::Unknown(cause)) => Kind::MaybeStored { seq, cause: cause.to_string() },
                });
            });
        }
        sleep(Duration::from_secs_f64(2.0 * fastrand::f64() * f64::from(burst) / f64::from(rate))).await;
    }
    outcomes.close();
    outcomes.wait().await;
    Ok(producer.close().await?)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// Otherwise a shard would look stuck for want of records.
    #[test]
    fn every_shard_of_every_count_has_a_key() {
        for count in crate::limits::SHARDS {
            let shard =
                |key| rsc_protocol::shard_for_key(key_name(key).as_bytes(), count.try_into().unwrap());
            assert_eq!(HashSet::<_>::from_iter((0..KEYS).map(shard)).len(), count as usize);
        }
    }
}
