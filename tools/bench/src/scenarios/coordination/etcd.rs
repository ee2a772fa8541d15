//! Three etcd nodes on loopback, and a gRPC client for their `Put`.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rsc_consensus::Timings;
use rsc_testkit::{Port, Process, Sandbox, retry};
use serde_json::Value;

const NODES: usize = 3;
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// About the size of one of our log entries.
const VALUE: &[u8] = &[b'v'; 64];

pub(super) struct Etcd {
    pub(super) nodes: Vec<Node>,
    /// Such as `etcd 3.4.23`.
    pub(super) name: String,
    http: reqwest::Client,
}

pub(super) struct Node {
    pub(super) process: Process,
    url: String,
    _ports: [Port; 2],
}

/// What all nodes agree on.
#[derive(Clone, Copy)]
pub(super) struct Status {
    /// An index into [`Etcd::nodes`].
    pub(super) leader: usize,
    pub(super) term: u64,
    /// It rises by one with each put.
    pub(super) revision: u64,
}

fn url(port: &Port) -> String {
    format!("http://{}", port.address())
}

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

impl Etcd {
    /// Starts it on its defaults.
    pub(super) async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts it with the coordinator's heartbeat, and with our longest election timeout as its shortest. Its followers
    /// then stand for election within twice that time, as ours do, which first wait out the leader's lease.
    pub(super) async fn start_with_our_timers() -> Result<Self> {
        let Timings { heartbeat, election_max, .. } = Timings::default();
        let flag = |name, time: Duration| format!("--{name}={}", time.as_millis());
        Self::start_with(&[flag("heartbeat-interval", heartbeat), flag("election-timeout", election_max)])
            .await
    }

    async fn start_with(flags: &[String]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let ports =
            (0..NODES).map(|_| Ok([Port::reserve()?, Port::reserve()?])).collect::<Result<Vec<_>>>()?;
        let peers = ports.iter().enumerate().map(|(index, [_, peer])| format!("etcd-{index}={}", url(peer)));
        let peers = Vec::from_iter(peers).join(",");
        let mut nodes = Vec::new();
        for (index, ports) in ports.into_iter().enumerate() {
            let (name, [url, peer]) = (format!("etcd-{index}"), ports.each_ref().map(url));
            let mut command = Command::new("etcd");
            command
                // Its variables are settings, and any in our environment are meant for another cluster.
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .args(["--name", &name, "--initial-cluster", &peers])
                .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
                .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
                .args(flags)
                .arg("--data-dir")
                .arg(sandbox.path().join(&name));
            let process =
                sandbox.spawn(&name, command).context("install etcd; Debian's package is etcd-server")?;
            nodes.push(Node { process, url, _ports: ports });
        }
        let mut etcd = Self { nodes, name: String::new(), http: client().timeout(STATUS_TIMEOUT).build()? };
        etcd.settled().await?;
        let view = etcd.view(&etcd.nodes[0]).await?;
        etcd.name = format!("etcd {}", view["version"].as_str().context("etcd gives no version")?);
        Ok(etcd)
    }

    /// Waits until every node names the same leader, and has applied all that the others have.
    pub(super) async fn settled(&self) -> Result<Status> {
        retry("etcd's nodes to agree", || async {
            let views = try_join_all(self.nodes.iter().map(|node| self.view(node))).await?;
            let leader = views.iter().position(|view| view["header"]["member_id"] == view["leader"]);
            let leader = leader.context("there is no leader")?;
            let shared = |view: &Value| [&view["leader"], &view["header"]["revision"]].map(Value::clone);
            ensure!(views.iter().all(|view| shared(view) == shared(&views[leader])), "they say {views:?}");
            let number =
                |name: &str| anyhow::Ok(views[leader]["header"][name].as_str().unwrap_or("").parse()?);
            Ok(Status { leader, term: number("raft_term")?, revision: number("revision")? })
        })
        .await
    }

    async fn view(&self, node: &Node) -> Result<Value> {
        node.process.ensure_running()?;
        let request = self.http.post(format!("{}/v3/maintenance/status", node.url)).body("{}");
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}

/// One HTTP/2 connection to one node. Clones share it.
#[derive(Clone)]
pub(super) struct Channel {
    http: reqwest::Client,
    put: reqwest::Url,
}

impl Node {
    /// Connects, and proves the connection with one put.
    pub(super) async fn channel(&self) -> Result<Channel> {
        let put = format!("{}/etcdserverpb.KV/Put", self.url).parse()?;
        let channel = Channel { http: client().http2_prior_knowledge().build()?, put };
        retry("etcd to take a put", || channel.put(0)).await?;
        Ok(channel)
    }
}

impl Channel {
    pub(super) async fn put(&self, key: u32) -> Result<()> {
        // Protobuf's fields 1 and 2, each behind a length of one byte, in an uncompressed gRPC frame.
        let message = [&[0x0a, 4][..], &key.to_be_bytes(), &[0x12, VALUE.len() as u8], VALUE].concat();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let request = self.http.post(self.put.clone()).header("content-type", "application/grpc");
        let reply = request.header("te", "trailers").body(frame).send().await?.error_for_status()?;
        // A call that fails has its status in the head, and no message.
        let refusal = reply.headers().get("grpc-message").cloned();
        ensure!(!reply.bytes().await?.is_empty(), "etcd refused a put: {refusal:?}");
        Ok(())
    }
}
