use std::time::Duration;

use rsc_testkit::Redis;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

async fn proxied() -> Redis {
    Redis::builder().proxied().start().await.unwrap()
}

async fn increment(redis: &Redis) -> TcpStream {
    let mut stream = TcpStream::connect(redis.proxy().address()).await.unwrap();
    stream.write_all(b"INCR n\r\n").await.unwrap();
    stream
}

/// Empty if the connection has ended.
async fn reply(stream: &mut TcpStream) -> String {
    let mut reply = String::new();
    let _ = stream.take(4).read_to_string(&mut reply).await;
    reply
}

async fn count(redis: &Redis) -> u32 {
    redis.call::<Option<u32>>(&["GET", "n"]).await.unwrap().unwrap_or(0)
}

#[tokio::test]
async fn a_dropped_reply_leaves_the_request_done() {
    let redis = proxied().await;
    let _unrelated = redis.proxy().drop_reply_to("DECR");
    let fault = redis.proxy().drop_reply_to("INCR");
    assert_eq!(reply(&mut increment(&redis).await).await, "");
    fault.dropped().await;
    assert_eq!(reply(&mut increment(&redis).await).await, ":2\r\n");
}

#[tokio::test]
async fn a_held_request_arrives_late_after_its_client_was_cut() {
    let redis = proxied().await;
    let held = redis.proxy().hold_request("INCR");
    let mut first = increment(&redis).await;
    held.caught().await;
    redis.proxy().cut();
    assert_eq!(reply(&mut first).await, "");
    assert_eq!(reply(&mut increment(&redis).await).await, ":1\r\n");
    held.release().await;
    assert_eq!(count(&redis).await, 2);
}

#[tokio::test]
async fn a_released_request_is_answered_if_its_client_waited() {
    let redis = proxied().await;
    let held = redis.proxy().hold_request("");
    let mut client = increment(&redis).await;
    held.caught().await;
    assert_eq!(count(&redis).await, 0);
    held.release().await;
    assert_eq!(reply(&mut client).await, ":1\r\n");
}

#[tokio::test]
async fn a_black_hole_passes_nothing_until_healed() {
    let redis = proxied().await;
    redis.proxy().black_hole();
    let mut client = increment(&redis).await;
    assert!(tokio::time::timeout(Duration::from_millis(200), reply(&mut client)).await.is_err());
    assert_eq!(count(&redis).await, 0);
    redis.proxy().heal().await.unwrap();
    assert_eq!(reply(&mut client).await, ":1\r\n");
}

#[tokio::test]
async fn a_refusing_proxy_closes_its_connections_and_returns_on_the_same_port() {
    let redis = proxied().await;
    let mut client = increment(&redis).await;
    assert_eq!(reply(&mut client).await, ":1\r\n");
    redis.proxy().refuse().await;
    assert_eq!(reply(&mut client).await, "");
    let refused = async || TcpStream::connect(redis.proxy().address()).await.is_err();
    rsc_testkit::eventually("a refusal", refused).await;
    redis.proxy().heal().await.unwrap();
    assert_eq!(reply(&mut increment(&redis).await).await, ":2\r\n");
}
