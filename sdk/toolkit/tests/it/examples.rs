//! The examples run on a Redis Cluster, twice, and find their own results right.

use std::process::Command;

use futures_util::future::join_all;
use rsc_testkit::{Coordinators, RedisCluster, Sandbox};

const EXAMPLES: &[&str] = &["events", "requests", "replicated", "cache"];

#[tokio::test]
async fn the_examples_run_on_a_cluster() {
    let redis = RedisCluster::start(3, 0).await.unwrap();
    let (cluster, sandbox) = (Coordinators::start(1, &redis.url()).await.unwrap(), Sandbox::new().unwrap());
    let built = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples");
    let run_twice = async |name: &str| {
        assert!(built.join(name).exists(), "run `cargo build -p rsc-toolkit --examples` first");
        for run in 1..=2 {
            let mut command = Command::new(built.join(name));
            command
                .env("RSC_URL", cluster.url())
                .env("RSC_TOKEN", cluster.token())
                .env("RSC_REDIS", redis.url());
            let example = sandbox.spawn(&format!("{name}-{run}"), command).unwrap();
            assert!(example.wait().await.unwrap().success(), "{name}, run {run}:\n{}", example.log());
        }
    };
    join_all(EXAMPLES.iter().map(|name| run_twice(name))).await;
}
