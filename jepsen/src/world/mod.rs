//! The system under test: Redis, the coordinators and the clients, each on a machine of its own.
//!
//! Faults only break things. [`World::heal`] undoes all of them, also those that failed halfway, and dropping
//! the world ends every process.

mod admins;
mod contents;
mod deployment;
mod elections;
mod live_history;
mod machine;
mod membership;
mod multiplexing;
mod network;
mod observe;
mod processes;
mod redis_nodes;
mod sentinels;
mod target;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rsc_protocol::StreamFormat;
use rsc_testkit::{Coordinator, Coordinators, Power, Sandbox};
use tokio::time::Instant;

use self::admins::Admins;
pub(crate) use self::deployment::{Deployment, Promotion, ShardLocation, Topology, info};
pub(crate) use self::live_history::LiveHistory;
pub(crate) use self::machine::{Machine, find_libfaketime};
pub(crate) use self::network::Network;
pub(crate) use self::target::{Client, Target};
use crate::client::Trouble;
use crate::history::{HARNESS, Journal, Kind, ProcessId, Time, now};
use crate::input::Input;
use crate::limits::SNAPSHOT_EVERY;
use crate::load::Load;

/// What a world is built from.
pub(crate) struct WorldConfig {
    pub(crate) seed: u64,
    pub(crate) nodes: u64,
    pub(crate) topology: Topology,
    /// For each primary.
    pub(crate) replicas: usize,
    /// In place of the product's default.
    pub(crate) min_replicas: Option<u32>,
    /// The format in which streams start.
    pub(crate) format: StreamFormat,
    pub(crate) load: Load,
    /// In place of the `redis-server` on the path.
    pub(crate) redis_server: Option<String>,
    /// A coordinator to run in place of the built-in one.
    pub(crate) coordinator: Option<PathBuf>,
    /// What producers and consumers take in turn: `rust`, or the command of a driver.
    pub(crate) clients: Vec<String>,
    pub(crate) network: Option<Network>,
    pub(crate) libfaketime: Option<PathBuf>,
    /// Records what the coordinators sync.
    pub(crate) power: Option<Power>,
    pub(crate) input: Option<Input>,
}

pub(crate) struct World {
    clients: RefCell<Vec<Rc<Client>>>,
    pub(crate) coordinators: Coordinators,
    pub(crate) redis: Deployment,
    admins: Admins,
    /// Coordinators that a fault has added.
    extra_nodes: RefCell<Vec<Rc<Coordinator>>>,
    membership_changed: Cell<bool>,
    redis_changed: Cell<bool>,
    /// A slot on its way, and the primary that it goes to.
    migration: Cell<Option<(u16, usize)>>,
    /// The Redis node whose files cannot grow.
    full_disk: Cell<Option<usize>>,
    /// A frozen Redis node that ticks do not wait for.
    tick_exempt: Cell<Option<usize>>,
    /// The manual failovers of the Redis Cluster so far.
    elections: RefCell<Vec<(Instant, Promotion)>>,
    pub(crate) coordinator_machines: Vec<Rc<Machine>>,
    /// Those of the nodes, in their order, and then those of the Sentinels.
    pub(crate) redis_machines: Vec<Rc<Machine>>,
    client_machines: RefCell<BTreeMap<String, Rc<Machine>>>,
    pub(crate) journal: Journal,
    history: RefCell<LiveHistory>,
    last_process: Cell<ProcessId>,
    /// The pids of the processes that the harness has ended and not yet replaced.
    ended: RefCell<HashSet<u32>>,
    began: Time,
    config: WorldConfig,
    sandbox: Sandbox,
}

const JOURNAL: &str = "journal";
const PROGRAM: &str = "rsc-jepsen";
const HOLD_FILE: &str = "handovers-wait";
const TROUBLE_FILE: &str = "trouble";

impl World {
    pub(crate) async fn start(config: WorldConfig) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        // Through /proc, so that processes which start later are this build even if the file is replaced.
        let program = sandbox.path().join(PROGRAM);
        std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), &program)?;
        let network = config.network.as_ref();
        if let Some(network) = network {
            network.build().await?;
        }

        // A machine's clock sets LD_PRELOAD last, so it must name both libraries.
        let preload = config.libfaketime.iter().cloned().chain(config.power.as_ref().map(Power::library));
        let preload = PathBuf::from(std::env::join_paths(preload)?);
        let preload = config.libfaketime.is_some().then_some(preload);
        let machines = async |names: Vec<String>, libfaketime| {
            let machines = try_join_all(
                names.into_iter().map(|name| Machine::new(name, &sandbox, network, libfaketime)),
            );
            anyhow::Ok(Vec::from_iter(machines.await?.into_iter().map(Rc::new)))
        };
        let hosts = |machines: &[Rc<Machine>]| Vec::from_iter(machines.iter().map(|it| it.host.clone()));
        // Redis keeps the true clock: its allocator deadlocks with libfaketime.
        let (topology, replicas) = (config.topology, config.replicas);
        let redis_machines = machines(topology.machine_names(replicas).collect(), None).await?;
        let server = config.redis_server.as_deref().unwrap_or("redis-server");
        let redis = Deployment::start(server, topology, replicas, hosts(&redis_machines)).await?;

        let names = (1..=config.nodes).map(|number| format!("coordinator-{number}"));
        let coordinator_machines = machines(names.collect(), preload.as_deref()).await?;
        let built_in = || vec![program.into(), OsString::from("coordinator")];
        let coordinators = Coordinators::builder(config.nodes, &redis.url())
            .program(config.coordinator.clone().map_or_else(built_in, |path| vec![path.into()]))
            .hosts(hosts(&coordinator_machines))
            // The private network is not loopback, and has no TLS.
            .env("RSC_ALLOW_PLAINTEXT", network.is_some())
            .env("RSC_CHANGE_RATE", 0)
            .env("RSC_SNAPSHOT_EVERY", SNAPSHOT_EVERY);
        let coordinators = match &config.power {
            Some(power) => power.supply(coordinators).start().await?,
            None => coordinators.start().await?,
        };

        let journal = sandbox.path().join(JOURNAL);
        Ok(Self {
            admins: Admins::connect(&coordinators).await?,
            extra_nodes: RefCell::default(),
            membership_changed: Cell::new(false),
            redis_changed: Cell::new(false),
            migration: Cell::new(None),
            full_disk: Cell::new(None),
            tick_exempt: Cell::new(None),
            elections: RefCell::default(),
            journal: Journal::open(&journal, HARNESS)?,
            history: RefCell::new(LiveHistory::follow(&journal)?),
            clients: RefCell::default(),
            client_machines: RefCell::default(),
            last_process: Cell::new(HARNESS),
            ended: RefCell::default(),
            began: now(),
            coordinators,
            redis,
            coordinator_machines,
            redis_machines,
            config,
            sandbox,
        })
    }

    /// Undoes every fault, and starts again what is not running.
    pub(crate) async fn heal(&self) -> Result<()> {
        self.hold_handovers(false)?;
        self.set_trouble(None)?;
        let clients = Vec::from_iter(self.client_machines.borrow().values().cloned());
        let machines = self.coordinator_machines.iter().chain(&self.redis_machines).chain(&clients);
        try_join_all(machines.map(|machine| machine.heal())).await?;
        self.repair_redis().await?;
        self.restart_stopped().await?;
        self.restore_membership().await?;
        self.journal.record(Kind::Healed);
        Ok(())
    }

    pub(crate) fn has_namespaces(&self) -> bool {
        self.config.network.is_some()
    }

    pub(crate) fn min_replicas(&self) -> Option<u32> {
        self.config.min_replicas
    }

    pub(crate) fn format(&self) -> StreamFormat {
        self.config.format
    }

    pub(crate) fn load(&self) -> Load {
        self.config.load
    }

    pub(crate) fn has_input(&self) -> bool {
        self.config.input.is_some()
    }

    pub(crate) fn power(&self) -> Result<&Power> {
        self.config.power.as_ref().context("this run does not record syncs")
    }

    /// A path for a file that ends with the run.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.sandbox.path().join(name)
    }

    /// While this is set, no consumer's `on_revoked` returns.
    pub(crate) fn hold_handovers(&self, hold: bool) -> Result<()> {
        let hold_file = self.sandbox.path().join(HOLD_FILE);
        match (hold, hold_file.exists()) {
            (true, false) => std::fs::write(hold_file, ""),
            (false, true) => std::fs::remove_file(hold_file),
            _ => Ok(()),
        }
        .context("cannot move the gate for handovers")
    }

    /// Gives consumers this trouble and no other, or lets them have their own again.
    pub(crate) fn set_trouble(&self, trouble: Option<Trouble>) -> Result<()> {
        let (file, draft) = (self.scratch(TROUBLE_FILE), self.scratch("next-trouble"));
        match trouble {
            // A consumer must never read half of it.
            Some(trouble) => std::fs::write(&draft, serde_json::to_vec(&trouble)?)
                .and_then(|()| std::fs::rename(draft, file)),
            None if file.exists() => std::fs::remove_file(file),
            None => Ok(()),
        }
        .context("cannot set the consumers' trouble")
    }

    /// Ends every process. Returns the history, and each server's and client's log by name.
    pub(crate) fn end(self) -> Result<(LiveHistory, Vec<(String, String)>)> {
        self.clients.borrow().iter().for_each(|client| client.process.kill());
        let servers = self.coordinators.nodes().iter().map(|node| &**node);
        let servers = servers.chain(self.redis.processes());
        let machines = self.coordinator_machines.iter().chain(&self.redis_machines);
        let mut logs =
            Vec::from_iter(machines.zip(servers).map(|(machine, it)| (machine.name.clone(), it.log())));
        for name in self.client_machines.borrow().keys() {
            let log = std::fs::read(self.sandbox.path().join(format!("{name}.log"))).unwrap_or_default();
            logs.push((name.clone(), String::from_utf8_lossy(&log).into_owned()));
        }
        self.history()?;
        Ok((self.history.into_inner(), logs))
    }
}
