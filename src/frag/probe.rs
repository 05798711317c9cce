//! Asks the kernel about files in batches, on several threads, and hands the answers back in order.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::layout::{Inode, Layout};
use crate::result::latency::{Recorder, Timed};
use crate::sys::fiemap::ExtentReader;
use crate::sys::file::is_mount_point;
use crate::sys::walk::open_quietly;

pub enum Answer {
    File(Inode, Layout),
    /// Something else took the file's name after it was listed.
    NotRegular,
    MountPoint,
    Failed(Errno),
    Interrupted,
}

pub struct Prober {
    reader: ExtentReader,
    may_sync: bool,
    pub recorder: Recorder,
}

impl Prober {
    pub fn new(may_sync: bool, recorder: Recorder) -> Self {
        Self { reader: ExtentReader::default(), may_sync, recorder }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.may_sync, self.recorder.fork())
    }

    pub fn layout(&mut self, file: impl AsFd, inode: &Inode) -> nix::Result<Layout> {
        self.recorder.time(Timed::Fiemap, 0, || Layout::read(&mut self.reader, file, inode, self.may_sync))
    }

    fn ask(&mut self, parent: &Directory, name: &CStr, listed_inode: u64) -> nix::Result<Answer> {
        // Without O_NONBLOCK, a FIFO swapped in for the file, or a lease on it, would hang the scan.
        let file = self.recorder.time(Timed::Open, 0, || open_quietly(&parent.handle, name, OFlag::O_NONBLOCK))?;
        Ok(match Inode::of(&file)? {
            inode if inode.identity != (parent.device, listed_inode) && is_mount_point(&file) => Answer::MountPoint,
            inode if !inode.is_regular => Answer::NotRegular,
            inode => Answer::File(inode, self.layout(&file, &inode)?),
        })
    }

    fn answer(&mut self, batch: &mut Batch) {
        // Inode order reads the inode tables in one sweep.
        let mut order: Vec<(u64, usize)> = batch.files.iter().map(|file| file.inode).zip(0..).collect();
        order.sort_unstable();
        for (_, index) in order.into_iter().take_while(|_| !crate::base::interrupt::requested()) {
            let file = &batch.files[index];
            let answer = self.ask(&batch.directories[file.directory], batch.name_of(file), file.inode);
            batch.files[index].answer =
                answer.unwrap_or_else(
                    |errno| if errno == Errno::EINTR { Answer::Interrupted } else { Answer::Failed(errno) },
                );
        }
    }
}

struct Directory {
    handle: OwnedFd,
    device: u64,
    /// Its path, with the slash that follows.
    shown: Vec<u8>,
}

struct Question {
    directory: usize,
    name: std::ops::Range<usize>,
    inode: u64,
    answer: Answer,
}

/// Files that follow each other in directory order.
#[derive(Default)]
pub struct Batch {
    directories: Vec<Directory>,
    names: Vec<u8>,
    files: Vec<Question>,
}

impl Batch {
    pub fn files(&self) -> usize {
        self.files.len()
    }

    pub fn directories(&self) -> usize {
        self.directories.len()
    }

    pub fn add_directory(&mut self, handle: OwnedFd, shown: Vec<u8>) -> nix::Result<()> {
        self.directories.push(Directory { device: nix::sys::stat::fstat(&handle)?.st_dev, handle, shown });
        Ok(())
    }

    /// Adds a file of the directory that was added last.
    pub fn add_file(&mut self, name: &CStr, inode: u64) {
        let start = self.names.len();
        self.names.extend_from_slice(name.to_bytes_with_nul());
        let (directory, name) = (self.directories.len() - 1, start..self.names.len());
        self.files.push(Question { directory, name, inode, answer: Answer::Interrupted });
    }

    fn name_of(&self, file: &Question) -> &CStr {
        CStr::from_bytes_until_nul(&self.names[file.name.clone()]).unwrap_or_default()
    }

    /// Each answer, with the two halves of its path.
    pub fn answers(&self) -> impl Iterator<Item = ([&[u8]; 2], &Answer)> {
        let path = |file: &Question| {
            [&self.directories[file.directory].shown[..], &self.names[file.name.start..file.name.end - 1]]
        };
        self.files.iter().map(move |file| (path(file), &file.answer))
    }
}

type Task = (Batch, Sender<Batch>);

pub struct Pool<'a> {
    /// `None` when the caller's thread does the work.
    tasks: Option<Sender<Task>>,
    pub prober: &'a mut Prober,
    waiting: VecDeque<Receiver<Batch>>,
}

impl Pool<'_> {
    /// Runs `work` with a pool of `threads`. Their latencies end up in `prober`.
    pub fn run<T>(threads: usize, prober: &mut Prober, work: impl FnOnce(Pool<'_>) -> Result<T>) -> Result<T> {
        if threads <= 1 {
            return work(Pool { tasks: None, prober, waiting: VecDeque::new() });
        }
        let (tasks, queue) = channel::<Task>();
        let queue = Mutex::new(queue);
        let next_task = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
        let mut probers: Vec<Prober> = (0..threads).map(|_| prober.fork()).collect();
        let outcome = std::thread::scope(|scope| {
            let tasks = tasks;
            for prober in &mut probers {
                let serve = move || {
                    while let Ok((mut batch, reply)) = next_task() {
                        prober.answer(&mut batch);
                        // Nobody listens once the scan has failed.
                        let _ = reply.send(batch);
                    }
                };
                std::thread::Builder::new().spawn_scoped(scope, serve).context("cannot start a thread")?;
            }
            work(Pool { tasks: Some(tasks), prober, waiting: VecDeque::new() })
        });
        probers.iter_mut().for_each(|other| prober.recorder.absorb(&mut other.recorder));
        outcome
    }

    pub fn submit(&mut self, mut batch: Batch) -> Result<()> {
        let (reply, answered) = channel();
        self.waiting.push_back(answered);
        let sent = match &self.tasks {
            Some(tasks) => tasks.send((batch, reply)).ok(),
            None => {
                self.prober.answer(&mut batch);
                reply.send(batch).ok()
            }
        };
        sent.context("the scanning threads have ended")
    }

    /// Waits for the oldest batch, if more than `allowed` are out.
    pub fn take_beyond(&mut self, allowed: usize) -> Result<Option<Batch>> {
        let oldest = if self.waiting.len() > allowed { self.waiting.pop_front() } else { None };
        oldest.map(|answered| answered.recv().context("a scanning thread has ended")).transpose()
    }
}
