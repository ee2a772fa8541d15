//! Who is in the coordinator cluster. After a heal it is the first nodes again, each with its vote.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rsc::api::NodeRole;
use rsc_testkit::{Coordinator, retry};

use super::{Target, World};

impl World {
    /// Waits until the cluster can spare a node, and has the next heal put the roster back.
    pub(crate) async fn change_roster(&self) -> Result<()> {
        self.roster_changed.set(true);
        retry("a healthy cluster", || self.ensure_healthy()).await
    }

    /// Starts a further node, which the caller adds to the cluster.
    pub(crate) async fn start_guest(&self, id: u64) -> Result<Rc<Coordinator>> {
        let guest = Rc::new(self.coordinators.join(id).await?);
        self.guests.borrow_mut().push(guest.clone());
        Ok(guest)
    }

    /// Kills a coordinator if it runs, and deletes its data.
    pub(crate) fn wipe(&self, target: &Target<'_>) -> Result<()> {
        self.account_for_all()?;
        self.note_end(target);
        target.coordinator()?.wipe()
    }

    async fn ensure_healthy(&self) -> Result<()> {
        for seat in self.admin().nodes().await?.nodes {
            let well = seat.role != NodeRole::Learner && seat.problem.is_none() && seat.lag.is_some();
            ensure!(well, "node {} is not well: {seat:?}", seat.node_id);
        }
        for node in self.coordinators.nodes() {
            node.ensure_ready().await?;
        }
        Ok(())
    }

    pub(super) async fn mend_roster(&self) -> Result<()> {
        if !self.roster_changed.take() {
            return Ok(());
        }
        let (guests, first) = (self.guests.take(), self.coordinators.nodes());
        let is_first = |id| first.iter().any(|node| node.id() == id);
        guests.iter().filter(|guest| is_first(guest.id())).for_each(|stand_in| stand_in.kill());
        retry("the first nodes to have their seats", || async {
            self.account_for_all()?;
            let seats = self.admin().nodes().await?.nodes;
            for node in first {
                match seats.iter().find(|seat| seat.node_id == node.id()) {
                    None => _ = self.admin().add_node(node.id(), &node.url()).await?,
                    Some(seat) if seat.url != node.url() => {
                        _ = self.admin().replace_node(node.id(), &node.url()).await?
                    }
                    Some(_) => {}
                }
            }
            for seat in seats.iter().filter(|seat| !is_first(seat.node_id)) {
                self.admin().remove_node(seat.node_id).await?;
            }
            self.ensure_healthy().await
        })
        .await
    }
}
