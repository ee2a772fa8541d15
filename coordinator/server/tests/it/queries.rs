//! A query parameter is obeyed or refused.

use reqwest::Method;

use crate::harness::{GROUP, STREAM, World, send};

#[tokio::test]
async fn a_filter_or_a_flag_that_the_route_would_ignore_is_refused_and_version_1_may_send_unknown_ones() {
    let world = World::start(1).await;
    let api = world.first();
    api.create_group(1).await;
    for (path, cause) in [
        (format!("/monitoring{STREAM}/messages?value=a"), "\"value\"; it takes shardIndex, direction"),
        (format!("/monitoring{STREAM}/messages?recordid=1-1"), "\"recordid\""),
        (format!("/monitoring{GROUP}/shards/0/messages?key=a"), "\"key\""),
        ("/monitoring/grafana/messages?streamPrefix=orders&key=a".into(), "\"key\""),
        ("/monitoring/grafana/shards?shardIndex=0".into(), "\"shardIndex\""),
        ("/monitoring/overview?streamPrefix=other".into(), "\"streamPrefix\""),
        (format!("{GROUP}/dead-letters?shard=1"), "it takes after, limit"),
        ("/streams?limit=1".into(), "it takes none"),
    ] {
        api.get(&path).await.refused(400, "INVALID_REQUEST", cause);
    }
    for query in ["dryRun=true", "dryRun"] {
        api.delete(&format!("{GROUP}?{query}")).await.refused(400, "INVALID_REQUEST", "JSON body");
    }
    for path in [
        format!("{GROUP}?trace=1"),
        format!("/monitoring{STREAM}/messages?key=&_=17"),
        "/monitoring/grafana/groups?refId=A".into(),
        "/monitoring/grafana/options/shards?streamPrefix=orders&consumerGroup=billing".into(),
    ] {
        api.get(&path).await.expect(200);
    }
    send(api.bare(Method::GET, "/healthz?probe=1")).await.expect(200);
}
