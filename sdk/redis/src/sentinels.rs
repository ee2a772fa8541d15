//! Asks the Sentinels where the primary is, and whether they are replacing it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use redis::Cmd;
use rsc_protocol::replication::SentinelReport;

use crate::config::{Address, Sentinel};
use crate::error::{Error, ErrorKind};
use crate::lazy_connection::LazyConnection;
use crate::limits;
use crate::probe::Probe;
use crate::sync::lock;

type Fields = HashMap<String, String>;

pub(crate) struct Sentinels {
    settings: Sentinel,
    seeds: Vec<Address>,
    /// The Sentinels in the URL and those that they name. The one that was last found best informed comes first.
    known: Mutex<Vec<Arc<Probe>>>,
}

impl Sentinels {
    pub(crate) fn new(seeds: &[Address], settings: Sentinel) -> Self {
        let known = seeds.iter().map(|seed| Arc::new(Probe::new(seed, &settings.dialer))).collect();
        Self { settings, seeds: seeds.to_vec(), known: Mutex::new(known) }
    }

    pub(crate) fn all(&self) -> Vec<Arc<Probe>> {
        lock(&self.known).clone()
    }

    /// The primary that one Sentinel names, and the replicas that it could promote.
    pub(crate) async fn locate(&self, connection: &LazyConnection) -> Result<(Address, Vec<Address>), Error> {
        // The replicas come first. Read after a failover, they would lack the one that replaced this primary.
        let (mut replicas, peers) =
            try_join(self.alive(connection, "REPLICAS"), self.alive(connection, "SENTINELS")).await?;
        let primary = self.primary(connection).await?;
        replicas.retain(|replica| *replica != primary);
        self.learn(&connection.address, peers);
        Ok((primary, replicas))
    }

    /// What each Sentinel that answers says now of `primary`.
    pub(crate) async fn reports(&self, primary: &Address, timeout: Duration) -> Vec<SentinelReport> {
        let all = self.all();
        let asked = all.iter().map(|it| it.query(timeout, self.report(&it.connection, primary)));
        let answers = join_all(asked).await.into_iter().zip(&all);
        let answers = Vec::from_iter(answers.filter_map(|(report, sentinel)| Some((report?, sentinel))));

        // The others hear of a failover up to 2 s later, so the next discovery starts with this one.
        if let Some((_, informed)) = answers.iter().rev().max_by_key(|(it, _)| (it.epoch, it.is_promoting)) {
            lock(&self.known).sort_by_key(|sentinel| !Arc::ptr_eq(sentinel, informed));
        }
        answers.into_iter().map(|(report, _)| report).collect()
    }

    async fn report(&self, connection: &LazyConnection, primary: &Address) -> Result<SentinelReport, Error> {
        let fields: Fields = connection.query_if_allowed(&self.command("MASTER")).await?;
        // From `reconf_slaves` on, the Sentinel has raised the epoch and names the promoted replica.
        let state = fields.get("failover-state").map(String::as_str);
        let is_promoting = !matches!(state, None | Some("none" | "reconf_slaves" | "update_config"));
        let names_this_primary = self.primary(connection).await? == *primary;
        Ok(SentinelReport {
            epoch: fields.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            // If the ACL hides the epoch, a Sentinel that names another primary cannot be dismissed as stale.
            is_promoting: is_promoting || fields.is_empty() && !names_this_primary,
            names_this_primary,
        })
    }

    async fn primary(&self, connection: &LazyConnection) -> Result<Address, Error> {
        match connection.query::<Option<(String, u16)>>(&self.command("GET-MASTER-ADDR-BY-NAME")).await? {
            Some((host, port)) => Ok(connection.address.peer(&host, port)),
            None => {
                let problem =
                    format_args!("the Sentinel knows no primary called {:?}", self.settings.service);
                Err(Error::new(ErrorKind::Invalid, problem).at(&connection.address))
            }
        }
    }

    /// The replicas or the other Sentinels, without those that this one holds to be down.
    async fn alive(&self, connection: &LazyConnection, subcommand: &str) -> Result<Vec<Address>, Error> {
        let servers: Vec<Fields> = connection.query_if_allowed(&self.command(subcommand)).await?;
        let address = |server: &Fields| {
            let is_down = server.get("flags")?.split(',').any(|flag| flag == "s_down");
            (!is_down)
                .then_some(connection.address.peer(server.get("ip")?, server.get("port")?.parse().ok()?))
        };
        Ok(servers.iter().filter_map(address).take(limits::SENTINEL_PEERS).collect())
    }

    fn learn(&self, from: &Address, peers: Vec<Address>) {
        let mut known = lock(&self.known);
        known.retain(|it| {
            let address = &it.connection.address;
            address == from || self.seeds.contains(address) || peers.contains(address)
        });
        for peer in peers {
            if !known.iter().any(|it| it.connection.address == peer) {
                known.push(Arc::new(Probe::new(&peer, &self.settings.dialer)));
            }
        }
    }

    fn command(&self, subcommand: &str) -> Cmd {
        redis::cmd("SENTINEL").arg(subcommand).arg(&self.settings.service).take()
    }
}
