//! FIBMAP: a file's blocks one at a time, on filesystems that have no FIEMAP. It needs root, and fails with ERANGE
//! for a block whose number passes 31 bits.

use std::ops::Range;
use std::os::fd::AsFd;

use linux_raw_sys::ioctl::{FIBMAP, FIGETBSZ};
use nix::errno::Errno;
use nix::sys::stat::{fstat, major};
use nix::sys::statvfs::fstatvfs;

use super::fiemap::Extent;

/// A file that takes less than this, and has no block, lies in its metadata, as on NTFS.
const LEAST_MAPPED: u64 = 4096;

/// Hands on runs of blocks as FIEMAP would, or fails as it does where there is none.
pub fn read(file: impl AsFd, range: Range<u64>, mut visit: impl FnMut(&Extent)) -> nix::Result<()> {
    let ask = |request: u32, mut number: i32| {
        // SAFETY: both requests read and write one int.
        let asked = unsafe { super::ioctl(&file, request, &mut number) };
        asked.map(|_| u64::from(number as u32))
    };
    let stat = fstat(&file)?;
    // The kernel answers both itself, but FUSE with no device under it calls every block a hole.
    if major(stat.st_dev) == 0 || ask(FIBMAP, 0).is_err_and(|errno| errno != Errno::ERANGE) {
        return Err(Errno::EOPNOTSUPP);
    }
    let (block, size, taken) = (ask(FIGETBSZ, 0)?.max(1), stat.st_size as u64, stat.st_blocks as u64 * 512);
    // FAT counts in sectors, but a cluster is always in one piece.
    let step = (stat.st_blksize as u64).min(fstatvfs(&file)?.fragment_size()).max(1).next_multiple_of(block);
    let mut open: Option<Extent> = None;
    for offset in (range.start / step * step..range.end.min(size)).step_by(step as usize) {
        if crate::base::interrupt::requested() {
            return Err(Errno::EINTR);
        }
        let address = ask(FIBMAP, (offset / block).try_into().map_err(|_| Errno::EFBIG)?)? * block;
        match &mut open {
            _ if address == 0 => {}
            Some(run) if [run.logical, run.physical].map(|at| at + run.length) == [offset, address] => {
                run.length += step;
            }
            _ => open.replace(Extent::new(offset, address, step, Extent::MERGED)).iter().for_each(&mut visit),
        }
    }
    match open {
        Some(last) => visit(&last),
        None if taken == 0 || size == 0 || range.start > 0 => {}
        None if taken < LEAST_MAPPED => visit(&Extent::new(0, 0, size, Extent::INLINE)),
        // A daemon that lacks the call is shown as all holes.
        None => return Err(Errno::EOPNOTSUPP),
    }
    Ok(())
}
