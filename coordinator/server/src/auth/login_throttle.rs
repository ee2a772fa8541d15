//! Slows password guessing down. It makes callers wait and never locks an account, and it treats a name alike
//! whether or not it is a user's.
//!
//! An address has a few rate-limited queues, and a name always takes the same one. Each new wrong password costs a
//! permit. With none left the right password waits too. Otherwise a slow answer would already mean "wrong", and
//! guessing would be free.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep_until};

use super::hasher::{Hasher, PasswordDigest};
use super::store::User;
use crate::limits;
use crate::rate::RateLimiter;
use crate::sync::lock;

/// The password that was last verified on one connection. Sending it again is not throttled.
#[derive(Default)]
pub(crate) struct VerifiedPassword(Mutex<Option<PasswordDigest>>);

#[derive(Default)]
struct LoginQueue {
    limiter: Mutex<RateLimiter>,
    /// For those who need a hash or must wait.
    waiters: tokio::sync::Mutex<()>,
}

/// Both tables have a fixed size. Their hash is keyed, so a client cannot tell which keys collide.
pub(crate) struct LoginThrottle {
    keyed_hash: RandomState,
    queues: Box<[LoginQueue]>,
    /// Recent wrong passwords. A service that was left with an old one is not guessing, and delays nobody.
    wrong: Mutex<Box<[Option<PasswordDigest>]>>,
}

impl LoginThrottle {
    pub(crate) fn new() -> Self {
        Self {
            keyed_hash: RandomState::new(),
            queues: (0..limits::LOGIN_QUEUES).map(|_| Default::default()).collect(),
            wrong: Mutex::new(vec![None; limits::WRONG_PASSWORDS].into()),
        }
    }

    /// Whether `password` is that of `user`, who is called `name` if they exist. A cancelled check still
    /// counts as a guess.
    pub(crate) async fn check(
        &self,
        hasher: &Hasher,
        (address, verified): (IpAddr, &VerifiedPassword),
        (name, user): (&str, Option<&Arc<User>>),
        password: &str,
    ) -> bool {
        let digest = hasher.digest(name, user, password);
        let index = self.keyed_hash.hash_one(digest) as usize % limits::WRONG_PASSWORDS;
        let is_known_wrong = || lock(&self.wrong)[index] == Some(digest);
        if is_known_wrong() {
            return false;
        }
        if lock(&verified.0).take() != Some(digest) {
            let queue = (address, self.keyed_hash.hash_one(name) % limits::LOGIN_QUEUES_PER_ADDRESS);
            let queue = &self.queues[self.keyed_hash.hash_one(queue) as usize % self.queues.len()];
            // Whether the password is cached as right. A miss costs a permit. With no permit left, it fails with
            // the time of the next.
            let check_cache = || {
                let (mut limiter, now) = (lock(&queue.limiter), Instant::now());
                if let Some(later) = limiter.ready_at(limits::WRONG_PASSWORD_RATE, now) {
                    return Err(later);
                }
                let is_right = hasher.has_matched(name, &digest);
                if !is_right {
                    limiter.try_acquire(limits::WRONG_PASSWORD_RATE, now);
                }
                Ok(is_right)
            };
            let refund = || lock(&queue.limiter).refund(limits::WRONG_PASSWORD_RATE);
            // Tried outside the queue first, or a whole group behind one proxy would be checked one by one.
            let mut cached = check_cache();
            if cached != Ok(true) {
                let _first = queue.waiters.lock().await;
                if is_known_wrong() {
                    cached.iter().for_each(|_| refund());
                    return false;
                }
                if cached.is_err() {
                    cached = check_cache();
                }
                while let Err(later) = cached {
                    sleep_until(later).await;
                    cached = check_cache();
                }
                if cached == Ok(false) {
                    if !hasher.verify(user, password).await {
                        lock(&self.wrong)[index] = Some(digest);
                        return false;
                    }
                    refund();
                }
            }
        }
        *lock(&verified.0) = Some(digest);
        true
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::auth::hasher::tests::user;

    #[tokio::test]
    async fn abandoned_guesses_count_and_hold_up_only_new_connections_of_their_own_address() {
        let (hasher, throttle) = (Hasher::new(), LoginThrottle::new());
        let user = user(&hasher, "right").await;
        let check = async |host: u8, verified: &VerifiedPassword, password: &str| {
            throttle.check(&hasher, ([10, 0, 0, host].into(), verified), ("u", Some(&user)), password).await
        };
        let at_once =
            |host, password: &str| check(host, &VerifiedPassword::default(), password).now_or_never();
        let service = VerifiedPassword::default();
        assert!(check(1, &service, "right").await);
        assert!(!check(1, &VerifiedPassword::default(), "stale").await);
        assert!((0..50).all(|_| at_once(1, "stale") == Some(false)));
        assert_eq!(at_once(1, "right"), Some(true));

        let other = VerifiedPassword::default();
        let mut hashing = Box::pin(check(1, &other, "slow"));
        assert_ne!(hashing.as_mut().now_or_never(), Some(true));
        assert_eq!(at_once(1, "right"), Some(true));
        drop(hashing);

        // The limiter refills as the test runs, so guess until it is seen to be empty.
        let held_up = (0..10_000).any(|guess| {
            assert_ne!(at_once(1, &guess.to_string()), Some(true));
            at_once(1, "right").is_none()
        });
        assert!(held_up);
        assert_eq!(check(1, &service, "right").now_or_never(), Some(true));
        // One other address may share the queue by chance.
        assert!((2..6).any(|host| at_once(host, "right") == Some(true)));
        assert!(check(1, &VerifiedPassword::default(), "right").await);
    }
}
