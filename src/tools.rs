//! Runs the filesystems' own programs, and names the package of a missing one.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// The Debian package that holds `program`.
fn package_of(program: &str) -> &str {
    match program {
        "mkfs.ext4" | "e2image" | "e2fsck" | "e4defrag" => "e2fsprogs",
        "zdb" => "zfsutils-linux",
        "cp" => "coreutils",
        _ if program.contains("xfs") => "xfsprogs",
        _ if program.contains("btrfs") => "btrfs-progs",
        _ => program,
    }
}

pub fn find(program: &str) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    // Debian keeps the sbin folders out of an ordinary user's PATH.
    let sbin: &[&str] = if crate::sys::is_root() { &[] } else { &["/usr/sbin", "/sbin"] };
    std::env::split_paths(&search_path)
        .chain(sbin.iter().map(PathBuf::from))
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program))
        .find(|path| path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0))
}

pub fn command(program: &str) -> Result<Command> {
    let Some(path) = find(program) else {
        bail!("{program} is not on the PATH: install the Debian package {}", package_of(program));
    };
    let mut command = Command::new(path);
    command.env("LC_ALL", "C").stdin(Stdio::null());
    Ok(command)
}

/// Returns the program's output, or fails with its own complaint.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = crate::text::show(command.get_program());
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        crate::interrupt::check()?;
        let complaint = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        let complaint = String::from_utf8_lossy(complaint);
        // A usage screen often follows the line that matters.
        let opening: Vec<&str> = complaint.lines().filter(|line| !line.trim().is_empty()).take(4).collect();
        bail!("{program} failed ({}): {}", output.status, opening.join("; "));
    }
    Ok(output.stdout)
}
