//! One file's layout: FIEMAP's records, merged into runs.

use std::os::fd::AsFd;

use nix::sys::stat::fstat;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::sys::fiemap::{Extent, ExtentReader, Fragments};
use crate::sys::walk::FileType;

const USUAL_BLOCK: u64 = 4096;

/// Whether a file has a layout, or else why not. A later state hides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Empty,
    Mapped,
    Inline,
    Compressed,
    Pending,
}

impl State {
    pub fn of(record: &Extent) -> Self {
        if record.has(Extent::DELALLOC | Extent::UNKNOWN) {
            Self::Pending
        } else if record.has(Extent::INLINE) {
            Self::Inline
        } else if record.has(Extent::ENCODED) {
            Self::Compressed
        } else {
            Self::Mapped
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Mapped => "mapped",
            Self::Inline => "inline",
            Self::Compressed => "compressed",
            Self::Pending => "pending",
        }
    }
}

/// Bytes of a file that follow each other on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: u64,
    pub length: u64,
    /// False after a hole for which the allocator left room: filefrag sees no break there.
    pub starts_fragment: bool,
}

impl Run {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }
}

/// Bytes that follow each other both in the file and on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub offset: u64,
    pub start: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub state: State,
    pub unwritten: bool,
    pub shared: bool,
    /// Allocated past the end of the file, and in none of the runs.
    pub reserved: u64,
    /// Empty unless the state is `Mapped`. Most files have one, which takes no allocation.
    pub runs: SmallVec<[Run; 1]>,
    /// The runs, parted at holes.
    pub extents: SmallVec<[Stretch; 1]>,
}

impl Layout {
    /// Takes a file's records in order.
    fn add(&mut self, record: &Extent, fragments: &mut Fragments) {
        let starts_fragment = fragments.add(record);
        self.state = self.state.max(State::of(record));
        if self.state != State::Mapped {
            self.runs.clear();
            self.extents.clear();
            return;
        }
        self.unwritten |= record.has(Extent::UNWRITTEN);
        self.shared |= record.has(Extent::SHARED);
        let follows = |last: &Stretch| {
            [last.offset, last.start].map(|at| at.saturating_add(last.length)) == [record.logical, record.physical]
        };
        match self.extents.last_mut() {
            Some(last) if follows(last) => last.length = last.length.saturating_add(record.length),
            _ => self.extents.push(Stretch { offset: record.logical, start: record.physical, length: record.length }),
        }
        match self.runs.last_mut() {
            Some(run) if run.end() == record.physical => run.length = run.length.saturating_add(record.length),
            _ => self.runs.push(Run { start: record.physical, length: record.length, starts_fragment }),
        }
    }

    /// With `may_sync`, a file that has data pending is flushed and asked again.
    pub fn read(reader: &mut ExtentReader, file: impl AsFd, inode: &Inode, may_sync: bool) -> nix::Result<Self> {
        let mut ask = |limit: u64, sync: bool| {
            let (mut layout, mut fragments) = (Self::default(), Fragments::default());
            let add = |record: &Extent| {
                let mut inside = *record;
                inside.length = record.length.min(inode.end.saturating_sub(record.logical));
                if record.is_placed() {
                    layout.reserved = layout.reserved.saturating_add(record.length - inside.length);
                }
                if inside.length > 0 {
                    layout.add(&inside, &mut fragments);
                }
            };
            reader.read_range(&file, 0..limit, sync, add).map(|()| layout)
        };
        // Looking past the end of a file costs the kernel a tenth of a scan. If the
        // range up to there holds every allocated byte, nothing can lie beyond.
        if inode.size > 0 && inode.allocated == inode.size.next_multiple_of(USUAL_BLOCK) {
            let layout = ask(inode.allocated, false)?;
            if layout.bytes() == inode.allocated {
                return Ok(layout);
            }
        }
        match ask(u64::MAX, false)? {
            layout if layout.state == State::Pending && may_sync => ask(u64::MAX, true),
            layout => Ok(layout),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().fold(0, |sum, run| sum.saturating_add(run.length))
    }

    pub fn fragment_sizes(&self) -> impl Iterator<Item = u64> {
        let fragments = self.runs.chunk_by(|_, next| !next.starts_fragment);
        fragments.map(|runs| runs.iter().fold(0, |sum: u64, run| sum.saturating_add(run.length)))
    }

    pub fn fragments(&self) -> u64 {
        self.runs.iter().filter(|run| run.starts_fragment).count() as u64
    }

    pub fn steps(&self, block_size: u64) -> Steps {
        let all = self.bytes().div_ceil(block_size).saturating_sub(1);
        Steps { all, broken: (self.runs.len() as u64).saturating_sub(1).min(all) }
    }

    /// A file of the given `(start, length)` records with no holes.
    #[cfg(test)]
    pub fn of_blocks(records: &[(u64, u64)]) -> Self {
        let mut logical = 0;
        Self::of_records(records.iter().map(|&(start, length)| {
            logical += length;
            Extent::new((logical - length) * 4096, start * 4096, length * 4096, 0)
        }))
    }

    #[cfg(test)]
    fn of_records(records: impl IntoIterator<Item = Extent>) -> Self {
        let (mut layout, mut fragments) = (Self::default(), Fragments::default());
        records.into_iter().for_each(|record| layout.add(&record, &mut fragments));
        layout
    }
}

/// Steps from one block to the next, and those that do not lead to the adjacent block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    pub all: u64,
    pub broken: u64,
}

impl Steps {
    pub fn add(&mut self, other: Self) {
        self.all = self.all.saturating_add(other.all);
        self.broken += other.broken;
    }

    /// Smith and Seltzer's layout score.
    pub fn score(self) -> Option<f64> {
        super::histogram::ratio(self.all - self.broken, self.all)
    }
}

/// What the scan needs of an open file's inode.
#[derive(Clone, Copy, Debug)]
pub struct Inode {
    /// Device and inode number.
    pub identity: (u64, u64),
    pub size: u64,
    /// Of its last block.
    pub end: u64,
    allocated: u64,
    pub links: u64,
    pub is_regular: bool,
}

impl Inode {
    pub fn of(file: impl AsFd) -> nix::Result<Self> {
        let stat = fstat(file)?;
        Ok(Self {
            identity: (stat.st_dev, stat.st_ino),
            size: stat.st_size.max(0) as u64,
            end: (stat.st_size.max(0) as u64).next_multiple_of(stat.st_blksize.max(1) as u64),
            allocated: (stat.st_blocks as u64).saturating_mul(512),
            links: stat.st_nlink as _,
            is_regular: FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile,
        })
    }
}

/// How a filesystem says that it lacks a call.
pub fn is_unsupported(errno: nix::errno::Errno) -> bool {
    use nix::errno::Errno::{ENOSYS, ENOTTY, EOPNOTSUPP};
    matches!(errno, EOPNOTSUPP | ENOTTY | ENOSYS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_merge() {
        let layout = Layout::of_blocks(&[(10, 2), (12, 3), (40, 1), (20, 4)]);
        assert_eq!(layout.fragment_sizes().collect::<Vec<_>>(), [5 * 4096, 4096, 4 * 4096]);
        assert_eq!(layout.steps(4096).score(), Some(7.0 / 9.0));
    }

    #[test]
    fn a_hole_with_room_left_for_it_breaks_the_run_but_not_the_fragment() {
        let layout = Layout::of_records([Extent::new(0, 40960, 4096, 0), Extent::new(8192, 49152, 4096, 0)]);
        assert_eq!((layout.fragments(), layout.runs.len()), (1, 2));
        assert_eq!(layout.steps(4096).score(), Some(0.0));
    }

    #[test]
    fn one_record_without_an_address_leaves_the_file_without_a_layout() {
        for (flags, state) in [(Extent::DELALLOC, State::Pending), (Extent::ENCODED, State::Compressed)] {
            let records = [(0, 40960, 0), (4096, 0, flags), (8192, 81920, 0)];
            let layout = Layout::of_records(records.map(|(at, address, flags)| Extent::new(at, address, 4096, flags)));
            assert_eq!((layout.state, layout.fragments()), (state, 0));
        }
    }
}
