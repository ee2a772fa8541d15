//! A member's heartbeat.
//!
//! Only the node that faces the client can tell that it hung up. To the leader, a follower that died would
//! look the same, so a closed hop means nothing there and the follower says so in a call of its own.

use rsc_protocol::http::{ErrorBody, Heartbeat, HeartbeatReply};
use rsc_protocol::{GroupName, MemberId, StreamName};

use super::hold;
use crate::http::auth::Member;
use crate::http::call::Call;
use crate::http::internal;
use crate::http::reply::{Outcome, Reply};
use crate::leader::Beat;

/// All that a follower needs of a [`Heartbeat`].
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hold {
    hold_ms: Option<u64>,
}

/// Join a group, stay in it or leave it
///
/// The reply states all that the member should hold. With `holdMs` it waits until that changes.
#[utoipa::path(
    post, path = "/streams/{streamPrefix}/groups/{consumerGroup}/members/{memberId}/heartbeat",
    operation_id = "sendConsumerHeartbeat", tag = "consumers",
    security(("bearer" = ["MEMBER"]), ("basic" = ["MEMBER"])),
    params(
        ("streamPrefix" = StreamName, Path),
        ("consumerGroup" = GroupName, Path),
        ("memberId" = MemberId, Path),
    ),
    request_body = Heartbeat,
    responses(
        (status = 200, body = HeartbeatReply, description = "The verdict is in `status`"),
        (status = 404, body = ErrorBody, description = "`STREAM_NOT_FOUND`, `GROUP_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`RECREATED`"),
    ),
)]
pub(super) async fn heartbeat(Member(call): Member) -> Outcome {
    let (stream, group) = call.group()?;
    let member = call.name("memberId")?;
    let hold = hold(call.json::<Hold>()?.hold_ms);
    let mut line = Line { call: &call, watched: call.hop.is_none() && !hold.is_zero() };
    let outcome = call
        .held_at_leader(hold, async |turn| {
            // Parsed, a body can be several times its size. So it is parsed where nothing more is waited for.
            turn.term.leased(turn.deadline).await?;
            let beat = Beat {
                names: (stream.clone(), group.clone(), MemberId::clone(&member)),
                body: Box::new(call.json()?),
                ticket: call.ticket,
                user: call.user_name(),
            };
            Reply::ok(&turn.term.heartbeat(beat, turn.hold_until, turn.deadline).await?)
        })
        .await;
    line.answered();
    outcome
}

/// The client's connection. The server drops a handler in mid-flight when that closes.
struct Line<'a> {
    call: &'a Call,
    watched: bool,
}

impl Line<'_> {
    fn answered(&mut self) {
        self.watched = false;
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        if self.watched && !self.call.app.closing.is_cancelled() {
            let (app, ticket) = (self.call.app.clone(), self.call.ticket);
            // If the word is lost, the member merely lasts until its lease ends.
            tokio::spawn(async move {
                tokio::select! {
                    _ = internal::hung_up(&app, ticket) => {}
                    _ = app.raft.stopped() => {}
                }
            });
        }
    }
}
