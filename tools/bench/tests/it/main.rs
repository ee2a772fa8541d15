//! Runs the program. No test asserts a speed.

mod cli;

use std::process::Command;

use serde_json::Value;

fn bench() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rsc-bench"))
}

/// Runs a scenario at its tiny size, with its own checks on, and returns its line of JSON.
fn smoke(mut command: Command, scenario: &str, format: &str) -> Value {
    let output = command.args([scenario, "--tiny", "--json", "--format", format]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let line: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    assert_eq!([&line["scenario"], &line["format"]], [scenario, format]);
    for figure in ["ours", "baseline", "ratio"] {
        assert!(line[figure].as_f64().unwrap() > 0.0, "{line}");
    }
    line
}

macro_rules! smoke_tests {
    ($format:ident: $($(#[$attribute:meta])? $scenario:ident),*) => {
        mod $format {$(
            #[test]
            $(#[$attribute])?
            fn $scenario() {
                crate::smoke(crate::bench(), &stringify!($scenario).replace('_', "-"), stringify!($format));
            }
        )*}
    };
}

smoke_tests! {
    plain: produce, consume, latency, idle, neighbours, memory, parallel_keys, post, event_append, event_load, handover,
    takeover, reshard, failover, busy_cores, changes, members, joins, assignor, local_read, near_cache, change, events,
    request, churn, elastic_drain, key_isolation, autoscale, balance, stage
}

smoke_tests! {
    packed: produce, consume, end_to_end_cluster, end_to_end_durable, latency, skewed_drain, keeping_up, import,
    #[ignore = "needs tools/setup/kafka"] kafka,
    #[ignore = "needs tools/setup/kafka"] kafka_durable,
    #[ignore = "needs tools/setup/kafka"] stage_kafka,
    #[ignore = "needs tools/setup/kafka"] stage_latency,
    #[ignore = "needs tools/setup/python-bench"] python,
    #[ignore = "needs tools/setup/python-bench and kafka"] python_kafka,
    #[ignore = "needs tools/setup/python-bench"] python_latency,
    #[ignore = "needs tools/setup/java-bench"] java,
    #[ignore = "needs tools/setup/java-bench and kafka"] java_kafka,
    #[ignore = "needs tools/setup/java-bench"] java_latency,
    #[ignore = "needs tools/setup/java-bench"] java_memory,
    #[ignore = "needs tools/setup/nats"] nats,
    #[ignore = "needs tools/setup/nats"] nats_durable
}
