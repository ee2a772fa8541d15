//! `rscctl cluster`: the coordinator nodes, each as it describes itself.

mod admin;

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
    #[command(flatten)]
    Change(admin::Command),
}

pub(crate) async fn run(command: Command, connection: &Connection, format: Format) -> Result<()> {
    let session = connection.session()?;
    let admin = session.builder().connect().await?.admin();
    if let Command::Change(command) = command {
        return admin::run(command, &admin, format).await;
    }
    let cluster = admin.cluster().await?;
    let views = join_all(cluster.nodes.iter().map(|node| view_of(&session, node)));
    // Without a quorum there is no leader to ask, and the nodes' own views matter most.
    let (views, leader_view) = tokio::join!(views, tokio::time::timeout(NODE_PROBE, admin.nodes()));
    let leader_view = leader_view.ok().and_then(Result::ok);
    let health = |node: &Node| leader_view.as_ref()?.nodes.iter().find(|found| found.node_id == node.node_id);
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
                "lag": health(node).and_then(|found| found.lag),
                "release": health(node).and_then(|found| found.release.as_ref()),
                "problem": health(node).and_then(|found| found.problem.as_ref()),
            })
        })
        .collect();
    result["commonFormat"] = json!(leader_view.as_ref().and_then(|leader_view| leader_view.common_format));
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
                or_dash(health(node).and_then(|found| found.lag)),
                or_dash(health(node).and_then(|found| found.release.as_ref())),
            ]
        });
        let table =
            terminal::table(["NODE", "URL", "ROLE", "STATUS", "TERM", "COMMIT", "LAG", "RELEASE"], rows);
        let problems = cluster.nodes.iter().filter_map(|node| {
            Some(format!(
                "\nThe leader cannot reach node {}: {}",
                node.node_id,
                health(node)?.problem.as_ref()?
            ))
        });
        format!("{summary}\n\n{table}{}", String::from_iter(problems))
    })?;

    let voters = || nodes().filter(|(node, _)| node.role != NodeRole::Learner);
    let leader_is_up = nodes().any(|(node, view)| Some(node.node_id) == cluster.leader_id && view.is_some());
    let agreeing =
        voters().filter(|(_, view)| view.as_ref().is_some_and(|view| view.leader_id == cluster.leader_id));
    if !leader_is_up || agreeing.count() <= voters().count() / 2 {
        // An election, or nodes hidden behind a gateway, look like a lost quorum from here. A read through the leader
        // tells them apart.
        admin.streams().await?;
    }
    Ok(())
}

async fn view_of(session: &Session, node: &Node) -> Option<Cluster> {
    let client = session.builder_for(&node.url).seeds_only().timeout(NODE_PROBE).connect().await.ok()?;
    client.admin().cluster().await.ok()
}
