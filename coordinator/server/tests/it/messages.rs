//! Pages of records.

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
