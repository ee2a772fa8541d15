//! A cluster of real `rsc-coordinator serve` processes, with secrets of its own.

mod life;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use uuid::Uuid;

use crate::limits::PROBE;
use crate::ready::{sign_in, sign_in_when_ready};
use crate::{Authority, Host, Port, Process, Proxy, Sandbox, retry};

/// Options for [`Coordinators`].
#[derive(Clone)]
pub struct CoordinatorsBuilder {
    nodes: u64,
    redis: String,
    program: Vec<OsString>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    proxied: bool,
    hosts: Vec<Host>,
    ca: Option<String>,
}

impl CoordinatorsBuilder {
    /// The command line that comes before `serve`. By default it is `RSC_COORDINATOR_BIN`, or else the
    /// `rsc-coordinator` that Cargo built for the profile of the running test.
    pub fn program(mut self, command_line: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.program = command_line.into_iter().map(Into::into).collect();
        self
    }

    /// Adds arguments after `serve`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    /// Sets a variable for every node.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    /// Puts a [`Proxy`] in front of each node and gives its address as the node's URL, so that clients and
    /// peers all come through it.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Runs the nodes on these hosts, in order. Any further node runs on loopback.
    pub fn hosts(mut self, hosts: impl IntoIterator<Item = Host>) -> Self {
        self.hosts = hosts.into_iter().collect();
        self.env("RSC_ALLOW_PLAINTEXT", true)
    }

    /// Serves clients and peers over TLS, with the certificate of `authority`, which must outlive the nodes.
    pub fn tls(mut self, authority: &Authority) -> Self {
        self.ca = Some(authority.ca.clone());
        self.args(["--tls-cert", &authority.cert, "--tls-key", &authority.key, "--tls-ca", &authority.ca])
    }

    /// Starts the nodes, waits until all are ready, and signs in as `admin`.
    pub async fn start(self) -> Result<Coordinators> {
        ensure!(self.nodes > 0, "a cluster needs a node");
        let program = if self.program.is_empty() { vec![default_program()?] } else { self.program };
        let sandbox = Sandbox::new()?;
        let (scheme, roots) = match &self.ca {
            Some(ca) => ("https", reqwest::Certificate::from_pem_bundle(&std::fs::read(ca)?)?),
            None => ("http", Vec::new()),
        };
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PROBE);
        let http = http.tls_certs_only(roots).build()?;
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let password = Uuid::new_v4().simple().to_string();

        let host_of = |id: u64| self.hosts.get(id as usize - 1).cloned().unwrap_or_default();
        let mut places = Vec::new();
        for id in 1..=self.nodes {
            let port = Port::reserve_on(&host_of(id))?;
            let proxy = if self.proxied { Some(Proxy::start(port.address()).await?) } else { None };
            places.push((id, port, proxy));
        }
        let peers: Vec<_> = places
            .iter()
            .map(|(id, port, proxy)| format!("{id}={}", url_of(scheme, port, proxy.as_ref())))
            .collect();

        let mut nodes = Vec::new();
        for (id, port, proxy) in places {
            let name = format!("coordinator-{id}");
            let data_dir = sandbox.path().join(&name);
            let mut command = host_of(id).command(&program[0]);
            // The caller's own settings are meant for another cluster.
            for (name, _) in std::env::vars_os() {
                if name.as_encoded_bytes().starts_with(b"RSC_") && name != "RSC_LOG" {
                    command.env_remove(name);
                }
            }
            command
                .args(&program[1..])
                .args(["serve", "--node-id", &id.to_string(), "--listen", &port.address().to_string()])
                .args(["--redis", &self.redis, "--peers", &peers.join(",")])
                .arg("--data-dir")
                .arg(&data_dir)
                .args(&self.args)
                .envs([("RSC_CLUSTER_SECRET", &secret), ("RSC_ADMIN_PASSWORD", &password)])
                .envs(self.env.iter().cloned());
            let process = sandbox.spawn(&name, command)?;
            nodes.push(Coordinator { id, scheme, process, proxy, port, data_dir, http: http.clone() });
        }
        for node in &nodes {
            node.until_listening().await?;
        }

        let urls = Vec::from_iter(nodes.iter().map(Coordinator::direct_url));
        let mut cluster = Coordinators { nodes, secret, password, token: Mutex::new("") };
        let token =
            sign_in_when_ready(&http, &urls, &cluster.password).await.with_context(|| cluster.logs())?;
        cluster.token = Mutex::new(token.leak());
        Ok(cluster)
    }
}

fn url_of(scheme: &str, port: &Port, proxy: Option<&Proxy>) -> String {
    format!("{scheme}://{}", proxy.map_or(port.address(), Proxy::address))
}

fn default_program() -> Result<OsString> {
    if let Some(program) = std::env::var_os("RSC_COORDINATOR_BIN") {
        return Ok(program);
    }
    // Tests and examples are built one level below the profile's binaries.
    let this = std::env::current_exe()?;
    let mut candidates = this.ancestors().skip(1).take(2).map(|directory| directory.join("rsc-coordinator"));
    candidates.find(|program| program.is_file()).map(Into::into).context(
        "rsc-coordinator is not built; run `cargo build -p rsc-coordinator`, or set RSC_COORDINATOR_BIN",
    )
}

/// A running coordinator cluster. Its nodes have the ids 1 to n.
pub struct Coordinators {
    nodes: Vec<Coordinator>,
    secret: String,
    password: String,
    /// Each is leaked, so that a borrowed one outlives its renewal.
    token: Mutex<&'static str>,
}

impl Coordinators {
    /// Starts `nodes` nodes that use the Redis at `redis_url`.
    pub async fn start(nodes: u64, redis_url: &str) -> Result<Self> {
        Self::builder(nodes, redis_url).start().await
    }

    /// Starts from options.
    pub fn builder(nodes: u64, redis_url: &str) -> CoordinatorsBuilder {
        CoordinatorsBuilder {
            nodes,
            redis: redis_url.to_owned(),
            program: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            proxied: false,
            hosts: Vec::new(),
            ca: None,
        }
    }

    /// Every node's URL, separated by commas, as in `RSC_URL`.
    pub fn url(&self) -> String {
        self.urls().join(",")
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Coordinator::url).collect()
    }

    /// A bearer token of the user `admin`.
    pub fn token(&self) -> &str {
        *self.token.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Signs in at node 1 for a new [`token`](Self::token), which a restore or a new token key calls for.
    pub async fn renew_token(&self) -> Result<()> {
        let node = &self.nodes[0];
        let token =
            sign_in(&node.http, &node.direct_url(), &self.password).await.with_context(|| self.logs())?;
        *self.token.lock().unwrap_or_else(PoisonError::into_inner) = token.leak();
        Ok(())
    }

    /// The password of the user `admin`.
    pub fn admin_password(&self) -> &str {
        &self.password
    }

    /// The secret that the nodes prove to each other.
    pub fn cluster_secret(&self) -> &str {
        &self.secret
    }

    /// Every node, running or not.
    pub fn nodes(&self) -> &[Coordinator] {
        &self.nodes
    }

    /// The node with this id.
    ///
    /// # Panics
    ///
    /// If there is none.
    pub fn node(&self, id: u64) -> &Coordinator {
        self.nodes.iter().find(|node| node.id == id).unwrap_or_else(|| panic!("there is no node {id}"))
    }

    /// Waits until a majority names the same leader, itself among them, and returns it.
    pub async fn leader(&self) -> Result<&Coordinator> {
        retry("a leader", || async {
            let mut votes = Vec::new();
            for node in self.nodes.iter().filter(|node| node.is_running()) {
                let Ok(view) = node.view(self.token()).await else { continue };
                let Some(leader) = view["leaderId"].as_u64() else { continue };
                votes.push((node.id, leader));
                let backers = votes.iter().filter(|(_, named)| *named == leader).count();
                if backers > self.nodes.len() / 2 && votes.contains(&(leader, leader)) {
                    return Ok(self.node(leader));
                }
            }
            bail!("the (node, leader) pairs are {votes:?}")
        })
        .await
    }

    /// Waits for a leader, and returns the other running nodes.
    pub async fn followers(&self) -> Result<Vec<&Coordinator>> {
        let leader = self.leader().await?.id;
        Ok(self.nodes.iter().filter(|node| node.id != leader && node.is_running()).collect())
    }

    /// The end of every node's log.
    pub fn logs(&self) -> String {
        let tail = |node: &Coordinator| {
            format!("---- end of the log of {} ----\n{}\n", node.name(), node.log_tail())
        };
        self.nodes.iter().map(tail).collect()
    }
}

impl std::fmt::Debug for Coordinators {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Coordinators").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

/// One coordinator node. It dereferences to its [`Process`], for `kill`, `terminate`, `freeze`, `thaw` and `log`.
#[derive(Debug)]
pub struct Coordinator {
    id: u64,
    scheme: &'static str,
    process: Process,
    proxy: Option<Proxy>,
    port: Port,
    data_dir: PathBuf,
    http: reqwest::Client,
}

impl Coordinator {
    /// Its node id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The URL that the cluster knows it by: through the proxy, if there is one.
    pub fn url(&self) -> String {
        url_of(self.scheme, &self.port, self.proxy.as_ref())
    }

    /// Its own URL, past any proxy.
    pub fn direct_url(&self) -> String {
        url_of(self.scheme, &self.port, None)
    }

    /// Its own address.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The proxy in front of it.
    ///
    /// # Panics
    ///
    /// If the cluster was started without [`CoordinatorsBuilder::proxied`].
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("this cluster was started without `proxied()`")
    }

    /// Its `--data-dir`.
    pub fn data_dir(&self) -> &std::path::Path {
        &self.data_dir
    }

    /// Kills it if it runs, starts it again, and waits until it listens. Fails with its log if it exits instead.
    pub async fn restart(&self) -> Result<()> {
        self.process.respawn()?;
        self.until_listening().await
    }

    /// Kills it and deletes its data, as the loss of its disk would.
    pub fn wipe(&self) -> Result<()> {
        self.kill();
        std::fs::remove_dir_all(&self.data_dir).with_context(|| format!("cannot wipe {}", self.name()))
    }

    async fn until_listening(&self) -> Result<()> {
        let probe =
            || async { Ok(self.http.get(format!("{}/healthz", self.direct_url())).send().await.map(drop)?) };
        self.process.until_ready(probe).await
    }

    async fn view(&self, token: &str) -> Result<Value> {
        let request = self.http.get(format!("{}/coord/v1/cluster", self.direct_url())).bearer_auth(token);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}

impl Deref for Coordinator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
