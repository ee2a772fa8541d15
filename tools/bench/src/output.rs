//! Reports as text for people and as JSON for programs.

use comfy_table::{Table, presets};
use rsc::StreamFormat;
use serde_json::{Value, json};

use crate::report::{Comparison, Figure, Report};

pub(crate) const COMPARISONS: [&str; 7] =
    ["Measure", "Ours", "Baseline", "Against", "Ratio", "Spread", "Target"];
pub(crate) const FIGURES: [&str; 3] = ["Figure", "Value", "Target"];

/// Three significant digits, or all that come before the point.
pub(crate) fn number(value: f64) -> String {
    if value >= 100.0 || value == 0.0 {
        return indicatif::HumanCount(value.round() as u64).to_string();
    }
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize)
}

fn verdict(target: String, met: bool) -> String {
    format!("{target}: {}", if met { "met" } else { "MISSED" })
}

pub(crate) fn comparison_cells(it: &Comparison) -> Vec<String> {
    let measure = &it.measure;
    let target = measure.target.map(|target| verdict(number(target), it.met() == Some(true)));
    vec![
        measure.what.clone(),
        format!("{} {}", number(it.ours), measure.unit),
        number(it.baseline),
        measure.against.clone(),
        number(it.ratio),
        format!("{} to {}", number(it.spread.0), number(it.spread.1)),
        target.unwrap_or_default(),
    ]
}

pub(crate) fn figure_cells(it: &Figure) -> Vec<String> {
    let target = it.limit.map(|limit| verdict(format!("at most {}", number(limit)), it.value <= limit));
    vec![it.what.clone(), format!("{} {}", number(it.value), it.unit), target.unwrap_or_default()]
}

fn table(preset: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(preset).set_header(header).add_rows(rows);
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n\n" }
}

pub(crate) fn text(report: &Report) -> String {
    table(presets::NOTHING, &COMPARISONS, report.comparisons.iter().map(comparison_cells))
        + &table(presets::NOTHING, &FIGURES, report.figures.iter().map(figure_cells))
}

/// One object, whose `ours`, `baseline` and `ratio` are the headline's.
pub(crate) fn json(scenario: &str, format: StreamFormat, report: &Report) -> Value {
    let comparisons = report.comparisons.iter().map(|it| {
        json!({
            "measure": it.measure.what, "unit": it.measure.unit, "against": it.measure.against,
            "ours": it.ours, "baseline": it.baseline, "ratio": it.ratio, "spread": it.spread,
            "target": it.measure.target,
        })
    });
    let figures = report.figures.iter();
    let figures = figures
        .map(|it| json!({ "figure": it.what, "value": it.value, "unit": it.unit, "atMost": it.limit }));
    let headline = &report.comparisons[0];
    json!({
        "scenario": scenario, "ours": headline.ours, "baseline": headline.baseline, "ratio": headline.ratio,
        "format": format, "comparisons": Vec::from_iter(comparisons), "figures": Vec::from_iter(figures),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.012345, 0.8, 12.34, 123.4, 1_234_567.8].map(super::number);
        assert_eq!(shown, ["0", "0.0123", "0.800", "12.3", "123", "1,234,568"]);
    }
}
