//! The system under test: Redis, the coordinators and the clients, each on a machine of its own.
//!
//! Faults only break things. [`World::heal`] undoes all of them, also those that failed halfway, and dropping
//! the world ends every process.

mod machine;
mod network;
mod observe;
mod processes;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rsc::Admin;
use rsc_testkit::{Coordinators, Redis, RedisCluster, Sandbox, retry};

pub(crate) use self::machine::{Machine, find_libfaketime};
pub(crate) use self::network::Network;
pub(crate) use self::observe::Log;
pub(crate) use self::processes::{Client, Target};
use crate::bounds::{ASK, REDIS_NODE_TIMEOUT_MS, REDIS_PRIMARIES, SNAPSHOT_EVERY};
use crate::history::{HARNESS, Journal, ProcessId, Time, What, now};

/// What a world is built from.
pub(crate) struct Blueprint {
    pub(crate) seed: u64,
    pub(crate) nodes: u64,
    /// Records a second from each producer.
    pub(crate) rate: u32,
    /// A coordinator to run in place of the built-in one.
    pub(crate) coordinator: Option<PathBuf>,
    pub(crate) network: Option<Network>,
    pub(crate) libfaketime: Option<PathBuf>,
}

pub(crate) struct World {
    clients: RefCell<Vec<Rc<Client>>>,
    pub(crate) coordinators: Coordinators,
    pub(crate) redis: RedisCluster,
    /// Reaches any coordinator.
    pub(crate) admin: Admin,
    /// Each reaches one coordinator alone, in the order of their ids.
    pub(crate) node_admins: Vec<Admin>,
    pub(crate) coordinator_machines: Vec<Rc<Machine>>,
    pub(crate) redis_machines: Vec<Rc<Machine>>,
    client_machines: RefCell<BTreeMap<String, Rc<Machine>>>,
    pub(crate) journal: Journal,
    log: RefCell<Log>,
    last_process: Cell<ProcessId>,
    /// The system's ids of the processes that the harness has ended and not yet replaced.
    ended: RefCell<HashSet<u32>>,
    began: Time,
    blueprint: Blueprint,
    sandbox: Sandbox,
}

const JOURNAL: &str = "journal";
const PROGRAM: &str = "rsc-jepsen";
const GATE: &str = "handovers-wait";

impl World {
    pub(crate) async fn start(blueprint: Blueprint) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        // Through /proc, so that processes which start later are this build even if the file is replaced.
        let program = sandbox.path().join(PROGRAM);
        std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), &program)?;
        let network = blueprint.network.as_ref();
        if let Some(network) = network {
            network.build().await?;
        }

        let machines = async |kind: &str, count: u64, libfaketime| {
            let names = (1..=count).map(|number| format!("{kind}-{number}"));
            let machines = try_join_all(names.map(|name| Machine::new(name, &sandbox, network, libfaketime)));
            anyhow::Ok(Vec::from_iter(machines.await?.into_iter().map(Rc::new)))
        };
        let hosts = |machines: &[Rc<Machine>]| Vec::from_iter(machines.iter().map(|it| it.host.clone()));
        // Redis keeps the true clock: its allocator deadlocks with libfaketime.
        let redis_machines = machines("redis", 2 * REDIS_PRIMARIES as u64, None).await?;
        let redis = Redis::builder()
            .hosts(hosts(&redis_machines))
            .args(["--cluster-node-timeout", &REDIS_NODE_TIMEOUT_MS.to_string()])
            .start_cluster(REDIS_PRIMARIES, 1)
            .await?;

        let coordinator_machines =
            machines("coordinator", blueprint.nodes, blueprint.libfaketime.as_deref()).await?;
        let built_in = || vec![program.into(), OsString::from("coordinator")];
        let coordinators = Coordinators::builder(blueprint.nodes, &redis.url())
            .program(blueprint.coordinator.clone().map_or_else(built_in, |path| vec![path.into()]))
            .hosts(hosts(&coordinator_machines))
            // The private network is not loopback, and has no TLS.
            .env("RSC_ALLOW_PLAINTEXT", network.is_some())
            .env("RSC_CHANGE_RATE", 0)
            .env("RSC_SNAPSHOT_EVERY", SNAPSHOT_EVERY)
            .start()
            .await?;

        let connect = async |urls: String| {
            let builder = rsc::Client::builder(urls).token(coordinators.token()).timeout(ASK).seeds_only();
            anyhow::Ok(retry("a coordinator", || builder.clone().connect()).await?.admin())
        };
        let journal = sandbox.path().join(JOURNAL);
        Ok(Self {
            admin: connect(coordinators.url()).await?,
            node_admins: try_join_all(coordinators.urls().into_iter().map(connect)).await?,
            journal: Journal::open(&journal, HARNESS)?,
            log: RefCell::new(Log::follow(&journal)?),
            clients: RefCell::default(),
            client_machines: RefCell::default(),
            last_process: Cell::new(HARNESS),
            ended: RefCell::default(),
            began: now(),
            coordinators,
            redis,
            coordinator_machines,
            redis_machines,
            blueprint,
            sandbox,
        })
    }

    /// Undoes every fault, and starts again what is not running.
    pub(crate) async fn heal(&self) -> Result<()> {
        self.hold_handovers(false)?;
        let clients = Vec::from_iter(self.client_machines.borrow().values().cloned());
        let machines = self.coordinator_machines.iter().chain(&self.redis_machines).chain(&clients);
        try_join_all(machines.map(|machine| machine.heal())).await?;
        self.revive().await?;
        self.journal.record(What::Healed);
        Ok(())
    }

    /// While this is set, no consumer's `on_revoked` returns.
    pub(crate) fn hold_handovers(&self, hold: bool) -> Result<()> {
        let gate = self.sandbox.path().join(GATE);
        match (hold, gate.exists()) {
            (true, false) => std::fs::write(gate, ""),
            (false, true) => std::fs::remove_file(gate),
            _ => Ok(()),
        }
        .context("cannot move the gate for handovers")
    }

    /// Ends every process. Returns the history, and each server's and client's log by name.
    pub(crate) fn end(self) -> Result<(Log, Vec<(String, String)>)> {
        self.clients.borrow().iter().for_each(|client| client.process.kill());
        let servers = self.coordinators.nodes().iter().map(|node| &**node);
        let servers = servers.chain(self.redis.nodes().iter().map(|node| &**node));
        let machines = self.coordinator_machines.iter().chain(&self.redis_machines);
        let mut logs =
            Vec::from_iter(machines.zip(servers).map(|(machine, it)| (machine.name.clone(), it.log())));
        for name in self.client_machines.borrow().keys() {
            let log = std::fs::read(self.sandbox.path().join(format!("{name}.log"))).unwrap_or_default();
            logs.push((name.clone(), String::from_utf8_lossy(&log).into_owned()));
        }
        self.log()?;
        Ok((self.log.into_inner(), logs))
    }
}
