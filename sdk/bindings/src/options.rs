//! Options, which the host passes as JSON objects. A member that is absent or null has the SDK's default.
//!
//! Each is named after the method of the SDK's builder that says what it does. Times are whole milliseconds.

#![expect(missing_docs, reason = "the SDK's builders document the options")]

use std::time::{Duration, UNIX_EPOCH};

use rsc::api::Base64;
use rsc::{ClientBuilder, ConsumerBuilder, NamedProducerBuilder, PeekBuilder, ProducerBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Kind, Result};
use crate::events::GrantChange;
use crate::limits::{DEFAULT_PROCESSING_TIMEOUT, PROCESSING_TIMEOUTS};

/// Reads options, or the arguments of a call. The error names the member that is wrong.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    // From a value, the error has no line and column, which would mean nothing to the user.
    let value: serde_json::Value = serde_json::from_str(json).map_err(invalid)?;
    serde_path_to_error::deserialize(value).map_err(invalid)
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(Kind::Config, cause)
}

/// Calls `method` if the option is given.
fn set<B, T>(builder: B, option: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match option {
        Some(value) => method(builder, value),
        None => builder,
    }
}

fn time(milliseconds: Option<u64>) -> Option<Duration> {
    milliseconds.map(Duration::from_millis)
}

/// For [`ClientBuilder`].
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientOptions {
    /// Without it, the client starts from the `RSC_*` variables, and the other options override those.
    pub url: Option<String>,
    pub token: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub ca_file: Option<String>,
    pub redis: Option<String>,
    pub redis_ca: Option<String>,
    pub redis_password_file: Option<String>,
    pub timeout_ms: Option<u64>,
    pub seeds_only: Option<bool>,
}

impl ClientOptions {
    pub(crate) fn builder(self) -> Result<ClientBuilder> {
        let builder = self.url.map_or_else(ClientBuilder::from_env, |url| Ok(rsc::Client::builder(url)))?;
        let builder = match (self.username, self.password) {
            (Some(username), Some(password)) => builder.credentials(username, password),
            (None, None) => builder,
            _ => return Err(invalid("a username and a password go together")),
        };
        let builder = set(builder, self.token, ClientBuilder::token);
        let builder = set(builder, self.ca_file, ClientBuilder::ca_file);
        let builder = set(builder, self.redis, ClientBuilder::redis);
        let builder = set(builder, self.redis_ca, ClientBuilder::redis_ca);
        let builder = set(builder, self.redis_password_file, ClientBuilder::redis_password_file);
        let builder = set(builder, time(self.timeout_ms), ClientBuilder::timeout);
        Ok(if self.seeds_only == Some(true) { builder.seeds_only() } else { builder })
    }
}

/// For [`ProducerBuilder`].
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProducerOptions {
    pub stream: String,
    pub timeout_ms: Option<u64>,
    pub batch_records: Option<usize>,
    pub batch_bytes: Option<usize>,
    pub buffer_records: Option<usize>,
    pub buffer_bytes: Option<usize>,
    pub stop_on_failure: Option<bool>,
}

impl ProducerOptions {
    pub(crate) fn builder(self, client: &rsc::Client) -> ProducerBuilder {
        let builder = set(client.producer(self.stream), time(self.timeout_ms), ProducerBuilder::timeout);
        let builder = set(builder, self.batch_records, ProducerBuilder::batch_records);
        let builder = set(builder, self.batch_bytes, ProducerBuilder::batch_bytes);
        let builder = set(builder, self.buffer_records, ProducerBuilder::buffer_records);
        let builder = set(builder, self.buffer_bytes, ProducerBuilder::buffer_bytes);
        if self.stop_on_failure == Some(true) { builder.stop_on_failure() } else { builder }
    }
}

/// For [`NamedProducerBuilder`].
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedProducerOptions {
    pub producer: ProducerOptions,
    pub name: String,
    pub whole_input: Option<bool>,
    pub compare_keys_only: Option<bool>,
}

impl NamedProducerOptions {
    pub(crate) fn builder(self, client: &rsc::Client) -> NamedProducerBuilder {
        let builder = self.producer.builder(client).named(self.name);
        let builder = if self.whole_input == Some(true) { builder.whole_input() } else { builder };
        if self.compare_keys_only == Some(true) { builder.compare_keys_only() } else { builder }
    }
}

/// For [`ConsumerBuilder`].
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConsumerOptions {
    pub stream: String,
    pub group: String,
    pub member_id: Option<String>,
    pub static_member: Option<bool>,
    pub concurrency: Option<usize>,
    pub batch_size: Option<usize>,
    /// 1 unless set, also where the host acknowledges by hand.
    pub parallelism: Option<usize>,
    /// The first pause and the longest.
    pub retry_backoff_ms: Option<(u64, u64)>,
    pub max_attempts: Option<u32>,
    pub shutdown_timeout_ms: Option<u64>,
    /// How long a handler or a callback may take, and records may wait with no worker asking: 5 minutes unless set. After that
    /// the consumer leaves its group, and joins again when a worker asks for records.
    pub processing_timeout_ms: Option<u64>,
    /// The streams that a stage emits to, with [`rsc::Message::emit_record`].
    #[serde(default)]
    pub outputs: Vec<String>,
    /// Whether a worker takes batches, as [`ConsumerBuilder::run_batch`] does.
    #[serde(default)]
    pub batches: bool,
    /// The changes of grants that the host is told of, and must answer.
    #[serde(default)]
    pub events: Vec<GrantChange>,
}

impl ConsumerOptions {
    pub(crate) fn processing_timeout(&self) -> Duration {
        time(self.processing_timeout_ms).unwrap_or(DEFAULT_PROCESSING_TIMEOUT)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let timeout = self.processing_timeout();
        if !PROCESSING_TIMEOUTS.contains(&timeout) {
            let (least, most) = PROCESSING_TIMEOUTS.into_inner();
            return Err(invalid(format!(
                "processing_timeout is {timeout:?}; it must be from {least:?} to {most:?}"
            )));
        }
        if self.batches && self.parallelism.is_some_and(|parallelism| parallelism > 1) {
            return Err(invalid("a shard's batches are handled in order, so parallelism must be 1"));
        }
        Ok(())
    }

    pub(crate) fn builder(&self, client: &rsc::Client) -> ConsumerBuilder {
        let builder =
            self.outputs.iter().fold(client.consumer(&self.stream, &self.group), ConsumerBuilder::output);
        let builder = set(builder, self.member_id.as_ref(), ConsumerBuilder::member_id);
        let builder = set(builder, self.static_member, ConsumerBuilder::static_member);
        let builder = set(builder, self.concurrency, ConsumerBuilder::concurrency);
        let builder = set(builder, self.batch_size, ConsumerBuilder::batch_size);
        let builder = set(builder, self.parallelism, ConsumerBuilder::parallelism);
        let builder = set(builder, self.max_attempts, ConsumerBuilder::max_attempts);
        let builder = set(builder, time(self.shutdown_timeout_ms), ConsumerBuilder::shutdown_timeout);
        set(builder, self.retry_backoff_ms, |builder, (first, longest)| {
            builder.retry_backoff(Duration::from_millis(first), Duration::from_millis(longest))
        })
    }
}

/// For [`PeekBuilder`]. Its times count from 1970.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PeekOptions {
    pub stream: String,
    pub key: Option<Base64>,
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
    pub follow: Option<bool>,
}

impl PeekOptions {
    pub(crate) fn builder(self, client: &rsc::Client) -> PeekBuilder {
        let moment = |milliseconds| time(milliseconds).map(|time| UNIX_EPOCH + time);
        let builder = set(client.peek(self.stream), self.key.map(|key| key.0), PeekBuilder::key);
        let builder = set(builder, moment(self.since_ms), PeekBuilder::since);
        let builder = set(builder, moment(self.until_ms), PeekBuilder::until);
        set(builder, self.follow, PeekBuilder::follow)
    }
}
