//! Changes a stream's shard count, or rolls the last change back. The proof is a new generation.

use anyhow::{Result, ensure};
use rsc::api::{Change, MigrationState};

use super::{Fault, Need, Strike, Timing};
use crate::bounds::SHARDS;

pub(super) const FAULTS: &[Fault] = &[Fault {
    name: "reshard",
    about: "scales a stream up or down, or rolls that back, beside each other fault",
    timing: Timing::Throughout,
    needs: &[Need::Records],
    inject: |mut strike| {
        Box::pin(async move {
            let stream = some_stream(&mut strike)?;
            reshard(&mut strike, &stream).await
        })
    },
}];

pub(super) fn some_stream(strike: &mut Strike<'_>) -> Result<String> {
    let streams = strike.world.log()?.facts.streams.iter().map(|stream| stream.name.clone()).collect();
    strike.one_of(streams)
}

pub(super) async fn reshard(strike: &mut Strike<'_>, stream: &str) -> Result<String> {
    let admin = &strike.world.admin;
    let before = admin.stream(stream).await?;
    let last = if strike.rng.u8(..5) == 0 { admin.migrations(stream).await?.migrations.pop() } else { None };
    let how = match last.filter(|last| last.state != MigrationState::RolledBack) {
        Some(last) => {
            admin.rollback(stream, &last.resharding_id, Change::default()).await.map(|_| "rolled back")?
        }
        None => {
            let count = strike.one_of(SHARDS.filter(|&count| count != before.shard_count).collect())?;
            admin.scale(stream, count, Change::default()).await.map(|_| "went")?
        }
    };
    let after = admin.stream(stream).await?;
    ensure!(after.generation > before.generation, "{stream} has no new generation yet");
    Ok(format!("{stream} {how} from {} to {} shards", before.shard_count, after.shard_count))
}
