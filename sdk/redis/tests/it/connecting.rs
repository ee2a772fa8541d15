//! The deployments that a URL can name, and connections that break.

use std::time::Duration;

use rsc_protocol::{MinReplicas, SlotMap};
use rsc_redis::{ConnectionKind, ErrorKind, Redis, cmd};
use rsc_testkit::{Authority, Port, Sentinel, eventually, eventually_ok};

use crate::world::{ONE, TIMEOUT, connect, numbers, write};

const NO_WAIT: MinReplicas = MinReplicas::fixed(0);

#[tokio::test]
async fn a_lazy_handle_fails_while_redis_is_down_and_works_once_it_is_up() {
    let server =
        rsc_testkit::Redis::builder().args(["--maxmemory-policy", "allkeys-lru"]).start().await.unwrap();
    server.kill();
    let redis = Redis::lazy(&server.url()).unwrap();
    let error = redis.ping().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.is_retryable()),
        (ErrorKind::Unreachable, false, true)
    );
    assert_eq!(error.node(), Some(server.address().to_string().as_str()));

    server.restart().await.unwrap();
    let topology = eventually_ok("the topology", async || redis.topology().await).await;
    assert_eq!((topology.is_cluster, &topology.slots), (false, &SlotMap::single()));
    let primary = &topology.primaries[0];
    assert!(primary.may_evict_any_key() && primary.wait_allowed && primary.used_memory > 0, "{primary:?}");
}

#[tokio::test]
async fn tls_trusts_the_private_ca_and_no_other() {
    let (ours, other, port) =
        (Authority::new().unwrap(), Authority::new().unwrap(), Port::reserve().unwrap());
    let server = rsc_testkit::Redis::builder().args(ours.redis_args(port.number())).start().await.unwrap();

    let Authority { ca, cert, key, .. } = &ours;
    let url = |ca: &str| format!("rediss://{}?ca={ca}&cert={cert}&key={key}", port.address());
    write(&connect(&url(ca), TIMEOUT).await, 1, NO_WAIT).await.unwrap();
    assert_eq!(numbers(&server).await, [1].into());
    let error = Redis::connect(&url(&other.ca)).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Tls, false), "{error}");
}

#[tokio::test]
async fn of_several_standalone_servers_the_one_primary_is_used() {
    let old = rsc_testkit::Redis::start().await.unwrap();
    let new = old.start_replica().await.unwrap();
    assert!(Redis::connect(&new.url()).await.unwrap_err().to_string().contains("replica"));
    let urls = format!("{},{}", new.url(), old.url());
    let redis = connect(&urls, TIMEOUT).await;
    eventually_ok("a write", || write(&redis, 1, ONE)).await;

    new.call::<()>(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    assert!(Redis::connect(&urls).await.unwrap_err().to_string().contains("both primaries"));
    old.call::<()>(&["REPLICAOF", "127.0.0.1", &new.address().port().to_string()]).await.unwrap();
    write(&redis, 2, NO_WAIT).await.unwrap();
    assert_eq!(numbers(&new).await, [1, 2].into());
}

#[tokio::test]
async fn sentinel_leads_to_the_new_primary() {
    let old = rsc_testkit::Redis::start().await.unwrap();
    let new = old.start_replica().await.unwrap();
    let sentinel = Sentinel::start(&old, 1).await.unwrap();
    let url = |name: &str| sentinel.url().replace("main", name);
    let redis = connect(&url("main"), TIMEOUT).await;
    for (url, advice) in
        [(url("other"), "no primary called"), (format!("redis://:watch@{}", sentinel.address()), "+sentinel")]
    {
        let error = Redis::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains(advice) && !error.is_retryable(), "{error}");
    }
    eventually_ok("a write", || write(&redis, 1, ONE)).await;

    old.kill();
    eventually_ok("a write", || write(&redis, 2, NO_WAIT)).await;
    assert_eq!(numbers(&new).await, [1, 2].into());
}

#[tokio::test]
async fn a_silent_connection_is_replaced_even_if_no_caller_waits_for_the_timeout() {
    let server = rsc_testkit::Redis::builder().proxied().start().await.unwrap();
    let redis = connect(&server.url(), Duration::from_secs(2)).await;
    let _held = server.proxy().hold_request("DBSIZE");
    let command = cmd("DBSIZE");
    let impatient = || {
        tokio::time::timeout(Duration::from_millis(200), redis.command(ConnectionKind::Read, "", &command))
    };
    impatient().await.expect_err("the held request should outlast the caller");
    eventually("an answer", async || matches!(impatient().await, Ok(Ok(_)))).await;
}
