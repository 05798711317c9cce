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
    cargo.args(["test", "--locked"]).args(arguments);
    if is_root {
        cargo.args((!arguments.iter().any(|word| word == "--")).then_some("--")).arg("--include-ignored");
    }
    xtask::run(&mut cargo)
}
