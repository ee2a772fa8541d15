//! Runs password hashes off the async threads, one at a time, and remembers those that matched.
//!
//! A password that matched once is recognised without a hash and without queueing, so Basic credentials
//! on every heartbeat are cheap, also during a flood of wrong ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::password::{PasswordHash, random_bytes};
use super::store::User;
use crate::limits;
use crate::sync::lock;

/// A quick digest of a name, a password and the stored hash. It stops matching once the password changes.
pub(super) type PasswordDigest = [u8; 32];

pub(crate) struct Hasher {
    permits: Arc<Semaphore>,
    /// Never leaves this process, so digests need no constant-time comparison and are no help in guessing.
    digest_key: hmac::Key,
    /// Stands in for an unknown user's hash, so that timing does not tell who exists.
    nobody: PasswordHash,
    /// For each user, the digest of the password that last matched.
    matched: Arc<Mutex<HashMap<String, PasswordDigest>>>,
}

impl Hasher {
    pub(crate) fn new() -> Self {
        Self {
            permits: Arc::new(Semaphore::new(limits::HASHES_AT_ONCE)),
            digest_key: hmac::Key::new(hmac::HMAC_SHA256, &random_bytes::<32>()),
            nobody: PasswordHash::unmatched(),
            matched: Arc::default(),
        }
    }

    pub(crate) async fn hash(&self, password: &str) -> Result<PasswordHash, argon2::Error> {
        let password = password.to_owned();
        off_thread(self.permit().await, move || PasswordHash::of(&password)).await
    }

    fn stored<'a>(&'a self, user: Option<&'a Arc<User>>) -> &'a PasswordHash {
        user.map_or(&self.nobody, |user| &user.password)
    }

    pub(super) fn digest(&self, name: &str, user: Option<&Arc<User>>, password: &str) -> PasswordDigest {
        self.stored(user).digest(&self.digest_key, name, password)
    }

    pub(super) fn has_matched(&self, name: &str, digest: &PasswordDigest) -> bool {
        lock(&self.matched).get(name) == Some(digest)
    }

    /// It answers at once if the password is right and known, so a client's must go through `LoginThrottle`.
    pub(crate) async fn verify(&self, user: Option<&Arc<User>>, password: &str) -> bool {
        let name = user.map_or("", |user| user.name.as_str());
        let digest = self.digest(name, user, password);
        if self.has_matched(name, &digest) {
            return true;
        }
        let permit = self.permit().await;
        // After a restart a whole group arrives at once with one password, and only the first must hash.
        if self.has_matched(name, &digest) {
            return true;
        }
        let (hash, password) = (self.stored(user).clone(), password.to_owned());
        let (name, matched) = (name.to_owned(), self.matched.clone());
        // A match is remembered even if the caller times out, so that its retry succeeds on an overloaded node.
        let check = move || {
            let matches = hash.matches(&password);
            if matches {
                let mut matched = lock(&matched);
                // Only the names of removed users can take it this far.
                if matched.len() >= 2 * limits::USERS {
                    matched.clear();
                }
                matched.insert(name, digest);
            }
            matches
        };
        off_thread(permit, check).await
    }

    async fn permit(&self) -> OwnedSemaphorePermit {
        self.permits.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

/// The permit moves into the work, which keeps running when its caller is cancelled.
async fn off_thread<T: Send + 'static>(
    permit: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    tokio::task::spawn_blocking(|| (work(), permit).0).await.expect("hashing does not panic")
}

#[cfg(test)]
pub(super) mod tests {
    use futures_util::FutureExt;

    use super::*;

    pub(in crate::auth) async fn user(hasher: &Hasher, password: &str) -> Arc<User> {
        let password = hasher.hash(password).await.unwrap();
        Arc::new(User { name: "u".into(), password, bindings: [].into(), password_revision: 1 })
    }

    #[tokio::test]
    async fn only_the_current_password_that_matched_before_skips_the_hash() {
        let hasher = Hasher::new();
        let first = user(&hasher, "first").await;
        assert!(hasher.verify(Some(&first), "first").await);

        let busy = hasher.permit().await;
        assert_eq!(hasher.verify(Some(&first), "first").now_or_never(), Some(true));
        assert_eq!(hasher.verify(Some(&first), "wrong").now_or_never(), None);
        assert_eq!(hasher.verify(None, "wrong").now_or_never(), None);
        drop(busy);

        let second = user(&hasher, "second").await;
        assert!(!hasher.verify(Some(&second), "first").await);
        assert!(!hasher.verify(None, "second").await);
        assert!(hasher.verify(Some(&second), "second").await);
    }
}
