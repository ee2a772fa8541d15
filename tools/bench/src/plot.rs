//! Every comparison that has a target, as one SVG: a bar from 1 to its ratio, its spread, and its target.

use crate::output::number;
use crate::report::{Comparison, Report};

const ROW: usize = 26;
const TOP: usize = 64;
/// Where the labels end and the axis begins, and where that ends.
const LEFT: f64 = 560.0;
const RIGHT: f64 = 920.0;
const MET: &str = "#2a7ab0";
const MISSED: &str = "#d9730d";

fn escape(text: &str) -> String {
    text.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}

pub(crate) fn svg(reports: &[(&str, Report)]) -> String {
    let all = reports.iter().flat_map(|(_, report)| &report.comparisons);
    let rows: Vec<(&Comparison, f64)> = all.filter_map(|it| Some((it, it.measure.target?))).collect();
    // The axis is logarithmic, so that half and double are as far from 1.
    let powers = || rows.iter().flat_map(|&(it, target)| [it.spread.0, it.spread.1, target]).map(f64::log10);
    let (low, high) = (powers().fold(-1.0, f64::min).floor(), powers().fold(1.0, f64::max).ceil());
    let x = |ratio: f64| (LEFT + (ratio.log10() - low) / (high - low) * (RIGHT - LEFT)).round();
    let bottom = TOP + rows.len() * ROW;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {}" font-family="sans-serif" font-size="12" fill="#222">
<title>Ratios to the baselines</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">Ratio to the baseline: above 1 is better</text>
<text x="16" y="44"><tspan fill="{MET}">■</tspan> target met  <tspan fill="{MISSED}">■</tspan> target missed  ◇ target  — lowest to highest round</text>
"##,
        bottom + 32
    );
    for ratio in (low as i32..=high as i32).map(|power| 10f64.powi(power)) {
        let (x, colour) = (x(ratio), if ratio == 1.0 { "#222" } else { "#ddd" });
        svg += &format!("<path d=\"M{x} {TOP}V{bottom}\" stroke=\"{colour}\"/>");
        svg += &format!("<text x=\"{x}\" y=\"{}\" text-anchor=\"middle\">{ratio}</text>\n", bottom + 18);
    }
    for (index, &(it, target)) in rows.iter().enumerate() {
        let colour = if it.met() == Some(true) { MET } else { MISSED };
        svg += &format!(
            r##"<g transform="translate(0 {})"><text x="{}" y="4" text-anchor="end">{} <tspan fill="#666">/ {}</tspan></text><path d="M{} 0H{}" stroke="{colour}" stroke-width="14"/><path d="M{} 0H{}" stroke="#222"/><path d="M{} -5l5 5-5 5-5-5z" fill="#fff" stroke="#222"/><text x="984" y="4" text-anchor="end">{}</text></g>
"##,
            TOP + index * ROW + ROW / 2,
            LEFT - 12.0,
            escape(&it.measure.what),
            escape(&it.measure.against),
            x(1.0),
            x(it.ratio),
            x(it.spread.0),
            x(it.spread.1),
            x(target),
            number(it.ratio),
        );
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Measure;

    #[test]
    fn a_bar_runs_from_one_to_its_ratio_and_labels_stay_text() {
        let row = |ours| Measure::rate("a <b> & c", "/s", "d").target(2.0).of([(ours, 1.0)]).unwrap();
        let svg = svg(&[("s", Report::new(row(10.0)).and(row(0.1)))]);
        assert!(svg.contains(&format!("M740 0H920\" stroke=\"{MET}")), "{svg}");
        assert!(svg.contains(&format!("M740 0H560\" stroke=\"{MISSED}")), "{svg}");
        assert!(svg.contains("a &lt;b> &amp; c"));
    }
}
