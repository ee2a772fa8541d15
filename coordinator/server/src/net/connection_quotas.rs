//! Counts the open connections, so that no client can take them all.
//!
//! A connection is anonymous until a request on it authenticates a user or a node.
//!
//! - A new connection is never refused, as it may be a peer's. When too many are anonymous, the address with the
//!   most loses its oldest.
//! - Users have quotas, by address and by name, and are never evicted.
//! - Nodes are not counted. But a forwarded request takes a connection on both nodes, which counts for the client.
//! - The open requests of multiplexed connections share the memory that is allowed for users' connections.
//! - A member gives up its room at each reply, and may find it taken. Its heartbeat then gets room that is set aside
//!   for renewals, and is answered at once, so that room is soon free again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::auth::VerifiedPassword;
use crate::error::Error;
use crate::limits;
use crate::sync::lock;

/// The most connections of users.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionLimits {
    pub(crate) total: usize,
    pub(crate) per_address: usize,
    /// For them and their multiplexed requests.
    bytes: u64,
}

impl ConnectionLimits {
    /// What was not configured follows from the process's limit on open files, and from the `memory` that it has
    /// beside the budget of requests.
    pub(crate) fn new(
        total: Option<usize>,
        per_address: Option<usize>,
        open_files: u64,
        memory: Option<u64>,
    ) -> Self {
        let in_memory =
            memory.unwrap_or(u64::MAX).saturating_sub(limits::BASE_MEMORY) / limits::CONNECTION_BYTES;
        let in_memory = in_memory.clamp(limits::MIN_CONNECTIONS as u64, limits::CONNECTIONS as u64);
        let fit = (open_files - open_files / 4).min(in_memory);
        let total = total.unwrap_or(fit as usize);
        let bytes = in_memory.max(total as u64).saturating_mul(limits::CONNECTION_BYTES);
        Self { total, per_address: per_address.unwrap_or(total - total / 4), bytes }
    }

    fn per_user(self) -> usize {
        self.total - self.total / 8
    }

    /// In whole connections, so that [`Self::per_user`] of them always fit.
    fn bytes_per_user(self) -> u64 {
        let connections = self.bytes / limits::CONNECTION_BYTES;
        (connections - connections / 8) * limits::CONNECTION_BYTES
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum QuotaExceeded {
    #[error("this node has its limit of {0} connections (--max-connections)")]
    Node(usize),
    #[error("your address has its limit of {0} connections to this node (--max-connections-per-address)")]
    Address(usize),
    #[error("your user has its limit of {0} connections to this node (7/8 of --max-connections)")]
    User(usize),
    #[error("connections and open requests take all of the {0} MiB that this node has for them")]
    NodeMemory(u64),
    #[error(
        "your user's connections and open requests take all of the {0} MiB that this node gives one user for them"
    )]
    UserMemory(u64),
}

impl From<QuotaExceeded> for Error {
    fn from(cause: QuotaExceeded) -> Self {
        Self::rate_limited(cause)
    }
}

pub(super) struct ConnectionQuotas {
    limits: ConnectionLimits,
    next_id: AtomicU64,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    anonymous: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    /// The addresses in `anonymous`, sorted by how many connections each has.
    by_count: BTreeSet<(usize, IpAddr)>,
    all_anonymous: usize,
    users: HashMap<IpAddr, usize>,
    by_name: HashMap<Arc<str>, usize>,
    all_users: usize,
    requests: Usage,
    renewals: Usage,
}

/// The bytes of open requests.
#[derive(Default)]
struct Usage {
    by_name: HashMap<Arc<str>, u64>,
    all: u64,
}

impl Usage {
    fn of(&self, name: &str) -> u64 {
        self.by_name.get(name).copied().unwrap_or(0)
    }

    fn add(&mut self, name: &Arc<str>, bytes: u64) {
        *self.by_name.entry(name.clone()).or_default() += bytes;
        self.all += bytes;
    }

    fn remove(&mut self, name: &str, bytes: u64) {
        self.all -= bytes;
        match self.by_name.get_mut(name) {
            Some(own) if *own > bytes => *own -= bytes,
            _ => drop(self.by_name.remove(name)),
        }
    }
}

impl Counts {
    fn check_room(&self, bytes: u64, limits: ConnectionLimits) -> Result<(), QuotaExceeded> {
        let used = self.all_users as u64 * limits::CONNECTION_BYTES + self.requests.all;
        if used + bytes > limits.bytes { Err(QuotaExceeded::NodeMemory(limits.bytes >> 20)) } else { Ok(()) }
    }

    fn check_share(&self, name: &str, bytes: u64, limits: ConnectionLimits) -> Result<(), QuotaExceeded> {
        let (connections, share) = (self.by_name.get(name).copied().unwrap_or(0), limits.bytes_per_user());
        let used = connections as u64 * limits::CONNECTION_BYTES + self.requests.of(name);
        if used + bytes > share { Err(QuotaExceeded::UserMemory(share >> 20)) } else { Ok(()) }
    }

    fn has_room_for_renewal(&self, name: &str, bytes: u64) -> bool {
        self.renewals.all + bytes <= limits::RENEWAL_MEMORY
            && self.renewals.of(name) + bytes <= limits::RENEWAL_MEMORY / 8 * 7
    }

    fn change_anonymous(
        &mut self,
        origin: IpAddr,
        change: impl FnOnce(&mut BTreeMap<u64, CancellationToken>),
    ) {
        let mut own = self.anonymous.remove(&origin).unwrap_or_default();
        self.by_count.remove(&(own.len(), origin));
        self.all_anonymous -= own.len();
        change(&mut own);
        self.all_anonymous += own.len();
        if !own.is_empty() {
            self.by_count.insert((own.len(), origin));
            self.anonymous.insert(origin, own);
        }
    }

    fn add_user(
        &mut self,
        origin: IpAddr,
        name: &Arc<str>,
        limits: ConnectionLimits,
    ) -> Result<(), QuotaExceeded> {
        if self.users.get(&origin).is_some_and(|&own| own >= limits.per_address) {
            return Err(QuotaExceeded::Address(limits.per_address));
        }
        if self.by_name.get(name).is_some_and(|&own| own >= limits.per_user()) {
            return Err(QuotaExceeded::User(limits.per_user()));
        }
        self.check_share(name, limits::CONNECTION_BYTES, limits)?;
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
        let Some(&(_, origin)) = self.by_count.last() else { return };
        self.change_anonymous(origin, |own| own.pop_first().iter().for_each(|(_, evicted)| evicted.cancel()));
    }
}

impl ConnectionQuotas {
    pub(super) fn new(limits: ConnectionLimits) -> Arc<Self> {
        Arc::new(Self { limits, next_id: AtomicU64::new(0), counts: Mutex::default() })
    }

    pub(super) fn enter(self: &Arc<Self>, address: IpAddr) -> Arc<Connection> {
        let connection = Arc::new(Connection {
            quotas: self.clone(),
            id: self.next_id.fetch_add(1, Relaxed),
            address: address.to_canonical(),
            kind: ANONYMOUS.into(),
            user: OnceLock::new(),
            evicted: CancellationToken::new(),
            verified: VerifiedPassword::default(),
        });
        let mut counts = lock(&self.counts);
        // Anonymous connections get the room that users leave, plus some of their own.
        let room = self.limits.total.saturating_add(self.limits.total / 8).saturating_sub(counts.all_users);
        while counts.all_anonymous
            >= room.clamp(limits::MIN_ANONYMOUS_CONNECTIONS, limits::MAX_ANONYMOUS_CONNECTIONS)
        {
            counts.evict();
        }
        counts.change_anonymous(connection.origin(), |own| {
            own.insert(connection.id, connection.evicted.clone());
        });
        connection
    }

    /// Closes one anonymous connection, if there is any.
    pub(super) fn evict(&self) {
        lock(&self.counts).evict();
    }
}

const ANONYMOUS: u8 = 0;
const USER: u8 = 1;
const NODE: u8 = 2;

/// One open connection. Every request on it has this among its extensions.
pub(crate) struct Connection {
    quotas: Arc<ConnectionQuotas>,
    id: u64,
    pub(crate) address: IpAddr,
    /// Changes once, and only by the one request that the connection carries.
    kind: AtomicU8,
    /// The first user who authenticated on it, for whom it counts.
    user: OnceLock<Arc<str>>,
    evicted: CancellationToken,
    pub(crate) verified: VerifiedPassword,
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

    fn leave_anonymous(&self, counts: &mut Counts) {
        counts.change_anonymous(self.origin(), |own| drop(own.remove(&self.id)));
    }

    pub(crate) fn count_as_user(&self, name: &str) -> Result<(), QuotaExceeded> {
        if self.kind.load(Relaxed) == ANONYMOUS {
            let (limits, name, mut counts) = (self.quotas.limits, name.into(), lock(&self.quotas.counts));
            if counts.all_users >= limits.total {
                return Err(QuotaExceeded::Node(limits.total));
            }
            counts.check_room(limits::CONNECTION_BYTES, limits)?;
            counts.add_user(self.origin(), &name, limits)?;
            self.user.get_or_init(|| name);
            self.leave_anonymous(&mut counts);
            self.kind.store(USER, Relaxed);
        }
        Ok(())
    }

    /// Counts a forwarded request for the client at `origin`. A full node does not refuse it, as that client is already in.
    pub(crate) fn count_forward(&self, origin: IpAddr, name: &str) -> Result<CountedForward, QuotaExceeded> {
        let name = name.into();
        lock(&self.quotas.counts).add_user(origin, &name, self.quotas.limits)?;
        Ok(CountedForward(self.quotas.clone(), origin, name))
    }

    /// Counts an open request of a multiplexed connection for the user `name`. `is_renewal` is asked only if there is no
    /// room to hold it.
    pub(crate) fn count_request(
        &self,
        name: &Arc<str>,
        bytes: usize,
        is_renewal: impl FnOnce() -> bool,
    ) -> Result<CountedRequest, QuotaExceeded> {
        let (limits, bytes) = (self.quotas.limits, bytes as u64);
        let counted =
            |may_hold| CountedRequest { quotas: self.quotas.clone(), name: name.clone(), bytes, may_hold };
        let mut counts = lock(&self.quotas.counts);
        let room = counts.check_room(bytes, limits).and_then(|()| counts.check_share(name, bytes, limits));
        let Err(refusal) = room else {
            counts.requests.add(name, bytes);
            return Ok(counted(true));
        };
        // It parses a body, so not under the lock.
        drop(counts);
        if is_renewal() {
            let mut counts = lock(&self.quotas.counts);
            if counts.has_room_for_renewal(name, bytes) {
                counts.renewals.add(name, bytes);
                return Ok(counted(false));
            }
        }
        Err(refusal)
    }

    pub(crate) fn count_as_node(&self) {
        if self.kind.compare_exchange(ANONYMOUS, NODE, Relaxed, Relaxed).is_ok() {
            self.leave_anonymous(&mut lock(&self.quotas.counts));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut counts = lock(&self.quotas.counts);
        match (self.kind.load(Relaxed), self.user.get()) {
            (ANONYMOUS, _) => self.leave_anonymous(&mut counts),
            (USER, Some(name)) => counts.remove_user(self.origin(), name),
            _ => {}
        }
    }
}

/// Counts until it is dropped.
pub(crate) struct CountedForward(Arc<ConnectionQuotas>, IpAddr, Arc<str>);

impl Drop for CountedForward {
    fn drop(&mut self) {
        lock(&self.0.counts).remove_user(self.1, &self.2);
    }
}

/// Counts until it is dropped.
pub(crate) struct CountedRequest {
    quotas: Arc<ConnectionQuotas>,
    name: Arc<str>,
    bytes: u64,
    may_hold: bool,
}

impl CountedRequest {
    /// False if it has the room of renewals, and so must be answered at once.
    pub(crate) fn may_hold(&self) -> bool {
        self.may_hold
    }
}

impl Drop for CountedRequest {
    fn drop(&mut self) {
        let counts = &mut *lock(&self.quotas.counts);
        let usage = if self.may_hold { &mut counts.requests } else { &mut counts.renewals };
        usage.remove(&self.name, self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(last: u8) -> IpAddr {
        [10, 0, 0, last].into()
    }

    #[test]
    fn a_flood_of_anonymous_connections_pushes_out_only_its_own() {
        let quotas = ConnectionQuotas::new(ConnectionLimits::new(Some(2), Some(1), 1024, None));
        let [slow, user, node] = [2, 1, 1].map(|last| quotas.enter(host(last)));
        user.count_as_user("u").unwrap();
        node.count_as_node();
        let flood = Vec::from_iter((0..1000).map(|_| quotas.enter(host(1))));
        let left = flood.iter().filter(|it| !it.evicted.is_cancelled()).count();
        assert_eq!(left, limits::MIN_ANONYMOUS_CONNECTIONS - 1);
        assert!([&slow, &user, &node, &flood[999]].iter().all(|it| !it.evicted.is_cancelled()));

        assert_eq!(flood[999].count_as_user("u"), Err(QuotaExceeded::Address(1)));
        slow.count_as_user("u").unwrap();
        assert_eq!(quotas.enter(host(3)).count_as_user("u"), Err(QuotaExceeded::Node(2)));
        assert_eq!(node.count_forward(host(1), "v").err(), Some(QuotaExceeded::Address(1)));
        assert!(node.count_forward(host(3), "v").is_ok());
        drop(user);
        flood[999].count_as_user("u").unwrap();

        drop((flood, slow, node));
        let counts = lock(&quotas.counts);
        assert!(counts.anonymous.is_empty() && counts.by_count.is_empty() && counts.users.is_empty());
        assert_eq!((counts.all_anonymous, counts.all_users, counts.by_name.len()), (0, 0, 0));
    }

    #[test]
    fn one_users_requests_leave_room_for_others_and_all_share_the_memory_of_connections() {
        // A container of 1 GiB.
        let memory = Some((1 << 30) - limits::REQUEST_MEMORY as u64);
        let quotas = ConnectionQuotas::new(ConnectionLimits::new(None, None, 20_000, memory));
        let connections = Vec::from_iter((0..1000).map(|_| quotas.enter(host(1))));
        connections.iter().for_each(|it| it.count_as_user("a").unwrap());
        let (names, bytes) = (["a", "b"].map(Arc::from), limits::HELD_HEARTBEAT_BYTES + 1024);
        let count = |name| connections[0].count_request(name, bytes, || false);
        let fill = |name| Vec::from_iter(std::iter::from_fn(|| count(name).ok()));

        let first = fill(&names[0]);
        assert!(first.len() > 100_000);
        assert_eq!(count(&names[0]).err(), Some(QuotaExceeded::UserMemory(560)));
        let second = fill(&names[1]);
        assert!(second.len() > 5000);
        assert_eq!(count(&names[1]).err(), Some(QuotaExceeded::NodeMemory(639)));
        assert_eq!(quotas.enter(host(2)).count_as_user("c"), Err(QuotaExceeded::NodeMemory(639)));

        drop((first, second));
        let counts = lock(&quotas.counts);
        assert_eq!((counts.requests.all, counts.requests.by_name.len()), (0, 0));
    }

    /// Those of a node with the least memory, 96 MiB, for connections and requests.
    fn small_quotas() -> Arc<ConnectionQuotas> {
        ConnectionQuotas::new(ConnectionLimits::new(None, None, 20_000, Some(0)))
    }

    fn fill(connection: &Connection, name: &str, is_renewal: bool) -> Vec<CountedRequest> {
        let name = name.into();
        Vec::from_iter(std::iter::from_fn(|| connection.count_request(&name, 5000, || is_renewal).ok()))
    }

    #[test]
    fn one_users_connections_and_requests_together_leave_room_for_another() {
        let quotas = small_quotas();
        let connections = Vec::from_iter((0..500).map(|_| quotas.enter(host(1))));
        connections.iter().for_each(|it| it.count_as_user("greedy").unwrap());
        let _requests = fill(&connections[0], "greedy", false);
        let full = QuotaExceeded::UserMemory(84);
        assert_eq!(quotas.enter(host(1)).count_as_user("greedy").as_ref(), Err(&full));
        assert_eq!(connections[0].count_forward(host(1), "greedy").err(), Some(full));
        quotas.enter(host(2)).count_as_user("admin").unwrap();
    }

    #[test]
    fn a_member_whose_room_was_taken_still_renews_its_lease() {
        let (quotas, name) = (small_quotas(), Arc::from("member"));
        let connection = quotas.enter(host(1));
        let heartbeat = |is_renewal| connection.count_request(&name, 5000, || is_renewal);
        assert!(heartbeat(true).unwrap().may_hold());

        let taken = (fill(&connection, "greedy", true), fill(&connection, "other", false));
        assert_eq!(heartbeat(false).err(), Some(QuotaExceeded::NodeMemory(96)));
        assert!(!heartbeat(true).unwrap().may_hold());
        let renewals = fill(&connection, "other", true);
        assert_eq!(heartbeat(true).err(), Some(QuotaExceeded::NodeMemory(96)));

        drop((taken, renewals));
        let counts = lock(&quotas.counts);
        assert_eq!((counts.requests.all, counts.renewals.all, counts.renewals.by_name.len()), (0, 0, 0));
    }

    #[test]
    fn ten_thousand_members_may_connect_at_once_through_one_proxy() {
        // A container of 1 GiB.
        let quotas = ConnectionQuotas::new(ConnectionLimits::new(
            None,
            None,
            20_000,
            Some((1 << 30) - limits::REQUEST_MEMORY as u64),
        ));
        assert!(quotas.limits.total < 14_000);
        let members = Vec::from_iter((0..10_000).map(|_| quotas.enter(host(1))));
        assert!(members.iter().all(|it| !it.evicted.is_cancelled() && it.count_as_user("u").is_ok()));
    }
}
