//! What a restart of Redis does to streams and categories, with and without an append-only file, and what
//! a switchover does not.

use rsc::api::Condition;
use rsc_event_store::{Event, EventStore, Expected};
use rsc_testkit::{Sentinel, eventually, eventually_ok};

use super::environment::{Environment, Kind, Servers, number};
use crate::world::Finished;

async fn standalone(replicas: usize, args: &[&str]) -> Environment {
    Environment::with_redis_args(Kind::Standalone, replicas, args).await
}

async fn open_account(env: &Environment, payload: &str) -> Finished {
    env.rscctl(&format!("category append bank ada --expect no-stream --type Opened --payload {payload}"))
        .await
}

/// What creating a stream says on standard error. The stream is then given one record.
async fn create_and_fill_orders(env: &Environment, options: &str) -> String {
    let created = env.rscctl(&format!("stream create orders --shards 1 {options}")).await;
    env.feed("produce orders", "1\n").await.ok();
    created.err
}

/// Waits until every server has what the primary came back with.
async fn until_records_everywhere(env: &Environment, records: u64) {
    let primary = &env.servers.all()[0];
    let replicas = env.servers.all().len() as u64 - 1;
    eventually("the replicas to return", async || number(primary, "connected_slaves").await == replicas)
        .await;
    for server in env.servers.all() {
        let has_them = async || server.call::<u64>(&["XLEN", "orders:0"]).await.is_ok_and(|it| it == records);
        eventually("the primary's records", has_them).await;
    }
}

#[tokio::test]
async fn a_primary_without_an_append_only_file_restarts_at_once_and_no_version_is_given_out_twice() {
    let env = standalone(2, &[]).await;
    let primary = &env.servers.all()[0];
    env.rscctl("category create bank").await.fails_with("no append-only file").fails_with("--allow-no-aof");
    assert_eq!(env.admin.streams().await.unwrap(), []);
    env.rscctl("category create bank --shards 1 --allow-no-aof").await.ok();
    // The snapshot has every bucket, and no event.
    primary.call::<()>(&["SAVE"]).await.unwrap();
    let said = create_and_fill_orders(&env, "").await;
    assert!(said.contains("survive a failover") && said.contains("on its replicas too"), "{said}");

    open_account(&env, "first").await.ok();
    primary.restart().await.unwrap();
    open_account(&env, "second").await.fails_with("Redis lost commits");
    until_records_everywhere(&env, 0).await;
    let health = env.until_problem(&["category `bank`", "take no appends"]).await;
    let reports = health.losses.iter().flatten().filter(|loss| loss.cause.contains("category `bank`"));
    assert_eq!((health.status, reports.count()), (Condition::Degraded, 1));
    assert_eq!(env.admin.category("bank").await.unwrap().lost_buckets.len(), 1);

    env.rscctl("category delete bank --yes").await.ok();
    env.rscctl("category create bank --shards 1 --allow-no-aof").await.ok();
    open_account(&env, "second").await.ok();
    env.until_healthy().await;
}

#[tokio::test]
async fn redis_goes_back_to_a_snapshot_while_no_store_is_open_and_the_leader_dies_with_it() {
    let env = standalone(0, &[]).await;
    let (redis, leader) = (&env.servers.all()[0], env.coordinators.node(1));
    let said = env.rscctl("category create bank --shards 1").await.err;
    assert!(said.contains("no replica") && said.contains("a restart loses all since"), "{said}");
    redis.call::<()>(&["SAVE"]).await.unwrap();
    open_account(&env, "first").await.ok();

    leader.kill();
    redis.restart().await.unwrap();
    leader.restart().await.unwrap();
    env.until_problem(&["category `bank`", "take no appends"]).await;
    open_account(&env, "second").await.fails_with("Redis lost commits");
}

#[tokio::test]
async fn a_primary_with_an_append_only_file_restarts_at_once_and_nothing_is_lost_or_reported() {
    let env = standalone(2, &["--appendonly", "yes", "--appendfsync", "always"]).await;
    env.rscctl("category create bank --shards 1").await.ok();
    let said = create_and_fill_orders(&env, "--min-replicas 0").await;
    assert!(
        said.contains("a failover can lose") && said.contains("keeps the data through a restart"),
        "{said}"
    );
    open_account(&env, "first").await.ok();

    env.servers.all()[0].restart().await.unwrap();
    open_account(&env, "second").await.fails_with("is at version 1");
    until_records_everywhere(&env, 1).await;
    assert_eq!(env.admin.audit_category("bank").await.unwrap().lost_buckets, [0; 0]);
    assert_eq!(env.health().await.loss_count, 0);
}

#[tokio::test]
async fn the_leaders_audit_finds_no_loss_in_a_planned_switchover() {
    let servers = Servers::start(Kind::Standalone, 2, &["--appendonly", "yes"]).await;
    let sentinel = Sentinel::start(&servers.all()[0], 2).await.unwrap();
    let env = Environment::on(servers, &sentinel.url(), &sentinel.url(), &[]).await;
    env.rscctl("category create bank --shards 1").await.ok();
    let store = EventStore::open(&env.client, "bank").await.unwrap();
    let old = env.servers.all()[0].address().to_string();

    // Audits run all the while, so some of them see commits that only the old primary has.
    let audits = async {
        loop {
            assert_eq!(env.admin.audit_category("bank").await.unwrap().lost_buckets, [0; 0]);
        }
    };
    let appends = async {
        let (mut version, mut on_the_new_primary) = (0, 0);
        while on_the_new_primary < 20 {
            let event = [Event::new("Noted", "")];
            version = store.append("ada", Expected::Exact(version), &event).await.unwrap().version;
            if version == 20 {
                eventually_ok("a failover", async || {
                    sentinel.call::<()>(&["SENTINEL", "FAILOVER", "main"]).await
                })
                .await;
            }
            let owners = env.client.redis().unwrap().slot_owners().await.unwrap();
            on_the_new_primary += u32::from(owners[0].address != old);
        }
    };
    tokio::select! {
        () = audits => {}
        () = appends => {}
    }
    assert_eq!(env.admin.audit_category("bank").await.unwrap().lost_buckets, [0; 0]);
}
