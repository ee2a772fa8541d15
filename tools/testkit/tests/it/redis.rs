use rsc_testkit::{Redis, RedisCluster, eventually};

#[tokio::test]
async fn a_restart_keeps_the_port_and_loses_the_data() {
    let redis = Redis::start().await.unwrap();
    redis.call::<()>(&["SET", "k", "v"]).await.unwrap();
    redis.restart().await.unwrap();
    assert_eq!(redis.call::<Option<String>>(&["GET", "k"]).await.unwrap(), None);
}

#[tokio::test]
async fn a_bad_argument_fails_with_the_log() {
    let error = Redis::builder().args(["--no-such-option", "1"]).start().await.unwrap_err();
    assert!(error.to_string().contains("no-such-option"), "{error}");
}

#[tokio::test]
async fn a_server_with_a_password_starts() {
    let redis = Redis::builder().args(["--requirepass", "sesame"]).start().await.unwrap();
    assert!(redis.call::<()>(&["GET", "k"]).await.is_err());
}

#[tokio::test]
async fn a_replica_follows() {
    let primary = Redis::start().await.unwrap();
    let replica = primary.start_replica().await.unwrap();
    primary.call::<()>(&["SET", "k", "v"]).await.unwrap();
    eventually("the copy", async || replica.call(&["EXISTS", "k"]).await.unwrap()).await;
}

#[tokio::test]
async fn a_key_survives_a_migration_a_failover_and_a_takeover() {
    let cluster = RedisCluster::start(3, 1).await.unwrap();
    let slot = cluster.slot_of("k").await.unwrap();
    cluster.node_for("k").await.unwrap().call::<()>(&["SET", "k", "v"]).await.unwrap();

    let target = (cluster.owner(slot).await.unwrap() + 1) % 3;
    cluster.migrate_slot(slot, target).await.unwrap();
    assert_eq!(cluster.owner(slot).await.unwrap(), target);

    let promoted = cluster.failover(target).await.unwrap();
    assert_eq!(cluster.owner(slot).await.unwrap(), promoted);

    cluster.nodes()[promoted].kill();
    assert_eq!(cluster.failover(promoted).await.unwrap(), target);
    assert_eq!(cluster.node_for("k").await.unwrap().call::<String>(&["GET", "k"]).await.unwrap(), "v");
}

#[tokio::test]
async fn a_proxied_cluster_redirects_to_its_proxies() {
    let cluster = Redis::builder().proxied().start_cluster(2, 0).await.unwrap();
    let owner = cluster.owner(cluster.slot_of("k").await.unwrap()).await.unwrap();
    let moved = cluster.nodes()[1 - owner].call::<()>(&["GET", "k"]).await.unwrap_err();
    let proxy = cluster.nodes()[owner].proxy().address().to_string();
    assert!(format!("{moved:#}").contains(&proxy), "{moved:#}");
}
