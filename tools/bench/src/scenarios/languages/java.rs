//! The Java client against Lettuce, Spring Data Redis, Kafka's clients and the Rust SDK, and its memory over time.

use anyhow::Result;

use super::{Baseline, EITHER_HANDLER, RECORDS, Rows, Task, report};
use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::program::{self, Job, Program, RUST, Records, Round};
use crate::flow::{Load, Payload, kafka};
use crate::output::number;
use crate::report::{Measure, Report, median};

const CLIENT: &str = "java";
const LETTUCE: Baseline = Baseline::new("lettuce");
const SPRING: Baseline = Baseline::new("spring");
const KAFKA: Baseline = Baseline { side: "kafka", variants: &["lz4", "zstd"], target: None };
/// For random bytes and for lone records, which do not shrink.
const KAFKA_UNCOMPRESSED: Baseline = Baseline { variants: &["none"], ..KAFKA };

const BOTH: Task = ("End to end", Job::Both, EITHER_HANDLER);
const SEND: Task = ("Send", Job::Send, RECORDS);
const HANDLE: Task = ("Handle", Job::Handle, EITHER_HANDLER);
const BOTH_EACH: Task = ("End to end, waiting for each", Job::BothEach, RECORDS);

/// Rounds of each side in which the JVM compiles its code.
const WARM_UP: usize = 2;

/// A heap that is resident from the start and never changes size, so that any change of resident size is outside it.
const FIXED_HEAP: &[&str] = &["-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch"];
/// Far below the smallest allocation, which is 16 bytes in the heap and outside it.
const MOST_GROWTH_PER_RECORD: f64 = 1.0;

/// The rows of sending and handling: 100 B against `peers`, and 16 KiB against `large_peers`.
async fn rates(
    rows: &mut Rows<'_>,
    usual: usize,
    peers: &[Baseline],
    large_peers: &[Baseline],
) -> Result<()> {
    let small = records(rows, usual, Payload::Json)?;
    rows.warm_up(WARM_UP, BOTH, &small, peers).await?;
    for task in [BOTH, SEND, HANDLE] {
        rows.rates(task, &small, peers).await?;
    }
    let large = records(rows, 5_000, Payload::Random(16 << 10))?;
    rows.warm_up(1, BOTH, &large, large_peers).await?;
    for task in [SEND, HANDLE] {
        rows.rates(task, &large, large_peers).await?;
    }
    Ok(())
}

/// The rows of latency. A lone record takes other paths than a batch does, so those are warmed up first.
async fn latencies(rows: &mut Rows<'_>, peers: &[Baseline]) -> Result<()> {
    rows.warm_up(1, BOTH_EACH, &records(rows, 15_000, Payload::Json)?, peers).await?;
    let paced = Load::new(rows.bench.size(50, 1_500), Payload::Json);
    rows.latency(&rows.program.records(paced)?, peers).await
}

fn records(rows: &Rows<'_>, usual: usize, payload: Payload) -> Result<Records> {
    rows.program.records(Load::sized(rows.bench, usual, payload))
}

pub(crate) async fn redis(bench: &Bench) -> Result<Report> {
    let (java, env) = (program::java(&[])?, bench.env(Topology::default()).await?);
    let program = Program::start(java, &env, None).await?;
    let (rust, target) = (Baseline::new(RUST), bench.by_format(None, Some(2.0)));
    let peers = [LETTUCE.target(target), SPRING.target(target), rust.target(0.6)];
    let mut rows = Rows::new(bench, &program, &[CLIENT]);
    rates(&mut rows, 500_000, &peers, &[LETTUCE, SPRING, rust]).await?;
    rows.report()
}

pub(crate) async fn kafka(bench: &Bench) -> Result<Report> {
    let (java, env) = (program::java(&[])?, bench.env(Topology::default()).await?);
    let program = Program::start(java, &env, Some(kafka::start(false).await?)).await?;
    let peer = KAFKA.target(bench.by_format(None, Some(1.5)));
    let mut rows = Rows::new(bench, &program, &[CLIENT]);
    rates(&mut rows, 800_000, &[peer], &[KAFKA_UNCOMPRESSED]).await?;
    latencies(&mut rows, &[KAFKA_UNCOMPRESSED]).await?;
    rows.report()
}

pub(crate) async fn latency(bench: &Bench) -> Result<Report> {
    let (java, env) = (program::java(&[])?, bench.env(Topology::default()).await?);
    let program = Program::start(java, &env, None).await?;
    let mut rows = Rows::new(bench, &program, &[CLIENT]);
    latencies(&mut rows, &[LETTUCE, SPRING]).await?;
    rows.report()
}

/// Compares the last tenth of the passes with the second. The first tenth warms the JVM and the allocator up.
pub(crate) async fn memory(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    let (tenth, load) = (bench.pick(1, 5), Load::sized(bench, 200_000, Payload::Json));
    let in_tenths = |tenths: usize| (tenths * tenth * load.records) as f64;
    let (mut rows, mut growth) = (Vec::new(), Vec::new());
    for (variant, way) in [("records", ""), ("batches", ", in batches")] {
        let program = Program::start(program::java(FIXED_HEAP)?, &env, None).await?;
        let round = Round { side: CLIENT, job: Job::Memory, variant };
        let samples = program.memory(round, &program.records(load.clone())?, 10 * tenth).await?;
        for (index, what) in ["Heap after GC", "Resident outside the heap"].into_iter().enumerate() {
            let bytes = |from| median(samples.iter().skip(from * tenth).take(tenth).map(|it| it[index]));
            let (early, late) = (bytes(1), bytes(9));
            let measure = Measure::cost(
                format!("{what} near {} records{way}", number(in_tenths(10))),
                "MB",
                format!("itself near {}", number(in_tenths(2))),
            );
            rows.push(measure.of([(late / 1e6, early / 1e6)])?);
            growth.push((format!("{what}, growth{way}"), (late - early) / in_tenths(8)));
        }
    }
    Ok(growth.into_iter().fold(report(rows)?, |report, (what, bytes)| {
        report.figure(what, bytes, "B/record").at_most(MOST_GROWTH_PER_RECORD)
    }))
}
