//! Connections, replicas and writes for the tests. Those of `rsc-shard` use them too.

use std::collections::BTreeSet;
use std::time::Duration;

use rsc_protocol::MinReplicas;
use rsc_redis::{Error, Options, Script};
use rsc_testkit::{Redis, eventually_ok};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const ONE: MinReplicas = MinReplicas::fixed(1);

pub(crate) async fn connect(urls: &str, timeout: Duration) -> rsc_redis::Redis {
    let mut options = Options::default();
    options.timeout = timeout;
    let connect = async || rsc_redis::Redis::connect_with(urls, options.clone()).await;
    eventually_ok("a connection", connect).await
}

/// Adds a number to the set that [`numbers`] reads.
pub(crate) async fn write(redis: &rsc_redis::Redis, number: u64, replicas: MinReplicas) -> Result<(), Error> {
    let script = Script::new("return redis.call('HSET', KEYS[1], ARGV[1], '')");
    redis.run_confirmed(script.call(&["numbers"]).arg(number), replicas).await.map(drop)
}

pub(crate) async fn numbers(server: &Redis) -> BTreeSet<u64> {
    eventually_ok("the numbers", || server.call(&["HKEYS", "numbers"])).await
}

/// A primary whose replicas all confirm writes.
pub(crate) async fn replicated(count: usize) -> (Redis, Vec<Redis>) {
    let (primary, mut replicas) = (Redis::start().await.unwrap(), Vec::new());
    for _ in 0..count {
        replicas.push(primary.start_replica().await.unwrap());
    }
    let (redis, all) = (connect(&primary.url(), TIMEOUT).await, MinReplicas::fixed(count as u32));
    eventually_ok("the replicas", async || write(&redis, 0, all).await).await;
    (primary, replicas)
}
