//! Every `unsafe` block in fsage, each behind a safe function.

pub mod btrfs;
pub mod buffer;
pub mod child;
pub mod fiemap;
pub mod fsmap;
pub mod loopdev;
pub mod uring;

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether the parent left `signal` ignored, as nohup does with SIGHUP.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid sigaction, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Starts writing a file's dirty pages, which allocates its blocks with no device flush.
pub fn start_writeback(file: impl AsFd) -> nix::Result<()> {
    // SAFETY: the call takes no pointers, and the descriptor is borrowed and so open.
    let status = unsafe { libc::sync_file_range(file.as_fd().as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    Errno::result(status).map(drop)
}

/// Discards the free space of the filesystem that holds `file`.
pub fn trim(file: impl AsFd) -> nix::Result<()> {
    let mut start_length_minimum: [u64; 3] = [0, u64::MAX, 0];
    // SAFETY: FITRIM reads and writes a `struct fstrim_range`, which is three u64.
    unsafe { ioctl(file, linux_raw_sys::ioctl::FITRIM, &mut start_length_minimum) }.map(drop)
}

/// The attributes that change how files are stored, in `chattr`'s letters.
pub fn attributes(file: impl AsFd) -> nix::Result<String> {
    const LETTERS: [(u32, char); 8] = [
        (0x4, 'c'),
        (0x8, 'S'),
        (0x80, 'A'),
        (0x400, 'm'),
        (0x4000, 'j'),
        (0x1_0000, 'D'),
        (0x80_0000, 'C'),
        (0x200_0000, 'x'),
    ];
    let flags = rustix::fs::ioctl_getflags(file).map_err(crate::walk::to_nix)?.bits();
    Ok(LETTERS.into_iter().filter(|(bit, _)| flags & bit != 0).map(|(_, letter)| letter).collect())
}

/// `chattr +C`, on a file that is still empty.
pub fn stop_copy_on_write(file: impl AsFd) -> nix::Result<()> {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    ioctl_getflags(&file).and_then(|flags| ioctl_setflags(&file, flags | IFlags::NOCOW)).map_err(crate::walk::to_nix)
}

/// # Safety
/// `T` must be at least what `request` reads and writes, and valid for any bytes.
unsafe fn ioctl<T: ?Sized>(file: impl AsFd, request: u32, argument: &mut T) -> nix::Result<i32> {
    let argument = std::ptr::from_mut(argument).cast::<libc::c_void>();
    // SAFETY: the caller vouches for the argument, and the descriptor is borrowed and so open.
    Errno::result(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request as libc::Ioctl, argument) })
}
