//! Clients that behave as those of protocol version 1 do, for tests and as a baseline in benchmarks.
//!
//! They know one URL, try each request once for 5 s, and use plain Redis commands. They share no type with the
//! product, so a field that it renames breaks them as it would break their models.
//!
//! ```no_run
//! use rsc_testkit::version_1::{Client, Style};
//!
//! # async fn example(url: &str, token: &str, redis_url: &str) -> anyhow::Result<()> {
//! let client = Client::new(url, redis_url, "orders", "billing")?.token(token);
//! client.producer().send("customer-42", "hello").await?;
//! let running = client.consumer("worker-1", Style::Jvm).run(async |entry| println!("{}", entry.payload));
//! running.stop().await?;
//! # Ok(()) }
//! ```

mod consumer;
mod keyspace;
mod producer;
mod running;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Method, Url};
use serde_json::Value;

pub use self::consumer::{Consumer, Entry, Style};
use self::keyspace::Keyspace;
pub use self::producer::Producer;
pub use self::running::Running;

const TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(3);
const ROUTING_CACHE: Duration = Duration::from_secs(5);

/// The settings that an application's producers and consumers of one group share.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    credentials: Option<Credentials>,
    redis_url: String,
    stream: String,
    group: String,
    heartbeat: Duration,
    routing_cache: Duration,
}

#[derive(Clone)]
enum Credentials {
    Bearer(String),
    Basic(String, String),
}

impl Client {
    /// For the coordinator node at `url`. Of several Redis URLs it takes the first, and follows redirects.
    pub fn new(url: &str, redis_url: &str, stream: &str, group: &str) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            http: http.timeout(TIMEOUT).tls_certs_only([]).build()?,
            url: url.parse().context("a version 1 client takes one URL")?,
            credentials: None,
            redis_url: redis_url.split(',').next().unwrap_or_default().to_owned(),
            stream: stream.to_owned(),
            group: group.to_owned(),
            heartbeat: HEARTBEAT,
            routing_cache: ROUTING_CACHE,
        })
    }

    /// Signs requests with a bearer token.
    pub fn token(self, token: &str) -> Self {
        Self { credentials: Some(Credentials::Bearer(token.to_owned())), ..self }
    }

    /// Signs requests with Basic credentials.
    pub fn basic(self, username: &str, password: &str) -> Self {
        Self { credentials: Some(Credentials::Basic(username.to_owned(), password.to_owned())), ..self }
    }

    /// The time between a running consumer's heartbeats: 3 s by default.
    pub fn heartbeat(self, heartbeat: Duration) -> Self {
        Self { heartbeat, ..self }
    }

    /// How long a producer keeps the routing: 5 s by default.
    pub fn routing_cache(self, routing_cache: Duration) -> Self {
        Self { routing_cache, ..self }
    }

    /// A producer with a Redis connection of its own.
    pub fn producer(&self) -> Producer {
        Producer::new(self.clone())
    }

    /// A member that has not joined yet, with a Redis connection of its own.
    pub fn consumer(&self, member_id: &str, style: Style) -> Consumer {
        Consumer::new(self.clone(), member_id, style)
    }

    fn key(&self, shard: u32) -> String {
        format!("{}:{shard}", self.stream)
    }

    /// Calls a route of the group. Any answer but 200 is a failure.
    async fn call(&self, method: Method, route: &[&str], body: Option<&Value>) -> Result<Value> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("{} is no HTTP URL", self.url))?
            .pop_if_empty()
            .extend(["coord", "v1", "streams", &self.stream, "groups", &self.group])
            .extend(route);
        let request = body.into_iter().fold(self.http.request(method, url), |it, body| it.json(body));
        let request = match &self.credentials {
            Some(Credentials::Bearer(token)) => request.bearer_auth(token),
            Some(Credentials::Basic(username, password)) => request.basic_auth(username, Some(password)),
            None => request,
        };
        let response = request.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status == 200, "the coordinator answered {status}: {text}");
        Ok(serde_json::from_str(&text)?)
    }
}

fn number(object: &Value, field: &str) -> Result<i64> {
    object[field].as_i64().with_context(|| format!("`{field}` is no number in {object}"))
}
