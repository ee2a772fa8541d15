//! The demo's processes, and what has been seen of them so far.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rsc::api::{Create, GroupShards};
use rsc::{Admin, Client, Producer};
use rsc_testkit::{Process, Sandbox};
use tokio::time::{sleep, timeout};

use super::cluster::LocalCluster;
use super::records::{Journal, Row};
use super::screen::{Frame, Screen};
use crate::limits::{DEMO_LEASE_MS, DEMO_POLL, DEMO_TIMEOUT, POLL};

pub(super) const STREAM: &str = "demo";
pub(super) const GROUP: &str = "readers";
pub(super) const CONSUMERS: [&str; 3] = ["ada", "bob", "cy"];
pub(super) const FIRST_SHARDS: u32 = 4;

pub(super) struct Harness<'a> {
    pub(super) screen: &'a Screen,
    pub(super) rows: &'a [Row],
    pub(super) consumers: Vec<Process>,
    pub(super) cluster: &'a LocalCluster,
    pub(super) admin: Admin,
    pub(super) producer: Producer,
    /// Records whose send has succeeded.
    pub(super) stored: Cell<usize>,
    journal: RefCell<Journal>,
    progress: RefCell<Progress>,
}

#[derive(Default)]
pub(super) struct Progress {
    /// Every handling, in order.
    pub(super) handled: Vec<Row>,
    /// The lines that were handled.
    pub(super) lines: HashSet<u64>,
    pub(super) by_shard: BTreeMap<u32, u64>,
    /// The leader's latest view of the group. `None` if the latest request failed.
    pub(super) group: Option<GroupShards>,
    answers: u64,
    leader: Option<u64>,
}

impl<'a> Harness<'a> {
    pub(super) async fn start(
        cluster: &'a LocalCluster,
        client: &Client,
        rows: &'a [Row],
        screen: &'a Screen,
    ) -> Result<Self> {
        let options = Create {
            initial_shard_count: Some(FIRST_SHARDS),
            // Nothing may be trimmed before the check has read Redis.
            keep: Some(rows.len() as u64),
            member_lease_ms: Some(DEMO_LEASE_MS),
            ..Create::default()
        };
        client.admin().create_group(STREAM, GROUP, options).await?;

        let sandbox = Sandbox::new()?;
        let journal = sandbox.path().join("handled.jsonl");
        let start = |name| {
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(["consume", STREAM, "--group", GROUP, "--member-id", name])
                .envs(cluster.variables());
            command
                .stdin(std::process::Stdio::null())
                .stdout(File::options().create(true).append(true).open(&journal)?);
            sandbox.spawn_with_own_stdio(name, command)
        };
        let consumers = CONSUMERS.into_iter().map(start).collect::<Result<_>>()?;
        Ok(Self {
            screen,
            rows,
            consumers,
            cluster,
            admin: client.admin(),
            producer: client.producer(STREAM).timeout(DEMO_TIMEOUT).stop_on_failure().await?,
            stored: Cell::new(0),
            journal: RefCell::new(Journal::open(&journal)?),
            progress: RefCell::default(),
        })
    }

    /// What has been seen, with all that the consumers have printed by now.
    pub(super) fn progress(&self) -> Result<Ref<'_, Progress>> {
        while let Some((shard, row)) = self.journal.borrow_mut().next()? {
            let mut progress = self.progress.borrow_mut();
            if progress.lines.insert(row.line) {
                *progress.by_shard.entry(shard).or_default() += 1;
            }
            progress.handled.push(row);
        }
        Ok(self.progress.borrow())
    }

    /// Waits until `found` returns something. It gives up once the consumers have long made no progress.
    pub(super) async fn until<T>(
        &self,
        what: &str,
        mut found: impl FnMut(&Progress) -> Option<T>,
    ) -> Result<T> {
        let (mut handled, mut since) = (0, Instant::now());
        loop {
            {
                let progress = self.progress()?;
                if let Some(found) = found(&progress) {
                    return Ok(found);
                }
                if progress.lines.len() > handled {
                    (handled, since) = (progress.lines.len(), Instant::now());
                }
            }
            ensure!(since.elapsed() < DEMO_TIMEOUT, "gave up waiting for {what} after {DEMO_TIMEOUT:?}");
            sleep(DEMO_POLL).await;
        }
    }

    /// Keeps the screen and [`Progress::group`] up to date. It ends only with an error.
    pub(super) async fn watch(&self) -> Result<std::convert::Infallible> {
        loop {
            let question =
                async { tokio::join!(self.admin.group_shards(STREAM, GROUP), self.admin.cluster()) };
            tokio::pin!(question);
            // Records keep flowing while a request waits for an election, so keep drawing meanwhile.
            let (group, cluster) = loop {
                match timeout(POLL, &mut question).await {
                    Ok(answer) => break answer,
                    Err(_) if self.leader_is_dead() => self.progress.borrow_mut().group = None,
                    Err(_) => {}
                }
                self.with_frame(Screen::draw)?;
            };
            {
                let mut progress = self.progress.borrow_mut();
                progress.group = group.ok();
                progress.leader = cluster.ok().and_then(|cluster| cluster.leader_id);
                progress.answers += 1;
            }
            self.with_frame(Screen::draw)?;
            sleep(POLL).await;
        }
    }

    fn leader_is_dead(&self) -> bool {
        self.progress.borrow().leader.is_none_or(|id| !self.cluster.coordinators.node(id).is_running())
    }

    pub(super) fn with_frame(&self, show: fn(&Screen, &Frame) -> Result<()>) -> Result<()> {
        let progress = self.progress()?;
        let nodes = self.cluster.coordinators.nodes().iter().map(|node| {
            let role = match (node.is_running(), progress.leader == Some(node.id())) {
                (false, _) => "dead",
                (true, true) => "leader",
                (true, false) => "follower",
            };
            format!("{} {role}", node.id())
        });
        let frame = Frame {
            total: self.rows.len(),
            stored: self.stored.get(),
            handled: progress.lines.len(),
            handled_by_shard: &progress.by_shard,
            group: progress.group.as_ref(),
            nodes: crate::terminal::list(nodes),
        };
        show(self.screen, &frame)
    }

    /// Waits until the consumers have nothing left: the end of their work, whether or not every record came.
    pub(super) async fn until_drained(&self) -> Result<()> {
        // A reply to a request from before the last send may also show a lag of 0.
        let fresh = self.progress()?.answers + 2;
        let idle = |progress: &Progress| {
            (progress.answers >= fresh && progress.group.as_ref()?.total_lag == Some(0)).then_some(())
        };
        self.until("the consumers to catch up", idle).await
    }

    /// Stops the consumers that still run, as an operator would.
    pub(super) async fn stop_consumers(&self) -> Result<()> {
        for consumer in self.consumers.iter().filter(|consumer| consumer.is_running()) {
            let status = consumer.terminate().await.context("a consumer did not leave")?;
            ensure!(status.success(), "consumer {} failed ({status})", consumer.name());
        }
        Ok(())
    }

    /// The end of every process's log.
    pub(super) fn logs(&self) -> String {
        let tail = |consumer: &Process| {
            format!("---- end of the log of {} ----\n{}\n", consumer.name(), consumer.log_tail())
        };
        self.cluster.coordinators.logs() + &self.consumers.iter().map(tail).collect::<String>()
    }
}
