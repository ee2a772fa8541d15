//! Tells a verdict to people: as text, and as one HTML page that needs no other file.
//!
//! A history may come from anywhere, so all of its text is escaped for where it goes.

mod charts;
mod page;
mod svg;

pub(crate) use self::page::html;
use crate::check::facts::Facts;
use crate::check::{Counts, Finding, Status, Verdict, Violations};
use crate::history::{History, Time};

pub(crate) fn last_line(status: Status, Counts { records, faults, violations }: Counts) -> String {
    format!("{}: {records} records, {faults} faults, {violations} violations", status.word())
}

fn seconds(history: &History, at: Time) -> f64 {
    at.saturating_sub(history.start()) as f64 / 1e6
}

/// What a checker judged, and what it could not.
fn remark(finding: &Finding) -> String {
    Vec::from_iter(finding.evidence.iter().chain(&finding.doubt).map(String::as_str)).join("; ")
}

/// The time, author and words of each event in the example.
fn example(history: &History, facts: &Facts, violations: &Violations) -> Vec<(f64, String, String)> {
    let events = violations.example.iter().map(|mark| &history.events[mark.event]);
    events.map(|event| (seconds(history, event.at), facts.process_name(event.by), event.describe())).collect()
}

pub(crate) fn text(history: &History, facts: &Facts, verdict: &Verdict) -> String {
    let mut text = String::new();
    for (promise, finding) in &verdict.promises {
        text += format!("{promise:<24} {:<13} {}", finding.status().word(), remark(finding)).trim_end();
        text.push('\n');
        for (kind, violations) in &finding.violations {
            text += &format!("  {} × {kind}. The smallest: {}\n", violations.count, violations.summary);
            for (at, who, what) in example(history, facts, violations) {
                text += &format!("  {at:10.3} s  {who} {what}\n");
            }
        }
    }
    for doubt in &verdict.doubts {
        text += &format!("doubt: {doubt}\n");
    }
    if !history.header.namespaces {
        text += "note: this run had no root, so it had process faults only\n";
    }
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::script::{A, Script};
    use crate::history::What;

    #[test]
    fn a_historys_text_stays_text() {
        let hostile = || String::from("<script>\"&\x1b[2J");
        let mut script = Script::new();
        script.harness(What::Stream { name: hostile(), trims: false });
        script.harness(What::Group { stream: hostile(), name: hostile() });
        script.harness(What::Struck { strike: 1, fault: hostile() });
        script.harness(What::Held { strike: 1, proof: hostile() });
        script.harness(What::Crashed { name: hostile(), log: hostile() });
        script.harness(What::Aborted { why: hostile() });
        let (grant, record) = (script.assign(A, 0, 1), script.store(0));
        script.handle(A, grant, record);
        let mut history = script.history();
        history.header.command = hostile();

        let facts = Facts::of(&history.events);
        let verdict = Verdict::of(&history, &facts);
        let page = html(&history, &facts, &verdict);
        assert!(page.contains("&lt;script&gt;&quot;&amp;") && !page.contains("<script"));
        assert!(!text(&history, &facts, &verdict).contains('\x1b'));
    }

    #[test]
    fn an_empty_history_has_a_page() {
        let (history, facts) = (History::default(), Facts::default());
        let page = html(&history, &facts, &Verdict::of(&history, &facts));
        assert!(page.contains("proves nothing") && !page.contains("NaN"));
    }
}
