//! What the leader finds when it asks every node: who answers, how far behind it is, and what it can apply.

use futures_util::future::join_all;

use crate::config::Program;
use crate::engine::Engine;
use crate::error::CallError;
use crate::membership::MembershipView;
use crate::status::Member;

/// One node, as the leader finds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeReport {
    /// The node.
    pub member: Member,
    /// Entries of the leader's log that it is not known to hold. None if it never answered this leader.
    pub lag: Option<u64>,
    /// What it runs, or why it does not answer.
    pub program: Result<Program, String>,
}

/// The highest format that every node can apply. None unless all of them answered.
pub fn common_format(nodes: &[NodeReport]) -> Option<u32> {
    let (mut lowest, mut highest) = (0, u32::MAX);
    for node in nodes {
        let formats = &node.program.as_ref().ok()?.formats;
        (lowest, highest) = (lowest.max(*formats.start()), highest.min(*formats.end()));
    }
    (!nodes.is_empty() && lowest <= highest).then_some(highest)
}

impl Engine {
    pub(crate) async fn node_reports(&self) -> Result<Vec<NodeReport>, CallError> {
        let view = MembershipView::of(self)?;
        let members = self.status.borrow().nodes.clone();
        let reports = members.into_iter().map(async |member| {
            let directories = view.directories.get(&member.node_id)?;
            let id = directories.newest()?;
            let hello =
                if id == self.raft_id { Ok(self.hello()) } else { self.client.hello(&view.nodes[&id]).await };
            let program = hello.map_err(|why| why.to_string()).and_then(|hello| match hello.cluster_id {
                Some(other) if Some(other) != self.cluster_id() => {
                    Err(format!("a node of another cluster, {other}, listens there"))
                }
                _ if hello.raft_id != id => Err("it has another data directory".into()),
                _ => Ok(hello.program),
            });
            Some(NodeReport { member, lag: view.lag(id), program })
        });
        Ok(join_all(reports).await.into_iter().flatten().collect())
    }
}
