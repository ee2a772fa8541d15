//! The Python package against `redis-py` and `confluent-kafka`.

use anyhow::Result;

use super::{Baseline, EITHER_HANDLER, RECORDS, Rows, Task};
use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::program::{self, Job, Program, Records, Round};
use crate::flow::{Load, Payload, kafka};
use crate::report::Report;

const CLIENTS: &[&str] = &["blocking", "asyncio"];
const REDIS_PY: Baseline = Baseline::new("redis");

const BOTH: Task = ("End to end", Job::Both, RECORDS);
const SEND: Task = ("Send", Job::Send, RECORDS);
const SEND_EACH: Task = ("Send and wait for each", Job::SendEach, RECORDS);
const HANDLE: Task = ("Handle", Job::Handle, EITHER_HANDLER);

fn records(bench: &Bench, program: &Program<'_>, usual: usize, payload: Payload) -> Result<Records> {
    // Python does the work, so the size does not depend on how this program was built.
    program.records(Load::new(bench.size(200, usual), payload))
}

pub(crate) async fn redis(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let program = Program::start(python, &env, None).await?;
    let small = records(bench, &program, 100_000, Payload::Json)?;
    let few = records(bench, &program, 2_000, Payload::Json)?;
    let large = records(bench, &program, 3_000, Payload::Random(16 << 10))?;
    let mut rows = Rows::new(bench, &program, CLIENTS);
    for task in [BOTH, SEND, HANDLE] {
        rows.rates(task, &small, &[REDIS_PY.target(bench.by_format(1.0, 2.0))]).await?;
    }
    for (task, load) in [(SEND_EACH, &few), (SEND, &large), (HANDLE, &large)] {
        rows.rates(task, load, &[REDIS_PY]).await?;
    }
    rows.report()
}

pub(crate) async fn kafka(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let program = Program::start(python, &env, Some(kafka::start(false).await?)).await?;
    let load = records(bench, &program, 300_000, Payload::Json)?;
    for _ in 0..bench.pick(0, 3) {
        program.run(Round { side: "kafka", job: Job::Both, variant: "lz4" }, &load).await?;
    }
    let peer =
        Baseline { side: "kafka", variants: &["lz4", "none"], target: bench.by_format(None, Some(1.0)) };
    let mut rows = Rows::new(bench, &program, CLIENTS);
    for task in [BOTH, SEND, HANDLE] {
        rows.rates(task, &load, &[peer]).await?;
    }
    rows.report()
}

pub(crate) async fn latency(bench: &Bench) -> Result<Report> {
    let (python, env) = (program::python()?, bench.env(Topology::default()).await?);
    let program = Program::start(python, &env, None).await?;
    let mut rows = Rows::new(bench, &program, CLIENTS);
    rows.latency(&records(bench, &program, 2_000, Payload::Json)?, &[REDIS_PY]).await?;
    rows.report()
}
