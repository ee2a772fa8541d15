//! What exactly-once costs: stages and named producers, against the same work without the promise.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::latency;
use crate::bench::Bench;
use crate::environment::Topology;
use crate::flow::import::Import;
use crate::flow::peer::Peer;
use crate::flow::stage::Stage;
use crate::flow::{Load, Payload, Rounds, SHARDS, Workload, ensure_stored, kafka, sdk};
use crate::report::{Measure, Report, quantile};

pub(super) const STAGE: &str = "A stage, exactly once";

pub(crate) async fn stage(bench: &Bench) -> Result<Report> {
    let (env, load) = (bench.env(Topology::default()).await?, Load::sized(bench, 400_000, Payload::Json));
    let ours = async || Stage::ExactlyOnce.run(&env, &load).await;
    let costs = bench.interleave(5, ours, async || Stage::AtLeastOnce.run(&env, &load).await).await?;
    let rounds = Rounds::new(STAGE, "the same stage, at least once".into(), costs);
    Ok(Report::new(rounds.rate(0.8)?).and(rounds.server_cpu()?).and(rounds.client_cpu()?))
}

pub(crate) async fn import(bench: &Bench) -> Result<Report> {
    let (env, load) = (bench.env(Topology::default()).await?, Load::sized(bench, 500_000, Payload::Json));
    let named = async || Workload::Produce.run(&env, Import::create(&env).await?, &load).await;
    let costs = bench.interleave(5, named, async || Workload::Produce.ours(&env, &load).await).await?;
    let rounds = Rounds::new("Send under a name", "an ordinary producer".into(), costs);
    Ok(Report::new(rounds.rate(None)?).and(rounds.server_cpu()?).and(rounds.client_cpu()?))
}

pub(crate) async fn stage_latency(bench: &Bench) -> Result<Report> {
    let env = bench.env(Topology::default()).await?;
    // The first records open connections and load scripts, and are not counted.
    let warm_up = bench.pick(0, 200);
    let load = Load::new(warm_up + bench.size(50, 1500), Payload::Json);
    let stream = async || sdk::Stream::create(&env, SHARDS).await;
    let through_stage = async || {
        let (input, output) = (stream().await?, stream().await?);
        let mut stage = Stage::ExactlyOnce.start(&input, &output, Arc::new(())).await?;
        let round = stage.during(latency::between(&input, &output, &load)).await?;
        stage.finish().await?;
        ensure_stored(&output, &load).await?;
        env.clear().await.map(|()| round.times)
    };
    let one_hop = async || {
        let round = latency::through_sdk(&stream().await?, &load).await?;
        env.clear().await.map(|()| round.times)
    };
    let hops = bench.interleave(3, through_stage, one_hop).await?;

    // Kafka starts only now, or its compiler's threads would be in our p99.
    let mut peer = Peer::connect(kafka::start(false).await?, &load).await?;
    let mut their_round = async || {
        let nanos = peer.ask(kafka::STAGE_LATENCY).await?;
        ensure!(nanos.len() == load.records, "Kafka timed {} of {} records", nanos.len(), load.records);
        Ok(Vec::from_iter(nanos.into_iter().map(|nanos| nanos / 1e6)))
    };
    for _ in 0..bench.pick(0, 1) {
        their_round().await?;
    }
    let mut loops = Vec::new();
    for (ours, _) in &hops {
        loops.push((ours.clone(), their_round().await?));
    }

    let at = |share| move |times: &Vec<f64>| quantile(times[warm_up..].iter().copied(), share);
    let measure = |which: &str, against: &str| {
        Measure::cost(format!("Send to handler through a stage, {which}"), "ms", against)
    };
    let (hop, kafka) = ("one plain hop", format!("{}, in transactions", peer.name));
    Ok(Report::new(measure("p99", hop).target(1.0 / 3.0).by(&hops, at(0.99))?)
        .and(measure("median", hop).by(&hops, at(0.5))?)
        .and(measure("p99", &kafka).target(10.0).by(&loops, at(0.99))?)
        .and(measure("median", &kafka).by(&loops, at(0.5))?))
}
