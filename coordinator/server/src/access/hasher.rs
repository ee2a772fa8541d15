//! Runs password hashes off the async threads, one at a time, and remembers those that matched.
//!
//! A password that matched once is recognised without a hash and without queueing, so Basic credentials
//! on every heartbeat are cheap, also during a flood of wrong ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{PasswordHash, User, random};
use crate::bounds;
use crate::sync::lock;

/// A quick digest of a name, a password and the stored hash. It is void once the password changes.
pub(super) type Receipt = [u8; 32];

pub(crate) struct Hasher {
    turns: Arc<Semaphore>,
    /// Never leaves this process, so receipts can be compared plainly and are no help in guessing.
    receipt_key: hmac::Key,
    /// Stands in for an unknown user's hash, so that timing does not tell who exists.
    nobody: PasswordHash,
    /// For each user, the receipt of the password that last matched.
    matched: Arc<Mutex<HashMap<String, Receipt>>>,
}

impl Hasher {
    pub(crate) fn new() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(bounds::HASHES_AT_ONCE)),
            receipt_key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()),
            nobody: PasswordHash::unmatched(),
            matched: Arc::default(),
        }
    }

    pub(crate) async fn hash(&self, password: &str) -> Result<PasswordHash, argon2::Error> {
        let password = password.to_owned();
        off_thread(self.turn().await, move || PasswordHash::of(&password)).await
    }

    fn stored<'a>(&'a self, user: Option<&'a Arc<User>>) -> &'a PasswordHash {
        user.map_or(&self.nobody, |user| &user.password)
    }

    pub(super) fn receipt(&self, name: &str, user: Option<&Arc<User>>, password: &str) -> Receipt {
        self.stored(user).receipt(&self.receipt_key, name, password)
    }

    pub(super) fn has_matched(&self, name: &str, receipt: &Receipt) -> bool {
        lock(&self.matched).get(name) == Some(receipt)
    }

    /// It answers at once if the password is right and known, so a client's must go through `Guesses`.
    pub(crate) async fn verify(&self, user: Option<&Arc<User>>, password: &str) -> bool {
        let name = user.map_or("", |user| user.name.as_str());
        let receipt = self.receipt(name, user, password);
        if self.has_matched(name, &receipt) {
            return true;
        }
        let turn = self.turn().await;
        // After a restart a whole group arrives at once with one password, and only the first must hash.
        if self.has_matched(name, &receipt) {
            return true;
        }
        let (hash, password) = (self.stored(user).clone(), password.to_owned());
        let (name, matched) = (name.to_owned(), self.matched.clone());
        // The match is noted even if the caller gives up, so that its next try gets through a starved node.
        let check = move || {
            let matches = hash.matches(&password);
            if matches {
                let mut matched = lock(&matched);
                // Only the names of removed users can take it this far.
                if matched.len() >= 2 * bounds::USERS {
                    matched.clear();
                }
                matched.insert(name, receipt);
            }
            matches
        };
        off_thread(turn, check).await
    }

    async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

/// The turn goes with the work, which runs on when its caller is cancelled.
async fn off_thread<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    tokio::task::spawn_blocking(|| (work(), turn).0).await.expect("hashing does not panic")
}

#[cfg(test)]
pub(super) mod tests {
    use futures_util::FutureExt;

    use super::*;

    pub(in crate::access) async fn user(hasher: &Hasher, password: &str) -> Arc<User> {
        let password = hasher.hash(password).await.unwrap();
        Arc::new(User { name: "u".into(), password, grants: [].into(), password_revision: 1 })
    }

    #[tokio::test]
    async fn only_the_current_password_that_matched_before_skips_the_hash() {
        let hasher = Hasher::new();
        let first = user(&hasher, "first").await;
        assert!(hasher.verify(Some(&first), "first").await);

        let busy = hasher.turn().await;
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
