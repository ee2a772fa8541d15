//! Shards on the primaries of a Redis Cluster.

use rsc_testkit::eventually;

use super::site::{Kind, Servers, Site, on_both, shards};
use super::traffic::{Reader, Sender};

on_both!(one_consumer_owns_256_shards);

#[tokio::test]
async fn any_name_and_count_is_spread_evenly_also_after_a_reshard() {
    let site = Site::start(Kind::Cluster, 0).await;
    let Servers::Cluster(cluster) = &site.servers else { unreachable!() };
    for (name, counts) in [("orders", [6, 4, 11]), ("a", [1, 2, 7]), ("user.events", [12, 13, 5])] {
        site.admin.create_stream(name, shards(counts[0])).await.unwrap();
        for count in counts {
            if count != counts[0] {
                site.scale(name, count).await;
            }
            let (storage, mut loads) = (site.admin.stream_shards(name).await.unwrap(), [0; 3]);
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
    let site = Site::with_billing(Kind::Cluster, shards(6)).await;
    Sender::start(&site.client).await.send(0..3000).await;
    let primaries = site.admin.stream_shards("orders").await.unwrap().primaries;
    let text = site.rscctl("stream describe orders").await.ok();
    assert_eq!(primaries.iter().map(|primary| primary.records.unwrap()).sum::<u64>(), 3000);
    for (primary, server) in primaries.iter().zip(site.servers.all()) {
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

    site.servers.run("CONFIG SET cluster-require-full-coverage no").await;
    site.servers.all()[2].kill();
    let partial = async || {
        let primaries = site.admin.stream_shards("orders").await.unwrap().primaries;
        Vec::from_iter(primaries.iter().map(|primary| primary.records.is_some())) == [true, true, false]
    };
    eventually("the dead primary's records to be unknown", partial).await;
    assert!(site.rscctl("stream describe orders").await.ok().contains("shards cannot be read"));
}

async fn one_consumer_owns_256_shards(kind: Kind) {
    let site = Site::with_billing(kind, shards(256)).await;
    let (sender, reader) = (Sender::start(&site.client).await, Reader::start(&site.client, "billing"));
    eventually("all shards to be assigned", async || reader.leases().len() >= 256).await;
    for number in 0..1024 {
        drop(sender.producer.enqueue(rsc::Record::new(number.to_string())).await.unwrap());
    }
    reader.until_handled(0..1024).await;

    // An idle shard is prompt because its bell is subscribed to, where a sweep would take its time.
    let bells = async || {
        let mut bells = 0;
        for server in site.servers.all() {
            bells += server.call::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"]).await.unwrap().len();
        }
        bells == 256
    };
    eventually("a bell for each shard", bells).await;
    sender.send(1024..1025).await;
    reader.until_handled(1024..1025).await;
    for server in site.servers.all() {
        let clients: String = server.call(&["CLIENT", "LIST"]).await.unwrap();
        assert!(clients.matches("resp=3").count() <= 8, "{clients}");
        assert!(!server.call::<String>(&["INFO", "errorstats"]).await.unwrap().contains("CROSSSLOT"));
    }
}
