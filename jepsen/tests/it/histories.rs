//! `rsc-jepsen check`.

use std::process::Command;

use crate::harness::{PROGRAM, end_of, jepsen};

/// It has every kind of event, and breaks every promise but two.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-v1.jsonl");

#[test]
fn a_history_of_format_1_is_judged_and_its_violations_are_shown() {
    let check = end_of(Command::new(PROGRAM).args(["check", FORMAT_1, "--report", "page.html"])).exits(1);
    assert_eq!(check.last_line(), "violated: 2 records, 1 faults, 6 violations");
    for promise in
        ["reported-loss", "stored-once", "key-order", "one-owner", "durable-metadata", "convergence"]
    {
        assert_eq!(check.status_of(promise), "violated", "{}", check.stdout);
    }
    let page = std::fs::read_to_string(&check.reports()[0]).unwrap();
    assert!(page.contains("A promise was violated") && page.contains("asks node 1 to read name 0"));
}

#[test]
fn a_history_that_cannot_be_read_proves_nothing() {
    let check = jepsen("check missing.jsonl").exits(2);
    assert!(check.stderr.contains("cannot read the history missing.jsonl"), "{}", check.stderr);
}
