//! Real filesystems on loop devices, made without fsage's help.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use super::{Scratch, tool};

/// A mounted filesystem that only this test's thread and its children can see.
pub struct Disk {
    /// Such as /dev/loop3. It changes on `remount`.
    pub device: PathBuf,
    pub scratch: Scratch,
    point: PathBuf,
    options: String,
}

/// Keeps a test's mounts from other tests, and from outliving a killed run.
pub fn enter_private_namespace() {
    thread_local!(static ENTERED: Cell<bool> = const { Cell::new(false) });
    if !ENTERED.replace(true) {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        tool("mount --make-rprivate /").ok();
    }
}

impl Disk {
    /// `filesystem` is ext4, xfs (300 MiB at least), btrfs or tmpfs.
    pub fn new(filesystem: &str, mebibytes: u64) -> Self {
        Self::with_options(filesystem, mebibytes, "", "defaults")
    }

    pub fn with_options(filesystem: &str, mebibytes: u64, mkfs_options: &str, mount_options: &str) -> Self {
        enter_private_namespace();
        let scratch = Scratch::new();
        let point = scratch.join("mnt");
        std::fs::create_dir(&point).unwrap();
        let mut disk = Self { device: PathBuf::new(), scratch, point, options: mount_options.to_owned() };
        if filesystem == "tmpfs" {
            tool(&format!("mount -t tmpfs -o size={mebibytes}m,{mount_options} tmpfs")).arg(&disk.point).ok();
            return disk;
        }
        std::fs::File::create(disk.image()).unwrap().set_len(mebibytes << 20).unwrap();
        let fixed = if filesystem == "ext4" { "-b 4096 -E lazy_itable_init=0,lazy_journal_init=0" } else { "" };
        tool(&format!("mkfs.{filesystem} -q {fixed} {mkfs_options}")).arg(disk.image()).ok();
        disk.mount();
        disk
    }

    pub fn path(&self) -> &Path {
        &self.point
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.point.join(name)
    }

    pub fn image(&self) -> PathBuf {
        self.scratch.join("disk.img")
    }

    pub fn mount(&mut self) {
        self.device = tool("losetup --find --show --direct-io=on").arg(self.image()).ok().stdout.trim().into();
        let mounted = tool("mount -o").arg(&self.options).arg(&self.device).arg(&self.point).run();
        // Detaching a device in use makes it go with the mount.
        tool("losetup --detach").arg(&self.device).ok();
        assert_eq!(mounted.code, Some(0), "{}", mounted.stderr);
    }

    pub fn unmount(&self) {
        // A child of another test holds this one's open files between its fork and exec.
        super::wait_until("the disk unmounts", || nix::mount::umount(&self.point).is_ok());
    }

    pub fn remount(&mut self) {
        self.unmount();
        self.mount();
    }

    pub fn sync(&self) {
        nix::unistd::syncfs(std::fs::File::open(&self.point).unwrap()).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = nix::mount::umount2(&self.point, nix::mount::MntFlags::MNT_DETACH);
    }
}
