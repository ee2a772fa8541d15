//! Guards that earlier releases wrote keep working, and those of later ones are left alone.

use rsc_protocol::shard::{Append, Appended, Gate, Refusal, Reset};
use rsc_protocol::{EntryId, Generation, ProducerId, Record, ShardIndex, ShardKey, Version};
use rsc_redis::{ErrorKind, Redis};
use rsc_shard::Shards;

use crate::world::{Shard, fetch};

fn id(text: &str) -> EntryId {
    text.parse().unwrap()
}

async fn server_with(fixture: &str) -> rsc_testkit::Redis {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let mut command = redis::Cmd::new();
        for word in line.split('|') {
            let byte = |at| u8::from_str_radix(&word[at..at + 2], 16).unwrap();
            match word.starts_with("0x") {
                true => command.arg(Vec::from_iter((2..word.len()).step_by(2).map(byte))),
                false => command.arg(word),
            };
        }
        command.exec_async(&mut connection).await.unwrap();
    }
    server
}

#[tokio::test]
async fn a_guard_of_layout_2_and_its_batches_open() {
    let server = server_with(include_str!("../fixtures/layout-2.txt")).await;
    let mut shard = Shard::unprovisioned(Shards::new(Redis::connect(&server.url()).await.unwrap()));
    shard.spec.shard.key = ShardKey::plain(&"orders".parse().unwrap(), ShardIndex(3));

    let fetched = shard.fetch(&shard.grant(15), id("1000-0"), 100).await.unwrap();
    let expected = [
        ("1000-1", Record::new("b").with_key("ORD")),
        ("1000-2", Record::default().with_field("x", "1").with_field("y", "2")),
        ("1000-3", Record::new("d")),
        ("2000-0", Record::new("e")),
        ("2000-1", Record::new("").with_key("")),
    ];
    assert_eq!(fetched.entries, expected.map(|(at, record)| rsc_protocol::Entry { id: id(at), record }));
    let view = shard.view().await;
    assert_eq!((view.length, view.first, view.groups[0].lag), (6, Some(id("1000-0")), Some(5)));
}

#[tokio::test]
async fn a_guard_of_layout_1_opens() {
    let server = server_with(include_str!("../fixtures/layout-1.txt")).await;
    let mut shard = Shard::unprovisioned(Shards::new(Redis::connect(&server.url()).await.unwrap()));
    let (mut removed, orders) = (shard.clone(), "orders".parse().unwrap());
    shard.spec.shard.key = ShardKey::plain(&orders, ShardIndex(3));

    let grant = shard.grant(15);
    let fetched = shard.fetch(&grant, id("1000-0"), 1).await.unwrap();
    assert_eq!((fetched.generation, fetched.cut), (Generation(2), Some(id("1000-1"))));
    assert_eq!(fetched.entries[0].record, Record::new("b").with_key("ORD"));
    let claimed = shard.claim(&grant).await.unwrap();
    assert_eq!(
        (claimed.position, claimed.entries_read, claimed.acked),
        (id("1000-0"), Some(1), vec![id("2000-0")])
    );
    assert_eq!(shard.append(5, 2).await, Appended::Stored { first: id("2000-0") });
    let refused = Append { producer: ProducerId(2), ..shard.batch(1, 1) };
    assert_eq!(shard.send(&refused).await, Appended::Refused(Refusal::Sealed));

    shard.spec.groups[0].reset = Some((Version(12), Reset::Latest));
    let view = shard.sync(|spec| (spec.generation.0, spec.gate) = (2, Gate::Sealed)).await;
    assert_eq!((view.cut, view.groups[0].epoch.0, view.groups[0].lag), (Some(id("2000-1")), 15, Some(3)));
    assert_eq!(shard.trim(0, 0).await, 1);

    removed.spec.shard.key = ShardKey::tagged(&orders, ShardIndex(4), 417);
    assert_eq!(removed.append(2, 1).await, Appended::Stored { first: id("9000000000000-3") });
    assert_eq!(removed.sync(|_| ()).await.last, id("9000000000000-3"));
}

#[tokio::test]
async fn a_guard_of_a_later_layout_is_refused() {
    let server = rsc_testkit::Redis::start().await.unwrap();
    let shard = Shard::at(&server.url()).await;
    shard.run("HSET GUARD layout 3").await;
    let fetch = fetch(&shard.grant(30), EntryId::ZERO, 1);
    for error in [
        shard.shards.append(&shard.batch(1, 1)).await.unwrap_err(),
        shard.shards.fetch(&fetch).await.unwrap_err(),
        shard.shards.sync(&shard.spec).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        assert!(error.to_string().contains("upgrade"), "{error}");
    }
}
