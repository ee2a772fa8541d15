//! The coordinators' scenarios, and the steps that they share. Each runs on three nodes.

pub(super) mod assignor;
pub(super) mod busy;
pub(super) mod changes;
mod etcd;
pub(super) mod failover;
pub(super) mod handover;
pub(super) mod joins;
pub(super) mod members;
pub(super) mod reshard;
pub(super) mod takeover;
mod traffic;

use std::time::Duration;

use anyhow::{Result, ensure};
use rsc::api::{Group, GroupState};
use rsc::{Admin, Version};
use rsc_testkit::retry;

use crate::bench::Bench;
use crate::environment::{Environment, Topology, with_shards};

const GROUP: &str = "bench";

pub(super) async fn three_nodes(bench: &Bench) -> Result<Environment> {
    bench.env(Topology { nodes: 3, ..Topology::default() }).await
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn is_stable(group: &Group, members: usize) -> bool {
    let held: u32 = group.current_assignment_summary.values().sum();
    (group.state, group.current_assignment_summary.len(), held)
        == (GroupState::Stable, members, group.shard_count)
}

/// Waits until a group has this many members, and they hold every shard of the published generation.
pub(super) async fn until_stable(
    env: &Environment,
    stream: &str,
    group: &str,
    members: usize,
) -> Result<Group> {
    retry("the group to be stable", || async {
        let group = env.client.admin().group(stream, group).await?;
        let found = group.current_assignment_summary.len();
        ensure!(is_stable(&group, members), "it is {:?} with {found} of {members} members", group.state);
        Ok(group)
    })
    .await
}

/// Pauses and resumes an empty group in turn: a change that takes one log entry and no work in Redis.
struct PauseToggle {
    admin: Admin,
    stream: String,
    paused: bool,
    version: Version,
}

impl PauseToggle {
    async fn new(env: &Environment) -> Result<Self> {
        let stream = env.create_stream(GROUP, with_shards(1)).await?;
        Ok(Self { admin: env.client.admin(), stream, paused: false, version: Version::default() })
    }

    async fn toggle(&mut self) -> Result<()> {
        self.paused = !self.paused;
        let group = match self.paused {
            true => self.admin.pause(&self.stream, GROUP).await?,
            false => self.admin.resume(&self.stream, GROUP).await?,
        };
        ensure!(
            group.paused == self.paused && group.metadata_version > self.version,
            "a change had no effect"
        );
        self.version = group.metadata_version;
        Ok(())
    }
}
