//! Who may do what: the replicated users and token key, and the checks made against them.
//!
//! Once `admin` is set up, some user always has an unlimited `ADMIN`. Nothing that holds a hash or a key has
//! `Debug`, so none can reach a log.

mod grant;
mod guesses;
mod hasher;
mod password;
mod token;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::grant::{Grant, Reach, Role};
pub(crate) use self::guesses::{Guesses, Proven};
pub(crate) use self::hasher::Hasher;
pub(crate) use self::password::PasswordHash;
use crate::bounds;

/// The user that `RSC_ADMIN_PASSWORD` sets up.
pub(crate) const ADMIN: &str = "admin";

#[derive(Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) password: PasswordHash,
    pub(crate) grants: BTreeSet<Grant>,
    /// The revision that set the password. A token carries it, and dies when it moves.
    password_revision: u64,
}

impl User {
    pub(crate) fn has(&self, role: Role, reach: Reach<'_>) -> bool {
        self.grants.iter().any(|grant| grant.allows(role, reach))
    }

    /// The roles that the user has everywhere, also through another, and then the limited ones.
    pub(crate) fn role_names(&self) -> Vec<String> {
        let everywhere = Role::ALL.into_iter().filter(|&role| self.has(role, Reach::Everywhere));
        let limited = self.grants.iter().filter(|grant| grant.is_limited()).map(Grant::to_string);
        everywhere.map(|role| role.name().to_owned()).chain(limited).collect()
    }
}

/// The access part of the replicated state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Access {
    /// Rises with every change. 0 until `admin` is set up.
    revision: u64,
    token_key: Option<[u8; 32]>,
    users: BTreeMap<String, Arc<User>>,
}

/// What there is to set about a user.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) password: PasswordHash,
    pub(crate) grants: BTreeSet<Grant>,
}

/// A stored format: add variants at the end and change none.
///
/// Each names the revision that its sender saw, and does nothing at any other. So what the sender checked
/// still holds, of several nodes that set up at once one wins, and a repeat is harmless.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum AccessCommand {
    /// Sets up `admin` anew, and the token key if there is none.
    SetAdmin { at_revision: u64, password: PasswordHash, token_key: [u8; 32] },
    /// Adds, changes or, without an account, removes a user.
    SetUser { at_revision: u64, name: String, account: Option<Account> },
    /// Replaces the key that signs tokens, which ends every token. It needs format 3.
    RotateTokenKey { at_revision: u64, token_key: [u8; 32] },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Objection {
    #[error("no other user has ADMIN on every stream; give it to one first")]
    LastAdmin,
    #[error("there are {} users, which is the limit", bounds::USERS)]
    Full,
}

impl Access {
    /// Returns whether the command took effect.
    pub(crate) fn apply(&mut self, command: AccessCommand) -> bool {
        let (name, account) = match command {
            AccessCommand::SetAdmin { at_revision, password, token_key } if at_revision == self.revision => {
                self.token_key.get_or_insert(token_key);
                (ADMIN.to_owned(), Some(Account { password, grants: [Grant::Admin].into() }))
            }
            AccessCommand::SetUser { at_revision, name, account } if at_revision == self.revision => {
                (name, account)
            }
            AccessCommand::RotateTokenKey { at_revision, token_key } if at_revision == self.revision => {
                (self.revision, self.token_key) = (self.revision + 1, Some(token_key));
                return true;
            }
            _ => return false,
        };
        self.revision += 1;
        let old = self.users.remove(&name);
        if let Some(Account { password, grants }) = account {
            let kept = old.filter(|old| old.password == password);
            let password_revision = kept.map_or(self.revision, |old| old.password_revision);
            self.users.insert(name.clone(), Arc::new(User { name, password, grants, password_revision }));
        }
        true
    }

    /// The command that gives `name` this account, or removes it.
    pub(crate) fn set_user(&self, name: &str, account: Option<Account>) -> Result<AccessCommand, Objection> {
        let others = || self.users().filter(|user| user.name != name);
        let own = account.iter().map(|account| &account.grants);
        if !own.chain(others().map(|user| &user.grants)).any(|grants| grants.contains(&Grant::Admin)) {
            return Err(Objection::LastAdmin);
        }
        if self.user(name).is_none() && self.users.len() >= bounds::USERS {
            return Err(Objection::Full);
        }
        Ok(AccessCommand::SetUser { at_revision: self.revision, name: name.to_owned(), account })
    }

    /// The command that makes a new key to sign tokens.
    pub(crate) fn new_token_key(&self) -> AccessCommand {
        AccessCommand::RotateTokenKey { at_revision: self.revision, token_key: random() }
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
        access.sign_in(access.user(ADMIN).unwrap(), now, TOKEN_LIFE).unwrap().access_token
    }

    #[test]
    fn a_role_includes_only_what_it_should() {
        let names = |grant: &str| {
            let (password, grants) = (PasswordHash::unmatched(), [grant.parse().unwrap()].into());
            User { name: "u".into(), password, grants, password_revision: 1 }.role_names()
        };
        assert_eq!(names("ADMIN"), ["ADMIN", "WRITE", "READ", "MEMBER"]);
        assert_eq!(names("WRITE"), ["WRITE", "READ"]);
        assert_eq!(names("MONITOR"), ["READ"]);
        assert_eq!(names("MEMBER"), ["MEMBER"]);
        assert_eq!(names("ADMIN:a*"), ["ADMIN:a*"]);
    }

    #[test]
    fn two_admins_who_remove_each_other_at_once_leave_one() {
        let mut access = Access::default();
        set_admin(&mut access, 0);
        let account = Account { password: PasswordHash::unmatched(), grants: [Grant::Admin].into() };
        assert!(access.apply(access.set_user("root", Some(account)).unwrap()));
        let [first, second] = [ADMIN, "root"].map(|name| access.set_user(name, None).unwrap());
        assert!(access.apply(first) && !access.apply(second));
        assert_eq!(access.set_user("root", None).err(), Some(Objection::LastAdmin));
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
    fn a_new_key_ends_the_tokens_from_before_and_a_late_copy_of_its_command_ends_no_more() {
        let mut access = Access::default();
        set_admin(&mut access, 0);
        let (old, commands) =
            (token(&access, Timestamp::now()), [access.new_token_key(), access.new_token_key()]);
        let [first, late] = commands;
        assert!(access.apply(first));
        let new = token(&access, Timestamp::now());
        assert!(!access.apply(late) && access.bearer(&new).is_ok());
        assert_eq!(access.bearer(&old).err(), Some(TokenError::Invalid));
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

    #[test]
    fn fuzz_no_changed_token_is_accepted() {
        let mut access = Access::default();
        set_admin(&mut access, 0);
        let token = token(&access, Timestamp::now());
        rsc_testkit::fuzz(&[&token], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            assert_eq!(access.bearer(&text).is_ok(), text == token);
        });
    }
}
