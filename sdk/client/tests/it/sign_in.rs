//! A service's own user: signing in again, waiting out a rate limit, and TLS.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use rsc::api::{Change, ErrorCode};
use rsc::{Client, Error};
use rsc_testkit::{Authority, Coordinators, Redis, eventually};

#[tokio::test]
async fn many_calls_share_one_new_sign_in_when_the_token_expires() {
    let (authority, redis) = (Authority::new().unwrap(), Redis::start().await.unwrap());
    let cluster = Coordinators::builder(1, &redis.url()).tls(&authority).args(["--token-life", "6s"]);
    let cluster = cluster.start().await.unwrap();
    let builder = Client::builder(cluster.url()).ca_file(&authority.ca);
    let connect = builder.clone().credentials("admin", cluster.admin_password()).connect();
    let with_password = connect.await.unwrap().admin();
    let token = with_password.login("admin", cluster.admin_password()).await.unwrap().access_token;
    let with_token = builder.token(token).connect().await.unwrap().admin();
    let sign_ins = || cluster.node(1).log().matches("audit: sign-in").count();
    let before = sign_ins();

    eventually("the tokens to expire", async || {
        matches!(with_token.cluster().await, Err(Error::Unauthorized(cause)) if cause.contains("expired"))
    })
    .await;
    try_join_all((0..10).map(|_| with_password.streams())).await.unwrap();
    // The client's own refresh of its view may have come first.
    assert!((1..=2).contains(&(sign_ins() - before)), "{}", cluster.logs());
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_within_the_deadline_and_reported_beyond_it() {
    let redis = Redis::start().await.unwrap();
    let cluster = Coordinators::builder(1, &redis.url()).args(["--change-rate", "1"]).start().await.unwrap();
    let builder = Client::builder(cluster.url()).token(cluster.token());
    let hasty = builder.clone().timeout(Duration::from_secs(1));
    let hasty = rsc_testkit::eventually_ok("a node", async || hasty.clone().connect().await).await.admin();
    let patient = builder.timeout(Duration::from_secs(60)).connect().await.unwrap().admin();
    let code =
        async |admin: &rsc::Admin| admin.delete_stream("absent", Change::default()).await.unwrap_err().code();
    eventually("the limit", async || code(&hasty).await == Some(ErrorCode::RateLimitExceeded)).await;

    assert_eq!(join_all([code(&patient), code(&patient)]).await, [Some(ErrorCode::StreamNotFound); 2]);
    // Pacing by the client's own backoff alone would take over a dozen tries.
    let refusals = cluster.node(1).log().matches("status=429").count();
    assert!(refusals <= 6, "{refusals}");
}
