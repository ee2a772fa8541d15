//! Bounds the memory that requests take, for each user and in all.
//!
//! Code that keeps something large takes a [`Reservation`] for it first. A user gets one only if they then hold no more
//! than stays free. So one user can take half of a budget, two a third each, and the next always finds room.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::error::Error;
use crate::limits;
use crate::sync::lock;

/// A node's two budgets. They are separate, so that anonymous clients cannot use up the memory of users.
pub(crate) struct MemoryBudgets {
    /// Its accounts are user names.
    pub(crate) users: Arc<Budget>,
    /// Its accounts are addresses.
    pub(crate) anonymous: Arc<Budget>,
}

impl MemoryBudgets {
    pub(crate) fn new(for_users: usize) -> Self {
        Self { users: Budget::new(for_users), anonymous: Budget::new(limits::ANONYMOUS_MEMORY) }
    }

    /// An empty reservation for the user, or without one for the client's address.
    pub(crate) fn open(&self, user: Option<&str>, origin: Option<IpAddr>) -> Reservation {
        match user {
            Some(name) => self.users.open(name),
            None => self.anonymous.open(&origin.unwrap_or([0; 4].into()).to_string()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "your members, open requests and unread replies take all the memory that this node gives one user \
     (--request-memory)"
)]
pub(crate) struct BudgetExceeded;

impl From<BudgetExceeded> for Error {
    fn from(cause: BudgetExceeded) -> Self {
        Self::rate_limited(cause)
    }
}

pub(crate) struct Budget {
    total: usize,
    usage: Mutex<Usage>,
    released: Notify,
}

#[derive(Default)]
struct Usage {
    all: usize,
    accounts: HashMap<Arc<str>, Account>,
}

#[derive(Default)]
struct Account {
    bytes: usize,
    /// The account is forgotten when the last of these is dropped.
    reservations: usize,
    /// Its waiting requests line up here, so that a release wakes one of them and not thousands.
    queue: Arc<tokio::sync::Mutex<()>>,
}

impl Budget {
    fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, usage: Mutex::default(), released: Notify::new() })
    }

    /// An empty reservation.
    pub(crate) fn open(self: &Arc<Self>, account: &str) -> Reservation {
        let account = Arc::<str>::from(account);
        lock(&self.usage).accounts.entry(account.clone()).or_default().reservations += 1;
        Reservation { budget: self.clone(), account, bytes: 0 }
    }
}

/// Memory that counts for one account until this is dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    account: Arc<str>,
    bytes: usize,
}

impl Reservation {
    /// Makes it `bytes`, if there is room now.
    pub(crate) fn try_resize(&mut self, bytes: usize) -> Result<(), BudgetExceeded> {
        let Budget { total, usage, released } = &*self.budget;
        // One thing that is too large for any share, such as a backup, counts as a third. Two at most fit at once.
        let bytes = bytes.min(total / 3);
        let Usage { all, accounts } = &mut *lock(usage);
        let account = accounts.get_mut(&self.account).expect("an account outlives its reservations");
        let (own, used) = (account.bytes - self.bytes + bytes, *all - self.bytes + bytes);
        if bytes > self.bytes && own + used > *total {
            return Err(BudgetExceeded);
        }
        (account.bytes, *all) = (own, used);
        if std::mem::replace(&mut self.bytes, bytes) > bytes {
            released.notify_waiters();
        }
        Ok(())
    }

    /// Makes it `bytes`. It waits for room for only part of the time until `deadline`. The rest is left for the work,
    /// which would otherwise time out and blame Redis or the quorum. Cancel-safe.
    pub(crate) async fn resize(&mut self, bytes: usize, deadline: Instant) -> Result<(), BudgetExceeded> {
        if self.try_resize(bytes).is_ok() {
            return Ok(());
        }
        let (budget, now) = (self.budget.clone(), Instant::now());
        let queue = lock(&budget.usage).accounts[&self.account].queue.clone();
        let wait = async {
            let _first = queue.lock().await;
            loop {
                let released = budget.released.notified();
                if self.try_resize(bytes).is_ok() {
                    return;
                }
                released.await;
            }
        };
        // On the heap, so that a held request does not keep the room for it.
        Box::pin(timeout_at(now + (deadline - now) * 2 / 3, wait)).await.map_err(|_| BudgetExceeded)
    }

    /// Keeps this for as long as `bytes` or any slice of them lives.
    pub(crate) fn attach(self, bytes: bytes::Bytes) -> bytes::Bytes {
        bytes::Bytes::from_owner(Reserved { bytes, _reservation: self })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.try_resize(0);
        let accounts = &mut lock(&self.budget.usage).accounts;
        match accounts.get_mut(&self.account) {
            Some(Account { reservations: reservations @ 2.., .. }) => *reservations -= 1,
            _ => drop(accounts.remove(&self.account)),
        }
    }
}

struct Reserved {
    bytes: bytes::Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn fill(budget: &Arc<Budget>, user: &str, bytes: usize) -> Vec<Reservation> {
        let take = || Some(budget.open(user)).and_then(|mut it| it.try_resize(bytes).ok().map(|()| it));
        std::iter::from_fn(take).collect()
    }

    #[tokio::test]
    async fn each_user_takes_half_of_what_is_left_and_a_release_lets_a_waiting_one_in() {
        let budget = Budget::new(1200);
        let [mut first, second, third] = ["a", "b", "c"].map(|user| fill(&budget, user, 10));
        assert_eq!([first.len(), second.len(), third.len()], [60, 30, 15]);

        let mut late = budget.open("a");
        let mut waits = Box::pin(late.resize(10, Instant::now() + limits::REQUEST_TIMEOUT * 100));
        assert!(waits.as_mut().now_or_never().is_none());
        drop((second, third, first.pop()));
        waits.await.unwrap();
        assert!(matches!(late.resize(20, Instant::now()).await, Err(BudgetExceeded)));

        drop((first, late));
        assert_eq!(fill(&budget, "a", usize::MAX).len(), 1);
        let usage = lock(&budget.usage);
        assert!(usage.all == 0 && usage.accounts.is_empty());
    }
}
