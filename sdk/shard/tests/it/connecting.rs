//! The connections and the permissions that shards need.

use futures_util::future::join_all;
use rsc_protocol::shard::{
    Append, Appended, Gate, HeldAction, MoveHeld, Outputs, RelayOutcome, Reset, UpdateHeld, UpdateSource,
};
use rsc_protocol::{EntryId, Generation, MinReplicas, ShardIndex, Version};
use rsc_redis::{ErrorKind, Redis};
use rsc_testkit::{Port, RedisCluster, eventually_ok};

use crate::owner::{ALL, LOW, reason};
use crate::sources::outputs;
use crate::world::{Shard, notified};

#[tokio::test]
async fn hundreds_of_shards_share_a_few_connections_to_each_primary() {
    let (cluster, dead) = (RedisCluster::start(3, 0).await.unwrap(), Port::reserve().unwrap());
    let redis =
        Shard::at(&format!("redis://{},{}", dead.address(), cluster.urls()[1])).await.shards.redis().clone();
    let watches = join_all((0..256).map(async |_| {
        let shard = Shard::on(redis.clone()).await;
        let mut watch = shard.shards.watch(&shard.spec.shard.key);
        notified(&mut watch).await;
        shard.fill(1).await;
        notified(&mut watch).await;
        assert_eq!(
            shard.fetch(&shard.claim_epoch(30).await, EntryId::ZERO, 9).await.unwrap().entries.len(),
            1
        );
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
    notified(&mut watch).await;
    let batch = Append { min_replicas: MinReplicas::fixed(1), ..shard.batch(1, 3) };
    let stored = eventually_ok("an append", async || shard.shards.append(&batch).await).await;
    let Appended::Stored { first } = stored else { panic!("{stored:?}") };
    notified(&mut watch).await;
    let grant = shard.claim_epoch(30).await;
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
async fn each_documented_user_can_do_its_part_with_slices_held_keys_and_sources() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let manual = include_str!("../../../../docs/guides/redis.md");
    for rule in manual.split("\nACL SETUSER").skip(1).filter_map(|rest| rest.split("```").next()) {
        server
            .call::<()>(&Vec::from_iter(["ACL", "SETUSER"].into_iter().chain(rule.split_whitespace())))
            .await
            .unwrap();
    }
    let url = |user: &str| format!("redis://{user}:PASSWORD@{}", server.address());
    let mut leader = Shard::at(&url("rsc-coordinator")).await;
    let target = Shard::on(leader.shards.redis().clone()).await;
    let shards = rsc_shard::Shards::new(Redis::connect(&url("rsc-client")).await.unwrap());
    let client = Shard { shards, ..leader.clone() };

    let records = client.store_keys(["k"; 6]).await;
    server
        .call::<()>(&["XREADGROUP", "GROUP", "billing", "old", "STREAMS", client.key(), ">"])
        .await
        .unwrap();
    client.own(LOW, 30).await;
    let (mut owner, _) = client.own(ALL, 31).await;
    owner.hold(&records[..5]).await;
    owner.claim().await.unwrap();
    owner.give_up(&records[0]).await.unwrap();
    assert_eq!(owner.read("k").await, records[1..5]);
    owner.commit(&records[4], 5, 5).await.unwrap();

    let emitted = outputs(owner.progress.claim, vec![rsc_protocol::Record::new("a")]);
    let update = UpdateHeld { outputs: Some(emitted.clone()), ..owner.request([]) };
    client.shards.update_held(&update).await.unwrap().unwrap();
    client
        .emit(&owner.grant, records[4].entry.id, Outputs { claim: emitted.claim + 1, ..emitted })
        .await
        .unwrap();
    let floor = client.source(&client.outbox()).await.batches[0].last();
    client.source(&UpdateSource { floor, ..client.outbox() }).await;
    client.source(&client.import(1, true)).await;
    assert_eq!(
        [client.relay(1, 1, 2).await, client.relay(1, 1, 2).await],
        [RelayOutcome::Stored, RelayOutcome::Open]
    );
    let listed = leader.shards.producers(&leader.spec.shard).await.unwrap();
    assert_eq!(leader.shards.scan_guards().await.unwrap().len(), 2);
    assert!(leader.shards.forget_producer(&leader.spec.shard, &listed[0].name).await.unwrap());

    leader.skip(records[5].entry.id, None).await;
    leader.manage("k", HeldAction::GiveUpMany(1, reason())).await;
    leader.redrive(&leader.redrive_of("k")).await;
    leader.shards.held_memory(&leader.of()).await.unwrap();
    let (version, generation, targets) = (Version(40), Generation(2), [target.spec.shard.clone()].into());
    let request = MoveHeld { of: leader.of(), shard: ShardIndex(0), version, generation, targets };
    leader.shards.move_held(&request).await.unwrap().unwrap();
    assert_eq!((target.held_keys().await[0].held.records, leader.group().await.dead_letters), (4, 3));
    leader.sync(|spec| spec.groups[0].reset = Some((spec.version, Reset::Latest))).await;
    leader.sync(|spec| spec.groups.clear()).await;
    target.delete(50, false).await;
    assert_eq!(server.call::<Vec<redis::Value>>(&["ACL", "LOG"]).await.unwrap(), []);
}
