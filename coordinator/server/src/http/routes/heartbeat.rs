//! A member's heartbeat.
//!
//! Only the node that faces the client can tell that it hung up. To the leader, a follower that died would look the
//! same. So the leader ignores a forwarded request that closes, and the follower reports the disconnect separately.

use axum::http::{Method, Request};
use bytes::Bytes;
use rsc_protocol::http::{Heartbeat, HeartbeatReply, JOIN_EPOCH, PREFIX};
use rsc_protocol::{GroupName, MemberId, StreamName};

use super::describe::UnknownGroup;
use crate::error::Result;
use crate::http::auth::Member;
use crate::http::dispatch::hold_time;
use crate::http::internal;
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::leader::HeartbeatRequest;

/// The route's template, as metrics show it.
pub(super) const ROUTE: &str =
    "/coord/v1/streams/{streamPrefix}/groups/{consumerGroup}/members/{memberId}/heartbeat";

pub(super) type Names = (StreamName, GroupName, MemberId);

/// The names in `path`, if it is this route's and they are valid and need no decoding.
pub(super) fn names_in(path: &str) -> Option<Names> {
    let rest = path.strip_suffix("/heartbeat").filter(|rest| !rest.contains('%'))?;
    let (stream, rest) = rest.strip_prefix(PREFIX)?.strip_prefix("/streams/")?.split_once('/')?;
    let (group, rest) = rest.strip_prefix("groups/")?.split_once('/')?;
    Some((stream.parse().ok()?, group.parse().ok()?, rest.strip_prefix("members/")?.parse().ok()?))
}

/// Whether `request` looks like a heartbeat of a member that has already joined.
pub(super) fn is_renewal(request: &Request<Bytes>) -> bool {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Epoch {
        member_epoch: i64,
    }
    let path = request.uri().path();
    request.method() == Method::POST
        && path.contains("/members/")
        && path.ends_with("/heartbeat")
        && serde_json::from_slice(request.body()).is_ok_and(|it: Epoch| it.member_epoch != JOIN_EPOCH)
}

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
    answer(&req, &(stream, group, req.name("memberId")?)).await
}

/// `req` is from a user who may be a member of the stream.
pub(super) async fn answer(req: &ApiRequest, names: &Names) -> Result<Reply> {
    let hold = hold_time(req.json::<Hold>()?.hold_ms);
    let mut on_disconnect =
        OnDisconnect { req, armed: req.forwarded.is_none() && req.may_hold && !hold.is_zero() };
    let outcome = req
        .held_at_leader(hold, async |cx| {
            // A parsed body can be several times its size, so parse it only after the wait for a quorum.
            cx.leadership.confirm_by_lease(cx.deadline).await?;
            let request = HeartbeatRequest {
                names: names.clone(),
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
        if self.armed
            && !self.req.app.coordinator.closing.is_cancelled()
            && let Ok(pending) = self.req.app.pending_disconnect_reports.clone().try_acquire_owned()
        {
            let (app, unique_id) = (self.req.app.clone(), self.req.unique_id);
            // If the report is lost, the member merely lasts until its lease ends.
            tokio::spawn(async move {
                let _pending = pending;
                tokio::select! {
                    _ = internal::hung_up(&app, unique_id) => {}
                    _ = app.coordinator.raft.stopped() => {}
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_joined_members_heartbeat_is_a_renewal() {
        let renews = |path: &str, epoch: i64| {
            let request = Request::post(format!("{PREFIX}/streams/orders/groups/billing/{path}"));
            is_renewal(&request.body(format!(r#"{{"memberEpoch": {epoch}, "holdMs": 9}}"#).into()).unwrap())
        };
        assert!(renews("members/a/heartbeat", 3) && renews("members/a%20b/heartbeat", 3));
        assert!(!renews("members/a/heartbeat", 0) && !renews("pause", 3));
    }
}
