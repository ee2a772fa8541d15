//! One connection to one node.
//!
//! It is never reopened and sends nothing twice. After a failure or a timeout it counts as closed, and the next
//! caller opens a new one, which has a new [`ConnectionId`].

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, PushInfo, PushKind, RedisConnectionInfo, RedisError, Value,
};
use rsc_protocol::shard::ConnectionId;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::channels::Channels;
use crate::config::{Address, Dialer};
use crate::error::{Error, ErrorKind};
use crate::limits;
use crate::reply::{decode, server_error};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// What a server says that it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

pub(crate) struct Connection {
    pub id: ConnectionId,
    pub address: Address,
    /// The server's previous replication id at the first read over this connection.
    pub previous_replication_id: OnceLock<String>,
    inner: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
    timeout: Duration,
    closed: watch::Sender<bool>,
    pinging: AtomicBool,
}

impl Connection {
    /// Connects and signs in. A subscriber connection passes its messages to `channels`.
    pub(crate) async fn open(
        address: Address,
        dialer: Dialer,
        channels: Option<Arc<Channels>>,
    ) -> Result<Arc<Self>, Error> {
        let is_subscriber = channels.is_some();
        let opening = dialer.login.sign_in(|login| Self::connect(&address, &dialer, login, channels.clone()));
        let silent =
            || Error::new(ErrorKind::Unreachable, format_args!("no answer in time ({:?})", dialer.timeout));
        let opened = timeout(dialer.timeout, opening).await.unwrap_or_else(|_| Err(silent()));
        let connection = opened.map_err(|error| error.at(&address))?;
        if is_subscriber {
            connection.keep_pinging();
        }
        Ok(connection)
    }

    async fn connect(
        address: &Address,
        dialer: &Dialer,
        login: RedisConnectionInfo,
        channels: Option<Arc<Channels>>,
    ) -> Result<Arc<Self>, Error> {
        let closed = watch::Sender::new(false);
        let on_close = closed.clone();
        let on_push = move |push: PushInfo| {
            match (&push.kind, &channels) {
                (PushKind::Disconnection, _) => _ = on_close.send_replace(true),
                (_, Some(channels)) => channels.deliver(push),
                (_, None) => {}
            }
            Ok::<(), ()>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(on_push);
        let (inner, _driver) = dialer.dial(address, &login, config).await.map_err(connect_error)?;
        let id = ConnectionId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let (address, timeout, pinging) = (address.clone(), dialer.timeout, AtomicBool::new(false));
        let connection = Arc::new(Self {
            id,
            address,
            previous_replication_id: OnceLock::new(),
            inner,
            _driver,
            timeout,
            closed,
            pinging,
        });
        if !dialer.accepts_replica {
            connection.hello().await.map_err(Error::before_sending)?;
        }
        Ok(connection)
    }

    /// Asks for the server's current mode and role. A replica outside a cluster is refused, because it would serve
    /// stale reads. One inside a cluster redirects them.
    pub(crate) async fn hello(self: &Arc<Self>) -> Result<Mode, Error> {
        let hello: HashMap<String, Value> = self.query(redis::cmd("HELLO").arg(3)).await?;
        let text = |name: &str| hello.get(name).and_then(|value| decode::<String>(value.clone()).ok());
        let version = text("version").unwrap_or_default();
        let refusal = match (text("mode").as_deref(), text("role").as_deref()) {
            (Some("sentinel"), _) => return Ok(Mode::Sentinel),
            _ if version
                .split('.')
                .next()
                .and_then(|major| major.parse().ok())
                .is_some_and(|n: u32| n < 7) =>
            {
                Error::new(ErrorKind::Unsupported, format_args!("it is version {version}, below 7.0"))
            }
            (Some("cluster"), _) => return Ok(Mode::Cluster),
            (_, Some("replica")) => Error::new(ErrorKind::Unavailable, "it is a replica, not the primary"),
            _ => return Ok(Mode::Standalone),
        };
        self.close();
        Err(refusal.at(&self.address))
    }

    /// Runs one command, with no redirects. An error reply is an error.
    pub(crate) async fn query<T: redis::FromRedisValue>(self: &Arc<Self>, command: &Cmd) -> Result<T, Error> {
        match self.send(command, Instant::now() + self.timeout).await? {
            Value::ServerError(error) => Err(server_error(&error)),
            value => decode(value),
        }
        .map_err(|error| error.at(&self.address))
    }

    /// Sends one command. An error reply is a value.
    pub(crate) async fn send(self: &Arc<Self>, command: &Cmd, deadline: Instant) -> Result<Value, Error> {
        let value = self.round_trip(self.inner.clone().send_packed_command(command), deadline).await?;
        self.check_signed_in(std::slice::from_ref(&value)).map(|()| value)
    }

    /// Sends commands back to back, and reads `replies` replies. Error replies are values.
    pub(crate) async fn send_all(
        self: &Arc<Self>,
        commands: &Pipeline,
        replies: usize,
        deadline: Instant,
    ) -> Result<Vec<Value>, Error> {
        let values =
            self.round_trip(self.inner.clone().send_packed_commands(commands, 0, replies), deadline).await?;
        self.check_signed_in(&values).map(|()| values)
    }

    /// A service whose tokens expire can sign a connection out and leave it open. A new one signs in again.
    fn check_signed_in(&self, replies: &[Value]) -> Result<(), Error> {
        let is_refusal =
            |reply: &Value| matches!(reply, Value::ServerError(error) if error.code() == "NOAUTH");
        let Some(first) = replies.iter().position(is_refusal) else { return Ok(()) };
        self.close();
        let error = Error::new(ErrorKind::Unavailable, "it has signed the connection out").at(&self.address);
        Err(if first == 0 { error } else { error.after_sending() })
    }

    async fn round_trip<T>(
        self: &Arc<Self>,
        reply: impl Future<Output = Result<T, RedisError>>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let started = Instant::now();
        let mut unanswered = Unanswered(Some(self));
        let error = match timeout_at(deadline, reply).await {
            Ok(Ok(value)) => {
                unanswered.0 = None;
                return Ok(value);
            }
            Ok(Err(error)) => {
                self.close();
                Error::new(ErrorKind::Disconnected, error)
            }
            Err(_) => {
                // A call that had little time left is no evidence that the connection is dead.
                if started.elapsed() >= self.timeout / 2 {
                    self.close();
                }
                Error::new(ErrorKind::Timeout, format_args!("the limit is {:?}", self.timeout))
            }
        };
        Err(error.after_sending().at(&self.address))
    }

    /// Closes the connection unless it answers. Any reply will do.
    async fn ping_or_close(self: &Arc<Self>) {
        let (mut inner, ping) = (self.inner.clone(), redis::cmd("PING"));
        if !matches!(timeout(self.timeout, inner.send_packed_command(&ping)).await, Ok(Ok(_))) {
            self.close();
        }
    }

    fn keep_pinging(self: &Arc<Self>) {
        let connection = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                sleep(limits::SUBSCRIBER_PING).await;
                let Some(connection) = connection.upgrade().filter(|connection| connection.is_open()) else {
                    return;
                };
                connection.ping_or_close().await;
            }
        });
    }

    pub(crate) fn is_open(&self) -> bool {
        !*self.closed.borrow()
    }

    /// Takes the connection out of use. Calls in flight on it still get their answers.
    pub(crate) fn close(&self) {
        self.closed.send_replace(true);
    }

    pub(crate) async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|&closed| closed).await;
    }
}

/// Pings the connection if a call on it is cancelled or times out. If every caller gave up before our own timeout, a
/// dead connection would otherwise stay in use for ever.
struct Unanswered<'a>(Option<&'a Arc<Connection>>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0.filter(|connection| connection.is_open())
            && let Ok(runtime) = Handle::try_current()
            && !connection.pinging.swap(true, Ordering::Relaxed)
        {
            let connection = connection.clone();
            runtime.spawn(async move {
                connection.ping_or_close().await;
                connection.pinging.store(false, Ordering::Relaxed);
            });
        }
    }
}

fn connect_error(error: RedisError) -> Error {
    if let Some((_, reply)) = error.clone().into_server_errors().as_deref().and_then(<[_]>::first) {
        return server_error(reply).before_sending();
    }
    let text = error.to_string();
    let kind = match error.kind() {
        redis::ErrorKind::AuthenticationFailed => ErrorKind::Auth,
        redis::ErrorKind::RESP3NotSupported | redis::ErrorKind::Parse => ErrorKind::Unsupported,
        redis::ErrorKind::InvalidClientConfig | redis::ErrorKind::Server(_) => ErrorKind::Invalid,
        // The `redis` crate keeps only the text of a TLS error.
        _ if ["certificate", "fatal alert", "corrupt message"].iter().any(|sign| text.contains(sign)) => {
            ErrorKind::Tls
        }
        _ => ErrorKind::Unreachable,
    };
    Error::new(kind, text)
}
