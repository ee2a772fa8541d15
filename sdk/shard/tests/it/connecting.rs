//! The deployments and logins that a URL can name.

use futures_util::future::join_all;
use rsc_protocol::shard::{Append, Appended, Gate};
use rsc_protocol::{EntryId, MinReplicas, SlotMap};
use rsc_shard::{ErrorKind, Redis};
use rsc_testkit::{Authority, Port, RedisCluster, Sentinel, eventually_ok};

use crate::world::{Shard, rung};

#[tokio::test]
async fn a_lazy_handle_fails_while_redis_is_down_and_works_once_it_is_up() {
    let server =
        rsc_testkit::Redis::builder().args(["--maxmemory-policy", "allkeys-lru"]).start().await.unwrap();
    server.kill();
    let redis = Redis::lazy(&server.url()).unwrap();
    let error = redis.ping().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.is_retryable()),
        (ErrorKind::Unreachable, false, true)
    );
    assert_eq!(error.node(), Some(server.address().to_string().as_str()));

    server.restart().await.unwrap();
    let topology = eventually_ok("the topology", async || redis.topology().await).await;
    assert_eq!((topology.is_cluster, &topology.slots), (false, &SlotMap::single()));
    let primary = &topology.primaries[0];
    assert!(primary.may_evict_shards() && primary.wait_allowed && primary.used_memory > 0, "{primary:?}");
}

#[tokio::test]
async fn hundreds_of_shards_share_a_few_connections_to_each_primary() {
    let (cluster, dead) = (RedisCluster::start(3, 0).await.unwrap(), Port::reserve().unwrap());
    let redis =
        Shard::at(&format!("redis://{},{}", dead.address(), cluster.urls()[1])).await.shards.redis().clone();
    let watches = join_all((0..256).map(async |_| {
        let shard = Shard::on(redis.clone()).await;
        let mut watch = shard.shards.watch(&shard.spec.shard.key);
        rung(&mut watch).await;
        shard.fill(1).await;
        rung(&mut watch).await;
        assert_eq!(shard.fetch(&shard.own(30).await, EntryId::ZERO, 9).await.unwrap().entries.len(), 1);
        (shard, watch)
    }))
    .await;

    let topology = redis.topology().await.unwrap();
    assert!(topology.is_cluster);
    for (shard, _) in &watches[..8] {
        let primary = &topology.primaries[topology.slots.primary_of(shard.spec.shard.key.slot()).unwrap()];
        assert_eq!(primary.address, cluster.node_for(shard.key()).await.unwrap().address().to_string());
    }
    for node in cluster.nodes() {
        let clients: String = node.call(&["CLIENT", "LIST"]).await.unwrap();
        assert_eq!(clients.lines().filter(|client| client.contains("resp=3")).count(), 4, "{clients}");
    }
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_anything_less_is_named() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let _replica = server.start_replica().await.unwrap();
    let manual = include_str!("../../../../docs/guides/redis.md");
    // One user plays both parts here. The tests of rscctl keep them apart.
    for rule in manual.split("\nACL SETUSER").skip(1).filter_map(|rest| rest.split("```").next()) {
        let rule = ["ACL", "SETUSER", "rsc"].into_iter().chain(rule.split_whitespace().skip(1));
        server.call::<()>(&rule.collect::<Vec<_>>()).await.unwrap();
    }
    let url = |password: &str| format!("redis://rsc:{password}@{}", server.address());

    let mut shard = Shard::at(&url("PASSWORD")).await;
    let mut watch = shard.shards.watch(&shard.spec.shard.key);
    rung(&mut watch).await;
    let batch = Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 3) };
    let stored = eventually_ok("an append", async || shard.shards.append(&batch).await).await;
    let Appended::Stored { first } = stored else { panic!("{stored:?}") };
    rung(&mut watch).await;
    let grant = shard.own(30).await;
    shard.fetch(&grant, first, 1).await.unwrap();
    shard.commit(&grant, first.plus(1), 2).await.unwrap();
    shard.sync(|spec| spec.gate = Gate::Sealed).await;
    assert_eq!(shard.trim(0, 0).await, 2);
    shard.delete(40, false).await;
    shard.sync(|spec| (spec.shard.incarnation.0, spec.version.0, spec.gate) = (50, 50, Gate::Open)).await;
    shard.shards.redis().ping().await.unwrap();
    assert!(shard.shards.redis().topology().await.unwrap().primaries[0].wait_allowed);

    for (sequence, denied) in (1..).zip(["-wait", "-xadd", "-evalsha"]) {
        server.call::<()>(&["ACL", "SETUSER", "rsc", denied]).await.unwrap();
        let error = shard
            .shards
            .append(&Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(sequence, 1) })
            .await
            .unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Permission, false), "{error}");
    }
    assert!(!shard.shards.redis().topology().await.unwrap().primaries[0].wait_allowed);

    server.call::<()>(&["CONFIG", "SET", "requirepass", "other"]).await.unwrap();
    for url in [url("hunter2"), server.url()] {
        let error = Redis::connect(&url).await.unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Auth, false), "{error}");
        assert!(!format!("{error} {error:?} {:?}", Redis::lazy(&url)).contains("hunter2"));
    }
}

#[tokio::test]
async fn tls_trusts_the_private_ca_and_no_other() {
    let (ours, other, port) =
        (Authority::new().unwrap(), Authority::new().unwrap(), Port::reserve().unwrap());
    let _server = rsc_testkit::Redis::builder().args(ours.redis_args(port.number())).start().await.unwrap();

    let Authority { ca, cert, key, .. } = &ours;
    let url = |ca: &str| format!("rediss://{}?ca={ca}&cert={cert}&key={key}", port.address());
    assert_eq!(Shard::at(&url(ca)).await.fill(2).await.len(), 2);
    let error = Redis::connect(&url(&other.ca)).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Tls, false), "{error}");
}

#[tokio::test]
async fn of_several_standalone_servers_the_one_primary_is_used() {
    let old = rsc_testkit::Redis::start().await.unwrap();
    let new = old.start_replica().await.unwrap();
    assert!(Redis::connect(&new.url()).await.unwrap_err().to_string().contains("replica"));
    let urls = format!("{},{}", new.url(), old.url());
    let shard = Shard::at(&urls).await;
    let batch = Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 1) };
    eventually_ok("an append", async || shard.shards.append(&batch).await).await;

    new.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    assert!(Redis::connect(&urls).await.unwrap_err().to_string().contains("both primaries"));
    old.call::<()>(&["REPLICAOF", "127.0.0.1", &new.address().port().to_string()]).await.unwrap();
    assert!(matches!(shard.append(2, 1).await, Appended::Stored { .. }));
    assert_eq!(new.call::<u32>(&["XLEN", shard.key()]).await.unwrap(), 2);
}

#[tokio::test]
async fn sentinel_leads_to_the_new_primary() {
    let old = rsc_testkit::Redis::start().await.unwrap();
    let new = old.start_replica().await.unwrap();
    let sentinel = Sentinel::start(&old, 1).await.unwrap();
    let url = |name: &str| sentinel.url().replace("main", name);
    let shard = Shard::at(&url("main")).await;
    for (url, advice) in
        [(url("other"), "no primary called"), (format!("redis://:watch@{}", sentinel.address()), "+sentinel")]
    {
        let error = Redis::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains(advice) && !error.is_retryable(), "{error}");
    }
    let batch = Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 1) };
    eventually_ok("an append", async || shard.shards.append(&batch).await).await;

    old.kill();
    eventually_ok("an append", async || shard.shards.append(&shard.batch(2, 1)).await).await;
    assert_eq!(new.call::<u32>(&["XLEN", shard.key()]).await.unwrap(), 2);
}
