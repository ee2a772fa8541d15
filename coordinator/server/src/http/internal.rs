//! What a node asks of the leader on its own account. Each is an ordinary request, so it is signed and kept
//! through an election like a client's.

use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use rsc_protocol::http::{ErrorBody, ErrorCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::app::App;
use super::reply::Reply;
use super::request::ApiRequest;
use crate::error::{Error, Result};
use crate::leader::LeaderReport;
use crate::{limits, service};

pub(super) const REVISION: &str = "/internal/access-revision";
pub(super) const CHANGE_USERS: &str = "/internal/access";
pub(super) const HUNG_UP: &str = "/internal/hung-up";
pub(super) const REPORT: &str = "/internal/report";

#[derive(Serialize, Deserialize)]
struct HungUp {
    #[serde(rename = "ticket")]
    unique_id: u64,
}

pub(super) async fn on_revision(req: ApiRequest) -> Result<Reply> {
    req.at_leader(async |cx| {
        cx.confirm_leadership().await?;
        Reply::ok(&cx.coordinator.replica.auth().revision())
    })
    .await
}

pub(super) async fn on_change_users(req: ApiRequest) -> Result<Reply> {
    req.at_leader(async |cx| Reply::ok(&cx.leadership.change_users(req.json()?, cx.deadline).await?)).await
}

pub(super) async fn on_hung_up(req: ApiRequest) -> Result<Reply> {
    req.at_leader(async |cx| Reply::ok(&cx.leadership.hung_up(req.json::<HungUp>()?.unique_id)?)).await
}

pub(super) async fn on_report(req: ApiRequest) -> Result<Reply> {
    req.at_leader(async |cx| {
        cx.leadership.confirm_by_lease(cx.deadline).await?;
        Reply::ok(&cx.leadership.report()?)
    })
    .await
}

/// Sends `body` to the route at `path`, whose handler is `handler`, wherever the leader is.
async fn ask<T: DeserializeOwned, F: Future<Output = Result<Reply>>>(
    app: &Arc<App>,
    (path, handler): (&'static str, fn(ApiRequest) -> F),
    body: &impl Serialize,
    deadline: Instant,
) -> Result<T> {
    let mut req = ApiRequest::own(app, Method::POST, Uri::from_static(path), Reply::ok(body)?.body);
    req.deadline = deadline;
    let reply = handler(req).await?;
    if reply.status == StatusCode::OK {
        return serde_json::from_slice(&reply.body).map_err(Error::internal);
    }
    let error: ErrorBody = serde_json::from_slice(&reply.body).map_err(Error::internal)?;
    Err(Error::new(error.error_code, error.message))
}

/// Waits until this node has every change of users that was acknowledged before, and revision `least`.
///
/// Anyone can cause this, and it costs a round of Raft. So callers share any sync that began after they came.
pub(super) async fn sync_users(app: &Arc<App>, least: u64, deadline: Instant) -> Result<()> {
    let came = Instant::now();
    let wait = async {
        let mut synced = app.users_synced_at.lock().await;
        if synced.is_none_or(|at| at < came) {
            sleep_until(synced.map_or(came, |at| at + limits::USER_SYNC_GAP)).await;
            let now = Instant::now();
            let revision = ask(app, (REVISION, on_revision), &(), deadline).await?;
            app.coordinator.replica.wait_for_users(revision).await;
            *synced = Some(now);
        }
        drop(synced);
        app.coordinator.replica.wait_for_users(least).await;
        Ok(())
    };
    timeout_at(deadline, wait).await.map_err(|_| Error::no_quorum())?
}

/// Tells the leader that the client of a held heartbeat closed its connection.
pub(super) async fn hung_up(app: &Arc<App>, unique_id: u64) -> Result<()> {
    let deadline = Instant::now() + limits::REQUEST_TIMEOUT;
    let _turn =
        timeout_at(deadline, app.disconnect_reports.acquire()).await.map_err(|_| Error::no_quorum())?;
    Box::pin(ask(app, (HUNG_UP, on_hung_up), &HungUp { unique_id }, deadline)).await
}

/// How the leader's tasks are going.
pub(super) async fn report(app: &Arc<App>) -> Result<LeaderReport> {
    ask(app, (REPORT, on_report), &(), Instant::now() + limits::HEALTH_TIMEOUT).await
}

/// Gives `admin` this node's password if there are no users, or if `reset` is set. Ends once a quorum has answered.
pub(crate) async fn set_up_admin(app: Arc<App>, password: String, reset: bool) -> anyhow::Result<()> {
    loop {
        match try_set_up_admin(&app, &password, reset).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) if error.code == ErrorCode::QuorumUnavailable => {}
            Err(error) => tracing::warn!(%error, "cannot set up the user `admin` yet"),
        }
        tokio::time::sleep(limits::MAX_BACKOFF).await;
    }
}

/// False if another node's change came first.
async fn try_set_up_admin(app: &Arc<App>, password: &str, reset: bool) -> Result<bool> {
    sync_users(app, 0, Instant::now() + limits::REQUEST_TIMEOUT).await?;
    let Some(command) = service::users::admin_setup(&app.coordinator, password, reset).await? else {
        return Ok(true);
    };
    ask(app, (CHANGE_USERS, on_change_users), &command, Instant::now() + limits::REQUEST_TIMEOUT).await
}
