//! A new image's blocks in memory, where a sync costs next to nothing.
//!
//! The file on disk is only ever replaced, by a whole copy that is clean. So a kill or a power cut costs the work since
//! then, and never the image.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::format::{keep_mkfs_options, mkfs_options};
use super::{lock, mirror};
use crate::base::draft::Draft;
use crate::base::outfile::folder_of;
use crate::base::text::show;
use crate::base::units::{GIB, KIB};

const LARGEST: u64 = 4 * GIB;
/// A filesystem that has been synced is soon quiet.
const MOST_PASSES: u32 = 20;

pub struct Memory {
    blocks: File,
    /// The file on disk, for its lock.
    stored: Mutex<File>,
}

/// What can be had without swapping, and within the limits of this process's control groups.
fn available() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let mut least = line.split_whitespace().next()?.parse::<u64>().ok()? * KIB;
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        for group in Path::new(line.splitn(3, ':').last()?).ancestors().map(Path::display) {
            for limit in [
                format!("/sys/fs/cgroup{group}/memory.max"),
                format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes"),
            ] {
                least = least
                    .min(fs::read_to_string(limit).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(least));
            }
        }
    }
    Some(least)
}

impl Memory {
    /// Even if every block of it were written, which aging by fallocate is far from doing.
    pub fn has_room_for(size: u64) -> bool {
        size <= LARGEST && available().is_some_and(|bytes| size <= bytes / 2)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let (blocks, stored) = (crate::sys::file::in_memory(b"")?, File::open(path)?);
        lock(&stored, &show(path))?;
        mirror(&blocks, &stored, false, || Ok(()))?;
        Ok(Self { blocks, stored: Mutex::new(stored) })
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.blocks.as_raw_fd()).into()
    }

    /// Puts a copy in the place of the image at `path`, once `clean` has had it. False if the blocks never held still.
    pub fn store(&self, path: &Path, clean: impl FnOnce(&Path) -> Result<()>) -> Result<bool> {
        let draft = Draft::new(folder_of(path), 0o600)?;
        // Freezing the filesystem would outlast a kill. A pass that finds nothing to change shows the copy to be of one instant.
        let mut passes: u32 = 0;
        while mirror(&draft.file, &self.blocks, false, || Ok(()))? {
            passes += 1;
            if passes == MOST_PASSES {
                return Ok(false);
            }
        }
        clean(&draft.path)?;
        let mut stored = self.stored.lock().unwrap_or_else(PoisonError::into_inner);
        let (held, old) = (draft.file.try_clone()?, stored.metadata()?);
        // A loop device lets go of its own lock a moment after the unmount.
        held.lock()?;
        let is_same = path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (old.dev(), old.ino()));
        ensure!(is_same, "it was moved or replaced during the run");
        held.set_permissions(old.permissions())?;
        if let Some(options) = mkfs_options(path) {
            keep_mkfs_options(&draft.path, &options);
        }
        draft.replace(path)?;
        *stored = held;
        File::open(folder_of(path))?.sync_all().context("its new name was not flushed")?;
        Ok(true)
    }
}
