//! `--until`: a test on a sampled figure.

use std::fmt;

use serde_json::Value;

use super::Sample;
use crate::bench::TestResult;
use crate::frag::{FileSummary, FreeSummary};
use crate::latency::{LatencySummary, Timed};
use crate::units::{parse_fraction, parse_size};

type Comparison = (&'static str, fn(&f64, &f64) -> bool);

/// Two-character signs come first, so that they are not read as one.
const COMPARISONS: [Comparison; 5] =
    [(">=", f64::ge), ("<=", f64::le), ("==", f64::eq), (">", f64::gt), ("<", f64::lt)];

#[derive(Clone, Debug)]
pub struct Condition {
    /// A dotted path into a sample, such as `free.score`.
    pub figure: String,
    comparison: Comparison,
    threshold: f64,
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (comparison, (figure, threshold)) = COMPARISONS
            .into_iter()
            .find_map(|comparison| Some((comparison, text.split_once(comparison.0)?)))
            .ok_or("write it as FIGURE>=NUMBER, with >=, <=, >, < or ==, and quote it for the shell")?;
        let number = threshold.trim().parse::<f64>().ok().filter(|number| number.is_finite());
        let figure = figure.trim().to_lowercase();
        let full_scale = if ["free.score", "files.e4defrag_score"].contains(&&*figure) { 100.0 } else { 1.0 };
        let threshold = number
            .or(parse_fraction(threshold).ok().map(|share| share * full_scale))
            .or(parse_size(threshold).ok().map(|bytes| bytes as f64))
            .ok_or_else(|| format!("'{threshold}' is not a number, a percentage or a size"))?;
        let condition = Self { figure, comparison, threshold };
        if !matches!(condition.look_up(&every_figure()), Some(Value::Number(_) | Value::Null)) {
            return Err(format!(
                "'{}' is not a sampled figure, such as free.score, free.largest, files.mean_fragments, \
                 files.fragmented_share, files.layout_score, fill, ops_per_s or latency.create.p99_ns",
                condition.figure
            ));
        }
        Ok(condition)
    }

    fn look_up(&self, sample: &Sample) -> Option<Value> {
        serde_json::to_value(sample).ok()?.pointer(&format!("/{}", self.figure.replace('.', "/"))).cloned()
    }

    /// An unknown figure meets no condition.
    pub fn holds(&self, sample: &Sample) -> bool {
        self.look_up(sample)
            .and_then(|value| value.as_f64())
            .is_some_and(|value| (self.comparison.1)(&value, &self.threshold))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.figure, self.comparison.0, self.threshold)
    }
}

fn every_figure() -> Sample {
    Sample {
        latency: Timed::ALL.iter().map(|operation| (operation.name().to_owned(), LatencySummary::default())).collect(),
        files: Some(FileSummary::default()),
        free: Some(FreeSummary::default()),
        bench: Some(vec![TestResult::default(); 8]),
        ..Sample::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compares_known_figures_and_refuses_others() {
        let free = FreeSummary { score: Some(60.0), largest: Some(1 << 20), ..FreeSummary::default() };
        let sample = Sample { fill: Some(0.5), free: Some(free), ..Sample::default() };
        let holds = |text| Condition::parse(text).unwrap().holds(&sample);
        assert!(holds("free.score>=60") && holds("free.largest <= 1M") && holds("fill>49%"));
        assert!(!holds("free.score>60") && !holds("files.mean_fragments<9") && !holds("latency.create.p99_ns>0"));
        assert!(holds("free.score>59%") && !holds("free.score>=61%"));
        for text in ["free.scor>=1", "free>=1", "free.score", "free.score>=high", "latency.fly.p99_ns>1"] {
            assert!(Condition::parse(text).is_err(), "{text}");
        }
    }
}
