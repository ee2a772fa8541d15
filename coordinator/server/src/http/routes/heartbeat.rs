//! A member's heartbeat.
//!
//! Only the node that faces the client can tell that it hung up. To the leader, a follower that died would look the
//! same. So the leader ignores a forwarded request that closes, and the follower reports the disconnect separately.

use rsc_protocol::MemberId;
use rsc_protocol::http::{Heartbeat, HeartbeatReply};

use super::describe::UnknownGroup;
use crate::error::Result;
use crate::http::auth::Member;
use crate::http::dispatch::hold_time;
use crate::http::internal;
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::leader::HeartbeatRequest;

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
    request_body = Heartbeat,
    responses(
        (status = 200, body = HeartbeatReply, description = "The verdict is in `status`"),
        UnknownGroup,
        (status = 409, description = "`RECREATED`"),
    ),
)]
pub(super) async fn heartbeat(Member(req): Member) -> Result<Reply> {
    let (stream, group) = req.group()?;
    let member = req.name("memberId")?;
    let hold = hold_time(req.json::<Hold>()?.hold_ms);
    let mut on_disconnect = OnDisconnect { req: &req, armed: req.forwarded.is_none() && !hold.is_zero() };
    let outcome = req
        .held_at_leader(hold, async |cx| {
            // A parsed body can be several times its size, so parse it only after the wait for a quorum.
            cx.leadership.confirm_by_lease(cx.deadline).await?;
            let request = HeartbeatRequest {
                names: (stream.clone(), group.clone(), MemberId::clone(&member)),
                body: Box::new(req.json()?),
                unique_id: req.unique_id,
                user: cx.caller.name(),
                budget: &cx.coordinator.memory.users,
            };
            Reply::ok(&cx.leadership.heartbeat(request, cx.hold_until, cx.deadline).await?)
        })
        .await;
    on_disconnect.disarm();
    outcome
}

/// Reports a disconnect when it is dropped, as the server drops a handler whose client closes the connection.
struct OnDisconnect<'a> {
    req: &'a ApiRequest,
    armed: bool,
}

impl OnDisconnect<'_> {
    fn disarm(&mut self) {
        self.armed = false;
    }
}

impl Drop for OnDisconnect<'_> {
    fn drop(&mut self) {
        if self.armed && !self.req.app.coordinator.closing.is_cancelled() {
            let (app, unique_id) = (self.req.app.clone(), self.req.unique_id);
            // If the report is lost, the member merely lasts until its lease ends.
            tokio::spawn(async move {
                tokio::select! {
                    _ = internal::hung_up(&app, unique_id) => {}
                    _ = app.coordinator.raft.stopped() => {}
                }
            });
        }
    }
}
