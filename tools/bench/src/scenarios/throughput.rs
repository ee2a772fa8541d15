//! Records a second against plain Redis commands, and what each record costs the server and the client.

use anyhow::Result;
use rsc::StreamFormat;

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::flow::redis_streams::Reader;
use crate::flow::{Load, Payload, Rounds, Workload, ceiling};
use crate::report::Report;

/// Records of 100 B in a round.
const RECORDS: usize = 500_000;
const ROUNDS: usize = 5;
/// For the rows after a scenario's first.
const FEWER_ROUNDS: usize = 3;

pub(super) const DURABLY: &str = "End to end, on disk and with a replica";

/// A load of random bytes: its name, its records in a round, and their bytes.
type Random = (&'static str, usize, usize);
const SMALL: Random = ("100 B", RECORDS, 100);
const MEDIUM: Random = ("1 KiB", 100_000, 1 << 10);
const LARGE: Random = ("16 KiB", 10_000, 16 << 10);

pub(crate) async fn produce(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (what, against) = ("Send 100 B of JSON", "pipelined `XADD`");
    let load = Load::sized(bench, RECORDS, Payload::Json);
    let baselines = async || {
        let plain = Workload::Produce.plain(&env, &load, Reader::Group).await?;
        let packed = env.format == StreamFormat::Packed;
        Ok((plain, if packed { Some(ceiling::run(&env, &load).await?) } else { None }))
    };
    let costs =
        bench.interleave(ROUNDS, async || Workload::Produce.ours(&env, &load).await, baselines).await?;
    drop(load);

    let plain = Rounds::new(what, env.redis.baseline(against), costs.iter().map(|(ours, it)| (*ours, it.0)));
    let mut report =
        Report::new(plain.rate(bench.by_format(0.8, 2.5))?).and(plain.server_cpu()?).and(plain.client_cpu()?);
    let bare: Option<Vec<_>> = costs.iter().map(|(ours, it)| Some((*ours, it.1?))).collect();
    if let Some(bare) = bare {
        let bare = Rounds::new(what, env.redis.baseline("the ceiling: a bare `XADD` of each batch"), bare);
        report = report.and(bare.rate(None)?).and(bare.server_cpu()?);
    }
    for (load, packed) in [(SMALL, 2.0), (MEDIUM, 1.2), (LARGE, 0.9)] {
        let rounds = random(bench, &env, Workload::Produce, "Send", against, load).await?;
        report = report.and(rounds.rate(bench.by_format(0.8, packed))?).and(rounds.server_cpu()?);
    }
    Ok(report)
}

pub(crate) async fn consume(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (what, against) = ("Handle 100 B of JSON", "`XREADGROUP`, `XACK`");
    let load = Load::sized(bench, RECORDS, Payload::Json);
    let plain = async |reader| Workload::Consume.plain(&env, &load, reader).await;
    let baselines = async || Ok((plain(Reader::Group).await?, plain(Reader::Position).await?));
    let costs =
        bench.interleave(ROUNDS, async || Workload::Consume.ours(&env, &load).await, baselines).await?;
    drop(load);

    let group = Rounds::new(what, env.redis.baseline(against), costs.iter().map(|(ours, it)| (*ours, it.0)));
    let bare = env.redis.baseline("`XREAD` with a saved position");
    let bare = Rounds::new(what, bare, costs.iter().map(|(ours, it)| (*ours, it.1)));
    let mut report = Report::new(group.rate(bench.by_format(1.5, 4.0))?)
        .and(group.server_cpu()?)
        .and(group.client_cpu()?)
        .and(bare.rate(bench.by_format(None, Some(2.0)))?)
        .and(bare.server_cpu()?);
    for load in [MEDIUM, LARGE] {
        report =
            report.and(random(bench, &env, Workload::Consume, "Handle", against, load).await?.server_cpu()?);
    }
    Ok(report)
}

pub(crate) async fn end_to_end(bench: &Bench) -> Result<Report> {
    end_to_end_on(bench, Topology::default()).await
}

pub(crate) async fn end_to_end_cluster(bench: &Bench) -> Result<Report> {
    end_to_end_on(bench, Topology { primaries: 3, ..Topology::default() }).await
}

pub(crate) async fn end_to_end_durable(bench: &Bench) -> Result<Report> {
    end_to_end_on(bench, Topology { durable: true, ..Topology::default() }).await
}

async fn end_to_end_on(bench: &Bench, topology: Topology) -> Result<Report> {
    let (env, load) = (bench.env(topology).await?, Load::sized(bench, RECORDS, Payload::Json));
    let (commands, target) = ("`XADD`, `XREADGROUP`, `XACK`", Some(bench.by_format(1.1, 3.0)));
    let (what, against, target) = match env.redis.primaries() {
        _ if topology.durable => (DURABLY, "`XADD`, `WAIT`, `XREADGROUP`, `XACK`", None),
        1 => ("End to end", commands, target),
        _ => ("End to end on Cluster", commands, target),
    };
    let ours = async || Workload::EndToEnd.ours(&env, &load).await;
    let plain = async || Workload::EndToEnd.plain(&env, &load, Reader::Group).await;
    let rounds = Rounds::new(what, env.redis.baseline(against), bench.interleave(ROUNDS, ours, plain).await?);
    Ok(Report::new(rounds.rate(target)?).and(rounds.server_cpu()?).and(rounds.client_cpu()?))
}

async fn random(
    bench: &Bench,
    env: &Environment,
    workload: Workload,
    verb: &str,
    against: &str,
    (size, records, bytes): Random,
) -> Result<Rounds> {
    let load = Load::sized(bench, records, Payload::Random(bytes));
    let plain = async || workload.plain(env, &load, Reader::Group).await;
    let costs = bench.interleave(FEWER_ROUNDS, async || workload.ours(env, &load).await, plain).await?;
    Ok(Rounds::new(&format!("{verb} {size} of random bytes"), env.redis.baseline(against), costs))
}
