//! A throwaway cluster whose nodes are processes, so that they can be killed. None outlives rscctl.

use anyhow::Result;
use rsc_testkit::{Coordinators, Redis};

use crate::terminal;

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
