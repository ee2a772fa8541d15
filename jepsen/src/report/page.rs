//! Lays the report out: the verdict, the violations, then the run over time.

use super::charts::Charts;
use super::svg::escape;
use super::text::{example, remark, seconds};
use crate::check::index::Index;
use crate::check::{Counts, Status, Verdict};
use crate::history::History;

fn class(status: Status) -> String {
    status.word().replace(' ', "-")
}

fn section(title: &str, note: &str, body: &str) -> String {
    format!("<section><h2>{title}</h2><p class=\"note\">{note}</p>{body}</section>\n")
}

pub(crate) fn html(history: &History, index: &Index, verdict: &Verdict) -> String {
    let headline = match verdict.status() {
        Status::Held => "Every promise that was exercised held",
        Status::Violated => "A promise was violated",
        Status::Inconclusive | Status::NotExercised => "This run proves nothing",
    };
    let mut body = summary(history, verdict, headline) + &violations(history, index, verdict);

    let charts = Charts::new(history, index, verdict);
    let note = "Each is shaded in the charts below. Point at a bar for the proof that it took hold.";
    body += &section("Faults", note, &(charts.faults() + &attempts(history, index)));
    let note = "Latency is drawn at the time when the operation began.";
    let pair = |[throughput, latency]: [String; 2]| {
        format!("<h3>Throughput</h3>{throughput}<h3>Latency</h3>{latency}")
    };
    if !index.records.is_empty() {
        body += &section("Records", note, &pair(charts.records()));
    }
    if let Some(metadata) = charts.metadata() {
        body += &section("Metadata operations", note, &pair(metadata));
    }
    if !index.groups.is_empty() {
        let note = "As each consumer saw it. A black mark ends a grant that was lost, not handed over. A frozen \
                    owner's bar runs on beneath its successor's.";
        body += &section(
            "Ownership",
            note,
            &String::from_iter((0..index.groups.len()).map(|it| charts.ownership(it))),
        );
    }
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>Seed {}: {headline}</title><style>{}</style></head>\n<body><main>{body}</main></body></html>\n",
        history.header.seed,
        include_str!("style.css")
    )
}

fn summary(history: &History, verdict: &Verdict, headline: &str) -> String {
    let Counts { records, faults, violations } = verdict.counts;
    let place = if history.header.namespaces {
        "a network namespace for each host"
    } else {
        "loopback, process faults only"
    };
    let doubts = String::from_iter(verdict.doubts.iter().map(|doubt| format!("<li>{}</li>", escape(doubt))));
    let rows = String::from_iter(verdict.promises.iter().map(|(promise, finding)| {
        let (status, remark) = (finding.status(), escape(&remark(finding)));
        format!("<tr><th>{promise}<td><b class=\"badge {}\">{}</b><td>{remark}", class(status), status.word())
    }));
    format!(
        "<header class=\"{}\"><h1>{headline}</h1><p>{records} records · {faults} faults · {violations} violations · \
         {:.0} s · {place}</p><code>{}</code><ul>{doubts}</ul></header>\n<section><table>{rows}</table></section>\n",
        class(verdict.status()),
        seconds(history, history.end()),
        escape(&history.header.command),
    )
}

fn violations(history: &History, index: &Index, verdict: &Verdict) -> String {
    let mut html = String::new();
    for (promise, finding) in &verdict.promises {
        for (kind, violations) in &finding.violations {
            let rows =
                String::from_iter(example(history, index, violations).into_iter().map(|(at, who, what)| {
                    format!(
                        "<tr><td class=\"time\">{at:.3} s<th>{}<td class=\"words\">{}",
                        escape(&who),
                        escape(&what)
                    )
                }));
            let (count, summary) = (violations.count, escape(&violations.summary));
            let note = format!("The smallest of {count}, marked by a red line in the charts: {summary}.");
            html += &section(
                &format!("<b class=\"badge violated\">{promise}</b> {kind}"),
                &note,
                &format!("<table>{rows}</table>"),
            );
        }
    }
    html
}

fn attempts(history: &History, index: &Index) -> String {
    let rows = String::from_iter(index.attempts.values().map(|attempt| {
        let outcome = attempt.outcome.clone().unwrap_or_else(|why| format!("missed: {why}"));
        let at = seconds(history, attempt.began);
        format!("<tr><td class=\"time\">{at:.1} s<th>{}<td>{}", escape(&attempt.fault), escape(&outcome))
    }));
    format!("<details><summary>Every attempt</summary><table>{rows}</table></details>")
}
