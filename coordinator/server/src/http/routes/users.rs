//! Signing in, users and their passwords. No error here quotes a body, which may hold a password.

use axum::http::StatusCode;
use jiff::Timestamp;
use rsc_protocol::UserName;
use rsc_protocol::http::{
    Change, Credentials, ErrorCode, Login, NewPassword, NewRoles, NewUser, OwnPassword, Session,
    TokenKeyRotated, User, Users,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::auth::Credential;
use crate::error::{Error, Result};
use crate::http::audit::AuditAction;
use crate::http::auth::{Admin, Anyone, SignedIn};
use crate::http::internal;
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::service::Coordinator;
use crate::sync::lock;
use crate::{limits, service};

/// Parses the body. The parser's own message could quote a password.
fn body<T: DeserializeOwned>(req: &ApiRequest, form: &str) -> Result<T> {
    req.json().map_err(|_| Error::invalid(format!("the body must be a JSON object with {form}")))
}

/// Sign in
#[utoipa::path(
    post, path = "/auth/login", operation_id = "loginCoordinatorApi", tag = "access",
    request_body = Credentials,
    responses(
        (status = 200, body = Login, description = "A token that every node accepts"),
        (status = 401, description = "`UNAUTHORIZED`"),
    ),
)]
pub(super) async fn login(Anyone(req): Anyone) -> Result<Reply> {
    let credentials = body(&req, "the texts `username` and `password`")?;
    let user = req.identify(&Credential::Password(credentials)).await?;
    lock(&req.audit).action = Some(AuditAction::SignIn);
    let Coordinator { raft, replica, authenticator, .. } = &*req.app.coordinator;
    // A follower that has not yet heard of a new key would give out a token that the leader refuses.
    if raft.is_in_touch() {
        let deadline = req.deadline.min(Instant::now() + limits::MIN_REQUEST_TIMEOUT);
        drop(internal::sync_users(&req.app, 1, deadline).await);
    }
    let login = replica.auth().sign_in(&user, Timestamp::now(), authenticator.token_life);
    Reply::ok(&login.map_err(Error::internal)?)
}

/// Get the caller's name and roles
#[utoipa::path(
    get, path = "/monitoring/session", operation_id = "getMonitoringSession", tag = "access",
    responses((status = 200, body = Session, description = "The caller")),
)]
pub(super) async fn session(SignedIn(req): SignedIn) -> Result<Reply> {
    let roles = req.caller.user.iter().flat_map(|user| user.role_names()).collect();
    Reply::ok(&Session { authenticated: true, username: req.caller.name().into(), roles })
}

/// List the users
#[utoipa::path(
    get, path = "/users", operation_id = "listUsers", tag = "access",
    responses((status = 200, body = Users, description = "Every user")),
)]
pub(super) async fn list(Admin(req): Admin) -> Result<Reply> {
    req.at_leader(async |cx| Reply::ok(&service::users::list(&cx).await?)).await
}

/// Add a user
///
/// It may be repeated with the same password and roles.
#[utoipa::path(
    post, path = "/users/{username}", operation_id = "addUser", tag = "access",
    request_body = NewUser,
    responses(
        (status = 201, body = User, description = "The user"),
        (status = 409, description = "`USER_ALREADY_EXISTS`, `USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn add(Admin(req): Admin) -> Result<Reply> {
    let name: UserName = req.name("username")?;
    let new: NewUser = body(&req, "the text `password` and the list `roles`")?;
    let roles = service::users::parse_roles(&new.roles)?;
    req.at_leader(async |cx| {
        let user = service::users::add(&cx, name.as_str(), &new.password, &roles).await?;
        Reply::json(StatusCode::CREATED, &user)
    })
    .await
}

/// Replace a user's roles
///
/// Their tokens stay, and have the new roles at once.
#[utoipa::path(
    put, path = "/users/{username}/roles", operation_id = "setUserRoles", tag = "access",
    request_body = NewRoles,
    responses(
        (status = 200, body = User, description = "The user"),
        (status = 404, description = "`USER_NOT_FOUND`"),
        (status = 409, description = "`USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn set_roles(Admin(req): Admin) -> Result<Reply> {
    let name: UserName = req.name("username")?;
    let roles = service::users::parse_roles(&body::<NewRoles>(&req, "the list `roles`")?.roles)?;
    req.at_leader(async |cx| Reply::ok(&service::users::set_roles(&cx, name.as_str(), &roles).await?)).await
}

/// Set a user's password
///
/// All their tokens end.
#[utoipa::path(
    put, path = "/users/{username}/password", operation_id = "setUserPassword", tag = "access",
    request_body = NewPassword,
    responses(
        (status = 200, body = User, description = "The user"),
        (status = 404, description = "`USER_NOT_FOUND`"),
    ),
)]
pub(super) async fn set_password(Admin(req): Admin) -> Result<Reply> {
    let name: UserName = req.name("username")?;
    let new: NewPassword = body(&req, "the text `password`")?;
    req.at_leader(async |cx| {
        Reply::ok(&service::users::set_password(&cx, name.as_str(), &new.password).await?)
    })
    .await
}

/// Change your own password
///
/// It takes the current one, so that a stolen token cannot take the user over. All your tokens end.
#[utoipa::path(
    put, path = "/auth/password", operation_id = "changeOwnPassword", tag = "access",
    request_body = OwnPassword,
    responses((status = 200, body = User, description = "The user")),
)]
pub(super) async fn change_own_password(SignedIn(req): SignedIn) -> Result<Reply> {
    let own: OwnPassword = body(&req, "the texts `currentPassword` and `password`")?;
    let name = req.caller.name();
    let credential =
        Credential::Password(Credentials { username: name.to_owned(), password: own.current_password });
    req.identify(&credential).await.map_err(|error| match error.code {
        // At a 401 a client would sign in again, which is not what is wrong.
        ErrorCode::Unauthorized => Error::new(ErrorCode::Forbidden, "the current password is wrong"),
        _ => error,
    })?;
    req.at_leader(async |cx| Reply::ok(&service::users::set_password(&cx, name, &own.password).await?)).await
}

/// Remove a user
///
/// All their tokens end, also if the name is used again.
#[utoipa::path(
    delete, path = "/users/{username}", operation_id = "removeUser", tag = "access",
    request_body = Option<Change>,
    responses(
        (status = 200, body = User, description = "The user as it was"),
        (status = 404, description = "`USER_NOT_FOUND`"),
        (status = 409, description = "`USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn remove(Admin(req): Admin) -> Result<Reply> {
    let name: UserName = req.name("username")?;
    req.at_leader(async |cx| Reply::ok(&service::users::remove(&cx, name.as_str()).await?)).await
}

/// Make a new key to sign tokens
///
/// Every token ends, the caller's too. Passwords stay, and clients that have one sign in again by themselves.
#[utoipa::path(
    post, path = "/auth/rotate-token-key", operation_id = "rotateTokenKey", tag = "access",
    request_body = Option<Change>,
    responses(
        (status = 200, body = TokenKeyRotated, description = "The old key is no longer accepted"),
        (status = 409, description = "`UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn rotate_token_key(Admin(req): Admin) -> Result<Reply> {
    req.json::<Change>()?;
    req.at_leader(async |cx| Reply::ok(&service::users::rotate_token_key(&cx).await?)).await
}
