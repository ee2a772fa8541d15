//! Takes a request to the primary of its slot, through redirects and failovers, within the timeout.
//!
//! A request is sent again only if it never left, or if Redis turned it away unrun. After a broken
//! connection or a timeout the caller gets the error, since only it knows whether a repeat is harmless.

use std::sync::Arc;

use redis::{Cmd, Pipeline, Value};
use rsc_protocol::MinReplicas;
use rsc_protocol::shard::Link;
use tokio::time::{Instant, sleep, timeout_at};

use super::config::Address;
use super::flusher::Flush;
use super::info::Info;
use super::line::Line;
use super::node::{Lane, Node};
use super::replicas::Replication;
use super::reply::{Detour, decode, server_error};
use super::script::ScriptCall;
use super::socket::Socket;
use super::{Backoff, Redis};
use crate::{Error, ErrorKind, limits};

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Command(&'a Cmd),
    Script(&'a ScriptCall<'a>),
    /// Commands that change nothing, so that all may run again if one was turned away.
    Reads(&'a [Cmd]),
}

/// Which of a node's connections carries a request.
#[derive(Clone, Copy)]
pub(super) enum Via {
    Lane(Lane),
    /// The control lane, once the fetch lane is connected. The answer names the fetch lane's link.
    ControlForReads,
    Subscriber,
    /// With a `WAIT`. Where none is required and none exists, it is the write lane.
    Replicas(MinReplicas),
}

pub(super) struct Answer {
    /// One for each command, and none of them an error.
    pub values: Vec<Value>,
    pub link: Link,
    pub node: Arc<Node>,
    /// None if the request went through a flusher.
    pub socket: Option<Arc<Socket>>,
    /// Set if it did.
    pub flush: Option<Arc<Flush>>,
    /// Whether it followed its keys to a node that is importing their slot.
    pub asking: bool,
}

impl Redis {
    pub(super) async fn route(&self, slot: u16, request: Request<'_>, via: Via) -> Result<Answer, Error> {
        let timeout = self.0.config.dialer.timeout;
        let deadline = Instant::now() + timeout;
        // An attempt with next to no time would turn a certain "did not run" into a "may have run".
        let last_start = deadline - timeout / 4;
        let mut pauses = Backoff::new(limits::RETRY_PAUSE);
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
            let answer = match self.attempt(&node, sent, via, asking, deadline).await {
                Ok(answer) => answer,
                Err(error) if error.may_have_run() || !error.is_retryable() => {
                    self.refresh_soon();
                    return Err(error);
                }
                Err(error) => {
                    let routes = timeout_at(last_start, self.refresh(limits::SETTLE)).await;
                    let moved = matches!(routes, Ok(Ok(routes)) if routes.primary_of(slot) != Some(&address));
                    if !moved && error.kind() != ErrorKind::Unavailable || Instant::now() >= last_start {
                        return Err(error);
                    }
                    sleep(pauses.next()).await;
                    continue;
                }
            };

            let failed = answer.values.iter().find_map(|value| match value {
                Value::ServerError(error) => {
                    Some((server_error(error).at(&address), Detour::of(value, &address)))
                }
                _ => None,
            });
            let (error, mut detour) = match failed {
                None => return Ok(answer),
                Some((error, None)) => return Err(error),
                Some((error, Some(detour))) => (error, detour),
            };
            // Half of the keys have migrated. On one node or the other, the rest would seem not to exist.
            if matches!(detour, Detour::Ask(_))
                && answer.values.iter().any(|value| Detour::of(value, &address).as_ref() != Some(&detour))
            {
                detour = Detour::Later;
            }
            match (detour, request) {
                (Detour::NoScript, Request::Script(call)) => {
                    with_source = Some(call.with_source());
                    redirect = Some((address, asking));
                }
                (Detour::NoScript, _) => return Err(error),
                (Detour::Moved(target), _) => {
                    self.refresh_soon();
                    redirect = Some((target, false));
                }
                (Detour::Ask(target), _) => redirect = Some((target, true)),
                (Detour::Demoted, _) => {
                    node.close();
                    self.refresh_soon();
                }
                (Detour::Down, _) => self.refresh_soon(),
                (Detour::Later, _) => {}
            }
            redirects += 1;
            if redirect.is_none() || redirects > limits::PROMPT_REDIRECTS {
                sleep(pauses.next()).await;
            }
            if Instant::now() >= last_start {
                return Err(error);
            }
        }
    }

    pub(super) async fn primary_of(&self, slot: u16, deadline: Instant) -> Result<Address, Error> {
        let routes = timeout_at(deadline, self.routes()).await.map_err(|_| self.unreachable())??;
        routes.primary_of(slot).cloned().ok_or_else(|| {
            self.refresh_soon();
            Error::new(ErrorKind::Unavailable, format_args!("no primary serves slot {slot}"))
        })
    }

    async fn attempt(
        &self,
        node: &Arc<Node>,
        request: Request<'_>,
        via: Via,
        asking: bool,
        deadline: Instant,
    ) -> Result<Answer, Error> {
        let commands = match request {
            Request::Command(command) => std::slice::from_ref(command),
            Request::Script(call) => std::slice::from_ref(&call.command),
            Request::Reads(commands) => commands,
        };
        let late = |kind, what| Error::new(kind, what).at(&node.address);
        let connect = async |line: &Line| {
            let connected = timeout_at(deadline, line.socket()).await;
            connected.unwrap_or_else(|_| Err(late(ErrorKind::Unreachable, "connecting took too long")))
        };

        let (socket, link) = match via {
            Via::Lane(lane) => (connect(node.lane(lane)).await?, None),
            Via::Subscriber => (connect(&node.subscriber).await?, None),
            // In this order: a server that still answers on the fetch lane later has run since before the request.
            Via::ControlForReads => {
                let link = connect(node.lane(Lane::Fetch)).await?.link;
                (connect(node.lane(Lane::Control)).await?, Some(link))
            }
            Via::Replicas(replicas) => {
                let looked = timeout_at(deadline, self.has_replicas(&node.address)).await;
                if looked.map_err(|_| late(ErrorKind::Timeout, "counting its replicas"))??
                    || replicas.count > 0
                {
                    let required = replicas.required(node.replicas.summary().has_had_replica);
                    let write = node.flusher(required).write(commands[0].clone(), asking, required);
                    let flushed = timeout_at(deadline, write).await;
                    let flushed = flushed
                        .map_err(|_| late(ErrorKind::Timeout, "a write and its WAIT").after_sending())??;
                    let (values, link, flush) = (vec![flushed.value], flushed.link, Some(flushed.flush));
                    return Ok(Answer { values, link, node: node.clone(), socket: None, flush, asking });
                }
                (connect(node.lane(Lane::Write)).await?, None)
            }
        };

        let is_read = matches!(request, Request::Reads(_));
        let values = match commands {
            [command] if !asking && !is_read => vec![socket.send(command, deadline).await?],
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
                let mut values = socket.send_all(&pipeline, pipeline.len(), deadline).await?;
                if is_read {
                    check_history(node, &socket, values.pop().unwrap_or_default())?;
                }
                if asking { values.into_iter().skip(1).step_by(2).collect() } else { values }
            }
        };
        let link = link.unwrap_or(socket.link);
        Ok(Answer { values, link, node: node.clone(), socket: Some(socket), flush: None, asking })
    }
}

/// A primary that is made a replica keeps its connections, and goes on answering reads from another server's data.
/// A reader would take the unchanged link for an unchanged history, and pass over records.
fn check_history(node: &Node, socket: &Socket, info: Value) -> Result<(), Error> {
    let Replication { is_replica, previous_id, .. } =
        Replication::of(&Info(decode(info).unwrap_or_default()));
    // That id changes if the server has been promoted again since.
    if is_replica || *socket.history.get_or_init(|| previous_id.clone()) != previous_id {
        node.close();
        return Err(Error::new(ErrorKind::Unavailable, "it has changed its role").at(&node.address));
    }
    Ok(())
}
