//! What order by key costs a group that needs none of it: its handler is fast, and never fails.

use anyhow::Result;
use rsc::GroupOrder;
use rsc::api::UpdateGroup;

use crate::bench::Bench;
use crate::environment::{Environment, Topology};
use crate::flow::{Load, Payload, Rounds, SHARDS, Workload, sdk};
use crate::report::{Measure, Report, quantile};
use crate::scenarios::latency;

const AGAINST: &str = "a group ordered by shard";

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let (env, load) = (bench.env(Topology::default()).await?, Load::sized(bench, 500_000, Payload::Json));
    let cost = async |order| Workload::EndToEnd.run(&env, stream(&env, order).await?, &load).await;
    let costs =
        bench.interleave(7, async || cost(GroupOrder::Key).await, async || cost(GroupOrder::Shard).await);
    let rounds = Rounds::new("End to end, ordered by key", AGAINST.into(), costs.await?);

    let load = Load::new(bench.size(50, 1000), Payload::Json);
    let median = async |order| {
        let round = latency::through_sdk(&stream(&env, order).await?, &load).await?;
        env.clear().await.map(|()| quantile(round.times, 0.5))
    };
    let measure = Measure::cost("Send to handler, ordered by key, median", "ms", AGAINST);
    let latency = bench.compare(
        measure,
        3,
        async || median(GroupOrder::Key).await,
        async || median(GroupOrder::Shard).await,
    );
    Ok(Report::new(rounds.rate(0.95)?)
        .and(rounds.server_cpu()?)
        .and(rounds.client_cpu()?)
        .and(latency.await?))
}

async fn stream(env: &Environment, order: GroupOrder) -> Result<sdk::Stream<'_>> {
    let (admin, stream) = (env.client.admin(), sdk::Stream::create(env, SHARDS).await?);
    let update = UpdateGroup { order: Some(order), ..UpdateGroup::default() };
    for group in admin.groups(&stream.name).await? {
        admin.update_group(&stream.name, group.consumer_group.as_str(), &update).await?;
    }
    Ok(stream)
}
