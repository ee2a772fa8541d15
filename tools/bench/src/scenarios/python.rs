//! The Python package against `redis-py` and `confluent-kafka`.

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::program::{self, Program, Records, Round};
use crate::flow::{Load, Payload, kafka};
use crate::report::{Comparison, Measure, Report, quantile};

const ROUNDS: usize = 3;
const CLIENTS: [&str; 2] = ["blocking", "asyncio"];

/// What is done, the workload, and the ways in which our side can do it.
type Task = (&'static str, &'static str, &'static [&'static str]);
const BOTH: Task = ("End to end", "both", &["records"]);
const SEND: Task = ("Send", "send", &["records"]);
const SEND_EACH: Task = ("Send and wait for each", "send-each", &["records"]);
const HANDLE: Task = ("Handle", "handle", &["records", "batches"]);

fn records(bench: &Bench, program: &Program, usual: usize, payload: Payload) -> Result<Records> {
    // Python does the work, so the size does not depend on how this program was built.
    program.records(&Load::new(bench.size(200, usual), payload))
}

/// A row for each of our clients and ways, against the baseline's fastest variant in each round.
async fn rows(
    bench: &Bench,
    program: &Program,
    (side, variants): (&'static str, &[&'static str]),
    (what, workload, ways): Task,
    (size, records): (&str, &Records),
    target: Option<f64>,
) -> Result<Vec<Comparison>> {
    let rates = async |rounds: &[Round]| {
        let mut rates = Vec::new();
        for &round in rounds {
            rates.push(program.rate(round, records).await?);
        }
        anyhow::Ok(rates)
    };
    let each_way = |side| ways.iter().map(move |&variant| Round { side, workload, variant });
    let ours = Vec::from_iter(CLIENTS.into_iter().flat_map(each_way));
    let theirs = Vec::from_iter(variants.iter().map(|&variant| Round { side, workload, variant }));
    let rounds = bench.interleave(ROUNDS, async || rates(&ours).await, async || rates(&theirs).await).await?;
    let row = |(index, round): (usize, &Round)| {
        let way = if round.variant == "batches" { ", in batches" } else { "" };
        Measure::rate(format!("{what}, {size}, {}{way}", round.side), "records/s", &program.baselines[side])
            .target(target)
            .of(rounds.iter().map(|(ours, theirs)| (ours[index], quantile(theirs.iter().copied(), 1.0))))
    };
    ours.iter().enumerate().map(row).collect()
}

fn report(rows: Vec<Comparison>) -> Result<Report> {
    let mut rows = rows.into_iter();
    let headline = Report::new(rows.next().context("nothing was measured")?);
    Ok(rows.fold(headline, Report::and))
}

pub(crate) async fn redis(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let (program, mut all) = (Program::start(python, &env, None).await?, Vec::new());
    let small = ("100 B", &records(bench, &program, 100_000, Payload::Json)?);
    let few = ("100 B", &records(bench, &program, 2_000, Payload::Json)?);
    let large = ("16 KiB", &records(bench, &program, 3_000, Payload::Random(16 << 10))?);
    let target = Some(bench.by_format(1.0, 2.0));
    let plan = [(BOTH, small, target), (SEND, small, target), (HANDLE, small, target)];
    for (task, load, target) in
        plan.into_iter().chain([(SEND_EACH, few, None), (SEND, large, None), (HANDLE, large, None)])
    {
        all.extend(rows(bench, &program, ("redis", &[""]), task, load, target).await?);
    }
    report(all)
}

pub(crate) async fn kafka(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let (program, mut all) =
        (Program::start(python, &env, Some(kafka::start(false).await?)).await?, Vec::new());
    let load = records(bench, &program, 300_000, Payload::Json)?;
    for _ in 0..bench.pick(0, 3) {
        program.run(Round { side: "kafka", workload: "both", variant: "lz4" }, &load).await?;
    }
    for task in [BOTH, SEND, HANDLE] {
        let target = bench.by_format(None, Some(1.0));
        all.extend(rows(bench, &program, ("kafka", &["lz4", "none"]), task, ("100 B", &load), target).await?);
    }
    report(all)
}

pub(crate) async fn latency(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let (program, mut all) = (Program::start(python, &env, None).await?, Vec::new());
    let load = records(bench, &program, 2_000, Payload::Json)?;
    let run = async |side| program.run(Round { side, workload: "latency", variant: "records" }, &load).await;
    for client in CLIENTS {
        let rounds =
            bench.interleave(ROUNDS, async || run(client).await, async || run("redis").await).await?;
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let measure = Measure::cost(
                format!("Send to handler, {name}, {client}"),
                "ms",
                &program.baselines["redis"],
            );
            all.push(measure.by(&rounds, |times| quantile(times.iter().copied(), share) * 1e3)?);
        }
    }
    report(all)
}
