//! The checks of each stream, from what the coordinators see in Redis. A check reports a stream once,
//! however many of its shards are concerned.

use std::collections::BTreeSet;

use anyhow::Result;
use rsc::api::StreamShards;
use rsc::{Admin, KeyLayout};
use rsc_protocol::shard::{Inspected, ShardRef};
use rsc_redis::{Primary, Topology};
use rsc_shard::Shards;

use super::report::Level::{Problem, Warning};
use super::report::{Report, advice_for};
use crate::stream::storage::{foreign_readers, unreadable};
use crate::terminal::{count, list};

pub(super) async fn check(
    report: &mut Report,
    admin: &Admin,
    redis: Option<&(Shards, Topology)>,
) -> Result<()> {
    let mut streams = Vec::new();
    for stream in admin.streams().await? {
        match admin.stream_shards(stream.stream_prefix.as_str()).await {
            Err(rsc::Error::UnknownStream(_)) => {}
            storage => streams.push(storage?),
        }
    }
    if let Some((shards, topology)) = redis {
        streams.iter().for_each(|storage| replicas(report, storage, &topology.primaries));
        report.passed("replicas", "every primary has a replica, and every send waits for one");
        same_redis(report, &streams, shards).await;
    }
    streams.iter().for_each(|storage| placement(report, storage));
    report.passed("placement", "each stream's shards differ by at most one between primaries");
    streams.iter().for_each(|storage| guards(report, storage));
    let shards = count(streams.iter().map(|storage| storage.shards.len()).sum::<usize>(), "shard");
    report
        .passed("guards", format!("none is missing from the {shards} of {}", count(streams.len(), "stream")));
    streams.iter().for_each(|storage| retention(report, storage));
    report.passed("retention", "nothing holds trimming back");
    for problem in streams.iter().filter_map(foreign_readers) {
        let advice = "move their readers to the SDK or `rscctl consume`, and remove them with XGROUP DESTROY";
        report.add("format", Problem, problem, advice);
    }
    report.passed("format", "no other program's Redis group reads packed batches");
    Ok(())
}

fn replicas(report: &mut Report, storage: &StreamShards, primaries: &[Primary]) {
    let (name, wanted) = (&storage.stream.stream_prefix, storage.stream.settings.replicas());
    // The coordinators may know a lone server by another name.
    let serves = |primary: &&Primary| {
        let share = storage.primaries.iter().find(|share| share.address == primary.address);
        share.is_none_or(|share| share.shard_count > 0)
    };
    let unmet = |wanted: rsc::MinReplicas| {
        primaries.iter().filter(serves).find_map(|primary| primary.cannot_confirm(wanted))
    };
    if let Some(cause) = unmet(wanted) {
        report.add(
            "replicas",
            Problem,
            format!("sends to stream `{name}` fail, as its minReplicas is {wanted} and {cause}"),
            format!("put that right, or accept the risk with `rscctl stream update {name} --min-replicas 0`"),
        );
    } else if !wanted.waits() && unmet(1.into()).is_none() {
        report.add(
            "replicas",
            Warning,
            format!("sends to stream `{name}` wait for no replica, so a failover can lose them"),
            format!("run `rscctl stream update {name} --min-replicas auto`"),
        );
    }
}

/// Checks that `RSC_REDIS` is the coordinators' Redis, by looking there for a shard that they have just seen.
async fn same_redis(report: &mut Report, streams: &[StreamShards], redis: &Shards) {
    let mut seen = streams.iter().filter_map(|storage| {
        let shard = storage.shards.iter().find(|shard| !shard.removed && shard.problem.is_none())?;
        Some(ShardRef { key: shard.stream_key.clone(), incarnation: storage.stream.incarnation })
    });
    let Some(shard) = seen.next() else { return };
    match redis.inspect(&shard).await {
        Ok(Inspected::Found(_)) => report.passed("redis", "RSC_REDIS names the coordinators' Redis"),
        Ok(Inspected::Missing) => report.add(
            "redis",
            Problem,
            format!("the coordinators see shard `{}`, but the Redis in RSC_REDIS lacks it", shard.key),
            "give RSC_REDIS the server and database of the coordinators' --redis",
        ),
        Err(error) => {
            let advice =
                "if this user should reach the stream, give it the clients' ACL from docs/guides/redis.md";
            report.add("redis", Warning, error.to_string(), advice);
        }
    }
}

fn placement(report: &mut Report, StreamShards { stream, primaries, .. }: &StreamShards) {
    let counts = primaries.iter().map(|primary| primary.shard_count);
    let Some((least, most)) = counts.clone().min().zip(counts.max()).filter(|(least, most)| most - least > 1)
    else {
        return;
    };
    let name = &stream.stream_prefix;
    let remedy = match stream.key_layout {
        KeyLayout::Plain => "use a new stream with `--key-layout balanced`",
        KeyLayout::Balanced => "add shards, which go to the emptiest primaries",
    };
    report.add(
        "placement",
        Warning,
        format!("stream `{name}` has {} on one primary and {least} on another", count(most, "shard")),
        format!("move some of the slots that `rscctl stream describe {name}` lists, or {remedy}"),
    );
}

fn guards(report: &mut Report, storage: &StreamShards) {
    if let Some(problem) = unreadable(storage) {
        let advice = advice_for(&problem).unwrap_or(
            "run this again once Redis answers; the leader rebuilds what is missing within seconds",
        );
        report.add(
            "guards",
            Problem,
            format!("in stream `{}`, {problem}", storage.stream.stream_prefix),
            advice,
        );
    }
}

fn retention(report: &mut Report, StreamShards { stream, shards, .. }: &StreamShards) {
    let name = &stream.stream_prefix;
    for group in BTreeSet::from_iter(shards.iter().filter_map(|shard| shard.pinned_by.as_ref())) {
        report.add(
            "retention",
            Warning,
            format!("group `{group}` is so far behind that it holds back the trimming of stream `{name}`"),
            format!("see why with `rscctl group describe {name} {group}`, or delete the group"),
        );
    }
    let foreign = BTreeSet::from_iter(shards.iter().flat_map(|shard| &shard.foreign_groups));
    if !foreign.is_empty() {
        report.add(
            "retention",
            Warning,
            format!("Redis groups that another program made hold back stream `{name}`: {}", list(foreign)),
            "remove those that nobody reads with XGROUP DESTROY",
        );
    }
    if stream.consumer_groups.is_empty() && shards.iter().any(|shard| shard.length > Some(0)) {
        report.add(
            "retention",
            Warning,
            format!("stream `{name}` has records and no group, so nothing is trimmed"),
            format!("create one with `rscctl group create {name} GROUP`"),
        );
    }
}
