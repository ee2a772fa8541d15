//! Adds, changes and removes users. No error here quotes its input, which may hold a password.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use rsc_protocol::http::{ErrorCode, TokenKeyRotated, User as UserView, Users};

use super::context::LeaderContext;
use super::coordinator::Coordinator;
use crate::auth::{
    ADMIN, Account, AuthCommand, AuthStore, PasswordHash, Role, RoleBinding, Scope, User, random_bytes,
};
use crate::error::{Error, Result};
use crate::limits;

fn view(name: &str, bindings: &BTreeSet<RoleBinding>) -> UserView {
    UserView { username: name.to_owned(), roles: bindings.iter().map(RoleBinding::to_string).collect() }
}

pub(crate) fn parse_roles(roles: &[String]) -> Result<BTreeSet<RoleBinding>> {
    if !(1..=limits::ROLE_BINDINGS).contains(&roles.len()) {
        return Err(Error::invalid(format!("a user has from 1 to {} roles", limits::ROLE_BINDINGS)));
    }
    roles.iter().map(|role| role.parse().map_err(Error::invalid)).collect()
}

async fn hash(cx: &LeaderContext, password: &str) -> Result<PasswordHash> {
    if !(1..=limits::PASSWORD_BYTES).contains(&password.len()) {
        return Err(Error::invalid(format!("a password has from 1 to {} bytes", limits::PASSWORD_BYTES)));
    }
    cx.coordinator.authenticator.hasher.hash(password).await.map_err(Error::internal)
}

fn existing(name: &str, user: Option<&User>) -> Result<Account> {
    let user = user.ok_or_else(|| {
        Error::new(ErrorCode::UserNotFound, format!("there is no user {name:?}; see `rscctl user list`"))
    })?;
    Ok(Account { password: user.password.clone(), bindings: user.bindings.clone() })
}

/// The users as they are now, unless the caller has been changed since they were authorized.
async fn current_users(cx: &LeaderContext) -> Result<Arc<AuthStore>> {
    cx.confirm_leadership().await?;
    let auth = cx.coordinator.replica.auth();
    let caller = cx.caller.user.as_ref().filter(|caller| {
        auth.user(&caller.name)
            .is_some_and(|now| now.password == caller.password && now.bindings == caller.bindings)
    });
    caller.ok_or_else(|| Error::new(ErrorCode::Unauthorized, "your own user has just been changed"))?;
    Ok(auth)
}

/// Gives `name` the account that `decide` makes of the current one. If users change meanwhile, it starts over.
async fn set(
    cx: &LeaderContext,
    name: &str,
    decide: impl Fn(Option<&User>) -> Result<Option<Account>>,
) -> Result<UserView> {
    loop {
        let auth = current_users(cx).await?;
        let old = auth.user(name).map(Arc::as_ref);
        let account = decide(old)?;
        let bindings = account.as_ref().map(|new| &new.bindings).or(old.map(|old| &old.bindings));
        let user = view(name, bindings.unwrap_or(&BTreeSet::new()));
        let command = auth.set_user(name, account);
        let command = command.map_err(|why| Error::new(ErrorCode::UserChangeRefused, why))?;
        if cx.leadership.change_users(command, cx.deadline).await? {
            return Ok(user);
        }
    }
}

pub(crate) async fn list(cx: &LeaderContext) -> Result<Users> {
    cx.confirm_leadership().await?;
    let auth = cx.coordinator.replica.auth();
    Ok(Users { users: auth.users().map(|user| view(&user.name, &user.bindings)).collect() })
}

/// A repeat with the same password and roles succeeds.
pub(crate) async fn add(
    cx: &LeaderContext,
    name: &str,
    password: &str,
    bindings: &BTreeSet<RoleBinding>,
) -> Result<UserView> {
    cx.confirm_leadership().await?;
    let same = cx.coordinator.replica.auth().user(name).filter(|user| user.bindings == *bindings).cloned();
    if same.is_some() && cx.coordinator.authenticator.hasher.verify(same.as_ref(), password).await {
        return Ok(view(name, bindings));
    }
    let account = Account { password: hash(cx, password).await?, bindings: bindings.clone() };
    let decide = |old: Option<&User>| match old {
        None => Ok(Some(account.clone())),
        Some(_) => Err(Error::new(
            ErrorCode::UserAlreadyExists,
            format!("user {name:?} exists; change it with `rscctl user passwd` or `rscctl user roles`"),
        )),
    };
    set(cx, name, decide).await
}

pub(crate) async fn set_roles(
    cx: &LeaderContext,
    name: &str,
    bindings: &BTreeSet<RoleBinding>,
) -> Result<UserView> {
    set(cx, name, |old| Ok(Some(Account { bindings: bindings.clone(), ..existing(name, old)? }))).await
}

pub(crate) async fn set_password(cx: &LeaderContext, name: &str, password: &str) -> Result<UserView> {
    let password = hash(cx, password).await?;
    set(cx, name, |old| Ok(Some(Account { password: password.clone(), ..existing(name, old)? }))).await
}

pub(crate) async fn remove(cx: &LeaderContext, name: &str) -> Result<UserView> {
    set(cx, name, |old| existing(name, old).map(|_| None)).await
}

pub(crate) async fn rotate_token_key(cx: &LeaderContext) -> Result<TokenKeyRotated> {
    while !cx.leadership.change_users(current_users(cx).await?.new_token_key(), cx.deadline).await? {}
    Ok(TokenKeyRotated { rotated_at: Timestamp::now() })
}

/// The command that gives `admin` this node's password, if there are no users yet or `reset` is set.
pub(crate) async fn admin_setup(
    coordinator: &Coordinator,
    password: &str,
    reset: bool,
) -> Result<Option<AuthCommand>> {
    let auth = coordinator.replica.auth();
    if auth.revision() > 0 {
        let admin = auth.user(ADMIN);
        let is_admin = admin.is_some_and(|admin| admin.has(Role::Admin, Scope::AllStreams));
        // An `admin` who was removed or demoted must stay so across a restart.
        if (!is_admin && !reset)
            || (is_admin && coordinator.authenticator.hasher.verify(admin, password).await)
        {
            return Ok(None);
        } else if !reset {
            tracing::warn!(
                "RSC_ADMIN_PASSWORD is not the stored password of `admin`, which stays in force; start one node \
                 with --reset-admin-password to replace it"
            );
            return Ok(None);
        }
        tracing::warn!("replacing the password of `admin`, as --reset-admin-password asks");
    }
    let password = coordinator.authenticator.hasher.hash(password).await.map_err(Error::internal)?;
    Ok(Some(AuthCommand::SetAdmin { at_revision: auth.revision(), password, token_key: random_bytes() }))
}
