//! How long records wait at a reshard from 16 to 32 shards, in units of one metadata write.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rsc::api::Change;
use rsc_testkit::retry;
use tokio::time::sleep;

use super::traffic::{self, Inbox, MIN_PERIOD, longest_wait};
use super::{GROUP, PauseToggle, is_stable, millis, three_nodes, until_stable};
use crate::bench::Bench;
use crate::environment::{Environment, with_shards};
use crate::report::{Measure, Report, median};

const MEMBERS: usize = 2;
const WRITES: usize = 50;
/// Time for connections to open, and for a reshard to end before anyone polls for that.
const SETTLE: Duration = Duration::from_millis(200);

struct Round {
    write: f64,
    producers: f64,
    consumers: f64,
}

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, from) = (three_nodes(bench).await?, bench.size(2, 16) as u32);
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds(15) {
        rounds.push(round(&env, from).await?);
        env.clear().await?;
    }
    let measure = |whom: &str| {
        let what = format!("Pause of {whom} at a reshard from {from} to {} shards", 2 * from);
        Measure::cost(what, "ms", "one metadata write")
    };
    let producers =
        measure("producers").target(1.0 / 10.0).of(rounds.iter().map(|it| (it.producers, it.write)));
    let consumers =
        measure("consumers").target(1.0 / 25.0).of(rounds.iter().map(|it| (it.consumers, it.write)));
    Ok(Report::new(producers?).and(consumers?))
}

/// Both sides are measured under the same traffic.
async fn round(env: &Environment, from: u32) -> Result<Round> {
    let (admin, inbox, to) = (env.client.admin(), Inbox::default(), 2 * from);
    let (stream, mut toggle) =
        (env.create_stream(GROUP, with_shards(from)).await?, PauseToggle::new(env).await?);
    let mut members = Vec::new();
    for _ in 0..MEMBERS {
        members.push(inbox.join(&env.connect().await?, &stream));
    }
    let before = until_stable(env, &stream, GROUP, MEMBERS).await?;
    let producer = traffic::produce(&env.connect().await?, &stream, to, MIN_PERIOD).await?;
    sleep(SETTLE).await;

    let mut writes = Vec::new();
    for _ in 0..WRITES {
        let start = Instant::now();
        toggle.toggle().await?;
        writes.push(millis(start.elapsed()));
    }

    let began = Instant::now();
    admin.scale(&stream, to, Change::default()).await?;
    sleep(SETTLE).await;
    retry("the group to read the new shards", || async {
        let group = admin.group(&stream, GROUP).await?;
        ensure!(
            group.generation > before.generation && is_stable(&group, MEMBERS),
            "it is {:?}",
            group.state
        );
        Ok(())
    })
    .await?;
    let window = began..Instant::now();

    let sent = producer.finish().await?;
    let arrivals = inbox.all(sent.len(), to).await?;
    for member in members {
        member.finish().await?;
    }
    Ok(Round {
        write: median(writes),
        producers: longest_wait(&sent, window.clone(), sent.iter().map(|sent| sent.stored)),
        consumers: longest_wait(&sent, window, arrivals.iter().map(|arrival| arrival.at)),
    })
}
