//! The memory that Redis needs to hold records, against plain entries.

use anyhow::{Context, Result, ensure};
use redis::InfoDict;

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::flow::redis_streams::Streams;
use crate::flow::{Load, Payload, SHARDS, Side, sdk};
use crate::report::{Measure, Report};

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (load, name) = match bench.options.records.as_ref().zip(bench.options.key_field.as_ref()) {
        Some((file, key_field)) => (
            Load::from_file(file, key_field)?,
            format!("`{}`", file.file_name().unwrap_or_default().display()),
        ),
        None => (Load::sized(bench, 200_000, Payload::Json), "100 B of JSON".to_owned()),
    };
    let env = bench.env(Topology::default()).await?;
    let ours = async || {
        let stream = sdk::Stream::create(&env, SHARDS).await?;
        let shards = env.client.admin().routing(&stream.name).await?.shards;
        let keys =
            shards.iter().flat_map(|it| [it.stream_key.to_string(), rsc_shard::guard_key(&it.stream_key)]);
        bytes_each(&env, &stream, &load, keys.collect()).await
    };
    let plain = async || {
        let streams = Streams::create(&env, SHARDS).await?;
        bytes_each(&env, &streams, &load, streams.keys()).await
    };
    let what = format!("Redis's memory for {} records of {name}", load.records);
    let measure = Measure::cost(what, "B/record", env.redis.baseline("plain entries"));
    Ok(Report::new(bench.compare(measure.target(bench.by_format(None, Some(4.0))), 3, ours, plain).await?))
}

/// Stores the load, and sees how much Redis's allocator gets back when the keys are deleted. `MEMORY USAGE` would leave
/// out what the allocator rounds up, and the growth of `used_memory` would count the clients' buffers.
async fn bytes_each(env: &Environment, side: &impl Side, load: &Load, keys: Vec<String>) -> Result<f64> {
    side.produce(load).await?;
    let stored = side.stored().await?;
    ensure!(stored == load.records, "{} records were sent and {stored} stored", load.records);

    let mut connection = env.redis.connection(0).await?;
    redis::cmd("CONFIG").arg(&["SET", "lazyfree-lazy-user-del", "no"]).exec_async(&mut connection).await?;
    let mut delete = async |keys: &[String]| {
        let mut at_once = redis::pipe();
        at_once.atomic().cmd("INFO").arg("memory").del(keys).cmd("INFO").arg("memory");
        let (before, deleted, after): (InfoDict, usize, InfoDict) =
            at_once.query_async(&mut connection).await?;
        let used = |info: InfoDict| info.get::<f64>("used_memory").context("INFO has no used_memory");
        anyhow::Ok((deleted, used(before)? - used(after)?))
    };
    // Redis allocates a command's statistics when it first runs.
    delete(&[env.key()]).await?;
    let (deleted, freed) = delete(&keys).await?;
    ensure!(deleted == keys.len(), "only {deleted} of {} keys were there", keys.len());
    env.clear().await?;
    Ok(freed / load.records as f64)
}
