//! Every scenario, in the order of the table in the docs.

mod autoscale;
mod balance;
mod coordination;
mod event_store;
mod idle;
mod key_order;
mod languages;
mod latency;
mod memory;
mod near_cache;
mod neighbours;
mod parallel_keys;
mod peers;
mod pipelines;
mod post;
mod steady;
mod storage;
mod throughput;
mod toolkit;

use self::languages::{java, python};
use crate::bench::Scenario;

/// A row has the `--help` text, the name and the function. What follows those are [`Scenario`]'s methods.
macro_rules! scenarios {
    ($(#[doc = $about:literal] $name:literal => $run:path
        $(, $option:ident $($child:path)?)*;)*) => {
        pub(crate) const ALL: &[Scenario] = &[$(
            Scenario::new($name, $about.trim_ascii_start(), |bench| Box::pin($run(bench)))
                $(.$option($(|args| Box::pin($child(args)))?))*,
        )*];
    };
}

scenarios! {
    // Records
    /// Sending, against pipelined XADD
    "produce" => throughput::produce, in_either_format, on_own_cluster;
    /// Handling a backlog, against XREADGROUP and XACK
    "consume" => throughput::consume, in_either_format, on_own_cluster;
    /// Sending and handling at once
    "end-to-end" => throughput::end_to_end, in_either_format, on_own_cluster;
    /// The same on three primaries
    "end-to-end-cluster" => throughput::end_to_end_cluster, in_either_format;
    /// The same with an append-only file and a replica
    "end-to-end-durable" => throughput::end_to_end_durable, in_either_format;
    /// Sending and handling at once, against Kafka
    "kafka" => peers::kafka, in_either_format;
    /// The same with two copies on disk
    "kafka-durable" => peers::kafka_durable, in_either_format;
    /// Sending and handling at once, against NATS JetStream
    "nats" => peers::nats, in_either_format;
    /// The same with two copies on disk
    "nats-durable" => peers::nats_durable, in_either_format;
    /// Redis's memory for each record, against plain entries
    "storage" => storage::run, in_either_format;
    /// From send to handler at 1,000 records a second
    "latency" => latency::run, in_either_format, on_own_cluster;
    /// One shard and a slow handler, 32 keys at once
    "parallel-keys" => parallel_keys::run, on_own_cluster;
    /// `rscctl consume --post` to a local endpoint, against an HTTP client alone
    "post" => post::run, in_either_format, on_own_cluster;
    /// A consumer of 256 shards with nothing to do
    "idle" => idle::run, in_either_format, on_own_cluster;
    /// Redis's CPU, and another stream's latency, beside idle streams at the limits
    "neighbours" => neighbours::run;
    /// The SDK's memory behind a full stream or a slow handler
    "memory" => memory::run, in_either_format, child memory::child;
    // Pipelines
    /// A stage, against the same work done at least once
    "stage" => pipelines::stage, in_either_format;
    /// A stage, against Kafka's transactional loop
    "stage-kafka" => peers::kafka_stage, in_either_format;
    /// From a send through a stage to a handler, against one hop and against Kafka
    "stage-latency" => pipelines::stage_latency, in_either_format;
    /// A named producer, against an ordinary one
    "import" => pipelines::import, in_either_format;
    // Python
    /// The Python package, against redis-py
    "python" => python::redis, in_either_format;
    /// The same, against confluent-kafka
    "python-kafka" => python::kafka, in_either_format;
    /// From send to handler in Python, against redis-py
    "python-latency" => python::latency, in_either_format;
    // Java
    /// The Java client, against Lettuce, Spring Data Redis and the Rust SDK
    "java" => java::redis, in_either_format;
    /// The same and its latency, against Kafka's clients
    "java-kafka" => java::kafka, in_either_format;
    /// From send to handler in Java, against Lettuce and Spring Data Redis
    "java-latency" => java::latency, in_either_format;
    /// The Java client's heap and native memory over ten million records
    "java-memory" => java::memory, in_either_format;
    // Groups ordered by key
    /// 8 and 32 members drain a backlog in one shard, against one member
    "elastic-drain" => key_order::drain::even, in_either_format, on_own_cluster;
    /// 32 members drain one with skewed keys, against what the busiest key allows
    "skewed-drain" => key_order::drain::skewed, in_either_format, on_own_cluster;
    /// The other keys while 1 % fail, through a reshard
    "key-isolation" => key_order::isolation::run, in_either_format, on_own_cluster;
    /// A group ordered by key that keeps up, against one ordered by shard
    "keeping-up" => key_order::keeping_up::run, in_either_format;
    // Autoscaling and balance
    /// From a rise of the write rate until the stream has the shards for it
    "autoscale" => autoscale::run, on_own_cluster;
    /// The busiest of four members, one of them slow, against the best possible
    "balance" => balance::run, in_either_format, on_own_cluster;
    // Coordination
    /// The pause of a shard at a graceful join or leave
    "handover" => coordination::handover::run;
    /// From a consumer's death until another reads its shards
    "takeover" => coordination::takeover::run, child coordination::takeover::victim;
    /// The pause at a reshard from 16 to 32 shards
    "reshard" => coordination::reshard::run, on_own_cluster;
    /// From the leader's death to the next write, against etcd
    "failover" => coordination::failover::run;
    /// Elections with every core busy, for 20 s times --scale
    "busy-cores" => coordination::busy::run;
    /// Metadata changes a second, against etcd
    "changes" => coordination::changes::run;
    /// The leader's cost with 10,000 members in 1,000 groups
    "members" => coordination::members::run, child coordination::members::host;
    /// 1,000 members join a group of 1,024 shards at once
    "joins" => coordination::joins::run;
    /// One join among 10,000 members and 100,000 shards, in memory
    "assignor" => coordination::assignor::run, on_own_cluster;
    // Toolkit
    /// A read of a replicated map
    "local-read" => toolkit::local_read;
    /// A hit in the near cache, and the caches' memory under churn
    "near-cache" => near_cache::run;
    /// From a write to a map until another copy has it
    "change" => toolkit::change;
    /// Batched events, from publisher to subscriber
    "events" => toolkit::events;
    /// A request and its answer
    "request" => toolkit::request;
    /// Memory while keys, events, calls and handles come and go
    "churn" => toolkit::churn;
    // Event store
    /// Concurrent appends of one event each, relay included
    "event-append" => event_store::append, in_either_format;
    /// Loading from a snapshot, as the history grows tenfold
    "event-load" => event_store::load, in_either_format;
}
