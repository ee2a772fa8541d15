//! Pages of records.

use rsc_protocol::StreamFormat::{self, Packed, Plain};
use rsc_protocol::http::Routing;
use rsc_protocol::shard::{Append, Appended, ShardRef};
use rsc_protocol::{EntryId, MinReplicas, ProducerId, Record};
use rsc_shard::Shards;
use serde_json::{Value, json};

use crate::harness::{Api, GROUP, STREAM, World};
use crate::monitoring::add;

const MESSAGES: &str = "/monitoring/streams/orders/messages";

fn places(records: &Value) -> Vec<(String, u64)> {
    let place =
        |it: &Value| (it["recordId"].as_str().unwrap().to_owned(), it["shardIndex"].as_u64().unwrap());
    records.as_array().unwrap().iter().map(place).collect()
}

async fn pages(api: &Api, query: &str) -> Vec<Value> {
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let mut page = api.get(&format!("{MESSAGES}?{query}&cursor={from}")).await.expect(200);
        cursor = page["nextCursor"].as_str().map(Into::into);
        pages.push(page["records"].take());
    }
    pages
}

#[tokio::test]
async fn paging_passes_each_record_once_although_shards_share_ids() {
    let world = World::start(1).await;
    let api = world.first();
    api.post(STREAM, json!({"initialShardCount": 4})).await.expect(201);
    // Shard 3 stays empty, and shard 0 has more than its share. The ids reach both ends of their range.
    let (mut all, mut random) = (Vec::new(), fastrand::Rng::with_seed(6));
    let ids = (1..20).map(|number| format!("{}-{}", number / 3, number % 3));
    for id in ids.chain([format!("9-{}", u64::MAX), "10-0".into(), format!("{0}-{0}", u64::MAX)]) {
        for shard in (0..3).filter(|&shard| shard == 0 || random.bool()) {
            add(&world.redis, &format!("orders:{shard}"), &id, &[b"payload", b"x"]).await;
            all.push((id.clone(), shard));
        }
    }
    for limit in [1, 7, all.len()] {
        let forward = pages(&api, &format!("direction=forward&limit={limit}")).await;
        assert_eq!(forward.len(), all.len().div_ceil(limit));
        assert_eq!(Vec::from_iter(forward.iter().flat_map(places)), all);
        let backward = pages(&api, &format!("shardIndex=all&limit={limit}")).await;
        assert_eq!(Vec::from_iter(backward.iter().flat_map(places).rev()), all);
        if let [first, second, ..] = &forward[..] {
            let turned = format!("{MESSAGES}?limit={limit}&cursor={}", second[0]["cursor"].as_str().unwrap());
            let turned = places(&api.get(&turned).await.expect(200)["records"]);
            assert_eq!(Vec::from_iter(turned.into_iter().rev()), places(first));
        }
    }
    let found = async |query| Vec::from_iter(pages(&api, query).await.iter().flat_map(places));
    let those =
        |wanted: &dyn Fn(&(String, u64)) -> bool| Vec::from_iter(all.iter().filter(|it| wanted(it)).cloned());
    assert_eq!(found("direction=FORWARD&shardIndex=1&limit=4").await, those(&|it| it.1 == 1));
    let shared = &all.iter().find(|it| it.1 == 2).unwrap().0;
    let query = format!("direction=FORWARD&limit=1&recordId={shared}");
    assert_eq!(found(&query).await, those(&|it| it.0 == *shared));
    assert_eq!(api.get(&format!("{MESSAGES}?cursor=0-0")).await.expect(200)["records"], json!([]));

    for (query, cause) in [
        ("cursor=5", "cursor"),
        ("shardIndex=4", "no shard 4"),
        ("shardIndex=x", "`all`"),
        ("direction=up", "BACKWARD"),
        ("limit=0", "limit"),
        ("recordId=5", "record id"),
    ] {
        api.get(&format!("{MESSAGES}?{query}")).await.refused(400, "INVALID_REQUEST", cause);
    }
    for query in ["key=hello", "keyBase64=aGVsbG8="] {
        let place = api.get(&format!("/monitoring{STREAM}/shard-for-key?{query}")).await.expect(200);
        assert_eq!(place["shardIndex"], 0x248b_fa47 % 4);
    }
}

#[tokio::test]
async fn bytes_stay_whole_and_a_page_is_bounded_in_them() {
    let world = World::start(1).await;
    let (api, redis) = (world.first(), &world.redis);
    api.create_group(2).await;
    add(redis, "orders:0", "1-1", &[b"rsc:key", b"\xff", b"payload", b"\x00\xfe", b"a", b"1", b"a", b"2"])
        .await;
    add(redis, "orders:0", "1700000000000-0", &[b"rsc:key", b"k", b"payload", "h\u{e9}".as_bytes()]).await;
    let page = api.get(&format!("{MESSAGES}?direction=FORWARD")).await.expect(200);
    assert_eq!(page["records"][0]["key"], json!({"base64": "/w=="}));
    let binary = json!({"name": "payload", "value": {"base64": "AP4="}});
    let fields = json!([binary, {"name": "a", "value": "1"}, {"name": "a", "value": "2"}]);
    assert_eq!(page["records"][0]["fields"], fields);

    let page = api.get(&format!("/monitoring{GROUP}/shards/0/messages?limit=1")).await.expect(200);
    let (names, shard) = (("orders", "billing"), json!({"shardIndex": 0}));
    let record = json!({
        "streamPrefix": names.0, "consumerGroup": names.1, "shard": shard, "streamKey": "orders:0",
        "recordId": "1700000000000-0", "key": "k", "fields": {"payload": "h\u{e9}"}, "payload": "h\u{e9}",
        "exact": true, "recordTimestampMs": 1_700_000_000_000u64, "recordTime": "2023-11-14T22:13:20Z",
    });
    let wanted = json!({
        "streamPrefix": names.0, "consumerGroup": names.1, "shard": shard, "streamKey": "orders:0",
        "direction": "BACKWARD", "limit": 1, "records": [record], "nextCursor": "1700000000000-0",
    });
    assert_eq!(page, wanted);
    let rows =
        "/monitoring/grafana/messages?streamPrefix=orders&consumerGroup=billing&shardIndex=all&recordId=1-1";
    let rows = api.until("the total", rows, |rows| rows[0]["pageTotalMessages"] == 2).await;
    assert_eq!(rows[0]["fieldsJson"], "{\"a\":\"1\",\"payload\":\"\\u0000\u{fffd}\"}");
    assert_eq!(
        [&rows[0]["exact"], &rows[0]["shardSelector"], &rows[1]],
        [&json!(false), &json!("all"), &Value::Null]
    );

    for (id, bytes) in
        [("1-1", 400 << 10), ("1-2", 400 << 10), ("1-3", 400 << 10), ("1-4", 1 << 20), ("1-5", 9 << 20)]
    {
        add(redis, "orders:1", id, &[b"payload", &vec![b'x'; bytes]]).await;
    }
    let pages = pages(&api, "shardIndex=1&direction=FORWARD").await;
    assert_eq!(Vec::from_iter(pages.iter().map(|page| places(page).len())), [2, 1, 1, 1]);
    assert_eq!(pages[2][0]["fields"][0]["value"].as_str().unwrap().len(), 1 << 20);
    assert_eq!((&pages[3][0]["fields"], &pages[3][0]["size"]), (&json!([]), &json!((9 << 20) + 7)));
}

/// Stores batches in a shard of the published generation, and returns each record's id.
async fn append(world: &World, shard: u32, batches: &[(StreamFormat, Vec<Record>)]) -> Vec<EntryId> {
    let routing = world.first().get(&format!("{STREAM}/producer-routing")).await.expect(200);
    let routing: Routing = serde_json::from_value(routing).unwrap();
    let shards = Shards::new(rsc_redis::Redis::lazy_with(&world.redis.url(), Default::default()).unwrap());
    let key = &routing.shards[shard as usize].stream_key;
    let mut ids = Vec::new();
    for (format, records) in batches {
        let append = Append {
            shard: ShardRef { key: key.clone(), incarnation: routing.incarnation },
            generation: routing.generation,
            producer: ProducerId(fastrand::u64(..)),
            sequence: 1,
            previous: None,
            records: records.clone().into(),
            format: *format,
            min_replicas: MinReplicas::fixed(0),
        };
        let Appended::Stored { first } = shards.append(&append).await.unwrap() else {
            panic!("it was refused")
        };
        ids.extend((0..records.len() as u64).map(|offset| first.plus(offset)));
    }
    ids
}

async fn packed_world(shards: u32) -> World {
    let world = World::start(1).await;
    world.first().post(GROUP, json!({"initialShardCount": shards, "format": "packed"})).await.expect(201);
    world
}

async fn records(api: &Api, query: &str) -> Vec<Value> {
    pages(api, query).await.iter().flat_map(|page| page.as_array().unwrap().clone()).collect()
}

#[tokio::test]
async fn shards_that_mix_both_formats_are_paged_and_opened_record_by_record() {
    let world = packed_world(2).await;
    let (api, mut all) = (world.first(), Vec::new());
    for (shard, format, count) in
        [(0, Packed, 9), (1, Packed, 4), (0, Plain, 2), (1, Plain, 1), (0, Packed, 5)]
    {
        let payloads = Vec::from_iter((all.len()..).take(count).map(|number| number.to_string()));
        let batch = payloads.iter().map(|payload| Record::new(payload.clone()).with_key("k")).collect();
        let ids = append(&world, shard, &[(format, batch)]).await;
        all.extend(ids.into_iter().zip(payloads).map(|(id, payload)| (id, shard, payload)));
    }
    assert_eq!(world.redis.call::<u64>(&["XLEN", "orders:0"]).await.unwrap(), 4);
    all.sort();
    let expected = Vec::from_iter(all.iter().map(|(id, shard, payload)| json!([id, shard, payload])));
    let shown = |it: &Value| json!([it["recordId"], it["shardIndex"], it["fields"][0]["value"]]);
    for limit in [1, 4, 25] {
        let forward = records(&api, &format!("direction=forward&limit={limit}")).await;
        assert_eq!(Vec::from_iter(forward.iter().map(shown)), expected);
        let backward = records(&api, &format!("limit={limit}")).await;
        assert_eq!(Vec::from_iter(backward.iter().rev().map(shown)), expected);
    }
    for (id, shard, payload) in &all {
        let [found] = &records(&api, &format!("shardIndex={shard}&recordId={id}")).await[..] else {
            panic!()
        };
        assert_eq!((shown(found), &found["size"]), (json!([id, shard, payload]), &json!(15 + payload.len())));
        let text = api.get(&format!("/monitoring{GROUP}/shards/{shard}/messages?recordId={id}")).await;
        assert_eq!(text.expect(200)["records"][0]["payload"], **payload);
    }

    // A page is bounded in bytes as they are unpacked.
    let large = vec![Record::new(vec![b'x'; 400 << 10]); 5];
    append(&world, 1, &[(Packed, large)]).await;
    let lengths = pages(&api, "shardIndex=1").await.iter().map(|page| places(page).len()).collect::<Vec<_>>();
    assert_eq!(lengths, [2, 2, 6]);
}

#[tokio::test]
async fn a_damaged_batch_is_shown_with_the_reason_even_in_a_search() {
    let world = packed_world(1).await;
    let api = world.first();
    add(&world.redis, "orders:0", "5-2", &[b"rsc:batch", b"3 3 2", b"rsc:data", b"cut"]).await;
    add(&world.redis, "orders:0", "6-0", &[b"rsc:key", b"k", b"payload", b"x"]).await;
    let reason = "the packed batch of the records 5-0 to 5-2 cannot be read: it is cut short";
    let damaged = |id| json!([id, reason]);
    for (query, expected) in [
        ("limit=2", vec![json!(["6-0", null]), damaged("5-2"), damaged("5-1"), damaged("5-0")]),
        ("recordId=5-1", vec![damaged("5-1")]),
        ("key=k", vec![json!(["6-0", null]), damaged("5-2")]),
    ] {
        let found = records(&api, query).await;
        assert_eq!(Vec::from_iter(found.iter().map(|it| json!([it["recordId"], it["damage"]]))), expected);
    }
    let text = api.get(&format!("/monitoring{GROUP}/shards/0/messages?recordId=5-0")).await.expect(200);
    assert_eq!(
        [&text["records"][0]["damage"], &text["records"][0]["exact"]],
        [&json!(reason), &json!(false)]
    );
    let rows = "/monitoring/grafana/messages?streamPrefix=orders&limit=2";
    let rows = api.until("the stream", rows, |rows| !rows[0].is_null()).await;
    assert_eq!([&rows[0]["damage"], &rows[1]["damage"]], ["", reason]);
}

#[tokio::test]
async fn a_search_finds_a_key_in_every_generation_and_says_when_it_has_stopped_early() {
    let world = packed_world(1).await;
    let api = world.first();
    let hello = |payload: &'static str| {
        vec![Record::new("x").with_key("hello "), Record::new(payload).with_key("hello")]
    };
    let others = vec![(Packed, vec![Record::new(vec![b'x'; 1 << 19]); 3]); 50];
    append(&world, 0, &[vec![(Packed, hello("1"))], others, vec![(Plain, hello("2"))]].concat()).await;
    api.scale(4).await;
    api.until("the reshard", STREAM, |stream| stream["activeMigration"]["state"] == "DRAINING").await;
    append(&world, 3, &[(Packed, hello("3"))]).await;
    // The key never went to this shard, so a search does not look there.
    append(&world, 1, &[(Plain, hello("stray"))]).await;

    let payloads = async |query| {
        Vec::from_iter(records(&api, query).await.iter().map(|it| it["fields"][0]["value"].clone()))
    };
    assert_eq!(payloads("key=hello").await, ["3", "2", "1"]);
    assert_eq!(payloads("keyBase64=aGVsbG8=&direction=FORWARD").await, ["1", "2", "3"]);
    assert_eq!(payloads("key=hello&shardIndex=1").await, ["stray"]);
    let page = api.get(&format!("{MESSAGES}?key=nobody&shardIndex=0")).await.expect(200);
    assert_eq!((&page["records"], &page["stoppedEarly"]), (&json!([]), &json!(true)));
    assert!(page["nextCursor"].is_string());
}

#[tokio::test]
async fn a_search_by_time_includes_its_start_and_not_its_end() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(2).await;
    for (key, id) in
        [("orders:0", "999-9"), ("orders:1", "1000-0"), ("orders:0", "1999-7"), ("orders:1", "2000-0")]
    {
        add(&world.redis, key, id, &[b"payload", b"x"]).await;
    }
    for (query, expected) in [
        ("since=1970-01-01T00:00:01Z&until=1970-01-01T00:00:02Z&limit=1", &["1999-7", "1000-0"][..]),
        ("since=1970-01-01T01:00:02%2B01:00&until=", &["2000-0"]),
        ("until=1970-01-01T00:00:01Z&direction=FORWARD", &["999-9"]),
        ("until=1960-01-01T00:00:00Z", &[]),
    ] {
        assert_eq!(
            Vec::from_iter(records(&api, query).await.iter().map(|it| it["recordId"].clone())),
            expected
        );
    }
    for (query, cause) in [
        ("since=yesterday", "since"),
        ("since=2026-01-02T00:00:00Z&until=2026-01-01T00:00:00Z", "must not be after"),
        ("key=a&keyBase64=YQ==", "either"),
    ] {
        api.get(&format!("{MESSAGES}?{query}")).await.refused(400, "INVALID_REQUEST", cause);
    }
}
