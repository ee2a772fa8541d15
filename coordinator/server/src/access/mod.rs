//! Who may do what: the replicated users and token key, and the checks made against them.
//!
//! Nothing here has `Debug`, so no hash or key can reach a log.

mod hasher;
mod password;
mod token;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::hasher::Hasher;
pub(crate) use self::password::PasswordHash;

/// The user that `RSC_ADMIN_PASSWORD` sets up.
pub(crate) const ADMIN: &str = "admin";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    Admin,
    Write,
    Read,
    Member,
}

impl Role {
    const ALL: [Self; 4] = [Self::Admin, Self::Write, Self::Read, Self::Member];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admin => "ADMIN",
            Self::Write => "WRITE",
            Self::Read => "READ",
            Self::Member => "MEMBER",
        }
    }

    fn includes(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Admin, _) | (Self::Write, Self::Read))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) password: PasswordHash,
    roles: BTreeSet<Role>,
    /// The revision that set the password. A token carries it, and dies when it moves.
    password_revision: u64,
}

impl User {
    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles.iter().any(|held| held.includes(role))
    }

    /// The roles that the user has, also through another.
    pub(crate) fn role_names(&self) -> Vec<String> {
        Role::ALL.into_iter().filter(|&role| self.has(role)).map(|role| role.name().to_owned()).collect()
    }
}

/// The access part of the replicated state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Access {
    /// Rises with every change. 0 until `admin` is set up.
    revision: u64,
    token_key: Option<[u8; 32]>,
    users: BTreeMap<String, User>,
}

/// A stored format: add variants at the end and change none.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum AccessCommand {
    /// Sets the password of `admin`, and the token key if there is none.
    SetAdmin {
        /// The revision that the sender saw. At any other this does nothing, so of several nodes that set
        /// up at once one wins, and a repeat is harmless.
        at_revision: u64,
        password: PasswordHash,
        token_key: [u8; 32],
    },
}

impl Access {
    /// Returns whether the command took effect.
    pub(crate) fn apply(&mut self, command: AccessCommand) -> bool {
        let AccessCommand::SetAdmin { at_revision, password, token_key } = command;
        if at_revision != self.revision {
            return false;
        }
        self.revision += 1;
        self.token_key.get_or_insert(token_key);
        let (name, roles) = (ADMIN.to_owned(), [Role::Admin].into());
        self.users.insert(name.clone(), User { name, password, roles, password_revision: self.revision });
        true
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::token::TokenError;
    use super::*;
    use crate::bounds::TOKEN_LIFE;

    fn set_admin(access: &mut Access, at_revision: u64) {
        access.apply(AccessCommand::SetAdmin {
            at_revision,
            password: PasswordHash::unmatched(),
            token_key: random(),
        });
    }

    fn token(access: &Access, now: Timestamp) -> String {
        access.sign_in(access.user(ADMIN).unwrap(), now).unwrap().access_token
    }

    #[test]
    fn a_role_includes_only_what_it_should() {
        let names = |role| {
            let password = PasswordHash::unmatched();
            User { name: "u".into(), password, roles: [role].into(), password_revision: 1 }.role_names()
        };
        assert_eq!(names(Role::Admin), ["ADMIN", "WRITE", "READ", "MEMBER"]);
        assert_eq!(names(Role::Write), ["WRITE", "READ"]);
        assert_eq!(names(Role::Read), ["READ"]);
        assert_eq!(names(Role::Member), ["MEMBER"]);
    }

    #[test]
    fn a_token_outlives_a_late_set_up_but_not_a_new_password() {
        let mut access = Access::default();
        set_admin(&mut access, 0);
        let token = token(&access, Timestamp::now());
        set_admin(&mut access, 0);
        assert!(access.bearer(&token).is_ok());
        set_admin(&mut access, 1);
        assert_eq!(access.bearer(&token).err(), Some(TokenError::Revoked));
    }

    #[test]
    fn an_old_token_and_one_of_another_cluster_are_refused() {
        let (mut ours, mut theirs) = (Access::default(), Access::default());
        set_admin(&mut ours, 0);
        set_admin(&mut theirs, 0);
        let long_ago = Timestamp::now() - TOKEN_LIFE - std::time::Duration::from_secs(2);
        assert_eq!(ours.bearer(&token(&ours, long_ago)).err(), Some(TokenError::Expired));
        assert_eq!(ours.bearer(&token(&theirs, Timestamp::now())).err(), Some(TokenError::Invalid));
    }
}
