//! Membership of the coordinator cluster. After a heal it has its original nodes again, all as voters.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rsc::Admin;
use rsc::api::NodeRole;
use rsc_testkit::{Coordinator, retry};

use super::World;
use super::admins::Admins;
use super::target::Target;

impl World {
    /// Waits until the cluster can spare a node, and has the next heal restore the membership.
    pub(crate) async fn begin_membership_change(&self) -> Result<()> {
        self.membership_changed.set(true);
        retry("a healthy cluster", || self.ensure_healthy()).await
    }

    /// Starts a further node, which the caller adds to the cluster.
    pub(crate) async fn start_extra_node(&self, id: u64) -> Result<Rc<Coordinator>> {
        let extra_node = Rc::new(self.coordinators.join(id).await?);
        self.extra_nodes.borrow_mut().push(extra_node.clone());
        Ok(extra_node)
    }

    /// Kills a coordinator if it runs, and deletes its data.
    pub(crate) fn wipe(&self, target: &Target<'_>) -> Result<()> {
        self.record_crashes()?;
        self.expect_exit(target);
        target.coordinator()?.wipe()
    }

    async fn ensure_healthy(&self) -> Result<()> {
        for member in self.admin().nodes().await?.nodes {
            let well = member.role != NodeRole::Learner && member.problem.is_none() && member.lag.is_some();
            ensure!(well, "node {} is not well: {member:?}", member.node_id);
        }
        for node in self.coordinators.nodes() {
            node.ensure_ready().await?;
        }
        Ok(())
    }

    pub(super) async fn restore_membership(&self) -> Result<()> {
        if !self.membership_changed.take() {
            return Ok(());
        }
        let (extra_nodes, first) = (self.extra_nodes.take(), self.coordinators.nodes());
        let is_first = |id| first.iter().any(|node| node.id() == id);
        extra_nodes
            .iter()
            .filter(|extra_node| is_first(extra_node.id()))
            .for_each(|replacement| replacement.kill());
        retry("the first nodes to be members again", || async {
            self.record_crashes()?;
            let members = self.admin().nodes().await?.nodes;
            for node in first {
                match members.iter().find(|member| member.node_id == node.id()) {
                    None => _ = self.admin().add_node(node.id(), &node.url()).await?,
                    Some(member) if member.url != node.url() => {
                        _ = self.admin().replace_node(node.id(), &node.url()).await?
                    }
                    Some(_) => {}
                }
            }
            for member in members.iter().filter(|member| !is_first(member.node_id)) {
                self.admin().remove_node(member.node_id).await?;
            }
            self.ensure_healthy().await
        })
        .await
    }

    /// Reaches any coordinator.
    pub(crate) fn admin(&self) -> &Admin {
        &self.admins.latest().any
    }

    /// Each reaches one coordinator alone, in the order of their ids.
    pub(crate) fn node_admins(&self) -> &[Admin] {
        &self.admins.latest().each
    }

    /// Connects to the new cluster after a restore.
    pub(crate) async fn reconnect(&self) -> Result<()> {
        let admins = Admins::connect(&self.coordinators).await?;
        self.admins.latest().next.get_or_init(|| Box::new(admins));
        Ok(())
    }
}
