//! Records a second, and what each costs the server and the client.

use anyhow::Result;

use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::{Load, Workload};
use crate::report::Report;

const SMALL: usize = 100;
/// Each with its records in a round, and their bytes.
const LARGER: [(&str, usize, usize); 2] = [("1 KiB", 100_000, 1 << 10), ("16 KiB", 10_000, 16 << 10)];
const ROUNDS: usize = 7;

pub(crate) async fn produce(bench: &Bench) -> Result<Report> {
    let (env, against) = (bench.env(Topology::default()).await?, "pipelined `XADD`");
    let rounds =
        Workload::Produce.against_plain(bench, &env, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    let mut report = Report::new(rounds.rate("Send 100 B", against, 0.8)?)
        .and(rounds.server_cpu("Send 100 B", against)?)
        .and(rounds.client_cpu("Send 100 B", against)?);
    for (size, records, bytes) in LARGER {
        let what = &format!("Send {size}");
        let rounds =
            Workload::Produce.against_plain(bench, &env, &Load::sized(bench, records, bytes), 5).await?;
        report = report.and(rounds.rate(what, against, 0.8)?).and(rounds.server_cpu(what, against)?);
    }
    Ok(report)
}

pub(crate) async fn consume(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (what, against) = ("Handle 100 B", "`XREADGROUP`, `XACK`");
    let rounds =
        Workload::Consume.against_plain(bench, &env, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    let mut report = Report::new(rounds.rate(what, against, 1.5)?)
        .and(rounds.server_cpu(what, against)?)
        .and(rounds.client_cpu(what, against)?);
    for (size, records, bytes) in LARGER {
        let rounds =
            Workload::Consume.against_plain(bench, &env, &Load::sized(bench, records, bytes), 3).await?;
        report = report.and(rounds.server_cpu(&format!("Handle {size}"), against)?);
    }
    Ok(report)
}

pub(crate) async fn end_to_end(bench: &Bench) -> Result<Report> {
    end_to_end_on(bench, 1).await
}

pub(crate) async fn end_to_end_cluster(bench: &Bench) -> Result<Report> {
    end_to_end_on(bench, 3).await
}

async fn end_to_end_on(bench: &Bench, primaries: usize) -> Result<Report> {
    let env = bench.env(Topology { nodes: 1, primaries }).await?;
    let what = if env.redis.primaries() > 1 { "End to end on Cluster" } else { "End to end" };
    let against = "`XADD`, `XREADGROUP`, `XACK`";
    let rounds =
        Workload::EndToEnd.against_plain(bench, &env, &Load::sized(bench, 300_000, SMALL), ROUNDS).await?;
    Ok(Report::new(rounds.rate(what, against, 1.1)?).and(rounds.server_cpu(what, against)?))
}

#[cfg(feature = "nats")]
pub(crate) async fn nats(bench: &Bench) -> Result<Report> {
    use crate::flow::nats::Nats;
    use crate::flow::{Rounds, SHARDS, sdk};

    let (env, load) = (bench.env(Topology::default()).await?, Load::sized(bench, 200_000, SMALL));
    let ours = async || Workload::EndToEnd.run(&env, sdk::Stream::create(&env, SHARDS).await?, &load).await;
    let theirs = async || Workload::EndToEnd.run(&env, Nats::start().await?, &load).await;
    let rounds = Rounds(bench.interleave(5, ours, theirs).await?);
    Ok(Report::new(rounds.rate("End to end", "NATS JetStream", 1.5)?))
}
