//! Changes a stream's format while its clients run. The proof is that producers then store their batches the new way.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use rsc::api::Update;
use rsc_protocol::StreamFormat;
use tokio::time::timeout;

use super::attempt::Attempt;
use super::fault::faults;
use crate::history::{Kind, Place};
use crate::limits::{MIXED_PROOF_TIMEOUT, RECENT_BATCHES};

faults! {
    /// changes a stream from plain to packed or back, beside each other fault
    "change-format": Throughout, needs [Records] => |attempt| change_format(attempt);
}

/// The millisecond that Redis, which has this machine's clock, gave its entries so long `ago`.
fn redis_ms(ago: Duration) -> Result<u64> {
    Ok((SystemTime::UNIX_EPOCH.elapsed()? - ago).as_millis() as u64)
}

async fn change_format(mut attempt: Attempt<'_>) -> Result<String> {
    // Another fault may have stopped the producers, which must not hold the schedule back.
    attempt.proof_timeout = MIXED_PROOF_TIMEOUT;
    let world = attempt.world;
    let streams = world.history()?.index.one_group_of_each_stream();
    let (number, stream, group) = attempt.one_of(streams)?;
    let (format, name) = match world.admin().stream(&stream).await?.settings.format {
        StreamFormat::Plain => (StreamFormat::Packed, "packed"),
        StreamFormat::Packed => (StreamFormat::Plain, "plain"),
    };
    let entries_since = async |ms| {
        world.entries(number, &world.admin().group_shards(&stream, &group).await?.shards, ms).await
    };
    match format {
        StreamFormat::Packed => _ = world.journal.record(Kind::Packed { stream: number }),
        // Its batches may be trimmed before the run ends.
        StreamFormat::Plain => {
            _ = timeout(MIXED_PROOF_TIMEOUT, entries_since(redis_ms(RECENT_BATCHES)?)).await
        }
    }
    world.admin().update_stream(&stream, Update { format: Some(format), ..Update::default() }).await?;
    let changed = redis_ms(Duration::ZERO)?;
    attempt
        .prove(async || {
            let entries = timeout(MIXED_PROOF_TIMEOUT, entries_since(changed)).await??;
            let shows = match format {
                StreamFormat::Packed => entries.iter().any(|&(_, records)| records > 1),
                // Three plain entries in one millisecond were hardly sent one by one.
                StreamFormat::Plain => entries.windows(3).any(|run| {
                    let (Place(shard, id), _) = run[0];
                    run == [0, 1, 2].map(|offset| (Place(shard, id.plus(offset)), 1))
                }),
            };
            ensure!(shows, "no batch of {stream} was stored {name}");
            Ok(format!("{stream} is {name}"))
        })
        .await
}
