//! Tests of `fsage age`, and of `replay`, `verify`, `clean` and `merge`.

mod abilities;
mod boundaries;
mod faults;
mod formats;
mod images;
mod lost_data;
mod memory;
mod outcome;
mod profiles;
mod replay;
mod resume;
mod safety;
mod shards;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Run, fsage, signal, tool};

/// A plan of about 3,000 operations and 25 syncs.
const SMALL: &str = "--capacity 16M --churn 3x --sync-every 10%";

fn age(directory: &Path, words: &str) -> Run {
    fsage("age --yes").arg(directory).words(words)
}

fn planned(words: &str) -> Value {
    fsage("age --dry-run").words(words).json()
}

fn tree_of(directory: &Path) -> PathBuf {
    directory.join("fsage-data/tree")
}

/// Each path, with what `find` says of it: its kind, and a file's size and links or a symlink's target.
fn listing(directory: &Path) -> BTreeMap<String, String> {
    let find = tool("find").arg(tree_of(directory)).words("-mindepth 1 ( -type f -printf").arg("%P\\tfile %s %n\\n");
    let found = find.words(") -o -printf").arg("%P\\t%y %l\\n").ok().stdout;
    found
        .lines()
        .map(|line| line.split_once('\t').unwrap())
        .map(|(path, about)| (path.to_owned(), about.to_owned()))
        .collect()
}

fn file_sizes(directory: &Path) -> BTreeMap<String, u64> {
    let size = |about: &str| about.strip_prefix("file ")?.split(' ').next()?.parse().ok();
    listing(directory).into_iter().filter_map(|(path, about)| Some((path, size(&about)?))).collect()
}

/// What `filefrag -v` prints of each file's place on the disk, without the flags.
fn extents(directory: &Path) -> Vec<String> {
    let printed = tool("filefrag -v").words(&file_sizes(directory).into_keys().collect::<Vec<_>>().join(" "));
    let printed = printed.inside(tree_of(directory)).ok().stdout;
    let is_extent = |line: &&str| line.trim_start().starts_with(|first: char| first.is_ascii_digit());
    printed.lines().filter(is_extent).map(|line| line.split(':').take(4).collect()).collect()
}

/// df's Use%, before its rounding up.
fn df(directory: &Path) -> f64 {
    let printed = tool("df --output=used,avail").arg(directory).ok().stdout;
    let figures: Vec<f64> =
        printed.lines().nth(1).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    figures[0] / (figures[0] + figures[1])
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn trace_rows(trace: &Path) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_path(trace).unwrap();
    assert_eq!(reader.headers().unwrap(), vec!["seq", "op", "path", "offset", "length", "to"]);
    reader.deserialize().map(Result::unwrap).collect()
}

/// Waits until the run has made a file.
fn wait_for_work(directory: &Path) {
    let has_file = || !tool("find").arg(tree_of(directory)).words("-type f -print -quit").run().stdout.is_empty();
    crate::support::wait_until("the run has begun", has_file);
}
