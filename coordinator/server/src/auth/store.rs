//! The users and the token key, as Raft replicates them.
//!
//! Once `admin` is set up, some user always has `ADMIN` on every stream. The names of fields and variants here are
//! stored and sent between nodes, so keep them: see `metadata::stored`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rsc_protocol::http::ErrorCode;
use serde::{Deserialize, Serialize};

use super::password::{PasswordHash, random_bytes};
use super::role::{Role, RoleBinding, Scope};
use crate::error::{Error, Result};
use crate::limits;

/// The user that `RSC_ADMIN_PASSWORD` sets up.
pub(crate) const ADMIN: &str = "admin";

#[derive(Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) password: PasswordHash,
    #[serde(rename = "grants")]
    pub(crate) bindings: BTreeSet<RoleBinding>,
    /// The revision that set the password. A token carries it, and is revoked when it changes.
    pub(super) password_revision: u64,
}

impl User {
    pub(crate) fn has(&self, role: Role, scope: Scope<'_>) -> bool {
        self.bindings.iter().any(|binding| binding.allows(role, scope))
    }

    /// Requires any of `roles` within `scope`. With no roles, every user passes.
    pub(crate) fn require(&self, roles: &[Role], scope: Scope<'_>) -> Result<()> {
        if roles.is_empty() || roles.iter().any(|&role| self.has(role, scope)) {
            return Ok(());
        }
        let needed = Vec::from_iter(roles.iter().map(|role| role.name())).join(" or ");
        let place = match scope {
            Scope::AllStreams => " on every stream".to_owned(),
            Scope::Stream(stream) => format!(" on stream {stream:?}"),
            Scope::AnyStream => String::new(),
        };
        Err(Error::new(ErrorCode::Forbidden, format!("user {:?} lacks the role {needed}{place}", self.name)))
    }

    /// The roles that the user has on every stream, implied ones too, and then those limited to some streams.
    pub(crate) fn role_names(&self) -> Vec<String> {
        let everywhere = Role::ALL.into_iter().filter(|&role| self.has(role, Scope::AllStreams));
        let limited = self.bindings.iter().filter(|binding| binding.is_limited()).map(RoleBinding::to_string);
        everywhere.map(|role| role.name().to_owned()).chain(limited).collect()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AuthStore {
    /// Rises with every change. 0 until `admin` is set up.
    revision: u64,
    pub(super) token_key: Option<[u8; 32]>,
    users: BTreeMap<String, Arc<User>>,
}

/// What there is to set about a user.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) password: PasswordHash,
    #[serde(rename = "grants")]
    pub(crate) bindings: BTreeSet<RoleBinding>,
}

/// A compare-and-swap: each names the revision that its sender saw, and does nothing at any other. So the sender's
/// checks still hold, only one of several nodes that set up `admin` at once wins, and a repeat is harmless.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum AuthCommand {
    /// Sets up `admin` anew, and the token key if there is none.
    SetAdmin { at_revision: u64, password: PasswordHash, token_key: [u8; 32] },
    /// Adds, changes or, without an account, removes a user.
    SetUser { at_revision: u64, name: String, account: Option<Account> },
    /// Replaces the key that signs tokens, which ends every token. It needs format 3.
    RotateTokenKey { at_revision: u64, token_key: [u8; 32] },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UserChangeError {
    #[error("no other user has ADMIN on every stream; give it to one first")]
    LastAdmin,
    #[error("there are {} users, which is the limit", limits::USERS)]
    Full,
}

impl AuthStore {
    /// Returns whether the command took effect.
    pub(crate) fn apply(&mut self, command: AuthCommand) -> bool {
        let (name, account) = match command {
            AuthCommand::SetAdmin { at_revision, password, token_key } if at_revision == self.revision => {
                self.token_key.get_or_insert(token_key);
                (ADMIN.to_owned(), Some(Account { password, bindings: [RoleBinding::Admin].into() }))
            }
            AuthCommand::SetUser { at_revision, name, account } if at_revision == self.revision => {
                (name, account)
            }
            AuthCommand::RotateTokenKey { at_revision, token_key } if at_revision == self.revision => {
                (self.revision, self.token_key) = (self.revision + 1, Some(token_key));
                return true;
            }
            _ => return false,
        };
        self.revision += 1;
        let old = self.users.remove(&name);
        if let Some(Account { password, bindings }) = account {
            let kept = old.filter(|old| old.password == password);
            let password_revision = kept.map_or(self.revision, |old| old.password_revision);
            self.users.insert(name.clone(), Arc::new(User { name, password, bindings, password_revision }));
        }
        true
    }

    /// The command that gives `name` this account, or removes it.
    pub(crate) fn set_user(
        &self,
        name: &str,
        account: Option<Account>,
    ) -> Result<AuthCommand, UserChangeError> {
        let others = || self.users().filter(|user| user.name != name);
        let own = account.iter().map(|account| &account.bindings);
        if !own
            .chain(others().map(|user| &user.bindings))
            .any(|bindings| bindings.contains(&RoleBinding::Admin))
        {
            return Err(UserChangeError::LastAdmin);
        }
        if self.user(name).is_none() && self.users.len() >= limits::USERS {
            return Err(UserChangeError::Full);
        }
        Ok(AuthCommand::SetUser { at_revision: self.revision, name: name.to_owned(), account })
    }

    /// The command that makes a new key to sign tokens.
    pub(crate) fn new_token_key(&self) -> AuthCommand {
        AuthCommand::RotateTokenKey { at_revision: self.revision, token_key: random_bytes() }
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }
}
