//! Chooses the coordinator node for the next request, and decides when to ask for the cluster again.
//!
//! The client talks to one cluster for life, never takes an older view over a newer one, and never
//! forgets a seed: the addresses that nodes know each other by may not be reachable from here.

use std::sync::Arc;
use std::time::Duration;

use rsc_protocol::http::Cluster;

use crate::limits::{MIN_REFRESH_INTERVAL, REFRESH_INTERVAL};

/// A reply from another cluster than the one that the client first reached.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("it belongs to cluster {found:?}, and this client to cluster {expected:?}")]
pub struct WrongCluster {
    /// The client's cluster.
    pub expected: String,
    /// The node's cluster.
    pub found: String,
}

#[derive(Debug)]
struct Address {
    url: Arc<str>,
    seed: bool,
    node_id: Option<u64>,
    /// The number of the failure that it has not recovered from.
    failure: Option<u64>,
}

/// What a client knows of its coordinators.
#[derive(Debug)]
pub struct Discovery {
    addresses: Vec<Address>,
    cluster_id: Option<String>,
    leader: Option<u64>,
    /// The term and commit index of the newest view.
    newest: (u64, u64),
    failures: u64,
    refreshed_at: Duration,
    needs_refresh: bool,
}

impl Discovery {
    /// Starts from the addresses that the user gave, or returns `None` if there are none.
    pub fn new(seeds: impl IntoIterator<Item = Arc<str>>) -> Option<Self> {
        let mut discovery = Self {
            addresses: Vec::new(),
            cluster_id: None,
            leader: None,
            newest: (0, 0),
            failures: 0,
            refreshed_at: Duration::ZERO,
            needs_refresh: false,
        };
        for url in seeds {
            discovery.add(&url).seed = true;
        }
        (!discovery.addresses.is_empty()).then_some(discovery)
    }

    /// The cluster's id, once a node has told it.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    /// Where the next request goes: the leader, else any node that has not failed, else the node whose
    /// failure is oldest.
    pub fn pick(&self) -> Arc<str> {
        let best = self.addresses.iter().min_by_key(|address| (address.failure, !self.leads(address)));
        best.expect("seeds are never removed").url.clone()
    }

    /// Whether every address has failed, so that the caller should pause before it tries one again.
    pub fn exhausted(&self) -> bool {
        self.addresses.iter().all(|address| address.failure.is_some())
    }

    /// The leader's address, if it is being avoided. A refresh asks there too, so that finding out
    /// whether it is back never delays a user's call.
    pub fn avoided_leader(&self) -> Option<Arc<str>> {
        let avoided = |address: &&Address| self.leads(address) && address.failure.is_some();
        self.addresses.iter().find(avoided).map(|address| address.url.clone())
    }

    /// `url` did not serve a request. It goes to the back of the line until it serves one.
    pub fn on_failure(&mut self, url: &str) {
        self.failures += 1;
        let failure = Some(self.failures);
        if let Some(address) = self.addresses.iter_mut().find(|address| &*address.url == url) {
            // Only a first failure prompts a refresh, or a dead leader would be polled without end.
            self.needs_refresh |= address.failure.is_none();
            address.failure = failure;
        }
    }

    /// `url` served a request and named `leader`. The name carries no term and may be stale, so it only
    /// prompts a refresh.
    pub fn on_success(&mut self, url: &str, leader: Option<u64>) {
        if let Some(address) = self.addresses.iter_mut().find(|address| &*address.url == url) {
            address.failure = None;
        }
        self.needs_refresh |= leader.is_some() && leader != self.leader;
    }

    /// Checks the cluster id in a reply. The first one seen binds the client.
    pub fn check_cluster(&mut self, found: &str) -> Result<(), WrongCluster> {
        match self.cluster_id.get_or_insert_with(|| found.to_owned()) {
            expected if expected == found => Ok(()),
            expected => Err(WrongCluster { expected: expected.clone(), found: found.to_owned() }),
        }
    }

    /// Takes a node's view of the cluster, unless a newer one is known. The caller leaves out the nodes
    /// whose addresses it will not use.
    pub fn on_view(&mut self, view: &Cluster) -> Result<(), WrongCluster> {
        let Some(cluster_id) = &view.cluster_id else { return Ok(()) };
        self.check_cluster(cluster_id)?;
        if (view.term, view.commit_index) < self.newest {
            return Ok(());
        }
        self.newest = (view.term, view.commit_index);
        self.leader = view.leader_id;
        self.addresses.iter_mut().for_each(|address| address.node_id = None);
        for node in &view.nodes {
            self.add(&node.url).node_id = Some(node.node_id);
        }
        self.addresses.retain(|address| address.seed || address.node_id.is_some());
        Ok(())
    }

    /// When to fetch the view next.
    pub fn next_refresh(&self) -> Duration {
        self.refreshed_at + if self.needs_refresh { MIN_REFRESH_INTERVAL } else { REFRESH_INTERVAL }
    }

    /// A fetch of the view begins.
    pub fn on_refresh(&mut self, now: Duration) {
        self.refreshed_at = now;
        self.needs_refresh = false;
    }

    fn leads(&self, address: &Address) -> bool {
        self.leader.is_some() && address.node_id == self.leader
    }

    fn add(&mut self, url: &str) -> &mut Address {
        let index = self.addresses.iter().position(|address| &*address.url == url).unwrap_or_else(|| {
            self.addresses.push(Address { url: url.into(), seed: false, node_id: None, failure: None });
            self.addresses.len() - 1
        });
        &mut self.addresses[index]
    }
}

#[cfg(test)]
mod tests {
    use rsc_protocol::http::{Node, NodeRole};

    use super::*;

    fn view(term: u64, leader: u64, nodes: &[u64]) -> Cluster {
        let node = |&node_id| Node { node_id, url: format!("n{node_id}"), role: NodeRole::Follower };
        Cluster {
            cluster_id: Some("ours".into()),
            node_id: leader,
            leader_id: Some(leader),
            term,
            commit_index: 7,
            nodes: nodes.iter().map(node).collect(),
            redis_cluster: None,
        }
    }

    fn discovered() -> Discovery {
        let mut discovery = Discovery::new(["seed".into()]).unwrap();
        discovery.on_view(&view(2, 2, &[1, 2, 3])).unwrap();
        discovery
    }

    fn fail_next(discovery: &mut Discovery) -> String {
        let url = discovery.pick();
        discovery.on_failure(&url);
        url.to_string()
    }

    #[test]
    fn the_leader_comes_first_and_every_address_gets_its_turn() {
        let mut discovery = discovered();
        let tried: Vec<_> = (0..6).map(|_| fail_next(&mut discovery)).collect();
        assert_eq!(tried, ["n2", "seed", "n1", "n3", "n2", "seed"]);
        assert!(discovery.exhausted());
    }

    #[test]
    fn an_unreachable_leader_is_avoided_until_it_answers() {
        let mut discovery = discovered();
        discovery.on_failure("n2");
        discovery.on_view(&view(2, 2, &[1, 2, 3])).unwrap();
        assert_eq!(&*discovery.pick(), "seed");
        assert_eq!(discovery.avoided_leader().as_deref(), Some("n2"));
        discovery.on_success("n2", Some(2));
        assert_eq!(&*discovery.pick(), "n2");
    }

    #[test]
    fn an_older_view_is_ignored() {
        let mut discovery = discovered();
        discovery.on_view(&view(1, 1, &[1])).unwrap();
        discovery.on_view(&Cluster { commit_index: 6, ..view(2, 1, &[1]) }).unwrap();
        assert_eq!(&*discovery.pick(), "n2");
    }

    #[test]
    fn a_removed_node_is_forgotten_but_a_seed_is_not() {
        let mut discovery = discovered();
        discovery.on_view(&view(3, 4, &[4])).unwrap();
        let tried: Vec<_> = (0..3).map(|_| fail_next(&mut discovery)).collect();
        assert_eq!(tried, ["n4", "seed", "n4"]);
    }

    #[test]
    fn another_clusters_view_is_refused() {
        let mut discovery = discovered();
        let foreign = Cluster { cluster_id: Some("theirs".into()), ..view(9, 5, &[5]) };
        assert_eq!(discovery.on_view(&foreign).unwrap_err().found, "theirs");
        assert_eq!((&*discovery.pick(), discovery.cluster_id()), ("n2", Some("ours")));
    }

    #[test]
    fn a_failure_or_a_new_leader_brings_the_refresh_forward() {
        let mut discovery = discovered();
        let now = Duration::from_secs(100);
        discovery.on_refresh(now);
        discovery.on_success("n2", Some(2));
        assert_eq!(discovery.next_refresh(), now + REFRESH_INTERVAL);
        discovery.on_success("n2", Some(3));
        assert_eq!(discovery.next_refresh(), now + MIN_REFRESH_INTERVAL);
        discovery.on_refresh(now);
        discovery.on_failure("n2");
        assert_eq!(discovery.next_refresh(), now + MIN_REFRESH_INTERVAL);
        discovery.on_refresh(now);
        discovery.on_failure("n2");
        assert_eq!(discovery.next_refresh(), now + REFRESH_INTERVAL);
    }
}
