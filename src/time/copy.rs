//! The copy of an image that a command runs on, so that the image itself never changes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::base::outfile::folder_of;
use crate::base::text::show;
use crate::base::units::MIB;
use crate::sys::file::next_data;

/// A file with no name, so that not even kill -9 leaves it behind.
pub struct Nameless(pub File);

impl Nameless {
    /// On the disk of `image`, where that can be written, since the clock times that disk.
    pub fn beside(image: &Path, size: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(folder_of(&image.canonicalize()?)).or_else(|_| tempfile::tempfile());
        let sized = file.and_then(|file| file.set_len(size).map(|()| Self(file)));
        sized.with_context(|| format!("cannot make a copy of {}", show(image)))
    }

    /// Other programs can open this too.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// Makes this the same as `source`, by writing what differs, and its holes too if `fills_holes`.
    pub fn restore(&self, source: &File, fills_holes: bool) -> Result<()> {
        let (copy, size) = (&self.0, self.0.metadata()?.len());
        let (mut wanted, mut found) = (vec![0; MIB as usize], vec![0; MIB as usize]);
        let mut offset = 0;
        while offset < size {
            crate::base::interrupt::check()?;
            if !fills_holes {
                let next = [next_data(source, offset)?, next_data(copy, offset)?].into_iter().flatten().min();
                let Some(data) = next.filter(|&data| data < size) else { break };
                offset = data;
            }
            let length = (size - offset).min(MIB) as usize;
            let (wanted, found) = (&mut wanted[..length], &mut found[..length]);
            source.read_exact_at(wanted, offset)?;
            if fills_holes || copy.read_exact_at(found, offset).is_err() || wanted != found {
                copy.write_all_at(wanted, offset)?;
            }
            offset += length as u64;
        }
        // The loop device's direct I/O would otherwise wait for these pages.
        copy.sync_all()?;
        let _ = posix_fadvise(copy, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        Ok(())
    }
}
