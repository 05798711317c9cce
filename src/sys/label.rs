//! The label of a mounted filesystem.

use std::os::fd::AsFd;

/// `None` where the filesystem or the kernel does not tell.
pub fn of(file: impl AsFd) -> Option<Vec<u8>> {
    let mut label = [0u8; 256];
    // SAFETY: FS_IOC_GETFSLABEL writes at most FSLABEL_MAX bytes, which is 256.
    unsafe { super::ioctl(file, linux_raw_sys::ioctl::FS_IOC_GETFSLABEL, &mut label) }.ok()?;
    label.split(|&byte| byte == 0).next().map(<[u8]>::to_vec)
}
