//! What requests ask of the leader. Every method is cancel-safe, and may be repeated on a later leader.

use std::ops::ControlFlow;

use rsc_core::{Answer, Call, Op, Progress, Rejection, State, Triage};
use rsc_protocol::http::{Heartbeat, HeartbeatReply, Routing, RoutingQuery};
use rsc_protocol::{GroupName, MemberId, StreamName};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Term;
use super::desk::Topic;
use crate::bounds;
use crate::http::ApiError;

/// A heartbeat, and the request that it came in.
pub(crate) struct Beat<'a> {
    pub(crate) names: (StreamName, GroupName, MemberId),
    pub(crate) body: Box<Heartbeat>,
    pub(crate) ticket: u64,
    /// Whose memory the member takes.
    pub(crate) user: &'a str,
}

impl Beat<'_> {
    /// About what the nodes keep for the member, apart from its shards.
    fn member_bytes(&self) -> usize {
        let texts = [&self.body.member_name, &self.body.instance_id].into_iter().flatten().map(String::len);
        let names = self.names.0.as_str().len() + self.names.1.as_str().len() + self.names.2.as_str().len();
        bounds::MEMBER_BYTES + bounds::MEMBER_NAME_COPIES * (names + texts.sum::<usize>())
    }
}

/// What only the leader knows about the cluster's health.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// Streams whose work in Redis is failing, and why.
    pub(crate) troubles: Vec<(StreamName, String)>,
    pub(crate) losses: Vec<rsc_core::Loss>,
}

impl Term {
    /// A linearizable read.
    pub(crate) async fn read<T>(
        &self,
        deadline: Instant,
        view: impl FnOnce(&State) -> Result<T, Rejection>,
    ) -> Result<T, ApiError> {
        self.confirm(deadline).await?;
        Ok(self.with(|state, _| view(state))??)
    }

    /// Makes a user's change, and waits until Redis has it.
    pub(crate) async fn change(
        &self,
        op: Op,
        request_id: String,
        deadline: Instant,
    ) -> Result<Answer, ApiError> {
        let (stream, seeks) = (op.stream().clone(), matches!(op, Op::Seek { .. }));
        self.first_switch_attempt().await;
        let outcome = self.write(op, Some(request_id), deadline).await??;
        loop {
            let (progress, news) = self.with(|state, desk| {
                (state.progress(&outcome), desk.subscribe(Topic::Stream(stream.clone())))
            })?;
            let standing = match progress {
                Progress::Done(answer) => return Ok(answer?),
                Progress::Waiting(standing) => standing,
            };
            if !news.before(deadline).await || Instant::now() >= deadline {
                return standing.ok_or_else(|| self.unfinished(&stream, seeks));
            }
        }
    }

    fn unfinished(&self, stream: &StreamName, seeks: bool) -> ApiError {
        let cause = match self.with(|_, desk| desk.leader.trouble(stream)) {
            Ok(Some(cause)) => cause,
            Ok(None) if self.app.raft.has_lease() => "it is slow to answer".into(),
            _ => return ApiError::no_quorum(),
        };
        let next = if seeks {
            "The seek stands: each shard moves once Redis serves it, and until then the group reads nothing"
        } else {
            "It may yet take effect; a repeat with the same X-Request-Id tells how it ended"
        };
        ApiError::redis_is_slow(format!(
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
    ) -> Result<Routing, ApiError> {
        self.confirm(deadline).await?;
        loop {
            let look = self.with(|state, desk| {
                // Consumers check their group by its routing, so only the stream's own is refused.
                if group.is_none() {
                    state.check_not_feed(stream)?;
                }
                let head = state.routing_head(stream, group)?;
                let is_old = query.after_version.is_some_and(|after| head.metadata_version <= after);
                Ok::<_, Rejection>(match query.list_shards {
                    _ if is_old && Instant::now() < hold_until => {
                        ControlFlow::Continue(desk.subscribe(Topic::Routing(stream.clone())))
                    }
                    Some(false) => ControlFlow::Break(head),
                    _ => ControlFlow::Break(state.routing(stream, group)?),
                })
            });
            let news = match look?? {
                ControlFlow::Break(routing) => return Ok(routing),
                ControlFlow::Continue(news) => news,
            };
            // News is a commit, so it needs no quorum's word, and paused producers would wait for that.
            if !news.before(hold_until).await {
                self.confirm(deadline).await?;
            }
        }
    }

    pub(crate) async fn heartbeat(
        &self,
        beat: Beat<'_>,
        hold_until: Instant,
        deadline: Instant,
    ) -> Result<HeartbeatReply, ApiError> {
        let member_bytes = beat.member_bytes();
        let Beat { names, mut body, ticket, user } = beat;
        let ((stream, group, member), ticket) = (&names, &ticket);
        body.hold_ms = body.hold_ms.map(|_| (hold_until - Instant::now()).as_millis() as u64);
        let mut call = Call::new(stream.clone(), group.clone(), member.clone(), &body);
        drop(body);
        let charge = || {
            let mut charge = self.app.memory.users.open(user);
            charge.try_resize(member_bytes).map(|()| charge)
        };
        let mut joining = None;
        for _ in 0..bounds::HEARTBEAT_ROUNDS {
            self.leased(deadline).await?;
            let (triage, hold) = self.with(|state, desk| {
                let triage = desk.leader.triage(state, &mut call, desk.now());
                if state.has_member(stream, group, member) {
                    // One that joined under an earlier leader stays, also if there is no room for it.
                    if !desk.members.contains_key(&names)
                        && let Some(charge) = joining.take().or_else(|| charge().ok())
                    {
                        desk.members.insert(names.clone(), charge);
                    }
                } else if matches!(triage, Triage::Propose(_)) {
                    joining = Some(charge()?);
                }
                if let Triage::Reply(Ok(reply)) = &triage {
                    desk.tallies.heartbeat(state, (stream, group), reply.status);
                }
                let Triage::Hold { until } = triage else {
                    desk.held.remove(ticket);
                    return Ok::<_, ApiError>((triage, None));
                };
                let until = desk.instant(until);
                desk.held.insert(*ticket, (until, call.clone()));
                let topic = Topic::Member(stream.clone(), group.clone(), member.clone());
                Ok((triage, Some((desk.subscribe(topic), until))))
            })??;
            match triage {
                Triage::Reply(reply) => return Ok(reply?),
                Triage::Verify => self.confirm(deadline).await?,
                // The next triage reads the verdict from the state.
                Triage::Propose(op) => drop(self.write(op, None, deadline).await?),
                Triage::Hold { .. } => {}
            }
            if let Some((news, until)) = hold {
                news.before(until).await;
            }
        }
        Err(ApiError::no_quorum())
    }

    /// The client of the heartbeat with this ticket closed its connection.
    pub(crate) fn hung_up(&self, ticket: u64) -> Result<(), ApiError> {
        self.with(|_, desk| {
            if let Some((_, call)) = desk.held.remove(&ticket) {
                desk.leader.closed(&call, desk.now());
            }
        })
    }

    pub(crate) fn report(&self) -> Result<Report, ApiError> {
        self.with(|state, desk| Report {
            troubles: super::categories::troubles(state).chain(desk.leader.troubles()).collect(),
            losses: state.losses().to_vec(),
        })
    }
}
