//! Takes a request to the primary of its slot, through redirects and failovers, within the timeout.
//!
//! A request is sent again only if it never left this process, or if Redis rejected it without running it. After a
//! broken connection or a timeout the caller gets the error, since only it knows whether a repeat is harmless.

use std::sync::Arc;

use redis::{Cmd, Pipeline, Value};
use rsc_protocol::shard::ConnectionId;
use rsc_protocol::{MinReplicas, slot_of};
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Address;
use crate::connection::Connection;
use crate::deployment::Redis;
use crate::error::{Error, ErrorKind};
use crate::info::Info;
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::node::{ConnectionKind, Node};
use crate::replicas::Replication;
use crate::reply::{Reply, RetryHint, decode, server_error};
use crate::script::ScriptCall;
use crate::wait_batcher::WaitBatch;

#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    Command(&'a Cmd),
    Script(&'a ScriptCall<'a>),
    /// Read-only commands, so that all can be sent again if one is rejected.
    Reads(&'a [Cmd]),
}

/// Which of a node's connections carries a request.
#[derive(Clone, Copy)]
pub(crate) enum Via {
    Kind(ConnectionKind),
    /// The control connection, once the fetch connection is open. The response identifies the fetch connection.
    ControlForReads,
    Subscriber,
    /// Followed by a `WAIT`. If no replica is required and none exists, it uses the write connection instead.
    Replicas(MinReplicas),
}

pub(crate) struct Response {
    /// One for each command, and none of them an error.
    pub values: Vec<Value>,
    pub connection_id: ConnectionId,
    pub node: Arc<Node>,
    /// `None` if the request went through a `WAIT` batcher.
    pub connection: Option<Arc<Connection>>,
    /// The batch that it was in, if it went through one.
    pub batch: Option<Arc<WaitBatch>>,
    /// Whether it followed its keys to a node that is importing their slot.
    pub asking: bool,
}

impl From<Response> for Reply {
    fn from(mut response: Response) -> Self {
        Self { value: response.values.pop().unwrap_or_default(), connection_id: response.connection_id }
    }
}

impl Redis {
    /// Runs one command on the primary of `key`. It must not block: others share the connection.
    pub async fn command(&self, kind: ConnectionKind, key: &str, command: &Cmd) -> Result<Reply, Error> {
        Ok(self.route(slot_of(key.as_bytes()), Request::Command(command), Via::Kind(kind)).await?.into())
    }

    /// Pipelines read-only commands to the primary of `key`, over [`ConnectionKind::Fetch`]. If any is rejected, all
    /// are sent again.
    pub async fn read(&self, key: &str, commands: &[Cmd]) -> Result<Reply<Vec<Value>>, Error> {
        if commands.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "a read needs a command"));
        }
        let response = self
            .route(slot_of(key.as_bytes()), Request::Reads(commands), Via::Kind(ConnectionKind::Fetch))
            .await?;
        Ok(Reply { value: response.values, connection_id: response.connection_id })
    }

    /// Runs a script.
    pub async fn run(&self, kind: ConnectionKind, call: &ScriptCall<'_>) -> Result<Reply, Error> {
        Ok(self.route(call.slot, Request::Script(call), Via::Kind(kind)).await?.into())
    }

    /// Runs a script on the control connection, but identifies the fetch connection in the reply. If a later read
    /// comes over that same connection, the server has neither restarted nor been replaced since the script ran.
    pub async fn run_before_reads(&self, call: &ScriptCall<'_>) -> Result<Reply, Error> {
        Ok(self.route(call.slot, Request::Script(call), Via::ControlForReads).await?.into())
    }

    pub(crate) async fn route(&self, slot: u16, request: Request<'_>, via: Via) -> Result<Response, Error> {
        let timeout = self.timeout();
        let deadline = Instant::now() + timeout;
        // An attempt with almost no time left would time out, and turn a certain "did not run" into "may have run".
        let last_start = deadline - timeout / 4;
        let mut backoff = limits::RETRY_BACKOFF;
        let mut redirects = 0;
        let mut redirect: Option<(Address, bool)> = None;
        let mut with_source = None;

        loop {
            let (address, asking) = match redirect.take() {
                Some(redirect) => redirect,
                None => (self.primary_of(slot, deadline).await?, false),
            };
            let node = self.node(&address);
            let sent = with_source.as_ref().map_or(request, Request::Command);
            let response = match self.attempt(&node, sent, via, asking, deadline).await {
                Ok(response) => response,
                Err(error) if error.may_have_run() || !error.is_retryable() => {
                    self.refresh_soon();
                    return Err(error);
                }
                Err(error) => {
                    let routes = timeout_at(last_start, self.refresh(limits::DEBOUNCE)).await;
                    let moved = matches!(routes, Ok(Ok(routes)) if routes.primary_of(slot) != Some(&address));
                    if !moved && error.kind() != ErrorKind::Unavailable || Instant::now() >= last_start {
                        return Err(error);
                    }
                    sleep(backoff.next_jittered()).await;
                    continue;
                }
            };

            let failed = response.values.iter().find_map(|value| match value {
                Value::ServerError(error) => {
                    Some((server_error(error).at(&address), RetryHint::of(value, &address)))
                }
                _ => None,
            });
            let (error, mut retry_hint) = match failed {
                None => return Ok(response),
                Some((error, None)) => return Err(error),
                Some((error, Some(retry_hint))) => (error, retry_hint),
            };
            // Only some of the keys have migrated. Either node would report the others as missing, so wait.
            if matches!(retry_hint, RetryHint::Ask(_))
                && response
                    .values
                    .iter()
                    .any(|value| RetryHint::of(value, &address).as_ref() != Some(&retry_hint))
            {
                retry_hint = RetryHint::Later;
            }
            match (retry_hint, request) {
                (RetryHint::NoScript, Request::Script(call)) => {
                    with_source = Some(call.with_source());
                    redirect = Some((address, asking));
                }
                (RetryHint::NoScript, _) => return Err(error),
                (RetryHint::Moved(target), _) => {
                    self.refresh_soon();
                    redirect = Some((target, false));
                }
                (RetryHint::Ask(target), _) => redirect = Some((target, true)),
                (RetryHint::Demoted, _) => {
                    node.close();
                    self.refresh_soon();
                }
                (RetryHint::Down, _) => self.refresh_soon(),
                (RetryHint::Later, _) => {}
            }
            redirects += 1;
            if redirect.is_none() || redirects > limits::IMMEDIATE_REDIRECTS {
                sleep(backoff.next_jittered()).await;
            }
            if Instant::now() >= last_start {
                return Err(error);
            }
        }
    }

    async fn attempt(
        &self,
        node: &Arc<Node>,
        request: Request<'_>,
        via: Via,
        asking: bool,
        deadline: Instant,
    ) -> Result<Response, Error> {
        let commands = match request {
            Request::Command(command) => std::slice::from_ref(command),
            Request::Script(call) => std::slice::from_ref(&call.command),
            Request::Reads(commands) => commands,
        };
        let late = |kind, what| Error::new(kind, what).at(&node.address);
        let connect = async |lazy: &LazyConnection| {
            let connected = timeout_at(deadline, lazy.get()).await;
            connected.unwrap_or_else(|_| Err(late(ErrorKind::Unreachable, "connecting took too long")))
        };

        let (connection, connection_id) = match via {
            Via::Kind(kind) => (connect(node.connection(kind)).await?, None),
            Via::Subscriber => (connect(&node.subscriber).await?, None),
            // The fetch connection first: if it still works later, the server has been up since before the request.
            Via::ControlForReads => {
                let connection_id = connect(node.connection(ConnectionKind::Fetch)).await?.id;
                (connect(node.connection(ConnectionKind::Control)).await?, Some(connection_id))
            }
            Via::Replicas(replicas) => {
                let looked = timeout_at(deadline, self.has_replicas(&node.address)).await;
                if looked.map_err(|_| late(ErrorKind::Timeout, "counting its replicas"))??
                    || replicas.count > 0
                {
                    let required = replicas.required(node.replicas.summary().has_had_replica);
                    let write = node.wait_batcher(required).write(commands[0].clone(), asking, required);
                    let written = timeout_at(deadline, write).await;
                    let written = written
                        .map_err(|_| late(ErrorKind::Timeout, "a write and its WAIT").after_sending())??;
                    let (values, connection_id, batch) =
                        (vec![written.value], written.connection_id, Some(written.batch));
                    return Ok(Response {
                        values,
                        connection_id,
                        node: node.clone(),
                        connection: None,
                        batch,
                        asking,
                    });
                }
                (connect(node.connection(ConnectionKind::Write)).await?, None)
            }
        };

        let is_read = matches!(request, Request::Reads(_));
        let values = match commands {
            [command] if !asking && !is_read => vec![connection.send(command, deadline).await?],
            _ => {
                let mut pipeline = Pipeline::with_capacity(2 * commands.len());
                for command in commands {
                    if asking {
                        pipeline.cmd("ASKING");
                    }
                    pipeline.add_command(command.clone());
                }
                if is_read {
                    pipeline.cmd("INFO").arg("replication");
                }
                let mut values = connection.send_all(&pipeline, pipeline.len(), deadline).await?;
                if is_read {
                    check_role(node, &connection, values.pop().unwrap_or_default())?;
                }
                if asking { values.into_iter().skip(1).step_by(2).collect() } else { values }
            }
        };
        let connection_id = connection_id.unwrap_or(connection.id);
        Ok(Response {
            values,
            connection_id,
            node: node.clone(),
            connection: Some(connection),
            batch: None,
            asking,
        })
    }
}

/// Fails a read from a server that has been demoted since this connection first read from it.
///
/// Such a server keeps its connections, and goes on answering reads from another server's data. A reader would take
/// the unchanged connection for unchanged data, and skip records.
fn check_role(node: &Node, connection: &Connection, info: Value) -> Result<(), Error> {
    let Replication { is_replica, previous_id, .. } =
        Replication::of(&Info(decode(info).unwrap_or_default()));
    // That id changes if the server has been promoted again since.
    if is_replica || *connection.previous_replication_id.get_or_init(|| previous_id.clone()) != previous_id {
        node.close();
        return Err(Error::new(ErrorKind::Unavailable, "it has changed its role").at(&node.address));
    }
    Ok(())
}
