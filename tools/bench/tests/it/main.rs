//! Runs the program. No test asserts a speed.

mod cli;

use std::process::Command;

use serde_json::Value;

fn bench() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rsc-bench"))
}

/// Runs a scenario at its tiny size, with its own checks on.
fn smoke(scenario: &str) {
    let output = bench().args([scenario, "--tiny", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let line: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    assert_eq!(line["scenario"], scenario);
    for figure in ["ours", "baseline", "ratio"] {
        assert!(line[figure].as_f64().unwrap() > 0.0, "{line}");
    }
}

macro_rules! smoke_tests {
    ($($scenario:ident),*) => {$(
        #[test]
        fn $scenario() {
            smoke(&stringify!($scenario).replace('_', "-"));
        }
    )*};
}

smoke_tests! {
    produce, consume, end_to_end_cluster, latency, idle, neighbours, memory, parallel_keys, event_append, event_load,
    handover, takeover, reshard, failover, busy_cores, changes, members, joins, assignor, local_read, near_cache,
    change, events, request, churn
}
#[cfg(feature = "nats")]
smoke_tests! { nats }
