//! Records a second, and what each costs the server and the client.

use anyhow::Result;

use crate::bench::{Bench, Scenario};
use crate::flow::{Job, Load};
use crate::report::Report;
use crate::site::Needs;

pub(super) const PRODUCE: Scenario =
    Scenario::new("produce", "Sending, against pipelined XADD", |bench| Box::pin(produce(bench))).harmless();
pub(super) const CONSUME: Scenario =
    Scenario::new("consume", "Handling a backlog, against XREADGROUP and XACK", |bench| {
        Box::pin(consume(bench))
    })
    .harmless();
pub(super) const END_TO_END: Scenario =
    Scenario::new("end-to-end", "Sending and handling at once", |bench| Box::pin(end_to_end(bench, 1)))
        .harmless();
pub(super) const CLUSTER: Scenario =
    Scenario::new("end-to-end-cluster", "The same on three primaries", |bench| {
        Box::pin(end_to_end(bench, 3))
    });
#[cfg(feature = "nats")]
pub(super) const NATS: Scenario =
    Scenario::new("nats", "The same against NATS JetStream", |bench| Box::pin(nats(bench)));

const SMALL: usize = 100;
/// Each with its records in a round, and their bytes.
const LARGER: [(&str, usize, usize); 2] = [("1 KiB", 100_000, 1 << 10), ("16 KiB", 10_000, 16 << 10)];
const ROUNDS: usize = 7;

async fn produce(bench: &Bench) -> Result<Report> {
    let (site, against) = (bench.site(Needs::default()).await?, "pipelined `XADD`");
    let rounds =
        Job::Produce.against_plain(bench, &site, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    let mut report = Report::new(rounds.rate("Send 100 B", against, 0.8)?)
        .and(rounds.server_cpu("Send 100 B", against)?)
        .and(rounds.client_cpu("Send 100 B", against)?);
    for (size, records, bytes) in LARGER {
        let what = &format!("Send {size}");
        let rounds = Job::Produce.against_plain(bench, &site, &Load::sized(bench, records, bytes), 5).await?;
        report = report.and(rounds.rate(what, against, 0.8)?).and(rounds.server_cpu(what, against)?);
    }
    Ok(report)
}

async fn consume(bench: &Bench) -> Result<Report> {
    let site = bench.site(Needs::default()).await?;
    let (what, against) = ("Handle 100 B", "`XREADGROUP`, `XACK`");
    let rounds =
        Job::Consume.against_plain(bench, &site, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    let mut report = Report::new(rounds.rate(what, against, 1.5)?)
        .and(rounds.server_cpu(what, against)?)
        .and(rounds.client_cpu(what, against)?);
    for (size, records, bytes) in LARGER {
        let rounds = Job::Consume.against_plain(bench, &site, &Load::sized(bench, records, bytes), 3).await?;
        report = report.and(rounds.server_cpu(&format!("Handle {size}"), against)?);
    }
    Ok(report)
}

async fn end_to_end(bench: &Bench, primaries: usize) -> Result<Report> {
    let site = bench.site(Needs { primaries, ..Needs::default() }).await?;
    let what = if site.plain.primaries() > 1 { "End to end on Cluster" } else { "End to end" };
    let against = "`XADD`, `XREADGROUP`, `XACK`";
    let rounds =
        Job::EndToEnd.against_plain(bench, &site, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    Ok(Report::new(rounds.rate(what, against, 1.1)?).and(rounds.server_cpu(what, against)?))
}

#[cfg(feature = "nats")]
async fn nats(bench: &Bench) -> Result<Report> {
    use crate::flow::nats::Nats;
    use crate::flow::{Rounds, SHARDS, sdk};

    let (site, load) = (bench.site(Needs::default()).await?, Load::sized(bench, 200_000, SMALL));
    let ours = async || Job::EndToEnd.run(&site, sdk::Stream::create(&site, SHARDS).await?, &load).await;
    let theirs = async || Job::EndToEnd.run(&site, Nats::start().await?, &load).await;
    let rounds = Rounds(bench.interleave(5, ours, theirs).await?);
    Ok(Report::new(rounds.rate("End to end", "NATS JetStream", 1.5)?))
}
