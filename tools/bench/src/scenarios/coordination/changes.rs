//! Durable changes a second from 64 clients, each with one in flight, against etcd's puts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio_util::task::AbortOnDropHandle;

use super::etcd::{Channel, Etcd};
use super::{PauseToggle, three_nodes};
use crate::bench::Bench;
use crate::report::{Measure, Report};
use crate::usage;

trait Writer: Send + 'static {
    fn write(&mut self) -> impl Future<Output = Result<()>> + Send;
}

impl Writer for PauseToggle {
    async fn write(&mut self) -> Result<()> {
        self.toggle().await
    }
}

impl Writer for (Channel, u32) {
    async fn write(&mut self) -> Result<()> {
        self.0.put(self.1).await
    }
}

struct Round {
    writes: u64,
    per_second: f64,
    /// Of all three nodes.
    micros_each: f64,
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, etcd) = tokio::try_join!(three_nodes(bench), Etcd::start())?;
    let (clients, time) = (bench.size(4, 64) as u32, Duration::from_millis(bench.pick(100, 1500)));
    let mut toggles = try_join_all((0..clients).map(|_| PauseToggle::new(&env))).await?;
    // etcd's own client shares one connection, and etcd is quicker so than with one for each.
    let channel = etcd.nodes[etcd.settled().await?.leader].channel().await?;
    let mut putters = Vec::from_iter((0..clients).map(|key| (channel.clone(), key)));

    let our_pids = Vec::from_iter(env.coordinators()?.nodes().iter().map(|node| node.pid()));
    let etcd_pids = Vec::from_iter(etcd.nodes.iter().map(|node| node.process.pid()));
    let ours = async || round(&mut toggles, time, &our_pids).await;
    let baseline = async || {
        let before = etcd.settled().await?.revision;
        let round = round(&mut putters, time, &etcd_pids).await?;
        let stored = etcd.settled().await?.revision - before;
        ensure!(stored == round.writes, "etcd stored {stored} of {} puts", round.writes);
        Ok(round)
    };
    let rounds = bench.interleave(5, ours, baseline).await?;

    let against = &format!("puts over gRPC to {}", etcd.name);
    let rate = Measure::rate(format!("Metadata changes from {clients} clients"), "changes/s", against);
    let cpu = Measure::cost("CPU of the three nodes for one change", "µs", against);
    Ok(Report::new(rate.target(1.5).by(&rounds, |round| round.per_second)?)
        .and(cpu.by(&rounds, |round| round.micros_each)?))
}

async fn round(writers: &mut Vec<impl Writer>, time: Duration, servers: &[u32]) -> Result<Round> {
    let cpu = || servers.iter().map(|&pid| usage::cpu(pid)).sum::<Result<Duration>>();
    let (cpu_before, start) = (cpu()?, Instant::now());
    let tasks = Vec::from_iter(writers.drain(..).map(|mut writer| {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut writes = 0;
            while writes == 0 || start.elapsed() < time {
                writer.write().await?;
                writes += 1;
            }
            anyhow::Ok((writer, writes))
        }))
    }));
    let mut writes = 0;
    for task in tasks {
        let (writer, own): (_, u64) = task.await??;
        writers.push(writer);
        writes += own;
    }
    let per_second = writes as f64 / start.elapsed().as_secs_f64();
    let micros_each = cpu()?.saturating_sub(cpu_before).as_secs_f64() * 1e6 / writes as f64;
    Ok(Round { writes, per_second, micros_each })
}
