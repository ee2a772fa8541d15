//! The time until a group is stable when 1,000 members join it at once, against 100.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rsc::api::{Change, Create};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::traffic::Running;
use super::{millis, three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report};

const TIMEOUT: Duration = Duration::from_secs(300);

/// What the members hold, by their own callbacks. Polling the coordinator would add to the load.
struct Assignments {
    each: Vec<usize>,
    fair: std::ops::RangeInclusive<usize>,
    unfair: usize,
    unheld: isize,
}

impl Assignments {
    fn new(members: usize, shards: usize) -> Self {
        let fair = shards / members..=shards.div_ceil(members);
        let unfair = if fair.contains(&0) { 0 } else { members };
        Self { each: vec![0; members], fair, unfair, unheld: shards as isize }
    }

    fn change(&mut self, member: usize, by: isize) -> bool {
        let held = &mut self.each[member];
        self.unfair -= usize::from(!self.fair.contains(held));
        *held = held.saturating_add_signed(by);
        self.unfair += usize::from(!self.fair.contains(held));
        self.unheld -= by;
        self.is_balanced()
    }

    fn is_balanced(&self) -> bool {
        (self.unfair, self.unheld) == (0, 0)
    }
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, members, shards) = (three_nodes(bench).await?, bench.size(20, 1000), bench.pick(24, 1024));
    let stream = env.stream();
    env.client.admin().create_stream(&stream, with_shards(shards as u32)).await?;
    let what = format!("{members} members join {shards} shards at once, until stable");
    let measure = Measure::cost(what, "ms", format!("{} members", members / 10)).target(1.0 / 12.0);
    let many = async || until_balanced(&env, &stream, members, shards).await;
    let few = async || until_balanced(&env, &stream, members / 10, shards).await;
    Ok(Report::new(bench.compare(measure, 5, many, few).await?))
}

async fn until_balanced(env: &Environment, stream: &str, members: usize, shards: usize) -> Result<f64> {
    let (client, group) = (env.connect().await?, env.stream());
    client.admin().create_group(stream, &group, Create::default()).await?;
    let (assignments, mut seen) = watch::channel(Assignments::new(members, shards));
    let ended = CancellationToken::new();

    let start = Instant::now();
    let running = Vec::from_iter((0..members).map(|member| {
        let count = |by| {
            let assignments = assignments.clone();
            move |_| {
                std::future::ready(
                    _ = assignments.send_if_modified(|assignments| assignments.change(member, by)),
                )
            }
        };
        let consumer =
            client.consumer(stream, &group).on_assigned(count(1)).on_revoked(count(-1)).on_lost(count(-1));
        let ended = ended.clone().drop_guard();
        Running::start(async move |stop| {
            let _ended = ended;
            Ok(consumer.shutdown_on(stop.cancelled_owned()).run(|_| async { anyhow::Ok(()) }).await?)
        })
    }));
    let balanced = ended.run_until_cancelled(timeout(TIMEOUT, seen.wait_for(Assignments::is_balanced)));
    // A member ends early only with an error, which its `finish` returns.
    if let Some(balanced) = balanced.await {
        drop(balanced.context("the group never settled")??);
        until_stable(env, stream, &group, members).await?;
    }
    let time = millis(start.elapsed());

    try_join_all(running.into_iter().map(Running::finish)).await?;
    client.admin().delete_group(stream, &group, Change { force: Some(true), ..Change::default() }).await?;
    Ok(time)
}
