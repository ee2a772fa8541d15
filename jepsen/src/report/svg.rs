//! Draws on a time axis that every chart of the page shares, with the faults shaded behind.

use std::ops::Range;

use crate::history::Time;

const WIDTH: f64 = 1120.0;
const LEFT: f64 = 180.0;
const RIGHT: f64 = 1106.0;
const TOP: f64 = 8.0;
const AXIS: f64 = 22.0;
const PLOT: f64 = 150.0;
const ROW: f64 = 15.0;
/// Told apart also with the common kinds of colour blindness.
pub(super) const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#7f7f7f"];
pub(super) const ALARM: &str = "#d1242f";

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(super) struct Timeline {
    pub(super) span: Range<Time>,
    /// Each with its CSS class.
    pub(super) shades: Vec<(Range<Time>, &'static str)>,
    /// Where the examples of violations end.
    pub(super) alarms: Vec<Time>,
}

/// A value for each equal part of the run, where there is one.
pub(super) struct Line {
    pub(super) name: String,
    pub(super) colour: &'static str,
    pub(super) values: Vec<Option<f64>>,
}

pub(super) struct Bar {
    pub(super) span: Range<Time>,
    pub(super) colour: &'static str,
    pub(super) tip: String,
    /// Whether its end is marked as abrupt.
    pub(super) broken: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Scale {
    PerSecond,
    /// Logarithmic, from 1 ms.
    Milliseconds,
}

/// The first of 1, 2, 5, 10, 20 and so on that is at least `least`.
pub(super) fn round_up(least: f64) -> f64 {
    let power = 10f64.powf(least.max(f64::MIN_POSITIVE).log10().floor());
    [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|&it| it >= least).unwrap_or(10.0 * power)
}

pub(super) fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entry =
        |(name, colour)| format!("<span><i style=\"background:{colour}\"></i>{}</span>", escape(name));
    format!("<div class=\"legend\">{}</div>", String::from_iter(entries.into_iter().map(entry)))
}

impl Timeline {
    fn x(&self, at: Time) -> f64 {
        let length = (self.span.end - self.span.start).max(1) as f64;
        LEFT + (RIGHT - LEFT) * (at.clamp(self.span.start, self.span.end) - self.span.start) as f64 / length
    }

    fn rect(&self, span: &Range<Time>, y: f64, height: f64) -> String {
        let (x, width) = (self.x(span.start), (self.x(span.end) - self.x(span.start)).max(1.5));
        format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#)
    }

    fn frame(&self, height: f64, content: &str) -> String {
        let bottom = TOP + height;
        let mut svg = format!(r#"<svg viewBox="0 0 {WIDTH} {}" role="img">"#, bottom + AXIS);
        for (span, class) in &self.shades {
            svg += &format!(r#"<rect class="{class}" {}/>"#, self.rect(span, TOP, height));
        }
        let step = round_up(((self.span.end - self.span.start) as f64 / 12e6).max(1.0)) as u64;
        for at in self.span.clone().step_by(step as usize * 1_000_000) {
            let (x, second) = (self.x(at), (at - self.span.start) / 1_000_000);
            svg += &format!(r#"<path class="axis" d="M{x:.1} {bottom}v4"/>"#);
            svg +=
                &format!(r#"<text x="{x:.1}" y="{}" text-anchor="middle">{second} s</text>"#, bottom + 16.0);
        }
        svg += &format!(r#"<path class="axis" d="M{LEFT} {bottom}H{RIGHT}"/>{content}"#);
        for &at in &self.alarms {
            svg += &format!(r#"<path class="alarm" d="M{:.1} {TOP}v{height}"/>"#, self.x(at));
        }
        svg + "</svg>"
    }

    pub(super) fn lines(&self, lines: &[Line], scale: Scale) -> String {
        let most = lines
            .iter()
            .flat_map(|line| line.values.iter().flatten())
            .fold(4.0, |most: f64, &it| most.max(it));
        let ticks = match scale {
            Scale::PerSecond => {
                let step = round_up(most / 5.0);
                Vec::from_iter((0..=(most / step).ceil() as u32).map(|tick| f64::from(tick) * step))
            }
            Scale::Milliseconds => {
                Vec::from_iter((0..=most.log10().ceil() as i32).map(|power| 10f64.powi(power)))
            }
        };
        let top = ticks.last().copied().unwrap_or(most);
        let y = |value: f64| match scale {
            Scale::PerSecond => TOP + PLOT * (1.0 - value / top),
            Scale::Milliseconds => TOP + PLOT * (1.0 - value.max(1.0).log10() / top.log10()),
        };
        let mut content = String::new();
        for tick in ticks {
            let label = match scale {
                Scale::PerSecond => format!("{tick} /s"),
                Scale::Milliseconds if tick >= 1000.0 => format!("{} s", tick / 1000.0),
                Scale::Milliseconds => format!("{tick} ms"),
            };
            content += &format!(
                r#"<path class="grid" d="M{LEFT} {:.1}H{RIGHT}"/>{}"#,
                y(tick),
                margin(y(tick), &label)
            );
        }
        for line in lines {
            let (mut path, mut drawing) = (String::new(), false);
            for (index, value) in line.values.iter().enumerate() {
                let x = LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / line.values.len() as f64;
                match value {
                    Some(value) if drawing => path += &format!("L{x:.1} {:.1}", y(*value)),
                    // The empty stroke shows a lone value as a dot.
                    Some(value) => path += &format!("M{x:.1} {:.1}h0", y(*value)),
                    None => {}
                }
                drawing = value.is_some();
            }
            content += &format!(r#"<path class="line" stroke="{}" d="{path}"/>"#, line.colour);
        }
        legend(lines.iter().map(|line| (line.name.as_str(), line.colour))) + &self.frame(PLOT, &content)
    }

    pub(super) fn rows(&self, rows: &[(String, Vec<Bar>)]) -> String {
        let mut content = String::new();
        for (index, (name, bars)) in rows.iter().enumerate() {
            let y = TOP + ROW * index as f64;
            content += &margin(y + ROW / 2.0, name);
            for bar in bars {
                let (place, tip) = (self.rect(&bar.span, y + 2.0, ROW - 4.0), escape(&bar.tip));
                content += &format!(
                    r#"<rect class="bar" fill="{}" {place}><title>{tip}</title></rect>"#,
                    bar.colour
                );
            }
            for bar in bars.iter().filter(|bar| bar.broken) {
                content += &format!(r#"<path class="break" d="M{:.1} {y}v{ROW}"/>"#, self.x(bar.span.end));
            }
        }
        self.frame(ROW * rows.len() as f64, &content)
    }
}

fn margin(y: f64, label: &str) -> String {
    format!(r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#, LEFT - 8.0, y + 4.0, escape(label))
}
