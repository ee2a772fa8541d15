//! `rscctl cluster`: changing the nodes and the token key, and taking a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rsc::Admin;
use rsc::api::{NodeChange, NodeRole};
use serde_json::json;

use crate::private_file;
use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a node that was started with --join, and wait until it votes
    AddNode(NodeAddress),
    /// Give a node's id to another address, and wait until it votes there
    ReplaceNode(NodeAddress),
    /// Remove a node, which then exits; refused if the quorum would be lost
    RemoveNode {
        /// The node's id
        id: u64,
    },
    /// Make another node the leader
    TransferLeader {
        /// The node's id
        id: u64,
    },
    /// Save all metadata, with password hashes and the token key, to a file that only you can read
    Backup {
        /// The file to write; an existing one is replaced only once the new one is whole
        file: PathBuf,
    },
    /// Make a new key to sign tokens, which ends every token; passwords stay
    RotateTokenKey {
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct NodeAddress {
    /// The id that the node was started with
    id: u64,
    /// Where the other nodes reach it, such as http://10.0.0.4:8080
    #[arg(value_name = "NODE_URL")]
    address: String,
}

pub(crate) async fn run(command: Command, admin: &Admin, format: Format) -> Result<()> {
    let (change, verb) = match command {
        Command::AddNode(NodeAddress { id, address }) => {
            (until_voter(async || admin.add_node(id, &address).await).await?, "was added, and votes")
        }
        Command::ReplaceNode(NodeAddress { id, address }) => {
            (until_voter(async || admin.replace_node(id, &address).await).await?, "was replaced, and votes")
        }
        Command::RemoveNode { id } => {
            let ids = Vec::from_iter(admin.nodes().await?.nodes.iter().map(|node| node.node_id));
            ensure!(
                ids.contains(&id),
                "the cluster has no node {id}; its nodes are {}",
                terminal::list(&ids)
            );
            (admin.remove_node(id).await?, "was removed")
        }
        Command::TransferLeader { id } => (admin.transfer_leader(id).await?, "leads"),
        Command::RotateTokenKey { yes } => return rotate_token_key(admin, yes, format).await,
        Command::Backup { file } => return back_up(admin, &file, format).await,
    };
    format.show(&change, || format!("Node {} {verb}.", change.node_id))
}

/// Each call waits some seconds at the leader, and fails if the node has stopped answering.
async fn until_voter(ask: impl AsyncFn() -> rsc::Result<NodeChange>) -> Result<NodeChange> {
    loop {
        let change = ask().await?;
        if change.role != Some(NodeRole::Learner) {
            return Ok(change);
        }
        terminal::note(format!("Node {} is catching up. It goes on if you stop waiting.", change.node_id));
    }
}

async fn rotate_token_key(admin: &Admin, yes: bool, format: Format) -> Result<()> {
    terminal::confirm_unless(yes, "end every token, which stops the clients that have no password")?;
    let rotated = admin.rotate_token_key(crate::connection::change()).await?;
    format.show(&rotated, || {
        "Made a new token key. Every token has ended; sign in again with `rscctl login`.".into()
    })
}

async fn back_up(admin: &Admin, file: &Path, format: Format) -> Result<()> {
    let backup = admin.backup().await?;
    let text = serde_json::to_string_pretty(&backup)? + "\n";
    save(file, &text).with_context(|| format!("cannot write {}", file.display()))?;
    let result = json!({"clusterId": backup.cluster_id, "takenAt": backup.taken_at, "bytes": text.len()});
    format.show(&result, || {
        format!(
            "Saved cluster {} to {}.\nThe file holds password hashes and the key that signs tokens: keep it secret.",
            backup.cluster_id,
            file.display()
        )
    })
}

fn save(file: &Path, text: &str) -> Result<()> {
    // Renaming onto a device or a link would replace it.
    ensure!(file.symlink_metadata().ok().is_none_or(|found| found.is_file()), "it is not a regular file");
    private_file::write(file, text.as_bytes())
}
