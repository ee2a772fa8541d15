//! `rscctl cluster`: the coordinator nodes, each as it describes itself.

use anyhow::Result;
use futures_util::future::join_all;
use rsc::api::{Cluster, Node, NodeRole};
use serde_json::json;

use crate::connection::{Connection, Session};
use crate::limits::NODE_PROBE;
use crate::terminal::{self, Format, or_dash, word};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show every node and the leader; fails if there is no quorum
    Status,
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let Command::Status = command;
    let session = connection.session()?;
    let admin = session.builder().connect().await?.admin();
    let cluster = admin.cluster().await?;
    let views = join_all(cluster.nodes.iter().map(|node| view_of(&session, node))).await;
    let nodes = || cluster.nodes.iter().zip(&views);

    let mut result = serde_json::to_value(&cluster)?;
    result["nodes"] = nodes()
        .map(|(node, view)| {
            json!({
                "nodeId": node.node_id,
                "url": node.url,
                "role": node.role,
                "reachable": view.is_some(),
                "term": view.as_ref().map(|view| view.term),
                "commitIndex": view.as_ref().map(|view| view.commit_index),
            })
        })
        .collect();
    format.show(&result, || {
        let summary = terminal::properties([
            ("Cluster", or_dash(cluster.cluster_id.as_ref())),
            ("Leader", cluster.leader_id.map_or("none".into(), |id| format!("node {id}"))),
            ("Redis", or_dash(cluster.redis_cluster.map(|is| if is { "Cluster" } else { "standalone" }))),
        ]);
        let rows = nodes().map(|(node, view)| {
            [
                node.node_id.to_string(),
                node.url.clone(),
                word(node.role),
                if view.is_some() { "up" } else { "unreachable" }.into(),
                or_dash(view.as_ref().map(|view| view.term)),
                or_dash(view.as_ref().map(|view| view.commit_index)),
            ]
        });
        format!("{summary}\n\n{}", terminal::table(["NODE", "URL", "ROLE", "STATUS", "TERM", "COMMIT"], rows))
    })?;

    let voters = || nodes().filter(|(node, _)| node.role != NodeRole::Learner);
    let leader_is_up = nodes().any(|(node, view)| Some(node.node_id) == cluster.leader_id && view.is_some());
    let backers =
        voters().filter(|(_, view)| view.as_ref().is_some_and(|view| view.leader_id == cluster.leader_id));
    if !leader_is_up || backers.count() <= voters().count() / 2 {
        // An election or a gateway looks the same from here. Only a read through the leader can tell.
        admin.streams().await?;
    }
    Ok(())
}

async fn view_of(session: &Session, node: &Node) -> Option<Cluster> {
    let client = session.builder_for(&node.url).seeds_only().timeout(NODE_PROBE).connect().await.ok()?;
    client.admin().cluster().await.ok()
}
