//! The `tree` test: the grep test of Conway et al. (FAST 2017), which reads all of a tree in directory order.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::Bench;
use super::device::{Device, evict};
use super::doubts::Findings;
use super::meter::{Moved, Pace, Subject};
use super::scratch::direct_flag;
use super::series::Series;
use crate::base::interrupt;
use crate::disk::data_dir;
use crate::disk::target::Target;
use crate::result::latency::{Recorder, Timed};
use crate::sys::buffer::AlignedBuffer;
use crate::sys::fiemap::ExtentReader;
use crate::sys::walk::{Entry, Event, FileType, Links, open_quietly, walk};

/// What a walk had to leave out.
#[derive(Clone, Debug, Default)]
pub struct Skipped {
    pub unreadable: u64,
    pub first_unreadable: Option<String>,
    pub mounts: u64,
}

struct Opened<'a> {
    entry: Entry<'a>,
    file: File,
    size: u64,
    opening: Instant,
    open_ns: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the walk was ended early")]
struct Enough;

/// fsage's own notes beside an aged tree are no part of it.
fn is_bookkeeping(entry: &Entry<'_>) -> bool {
    entry.path.rsplit(|&byte| byte == b'/').nth(1) == Some(data_dir::NAME.as_bytes())
}

/// Opens each regular file once, however many names it has.
fn each_file(
    root: impl AsFd,
    flags: OFlag,
    mut visit: impl FnMut(Opened<'_>) -> Result<ControlFlow<()>>,
) -> Result<Skipped> {
    let mut skipped = Skipped::default();
    let mut links = Links::default();
    let walked = walk(root, |event| {
        interrupt::check()?;
        let (entry, errno) = match event {
            Event::Leaf(entry, FileType::RegularFile) if !is_bookkeeping(&entry) => {
                let opening = Instant::now();
                // The name may have become a FIFO since it was listed.
                match open_quietly(entry.parent, entry.name, flags | OFlag::O_NONBLOCK).map(File::from) {
                    Ok(file) => {
                        let open_ns = opening.elapsed().as_nanos() as u64;
                        let metadata = file.metadata().with_context(|| format!("cannot examine {}", entry.shown()))?;
                        let is_new =
                            metadata.is_file() && links.is_first((metadata.dev(), metadata.ino()), metadata.nlink());
                        if is_new && visit(Opened { entry, file, size: metadata.len(), opening, open_ns })?.is_break() {
                            return Err(Enough.into());
                        }
                        return Ok(());
                    }
                    Err(errno) => (entry, errno),
                }
            }
            Event::Unreadable(entry, errno) => (entry, errno),
            Event::Elsewhere(_) => {
                skipped.mounts += 1;
                return Ok(());
            }
            _ => return Ok(()),
        };
        if errno != Errno::ENOENT {
            skipped.unreadable += 1;
            skipped.first_unreadable.get_or_insert_with(|| format!("{}: {}", entry.shown(), errno.desc()));
        }
        Ok(())
    });
    match walked {
        Err(error) if !error.is::<Enough>() => Err(error),
        _ => Ok(skipped),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub findings: Findings,
    pub largest_file: u64,
    /// What O_DIRECT needs, if that was asked for.
    pub alignment: Option<u64>,
}

/// Looks at the layout of each file below `root` that `is_wanted`.
pub fn survey(
    root: impl AsFd,
    device: &Device,
    direct: bool,
    mut is_wanted: impl FnMut(&File) -> bool,
) -> Result<Survey> {
    let (mut survey, mut reader) = (Survey::default(), ExtentReader::default());
    let mut largest_probed = 0;
    survey.findings.skipped = each_file(root, OFlag::empty(), |Opened { entry, file, size, .. }| {
        if !is_wanted(&file) {
            return Ok(ControlFlow::Continue(()));
        }
        let layout = &mut survey.findings.layout;
        let unwritten_before = layout.unwritten;
        layout.add(&file, size, device, &mut reader);
        survey.largest_file = survey.largest_file.max(size);
        if direct && size / 2 >= largest_probed && size > 0 {
            if fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_err() {
                refuse!("--odirect: {} cannot be opened with O_DIRECT on this filesystem", entry.shown());
            }
            let alignment = device.direct_alignment(&file)?;
            survey.alignment = Some(alignment);
            // The largest files decide, since a small one may be kept with the metadata.
            if layout.unwritten == unwritten_before {
                largest_probed = size;
                survey.findings.direct_ignored = device.ignores_direct(&file, alignment);
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(survey)
}

/// Drops the cached pages of every file below `root`. `tick` is given the time at each.
pub fn evict_tree(root: File, tick: impl Fn(Instant)) -> Result<()> {
    // Dirty pages cannot be evicted. A filesystem that cannot sync has none.
    let _ = nix::unistd::syncfs(&root);
    let evict_one = |opened: Opened<'_>| {
        evict(&opened.file);
        tick(opened.opening);
        Ok(ControlFlow::Continue(()))
    };
    each_file(root, OFlag::empty(), evict_one).map(drop)
}

pub struct Tree<'a> {
    bench: &'a Bench<'a>,
    buffer: AlignedBuffer,
    recorder: Recorder,
    series: Series,
    skipped: Skipped,
}

impl<'a> Tree<'a> {
    pub fn new(bench: &'a Bench<'a>, block: u64, recorder: &Recorder) -> Self {
        let length = block.min(bench.survey.largest_file.next_multiple_of(bench.alignment));
        Self {
            bench,
            buffer: AlignedBuffer::new(length as usize),
            recorder: recorder.fork(),
            series: Series::default(),
            skipped: Skipped::default(),
        }
    }

    fn root(&self) -> Result<File> {
        Target::Directory(self.bench.tree.to_owned()).open()
    }

    fn explain(&self, entry: &Entry<'_>, error: io::Error) -> anyhow::Error {
        if self.bench.device.facts.checksums_data && error.raw_os_error() == Some(nix::libc::EIO) {
            return anyhow!(
                "cannot read {}: the filesystem reports an I/O error, as it does for data that fails its checksum. A filesystem \
                 restored from a metadata dump has its files' layout but not their data, so the tree test cannot run \
                 on it. The other tests write their own files, and can",
                entry.shown()
            );
        }
        anyhow::Error::new(error).context(format!("cannot read {}", entry.shown()))
    }
}

impl Subject for Tree<'_> {
    fn prepare(&mut self, pace: &Pace<'_>) -> Result<()> {
        if let Some(image) = self.bench.target.image() {
            return image.remount();
        }
        evict_tree(self.root()?, |now| _ = pace.allows(now, || 0.0))
    }

    fn pass(&mut self, pace: &Pace<'_>) -> Result<Moved> {
        let layout = self.bench.survey.findings.layout;
        let mut moved = Moved::default();
        let flags = direct_flag(self.bench.options.odirect);
        self.skipped = each_file(self.root()?, flags, |Opened { entry, mut file, size, opening, open_ns }| {
            self.recorder.record(Timed::Open, opening, open_ns, 0, true);
            let mut done = 0;
            while done < size {
                let issued = Instant::now();
                let bytes = match file.read(&mut self.buffer) {
                    Ok(0) => break,
                    Ok(bytes) => bytes as u64,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) => return Err(self.explain(&entry, error)),
                };
                let now = Instant::now();
                let nanos = (now - issued).as_nanos() as u64;
                self.recorder.record(Timed::Read, issued, nanos, bytes, true);
                self.series.add(now - pace.origin.unwrap_or(now), bytes, nanos);
                done += bytes;
                moved += Moved { bytes, operations: 1, ..Moved::default() };
                if !pace.allows(now, || layout.share(moved.bytes)) {
                    moved.files += u64::from(done >= size);
                    return Ok(ControlFlow::Break(()));
                }
            }
            moved.files += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        anyhow::ensure!(moved.bytes > 0, "the tree has no data left to read");
        Ok(moved)
    }

    fn inspect(&mut self, _pace: &Pace<'_>) -> Result<Findings> {
        Ok(Findings { skipped: self.skipped.clone(), ..self.bench.survey.findings })
    }

    fn hand_over_latencies(&mut self, recorder: &mut Recorder, series: &mut Series) {
        series.absorb(&mut self.series);
        recorder.absorb(&mut self.recorder);
    }
}
