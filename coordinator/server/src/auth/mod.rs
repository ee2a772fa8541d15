//! Who may do what: the replicated users and token key, and the checks made against them.
//!
//! Nothing that holds a hash or a key has `Debug`, so none can reach a log.

mod authenticator;
mod hasher;
mod login_throttle;
mod password;
mod role;
mod store;
#[cfg(test)]
mod tests;
mod token;

pub(crate) use self::authenticator::{Authenticator, Credential, unauthorized};
#[cfg(test)]
pub(crate) use self::hasher::Hasher;
pub(crate) use self::login_throttle::VerifiedPassword;
pub(crate) use self::password::{PasswordHash, random_bytes};
pub(crate) use self::role::{Role, RoleBinding, Scope};
pub(crate) use self::store::{ADMIN, Account, AuthCommand, AuthStore, User};
