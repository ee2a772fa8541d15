//! The most that a packed stream could take: the SDK's batches, compressed by its code, and a bare `XADD` for each.
//!
//! The records are encoded and sorted into full batches beforehand. No guard is checked, and nothing stops a repeat.

use anyhow::{Context, Result, ensure};

use super::load::{Load, SHARDS};
use super::redis_streams::Streams;
use super::side::{Side, all_of};
use super::{RecordCost, Stopwatch};
use crate::environment::Environment;

/// Runs one round, and then clears `env`.
pub(crate) async fn run(env: &Environment, load: &Load) -> Result<RecordCost> {
    let streams = Streams::create(env, SHARDS).await?;
    let batches = Vec::from_iter((0..SHARDS).map(|stream| {
        let records = |batch| Iterator::map(batch, |number| load.encoded(number)).collect::<Vec<_>>();
        load.batches(stream).map(records).collect::<std::sync::Arc<[_]>>()
    }));
    let writers = streams.streams.iter().cloned().zip(batches.clone());
    let writers = writers.map(|((key, mut connection), batches)| async move {
        for records in &*batches {
            let batch = rsc_shard::pack(records).context("a batch cannot be packed")?;
            let mut xadd = redis::cmd("XADD");
            xadd.arg(&*key).arg("*").arg("batch").arg(&batch[..]).exec_async(&mut connection).await?;
        }
        Ok(())
    });

    let stopwatch = Stopwatch::start(&streams).await?;
    all_of(writers.collect()).await?;
    let cost = stopwatch.stop(&streams, load).await?;

    let (sent, stored) = (batches.iter().map(|it| it.len()).sum::<usize>(), streams.stored().await?);
    ensure!(stored == sent, "{sent} batches were sent and {stored} stored");
    env.clear().await.map(|()| cost)
}
