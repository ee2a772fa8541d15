//! A private network: a bridge, and one network namespace for each machine.
//!
//! The bridge is in a new namespace that only the run's thread enters, so the machine's own interfaces and
//! firewall are out of reach. No namespace has a name. Each ends with the last process in it, so nothing is
//! left to remove and two runs never meet.

use std::cell::Cell;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rsc_testkit::{Host, Process, Sandbox, retry};

const BRIDGE: &str = "bridge0";
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

/// Proof that this thread is in a namespace of its own. It cannot be sent to a thread that is not.
pub(crate) struct Network {
    machines: Cell<u8>,
    _thread: PhantomData<*const ()>,
}

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, number)
}

impl Network {
    /// Moves the calling thread, and what it starts from now on, into a new network. `None` without the right to.
    pub(crate) fn enter() -> Result<Option<Self>> {
        Ok(unshare()?.then(|| Self { machines: Cell::new(1), _thread: PhantomData }))
    }

    /// Makes the bridge. The harness has an address on it, and no fault applies to that.
    pub(super) async fn build(&self) -> Result<()> {
        let own = Host::default();
        ip(&own, "link set lo up").await?;
        // A bridge without an address of its own takes the lowest of its ports', and so changes it.
        ip(&own, &format!("link add name {BRIDGE} address 02:00:00:00:00:01 up type bridge")).await?;
        ip(&own, &format!("address add {}/24 dev {BRIDGE}", address(1))).await
    }

    pub(super) async fn add_namespace(&self, sandbox: &Sandbox) -> Result<Namespace> {
        let number = self.machines.get() + 1;
        ensure!(number < u8::MAX, "the network is full");
        self.machines.set(number);

        let mut command = Command::new("unshare");
        command.args(["--net", "sleep", "infinity"]);
        let holder = sandbox.spawn(&format!("namespace-{number}"), command)?;
        let (pid, switch) = (holder.pid(), std::fs::read_link(OWN_NAMESPACE)?);
        let path = format!("/proc/{pid}/ns/net");
        retry("a new network namespace", || async {
            holder.ensure_running()?;
            ensure!(std::fs::read_link(&path)? != switch, "it is not made yet");
            Ok(())
        })
        .await?;

        let launcher = Vec::from(["nsenter".into(), format!("--net={path}")].map(OsString::from));
        let host = Host { ip: address(number), launcher };
        let link =
            format!("link add name port{number} master {BRIDGE} up type veth peer name eth0 netns {pid}");
        ip(&Host::default(), &link).await?;
        for step in ["link set lo up", &format!("address add {}/24 dev eth0", host.ip), "link set eth0 up"] {
            ip(&host, step).await?;
        }
        Ok(Namespace { host, filtered: Cell::new(false), _holder: holder })
    }
}

#[cfg(target_os = "linux")]
fn unshare() -> Result<bool> {
    use nix::errno::Errno;
    use nix::mount::{MsFlags, mount};
    use nix::sched::CloneFlags;

    match nix::sched::unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS) {
        Err(Errno::EPERM) => return Ok(false),
        result => result.context("cannot make a network namespace")?,
    }
    // libfaketime leaves files in /dev/shm when its process is killed, so the run gets one of its own.
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .context("cannot make mounts private")?;
    mount(Some("tmpfs"), "/dev/shm", Some("tmpfs"), MsFlags::empty(), none)
        .context("cannot mount /dev/shm")?;
    Ok(true)
}

#[cfg(not(target_os = "linux"))]
fn unshare() -> Result<bool> {
    anyhow::bail!("runs need Linux; `rsc-jepsen check` works anywhere")
}

/// One machine's network stack, with its own firewall.
pub(super) struct Namespace {
    pub(super) host: Host,
    filtered: Cell<bool>,
    _holder: Process,
}

impl Namespace {
    pub(super) async fn filter(&self, table: &str, matching: &str, verdict: &str) -> Result<()> {
        self.filtered.set(true);
        let script = format!(
            "add table ip {table}; add chain ip {table} input {{ type filter hook input priority 0; }}; \
             add rule ip {table} input {matching} counter {verdict}"
        );
        output(&self.host, "nft", &[&script]).await.map(drop)
    }

    pub(super) async fn dropped(&self, table: &str) -> Result<u64> {
        let listing = output(&self.host, "nft", &["list", "table", "ip", table]).await?;
        let counts = listing.split("counter packets ").skip(1).filter_map(|rest| rest.split(' ').next());
        counts.map(|count| count.parse::<u64>().context("nft listed no count")).sum()
    }

    pub(super) async fn pass_everything(&self) -> Result<()> {
        if self.filtered.take() {
            output(&self.host, "nft", &["flush", "ruleset"]).await?;
        }
        Ok(())
    }
}

async fn ip(host: &Host, words: &str) -> Result<()> {
    output(host, "ip", &Vec::from_iter(words.split(' '))).await.map(drop)
}

pub(super) async fn output(host: &Host, program: &str, args: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::from(host.command(program));
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    // Its own process group, so that Ctrl-C is not mistaken for its failure.
    let output = command.args(args).env("PATH", path).process_group(0).kill_on_drop(true).output().await;
    let hint = "the harness needs the packages iproute2, nftables and util-linux";
    let output = output.with_context(|| format!("cannot run {program}; {hint}"))?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {} ({hint})", args.join(" "), error.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
