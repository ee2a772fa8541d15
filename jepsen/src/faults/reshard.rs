//! Changes a stream's shard count, or rolls the last change back. The proof is a new generation.

use anyhow::{Result, ensure};
use rsc::api::{Change, MigrationState, Stream};

use super::attempt::Attempt;
use super::fault::faults;
use crate::limits::MIXED_PROOF_TIMEOUT;

faults! {
    /// scales a stream up or down, or rolls that back, beside each other fault
    "reshard": Throughout, needs [Records] => |attempt| reshard(attempt);
}

pub(super) fn some_stream(attempt: &mut Attempt<'_>) -> Result<String> {
    let streams = attempt.world.history()?.index.streams.iter().map(|stream| stream.name.clone()).collect();
    attempt.one_of(streams)
}

pub(super) fn another_count(attempt: &mut Attempt<'_>, stream: &Stream) -> Result<u32> {
    let counts = attempt.world.load().shard_counts(stream.stream_prefix.as_str());
    attempt.one_of(counts.filter(|&count| count != stream.shard_count).collect())
}

/// Waits until the stream has a later generation than `before`.
async fn published(attempt: &Attempt<'_>, before: &Stream, how: &str) -> Result<String> {
    let name = before.stream_prefix.as_str();
    attempt
        .prove(async || {
            let after = attempt.world.admin().stream(name).await?;
            ensure!(after.generation > before.generation, "{name} has no new generation");
            Ok(format!("{name} {how} from {} to {} shards", before.shard_count, after.shard_count))
        })
        .await
}

/// Changes the shard count of a stream that was `before`, and waits for the new generation.
pub(super) async fn scale_and_wait(attempt: &Attempt<'_>, before: &Stream, count: u32) -> Result<String> {
    // Asking again for the same count starts no second reshard.
    let name = before.stream_prefix.as_str();
    attempt.prove(async || Ok(attempt.world.admin().scale(name, count, Change::default()).await?)).await?;
    published(attempt, before, "went").await
}

/// Asks for another shard count, and does not wait for it.
pub(super) async fn begin(attempt: &mut Attempt<'_>) -> Result<String> {
    let (admin, stream) = (attempt.world.admin(), &some_stream(attempt)?);
    let before = admin.stream(stream).await?;
    let count = another_count(attempt, &before)?;
    admin.scale(stream, count, Change::default()).await?;
    Ok(format!("{stream} went from {} to {count} shards", before.shard_count))
}

async fn reshard(mut attempt: Attempt<'_>) -> Result<String> {
    // One that another fault made the leader give up must not hold the schedule back.
    attempt.proof_timeout = MIXED_PROOF_TIMEOUT;
    let (admin, stream) = (attempt.world.admin(), &some_stream(&mut attempt)?);
    let before = admin.stream(stream).await?;
    let last = if attempt.rng.u8(..5) == 0 { admin.migrations(stream).await?.migrations.pop() } else { None };
    if let Some(last) = last.filter(|last| last.state != MigrationState::RolledBack) {
        admin.rollback(stream, &last.resharding_id, Change::default()).await?;
        return published(&attempt, &before, "rolled back").await;
    }
    admin.scale(stream, another_count(&mut attempt, &before)?, Change::default()).await?;
    published(&attempt, &before, "went").await
}
