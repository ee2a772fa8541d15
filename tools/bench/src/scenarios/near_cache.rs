//! A hit in the near cache beside a plain `GET`, and a cache's memory while its keys come and go.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rsc_toolkit::Toolkit;

use super::toolkit::on_a_worker;
use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::report::{Measure, Report};

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (toolkit, value) = (Toolkit::new(&env.client, "bench")?, "x".repeat(100));
    let cache = toolkit.cache::<String, String>("near", Duration::from_secs(3600)).near(64 << 20).await?;
    let keys = Vec::from_iter((0..bench.size(10, 1000)).map(|_| env.key()));
    let connection = env.redis.connection(0).await?;
    for key in &keys {
        cache.put(key, &value).await?;
        redis::cmd("SET").arg(key).arg(&value).exec_async(&mut connection.clone()).await?;
    }
    try_join_all(keys.iter().map(|key| cache.get(key))).await?;

    let nanos_each = |began: Instant, reads: usize| began.elapsed().as_secs_f64() * 1e9 / reads as f64;
    let ours = async || {
        let (began, reads) = (Instant::now(), bench.size(100, 500_000));
        for key in keys.iter().cycle().take(reads) {
            ensure!(black_box(cache.get(key).await?).as_ref() == Some(&value), "a value is wrong");
        }
        Ok(nanos_each(began, reads))
    };
    let baseline = async || {
        let (keys, value, mut connection) = (keys.clone(), value.clone(), connection.clone());
        let (began, reads) = (Instant::now(), bench.size(10, 5000));
        on_a_worker(async move {
            for key in keys.iter().cycle().take(reads) {
                let found: String = redis::cmd("GET").arg(key).query_async(&mut connection).await?;
                ensure!(found == value, "a value is wrong");
            }
            Ok(())
        })
        .await?;
        Ok(nanos_each(began, reads))
    };
    let hit = Measure::cost("Near-cache hit, 100 B", "ns", env.redis.baseline("`GET`")).target(100.0);
    let hit = bench.compare(hit, 5, ours, baseline).await?;
    let growth = churn(bench, &env, &toolkit, &value).await?;
    Ok(Report::new(hit).figure("Redis's memory after three times the churn in both caches", growth, "×"))
}

/// Writes new keys that soon expire, and compares Redis's memory at the end with that after a third.
async fn churn(bench: &Bench, env: &Environment, toolkit: &Toolkit, value: &str) -> Result<f64> {
    let ttl = Duration::from_millis(200);
    let cache = toolkit.cache::<usize, String>("churn", ttl).await?;
    let indexed = toolkit.indexed_cache("indexed", ttl, |(id, _): &(usize, String)| *id);
    let indexed = indexed.index("hundred", |(id, _)| id / 100).await?;
    let (mut used, batches) = (Vec::new(), bench.size(1, 200));
    for third in 0..3 {
        for batch in third * batches..(third + 1) * batches {
            let entries = Vec::from_iter((0..100).map(|n| (100 * batch + n, value.to_owned())));
            try_join_all(entries.iter().map(|(id, value)| cache.put(id, value))).await?;
            indexed.upsert_all(&entries).await?;
        }
        used.push(env.redis.sum("memory", "used_memory").await?);
    }
    Ok(used[2] / used[0])
}
