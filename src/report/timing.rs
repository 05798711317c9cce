//! Charts of throughput, latency and seeks.

use itertools::Itertools;
use maud::Markup;

use super::chart::{Axis, Mark, Row, Spread, Style, plot, row_chart};
use super::subjects::Subject;
use crate::base::units::Unit;
use crate::bench::TestResult;
use crate::compare::{CompareBody, Kind};
use crate::result::latency::LatencySummary;

/// Fewer have no percentiles worth drawing.
const FEWEST_OPERATIONS: u64 = 20;
const PERCENTILES: [(f64, &str); 8] = [
    (0.0, "min"),
    (0.25, "p25"),
    (0.5, "p50"),
    (0.9, "p90"),
    (0.99, "p99"),
    (0.999, "p99.9"),
    (0.9999, "p99.99"),
    (1.0, "max"),
];

fn test_titles(subjects: &[&Subject]) -> Vec<String> {
    subjects.iter().flat_map(|subject| subject.tests()).map(TestResult::title).unique().collect_vec()
}

/// A box plot for each test.
pub fn throughput(subjects: &[&Subject]) -> Vec<Markup> {
    let chart = |title: &String| {
        let row = |subject: &&Subject| {
            let spread = Spread::Repeats(subject.test(title)?.mib_per_s.clone());
            Some(Row { name: subject.name.clone(), style: subject.style, spread })
        };
        let rows: Vec<Row> = subjects.iter().filter_map(row).collect();
        let note = "Median, quartiles and range of the repeats.";
        row_chart(title, note, &Axis::linear("throughput, MiB/s", Unit::Number), None, &rows)
    };
    test_titles(subjects).iter().filter_map(chart).collect()
}

/// A chart for each result that was set against the baseline.
pub fn ratios(body: &CompareBody) -> Vec<Markup> {
    let chart = |(index, (other, baseline)): (usize, (&String, &String))| {
        let rows = body.comparisons.iter().filter(|one| one.other == *other).filter_map(|one| {
            let spread = Spread::Interval { value: one.difference.ratio?, ends: one.difference.ratio_ci95 };
            Some(Row { name: one.title(), style: Style(index), spread })
        });
        let (note, axis) =
            ("With 95% intervals. Left of the line is slower.", Axis::log("ratio of median rates", Unit::Number));
        row_chart(&format!("{other} against {baseline}"), note, &axis, Some(1.0), &rows.collect::<Vec<_>>())
    };
    let pairs = body.comparisons.iter().map(|one| (&one.other, &one.baseline)).unique().collect_vec();
    pairs.into_iter().enumerate().filter_map(chart).collect()
}

pub fn seeks_and_latency(subjects: &[&Subject]) -> Vec<Markup> {
    let mut charts = Vec::new();
    // A scan's own latencies say little, so they are drawn only when there are no others.
    for kinds in [&[Kind::Bench, Kind::Age][..], &[Kind::Frag]] {
        if charts.is_empty() {
            charts.extend(kinds.iter().flat_map(|&kind| percentile_charts(subjects, kind)));
        }
    }
    test_titles(subjects).iter().filter_map(|title| seek_plot(subjects, title)).chain(charts).collect()
}

fn percentile_charts(subjects: &[&Subject], kind: Kind) -> Vec<Markup> {
    let timed = subjects.iter().filter_map(|subject| subject.latencies(kind)).flatten();
    let mut timed: Vec<_> = timed.filter(|(_, summary)| summary.count >= FEWEST_OPERATIONS).collect();
    timed.sort_by_key(|(_, summary)| std::cmp::Reverse(summary.total_ns));
    let operations = timed.into_iter().map(|(operation, _)| operation).unique().collect_vec();
    let x = Axis::categories("percentile", PERCENTILES.map(|(_, name)| name.to_owned()).into());
    let chart = |operation: &String| {
        let series = subjects.iter().filter_map(|subject| {
            Some(subject.series(Mark::Line, percentiles(subject.latencies(kind)?.get(operation)?)))
        });
        let note = if kind == Kind::Bench { "Over all tests and block sizes." } else { "" };
        plot(
            &format!("Latency percentiles: {operation}, in {kind}"),
            note,
            &x,
            &Axis::log("latency", Unit::Nanoseconds),
            series,
        )
    };
    operations.into_iter().filter_map(chart).collect()
}

fn percentiles(summary: &LatencySummary) -> Vec<(f64, f64)> {
    let stated =
        [summary.min_ns, None, summary.p50_ns, summary.p90_ns, summary.p99_ns, summary.p999_ns, None, summary.max_ns];
    let recorded = summary.quantiles(&PERCENTILES.map(|(share, _)| share)).unwrap_or_default();
    let nanos = stated
        .into_iter()
        .enumerate()
        .map(|(index, stated)| Some((index as f64, stated.or(recorded.get(index).copied())? as f64)));
    nanos.flatten().collect()
}

fn seek_plot(subjects: &[&Subject], title: &str) -> Option<Markup> {
    let series = subjects.iter().filter_map(|subject| {
        let seeks = subject.test(title)?.seeks.as_ref()?;
        Some(subject.series(Mark::Dots, seeks.series.iter().map(|request| (request.seconds, request.offset as f64))))
    });
    let (x, y) = (Axis::linear("time, seconds", Unit::Number), Axis::linear("offset on the device", Unit::Bytes));
    plot(&format!("Seek plot: {title}"), "Requests of the first repeat. An unbroken line has no seeks.", &x, &y, series)
}
