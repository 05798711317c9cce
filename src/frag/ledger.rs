//! Takes the answers in directory order, and keeps every running total of a scan.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::fs::File;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Options;
use super::capture::Capture;
use super::files::FileTally;
use super::layout::{Layout, State, is_unsupported};
use super::map::{Canvas, Use};
use super::probe::Answer;
use super::reading::Reading;
use crate::base::text::{csv_path, encode_with};
use crate::sys::walk::Links;

/// Paths beyond this many are counted but not listed.
const LISTED: usize = 100;
const PER_FILE_COLUMNS: [&str; 8] =
    ["path", "state", "size", "allocated", "fragments", "layout_score", "unwritten", "shared"];

/// The two halves of a path, which are joined only if it is needed.
pub type SplitPath<'a> = [&'a [u8]; 2];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorstFile {
    pub path: String,
    pub fragments: u64,
    pub size: u64,
    pub mean_fragment_bytes: u64,
}

/// Paths that the scan left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    pub count: u64,
    pub listed: Vec<PathAndReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathAndReason {
    pub path: String,
    pub reason: String,
}

impl LeftOut {
    pub fn add(&mut self, path: SplitPath<'_>, reason: &str) {
        self.count += 1;
        if self.listed.len() < LISTED {
            self.listed.push(PathAndReason { path: encode_with(&path.concat(), |_| false), reason: reason.to_owned() });
        }
    }
}

/// What the walk met.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    pub directories: u64,
    /// Names of regular files.
    pub names: u64,
    /// Names of a file that was counted already.
    pub repeated_links: u64,
    /// Symlinks, FIFOs, sockets and devices.
    pub special: u64,
    pub excluded: u64,
    pub unreadable: LeftOut,
    /// Other mounts, and snapshots.
    pub skipped: LeftOut,
}

/// The least fragmented file is on top, and of equals the one met last.
type Ranked = (Reverse<u64>, u64, Vec<u8>, u64, u64);

pub struct Ledger {
    pub files: FileTally,
    pub reading: Reading,
    pub canvas: Canvas,
    pub coverage: Coverage,
    pub capture: Option<Capture>,
    /// The first file asked had no FIEMAP, so none will.
    pub unsupported: bool,
    /// Files that were named themselves, and so are passed over when the walk meets them.
    pub named_files: HashSet<(u64, u64)>,
    any_answered: bool,
    block_size: u64,
    links: Links,
    top: usize,
    worst: BinaryHeap<Ranked>,
    /// The first failed write takes the writer's place.
    per_file: Option<csv::Result<csv::Writer<File>>>,
}

impl Ledger {
    pub fn new(options: &Options, block_size: u64, canvas: Canvas, per_file: Option<File>) -> Self {
        let per_file = per_file.map(csv::Writer::from_writer);
        Self {
            files: FileTally::new(block_size),
            reading: Reading::new(options.disk, block_size),
            canvas,
            coverage: Coverage::default(),
            capture: None,
            unsupported: false,
            named_files: HashSet::new(),
            any_answered: false,
            block_size,
            links: Links::default(),
            top: options.top,
            worst: BinaryHeap::new(),
            per_file: per_file.map(|mut rows| rows.write_record(PER_FILE_COLUMNS).map(|()| rows)),
        }
    }

    pub fn add_answer(&mut self, path: SplitPath<'_>, answer: &Answer) {
        if let (Some(capture), Answer::File(inode, layout)) = (&mut self.capture, answer) {
            capture.file(path[0], inode, layout);
        }
        match answer {
            Answer::File(inode, _)
                if self.named_files.contains(&inode.identity) || !self.links.is_first(inode.identity, inode.links) =>
            {
                self.coverage.names += 1;
                self.coverage.repeated_links += 1;
            }
            Answer::File(inode, layout) => self.add_file(path, inode.size, layout),
            Answer::NotRegular => self.coverage.special += 1,
            Answer::MountPoint => self.coverage.skipped.add(path, "mount"),
            Answer::Failed(errno) => self.add_failure(path, *errno),
            Answer::Interrupted => {}
        }
    }

    pub fn add_failure(&mut self, path: SplitPath<'_>, errno: Errno) {
        if is_unsupported(errno) && !self.any_answered {
            self.unsupported = true;
        } else {
            self.coverage.unreadable.add(path, errno.desc());
        }
    }

    pub fn add_file(&mut self, path: SplitPath<'_>, size: u64, layout: &Layout) {
        self.any_answered = true;
        self.coverage.names += 1;
        self.files.add(size, layout);
        self.reading.add(layout);
        let fragments = layout.fragments();
        let kind = if fragments > 1 { Use::Fragmented } else { Use::Contiguous };
        layout.runs.iter().for_each(|run| self.canvas.paint(run.start, run.length, kind));
        let ranks = self.worst.len() < self.top || self.worst.peek().is_some_and(|least| fragments > least.0.0);
        if fragments > 1 && ranks {
            self.worst.push((Reverse(fragments), self.coverage.names, path.concat(), size, layout.bytes()));
            if self.worst.len() > self.top {
                self.worst.pop();
            }
        }
        if let Some(Ok(rows)) = &mut self.per_file {
            let mapped = layout.state == State::Mapped;
            let row = (
                csv_path(&path.concat()),
                layout.state.name(),
                size,
                mapped.then(|| layout.bytes()),
                mapped.then_some(fragments),
                layout.steps(self.block_size).score(),
                mapped.then_some(u8::from(layout.unwritten)),
                mapped.then_some(u8::from(layout.shared)),
            );
            if let Err(error) = rows.serialize(row) {
                self.per_file = Some(Err(error));
            }
        }
    }

    pub fn finish_per_file(&mut self) -> csv::Result<()> {
        self.per_file.take().map_or(Ok(()), |rows| Ok(rows?.flush()?))
    }

    pub fn take_worst(&mut self) -> Vec<WorstFile> {
        let describe = |(Reverse(fragments), _, path, size, bytes): Ranked| WorstFile {
            path: encode_with(&path, |_| false),
            fragments,
            size,
            mean_fragment_bytes: bytes / fragments,
        };
        std::mem::take(&mut self.worst).into_sorted_vec().into_iter().map(describe).collect()
    }
}
