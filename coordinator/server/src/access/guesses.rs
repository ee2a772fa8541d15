//! Paces password guesses. It makes callers wait and never locks an account, and it treats a name alike
//! whether or not it is a user's.
//!
//! An address has a few lanes, and a name always takes the same one. Each new wrong password spends some of
//! its lane's allowance. With none left the right password waits too: were it let past, a slow answer would
//! already mean "wrong", and guessing would be free.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep_until};

use super::hasher::Receipt;
use super::{Hasher, User};
use crate::bounds;
use crate::rate::Allowance;
use crate::sync::lock;

/// The password that last proved right on one connection. It may come again without waiting.
#[derive(Default)]
pub(crate) struct Proven(Mutex<Option<Receipt>>);

#[derive(Default)]
struct Lane {
    allowance: Mutex<Allowance>,
    /// For those who need a hash or must wait.
    queue: tokio::sync::Mutex<()>,
}

/// Both tables are fixed in size, and nobody outside can tell which keys share a place.
pub(crate) struct Guesses {
    places: RandomState,
    lanes: Box<[Lane]>,
    /// Recent wrong passwords. A service that was left with an old one is not guessing, and delays nobody.
    wrong: Mutex<Box<[Option<Receipt>]>>,
}

impl Guesses {
    pub(crate) fn new() -> Self {
        Self {
            places: RandomState::new(),
            lanes: (0..bounds::GUESS_LANES).map(|_| Default::default()).collect(),
            wrong: Mutex::new(vec![None; bounds::WRONG_PASSWORDS].into()),
        }
    }

    /// Whether `password` is that of `user`, who is called `name` if they exist. Cancelling it does not
    /// give the guess back.
    pub(crate) async fn check(
        &self,
        hasher: &Hasher,
        (address, proven): (IpAddr, &Proven),
        (name, user): (&str, Option<&Arc<User>>),
        password: &str,
    ) -> bool {
        let receipt = hasher.receipt(name, user, password);
        let place = self.places.hash_one(receipt) as usize % bounds::WRONG_PASSWORDS;
        let is_known_wrong = || lock(&self.wrong)[place] == Some(receipt);
        if is_known_wrong() {
            return false;
        }
        if lock(&proven.0).take() != Some(receipt) {
            let lane = (address, self.places.hash_one(name) % bounds::GUESS_LANES_PER_ADDRESS);
            let lane = &self.lanes[self.places.hash_one(lane) as usize % self.lanes.len()];
            // Takes a glance at the passwords known to be right, and pays if this is not one. It fails with
            // the time to come back.
            let glance = || {
                let (mut allowance, now) = (lock(&lane.allowance), Instant::now());
                if let Some(later) = allowance.next(bounds::GUESSES, now) {
                    return Err(later);
                }
                let is_right = hasher.has_matched(name, &receipt);
                if !is_right {
                    allowance.spend(bounds::GUESSES, now);
                }
                Ok(is_right)
            };
            let refund = || lock(&lane.allowance).refund(bounds::GUESSES);
            // Not in the queue, where a whole group that connects through one proxy would file past one by one.
            let mut seen = glance();
            if seen != Ok(true) {
                let _turn = lane.queue.lock().await;
                if is_known_wrong() {
                    seen.iter().for_each(|_| refund());
                    return false;
                }
                if seen.is_err() {
                    seen = glance();
                }
                while let Err(later) = seen {
                    sleep_until(later).await;
                    seen = glance();
                }
                if seen == Ok(false) {
                    if !hasher.verify(user, password).await {
                        lock(&self.wrong)[place] = Some(receipt);
                        return false;
                    }
                    refund();
                }
            }
        }
        *lock(&proven.0) = Some(receipt);
        true
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::access::hasher::tests::user;

    #[tokio::test]
    async fn abandoned_guesses_count_and_hold_up_only_new_connections_of_their_own_address() {
        let (hasher, guesses) = (Hasher::new(), Guesses::new());
        let user = user(&hasher, "right").await;
        let check = async |host: u8, proven: &Proven, password: &str| {
            guesses.check(&hasher, ([10, 0, 0, host].into(), proven), ("u", Some(&user)), password).await
        };
        let at_once = |host, password: &str| check(host, &Proven::default(), password).now_or_never();
        let service = Proven::default();
        assert!(check(1, &service, "right").await);
        assert!(!check(1, &Proven::default(), "stale").await);
        assert!((0..50).all(|_| at_once(1, "stale") == Some(false)));
        assert_eq!(at_once(1, "right"), Some(true));

        let other = Proven::default();
        let mut hashing = Box::pin(check(1, &other, "slow"));
        assert_ne!(hashing.as_mut().now_or_never(), Some(true));
        assert_eq!(at_once(1, "right"), Some(true));
        drop(hashing);

        // The allowance refills as the test runs, so guess until it is seen to be empty.
        let held_up = (0..10_000).any(|guess| {
            assert_ne!(at_once(1, &guess.to_string()), Some(true));
            at_once(1, "right").is_none()
        });
        assert!(held_up);
        assert_eq!(check(1, &service, "right").now_or_never(), Some(true));
        // One other address may share the lane by chance.
        assert!((2..6).any(|host| at_once(host, "right") == Some(true)));
        assert!(check(1, &Proven::default(), "right").await);
    }
}
