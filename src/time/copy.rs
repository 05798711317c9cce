//! The copy of an image that a command runs on, so that the image itself never changes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::base::draft::Draft;
use crate::base::outfile::folder_of;
use crate::base::text::show;
use crate::base::units::MIB;
use crate::sys::file::next_data;

/// An empty file on the disk of `image`, where that can be written, since the clock times that disk.
pub fn beside(image: &Path) -> Result<Draft> {
    let draft =
        Draft::new(folder_of(&image.canonicalize()?), 0o600).or_else(|_| Draft::new(&std::env::temp_dir(), 0o600));
    draft.map_err(|error| bad_input!("cannot make a copy of {}: {error}", show(image)))
}

/// Makes `copy` the same as `source`, by writing what differs, and its holes too if `fills_holes`.
pub fn restore(copy: &File, source: &File, fills_holes: bool) -> Result<()> {
    let size = source.metadata()?.len();
    copy.set_len(size)?;
    let (mut wanted, mut found) = (vec![0; MIB as usize], vec![0; MIB as usize]);
    let mut offset = 0;
    while offset < size {
        crate::base::interrupt::check()?;
        if !fills_holes {
            let Some(data) = [next_data(source, offset)?, next_data(copy, offset)?].into_iter().flatten().min() else {
                break;
            };
            offset = data.min(size);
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
