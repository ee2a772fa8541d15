//! Sends keyed records in bursts, and never sends one again: every retry is the SDK's own.

use std::time::Duration;

use anyhow::Result;
use rsc::{Record, SendError};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::Actor;
use crate::bounds::{BURST, KEYS};
use crate::history::{Place, RecordId, What};

fn key_name(key: u32) -> String {
    format!("key-{key}")
}

pub(super) async fn run(actor: &Actor, stream: &str, timeout: Duration) -> Result<()> {
    let Some(client) = actor.connect().await? else { return Ok(()) };
    let start = async || {
        let journal = actor.journal.clone();
        let report =
            move |lost: rsc::LostWrites| _ = journal.record(What::DataLoss { report: lost.to_string() });
        client.producer(stream).timeout(timeout).on_data_loss(report).await
    };
    let Some(producer) = actor.persist(start).await? else { return Ok(()) };

    let outcomes = TaskTracker::new();
    let mut seq = 0;
    while !actor.leave.is_cancelled() {
        let burst = fastrand::u32(1..=BURST);
        let mut key = 0;
        for index in 0..burst {
            // Order is at risk only between records of one key that are on their way together.
            if index == 0 || fastrand::u8(..3) == 0 {
                key = fastrand::u32(..KEYS);
            }
            seq += 1;
            let record = Record::new(serde_json::to_vec(&RecordId(actor.orders.process, seq))?);
            actor.journal.record(What::Send { seq, key });
            let (pending, journal) =
                (producer.enqueue(record.with_key(key_name(key))).await, actor.journal.clone());
            outcomes.spawn(async move {
                journal.record(match async { pending?.await }.await {
                    Ok(receipt) => What::Stored { seq, place: Place(receipt.shard.0, receipt.id) },
                    Err(SendError::NotStored(cause)) => What::NotStored { seq, cause: cause.to_string() },
                    Err(SendError::Unknown(cause)) => What::MaybeStored { seq, cause: cause.to_string() },
                });
            });
        }
        sleep(Duration::from_secs_f64(
            2.0 * fastrand::f64() * f64::from(burst) / f64::from(actor.orders.rate),
        ))
        .await;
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
        for count in crate::bounds::SHARDS {
            let shard =
                |key| rsc_protocol::shard_for_key(key_name(key).as_bytes(), count.try_into().unwrap());
            assert_eq!(HashSet::<_>::from_iter((0..KEYS).map(shard)).len(), count as usize);
        }
    }
}
