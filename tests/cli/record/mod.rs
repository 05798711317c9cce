//! `fsage record`. The oracle is the tree that the real program left.

mod endings;
mod logs;
mod programs;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::support::{Run, Scratch, fsage};

/// Writes `trace.csv`, of what happens in `root`.
fn record(folder: &Path, flags: &str) -> Run {
    fsage("record -o trace.csv --root root --format json").words(flags).inside(folder)
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    Directory,
    Symlink,
    File { size: u64, links: usize },
}

/// Links are counted within the tree.
fn tree(root: &Path) -> BTreeMap<PathBuf, Thing> {
    let (mut found, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let entry = entry.unwrap();
            folders.extend(entry.file_type().unwrap().is_dir().then(|| entry.path()));
            found.push((entry.path().strip_prefix(root).unwrap().to_owned(), entry.metadata().unwrap()));
        }
    }
    let thing = |status: &std::fs::Metadata| match status.file_type() {
        kind if kind.is_dir() => Some(Thing::Directory),
        kind if kind.is_symlink() => Some(Thing::Symlink),
        kind => kind.is_file().then(|| Thing::File {
            size: status.len(),
            links: found.iter().filter(|(_, other)| other.ino() == status.ino()).count(),
        }),
    };
    found.iter().filter_map(|(path, status)| Some((path.clone(), thing(status)?))).collect()
}

/// What is left of a tree when its names are replaced.
fn shape(root: &Path) -> Vec<(usize, Thing)> {
    let mut shape: Vec<_> = tree(root).into_iter().map(|(path, thing)| (path.iter().count(), thing)).collect();
    shape.sort();
    shape
}

/// Replays `trace.csv` in a new folder, and returns the tree.
#[track_caller]
fn replay(folder: &Path) -> PathBuf {
    let target = tempfile::tempdir_in(folder).unwrap().keep();
    let result = fsage("replay trace.csv --yes").arg(&target).inside(folder).json();
    assert_eq!(result["options"]["backend"], "write");
    assert!(!result["warnings"].to_string().contains("trace_"), "{}", result["warnings"]);
    target.join("fsage-data/tree")
}

/// The trace's rows, without their numbers.
fn operations(scratch: &Scratch) -> Vec<String> {
    let trace = std::fs::read_to_string(scratch.join("trace.csv")).unwrap();
    let rows = trace.lines().filter(|line| !line.starts_with('#')).skip(1);
    rows.map(|row| row.split_once(',').unwrap().1.trim_end_matches(",0,0,").trim_end_matches(',').to_owned()).collect()
}
