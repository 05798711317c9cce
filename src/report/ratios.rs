//! What a page opens with: how many times as long each state takes as its baseline, in a chart and in words.

use itertools::Itertools;

use super::chart::{Axis, Chart, Row, Spread, Style, row_chart};
use super::subjects::group_of;
use crate::base::units::Unit;
use crate::result::difference::{Comparison, factor};

/// With more rows than this, a test that ran at several sizes or blocks is shown only at the last.
const MOST_ROWS: usize = 30;

fn pair_of(one: &Comparison) -> (&str, &str) {
    (&one.other, &one.baseline)
}

pub fn chart(title: &str, all: &[Comparison]) -> Option<Chart> {
    let line_of = |one: &Comparison| (one.other.clone(), one.baseline.clone(), one.title());
    let mut lines = all.iter().unique_by(|one| line_of(one)).collect_vec();
    let mut note = "Ratios of medians, with 95% intervals. Right of the line takes longer.".to_owned();
    if lines.len() > MOST_ROWS {
        let kind = |one: &Comparison| one.test.as_ref().map_or(one.title(), |test| test.test.clone());
        lines = lines.into_iter().rev().unique_by(|one| (pair_of(one), kind(one))).collect();
        lines.reverse();
        note += " Each test is shown at its last size and block.";
    }
    let mut rows = Vec::new();
    for line in lines {
        let group = format!("{} / ", group_of(&line.other));
        let baseline = line.baseline.strip_prefix(&group).unwrap_or(&line.baseline);
        for one in all.iter().filter(|one| line_of(one) == line_of(line)).sorted_by_key(|one| one.model.is_some()) {
            let Some((value, ends)) = one.slowdown() else { continue };
            let mut series =
                one.model.as_ref().map_or("by the clock".to_owned(), |model| format!("modelled on {model}"));
            let mut style = Style(usize::from(one.model.is_some()));
            if !one.difference.tainted_by.is_empty() {
                (series, style) = ("no verdict: not the device's".to_owned(), Style(6));
            }
            let name = format!("{} against {baseline}: {}", one.other, one.title());
            rows.push(Row { name, style, spread: Spread::Interval { series, value, ends } });
        }
    }
    row_chart(title, &note, &Axis::log("times as long as the baseline", Unit::Number), &rows)
}

/// The largest difference that one pair shows, modelled if any is, and the clock's figure for the same test.
/// Also returns the comparisons that it leaves unsaid.
pub fn headline<'a>(pair: &[&'a Comparison]) -> Option<(String, Vec<&'a Comparison>)> {
    let shown = pair.iter().filter(|one| one.difference.claim().is_some());
    let size = |one: &Comparison| (one.model.is_some(), one.slowdown().map_or(0.0, |(times, _)| times.ln().abs()));
    let top = *shown.max_by(|a, b| size(a).partial_cmp(&size(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    let in_times =
        |one: &Comparison| Some((factor(one.slowdown()?.0), one.difference.support(one.difference.is_of_rates())));
    let (times, support) = in_times(top)?;
    let test = if top.test.is_some() { format!("{}; ", top.title()) } else { String::new() };
    let mut text =
        format!("{times}x the time for {} against {}: {} ({test}{support})", top.other, top.baseline, top.sentence);
    text.extend(top.mechanism.as_ref().map(|mechanism| format!(", with {mechanism}")));
    let (same, rest): (Vec<&Comparison>, _) = pair.iter().partition(|one| one.title() == top.title());
    for one in same.into_iter().filter(|one| one.figure != top.figure) {
        let how = if one.model.is_some() { "Modelled" } else { "By the clock" };
        text.extend(in_times(one).map(|(times, support)| format!(". {how}, {times}x ({support})")));
    }
    Some((text + ".", rest))
}
