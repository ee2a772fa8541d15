//! A stream's named producers. They live in the guard of its shard 0, so nothing here writes to the Raft log.

use rsc_protocol::http::{ProducerForgotten, ProducerStatus, Producers};
use rsc_protocol::shard::ShardRef;
use rsc_protocol::{ProducerName, ShardIndex, StreamName};

use super::context::LeaderContext;
use super::redis::call;
use crate::error::Result;

/// None if the stream was scaled to 0 and that shard is gone, which it is only without names.
async fn keeper(cx: &LeaderContext, stream: &StreamName) -> Result<Option<ShardRef>> {
    let shards = cx.read_linearizable(|state| state.shards(stream)).await?;
    Ok(shards.into_iter().find(|(index, _)| *index == ShardIndex(0)).map(|(_, shard)| shard))
}

pub(crate) async fn list(cx: &LeaderContext, stream: &StreamName) -> Result<Producers> {
    let Some(shard) = keeper(cx, stream).await? else { return Ok(Producers { producers: Vec::new() }) };
    let details = call(cx, cx.coordinator.shards.producers(&shard)).await?;
    let producers = details.into_iter().map(|it| ProducerStatus {
        producer_name: it.name,
        stored_through: it.stored_through,
        runs: it.runs,
        closed: it.is_closed,
        idle_ms: it.idle.as_millis() as u64,
    });
    Ok(Producers { producers: producers.collect() })
}

pub(crate) async fn forget(
    cx: &LeaderContext,
    stream: &StreamName,
    name: &ProducerName,
) -> Result<ProducerForgotten> {
    let was_known = match keeper(cx, stream).await? {
        Some(shard) => call(cx, cx.coordinator.shards.forget_producer(&shard, name)).await?,
        None => false,
    };
    Ok(ProducerForgotten { producer_name: name.clone(), was_known })
}
