//! Runs password hashes off the async threads, one at a time, and remembers those that matched.
//!
//! A password that matched once is recognised without a hash and without queueing, so Basic credentials
//! on every heartbeat are cheap, also during a flood of wrong ones. A wrong password always costs a hash.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{PasswordHash, User, random};
use crate::bounds;
use crate::sync::lock;

pub(crate) struct Hasher {
    turns: Arc<Semaphore>,
    /// Never leaves this process, so receipts can be compared plainly and are no help in guessing.
    receipt_key: hmac::Key,
    /// For each user, the receipt of the password that last matched.
    matched: Mutex<HashMap<String, Vec<u8>>>,
}

impl Hasher {
    pub(crate) fn new() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(bounds::HASHES_AT_ONCE)),
            receipt_key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()),
            matched: Mutex::default(),
        }
    }

    pub(crate) async fn hash(&self, password: &str) -> Result<PasswordHash, argon2::Error> {
        let password = password.to_owned();
        off_thread(self.turn().await, move || PasswordHash::of(&password)).await.0
    }

    /// An unknown user takes as long as a wrong password, so that timing does not tell who exists.
    pub(crate) async fn verify(&self, user: Option<&User>, password: &str) -> bool {
        let receipt = user.map(|user| (&user.name, user.password.receipt(&self.receipt_key, password)));
        let known = || {
            receipt.as_ref().is_some_and(|(name, receipt)| lock(&self.matched).get(*name) == Some(receipt))
        };
        if known() {
            return true;
        }
        let turn = self.turn().await;
        // After a restart a whole group arrives at once with one password, and only the first must hash.
        if known() {
            return true;
        }
        let hash = user.map_or_else(PasswordHash::unmatched, |user| user.password.clone());
        let password = password.to_owned();
        let (matches, _turn) = off_thread(turn, move || hash.matches(&password)).await;
        if let Some((name, receipt)) = receipt.filter(|_| matches) {
            lock(&self.matched).insert(name.clone(), receipt);
        }
        matches
    }

    async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

/// The turn goes with the work, which runs on when its caller is cancelled.
async fn off_thread<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> (T, OwnedSemaphorePermit) {
    tokio::task::spawn_blocking(|| (work(), turn)).await.expect("hashing does not panic")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_current_password_that_matched_before_skips_the_hash() {
        let hasher = Hasher::new();
        let password = hasher.hash("first").await.unwrap();
        let mut user = User { name: "u".into(), password, roles: [].into(), password_revision: 1 };
        assert!(hasher.verify(Some(&user), "first").await);

        let busy = hasher.turn().await;
        assert_eq!(hasher.verify(Some(&user), "first").now_or_never(), Some(true));
        assert_eq!(hasher.verify(Some(&user), "wrong").now_or_never(), None);
        drop(busy);

        user.password = hasher.hash("second").await.unwrap();
        assert!(!hasher.verify(Some(&user), "first").await);
        assert!(!hasher.verify(None, "second").await);
        assert!(hasher.verify(Some(&user), "second").await);
    }
}
