//! Adopting shards while their old clients run.

use std::collections::BTreeMap;

use rsc::api::Adopt;
use tokio_util::sync::CancellationToken;

use super::fixtures::Journal;
use crate::world::{Kind, World, on_both};

on_both!(an_adoption_under_traffic_outlives_its_leader_and_loses_and_repeats_nothing);

const KEYS: [&str; 3] = ["orders:0", "orders:1", "orders:2"];

/// Writes and reads as clients of another coordinator do, until `stop`. It leaves every third entry pending,
/// and returns the records that it wrote and those that it acknowledged.
async fn old_clients(world: &World, stop: &CancellationToken) -> (usize, Vec<String>) {
    type Streams = Vec<(String, Vec<(String, BTreeMap<String, String>)>)>;
    let (mut written, mut acknowledged) = (0, Vec::new());
    for round in 0.. {
        for key in KEYS {
            let redis = world.server_of(key).await;
            for _ in 0..2 {
                let add = ["XADD", key, "NOMKSTREAM", "*", "payload", &written.to_string()];
                redis.call::<String>(&add).await.unwrap();
                written += 1;
            }
            let read = ["XREADGROUP", "GROUP", "billing", "old", "COUNT", "1", "STREAMS", key, ">"];
            let (id, mut fields) = redis.call::<Streams>(&read).await.unwrap().remove(0).1.remove(0);
            if round % 3 != 0 {
                assert_eq!(redis.call::<u64>(&["XACK", key, "billing", &id]).await.unwrap(), 1);
                acknowledged.push(fields.remove("payload").unwrap());
            }
        }
        if round >= 5 && stop.is_cancelled() {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    (written, acknowledged)
}

async fn an_adoption_under_traffic_outlives_its_leader_and_loses_and_repeats_nothing(kind: Kind) {
    let (world, journal) = (World::start(kind, 3).await, Journal::default());
    for key in KEYS {
        let create = ["XGROUP", "CREATE", key, "billing", "$", "MKSTREAM"];
        world.server_of(key).await.call::<()>(&create).await.unwrap();
    }
    // Of an adoption's requests to Redis, only a sync names the stream's overflow.
    let sync = world.server_of(KEYS[1]).await.proxy().hold_request("push-back");
    let stop = CancellationToken::new();
    let adopt = async {
        let kill = async {
            sync.caught().await;
            world.coordinators.leader().await.unwrap().kill();
        };
        let (adoption, ()) = tokio::join!(world.admin.adopt_stream("orders", Adopt::default()), kill);
        assert_eq!(adoption.unwrap().shard_count, 3);
        sync.release().await;
        stop.cancel();
    };
    let ((written, mut handled), ()) = tokio::join!(old_clients(&world, &stop), adopt);

    let new = journal.run(journal.member(&world.client, "new"));
    world.until_lag("billing", 0).await;
    new.stop().await.unwrap();
    handled.extend(journal.payloads());
    let mut handled = Vec::from_iter(handled.iter().map(|payload| payload.parse::<usize>().unwrap()));
    handled.sort_unstable();
    assert_eq!(handled, Vec::from_iter(0..written));
    assert_eq!(world.admin.health().await.unwrap().loss_count, 0);
}
