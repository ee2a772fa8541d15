//! `rscctl doctor` on sound and unsound deployments.

use rsc_testkit::Redis;
use serde_json::Value;

use super::environment::{Environment, Kind, Servers, on_standalone_and_cluster, shards};
use crate::world::{Finished, feed};

on_standalone_and_cluster!(a_sound_deployment_passes_every_check_without_the_config_command);

/// The findings that are not `ok`, as `level check`.
fn complaints(ended: &Finished) -> Vec<String> {
    let report: Value = serde_json::from_str(&ended.out).unwrap();
    assert_eq!(ended.code, Some((report["problems"] != 0).into()), "{ended:?}");
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["level"] != "ok");
    let named = findings.map(|finding| {
        assert!(finding["advice"].is_string(), "{finding}");
        format!("{} {}", finding["level"], finding["check"]).replace('"', "")
    });
    named.collect()
}

async fn a_sound_deployment_passes_every_check_without_the_config_command(kind: Kind) {
    let args = ["--appendonly", "yes", "--maxmemory", "1gb", "--rename-command", "CONFIG", ""];
    let env = Environment::with_redis_args(kind, 1, &args).await;
    env.create("billing", shards(4)).await;
    let text = env.rscctl("doctor").await.ok();
    for check in ["version", "eviction", "persistence", "replicas", "memory", "placement", "guards"] {
        assert!(text.lines().any(|line| line.split_whitespace().take(2).eq(["ok", check])), "{text}");
    }
    assert!(text.ends_with("0 problems, 0 warnings.\n"), "{text}");
}

#[tokio::test]
async fn each_finding_has_advice_and_only_problems_fail_the_command() {
    let env = Environment::with_billing(Kind::Cluster, shards(3)).await;
    let Servers::Cluster(cluster) = &env.servers else { unreachable!() };
    let bare = ["warning persistence", "warning replicas", "warning memory"];
    assert_eq!(complaints(&env.rscctl("doctor --json").await), bare);

    for shard in env.shards().await {
        cluster.migrate_slot(shard.redis_slot, 0).await.unwrap();
    }
    cluster.nodes()[1].call::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]).await.unwrap();
    let found = complaints(&env.rscctl("doctor --json").await);
    assert_eq!(found, [&["problem eviction"][..], &bare, &["warning placement"]].concat());

    let (elsewhere, mut command) = (Redis::start().await.unwrap(), env.command("doctor --json"));
    command.env("RSC_REDIS", elsewhere.url());
    assert!(complaints(&feed(command, "").await).contains(&"problem redis".into()));

    let mut command = env.command("doctor --json");
    command.env_remove("RSC_URL");
    let found = complaints(&feed(command, "").await);
    assert_eq!(found, [&["problem eviction"][..], &bare, &["problem coordinators"]].concat());
}
