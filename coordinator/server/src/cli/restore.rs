//! `rsc-coordinator restore`: makes the first node of a new cluster from a backup and from Redis.
//!
//! It takes the guards from the old cluster before it trusts what they say, and writes the data directory
//! last. So it can be run again after any failure.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rsc_consensus::{Machine, Seed};
use rsc_core::{Deployment, State};
use rsc_protocol::shard::FoundGuard;
use rsc_shard::Shards;
use uuid::Uuid;

use crate::config::{Config, Serve};
use crate::metadata::backup;
use crate::server::{raft_config, redis_client};

/// The arguments of `rsc-coordinator restore`.
#[derive(Clone, clap::Args)]
pub struct Restore {
    /// The file that `rscctl cluster backup` wrote
    #[arg(value_name = "BACKUP")]
    backup: PathBuf,
    /// Check the backup and show what would differ from it, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "The settings that this node will serve with")]
    node: Serve,
}

/// A restored cluster keeps the first half of the id. So a cluster and all that were restored from it share a
/// lineage, by which a later restore tells their guards from those of an unrelated cluster in the same Redis.
fn successor(of: Uuid) -> Uuid {
    Uuid::from_u64_pair(of.as_u64_pair().0, Uuid::new_v4().as_u64_pair().1)
}

/// The guards of `cluster`'s lineage, and all others.
async fn scan_guards(shards: &Shards, cluster: Uuid) -> Result<(Vec<FoundGuard>, Vec<FoundGuard>)> {
    let lineage = |id: Uuid| id.as_u64_pair().0;
    let guards = shards.scan_guards().await.context("cannot read the guards in Redis")?;
    Ok(guards
        .into_iter()
        .partition(|guard| guard.cluster.parse().is_ok_and(|id| lineage(id) == lineage(cluster))))
}

/// Takes every guard of the lineage, and returns them once nobody else has moved them.
async fn take_over(
    shards: &Shards,
    state: &State,
    cluster: Uuid,
) -> Result<(Vec<FoundGuard>, Vec<FoundGuard>)> {
    let id = cluster.to_string();
    let refused = "cannot take the guards in Redis over";
    shards.transfer_guards(&scan_guards(shards, cluster).await?.0, &id, false).await.context(refused)?;
    let mut found = scan_guards(shards, cluster).await?;
    let unsettled = state.mid_reshard_guards(&found.0);
    if !unsettled.is_empty() {
        shards.transfer_guards(&unsettled, &id, true).await.context(refused)?;
        found = scan_guards(shards, cluster).await?;
    }
    if let Some(guard) = found.0.iter().find(|guard| guard.cluster != id) {
        bail!(
            "cluster {} is still writing to Redis; stop all of its nodes, and restore again",
            guard.cluster
        );
    }
    Ok(found)
}

impl Restore {
    pub(crate) fn run(self) -> Result<()> {
        let config = self.node.resolve()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let report = runtime.block_on(restore(&self.backup, &config, self.dry_run))?;
        Ok(writeln!(std::io::stdout(), "{}", report.join("\n"))?)
    }
}

async fn restore(path: &std::path::Path, config: &Config, dry_run: bool) -> Result<Vec<String>> {
    let opened = std::fs::read(path).map_err(anyhow::Error::from).and_then(|file| backup::open(&file));
    let (backup, replica) = opened.with_context(|| format!("cannot restore from {}", path.display()))?;
    let old = backup.cluster_id.parse().context("the backup's cluster id is invalid")?;
    let cluster = successor(old);
    let shards = Shards::new(redis_client(config)?);
    let topology = shards.redis().topology().await.context("a restore needs Redis")?;
    let redis = Deployment { replicated: topology.is_replicated(), slots: topology.slots };

    // A cluster of one corrects its own address when it starts.
    let raft = raft_config(config, ([127, 0, 0, 1], 8080).into());
    let seed = (!dry_run).then(|| Seed::open(raft)).transpose()?;
    let state = std::mem::take(&mut replica.metadata().state);
    let (own, foreign) = match seed {
        Some(_) => take_over(&shards, &state, cluster).await?,
        None => scan_guards(&shards, cluster).await?,
    };
    let (mut state, mut notes) = state.restore(&own, &foreign, &redis)?;
    for name in state.streams().streams.into_iter().map(|stream| stream.stream_prefix) {
        let found = shards.find_buckets(&name).await.context("cannot look for categories in Redis")?;
        if found.is_some_and(|(feed, buckets)| state.restore_category(&name, feed, buckets)) {
            notes.push((
                name,
                "it is the feed of a category that is newer than the backup, and stays so".into(),
            ));
        }
    }
    let broken = state.invariant_violations();
    ensure!(broken.is_empty(), "the backup and Redis do not fit together: {}", broken.join("; "));

    let mut report = vec![format!("Backup of cluster {old}, taken at {:.0}.", backup.taken_at)];
    report.extend(notes.iter().map(|(stream, note)| format!("Stream `{stream}`: {note}.")));
    report.push("These users and their passwords are as in the backup. Remove any who must stay out:".into());
    for user in replica.auth().users() {
        let roles = Vec::from_iter(user.bindings.iter().map(ToString::to_string));
        report.push(format!("  {} ({})", user.name, roles.join(", ")));
    }
    report.push("A restore makes a new key for tokens, so every user has to sign in again.".into());
    let streams = state.streams().streams.len();
    let Some(seed) = seed else {
        report.push(format!("Streams that would be restored: {streams}. Nothing was changed."));
        return Ok(report);
    };
    replica.start_over(state);
    seed.write(cluster, replica.snapshot().map_err(anyhow::Error::from_boxed)?).await?;
    report.push(format!(
        "Streams restored: {streams}. The new cluster is {cluster}.\nStart this node with `serve` and the same \
         settings, then its peers with empty data directories. Then restart every client."
    ));
    Ok(report)
}
