//! `rscctl dev`, and the throwaway cluster that the demo uses too. Nothing of it outlives this process.

use anyhow::Result;
use rsc_testkit::{Coordinators, Redis};
use serde_json::json;

use crate::signals::Signals;
use crate::terminal::{self, Format};

/// The hidden subcommand that makes this program a coordinator.
pub(crate) const COORDINATOR_COMMAND: &str = "coordinator";
const NODES: u64 = 3;

/// Three coordinator processes and a Redis, on loopback.
pub(crate) struct LocalCluster {
    pub(crate) coordinators: Coordinators,
    pub(crate) redis: Redis,
}

impl LocalCluster {
    pub(crate) async fn start() -> Result<Self> {
        let redis = Redis::start().await?;
        let program = [std::env::current_exe()?.into_os_string(), COORDINATOR_COMMAND.into()];
        let coordinators = Coordinators::builder(NODES, &redis.url()).program(program).start().await?;
        Ok(Self { coordinators, redis })
    }

    /// What a client needs in its environment.
    pub(crate) fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("RSC_URL", self.coordinators.url()),
            ("RSC_TOKEN", self.coordinators.token().to_owned()),
            ("RSC_REDIS", self.redis.url()),
        ]
    }

    /// One line for each process.
    pub(crate) fn processes(&self, indent: usize) -> String {
        let nodes = self.coordinators.nodes().iter();
        let rows = nodes
            .map(|node| (format!("coordinator {}", node.id()), node.url(), node.pid()))
            .chain([("Redis".into(), self.redis.url(), self.redis.pid())]);
        terminal::columns(
            rows.map(|(name, url, pid)| [format!("{:indent$}{name}", ""), url, format!("pid {pid}")]),
        )
    }
}

pub(crate) async fn run(format: Format) -> Result<()> {
    let mut signals = Signals::catch()?;
    let cluster = tokio::select! {
        cluster = LocalCluster::start() => cluster?,
        () = signals.next() => return Ok(()),
    };
    terminal::note(format!(
        "Started:\n{}\n\nThe console is at {}/console\nSign in as admin, with the password {}\n\n\
         Paste this into another shell:\n",
        cluster.processes(2),
        cluster.coordinators.nodes()[0].url(),
        cluster.coordinators.admin_password(),
    ));
    let variables = cluster.variables();
    let result: serde_json::Map<_, _> =
        variables.iter().map(|(name, value)| (name.to_string(), json!(value))).collect();
    // No value holds a character that a shell would act on.
    format.show(&result, || variables.map(|(name, value)| format!("export {name}={value}")).join("\n"))?;
    terminal::note(
        "\nThen try:\n\n  \
         rscctl stream create orders --shards 4\n  \
         rscctl group create orders billing\n  \
         echo '{\"customer\":42}' | rscctl produce orders --key-field customer\n  \
         rscctl consume orders --group billing --max 1\n\n\
         Ctrl-C stops the cluster and deletes its data.",
    );
    signals.next().await;
    Ok(())
}
