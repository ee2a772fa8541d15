//! Records a second against other brokers.

use anyhow::Result;

use super::pipelines::STAGE;
use super::throughput::DURABLY;
use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::peer::{Broker, Peer};
use crate::flow::stage::Stage;
use crate::flow::{Load, Payload, Workload, kafka, nats};
use crate::report::{Measure, Report};

const ROUNDS: usize = 3;

#[derive(PartialEq)]
enum Work {
    EndToEnd,
    /// The same with two copies on disk.
    Durable,
    /// A backlog through a stage.
    Stage,
}

struct Plan {
    work: Work,
    records: usize,
    /// Rounds of each variant that are not counted.
    warm_up: usize,
    target: Option<f64>,
}

pub(crate) async fn kafka(bench: &Bench) -> Result<Report> {
    let plan =
        Plan { work: Work::EndToEnd, records: 800_000, warm_up: 2, target: bench.by_format(None, Some(2.0)) };
    against(bench, kafka::start(false).await?, plan).await
}

pub(crate) async fn kafka_durable(bench: &Bench) -> Result<Report> {
    let plan = Plan { work: Work::Durable, records: 500_000, warm_up: 2, target: None };
    against(bench, kafka::start(true).await?, plan).await
}

pub(crate) async fn kafka_stage(bench: &Bench) -> Result<Report> {
    let plan = Plan { work: Work::Stage, records: 400_000, warm_up: 2, target: Some(2.0) };
    against(bench, kafka::start_for_stages().await?, plan).await
}

pub(crate) async fn nats(bench: &Bench) -> Result<Report> {
    let plan =
        Plan { work: Work::EndToEnd, records: 400_000, warm_up: 0, target: Some(bench.by_format(1.5, 6.0)) };
    against(bench, nats::start(false)?, plan).await
}

pub(crate) async fn nats_durable(bench: &Bench) -> Result<Report> {
    let plan = Plan { work: Work::Durable, records: 200_000, warm_up: 0, target: None };
    against(bench, nats::start(true)?, plan).await
}

/// The headline is against the peer's faster variant.
async fn against(bench: &Bench, broker: Broker, plan: Plan) -> Result<Report> {
    let load = Load::sized(bench, plan.records, Payload::Json);
    let env = bench.env(Topology { durable: plan.work == Work::Durable, ..Topology::default() }).await?;
    let mut peer = Peer::connect(broker, &load).await?;
    for _ in 0..bench.pick(0, plan.warm_up) {
        peer.rates().await?;
    }
    let ours = async || match plan.work {
        Work::EndToEnd | Work::Durable => Workload::EndToEnd.ours(&env, &load).await,
        Work::Stage => Stage::ExactlyOnce.run(&env, &load).await,
    };
    let rounds = bench.interleave(ROUNDS, ours, async || peer.rates().await).await?;

    let compare = |variant: usize| {
        let what = match plan.work {
            Work::EndToEnd => "End to end",
            Work::Durable => DURABLY,
            Work::Stage => STAGE,
        };
        Measure::rate(what, "records/s", format!("{}, {}", peer.name, peer.variants[variant]))
            .of(rounds.iter().map(|(ours, theirs)| (ours.rate(), theirs[variant])))
    };
    let mut rows = [compare(0)?, compare(1)?];
    rows.sort_by(|a, b| b.baseline.total_cmp(&a.baseline));
    let [mut faster, slower] = rows;
    faster.measure.target = plan.target;
    Ok(Report::new(faster).and(slower))
}
