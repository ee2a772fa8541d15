//! The handle that everything else starts from, and its builder.

use std::env::{self, VarError};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use rsc_protocol::http::Credentials;
use rsc_redis::{CredentialsProvider, Options, Redis};
use rsc_shard::Shards;

use crate::admin::handle::Admin;
use crate::consumer::builder::ConsumerBuilder;
use crate::error::{Error, Result};
use crate::limits::{DEFAULT_CALL_TIMEOUT, MAX_CALL_TIMEOUT};
use crate::peek::PeekBuilder;
use crate::producer::builder::ProducerBuilder;
use crate::traces::Tracer;
use crate::transport::connections::Connections;
use crate::transport::coordinators::{Coordinators, Secret};

/// A connection to one cluster and its Redis. Clones share everything, so a process needs only one.
#[derive(Clone)]
pub struct Client {
    connections: Connections,
}

impl Client {
    /// Starts from the coordinators' URLs, separated by commas. One reachable node is enough.
    pub fn builder(urls: impl Into<String>) -> ClientBuilder {
        ClientBuilder {
            urls: urls.into(),
            secret: None,
            ca_file: None,
            redis: None,
            redis_ca: None,
            redis_credentials: None,
            timeout: DEFAULT_CALL_TIMEOUT,
            learn: true,
            tracer: None,
        }
    }

    /// Connects with the variables that [`ClientBuilder::from_env`] reads.
    pub async fn from_env() -> Result<Self> {
        ClientBuilder::from_env()?.connect().await
    }

    /// The calls that manage streams and groups.
    pub fn admin(&self) -> Admin {
        Admin::new(self.connections.coordinators.clone())
    }

    /// A producer for `stream`. Await it as it is, or set options first.
    ///
    /// The start fails if the stream does not exist or has no shards, or if the coordinators or Redis
    /// cannot be reached. From then on, sending needs only Redis.
    pub fn producer(&self, stream: impl AsRef<str>) -> ProducerBuilder {
        ProducerBuilder::new(self.connections.clone(), stream.as_ref())
    }

    /// Prepares to read `stream` as a member of `group`.
    pub fn consumer(&self, stream: impl AsRef<str>, group: impl AsRef<str>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.connections.clone(), stream.as_ref(), group.as_ref())
    }

    /// Reads the records of `stream` without a group, and changes nothing. Await it as it is, or set options first.
    pub fn peek(&self, stream: impl AsRef<str>) -> PeekBuilder {
        PeekBuilder::new(self.connections.clone(), stream.as_ref())
    }

    /// Lets `rsc-toolkit` and `rsc-event-store` share the connections to Redis. It is not a stable API.
    #[doc(hidden)]
    pub fn redis(&self) -> Result<&Redis> {
        self.connections.shards().map(Shards::redis)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// The options of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    urls: String,
    secret: Option<Secret>,
    ca_file: Option<PathBuf>,
    redis: Option<String>,
    redis_ca: Option<PathBuf>,
    redis_credentials: Option<CredentialsProvider>,
    timeout: Duration,
    learn: bool,
    tracer: Option<Tracer>,
}

impl ClientBuilder {
    /// Starts from `RSC_URL` and, where they are set, `RSC_CA_FILE`, `RSC_REDIS`, `RSC_REDIS_CA` and
    /// `RSC_REDIS_PASSWORD_FILE`. It signs in with `RSC_TOKEN`, or else with `RSC_USERNAME` and `RSC_PASSWORD`.
    pub fn from_env() -> Result<Self> {
        let unset =
            || Error::Config("RSC_URL is not set; `rscctl dev` starts a cluster and prints it".into());
        let builder = Client::builder(variable("RSC_URL")?.ok_or_else(unset)?);
        let secret = match (variable("RSC_TOKEN")?, variable("RSC_USERNAME")?, variable("RSC_PASSWORD")?) {
            (Some(token), ..) => Some(Secret::Token(token)),
            (_, Some(username), Some(password)) => Some(Secret::Password(Credentials { username, password })),
            (_, None, None) => None,
            _ => return Err(Error::Config("RSC_USERNAME and RSC_PASSWORD go together".into())),
        };
        Ok(Self {
            secret,
            ca_file: variable("RSC_CA_FILE")?.map(PathBuf::from),
            redis: variable("RSC_REDIS")?,
            redis_ca: variable("RSC_REDIS_CA")?.map(PathBuf::from),
            redis_credentials: variable("RSC_REDIS_PASSWORD_FILE")?.map(CredentialsProvider::password_file),
            ..builder
        })
    }

    /// Uses a bearer token. Calls fail once it has expired.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { secret: Some(Secret::Token(token.into())), ..self }
    }

    /// Signs in with a password, and does so again whenever the token has expired.
    pub fn credentials(self, username: impl Into<String>, password: impl Into<String>) -> Self {
        let credentials = Credentials { username: username.into(), password: password.into() };
        Self { secret: Some(Secret::Password(credentials)), ..self }
    }

    /// A file of PEM certificates to trust for `https://` coordinators, in place of the system's.
    pub fn ca_file(self, file: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(file.into()), ..self }
    }

    /// The URLs of the coordinator's Redis, separated by commas. Only sending and reading records need it.
    pub fn redis(self, urls: impl Into<String>) -> Self {
        Self { redis: Some(urls.into()), ..self }
    }

    /// A file of PEM certificates to trust for `rediss://`, in place of the system's.
    pub fn redis_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { redis_ca: Some(file.into()), ..self }
    }

    /// A file with Redis's password. It is read for each new connection, so the password can be rotated.
    pub fn redis_password_file(self, file: impl Into<PathBuf>) -> Self {
        self.redis_credentials(CredentialsProvider::password_file(file))
    }

    /// Asks `provider` for Redis's user and password for each new connection, and again if Redis refuses them.
    pub fn redis_credentials(self, provider: CredentialsProvider) -> Self {
        Self { redis_credentials: Some(provider), ..self }
    }

    /// The deadline of each call to the coordinators, retries included: 15 s unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Uses only the URLs given, never the addresses that the nodes advertise. For a cluster that must be
    /// reached through a gateway.
    pub fn seeds_only(self) -> Self {
        Self { learn: false, ..self }
    }

    /// Makes spans of sends and handlers with this provider, and adds the trace context to each record that is sent.
    #[cfg(feature = "opentelemetry")]
    pub fn tracer_provider<P>(self, provider: &P) -> Self
    where
        P: opentelemetry::trace::TracerProvider,
        P::Tracer: opentelemetry::trace::Tracer<Span: Send + Sync> + Send + Sync + 'static,
    {
        Self { tracer: Some(Tracer::new(provider)), ..self }
    }

    /// Reaches one node, signs in and learns the others. It needs neither a quorum nor Redis.
    pub async fn connect(self) -> Result<Client> {
        if self.timeout.is_zero() || self.timeout > MAX_CALL_TIMEOUT {
            let (timeout, most) = (self.timeout, MAX_CALL_TIMEOUT);
            return Err(Error::Config(format!(
                "the timeout is {timeout:?}; it must be above 0 and at most {most:?}"
            )));
        }
        let anonymous = "no token or password was given; set RSC_TOKEN or RSC_USERNAME and RSC_PASSWORD, \
                         or call `token` or `credentials`";
        let secret = self.secret.ok_or_else(|| Error::Unauthorized(anonymous.into()))?;
        let mut options = Options::default();
        options.ca_file = self.redis_ca;
        options.credentials = self.redis_credentials;
        let shards = self.redis.map(|urls| Redis::lazy_with(&urls, options)).transpose()?.map(Shards::new);
        let coordinators =
            Coordinators::new(&self.urls, secret, self.ca_file.as_deref(), self.timeout, self.learn)?;
        coordinators.cluster().await?;
        Ok(Client { connections: Connections { coordinators, shards, tracer: self.tracer } })
    }
}

// Any of the URLs may hold a password.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::Config(format!("{name} is not valid UTF-8"))),
    }
}
