//! The verdict as text for the terminal. The page shares its wording.

use crate::check::index::Index;
use crate::check::{Batches, Counts, Finding, Slices, Status, Verdict, Violations};
use crate::history::{History, Time};

pub(crate) fn last_line(status: Status, Counts { records, faults, violations }: Counts) -> String {
    format!("{}: {records} records, {faults} faults, {violations} violations", status.word())
}

pub(super) fn seconds(history: &History, at: Time) -> f64 {
    at.saturating_sub(history.start()) as f64 / 1e6
}

/// What a checker judged, and what it could not.
pub(super) fn remark(finding: &Finding) -> String {
    Vec::from_iter(finding.evidence.iter().chain(&finding.doubt).map(String::as_str)).join("; ")
}

/// The time, author and words of each event in the example.
pub(super) fn example(
    history: &History,
    index: &Index,
    violations: &Violations,
) -> Vec<(f64, String, String)> {
    let events = violations.example.iter().map(|when| &history.events[when.event]);
    events.map(|event| (seconds(history, event.at), index.process_name(event.by), event.describe())).collect()
}

pub(crate) fn text(history: &History, index: &Index, verdict: &Verdict) -> String {
    let mut text = String::new();
    for (promise, finding) in &verdict.promises {
        text += format!("{promise:<24} {:<13} {}", finding.status().word(), remark(finding)).trim_end();
        text.push('\n');
        for (kind, violations) in &finding.violations {
            text += &format!("  {} × {kind}. The smallest: {}\n", violations.count, violations.summary);
            for (at, who, what) in example(history, index, violations) {
                text += &format!("  {at:10.3} s  {who} {what}\n");
            }
        }
    }
    if let Some(Batches { count, records, resumed_inside }) = verdict.batches {
        text += &format!(
            "packed: {count} batches seen, with {records} records; {resumed_inside} grants began inside one\n"
        );
    }
    if let Some(Slices { splits, merges, moved }) = verdict.slices {
        text += &format!(
            "by key: {splits} splits and {merges} merges; {moved} held records moved to another shard\n"
        );
    }
    for doubt in &verdict.doubts {
        text += &format!("doubt: {doubt}\n");
    }
    if !history.header.namespaces {
        text += "note: this run had no root, so it had process faults only\n";
    }
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}
