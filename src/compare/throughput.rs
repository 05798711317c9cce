//! Whether one set of repeats is slower than another.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Input;
use crate::bench::{Test, TestResult};
use crate::result::{Code, Warnings};
use crate::stats::summary::median;
use crate::stats::{self, SIGNIFICANCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    NotShown,
    TooFewRepeats,
    /// A rate was not the device's.
    NotComparable,
}

/// Each pair holds the baseline's figure, then the other's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub repeats: [usize; 2],
    pub median_mib_per_s: [Option<f64>; 2],
    /// The other's median over the baseline's.
    pub ratio: Option<f64>,
    pub ratio_ci95: Option<[f64; 2]>,
    pub mann_whitney_p: Option<f64>,
    pub wilcoxon_p: Option<f64>,
    pub shapiro_p: [Option<f64>; 2],
    pub verdict: Verdict,
    /// The warnings that leave the ratio without a verdict.
    #[serde(default)]
    pub tainted_by: Vec<Code>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub baseline: String,
    pub other: String,
    pub test: Test,
    pub size: Option<u64>,
    pub block: u64,
    #[serde(flatten)]
    pub difference: Difference,
    /// Such as `reads are 24% slower`.
    pub sentence: String,
}

impl Difference {
    pub fn of_tests(baseline: &TestResult, other: &TestResult) -> Self {
        Self::between(&baseline.mib_per_s, &other.mib_per_s, baseline.warnings.iter().chain(&other.warnings))
    }

    /// `warnings` are those of either side.
    pub fn between<'a>(baseline: &[f64], other: &[f64], warnings: impl Iterator<Item = &'a Code>) -> Self {
        let tainted_by: Vec<Code> = warnings.filter(|code| code.taints_rate()).unique().cloned().collect();
        let medians = [median(baseline), median(other)];
        let ratio = medians[1].zip(medians[0]).map(|(new, old)| new / old).filter(|ratio| ratio.is_finite());
        let mann_whitney_p = stats::mann_whitney_p(baseline, other);
        let is_shown = mann_whitney_p.is_some_and(|p| p < SIGNIFICANCE);
        let verdict = match ratio {
            _ if !tainted_by.is_empty() => Verdict::NotComparable,
            // With ties the normal approximation can go below what so few repeats allow.
            _ if !stats::can_differ(baseline.len(), other.len()) => Verdict::TooFewRepeats,
            Some(ratio) if is_shown && ratio < 1.0 => Verdict::Slower,
            Some(ratio) if is_shown && ratio > 1.0 => Verdict::Faster,
            _ => Verdict::NotShown,
        };
        Self {
            repeats: [baseline.len(), other.len()],
            median_mib_per_s: medians,
            ratio,
            ratio_ci95: stats::ratio_interval(baseline, other),
            mann_whitney_p,
            wilcoxon_p: stats::wilcoxon_p(baseline, other),
            shapiro_p: [stats::shapiro_p(baseline), stats::shapiro_p(other)],
            verdict,
            tainted_by,
        }
    }

    /// The ratio of rates that were not the device's, and why it has no verdict.
    pub fn unjudged(&self) -> Option<String> {
        let ratio = self.ratio.map_or("unknown".to_owned(), |ratio| format!("{ratio:.2}"));
        let causes = self.tainted_by.iter().join(", ");
        (!causes.is_empty())
            .then(|| format!("the ratio is {ratio}, with no verdict, as a rate was not the device's ({causes})"))
    }

    /// Such as `24% slower`, if the statistics support it.
    pub fn claim(&self) -> Option<String> {
        let direction = match self.verdict {
            Verdict::Slower => "slower",
            Verdict::Faster => "faster",
            Verdict::NotShown | Verdict::TooFewRepeats | Verdict::NotComparable => return None,
        };
        Some(match (self.ratio? - 1.0).abs() * 100.0 {
            ..1.0 => format!("under 1% {direction}"),
            percent @ 99.0..100.0 if self.verdict == Verdict::Slower => format!("{percent:.2}% {direction}"),
            percent => format!("{percent:.0}% {direction}"),
        })
    }

    fn sentence(&self, subject: &str) -> String {
        let repeats = match self.repeats {
            [1, 1] => "1 repeat".to_owned(),
            [a, b] if a == b => format!("{a} repeats"),
            [a, b] => format!("{a} and {b} repeats"),
        };
        match self.claim() {
            Some(claim) => format!("{subject} are {claim}"),
            None if self.verdict == Verdict::TooFewRepeats => {
                format!("no difference can be shown with {repeats}; it takes 4 of each")
            }
            None => self.unjudged().unwrap_or_else(|| format!("no difference was shown in {repeats}")),
        }
    }
}

impl Comparison {
    /// Such as `read 1 GiB in 4 KiB blocks`.
    pub fn title(&self) -> String {
        TestResult { test: self.test, size: self.size, block: self.block, ..TestResult::default() }.title()
    }
}

fn subject(test: Test) -> &'static str {
    match test {
        Test::Write => "writes",
        Test::Rewrite => "rewrites",
        Test::Read => "reads",
        Test::RandomRead => "random reads",
        Test::RandomWrite => "random writes",
        Test::StridedRead => "strided reads",
        Test::Mixed => "mixed reads and writes",
        Test::Files => "small-file writes",
        Test::Tree => "reads of the tree",
    }
}

/// Compares the tests that both results have, and warns of the rest.
pub fn compare(baseline: &Input, other: &Input, warnings: &mut Warnings) -> Result<Vec<Comparison>> {
    let comparisons: Vec<Comparison> = (baseline.tests.iter())
        .filter_map(|old| {
            let new = other.tests.iter().find(|new| old.is_same_test(new))?;
            let difference = Difference::of_tests(old, new);
            Some(Comparison {
                baseline: baseline.name.clone(),
                other: other.name.clone(),
                test: old.test,
                size: old.size,
                block: old.block,
                sentence: difference.sentence(subject(old.test)),
                difference,
            })
        })
        .collect();
    let only_in = |[one, another]: [&Input; 2]| {
        let alone = one.tests.iter().filter(|test| !another.tests.iter().any(|twin| test.is_same_test(twin)));
        let titles: Vec<String> = alone.map(TestResult::title).collect();
        (!titles.is_empty()).then(|| format!("only {} has {}", one.name, titles.join(", ")))
    };
    let unmatched =
        [[baseline, other], [other, baseline]].into_iter().filter_map(only_in).collect::<Vec<_>>().join("; ");
    if comparisons.is_empty() {
        refuse!("{} and {} have no test, size and block in common: {unmatched}", baseline.name, other.name);
    }
    if !unmatched.is_empty() {
        warnings.add(Code::TestsUnmatched, unmatched);
    }
    Ok(comparisons)
}
