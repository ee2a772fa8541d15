//! What a node asks of the leader on its own account. Each is an ordinary call, so it is signed and kept
//! through an election like a client's.

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::post;
use rsc_protocol::http::{ErrorBody, ErrorCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::auth::Peer;
use super::call::Call;
use super::reply::{ApiError, Outcome, Reply};
use crate::access::{ADMIN, AccessCommand, Reach, Role, random};
use crate::app::App;
use crate::bounds;
use crate::leader::Report;

const REVISION: &str = "/internal/access-revision";
const ACCESS: &str = "/internal/access";
const HUNG_UP: &str = "/internal/hung-up";
const REPORT: &str = "/internal/report";

#[derive(Serialize, Deserialize)]
struct HungUp {
    ticket: u64,
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(REVISION, post(|Peer(call)| on_revision(call)))
        .route(ACCESS, post(|Peer(call)| on_access(call)))
        .route(HUNG_UP, post(|Peer(call)| on_hung_up(call)))
        .route(REPORT, post(|Peer(call)| on_report(call)))
}

async fn on_revision(call: Call) -> Outcome {
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        Reply::ok(&call.app.replica.access().revision())
    })
    .await
}

async fn on_access(call: Call) -> Outcome {
    call.at_leader(async |turn| Reply::ok(&turn.term.change_access(call.json()?, turn.deadline).await?)).await
}

async fn on_hung_up(call: Call) -> Outcome {
    call.at_leader(async |turn| Reply::ok(&turn.term.hung_up(call.json::<HungUp>()?.ticket)?)).await
}

async fn on_report(call: Call) -> Outcome {
    call.at_leader(async |turn| {
        turn.term.leased(turn.deadline).await?;
        Reply::ok(&turn.term.report()?)
    })
    .await
}

fn request(
    app: &Arc<App>,
    path: &'static str,
    body: &impl Serialize,
    deadline: Instant,
) -> Result<Call, ApiError> {
    let mut call = Call::own(app, Method::POST, Uri::from_static(path), Reply::ok(body)?.body);
    call.deadline = deadline;
    Ok(call)
}

fn answer<T: DeserializeOwned>(reply: Reply) -> Result<T, ApiError> {
    if reply.status == StatusCode::OK {
        return serde_json::from_slice(&reply.body).map_err(ApiError::internal);
    }
    let error: ErrorBody = serde_json::from_slice(&reply.body).map_err(ApiError::internal)?;
    Err(ApiError::new(error.error_code, error.message))
}

/// Waits until this node has every change of users that was acknowledged before, and revision `least`.
///
/// Anyone can cause this, and it costs a round of Raft. So callers share any question put after they came.
pub(super) async fn catch_up(app: &Arc<App>, least: u64, deadline: Instant) -> Result<(), ApiError> {
    let came = Instant::now();
    let wait = async {
        let mut asked = app.gate.asked.lock().await;
        if asked.is_none_or(|asked| asked < came) {
            sleep_until(asked.map_or(came, |asked| asked + bounds::CATCH_UP_EVERY)).await;
            let now = Instant::now();
            app.replica
                .reach_access(answer(on_revision(request(app, REVISION, &(), deadline)?).await?)?)
                .await;
            *asked = Some(now);
        }
        drop(asked);
        app.replica.reach_access(least).await;
        Ok(())
    };
    timeout_at(deadline, wait).await.map_err(|_| ApiError::no_quorum())?
}

/// Tells the leader that the client of a held heartbeat closed its connection.
pub(super) async fn hung_up(app: &Arc<App>, ticket: u64) -> Result<(), ApiError> {
    answer(on_hung_up(request(app, HUNG_UP, &HungUp { ticket }, Instant::now() + bounds::PATIENCE)?).await?)
}

/// How the leader's duties are going.
pub(super) async fn report(app: &Arc<App>) -> Result<Report, ApiError> {
    answer(on_report(request(app, REPORT, &(), Instant::now() + bounds::HEALTH_PATIENCE)?).await?)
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
        tokio::time::sleep(bounds::LAST_RETRY).await;
    }
}

/// False if another node's change came first.
async fn try_set_up_admin(app: &Arc<App>, password: &str, reset: bool) -> Result<bool, ApiError> {
    catch_up(app, 0, Instant::now() + bounds::PATIENCE).await?;
    let access = app.replica.access();
    if access.revision() > 0 {
        let admin = access.user(ADMIN);
        let is_admin = admin.is_some_and(|admin| admin.has(Role::Admin, Reach::Everywhere));
        // An `admin` who was removed or demoted must stay so across a restart.
        if (!is_admin && !reset) || (is_admin && app.hasher.verify(admin, password).await) {
            return Ok(true);
        } else if !reset {
            tracing::warn!(
                "RSC_ADMIN_PASSWORD is not the stored password of `admin`, which stays in force; start one node \
                 with --reset-admin-password to replace it"
            );
            return Ok(true);
        }
        tracing::warn!("replacing the password of `admin`, as --reset-admin-password asks");
    }
    let password = app.hasher.hash(password).await.map_err(ApiError::internal)?;
    let command = AccessCommand::SetAdmin { at_revision: access.revision(), password, token_key: random() };
    answer(on_access(request(app, ACCESS, &command, Instant::now() + bounds::PATIENCE)?).await?)
}
