//! What a scenario found: comparisons with a baseline, and figures that stand alone.
//!
//! A ratio above 1 always means that we are better, whether the figure is a rate or a time.

use anyhow::{Result, ensure};

/// What a comparison is of.
#[derive(Debug, Clone)]
pub(crate) struct Measure {
    pub(crate) what: String,
    pub(crate) unit: &'static str,
    pub(crate) against: String,
    pub(crate) target: Option<f64>,
    more_is_better: bool,
}

impl Measure {
    /// A figure of which more is better, such as records a second.
    pub(crate) fn rate(what: impl Into<String>, unit: &'static str, against: impl Into<String>) -> Self {
        Self { what: what.into(), unit, against: against.into(), target: None, more_is_better: true }
    }

    /// A figure of which less is better, such as a time or a size.
    pub(crate) fn cost(what: impl Into<String>, unit: &'static str, against: impl Into<String>) -> Self {
        Self { more_is_better: false, ..Self::rate(what, unit, against) }
    }

    /// The least ratio that we aim for. "At most twice its time" is 0.5.
    pub(crate) fn target(self, ratio: impl Into<Option<f64>>) -> Self {
        Self { target: ratio.into(), ..self }
    }

    /// Sums up rounds, each a pair of our figure and the baseline's.
    pub(crate) fn of(self, rounds: impl IntoIterator<Item = (f64, f64)>) -> Result<Comparison> {
        let rounds = Vec::from_iter(rounds);
        let sound = |figure: f64| figure.is_finite() && figure > 0.0;
        ensure!(
            !rounds.is_empty() && rounds.iter().all(|&(ours, baseline)| sound(ours) && sound(baseline)),
            "{}: a ratio needs figures above zero, and the rounds gave {rounds:?}",
            self.what
        );
        let ratio = |(ours, baseline)| if self.more_is_better { ours / baseline } else { baseline / ours };
        let ours = median(rounds.iter().map(|round| round.0));
        let baseline = median(rounds.iter().map(|round| round.1));
        let ratios = || rounds.iter().copied().map(ratio);
        let spread = (quantile(ratios(), 0.0), quantile(ratios(), 1.0));
        Ok(Comparison { ours, baseline, ratio: ratio((ours, baseline)), spread, measure: self })
    }

    /// [`of`](Self::of) for rounds of any type, of which `figure` picks the number.
    pub(crate) fn by<T>(self, rounds: &[(T, T)], figure: impl Fn(&T) -> f64) -> Result<Comparison> {
        self.of(rounds.iter().map(|(ours, baseline)| (figure(ours), figure(baseline))))
    }
}

/// Our median beside the baseline's.
#[derive(Debug, Clone)]
pub(crate) struct Comparison {
    pub(crate) measure: Measure,
    pub(crate) ours: f64,
    pub(crate) baseline: f64,
    /// Of the two medians.
    pub(crate) ratio: f64,
    /// The lowest and the highest ratio of a single round.
    pub(crate) spread: (f64, f64),
}

impl Comparison {
    /// Whether the target is met, if there is one.
    pub(crate) fn met(&self) -> Option<bool> {
        self.measure.target.map(|target| self.ratio >= target)
    }
}

/// A figure with no baseline.
#[derive(Debug, Clone)]
pub(crate) struct Figure {
    pub(crate) what: String,
    pub(crate) value: f64,
    pub(crate) unit: &'static str,
    /// The most that we aim for.
    pub(crate) limit: Option<f64>,
}

/// A scenario's results. The first comparison is its headline.
#[derive(Debug, Clone)]
pub(crate) struct Report {
    pub(crate) comparisons: Vec<Comparison>,
    pub(crate) figures: Vec<Figure>,
}

impl Report {
    pub(crate) fn new(headline: Comparison) -> Self {
        Self { comparisons: vec![headline], figures: Vec::new() }
    }

    /// Adds a further comparison.
    pub(crate) fn and(mut self, comparison: Comparison) -> Self {
        self.comparisons.push(comparison);
        self
    }

    /// Adds a figure with no baseline.
    pub(crate) fn figure(mut self, what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        self.figures.push(Figure { what: what.into(), value, unit, limit: None });
        self
    }

    /// Sets the most that the figure added last should be.
    pub(crate) fn at_most(mut self, limit: f64) -> Self {
        self.figures.last_mut().expect("`at_most` follows `figure`").limit = Some(limit);
        self
    }
}

/// The smallest of `values` that at least `share` of them do not exceed. NaN if there is none.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (share * values.len() as f64).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUNDS: [(f64, f64); 3] = [(30.0, 10.0), (20.0, 10.0), (10.0, 20.0)];

    #[test]
    fn a_ratio_above_one_is_in_our_favour_for_rates_and_costs_alike() {
        let rate = Measure::rate("a", "/s", "b").target(2.0).of(ROUNDS).unwrap();
        assert_eq!((rate.ours, rate.baseline, rate.ratio, rate.spread), (20.0, 10.0, 2.0, (0.5, 3.0)));
        let cost = Measure::cost("a", "ms", "b").target(0.6).of(ROUNDS).unwrap();
        assert_eq!((cost.ratio, cost.spread), (0.5, (1.0 / 3.0, 2.0)));
        assert_eq!((rate.met(), cost.met()), (Some(true), Some(false)));
    }

    #[test]
    fn rounds_that_measured_nothing_give_no_ratio() {
        for rounds in [vec![], vec![(0.0, 1.0)], vec![(1.0, f64::NAN)], vec![(f64::INFINITY, 1.0)]] {
            let error = Measure::rate("a", "/s", "b").of(rounds).unwrap_err();
            assert!(error.to_string().contains("needs figures above zero"), "{error}");
        }
    }

    #[test]
    fn a_quantile_is_by_nearest_rank() {
        let values = || (1..=200).rev().map(f64::from);
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(|share| quantile(values(), share)), [1.0, 100.0, 198.0, 200.0]);
    }
}
