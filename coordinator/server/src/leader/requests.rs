//! What requests ask of the leader. Every method is cancel-safe, and may be repeated on a later leader.

use std::ops::ControlFlow;
use std::sync::Arc;

use rsc_core::{Answer, HeartbeatAction, Op, PendingHeartbeat, Progress, Rejection};
use rsc_protocol::http::{Heartbeat, HeartbeatReply, Routing, RoutingQuery};
use rsc_protocol::{GroupName, MemberId, ShardIndex, StreamName};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::categories;
use super::leadership::Leadership;
use super::state::WatchKey;
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::limits;
use crate::sync::lock;

/// A heartbeat, and the request that it came in.
pub(crate) struct HeartbeatRequest<'a> {
    pub(crate) names: (StreamName, GroupName, MemberId),
    pub(crate) body: Box<Heartbeat>,
    pub(crate) unique_id: u64,
    /// The member's memory counts for `user` in `budget`.
    pub(crate) user: &'a str,
    pub(crate) budget: &'a Arc<Budget>,
}

impl HeartbeatRequest<'_> {
    /// About what the nodes keep for the member, apart from its shards.
    fn member_bytes(&self) -> usize {
        let texts = [&self.body.member_name, &self.body.instance_id].into_iter().flatten().map(String::len);
        let names = self.names.0.as_str().len() + self.names.1.as_str().len() + self.names.2.as_str().len();
        limits::MEMBER_BYTES + limits::MEMBER_NAME_COPIES * (names + texts.sum::<usize>())
    }
}

/// What only the leader knows about the cluster's health.
#[derive(Serialize, Deserialize)]
pub(crate) struct LeaderReport {
    /// Streams whose work in Redis is failing, and why.
    #[serde(rename = "troubles")]
    pub(crate) problems: Vec<(StreamName, String)>,
    /// What is unsafe about streams that work.
    #[serde(default)]
    pub(crate) warnings: Vec<(StreamName, String)>,
    pub(crate) losses: Vec<rsc_core::Loss>,
}

impl Leadership {
    /// Makes a user's change, and waits until Redis has it. A repeat with the same `request_id` acts once.
    pub(crate) async fn change(
        &self,
        op: Op,
        request_id: Option<String>,
        deadline: Instant,
    ) -> Result<Answer> {
        let (stream, seeks) = (op.stream().clone(), matches!(op, Op::Seek { .. }));
        self.first_upgrade_attempt().await;
        let outcome = self.write(op, request_id, deadline).await??;
        loop {
            let step = self.state.with(|state, local| match state.progress(&outcome) {
                Progress::Done(answer) => ControlFlow::Break(answer),
                Progress::Waiting(partial) => {
                    ControlFlow::Continue((partial, local.subscribe(WatchKey::Stream(stream.clone()))))
                }
            });
            let (partial, change) = match step? {
                ControlFlow::Break(answer) => return Ok(answer?),
                ControlFlow::Continue(waiting) => waiting,
            };
            if !change.before(deadline).await || Instant::now() >= deadline {
                return partial.ok_or_else(|| self.unfinished(&stream, seeks));
            }
        }
    }

    fn unfinished(&self, stream: &StreamName, seeks: bool) -> Error {
        let cause = match self.state.with(|_, local| local.leader.stream_error(stream)) {
            Ok(Some(cause)) => cause,
            Ok(None) if self.raft.has_quorum() => "it is slow to answer".into(),
            _ => return Error::no_quorum(),
        };
        let next = if seeks {
            "The seek stands: each shard moves once Redis serves it, and until then the group reads nothing"
        } else {
            "It may yet take effect; a repeat with the same X-Request-Id tells how it ended"
        };
        Error::redis_is_slow(format!(
            "Redis has not yet taken the change to stream `{stream}`: {cause}. {next}"
        ))
    }

    /// A stream's routing, once its version is above the one asked after or the hold is over.
    pub(crate) async fn routing(
        &self,
        (stream, group): (&StreamName, Option<&GroupName>),
        query: &RoutingQuery,
        hold_until: Instant,
        deadline: Instant,
    ) -> Result<Routing> {
        self.confirm(deadline).await?;
        loop {
            let step = self.state.with(|state, local| {
                // Consumers check their group by its routing, so only the stream's own is refused.
                if group.is_none() {
                    state.check_not_feed(stream)?;
                }
                let head = state.routing_head(stream, group)?;
                let is_old = query.after_version.is_some_and(|after| head.metadata_version <= after);
                Ok::<_, Rejection>(match query.list_shards {
                    _ if is_old && Instant::now() < hold_until => {
                        ControlFlow::Continue(local.subscribe(WatchKey::Routing(stream.clone())))
                    }
                    Some(false) => ControlFlow::Break(head),
                    _ => ControlFlow::Break(state.routing(stream, group)?),
                })
            });
            let change = match step?? {
                ControlFlow::Break(routing) => return Ok(routing),
                ControlFlow::Continue(change) => change,
            };
            // A quorum has just committed the change, so only a timeout needs another confirmation. That saves
            // paused producers a round trip.
            if !change.before(hold_until).await {
                self.confirm(deadline).await?;
            }
        }
    }

    pub(crate) async fn heartbeat(
        &self,
        request: HeartbeatRequest<'_>,
        hold_until: Instant,
        deadline: Instant,
    ) -> Result<HeartbeatReply> {
        let member_bytes = request.member_bytes();
        let HeartbeatRequest { names, mut body, unique_id, user, budget } = request;
        let ((stream, group, member), unique_id) = (&names, &unique_id);
        body.hold_ms = body.hold_ms.map(|_| (hold_until - Instant::now()).as_millis() as u64);
        let mut call = PendingHeartbeat::new(stream.clone(), group.clone(), member.clone(), &body);
        drop(body);
        let reserve = || {
            let mut reservation = budget.open(user);
            reservation.try_resize(member_bytes).map(|()| reservation)
        };
        let (mut joining, mut is_counted) = (None, false);
        for _ in 0..limits::HEARTBEAT_ROUNDS {
            self.confirm_by_lease(deadline).await?;
            let (action, hold) = self.state.with(|state, local| {
                let action = local.leader.handle_heartbeat(state, &mut call, local.now());
                if is_counted && !matches!(action, HeartbeatAction::Propose(_)) {
                    // An earlier pass has found the member, and only a proposal can add it again.
                } else if state.has_member(stream, group, member) {
                    is_counted = true;
                    // One that joined under an earlier leader stays, also if there is no room for it.
                    if !local.members.contains_key(&names)
                        && let Some(reservation) = joining.take().or_else(|| reserve().ok())
                    {
                        local.members.insert(names.clone(), reservation);
                    }
                } else if matches!(action, HeartbeatAction::Propose(_)) {
                    (joining, is_counted) = (Some(reserve()?), false);
                }
                if let HeartbeatAction::Reply(Ok(reply)) = &action {
                    local.counters.heartbeat(state, (stream, group), reply.status);
                }
                let HeartbeatAction::Hold { until } = action else {
                    local.held.remove(unique_id);
                    return Ok::<_, Error>((action, None));
                };
                let until = local.instant(until);
                local.held.insert(*unique_id, (until, (&call).into()));
                let key = WatchKey::Member(stream.clone(), group.clone(), member.clone());
                Ok((action, Some((local.subscribe(key), until))))
            })??;
            match action {
                HeartbeatAction::Reply(reply) => return Ok(reply?),
                HeartbeatAction::ConfirmLeadership => self.confirm(deadline).await?,
                // The next pass reads the verdict from the state. On the heap, so that a hold does not keep the room.
                HeartbeatAction::Propose(op) => drop(Box::pin(self.write(op, None, deadline)).await?),
                HeartbeatAction::Hold { .. } => {}
            }
            if let Some((change, until)) = hold {
                change.before(until).await;
            }
        }
        Err(Error::no_quorum())
    }

    /// The client of the heartbeat with this id closed its connection.
    pub(crate) fn hung_up(&self, unique_id: u64) -> Result<()> {
        self.state.with(|_, local| {
            if let Some((_, call)) = local.held.remove(&unique_id) {
                local.leader.closed(call, local.now());
            }
        })
    }

    /// Has the reconciler repair these shards before all others.
    pub(crate) fn prioritize(&self, stream: &StreamName, shards: &[ShardIndex]) -> Result<()> {
        if shards.is_empty() {
            return Ok(());
        }
        self.state.with(|state, local| local.leader.prioritize(state, stream, shards, local.now()))
    }

    pub(crate) fn report(&self) -> Result<LeaderReport> {
        let warnings = Vec::from_iter(lock(&self.foreign_readers).clone());
        self.state.with(|state, local| LeaderReport {
            problems: categories::problems(state).chain(local.leader.stream_errors()).collect(),
            warnings,
            losses: state.losses().to_vec(),
        })
    }
}
