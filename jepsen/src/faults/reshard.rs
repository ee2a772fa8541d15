//! Changes a stream's shard count, or rolls the last change back. The proof is a new generation.

use anyhow::{Result, ensure};
use rsc::api::{Change, MigrationState, Stream};

use super::{Fault, Need, Strike, Timing};
use crate::bounds::{MIXED_PROOF, SHARDS};

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "reshard",
    about: "scales a stream up or down, or rolls that back, beside each other fault",
    timing: Timing::Throughout,
    needs: &[Need::Records],
    inject: |strike| Box::pin(reshard(strike)),
}];

pub(super) fn some_stream(strike: &mut Strike<'_>) -> Result<String> {
    let streams = strike.world.log()?.facts.streams.iter().map(|stream| stream.name.clone()).collect();
    strike.one_of(streams)
}

pub(super) fn another_count(strike: &mut Strike<'_>, stream: &Stream) -> Result<u32> {
    strike.one_of(SHARDS.filter(|&count| count != stream.shard_count).collect())
}

/// Waits until the stream has a later generation than `before`.
pub(super) async fn published(strike: &Strike<'_>, before: &Stream, how: &str) -> Result<String> {
    let name = before.stream_prefix.as_str();
    strike
        .prove(async || {
            let after = strike.world.admin().stream(name).await?;
            ensure!(after.generation > before.generation, "{name} has no new generation");
            Ok(format!("{name} {how} from {} to {} shards", before.shard_count, after.shard_count))
        })
        .await
}

/// Asks for another shard count, and does not wait for it.
pub(super) async fn begin(strike: &mut Strike<'_>) -> Result<String> {
    let (admin, stream) = (strike.world.admin(), &some_stream(strike)?);
    let before = admin.stream(stream).await?;
    let count = another_count(strike, &before)?;
    admin.scale(stream, count, Change::default()).await?;
    Ok(format!("{stream} went from {} to {count} shards", before.shard_count))
}

async fn reshard(mut strike: Strike<'_>) -> Result<String> {
    // One that another fault made the leader give up must not hold the schedule back.
    strike.patience = MIXED_PROOF;
    let (admin, stream) = (strike.world.admin(), &some_stream(&mut strike)?);
    let before = admin.stream(stream).await?;
    let last = if strike.rng.u8(..5) == 0 { admin.migrations(stream).await?.migrations.pop() } else { None };
    if let Some(last) = last.filter(|last| last.state != MigrationState::RolledBack) {
        admin.rollback(stream, &last.resharding_id, Change::default()).await?;
        return published(&strike, &before, "rolled back").await;
    }
    admin.scale(stream, another_count(&mut strike, &before)?, Change::default()).await?;
    published(&strike, &before, "went").await
}
