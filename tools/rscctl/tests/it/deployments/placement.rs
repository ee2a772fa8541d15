//! Shards on the primaries of a Redis Cluster.

use rsc_testkit::eventually;

use super::environment::{Environment, Kind, Servers, on_standalone_and_cluster, shards};
use super::traffic::{TestConsumer, TestProducer};

on_standalone_and_cluster!(one_consumer_owns_256_shards);

#[tokio::test]
async fn any_name_and_count_is_spread_evenly_also_after_a_reshard() {
    let env = Environment::start(Kind::Cluster, 0).await;
    let Servers::Cluster(cluster) = &env.servers else { unreachable!() };
    for (name, counts) in [("orders", [6, 4, 11]), ("a", [1, 2, 7]), ("user.events", [12, 13, 5])] {
        env.admin.create_stream(name, shards(counts[0])).await.unwrap();
        for count in counts {
            if count != counts[0] {
                env.scale(name, count).await;
            }
            let (storage, mut loads) = (env.admin.stream_shards(name).await.unwrap(), [0; 3]);
            for shard in storage.shards.iter().filter(|shard| !shard.removed) {
                let owner =
                    cluster.owner(cluster.slot_of(shard.stream_key.as_str()).await.unwrap()).await.unwrap();
                assert_eq!(shard.primary, Some(cluster.nodes()[owner].address().to_string()));
                loads[owner] += 1;
            }
            assert!(
                loads.iter().all(|&load| load == count / 3 || load == count.div_ceil(3)),
                "{name}: {loads:?}"
            );
            assert_eq!(Vec::from_iter(storage.primaries.iter().map(|primary| primary.shard_count)), loads);
        }
    }
}

#[tokio::test]
async fn describe_shows_each_primary_and_goes_on_when_one_is_down() {
    let env = Environment::with_billing(Kind::Cluster, shards(6)).await;
    TestProducer::start(&env.client).await.send(0..3000).await;
    let primaries = env.admin.stream_shards("orders").await.unwrap().primaries;
    let text = env.rscctl("stream describe orders").await.ok();
    assert_eq!(primaries.iter().map(|primary| primary.records.unwrap()).sum::<u64>(), 3000);
    for (primary, server) in primaries.iter().zip(env.servers.all()) {
        assert_eq!(primary.node_id, Some(server.call(&["CLUSTER", "MYID"]).await.unwrap()));
        assert!(primary.memory_bytes > primary.records, "{primary:?}");
        let row = text.lines().find(|line| line.starts_with(&server.address().to_string())).unwrap();
        let row = Vec::from_iter(row.split_whitespace());
        assert_eq!(
            (row[2], row[3].replace(',', "").parse().ok(), row[5]),
            ("2", primary.records, "KiB"),
            "{text}"
        );
    }

    env.servers.run("CONFIG SET cluster-require-full-coverage no").await;
    env.servers.all()[2].kill();
    let partial = async || {
        let primaries = env.admin.stream_shards("orders").await.unwrap().primaries;
        Vec::from_iter(primaries.iter().map(|primary| primary.records.is_some())) == [true, true, false]
    };
    eventually("the dead primary's records to be unknown", partial).await;
    assert!(env.rscctl("stream describe orders").await.ok().contains("shards cannot be read"));
}

async fn one_consumer_owns_256_shards(kind: Kind) {
    let env = Environment::with_billing(kind, shards(256)).await;
    let (sender, reader) =
        (TestProducer::start(&env.client).await, TestConsumer::start(&env.client, "billing"));
    eventually("all shards to be assigned", async || reader.leases().len() >= 256).await;
    for number in 0..1024 {
        drop(sender.producer.enqueue(rsc::Record::new(number.to_string())).await.unwrap());
    }
    reader.until_handled(0..1024).await;

    // An idle shard's records arrive promptly because the consumer subscribes to its notifications. Polling would be
    // slow.
    let channels = async || {
        let mut channels = 0;
        for server in env.servers.all() {
            channels += server.call::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"]).await.unwrap().len();
        }
        channels == 256
    };
    eventually("a subscription for each shard", channels).await;
    sender.send(1024..1025).await;
    reader.until_handled(1024..1025).await;
    for server in env.servers.all() {
        let clients: String = server.call(&["CLIENT", "LIST"]).await.unwrap();
        assert!(clients.matches("resp=3").count() <= 8, "{clients}");
        assert!(!server.call::<String>(&["INFO", "errorstats"]).await.unwrap().contains("CROSSSLOT"));
    }
}
