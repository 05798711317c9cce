//! `cargo xtask test`.

use anyhow::{Result, ensure};

/// Each program that a test runs, with its Debian package.
const NEEDS: &[(&str, &str)] = &[
    ("mkfs.ext4", "e2fsprogs"),
    ("mkfs.xfs", "xfsprogs"),
    ("mkfs.btrfs", "btrfs-progs"),
    ("compsize", "btrfs-compsize"),
    ("losetup", "mount"),
    ("mkfs.exfat", "exfatprogs"),
    ("mount.exfat-fuse", "exfat-fuse"),
    ("mkntfs", "ntfs-3g"),
    ("mergerfs", "mergerfs"),
    ("fio", "fio"),
    ("hyperfine", "hyperfine"),
    ("strace", "strace"),
    ("git", "git"),
    ("sqlite3", "sqlite3"),
    ("mpirun", "openmpi-bin"),
    ("chromium", "chromium"),
];

pub fn run(arguments: &[String]) -> Result<()> {
    xtask::packages::install(NEEDS)?;
    let is_root = xtask::packages::is_root();
    ensure!(is_root || std::env::var_os("CI").is_none(), "CI must run as root, or most tests would be ignored");
    let mut cargo = xtask::cargo();
    let is_for_zfs = arguments.first().is_some_and(|word| word == "--zfs");
    cargo.args(["test", "--locked"]).args(&arguments[usize::from(is_for_zfs)..]);
    if is_root {
        xtask::packages::install(xtask::guest::NEEDS)?;
        cargo.args((!arguments.iter().any(|word| word == "--")).then_some("--")).arg("--include-ignored");
        // Building OpenZFS takes longer than all the other tests.
        cargo.args((!is_for_zfs).then_some("--skip")).arg("guest::zfs");
    }
    xtask::run(&mut cargo)
}
