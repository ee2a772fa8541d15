//! Users and their passwords. No error here quotes a body, which may hold a password.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::StatusCode;
use rsc_protocol::UserName;
use rsc_protocol::http::{
    Change, Credentials, ErrorBody, ErrorCode, NewPassword, NewRoles, NewUser, OwnPassword, TokenKeyRotated,
    User, Users,
};
use serde::de::DeserializeOwned;

use crate::access::{self, Access, Account, Grant, PasswordHash};
use crate::bounds;
use crate::http::auth::{Admin, Proof, SignedIn};
use crate::http::call::Call;
use crate::http::forward::Turn;
use crate::http::reply::{ApiError, Outcome, Reply};

fn shown(name: &str, grants: &BTreeSet<Grant>) -> User {
    User { username: name.to_owned(), roles: grants.iter().map(Grant::to_string).collect() }
}

fn body<T: DeserializeOwned>(call: &Call, form: &str) -> Result<T, ApiError> {
    call.json().map_err(|_| ApiError::invalid(format!("the body must be a JSON object with {form}")))
}

fn grants(roles: &[String]) -> Result<BTreeSet<Grant>, ApiError> {
    if !(1..=bounds::GRANTS).contains(&roles.len()) {
        return Err(ApiError::invalid(format!("a user has from 1 to {} roles", bounds::GRANTS)));
    }
    roles.iter().map(|role| role.parse().map_err(ApiError::invalid)).collect()
}

async fn hash(call: &Call, password: &str) -> Result<PasswordHash, ApiError> {
    if !(1..=bounds::PASSWORD_BYTES).contains(&password.len()) {
        return Err(ApiError::invalid(format!("a password has from 1 to {} bytes", bounds::PASSWORD_BYTES)));
    }
    call.app.hasher.hash(password).await.map_err(ApiError::internal)
}

fn existing(name: &str, user: Option<&access::User>) -> Result<Account, ApiError> {
    let user = user.ok_or_else(|| {
        ApiError::new(ErrorCode::UserNotFound, format!("there is no user {name:?}; see `rscctl user list`"))
    })?;
    Ok(Account { password: user.password.clone(), grants: user.grants.clone() })
}

/// The users as they are now, if the caller is still the one that was let in.
async fn current_access(call: &Call, turn: &Turn) -> Result<Arc<Access>, ApiError> {
    turn.term.confirm(turn.deadline).await?;
    let access = call.app.replica.access();
    let caller = call.user.as_ref().filter(|caller| {
        access
            .user(&caller.name)
            .is_some_and(|now| now.password == caller.password && now.grants == caller.grants)
    });
    caller.ok_or_else(|| ApiError::new(ErrorCode::Unauthorized, "your own user has just been changed"))?;
    Ok(access)
}

/// Gives `name` the account that `decide` makes of the current one. If users change meanwhile, it starts over.
async fn set(
    call: &Call,
    turn: &Turn,
    name: &str,
    decide: impl Fn(Option<&access::User>) -> Result<Option<Account>, ApiError>,
) -> Result<User, ApiError> {
    loop {
        let access = current_access(call, turn).await?;
        let old = access.user(name).map(Arc::as_ref);
        let account = decide(old)?;
        let grants = account.as_ref().map(|new| &new.grants).or(old.map(|old| &old.grants));
        let user = shown(name, grants.unwrap_or(&BTreeSet::new()));
        let command = access.set_user(name, account);
        let command = command.map_err(|why| ApiError::new(ErrorCode::UserChangeRefused, why))?;
        if turn.term.change_access(command, turn.deadline).await? {
            return Ok(user);
        }
    }
}

async fn set_password_of(call: &Call, name: &str, password: &str) -> Outcome {
    call.at_leader(async |turn| {
        let password = hash(call, password).await?;
        let decide = |old: Option<&access::User>| {
            Ok(Some(Account { password: password.clone(), ..existing(name, old)? }))
        };
        Reply::ok(&set(call, &turn, name, decide).await?)
    })
    .await
}

/// List the users
#[utoipa::path(
    get, path = "/users",
    operation_id = "listUsers", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    responses((status = 200, body = Users, description = "Every user")),
)]
pub(super) async fn list(Admin(call): Admin) -> Outcome {
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        let access = call.app.replica.access();
        Reply::ok(&Users { users: access.users().map(|user| shown(&user.name, &user.grants)).collect() })
    })
    .await
}

/// Add a user
///
/// It may be repeated with the same password and roles.
#[utoipa::path(
    post, path = "/users/{username}",
    operation_id = "addUser", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("username" = UserName, Path)),
    request_body = NewUser,
    responses(
        (status = 201, body = User, description = "The user"),
        (status = 409, body = ErrorBody, description = "`USER_ALREADY_EXISTS`, `USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn add(Admin(call): Admin) -> Outcome {
    let name: UserName = call.name("username")?;
    let new: NewUser = body(&call, "the text `password` and the list `roles`")?;
    let (name, grants) = (name.as_str(), grants(&new.roles)?);
    call.at_leader(async |turn| {
        turn.term.confirm(turn.deadline).await?;
        let twin = call.app.replica.access().user(name).filter(|user| user.grants == grants).cloned();
        if twin.is_some() && call.app.hasher.verify(twin.as_ref(), &new.password).await {
            return Reply::json(StatusCode::CREATED, &shown(name, &grants));
        }
        let account = Account { password: hash(&call, &new.password).await?, grants: grants.clone() };
        let decide = |old: Option<&access::User>| match old {
            None => Ok(Some(account.clone())),
            Some(_) => Err(ApiError::new(
                ErrorCode::UserAlreadyExists,
                format!("user {name:?} exists; change it with `rscctl user passwd` or `rscctl user roles`"),
            )),
        };
        Reply::json(StatusCode::CREATED, &set(&call, &turn, name, decide).await?)
    })
    .await
}

/// Replace a user's roles
///
/// Their tokens stay, and have the new roles at once.
#[utoipa::path(
    put, path = "/users/{username}/roles",
    operation_id = "setUserRoles", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("username" = UserName, Path)),
    request_body = NewRoles,
    responses(
        (status = 200, body = User, description = "The user"),
        (status = 404, body = ErrorBody, description = "`USER_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn set_roles(Admin(call): Admin) -> Outcome {
    let name: UserName = call.name("username")?;
    let (name, grants) = (name.as_str(), grants(&body::<NewRoles>(&call, "the list `roles`")?.roles)?);
    let decide =
        |old: Option<&access::User>| Ok(Some(Account { grants: grants.clone(), ..existing(name, old)? }));
    call.at_leader(async |turn| Reply::ok(&set(&call, &turn, name, &decide).await?)).await
}

/// Set a user's password
///
/// All their tokens end.
#[utoipa::path(
    put, path = "/users/{username}/password",
    operation_id = "setUserPassword", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("username" = UserName, Path)),
    request_body = NewPassword,
    responses(
        (status = 200, body = User, description = "The user"),
        (status = 404, body = ErrorBody, description = "`USER_NOT_FOUND`"),
    ),
)]
pub(super) async fn set_password(Admin(call): Admin) -> Outcome {
    let name: UserName = call.name("username")?;
    set_password_of(&call, name.as_str(), &body::<NewPassword>(&call, "the text `password`")?.password).await
}

/// Change your own password
///
/// It takes the current one, so that a stolen token cannot take the user over. All your tokens end.
#[utoipa::path(
    put, path = "/auth/password",
    operation_id = "changeOwnPassword", tag = "access",
    security(("bearer" = []), ("basic" = [])),
    request_body = OwnPassword,
    responses((status = 200, body = User, description = "The user")),
)]
pub(super) async fn change_own_password(SignedIn(call): SignedIn) -> Outcome {
    let own: OwnPassword = body(&call, "the texts `currentPassword` and `password`")?;
    let name = call.user_name();
    let proof = Proof::Password(Credentials { username: name.to_owned(), password: own.current_password });
    call.identify(&proof).await.map_err(|error| match error.code {
        // At a 401 a client would sign in again, which is not what is wrong.
        ErrorCode::Unauthorized => ApiError::new(ErrorCode::Forbidden, "the current password is wrong"),
        _ => error,
    })?;
    set_password_of(&call, name, &own.password).await
}

/// Remove a user
///
/// All their tokens end, also if the name is used again.
#[utoipa::path(
    delete, path = "/users/{username}",
    operation_id = "removeUser", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    params(("username" = UserName, Path)),
    request_body = Option<Change>,
    responses(
        (status = 200, body = User, description = "The user as it was"),
        (status = 404, body = ErrorBody, description = "`USER_NOT_FOUND`"),
        (status = 409, body = ErrorBody, description = "`USER_CHANGE_REFUSED`"),
    ),
)]
pub(super) async fn remove(Admin(call): Admin) -> Outcome {
    let name: UserName = call.name("username")?;
    let decide = |old: Option<&access::User>| existing(name.as_str(), old).map(|_| None);
    call.at_leader(async |turn| Reply::ok(&set(&call, &turn, name.as_str(), &decide).await?)).await
}

/// Make a new key to sign tokens
///
/// Every token ends, the caller's too. Passwords stay, and clients that have one sign in again by themselves.
#[utoipa::path(
    post, path = "/auth/rotate-token-key",
    operation_id = "rotateTokenKey", tag = "access",
    security(("bearer" = ["ADMIN"]), ("basic" = ["ADMIN"])),
    request_body = Option<Change>,
    responses(
        (status = 200, body = TokenKeyRotated, description = "The old key is no longer accepted"),
        (status = 409, body = ErrorBody, description = "`UPGRADE_UNFINISHED`"),
    ),
)]
pub(super) async fn rotate_token_key(Admin(call): Admin) -> Outcome {
    call.json::<Change>()?;
    call.at_leader(async |turn| {
        loop {
            let command = current_access(&call, &turn).await?.new_token_key();
            if turn.term.change_access(command, turn.deadline).await? {
                return Reply::ok(&TokenKeyRotated { rotated_at: jiff::Timestamp::now() });
            }
        }
    })
    .await
}
