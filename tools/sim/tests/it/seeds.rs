//! The simulator on a short set of seeds.

use std::process::Command;

use rsc_sim::{Campaign, Coverage, Promise, Run, Violation, run};

#[test]
fn a_short_campaign_keeps_every_promise_and_covers_everything() {
    // Any change to the product reshuffles what each seed does. So a rare path gets more seeds, up to the
    // size at which the command calls it a gap too.
    let mut gaps = Coverage::default().gaps();
    for seeds in std::iter::once(0..600).chain((600..2000).step_by(100).map(|from| from..from + 100)) {
        let campaign = Campaign::run(seeds.clone(), 2, None);
        assert_eq!(campaign.seeds, seeds.end - seeds.start);
        assert!(campaign.failures.is_empty(), "{campaign}");
        let missed = campaign.coverage.gaps();
        gaps.retain(|gap| missed.contains(gap));
        if gaps.is_empty() {
            return;
        }
    }
    panic!("never occurred: {gaps:?}");
}

#[test]
fn a_seed_replays_line_for_line_in_another_process() {
    let mut traces = Vec::new();
    for seed in 0..8 {
        let mut replay = Command::new(env!("CARGO_BIN_EXE_rsc-sim"));
        let output = replay.args(["--replay", &seed.to_string()]).output().unwrap();
        let trace = run(seed, true).trace.unwrap();
        assert!(trace.lines().count() > 50 && !traces.contains(&trace), "seed {seed}");
        assert!(
            output.stdout == format!("{trace}seed {seed} keeps every promise\n").as_bytes(),
            "seed {seed}"
        );
        traces.push(trace);
    }
}

#[test]
fn neither_a_trace_nor_the_number_of_threads_changes_a_run() {
    for seed in 8..16 {
        assert_eq!(Run { trace: None, ..run(seed, true) }, run(seed, false), "seed {seed}");
    }
    assert_eq!(Campaign::run(0..8, 1, None).to_string(), Campaign::run(0..8, 3, None).to_string());
}

#[test]
fn a_report_names_the_promise_and_the_command_that_replays_it() {
    let mut campaign = Campaign::default();
    let violation = Violation { promise: Promise::KeyOrder, at: Default::default(), detail: "why".into() };
    campaign.failures.insert(17, violation);
    let report = campaign.to_string();
    assert!(report.contains("seed 17 violates key-order") && report.contains("-- --replay 17"), "{report}");
}

#[test]
fn a_long_campaign_in_which_nothing_happened_has_gaps() {
    let mut campaign = Campaign::default();
    campaign.seeds = 2000;
    assert!(campaign.to_string().contains("never occurred: message dropped"));
}
