//! What 10,000 steady members cost the leader, against 1,000, and whether any is lost at their start or at a failover.
//!
//! Each is an SDK member that reads one idle shard. Those of a stream share a client, and so a connection. The two clusters run side by side and are measured together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rsc::api::Create;
use rsc::{Client, ConsumerBuilder};
use rsc_testkit::{Process, Sandbox};
use tokio::time::sleep;

use super::{three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report};
use crate::usage;

const GROUPS_PER_STREAM: usize = 10;
const MEMBERS_PER_GROUP: usize = 10;
const STREAMS_PER_PROCESS: usize = 10;
/// Those of 10,000 members.
const STREAMS_STARTED_AT_ONCE: usize = 100;

fn groups() -> impl Iterator<Item = String> {
    (0..GROUPS_PER_STREAM).map(|number| format!("group-{number}"))
}

struct Population {
    hosts: Vec<Process>,
    streams: Vec<String>,
    env: Environment,
    /// The longest that those who started together took until their groups were stable.
    start_time: Duration,
    /// Joins and removals beyond one join for each member.
    surplus_changes: u64,
}

#[derive(Clone, Copy)]
struct Cost {
    percent_of_core: f64,
    megabytes: f64,
    log_entries: u64,
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (streams, lease) = (bench.size(1, 100), Duration::from_millis(bench.pick(2000, 15_000)));
    let small = Population::start(bench, streams.div_ceil(10), lease).await?;
    let large = Population::start(bench, streams, lease).await?;
    let (many, few) = (large.members(), format!("{} members", small.members()));

    // One heartbeat of every member falls into each round.
    let (window, mut rounds) = (Duration::from_millis(bench.pick(200, 3000)), Vec::new());
    for _ in 0..bench.rounds(3) {
        rounds.push(tokio::try_join!(large.cost(window), small.cost(window))?);
    }
    drop(small);
    let cpu = Measure::cost(format!("The leader's CPU with {many} members"), "% of a core", &few);
    let cpu = cpu.target(0.1).by(&rounds, |round| round.percent_of_core)?;
    let memory = Measure::cost(format!("The leader's peak memory with {many} members"), "MB", few);
    let memory = memory.target(0.1).by(&rounds, |round| round.megabytes)?;
    let log_entries: u64 = rounds.iter().map(|(large, _)| large.log_entries).sum();
    let files = usage::open_files(large.env.coordinators()?.leader().await?.pid())?;

    let before = large.epochs(&large.streams).await?;
    large.env.coordinators()?.leader().await?.kill();
    let successor = large.env.coordinators()?.leader().await?;
    // A member that does not reach the new leader expires one lease after the election.
    sleep(lease + lease / 15).await;
    let disturbed = before
        .iter()
        .zip(large.epochs(&large.streams).await?)
        .filter(|(before, after)| *before != after)
        .count();

    let at_once = streams.min(STREAMS_STARTED_AT_ONCE) * GROUPS_PER_STREAM * MEMBERS_PER_GROUP;
    Ok(Report::new(cpu.clone())
        .and(memory.clone())
        .figure(cpu.measure.what, cpu.ours, cpu.measure.unit)
        .at_most(many.max(10_000) as f64 / 1000.0)
        .figure(memory.measure.what, memory.ours, memory.measure.unit)
        .at_most(many.max(15_000) as f64 / 100.0)
        .figure("Its open files", files as f64, "")
        .figure(
            format!("{at_once} members start at once, until all are stable"),
            large.start_time.as_secs_f64(),
            "s",
        )
        .figure("Members that were removed or joined again meanwhile", large.surplus_changes as f64, "")
        .at_most(0.0)
        .figure("Log entries while they are steady", log_entries as f64, "")
        .at_most(0.0)
        .figure("Groups that lose a member when the leader is killed", disturbed as f64, "")
        .at_most(0.0)
        .figure("Its successor's peak memory", usage::peak_megabytes(successor.pid())?, "MB"))
}

pub(crate) async fn host(streams: Vec<String>) -> Result<()> {
    let clients = try_join_all(streams.iter().map(|_| Client::from_env())).await?;
    let consumers = (clients.iter().zip(&streams))
        .flat_map(|(client, stream)| groups().map(move |group| client.consumer(stream, group)));
    let read =
        |consumer: ConsumerBuilder| consumer.concurrency(MEMBERS_PER_GROUP).run(|_| async { anyhow::Ok(()) });
    try_join_all(consumers.map(read)).await?;
    Ok(())
}

impl Population {
    async fn start(bench: &Bench, streams: usize, lease: Duration) -> Result<Self> {
        let (env, sandbox) = (three_nodes(bench).await?, Sandbox::new()?);
        let (admin, streams) = (env.client.admin(), Vec::from_iter((0..streams).map(|_| env.stream())));
        let options = Create {
            member_lease_ms: Some(lease.as_millis() as u64),
            ..with_shards(MEMBERS_PER_GROUP as u32)
        };
        let mut first_epochs = 0;
        for streams in streams.chunks(STREAMS_STARTED_AT_ONCE) {
            for group in groups() {
                let create = |stream| admin.create_group(stream, &group, options.clone());
                let created = try_join_all(streams.iter().map(String::as_str).map(create)).await?;
                first_epochs += created.iter().map(|group| group.group_epoch).sum::<u64>();
            }
        }
        let mut fleet = Self {
            hosts: Vec::new(),
            streams: streams.clone(),
            env,
            start_time: Duration::ZERO,
            surplus_changes: 0,
        };
        let mut epochs = 0;
        for streams in streams.chunks(STREAMS_STARTED_AT_ONCE) {
            let start = Instant::now();
            for streams in streams.chunks(STREAMS_PER_PROCESS) {
                let mut command = bench.child(&fleet.env)?;
                command.args(streams);
                fleet.hosts.push(sandbox.spawn(&format!("members-{}", fleet.hosts.len()), command)?);
            }
            epochs += fleet.epochs(streams).await?.iter().sum::<u64>();
            fleet.start_time = fleet.start_time.max(start.elapsed());
        }
        let changes = (epochs - first_epochs).checked_sub(fleet.members() as u64);
        fleet.surplus_changes = changes.context("a join did not raise its group's epoch")?;
        Ok(fleet)
    }

    fn members(&self) -> usize {
        self.streams.len() * GROUPS_PER_STREAM * MEMBERS_PER_GROUP
    }

    /// The epoch of each of their groups, once it has all its members. It moves when one comes or goes.
    async fn epochs(&self, streams: &[String]) -> Result<Vec<u64>> {
        let mut epochs = Vec::new();
        for stream in streams {
            let stable =
                groups().map(async |group| until_stable(&self.env, stream, &group, MEMBERS_PER_GROUP).await);
            let stable = try_join_all(stable).await;
            self.hosts.iter().try_for_each(Process::ensure_running)?;
            epochs.extend(stable?.iter().map(|group| group.group_epoch));
        }
        Ok(epochs)
    }

    async fn cost(&self, window: Duration) -> Result<Cost> {
        let (admin, pid) = (self.env.client.admin(), self.env.coordinators()?.leader().await?.pid());
        let (index, cpu, start) = (admin.cluster().await?.commit_index, usage::cpu(pid)?, Instant::now());
        sleep(window).await;
        let cpu = usage::cpu(pid)?.checked_sub(cpu).context("the leader's CPU time went back")?;
        Ok(Cost {
            percent_of_core: 100.0 * cpu.div_duration_f64(start.elapsed()),
            megabytes: usage::peak_megabytes(pid)?,
            log_entries: admin.cluster().await?.commit_index.saturating_sub(index),
        })
    }
}
