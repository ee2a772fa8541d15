//! Counts the open connections, so that no client can take them all.
//!
//! A connection is a stranger until a request on it proves a user or a node. Strangers are never turned away,
//! as the next may be a peer: when there are too many, the address with the most loses its oldest. Users have
//! limits, by address and by name, and keep what they have. Nodes are not counted, but a forwarded request takes a connection at both
//! ends of its hop, and that counts for the client.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::access::Proven;
use crate::bounds;
use crate::sync::lock;

/// The most connections of users.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) total: usize,
    pub(crate) per_address: usize,
}

impl Limits {
    /// What was not configured follows from the process's limit on open files, and from the `memory` that it has
    /// beside the budget of requests.
    pub(crate) fn new(
        total: Option<usize>,
        per_address: Option<usize>,
        open_files: u64,
        memory: Option<u64>,
    ) -> Self {
        let in_memory =
            memory.unwrap_or(u64::MAX).saturating_sub(bounds::BASE_MEMORY) / bounds::CONNECTION_BYTES;
        let fit = (open_files - open_files / 4).min(in_memory.max(bounds::FEWEST_CONNECTIONS as u64));
        let fit = usize::try_from(fit).unwrap_or(usize::MAX);
        let total = total.unwrap_or(fit.min(bounds::CONNECTIONS));
        Self { total, per_address: per_address.unwrap_or(total - total / 4) }
    }

    fn per_user(self) -> usize {
        self.total - self.total / 8
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Crowded {
    #[error("this node has its limit of {0} connections (--max-connections)")]
    Node(usize),
    #[error("your address has its limit of {0} connections to this node (--max-connections-per-address)")]
    Address(usize),
    #[error("your user has its limit of {0} connections to this node (7/8 of --max-connections)")]
    User(usize),
}

pub(super) struct Roll {
    limits: Limits,
    next_id: AtomicU64,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    strangers: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    /// Each address in `strangers`, behind how many it has.
    crowds: BTreeSet<(usize, IpAddr)>,
    all_strangers: usize,
    users: HashMap<IpAddr, usize>,
    by_name: HashMap<Arc<str>, usize>,
    all_users: usize,
}

impl Counts {
    fn change_strangers(
        &mut self,
        origin: IpAddr,
        change: impl FnOnce(&mut BTreeMap<u64, CancellationToken>),
    ) {
        let mut own = self.strangers.remove(&origin).unwrap_or_default();
        self.crowds.remove(&(own.len(), origin));
        self.all_strangers -= own.len();
        change(&mut own);
        self.all_strangers += own.len();
        if !own.is_empty() {
            self.crowds.insert((own.len(), origin));
            self.strangers.insert(origin, own);
        }
    }

    fn add_user(&mut self, origin: IpAddr, name: &Arc<str>, limits: Limits) -> Result<(), Crowded> {
        if self.users.get(&origin).is_some_and(|&own| own >= limits.per_address) {
            return Err(Crowded::Address(limits.per_address));
        }
        if self.by_name.get(name).is_some_and(|&own| own >= limits.per_user()) {
            return Err(Crowded::User(limits.per_user()));
        }
        *self.users.entry(origin).or_default() += 1;
        *self.by_name.entry(name.clone()).or_default() += 1;
        self.all_users += 1;
        Ok(())
    }

    fn remove_user(&mut self, origin: IpAddr, name: &str) {
        self.all_users -= 1;
        if let Some((name, own @ 2..)) = self.by_name.remove_entry(name) {
            self.by_name.insert(name, own - 1);
        }
        if let Some(own @ 2..) = self.users.remove(&origin) {
            self.users.insert(origin, own - 1);
        }
    }

    fn evict(&mut self) {
        let Some(&(_, origin)) = self.crowds.last() else { return };
        self.change_strangers(origin, |own| own.pop_first().iter().for_each(|(_, evicted)| evicted.cancel()));
    }
}

impl Roll {
    pub(super) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, next_id: AtomicU64::new(0), counts: Mutex::default() })
    }

    pub(super) fn enter(self: &Arc<Self>, address: IpAddr) -> Arc<Connection> {
        let connection = Arc::new(Connection {
            roll: self.clone(),
            id: self.next_id.fetch_add(1, Relaxed),
            address: address.to_canonical(),
            standing: STRANGER.into(),
            user: OnceLock::new(),
            evicted: CancellationToken::new(),
            proven: Proven::default(),
        });
        let mut counts = lock(&self.counts);
        // Strangers have the room that users leave, and some of their own.
        let room = self.limits.total.saturating_add(self.limits.total / 8).saturating_sub(counts.all_users);
        while counts.all_strangers >= room.clamp(bounds::FEWEST_STRANGERS, bounds::MOST_STRANGERS) {
            counts.evict();
        }
        counts.change_strangers(connection.origin(), |own| {
            own.insert(connection.id, connection.evicted.clone());
        });
        connection
    }

    /// Closes one stranger, if there is any.
    pub(super) fn evict(&self) {
        lock(&self.counts).evict();
    }
}

const STRANGER: u8 = 0;
const USER: u8 = 1;
const NODE: u8 = 2;

/// One open connection. Every request on it has this among its extensions.
pub(crate) struct Connection {
    roll: Arc<Roll>,
    id: u64,
    pub(crate) address: IpAddr,
    /// Changes once, and only by the one request that the connection carries.
    standing: AtomicU8,
    /// The first user to be proved on it, for whom it counts.
    user: OnceLock<Arc<str>>,
    evicted: CancellationToken,
    pub(crate) proven: Proven,
}

impl Connection {
    /// The address as limits see it. One IPv6 host can pick any address of its /64.
    pub(crate) fn origin(&self) -> IpAddr {
        match self.address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    pub(super) async fn evicted(&self) {
        self.evicted.cancelled().await;
    }

    fn leave_strangers(&self, counts: &mut Counts) {
        counts.change_strangers(self.origin(), |own| drop(own.remove(&self.id)));
    }

    pub(crate) fn count_as_user(&self, name: &str) -> Result<(), Crowded> {
        if self.standing.load(Relaxed) == STRANGER {
            let (limits, name, mut counts) = (self.roll.limits, name.into(), lock(&self.roll.counts));
            if counts.all_users >= limits.total {
                return Err(Crowded::Node(limits.total));
            }
            counts.add_user(self.origin(), &name, limits)?;
            self.user.get_or_init(|| name);
            self.leave_strangers(&mut counts);
            self.standing.store(USER, Relaxed);
        }
        Ok(())
    }

    /// Counts a hop for the client at `origin`. A full node does not refuse it, as that client is already in.
    pub(crate) fn count_hop(&self, origin: IpAddr, name: &str) -> Result<CountedHop, Crowded> {
        let name = name.into();
        lock(&self.roll.counts).add_user(origin, &name, self.roll.limits)?;
        Ok(CountedHop(self.roll.clone(), origin, name))
    }

    pub(crate) fn count_as_node(&self) {
        if self.standing.compare_exchange(STRANGER, NODE, Relaxed, Relaxed).is_ok() {
            self.leave_strangers(&mut lock(&self.roll.counts));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut counts = lock(&self.roll.counts);
        match (self.standing.load(Relaxed), self.user.get()) {
            (STRANGER, _) => self.leave_strangers(&mut counts),
            (USER, Some(name)) => counts.remove_user(self.origin(), name),
            _ => {}
        }
    }
}

/// Counts until it is dropped.
pub(crate) struct CountedHop(Arc<Roll>, IpAddr, Arc<str>);

impl Drop for CountedHop {
    fn drop(&mut self) {
        lock(&self.0.counts).remove_user(self.1, &self.2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(last: u8) -> IpAddr {
        [10, 0, 0, last].into()
    }

    #[test]
    fn a_flood_of_strangers_pushes_out_only_its_own() {
        let roll = Roll::new(Limits { total: 2, per_address: 1 });
        let [slow, user, node] = [2, 1, 1].map(|last| roll.enter(host(last)));
        user.count_as_user("u").unwrap();
        node.count_as_node();
        let flood = Vec::from_iter((0..1000).map(|_| roll.enter(host(1))));
        let left = flood.iter().filter(|it| !it.evicted.is_cancelled()).count();
        assert_eq!(left, bounds::FEWEST_STRANGERS - 1);
        assert!([&slow, &user, &node, &flood[999]].iter().all(|it| !it.evicted.is_cancelled()));

        assert_eq!(flood[999].count_as_user("u"), Err(Crowded::Address(1)));
        slow.count_as_user("u").unwrap();
        assert_eq!(roll.enter(host(3)).count_as_user("u"), Err(Crowded::Node(2)));
        assert!(node.count_hop(host(1), "v").is_err() && node.count_hop(host(3), "v").is_ok());
        drop(user);
        flood[999].count_as_user("u").unwrap();

        drop((flood, slow, node));
        let counts = lock(&roll.counts);
        assert!(counts.strangers.is_empty() && counts.crowds.is_empty() && counts.users.is_empty());
        assert_eq!((counts.all_strangers, counts.all_users, counts.by_name.len()), (0, 0, 0));
    }

    #[test]
    fn ten_thousand_members_may_connect_at_once_through_one_proxy() {
        // A container of 1 GiB.
        let roll =
            Roll::new(Limits::new(None, None, 20_000, Some((1 << 30) - bounds::REQUEST_MEMORY as u64)));
        assert!(roll.limits.total < 14_000);
        let members = Vec::from_iter((0..10_000).map(|_| roll.enter(host(1))));
        assert!(members.iter().all(|it| !it.evicted.is_cancelled() && it.count_as_user("u").is_ok()));
    }
}
