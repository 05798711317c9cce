//! Charts of a filesystem as it ages.

use std::collections::BTreeMap;

use maud::Markup;
use serde::Deserialize;

use super::chart::{Axis, Mark, Series, Style, Unit, heat_map, plot};
use super::layout::{powers_of, share_at, size_axis};
use super::subjects::{Subject, distinct};
use crate::bench::TestResult;
use crate::frag::{FileSummary, FreeSummary};
use crate::latency::Latencies;

/// Only the operations that took the most time get a chart over time.
const MOST_OPERATIONS: usize = 4;

/// What the page shows of a result of `age`, `replay` or `merge`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Aging {
    pub ops: u64,
    pub live_files: u64,
    pub churn_bytes: u64,
    pub seconds: Option<f64>,
    pub stopped: Option<String>,
    pub fill: Fill,
    pub samples: Vec<Sample>,
    histograms: Option<BTreeMap<String, Option<Vec<ProfileRow>>>>,
    rounds: Vec<Round>,
}

#[derive(Default, Deserialize)]
pub struct Fill {
    pub measured: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Sample {
    seconds: f64,
    churn_bytes: u64,
    fill: Option<f64>,
    ops_per_s: Option<f64>,
    latency: Latencies,
    pub files: Option<FileSummary>,
    pub free: Option<FreeSummary>,
    bench: Option<Vec<TestResult>>,
}

#[derive(Deserialize)]
struct ProfileRow {
    bound: f64,
    wanted: f64,
    got: Option<f64>,
}

#[derive(Deserialize)]
struct Round {
    write_seconds: Option<f64>,
    bytes: Option<u64>,
}

/// What runs along the bottom. Churn lines up runs of different speed.
#[derive(Clone, Copy)]
enum Along {
    Time,
    Churn,
}

impl Along {
    fn axis(self) -> Axis {
        match self {
            Self::Time => Axis::linear("time, seconds", Unit::Plain),
            Self::Churn => Axis::linear("churn: bytes created or written", Unit::Bytes),
        }
    }

    fn chart(
        self,
        subjects: &[&Subject],
        title: &str,
        y: &Axis,
        mark: Mark,
        value: impl Fn(&Sample) -> Option<f64>,
    ) -> Option<Markup> {
        let place = |sample: &Sample| match self {
            Self::Time => sample.seconds,
            Self::Churn => sample.churn_bytes as f64,
        };
        let series = subjects.iter().map(|subject| {
            subject.series(mark, subject.samples().iter().filter_map(|sample| Some((place(sample), value(sample)?))))
        });
        let note = if mark == Mark::Smoothed { "A dot a sample, and their running mean." } else { "" };
        plot(title, note, &self.axis(), y, series)
    }
}

pub fn charts(subjects: &[&Subject]) -> Vec<Markup> {
    let (share, plain) = (|title| Axis::linear(title, Unit::Share), |title| Axis::linear(title, Unit::Plain));
    let mut charts = vec![
        Along::Time.chart(subjects, "Fill over time", &share("fill"), Mark::Line, |sample| sample.fill),
        Along::Time.chart(
            subjects,
            "Operation rate over time",
            &plain("operations a second"),
            Mark::Smoothed,
            |sample| sample.ops_per_s,
        ),
        Along::Churn.chart(
            subjects,
            "Files fragmented",
            &share("share of the files sampled"),
            Mark::Smoothed,
            |sample| sample.files.as_ref()?.fragmented_share,
        ),
        Along::Churn.chart(
            subjects,
            "Free-space score",
            &plain("score, from 0 (long runs) to 100"),
            Mark::Smoothed,
            |sample| sample.free.as_ref()?.score,
        ),
    ];
    let samples = || subjects.iter().flat_map(|subject| subject.samples());
    for title in distinct(samples().filter_map(|sample| sample.bench.as_ref()).flatten().map(TestResult::title)) {
        let rate =
            |sample: &Sample| Some(sample.bench.as_ref()?.iter().find(|test| test.title() == title)?.median_mib_per_s);
        charts.push(Along::Churn.chart(
            subjects,
            &format!("As it ages: {title}"),
            &plain("throughput, MiB/s"),
            Mark::Smoothed,
            rate,
        ));
    }
    charts.push(write_cost(subjects));
    for operation in costliest_operations(samples()) {
        let (title, y) = (format!("Latency over time: {operation}"), Axis::log("mean latency", Unit::Nanos));
        charts.push(Along::Time.chart(subjects, &title, &y, Mark::Smoothed, |sample| {
            Some(sample.latency.get(operation)?.mean_ns? as f64)
        }));
    }
    charts.extend(free_space_over_time(subjects));
    let histograms = [
        ("size", "file size, up to", Unit::Bytes),
        ("depth", "directories above the file", Unit::Plain),
        ("age", "age row, up to", Unit::Plain),
    ];
    charts.extend(histograms.into_iter().flat_map(|(key, title, unit)| against_profile(subjects, key, title, unit)));
    charts.into_iter().flatten().collect()
}

fn costliest_operations<'a>(samples: impl Iterator<Item = &'a Sample>) -> Vec<&'a str> {
    let mut totals: BTreeMap<&str, f64> = BTreeMap::new();
    for (operation, summary) in samples.flat_map(|sample| &sample.latency) {
        *totals.entry(operation).or_default() += summary.total_ns as f64;
    }
    let mut operations: Vec<&str> = totals.keys().copied().collect();
    operations.sort_by(|a, b| totals[b].total_cmp(&totals[a]));
    operations.truncate(MOST_OPERATIONS);
    operations
}

fn write_cost(subjects: &[&Subject]) -> Option<Markup> {
    let series = subjects.iter().filter_map(|subject| {
        let rounds = subject.age.as_ref()?.body.rounds.iter().zip(1..);
        let costs = rounds.filter_map(|(round, number)| {
            Some((f64::from(number), round.write_seconds? * crate::units::GIB as f64 / round.bytes? as f64))
        });
        Some(subject.series(Mark::Smoothed, costs))
    });
    let (x, y) = (Axis::linear("round", Unit::Plain), Axis::linear("seconds a GiB written", Unit::Plain));
    plot("Write cost by round", "A dot a round, and their running mean.", &x, &y, series)
}

/// A heat map for each subject, all with the same rows.
fn free_space_over_time(subjects: &[&Subject]) -> Vec<Option<Markup>> {
    let sampled = subjects.iter().flat_map(|subject| subject.samples()).filter_map(|sample| sample.free.as_ref());
    let Some(powers) = powers_of(sampled.flat_map(|free| &free.histogram)) else { return Vec::new() };
    let chart = |subject: &&Subject| {
        let column = |sample: &Sample| {
            let buckets = sample.free.as_ref().map_or(&[][..], |free| &free.histogram);
            (sample.seconds, powers.clone().map(|power| share_at(buckets, power)).enumerate().collect())
        };
        let columns: Vec<_> = subject.samples().iter().map(column).collect();
        let (title, y) =
            (format!("Free space over time: {}", subject.name), size_axis("size of the free run", powers.clone()));
        heat_map(&title, "Share of the free bytes in runs of each size.", &Along::Time.axis(), &y, &columns)
    };
    subjects.iter().map(chart).collect()
}

/// A chart for each profile, with the outcome of every run that aimed at it.
fn against_profile(subjects: &[&Subject], key: &str, axis_title: &str, unit: Unit) -> Vec<Option<Markup>> {
    fn rows_of<'a>(subject: &'a Subject, key: &str) -> Option<&'a [ProfileRow]> {
        subject.age.as_ref()?.body.histograms.as_ref()?.get(key)?.as_deref()
    }
    let aim = |rows: &[ProfileRow]| rows.iter().map(|row| (row.bound, row.wanted)).collect::<Vec<_>>();
    let chart = |wanted: Vec<(f64, f64)>| {
        let points = wanted.iter().enumerate().map(|(row, &(_, share))| (row as f64, share)).collect();
        let profile = Series { name: "profile".to_owned(), style: Style::default(), mark: Mark::Backdrop, points };
        let outcomes =
            subjects.iter().filter_map(|subject| {
                let rows = rows_of(subject, key).filter(|rows| aim(rows) == wanted)?;
                Some(subject.series(
                    Mark::Dots,
                    rows.iter().enumerate().filter_map(|(index, row)| Some((index as f64, row.got?))),
                ))
            });
        let names = wanted.iter().map(|&(bound, _)| unit.format(bound));
        let (x, y) =
            (Axis::categories(axis_title, names.collect()), Axis::linear("share of the live files", Unit::Share));
        plot(&format!("Profile against outcome: {key}"), "", &x, &y, std::iter::once(profile).chain(outcomes))
    };
    distinct(subjects.iter().filter_map(|subject| rows_of(subject, key)).map(aim)).into_iter().map(chart).collect()
}
