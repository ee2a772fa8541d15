//! Another broker on loopback, with a program that drives it through its makers' own clients.
//!
//! One process of that program runs every round, so that it stays warm. Its arguments are a server's address, a file of
//! records, and the numbers of shards and of copies. It prints the broker's name and version. Then it reads a line with a
//! variant for each round, makes the checks of our own rounds, and prints the nanoseconds that the round took.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rsc_testkit::{Port, Process, Sandbox};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::load::{Load, SHARDS};

/// How often a wait for the clients looks whether a process has ended. The clients bound their own waits.
pub(super) const LOOK: Duration = Duration::from_millis(500);

/// A broker whose servers are starting.
pub(crate) struct Broker {
    /// The two fastest ways to use it, by the names that its clients' program knows.
    pub(super) variants: [&'static str; 2],
    /// That program, without its arguments.
    pub(super) clients: Command,
    /// Each keeps a copy of every record.
    pub(super) servers: Vec<Process>,
    /// Clients connect to the first.
    pub(super) ports: Vec<Port>,
    pub(super) sandbox: Sandbox,
}

/// A broker and its running clients.
pub(crate) struct Peer {
    /// Such as `Kafka 4.4.0 on Java 17`.
    pub(crate) name: String,
    pub(crate) variants: [&'static str; 2],
    records: usize,
    clients: Lines<BufReader<UnixStream>>,
    processes: Vec<Process>,
    _ports: Vec<Port>,
}

impl Peer {
    pub(crate) async fn connect(broker: Broker, load: &Load) -> Result<Self> {
        let Broker { variants, mut clients, servers: mut processes, ports, sandbox } = broker;
        let records = sandbox.path().join("records");
        write_records(load, &records)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        clients.arg(ports[0].address().to_string()).arg(records);
        clients.args([SHARDS, processes.len()].map(|number| number.to_string()));
        clients.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        processes.push(sandbox.spawn_with_own_stdio("clients", clients)?);

        let (clients, records) = (BufReader::new(UnixStream::from_std(ours)?).lines(), load.records);
        let mut peer = Self { name: String::new(), variants, records, clients, processes, _ports: ports };
        peer.name = peer.answer().await?;
        Ok(peer)
    }

    /// Runs a round in each variant, and returns their records a second.
    pub(crate) async fn rates(&mut self) -> Result<[f64; 2]> {
        let mut rates = [0.0; 2];
        for (rate, variant) in rates.iter_mut().zip(self.variants) {
            let nanos = *self.ask(variant).await?.first().context("the clients gave no time")?;
            *rate = self.records as f64 * 1e9 / nanos;
        }
        Ok(rates)
    }

    /// Runs one round, and returns the nanoseconds that the clients print for it.
    pub(crate) async fn ask(&mut self, variant: &str) -> Result<Vec<f64>> {
        self.clients.get_mut().write_all(format!("{variant}\n").as_bytes()).await?;
        let answer = self.answer().await?;
        let nanos: Result<_, _> = answer.split_whitespace().map(str::parse).collect();
        nanos.with_context(|| format!("the clients answered {answer:?}"))
    }

    async fn answer(&mut self) -> Result<String> {
        loop {
            match timeout(LOOK, self.clients.next_line()).await {
                Ok(line) => return line?.context("the clients ended"),
                Err(_) => self.processes.iter().try_for_each(Process::ensure_running)?,
            }
        }
    }
}

/// A line for each record: its key, a space, and its JSON.
fn write_records(load: &Load, file: &Path) -> Result<()> {
    let mut file = std::io::BufWriter::new(std::fs::File::create(file)?);
    for number in 0..load.records {
        file.write_all(&[load.key(number), &b" "[..], load.payload(number), b"\n"].concat())?;
    }
    Ok(file.flush()?)
}

/// The directory that `tools/setup/PEER` fills, if it has written its last file there.
pub(super) fn installed(peer: &str, last_file: &str) -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let directory = cache.context("HOME is not set")?.join("redis-stream-coordinator").join(peer);
    ensure!(
        directory.join(last_file).exists(),
        "{peer} is not in {}; install it with `tools/setup/{peer}`",
        directory.display()
    );
    Ok(directory)
}
