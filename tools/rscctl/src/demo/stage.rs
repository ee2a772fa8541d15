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

use super::records::{Journal, Row};
use super::screen::{Frame, Screen};
use crate::dev::LocalCluster;
use crate::limits::{DEMO_LEASE_MS, DEMO_PATIENCE, DEMO_POLL, POLL};

pub(super) const STREAM: &str = "demo";
pub(super) const GROUP: &str = "readers";
pub(super) const CONSUMERS: [&str; 3] = ["ada", "bob", "cy"];
pub(super) const FIRST_SHARDS: u32 = 4;

pub(super) struct Stage<'a> {
    pub(super) screen: &'a Screen,
    pub(super) rows: &'a [Row],
    pub(super) consumers: Vec<Process>,
    pub(super) cluster: &'a LocalCluster,
    pub(super) admin: Admin,
    pub(super) producer: Producer,
    /// Records whose send has succeeded.
    pub(super) stored: Cell<usize>,
    journal: RefCell<Journal>,
    seen: RefCell<Seen>,
}

#[derive(Default)]
pub(super) struct Seen {
    /// Every handling, in order.
    pub(super) handled: Vec<Row>,
    /// The lines that were handled.
    pub(super) lines: HashSet<u64>,
    pub(super) by_shard: BTreeMap<u32, u64>,
    /// The leader's latest account of the group, unless the latest question went unanswered.
    pub(super) group: Option<GroupShards>,
    answers: u64,
    leader: Option<u64>,
}

impl<'a> Stage<'a> {
    pub(super) async fn set(cluster: &'a LocalCluster, rows: &'a [Row], screen: &'a Screen) -> Result<Self> {
        let client = Client::builder(cluster.coordinators.url()).token(cluster.coordinators.token());
        let client = client.redis(cluster.redis.url()).connect().await?;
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
            producer: client.producer(STREAM).timeout(DEMO_PATIENCE).stop_on_failure().await?,
            stored: Cell::new(0),
            journal: RefCell::new(Journal::open(&journal)?),
            seen: RefCell::default(),
        })
    }

    /// What has been seen, with all that the consumers have printed by now.
    pub(super) fn look(&self) -> Result<Ref<'_, Seen>> {
        while let Some((shard, row)) = self.journal.borrow_mut().next()? {
            let mut seen = self.seen.borrow_mut();
            if seen.lines.insert(row.line) {
                *seen.by_shard.entry(shard).or_default() += 1;
            }
            seen.handled.push(row);
        }
        Ok(self.seen.borrow())
    }

    /// Waits until `found` returns something. It gives up once the consumers have long made no progress.
    pub(super) async fn until<T>(&self, what: &str, mut found: impl FnMut(&Seen) -> Option<T>) -> Result<T> {
        let (mut handled, mut since) = (0, Instant::now());
        loop {
            {
                let seen = self.look()?;
                if let Some(found) = found(&seen) {
                    return Ok(found);
                }
                if seen.lines.len() > handled {
                    (handled, since) = (seen.lines.len(), Instant::now());
                }
            }
            ensure!(since.elapsed() < DEMO_PATIENCE, "gave up waiting for {what} after {DEMO_PATIENCE:?}");
            sleep(DEMO_POLL).await;
        }
    }

    /// Keeps the screen and [`Seen::group`] up to date. It ends only with an error.
    pub(super) async fn watch(&self) -> Result<std::convert::Infallible> {
        loop {
            let question =
                async { tokio::join!(self.admin.group_shards(STREAM, GROUP), self.admin.cluster()) };
            tokio::pin!(question);
            // Records flow while a question waits out an election, so drawing must not wait with it.
            let (group, cluster) = loop {
                match timeout(POLL, &mut question).await {
                    Ok(answer) => break answer,
                    Err(_) if self.leader_is_dead() => self.seen.borrow_mut().group = None,
                    Err(_) => {}
                }
                self.with_frame(Screen::draw)?;
            };
            {
                let mut seen = self.seen.borrow_mut();
                seen.group = group.ok();
                seen.leader = cluster.ok().and_then(|cluster| cluster.leader_id);
                seen.answers += 1;
            }
            self.with_frame(Screen::draw)?;
            sleep(POLL).await;
        }
    }

    fn leader_is_dead(&self) -> bool {
        self.seen.borrow().leader.is_none_or(|id| !self.cluster.coordinators.node(id).is_running())
    }

    pub(super) fn with_frame(&self, show: fn(&Screen, &Frame) -> Result<()>) -> Result<()> {
        let seen = self.look()?;
        let nodes = self.cluster.coordinators.nodes().iter().map(|node| {
            let role = match (node.is_running(), seen.leader == Some(node.id())) {
                (false, _) => "dead",
                (true, true) => "leader",
                (true, false) => "follower",
            };
            format!("{} {role}", node.id())
        });
        let frame = Frame {
            total: self.rows.len(),
            stored: self.stored.get(),
            handled: seen.lines.len(),
            handled_by_shard: &seen.by_shard,
            group: seen.group.as_ref(),
            nodes: crate::terminal::list(nodes),
        };
        show(self.screen, &frame)
    }

    /// Waits until the consumers have nothing left: the end of their work, whether or not every record came.
    pub(super) async fn until_drained(&self) -> Result<()> {
        // An answer to a question from before the last send may say 0 too.
        let fresh = self.look()?.answers + 2;
        let idle =
            |seen: &Seen| (seen.answers >= fresh && seen.group.as_ref()?.total_lag == Some(0)).then_some(());
        self.until("the consumers to catch up", idle).await
    }

    /// Stops the consumers that still run, as an operator would.
    pub(super) async fn dismiss_consumers(&self) -> Result<()> {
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
