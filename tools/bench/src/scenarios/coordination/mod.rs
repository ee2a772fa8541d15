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
use rsc::api::{Create, Group, GroupState};
use rsc::{Admin, Version};
use rsc_testkit::retry;

use crate::bench::Bench;
use crate::site::{Needs, Site};

const GROUP: &str = "bench";

async fn three_nodes(bench: &Bench) -> Result<Site> {
    bench.site(Needs { nodes: 3, ..Needs::default() }).await
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn with_shards(shards: u32) -> Create {
    Create { initial_shard_count: Some(shards), ..Create::default() }
}

/// Creates a stream with [`GROUP`], and returns its name.
async fn new_stream(site: &Site, options: Create) -> Result<String> {
    let stream = site.stream();
    site.client.admin().create_group(&stream, GROUP, options).await?;
    Ok(stream)
}

fn is_stable(group: &Group, members: usize) -> bool {
    let held: u32 = group.current_assignment_summary.values().sum();
    (group.state, group.current_assignment_summary.len(), held)
        == (GroupState::Stable, members, group.shard_count)
}

/// Waits until a group has this many members, and they hold every shard of the published generation.
async fn until_stable(site: &Site, stream: &str, group: &str, members: usize) -> Result<Group> {
    retry("the group to be stable", || async {
        let group = site.client.admin().group(stream, group).await?;
        let found = group.current_assignment_summary.len();
        ensure!(is_stable(&group, members), "it is {:?} with {found} of {members} members", group.state);
        Ok(group)
    })
    .await
}

/// Pauses and resumes an empty group in turn: a change that takes one log entry and no work in Redis.
struct Switch {
    admin: Admin,
    stream: String,
    paused: bool,
    version: Version,
}

impl Switch {
    async fn new(site: &Site) -> Result<Self> {
        let stream = new_stream(site, with_shards(1)).await?;
        Ok(Self { admin: site.client.admin(), stream, paused: false, version: Version::default() })
    }

    async fn flip(&mut self) -> Result<()> {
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
