//! `cargo xtask test`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

/// Each program that a test runs, with its Debian package.
const NEEDS: &[(&str, &str)] = &[
    ("mkfs.ext4", "e2fsprogs"),
    ("mkfs.xfs", "xfsprogs"),
    ("mkfs.btrfs", "btrfs-progs"),
    ("losetup", "mount"),
    ("fio", "fio"),
    ("strace", "strace"),
    ("git", "git"),
    ("mpirun", "openmpi-bin"),
    ("chromium", "chromium"),
];

pub fn run(arguments: &[String]) -> Result<()> {
    xtask::packages::install(NEEDS)?;
    // A test that cannot run here adds a line to this file.
    let skip_log = xtask::target_dir().join(format!("skipped-{}", std::process::id()));
    std::fs::create_dir_all(xtask::target_dir())?;
    std::fs::write(&skip_log, "")?;
    let tested = xtask::run(xtask::cargo().args(["test", "--locked"]).args(arguments).env("FSAGE_SKIP_LOG", &skip_log));
    let log = std::fs::read_to_string(&skip_log)?;
    std::fs::remove_file(&skip_log)?;
    let skipped: BTreeSet<&str> = log.lines().collect();
    if !skipped.is_empty() {
        eprintln!("Skipped {} tests:", skipped.len());
        skipped.iter().for_each(|line| eprintln!("  {line}"));
    }
    tested?;
    let in_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
    ensure!(skipped.is_empty() || !in_ci, "in CI, a skipped test is a failure");
    Ok(())
}
