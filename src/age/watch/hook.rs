//! `--on-sample`: the user's command, run at each sample.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Sample;

/// The sample goes to its stdin as JSON, and its output to stderr. Paths go in
/// variables, never into the command's text.
pub fn run(command: &str, sample: &Sample, number: usize, directory: &Path, tree: &Path) -> Result<()> {
    let input = crate::sys::file::in_memory((serde_json::to_string(sample)? + "\n").as_bytes())?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .env("FSAGE_SAMPLE", number.to_string())
        .env("FSAGE_DIR", directory)
        .env("FSAGE_TREE", tree)
        .stdin(input)
        .stdout(std::io::stderr())
        .process_group(0)
        .spawn()
        .context("cannot start /bin/sh")?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if crate::base::interrupt::requested() {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            child.wait()?;
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
