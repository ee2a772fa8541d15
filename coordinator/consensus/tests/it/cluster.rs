//! Starts, stops, wipes and cuts off nodes. Each keeps its port throughout, so no other test can take it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use rsc_consensus::{CallError, Config, Machine, MachineError, Node, Role, Secret};
use rsc_testkit::Proxy;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

const SENDER: &str = "test-sender";

pub(crate) fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(40)
}

/// For a call that must not succeed.
pub(crate) fn soon() -> Instant {
    Instant::now() + Duration::from_secs(1)
}

pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = deadline();
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// Keeps each command once, as a line, and replies with the command.
#[derive(Default)]
pub(crate) struct Lines {
    lines: Mutex<Vec<String>>,
    pub(crate) restores: AtomicUsize,
    pub(crate) applied: AtomicUsize,
    /// While set, `apply` and `format` block, as behind a long snapshot.
    pub(crate) busy: AtomicBool,
    pub(crate) has_blocked: AtomicBool,
}

impl Lines {
    fn wait_while_busy(&self) {
        let deadline = deadline();
        while self.busy.load(Ordering::SeqCst) && Instant::now() < deadline {
            self.has_blocked.store(true, Ordering::SeqCst);
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(Instant::now() < deadline, "the test never let the machine go on");
    }

    pub(crate) fn get(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }
}

impl Machine for Lines {
    fn apply(&self, _index: u64, command: &[u8]) -> Result<Bytes, MachineError> {
        self.wait_while_busy();
        self.applied.fetch_add(1, Ordering::SeqCst);
        let line = str::from_utf8(command)?.to_owned();
        let mut lines = self.lines.lock().unwrap();
        if !lines.contains(&line) {
            lines.push(line);
        }
        Ok(Bytes::copy_from_slice(command))
    }

    fn snapshot(&self) -> Result<Bytes, MachineError> {
        Ok(self.get().join("\n").into())
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), MachineError> {
        *self.lines.lock().unwrap() = str::from_utf8(snapshot)?.lines().map(String::from).collect();
        self.restores.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn format(&self) -> u32 {
        self.wait_while_busy();
        if self.lines.lock().unwrap().iter().any(|line| line == "switch") { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    Vote,
    StillLeads,
    HasLostLeader,
    Other,
}

impl Call {
    /// A body starts with its version, and then the positions of its variants in `message.rs`.
    fn of(body: &[u8]) -> Self {
        match body {
            [_, 2, 2, ..] => Self::Vote,
            [_, 4, ..] => Self::StillLeads,
            [_, 5, ..] => Self::HasLostLeader,
            _ => Self::Other,
        }
    }
}

/// What lies between the nodes.
#[derive(Default)]
struct Network {
    routers: BTreeMap<u64, Router>,
    isolated: BTreeSet<u64>,
    /// Senders and addressees whose requests do not arrive.
    cut: BTreeSet<(u64, u64)>,
    /// The requests that each node has sent, arriving or not, but for its questions to a silent leader.
    sent: BTreeMap<u64, usize>,
    /// The requests that got a reply or an error, by sender and addressee.
    answered: BTreeMap<(u64, u64, Call), usize>,
    /// Requests for votes wait while it is locked.
    votes: Arc<RwLock<()>>,
}

async fn deliver(State((to, network)): State<(u64, Arc<Mutex<Network>>)>, request: Request) -> Response {
    let from = request.headers().get(SENDER).map_or(0, |id| id.to_str().unwrap().parse().unwrap());
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let call = Call::of(&body);
    let (router, votes) = {
        let mut network = network.lock().unwrap();
        *network.sent.entry(from).or_default() += usize::from(call != Call::StillLeads);
        let cut = network.isolated.contains(&from)
            || network.isolated.contains(&to)
            || network.cut.contains(&(from, to));
        (network.routers.get(&to).filter(|_| !cut).cloned(), network.votes.clone())
    };
    if call == Call::Vote {
        drop(votes.read().await);
    }
    let response = match router {
        Some(router) => router.oneshot(Request::from_parts(head, Body::from(body))).await.into_response(),
        None => StatusCode::BAD_GATEWAY.into_response(),
    };
    *network.lock().unwrap().answered.entry((from, to, call)).or_default() += 1;
    response
}

pub(crate) struct Cluster {
    running: BTreeMap<u64, (Node, Arc<Lines>)>,
    urls: BTreeMap<u64, String>,
    proxies: BTreeMap<u64, Proxy>,
    network: Arc<Mutex<Network>>,
    initial_nodes: u64,
    dir: TempDir,
    /// Applied to each node's settings at its start.
    pub(crate) tune: fn(&mut Config),
}

impl Cluster {
    /// Nodes 1 to `initial_nodes` have each other as peers. Two more have ports and are set to join. None runs yet.
    pub(crate) async fn new(initial_nodes: u64) -> Self {
        let network = Arc::<Mutex<Network>>::default();
        let mut urls = BTreeMap::new();
        for id in 1..=initial_nodes + 2 {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            urls.insert(id, format!("http://{}", listener.local_addr().unwrap()));
            let router = Router::new().fallback(deliver).with_state((id, network.clone()));
            tokio::spawn(axum::serve(listener, router).into_future());
        }
        Self {
            running: BTreeMap::new(),
            urls,
            proxies: BTreeMap::new(),
            network,
            initial_nodes,
            dir: TempDir::new().unwrap(),
            tune: |_| {},
        }
    }

    pub(crate) async fn of_three() -> Self {
        Self::of_three_with(|_| {}).await
    }

    /// Three voters, which hold the line "first".
    pub(crate) async fn of_three_with(tune: fn(&mut Config)) -> Self {
        Self { tune, ..Self::new(3).await }.start_all().await
    }

    /// The same for any number of voters, whose ports can then refuse connections.
    pub(crate) async fn behind_proxies(nodes: u64, tune: fn(&mut Config)) -> Self {
        let mut cluster = Self { tune, ..Self::new(nodes).await };
        for (&id, url) in &mut cluster.urls {
            let proxy = Proxy::start(url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
            *url = format!("http://{}", proxy.address());
            cluster.proxies.insert(id, proxy);
        }
        cluster.start_all().await
    }

    async fn start_all(mut self) -> Self {
        let ids = Vec::from_iter(1..=self.initial_nodes);
        for &id in &ids {
            self.start(id).await;
        }
        self.until_voters(&ids).await;
        self.write("first").await;
        self.until_all_hold(&["first"]).await;
        self
    }

    pub(crate) fn proxy(&self, id: u64) -> &Proxy {
        &self.proxies[&id]
    }

    pub(crate) fn url(&self, id: u64) -> &str {
        &self.urls[&id]
    }

    pub(crate) fn data_dir(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    pub(crate) fn config(&self, id: u64) -> Config {
        let mut config = Config::new(id, self.url(id), self.data_dir(id));
        config.join = id > self.initial_nodes;
        if !config.join {
            config.peers = (1..=self.initial_nodes).map(|id| (id, self.url(id).to_owned())).collect();
        }
        config.secrets = vec![Secret::new("secret")];
        config.http =
            config.http.default_headers(HeaderMap::from_iter([(SENDER.parse().unwrap(), id.into())]));
        config.timings.founding_wait = Duration::from_millis(500);
        (self.tune)(&mut config);
        config
    }

    pub(crate) async fn start(&mut self, id: u64) {
        self.start_at(id, self.config(id)).await;
    }

    /// Starts a node on the port of `place`, by which the other methods then know it.
    pub(crate) async fn start_at(&mut self, place: u64, config: Config) {
        let lines = Arc::<Lines>::default();
        let node = Node::start(config, lines.clone()).await.unwrap();
        self.network.lock().unwrap().routers.insert(place, node.router());
        self.running.insert(place, (node, lines));
    }

    /// With no handing over.
    pub(crate) async fn stop(&mut self, id: u64) {
        self.network.lock().unwrap().routers.remove(&id);
        self.running.remove(&id).unwrap().0.shutdown().await;
    }

    pub(crate) async fn wipe(&mut self, id: u64) {
        self.stop(id).await;
        std::fs::remove_dir_all(self.data_dir(id)).unwrap();
    }

    pub(crate) fn isolate(&self, ids: &[u64]) {
        self.network.lock().unwrap().isolated = ids.iter().copied().collect();
    }

    /// From now on, these are the only single links that are cut. The other direction still works.
    pub(crate) fn cut(&self, from: u64, to: &[u64]) {
        self.network.lock().unwrap().cut = to.iter().map(|&to| (from, to)).collect();
    }

    pub(crate) async fn hold_votes(&self) -> OwnedRwLockWriteGuard<()> {
        let votes = self.network.lock().unwrap().votes.clone();
        votes.write_owned().await
    }

    pub(crate) fn answered(&self, from: u64, to: u64, call: Call) -> usize {
        self.network.lock().unwrap().answered.get(&(from, to, call)).copied().unwrap_or(0)
    }

    pub(crate) async fn until_answered(&self, from: u64, to: u64, call: Call, count: usize) {
        until(&format!("node {to} has answered node {from}"), || self.answered(from, to, call) >= count)
            .await;
    }

    pub(crate) fn sent_by(&self, id: u64) -> usize {
        self.network.lock().unwrap().sent.get(&id).copied().unwrap_or(0)
    }

    /// Gives `id` ample chance to do what it should not.
    pub(crate) async fn until_it_has_sent(&self, id: u64, requests: usize) {
        let goal = self.sent_by(id) + requests;
        until("the node has kept trying", || self.sent_by(id) >= goal).await;
    }

    pub(crate) fn node(&self, id: u64) -> &Node {
        &self.running[&id].0
    }

    pub(crate) fn lines(&self, id: u64) -> &Lines {
        &self.running[&id].1
    }

    /// A node that is not isolated and has a lease.
    pub(crate) async fn leader(&self) -> u64 {
        let mut leader = None;
        until("a node leads", || {
            let isolated = self.network.lock().unwrap().isolated.clone();
            let leads =
                |id: &u64| self.node(*id).has_leader_lease() && self.node(*id).status().leading.is_some();
            leader = self.running.keys().copied().filter(|id| !isolated.contains(id)).find(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// The leader of nodes 1 to 3, then the two others.
    pub(crate) async fn roles(&self) -> [u64; 3] {
        let leader = self.leader().await;
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    pub(crate) async fn write(&self, line: &str) {
        let deadline = deadline();
        loop {
            match self.node(self.leader().await).propose(line.to_owned().into(), deadline).await {
                Ok(reply) => return assert!(reply == line),
                Err(CallError::NotLeader | CallError::TimedOut) if Instant::now() < deadline => {}
                Err(error) => panic!("cannot write: {error}"),
            }
        }
    }

    pub(crate) async fn until_all_hold(&self, expected: &[impl AsRef<str>]) {
        for (id, (_, lines)) in &self.running {
            until(&format!("node {id} holds every line"), || {
                lines.get().iter().eq(expected.iter().map(|line| line.as_ref()))
            })
            .await;
        }
    }

    /// Until each running one of `ids` sees a leader and exactly these voters.
    pub(crate) async fn until_voters(&self, ids: &[u64]) {
        let sees = |node: &Node| {
            let status = node.status();
            let voters = status.nodes.iter().filter(|node| node.role != Role::Learner);
            status.leader.is_some() && voters.map(|node| node.node_id).eq(ids.iter().copied())
        };
        let mut running = ids.iter().filter_map(|id| self.running.get(id));
        until(&format!("the voters are {ids:?}"), || running.clone().all(|(node, _)| sees(node))).await;
        assert!(running.next().is_some());
    }
}

/// For a test that fails on any election: no pause of a loaded machine is this long.
pub(crate) fn patient(config: &mut Config) {
    config.timings.election_min = Duration::from_millis(500);
    config.timings.election_max = Duration::from_millis(1500);
}

pub(crate) fn compact_often(config: &mut Config) {
    config.compaction.snapshot_every = 10;
    config.compaction.keep_entries = 0;
}
