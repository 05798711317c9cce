//! The single figures of a result: which are worth setting side by side, and how each reads.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{Input, Kind};
use crate::result::RunResult;
use crate::units::{format_bytes, format_count, format_nanos, format_percent, format_seconds, number_to_json};

/// By key, which is the figure's path in its result. One that is unknown is absent.
pub type Values = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    Bytes,
    Share,
    Number,
    /// From 0 to 100.
    Score,
    Seconds,
    Nanoseconds,
    MibPerS,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Count => format_count(value as u64),
            Self::Bytes => format_bytes(value as u64),
            Self::Share => format_percent(value),
            Self::Number if value < 1.0 => format!("{value:.3}"),
            Self::Number if value < 10.0 => format!("{value:.2}"),
            Self::Number | Self::Score => format!("{value:.1}"),
            Self::Seconds => format_seconds(value),
            Self::Nanoseconds => format_nanos(value as u64),
            Self::MibPerS if value < 100.0 => format!("{} MiB/s", Self::Number.format(value)),
            Self::MibPerS => format!("{value:.0} MiB/s"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    pub key: String,
    pub title: String,
    pub unit: Unit,
    #[serde(serialize_with = "serialize_list")]
    pub values: Vec<Option<f64>>,
}

pub fn serialize_values<S: Serializer>(values: &Values, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(values.iter().map(|(key, &value)| (key, number_to_json(value))))
}

fn serialize_list<S: Serializer>(values: &[Option<f64>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().map(|value| value.map(number_to_json)))
}

type Row = (&'static str, &'static str, Unit);

const OF_AGING: &[Row] = &[
    ("ops", "operations", Unit::Count),
    ("live_files", "live files", Unit::Count),
    ("live_bytes", "live bytes", Unit::Bytes),
    ("churn_bytes", "churn", Unit::Bytes),
    ("seconds", "time", Unit::Seconds),
    ("fill.target", "target fill", Unit::Share),
    ("distance.size", "size distance", Unit::Number),
    ("distance.depth", "depth distance", Unit::Number),
    ("distance.age", "age distance", Unit::Number),
    ("predicted_fragments", "predicted fragments a file", Unit::Number),
    ("simulated.mean_fragments", "simulated fragments a file", Unit::Number),
];

const OF_LAYOUT: &[Row] = &[
    ("fill", "fill", Unit::Share),
    ("files.count", "files", Unit::Count),
    ("files.fragmented", "fragmented files", Unit::Count),
    ("files.fragmented_share", "files fragmented", Unit::Share),
    ("files.fragments", "fragments", Unit::Count),
    ("files.mean_fragments", "fragments a file", Unit::Number),
    ("files.max_fragments", "most fragments", Unit::Count),
    ("files.over_5_fragments", "files over 5 fragments", Unit::Count),
    ("files.over_10_fragments", "files over 10 fragments", Unit::Count),
    ("files.layout_score", "layout score", Unit::Number),
    ("files.e4defrag_score", "e4defrag score", Unit::Score),
    ("tree.layout_score", "tree layout score", Unit::Number),
    ("disk_estimate.seeks", "hard-disk seeks (estimate)", Unit::Count),
    ("disk_estimate.relative_speed", "hard-disk speed (estimate)", Unit::Share),
    ("free.bytes", "free space", Unit::Bytes),
    ("free.unallocated_bytes", "unallocated space", Unit::Bytes),
    ("free.extents", "free extents", Unit::Count),
    ("free.mean", "mean free extent", Unit::Bytes),
    ("free.largest", "largest free extent", Unit::Bytes),
    ("free.huge_page_share", "free in 2 MiB runs", Unit::Share),
    ("free.score", "free-space score", Unit::Score),
];

const LATENCIES: [&str; 3] = ["p50_ns", "p99_ns", "max_ns"];

/// The figures that a sentence about two layouts tells of.
const HEADLINES: [(&str, &str); 4] = [
    ("files.fragmented_share", "files fragmented"),
    ("files.mean_fragments", "fragments a file"),
    ("free.score", "the free-space score (0 is best)"),
    ("disk_estimate.relative_speed", "estimated hard-disk speed"),
];

/// The title and unit of the figure with this key.
pub fn describe(key: &str) -> Option<(String, Unit)> {
    if let Some(rest) = key.strip_prefix("latency.") {
        let (operation, time) = rest.rsplit_once('.').filter(|(_, time)| LATENCIES.contains(time))?;
        return Some((format!("{operation} {}", time.trim_end_matches("_ns")), Unit::Nanoseconds));
    }
    OF_AGING.iter().chain(OF_LAYOUT).find(|row| row.0 == key).map(|&(_, title, unit)| (title.to_owned(), unit))
}

pub(super) fn read(kind: Kind, result: &RunResult<Value>) -> Values {
    let pick = |rows: &[Row], json: &Value| -> Values {
        let value = |key: &str| key.split('.').fold(json, |inner, name| &inner[name]).as_f64();
        rows.iter().filter_map(|&(key, ..)| Some((key.to_owned(), value(key)?))).collect()
    };
    let body = &result.body;
    let mut values = Values::new();
    match kind {
        Kind::Bench => {}
        Kind::Frag => values = pick(OF_LAYOUT, body),
        Kind::Age => {
            let last_sample = body["samples"].as_array().and_then(|samples| samples.last());
            values = pick(OF_LAYOUT, last_sample.unwrap_or(&Value::Null));
            values.extend(pick(OF_AGING, body));
            values.extend(body["fill"]["measured"].as_f64().map(|fill| ("fill".to_owned(), fill)));
        }
    }
    for (operation, summary) in &result.latency {
        for (time, nanos) in LATENCIES.iter().zip([summary.p50_ns, summary.p99_ns, summary.max_ns]) {
            values.extend(nanos.map(|nanos| (format!("latency.{operation}.{time}"), nanos as f64)));
        }
    }
    values
}

/// Every figure that at least one input has.
pub(super) fn side_by_side(inputs: &[Input]) -> Vec<Figure> {
    let all_keys = inputs.iter().flat_map(|input| input.figures.keys());
    let operations: BTreeSet<&str> =
        all_keys.filter(|key| key.starts_with("latency.")).filter_map(|key| Some(key.rsplit_once('.')?.0)).collect();
    let latencies = operations.iter().flat_map(|operation| LATENCIES.map(|time| format!("{operation}.{time}")));
    let keys = OF_AGING.iter().chain(OF_LAYOUT).map(|row| row.0.to_owned()).chain(latencies);
    keys.filter_map(|key| {
        let (title, unit) = describe(&key)?;
        let values: Vec<Option<f64>> = inputs.iter().map(|input| input.figures.get(&key).copied()).collect();
        values.iter().any(Option::is_some).then_some(Figure { key, title, unit, values })
    })
    .collect()
}

/// How the layout went from `old` to `new`, as part of a sentence. `None` if no figure is known of both.
pub fn layout_changes(old: &Values, new: &Values) -> Option<String> {
    let change = |&(key, subject): &(&str, &str)| {
        let (unit, old, new) = (describe(key)?.1, *old.get(key)?, *new.get(key)?);
        let (from, to) = (unit.format(old), unit.format(new));
        let direction = if new > old { "rose" } else { "fell" };
        Some((from != to).then(|| format!("{subject} {direction} from {from} to {to}")))
    };
    let known: Vec<Option<String>> = HEADLINES.iter().filter_map(change).collect();
    let changes: Vec<&str> = known.iter().flatten().map(String::as_str).collect();
    (!known.is_empty()).then(|| {
        if changes.is_empty() { "the main layout figures are the same".to_owned() } else { changes.join(", ") }
    })
}
