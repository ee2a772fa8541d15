//! A coordinator and rscctl whose clocks are five hours ahead of Redis's judge ages as if they agreed.

use std::time::Duration;

use jiff::Timestamp;
use rsc::api::Create;
use rsc_testkit::{Redis, Sandbox, eventually_ok};
use serde_json::Value;

use super::environment::shards;
use super::traffic::TestProducer;
use crate::world::{connect, coordinators, feed, get, rscctl};

const HOUR_MS: u64 = 3_600_000;
const AHEAD: [(&str, &str); 3] = [
    ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
    ("FAKETIME", "+5h"),
    ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
];

#[tokio::test]
async fn lag_retention_and_a_seek_by_age_go_by_the_clock_of_redis() {
    let (redis, sandbox) = (Redis::start().await.unwrap(), Sandbox::new().unwrap());
    let builder = coordinators(1, &redis.url());
    let nodes = AHEAD.iter().fold(builder, |it, (name, value)| it.env(name, value)).start().await.unwrap();
    let client = connect(&nodes, &redis.url()).await;
    let (admin, create) = (client.admin(), Create { retention_ms: Some(HOUR_MS), ..shards(1) });
    admin.create_group("orders", "billing", create).await.unwrap();
    TestProducer::start(&client).await.send(0..10).await;

    let overview = async || {
        let overview: Value =
            serde_json::from_str(&get(&nodes, "/coord/v1/monitoring/overview").await).unwrap();
        if overview["streams"][0]["groups"][0]["lag"] == 10 {
            Ok(overview)
        } else {
            Err(overview.to_string())
        }
    };
    let overview = eventually_ok("the lag", overview).await;
    let sampled_at: Timestamp = overview["sampledAt"].as_str().unwrap().parse().unwrap();
    assert!(sampled_at > Timestamp::now() + Duration::from_millis(4 * HOUR_MS), "is faketime installed?");
    assert!(overview["streams"][0]["groups"][0]["lagMs"].as_u64().unwrap() < HOUR_MS, "{overview}");
    assert_eq!(admin.stream_shards("orders").await.unwrap().shards[0].pinned_by, None);

    let mut seek = rscctl(&sandbox, "group seek orders billing --time 1h --dry-run --json");
    seek.envs(AHEAD).env("RSC_URL", nodes.url()).env("RSC_TOKEN", nodes.token());
    assert_eq!(feed(seek, "").await.json()["estimate"]["skipped"], 0);
}
