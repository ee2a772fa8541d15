//! Runs the program. No test asserts a speed.

mod coordination;
mod frame;

use std::process::Command;

use serde_json::Value;

fn bench() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rsc-bench"))
}

/// Runs a scenario at its tiny size, and returns its line of JSON.
fn smoke(scenario: &str) -> Value {
    let output = bench().args([scenario, "--tiny", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let line: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
    assert_eq!(line["scenario"], scenario);
    for figure in ["ours", "baseline", "ratio"] {
        assert!(line[figure].as_f64().unwrap() > 0.0, "{line}");
    }
    line
}

#[test]
fn produce() {
    smoke("produce");
}

#[test]
fn consume() {
    smoke("consume");
}

#[test]
fn end_to_end_cluster() {
    smoke("end-to-end-cluster");
}

#[cfg(feature = "nats")]
#[test]
fn nats() {
    smoke("nats");
}

#[test]
fn latency() {
    smoke("latency");
}

#[test]
fn idle() {
    smoke("idle");
}

#[test]
fn neighbours() {
    smoke("neighbours");
}

#[test]
fn memory() {
    smoke("memory");
}

#[test]
fn parallel_keys() {
    smoke("parallel-keys");
}

#[test]
fn event_store() {
    smoke("event-append");
    smoke("event-load");
}

#[test]
fn toolkit() {
    for scenario in ["local-read", "near-cache", "change", "events", "request", "churn"] {
        smoke(scenario);
    }
}
