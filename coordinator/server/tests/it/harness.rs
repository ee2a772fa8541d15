//! A cluster with its Redis, and a client that tries once and knows one URL, as version 1 clients do.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use rsc_multiplex::Channel;
use rsc_testkit::{Coordinator, Coordinators, CoordinatorsBuilder, Redis, eventually_some};
use serde_json::{Value, json};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_rsc-coordinator");
pub(crate) const STREAM: &str = "/streams/orders";
pub(crate) const GROUP: &str = "/streams/orders/groups/billing";

pub(crate) struct World {
    pub(crate) cluster: Coordinators,
    pub(crate) redis: Redis,
}

pub(crate) fn nodes(count: u64, redis_url: &str) -> CoordinatorsBuilder {
    Coordinators::builder(count, redis_url).program([PROGRAM])
}

impl World {
    pub(crate) async fn start(count: u64) -> Self {
        Self::with(count, |builder| builder).await
    }

    pub(crate) async fn with(count: u64, options: fn(CoordinatorsBuilder) -> CoordinatorsBuilder) -> Self {
        let redis = Redis::start().await.unwrap();
        Self { cluster: options(nodes(count, &redis.url())).start().await.unwrap(), redis }
    }

    pub(crate) fn at(&self, node: &Coordinator) -> Api {
        Api::new(node.direct_url(), self.cluster.token())
    }

    pub(crate) fn first(&self) -> Api {
        self.at(self.cluster.node(1))
    }

    /// The leader and the two others.
    pub(crate) async fn roles(&self) -> [&Coordinator; 3] {
        let leader = self.cluster.leader().await.unwrap();
        let mut others = self.cluster.nodes().iter().filter(|node| node.id() != leader.id());
        [leader, others.next().unwrap(), others.next().unwrap()]
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
    /// If set, `get` and `post` go there.
    channel: Option<Channel>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

pub(crate) async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, text: response.text().await.unwrap() }
}

impl Answer {
    #[track_caller]
    pub(crate) fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(crate) fn refused(&self, status: u16, code: &str, cause: &str) {
        let body = self.expect(status);
        assert_eq!((&body["status"], &body["errorCode"]), (&json!(status), &json!(code)), "{body}");
        assert!(body["message"].as_str().unwrap().contains(cause), "{cause:?} is not in {body}");
    }
}

impl Api {
    pub(crate) fn new(url: String, token: &str) -> Self {
        let http =
            reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(60));
        Self { http: http.tls_certs_only([]).build().unwrap(), url, token: token.to_owned(), channel: None }
    }

    /// The same client with one new multiplexed connection.
    pub(crate) fn multiplexed(&self) -> Self {
        Self { channel: Some(Channel::open(self.request(Method::GET, rsc_multiplex::PATH))), ..self.clone() }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Answer {
        let Some(channel) = &self.channel else {
            return send(body.iter().fold(self.request(method, path), RequestBuilder::json)).await;
        };
        let (target, body) =
            (format!("/coord/v1{path}"), body.map(|body| body.to_string()).unwrap_or_default());
        let (mut head, body) =
            channel.call((&method, &target), &[], body.as_bytes()).await.unwrap().into_parts();
        head.headers.insert("content-type", "application/json".try_into().unwrap());
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            text: String::from_utf8(body.into()).unwrap(),
        }
    }

    /// A request for any path, without credentials.
    pub(crate) fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// The same, with them.
    pub(crate) fn signed(&self, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, path).bearer_auth(&self.token)
    }

    pub(crate) fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, &format!("/coord/v1{path}"))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.call(Method::GET, path, None).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        self.call(Method::POST, path, Some(body)).await
    }

    pub(crate) async fn patch(&self, path: &str, body: Value) -> Answer {
        send(self.request(Method::PATCH, path).json(&body)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Answer {
        send(self.request(Method::DELETE, path)).await
    }

    pub(crate) async fn login(&self, password: &str) -> Answer {
        send(
            self.anonymous(Method::POST, "/auth/login")
                .json(&json!({"username": "admin", "password": password})),
        )
        .await
    }

    pub(crate) async fn create_group(&self, shards: u32) -> Value {
        self.post(GROUP, json!({"initialShardCount": shards, "requestedBy": "test"})).await.expect(201)
    }

    /// Asks for a shard count and returns the path of the reshard, without its stream or group.
    pub(crate) async fn scale(&self, shards: u32) -> String {
        let body = json!({"targetShardCount": shards, "requestedBy": "test", "reason": "load"});
        let scaled = self.post(&format!("{STREAM}/scale"), body).await.expect(202);
        format!("/migrations/{}", scaled["migrations"][0]["reshardingId"].as_str().unwrap())
    }

    /// Polls `path` until it is found and `done`.
    pub(crate) async fn until(&self, what: &str, path: &str, done: impl Fn(&Value) -> bool) -> Value {
        eventually_some(what, async || {
            let answer = self.get(path).await;
            (answer.status == 200).then(|| answer.expect(200)).filter(&done)
        })
        .await
    }
}

/// The numbers in a list of `{shardIndex}`.
pub(crate) fn indexes(shards: &Value) -> Vec<u64> {
    shards.as_array().unwrap().iter().map(|shard| shard["shardIndex"].as_u64().unwrap()).collect()
}
