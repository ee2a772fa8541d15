//! Guards that earlier releases wrote keep working, and those of later ones are left alone.

use rsc_protocol::shard::*;
use rsc_protocol::{EntryId, Generation, ProducerId, Record, ShardIndex, ShardKey, Version};
use rsc_redis::{ErrorKind, Redis};
use rsc_shard::Shards;

use crate::owner::{DAY, HIGH, LOW, Owner, range};
use crate::sources::{encoded, outputs, stage_commit};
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

const SLICES: &str = include_str!("../fixtures/slices-1.txt");
const SOURCES: &str = include_str!("../fixtures/sources-1.txt");

async fn shard_with(fixture: &str) -> (rsc_testkit::Redis, Shard) {
    let server = server_with(fixture).await;
    let mut shard = Shard::unprovisioned(Shards::new(Redis::connect(&server.url()).await.unwrap()));
    (shard.spec.shard.key, shard.spec.fresh) =
        (ShardKey::plain(&"orders".parse().unwrap(), ShardIndex(3)), false);
    (server, shard)
}

#[tokio::test]
async fn slices_and_held_keys_of_format_1_open() {
    let (_server, shard) = shard_with(SLICES).await;
    let group = shard.group().await;
    let slices = Vec::from_iter(group.slices.iter().map(|it| (it.keys, it.epoch.0, it.position)));
    assert_eq!(slices, [(range(LOW), 30, id("1000-2")), (range(HIGH), 32, id("1000-0"))]);
    assert_eq!(
        (group.lag, group.held),
        (Some(6), HeldTotals { keys: 2, records: 3, bytes: 408, has_keyless: true })
    );

    let progress = SliceProgress { claim: 2, updates: 1, passed: 2 };
    let mut owner = Owner { shard: shard.clone(), grant: shard.slice_grant(LOW, 30), progress };
    assert_eq!(owner.check().await, Ok(()));
    let read = Vec::from_iter(
        owner.read("").await.iter().map(|it| (it.id(), it.generation.0, it.entry.record.clone())),
    );
    let at = |shard, text| RecordId { shard: ShardIndex(shard), id: id(text) };
    let record = |payload| Record::new(payload).with_key("");
    assert_eq!(read, [(at(1, "900-0"), 1, record("a")), (at(3, "1000-1"), 2, record("c"))]);
    let listed = shard.held_keys().await.remove(1);
    let HeldKey { through, retry, .. } = listed.held;
    assert_eq!((through, retry.attempts, retry.failures, retry.is_delayed), (id("1000-1"), 3, 2, true));
    assert!(listed.error == "no route" && retry.due_in > DAY && listed.age > DAY, "{listed:?}");

    let (_, claimed) = shard.own(HIGH, 33).await;
    assert_eq!(
        (claimed.ahead, claimed.acked),
        (vec![(range("c000-ffff"), id("1000-3"))], vec![id("2000-0")])
    );
    assert_eq!(shard.claim(&shard.slice_grant("0000-00ff", 25)).await, Err(Denied::Fenced));
}

#[tokio::test]
async fn slices_and_held_keys_of_a_later_format_are_refused() {
    let (server, shard) = shard_with(SLICES).await;
    let claim = Claim { grant: shard.slice_grant(LOW, 30), seen: None, forked: false, number: 3 };
    server.call::<()>(&["HSET", &shard.held_key(), "totals", "2 other words"]).await.unwrap();
    let mut errors = vec![
        shard.shards.claim(&claim).await.unwrap_err(),
        shard.shards.held_keys(&shard.of(), None, 1).await.unwrap_err(),
    ];
    server.call::<()>(&["HSET", &shard.guard(), "slices:billing", "2 other words"]).await.unwrap();
    errors.push(shard.shards.fetch(&fetch(&claim.grant, EntryId::ZERO, 1)).await.unwrap_err());
    errors.push(shard.shards.inspect(&shard.spec.shard).await.unwrap_err());
    for error in errors {
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("upgrade"), "{error}");
    }
}

#[tokio::test]
async fn marks_and_sources_of_format_1_open() {
    let (_server, mut shard) = shard_with(SOURCES).await;
    shard.spec.generation = Generation(2);
    let mark = |number, token| Mark { number, token };
    let parts = [SourceId::Bucket(17), SourceId::Routed(0xab)].map(RelayPart::query).into();
    let relayed = shard.shards.relay(&Relay { parts, holder: 1, ..shard.relay_of(0, 1, 0) }).await.unwrap();
    assert_eq!(
        relayed,
        Relayed { outcome: RelayOutcome::Fenced, marks: vec![mark(3, 0xfe), mark(u64::MAX, 6)] }
    );

    let import = shard.source(&shard.import(77, false)).await;
    assert_eq!((import.holder, import.first, import.floor, import.is_forgotten), (2, 10, mark(40, 4), false));
    let route = Route {
        revision: 9,
        source: 0xab,
        incarnation: shard.spec.shard.incarnation,
        generation: Generation(2),
        shards: vec![shard.spec.shard.key.clone()],
        earlier: vec![vec![mark(u64::MAX - 1, 5), Mark::default()]],
    };
    assert_eq!(import.route.as_deref(), Some(&route));

    let committed =
        shard.emit(&shard.grant(30), id("1000-0"), outputs(4, vec![Record::new("d")])).await.unwrap();
    let outbox = shard.source(&shard.outbox()).await;
    let batch =
        |after, token, records: &[Record]| OutboxBatch { after, token, records: encoded(records.to_vec()) };
    let batches = [
        batch(mark(5, 1), 2, &[Record::new("a").with_key("k"), Record::new("b")]),
        batch(mark(7, 2), 3, &[Record::new("c").with_key("")]),
        batch(mark(8, 3), 4, &[Record::new("d")]),
    ];
    assert_eq!((&outbox.batches[..], outbox.route.unwrap().source), (&batches[..], 7));
    assert_eq!(committed.outboxed, [Outboxed { after: mark(8, 3), bytes: 549 + 12 + 256 }]);
    let view = shard.view().await;
    assert_eq!((view.producers, view.groups[0].outputs), (1, Some(4)));
}

#[tokio::test]
async fn a_source_that_is_damaged_or_of_a_later_format_is_refused_and_kept() {
    let (server, shard) = shard_with(SOURCES).await;
    let later = [&[2][..], &crc32fast::hash(&[2]).to_le_bytes()].concat();
    let stored = async |field| server.call::<Vec<u8>>(&["HGET", &shard.guard(), field]).await.unwrap();
    let mut flipped = stored("outbox:11/out/7/records").await;
    *flipped.iter_mut().find(|byte| **byte == b'c').unwrap() = b'd';
    for (field, value, says) in [
        ("outbox:11/out/7/records", flipped, "damaged"),
        ("outbox:11/out/7/records", stored("outbox:11/out/5/records").await, "damaged"),
        ("outbox:11/out/7/records", later.clone(), "upgrade"),
        ("outbox:11/out/7", b"words".into(), "cannot be read"),
        ("outbox:11/out/route", Vec::new(), "damaged"),
        ("outbox:11/out/route", later, "upgrade"),
        ("outbox:11/out", b"1 words".into(), "cannot be read"),
        ("outbox:11/out", b"2 words".into(), "upgrade"),
        ("source:import", b"2 words".into(), "upgrade"),
        ("mark:2:00000000000000ab", b"words".into(), "not a mark"),
    ] {
        let whole = stored(field).await;
        shard.set_field(field, value).await;
        let error = match field {
            "source:import" => shard.shards.producers(&shard.spec.shard).await.unwrap_err(),
            "outbox:11/out" => {
                let commit = stage_commit(&shard.grant(30), id("1000-0"), outputs(4, vec![Record::new("d")]));
                shard.shards.commit(&commit).await.unwrap_err()
            }
            _ if field.starts_with("outbox") => {
                shard.shards.update_source(&shard.outbox()).await.unwrap_err()
            }
            _ => {
                let relay = Relay { generation: Generation(2), ..shard.relay_of(0xab, 1, 1) };
                shard.shards.relay(&relay).await.unwrap_err()
            }
        };
        let text = error.to_string();
        assert!(text.contains(field) && text.contains(says) && !error.is_retryable(), "{field}: {text}");
        assert_eq!(error.kind() == ErrorKind::Unsupported, says == "upgrade", "{text}");
        shard.set_field(field, whole).await;
    }
    assert_eq!((shard.source(&shard.outbox()).await.batches.len(), shard.view().await.length), (2, 1));
}

#[tokio::test]
async fn a_released_guard_takes_slices_and_keeps_its_layout() {
    let server = server_with(include_str!("../fixtures/layout-1.txt")).await;
    let mut shard = Shard::unprovisioned(Shards::new(Redis::connect(&server.url()).await.unwrap()));
    shard.spec.shard.key = ShardKey::plain(&"orders".parse().unwrap(), ShardIndex(3));
    let (_, claimed) = shard.own(HIGH, 16).await;
    assert_eq!(
        (claimed.position, claimed.entries_read, claimed.acked),
        (id("1000-0"), Some(1), vec![id("2000-0")])
    );
    let fields: (u8, String) = shard.raw("HMGET GUARD layout group:billing").await;
    assert_eq!(fields, (1, "11 16 0 12 1000-0 1".into()));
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
