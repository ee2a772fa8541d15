//! The short seeded set. These run side by side, which also shows that runs do not meet.

use std::process::Command;

use crate::harness::{PROGRAM, end_of, has_root, jepsen};

#[test]
fn every_promise_holds_under_every_fault() {
    if !has_root() {
        return;
    }
    let run = jepsen("run --seed 1 --time 0s --faults all").exits(0);
    let verdicts = run.stdout.lines().filter_map(|line| line.split_whitespace().nth(1));
    assert_eq!(verdicts.filter(|&verdict| verdict == "held").count(), 21, "{}", run.stdout);

    assert!(run.stderr.contains("change-format: ") && run.stdout.contains("batches seen"), "{}", run.stderr);
    for proof in ["change-order: ", "splits, and then a merge", "was held and trimmed", "a held key moved"] {
        assert!(run.stderr.contains(proof), "{proof}: {}", run.stderr);
    }

    let report = &run.reports()[0];
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.contains("orders/billing") && page.contains("packets dropped"));
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("url("));

    let again = end_of(Command::new(PROGRAM).arg("check").arg(report.parent().unwrap())).exits(0);
    assert_eq!(again.last_line(), run.last_line());
}

#[test]
fn a_flush_and_a_rollback_are_reported_and_a_users_lines_all_go_through() {
    let input = tempfile::NamedTempFile::new().unwrap();
    let lines = String::from_iter((0..300).map(|n| format!("{{\"city\":\"c{}\"}}\n", n % 7)));
    std::fs::write(&input, lines).unwrap();
    let words = "run --seed 6 --time 0s --workloads records,toolkit --faults flush,rollback --min-replicas 0 --key-field city --input-rate 40";
    let run = end_of(Command::new(PROGRAM).args(words.split(' ')).arg("--input").arg(input.path())).exits(0);
    assert_eq!(run.status_of("reported-loss"), "held");
    assert!(run.stderr.contains("Of the input's 300 lines"), "{}", run.stderr);
}

/// A run in which `promise` must be exercised and every promise hold.
fn holds(promise: &str, words: &str) {
    let run = jepsen(&format!("run --time 0s {words}")).exits(0);
    assert_eq!(run.status_of(promise), "held", "{}", run.stdout);
}

const WRITERS: &str = "--workloads records,toolkit,event-store";

#[test]
fn sentinel_switchovers_with_two_replicas_lose_no_acknowledged_write() {
    let faults = "--faults sentinel-failover,replace-frozen-primary,spare-replica";
    holds("safe-switchover", &format!("--seed 1 --redis sentinel --replicas 2 {WRITERS} {faults}"));
}

#[test]
fn sentinel_switchovers_with_one_replica_lose_no_acknowledged_write() {
    let faults = "--format packed --faults sentinel-failover,switchover-in-reshard";
    holds("safe-switchover", &format!("--seed 2 --redis sentinel {WRITERS} {faults}"));
}

#[test]
fn a_sentinel_switchover_is_as_safe_when_one_confirmation_of_two_is_asked_for() {
    let redis = "--redis sentinel --replicas 2 --min-replicas 1";
    holds("safe-switchover", &format!("--seed 3 {redis} {WRITERS} --faults sentinel-failover"));
}

#[test]
fn cluster_switchovers_are_safe_when_one_confirmation_of_two_is_asked_for() {
    let faults = "--faults cluster-failover,force-failover";
    holds("safe-switchover", &format!("--seed 4 --replicas 2 --min-replicas 1 {WRITERS} {faults}"));
}

#[test]
fn a_loss_is_reported_though_the_leader_or_every_witness_dies_with_it() {
    holds(
        "reported-loss",
        "--seed 5 --redis sentinel --workloads records --faults old-dump-with-leader,blackout",
    );
}

#[test]
fn a_short_rollback_of_acknowledged_records_is_reported() {
    let redis = "--redis sentinel --min-replicas 0";
    holds("reported-loss", &format!("--seed 8 {redis} --workloads records --faults rollback-with-leader"));
}

#[test]
fn a_loss_is_reported_in_and_after_a_reshard() {
    holds(
        "reported-loss",
        "--seed 7 --format packed --workloads records --faults flush-in-reshard,old-dump-after-reshard",
    );
}

#[test]
fn metadata_stays_linearizable_on_five_nodes_over_a_campaign() {
    if !has_root() {
        return;
    }
    let faults = "--faults partition-minority,partition-bridge,kill-coordinators";
    let campaign =
        jepsen(&format!("campaign --seed 2 --total 2s --time 1s --nodes 5 --workloads metadata {faults}"));
    let campaign = campaign.exits(0);
    assert_eq!(campaign.status_of("durable-metadata"), "held");
    assert_eq!(campaign.reports().len(), 2);
    assert!(campaign.stderr.contains("--seed 3 "), "{}", campaign.stderr);
}

/// The program, without the right to make namespaces.
fn unprivileged(words: &str) -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "setpriv" } else { PROGRAM });
    if nix::unistd::geteuid().is_root() {
        command.args(["--bounding-set=-all", "--inh-caps=-all", PROGRAM]);
    }
    command.args(words.split(' '));
    command
}

#[test]
fn without_root_it_runs_process_faults_on_loopback_and_says_so() {
    let words = "run --seed 4 --time 0s --format packed --workloads trimming --faults kill-leader,freeze-consumer,reshard";
    let run = end_of(&mut unprivileged(words)).exits(0);
    assert!(run.stderr.contains("on loopback") && run.stdout.contains("no root"), "{}", run.stdout);
    assert_eq!(run.status_of("no-loss"), "held");
}

#[test]
fn a_named_fault_that_cannot_run_proves_nothing() {
    let run = end_of(&mut unprivileged("run --faults packet-loss")).exits(2);
    assert!(run.stderr.contains("packet-loss needs root"), "{}", run.stderr);
    assert_eq!(run.last_line(), "inconclusive: 0 records, 0 faults, 0 violations");
}

#[test]
fn a_coordinator_that_does_not_start_proves_nothing() {
    let run = jepsen("run --faults kill-leader --coordinator /bin/false").exits(2);
    assert!(run.stderr.contains("coordinator-1 ended"), "{}", run.stderr);
}
