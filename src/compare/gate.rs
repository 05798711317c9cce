//! `--fail-if`: whether a figure has passed a limit.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Input;
use super::timed::{Side, pairs};
use crate::age::Condition;
use crate::base::units::Unit;
use crate::result::difference::{Difference, Repeats};
use crate::result::{Figure, figures};
use crate::stats::summary::Summary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub condition: String,
    pub failed: bool,
    pub sentence: String,
}

/// One check for a single figure, and one for each test or target that has a timed one.
pub fn check(condition: &Condition, baseline: &Input, other: &Input) -> Vec<Check> {
    let mut outcomes: Vec<(bool, String)> = Vec::new();
    for [old, new] in pairs(baseline, other) {
        let mut named: Vec<&Repeats> =
            old.1.iter().chain(new.1).filter(|one| is_named(one, &condition.figure)).collect();
        while let Some(&wanted) = named.first() {
            named.retain(|one| !one.is_same_figure(wanted));
            outcomes.push(timed(condition, wanted, &old, &new));
        }
    }
    if outcomes.is_empty() {
        outcomes.push(single(condition, baseline, other));
    }
    let check = |(failed, sentence)| Check { condition: condition.to_string(), failed, sentence };
    outcomes.into_iter().map(check).collect()
}

/// `mib_per_s` names the rate of every test, and `read.mib_per_s` that of one kind.
fn is_named(repeats: &Repeats, name: &str) -> bool {
    let key = &repeats.figure.key;
    name == key || repeats.test.as_ref().is_some_and(|test| name == format!("{}.{key}", test.test))
}

fn single(condition: &Condition, baseline: &Input, other: &Input) -> (bool, String) {
    let (key, known) = (&condition.figure, Figure::find(&condition.figure));
    let value_in = |input: &Input| match &known {
        Some(figure) => figure.value_in(&input.figures),
        // As for `--until`, any other number in a result can be tested, but for those that need statistics.
        None if key.starts_with("tests.") || key.starts_with("targets.") => None,
        None => figures::member(&input.json, key)?.as_f64(),
    };
    let missing = |input: &Input| {
        let timed = input.timed.iter().flat_map(|(_, all)| all).map(|one| &one.figure.key).unique().join(", ");
        let hint = if timed.is_empty() { timed } else { format!(", whose timed figures are {timed}") };
        (true, format!("{key} is missing or unknown in {}{hint}", input.name))
    };
    let Some(value) = value_in(other) else { return missing(other) };
    let Some(limit) = condition.limit(value_in(baseline)) else { return missing(baseline) };
    let unit = known.as_ref().map_or(Unit::Number, |figure| figure.unit);
    let before = value_in(baseline).map(|old| format!(", against {} in {}", unit.format(old), baseline.name));
    let sentence = format!("{key} is {} in {}{}", unit.format(value), other.name, before.unwrap_or_default());
    (condition.is_met(value, limit), sentence)
}

fn timed(condition: &Condition, wanted: &Repeats, old: &Side<'_>, new: &Side<'_>) -> (bool, String) {
    let what = format!("{} of {}", wanted.figure.key, wanted.name());
    let [before, now] = [old, new].map(|side| side.1.iter().find(|one| one.is_same_figure(wanted)));
    let summary_of = |repeats: Option<&Repeats>| Summary::of(&repeats?.values);
    let missing = |side: &Side<'_>| (true, format!("{what} is missing or unknown in {}", side.0));
    let Some((now, summary)) = now.zip(summary_of(now)) else { return missing(new) };
    let old_median = summary_of(before).map(|summary| summary.median);
    let Some(limit) = condition.limit(old_median) else { return missing(old) };
    let shown = |value: f64| Unit::Number.format(value);
    let mut sentence = format!("{what} is {} in {}", shown(summary.median), new.0);
    sentence.extend(old_median.map(|median| format!(", against {} in {}", shown(median), old.0)));
    if !condition.is_met(summary.median, limit) {
        return (false, sentence);
    }
    let (is_shown, support) = match before {
        Some(before) if condition.is_relative() => {
            let difference = Difference::between(before, now);
            (difference.claim().is_some(), difference.support(false))
        }
        _ if now.tainted_by().next().is_some() => (false, format!("no verdict: {}", now.tainted_by().join(", "))),
        _ => match summary.interval {
            Some(ends) => {
                let is_beyond = ends.iter().all(|&end| condition.is_met(end, limit));
                (is_beyond, format!("95%: {}", ends.map(shown).join(" to ")))
            }
            None => (false, "too few repeats".to_owned()),
        },
    };
    let doubt = if is_shown { "" } else { ", which passes the limit, but the statistics do not show it" };
    (is_shown, format!("{sentence}{doubt} ({support})"))
}
