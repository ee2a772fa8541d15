//! One attempt at a fault: its random choices, its targets, and the ways to prove that it took hold.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::firewall::Rule;
use crate::history::Role;
use crate::limits::POLL;
use crate::world::{ShardLocation, Target, World};

pub(crate) struct Attempt<'w> {
    pub(crate) world: &'w World,
    pub(crate) number: u32,
    pub(crate) rng: Rng,
    /// The node that led just before.
    pub(crate) leader: u64,
    /// Whether no other fault is in force.
    pub(crate) alone: bool,
    /// How long a proof may take.
    pub(crate) proof_timeout: Duration,
}

/// Whom a fault aims at.
#[derive(Clone, Copy)]
pub(super) enum TargetKind {
    Leader,
    Follower,
    Coordinators,
    Producer,
    Producers,
    Consumer,
    Appender,
    Peer,
    /// The named producer, and a member of a stage.
    Pipeline,
}

pub(super) fn names(targets: &[Target<'_>]) -> String {
    Vec::from_iter(targets.iter().map(Target::name)).join(", ")
}

impl<'w> Attempt<'w> {
    /// The coordinators: the leader first, and the others in random order.
    pub(super) fn nodes(&mut self) -> Vec<Target<'w>> {
        let mut nodes = self.world.nodes();
        nodes.swap(0, self.leader as usize - 1);
        self.rng.shuffle(&mut nodes[1..]);
        nodes
    }

    pub(super) fn one_of<T>(&mut self, choices: Vec<T>) -> Result<T> {
        self.rng.choice(choices).context("there is nothing to aim at")
    }

    pub(super) fn targets(&mut self, kind: TargetKind) -> Result<Vec<Target<'w>>> {
        let is_producer = |role: &Role| matches!(role, Role::Producer { .. } | Role::Import { .. });
        let candidates = match kind {
            TargetKind::Coordinators => return Ok(self.nodes()),
            TargetKind::Producers => return Ok(self.world.clients(is_producer)),
            TargetKind::Pipeline => {
                let stages =
                    self.world.clients(|role| matches!(role, Role::Consumer { output: Some(_), .. }));
                let imports = self.world.clients(|role| matches!(role, Role::Import { .. }));
                return Ok(vec![self.one_of(imports)?, self.one_of(stages)?]);
            }
            TargetKind::Leader => self.nodes()[..1].to_vec(),
            TargetKind::Follower => self.nodes()[1..].to_vec(),
            TargetKind::Producer => self.world.clients(is_producer),
            TargetKind::Appender => self.world.clients(|role| matches!(role, Role::EventStore { .. })),
            TargetKind::Peer => self.world.clients(|role| matches!(role, Role::Peer { .. })),
            TargetKind::Consumer => self.world.clients(|role| matches!(role, Role::Consumer { .. })),
        };
        Ok(vec![self.one_of(candidates)?])
    }

    /// The leader as often as all the followers together.
    pub(super) fn leader_or_follower(&mut self) -> Result<Target<'w>> {
        let kind = if self.rng.bool() { TargetKind::Leader } else { TargetKind::Follower };
        Ok(self.targets(kind)?.remove(0))
    }

    /// A shard that producers write to.
    pub(super) async fn some_shard(&mut self) -> Result<ShardLocation> {
        let shards = self.prove(async || self.world.locate_shards().await).await?;
        self.one_of(shards.into_iter().filter(|shard| shard.current).collect())
    }

    /// Repeats `check` until it succeeds. After the proof's timeout it returns the last error.
    pub(super) async fn prove<T>(&self, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.proof_timeout;
        loop {
            match check().await {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                result => return result,
            }
        }
    }

    /// Applies the rules, and waits until they have dropped packets. Returns how many.
    pub(super) async fn drop_packets(&self, rules: Vec<Rule>) -> Result<u64> {
        self.filter(rules, "drop").await
    }

    /// The same, and each packet's connection is reset, so that TCP never delivers it later.
    pub(super) async fn reset_connections(&self, rules: Vec<Rule>) -> Result<u64> {
        self.filter(rules, "reject with tcp reset").await
    }

    async fn filter(&self, rules: Vec<Rule>, verdict: &str) -> Result<u64> {
        let table = &format!("attempt{}", self.number);
        try_join_all(rules.iter().map(|(machine, matching)| machine.filter(table, matching, verdict)))
            .await?;
        self.prove(async || {
            let dropped =
                try_join_all(rules.iter().map(|(machine, _)| machine.dropped(table))).await?.iter().sum();
            ensure!(dropped > 0, "no packet was dropped");
            Ok(dropped)
        })
        .await
    }

    /// Waits until `witness` follows another node than the old leader, unless other faults may prevent that.
    pub(super) async fn wait_for_new_leader(&self, witness: &Target<'_>) -> Result<String> {
        let (Target::Coordinator(node, _), true) = (witness, self.alone) else { return Ok(String::new()) };
        self.prove(async || {
            let leader = self.world.node_admins()[node.id() as usize - 1].cluster().await?.leader_id;
            let successor =
                leader.filter(|&leader| leader != self.leader).context("no other node took over")?;
            Ok(format!("; coordinator-{successor} took over"))
        })
        .await
    }
}
