//! Which timed figures of two results belong together.

use anyhow::Result;
use itertools::Itertools;

use super::{Input, Kind};
use crate::bench::TestResult;
use crate::result::difference::{Comparison, Repeats};
use crate::result::{Code, Warnings};

/// A name for the sentences, and what was timed under it.
pub type Side<'a> = (String, &'a [Repeats]);

/// Each target of `other` with the baseline's of the same label, or else in the same place, or else the first.
pub fn pairs<'a>(baseline: &'a Input, other: &'a Input) -> Vec<[Side<'a>; 2]> {
    let side = |input: &'a Input, index: usize| {
        let (label, repeats) = input.timed.get(index)?;
        let name = if input.timed.len() > 1 { format!("{}'s {label}", input.name) } else { input.name.clone() };
        Some((name, &repeats[..]))
    };
    let pair = |(index, (label, _)): (usize, &(String, _))| {
        let namesake = baseline.timed.iter().position(|(known, _)| known == label);
        let place = namesake.unwrap_or(if baseline.timed.len() == other.timed.len() { index } else { 0 });
        Some([side(baseline, place)?, side(other, index)?])
    };
    other.timed.iter().enumerate().filter_map(pair).collect()
}

/// Compares what both results timed, and warns of the rest.
pub fn compare(baseline: &Input, other: &Input, warnings: &mut Warnings) -> Result<Vec<Comparison>> {
    let compare = |[old, new]: &[Side<'_>; 2]| Comparison::all((&old.0, old.1), (&new.0, new.1));
    let comparisons: Vec<Comparison> = pairs(baseline, other).iter().flat_map(compare).collect();
    let only_in = |[one, another]: [&Input; 2]| {
        let alone = one.tests.iter().filter(|test| !another.tests.iter().any(|twin| test.is_same_test(twin)));
        let titles: Vec<String> = alone.map(TestResult::title).collect();
        (!titles.is_empty()).then(|| format!("only {} has {}", one.name, titles.join(", ")))
    };
    let mut unmatched = [[baseline, other], [other, baseline]].into_iter().filter_map(only_in).join("; ");
    if baseline.kind == Kind::Time && baseline.timed.len() != other.timed.len() {
        unmatched = format!("{} and {} differ in their number of targets", baseline.name, other.name);
    }
    if comparisons.is_empty() {
        refuse!("{} and {} have no test, size and block in common: {unmatched}", baseline.name, other.name);
    }
    if !unmatched.is_empty() {
        warnings.add(Code::TestsUnmatched, unmatched);
    }
    Ok(comparisons)
}
