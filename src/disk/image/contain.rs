//! Runs a user's command so that nothing it starts can keep an image mounted.
//!
//! A second fsage is the first process of a new PID namespace, and the command is its child. When that fsage ends,
//! with the command or with its parent, the kernel kills all that is left in the namespace.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::sys::child::die_with_parent;

/// A shell reports death by a signal as this plus the signal's number.
const SIGNALLED: i32 = 128;

/// A user's command, as it is to run in `point`.
pub fn resolve(point: &Path, words: &[OsString]) -> Vec<OsString> {
    let mut words: Vec<OsString> = words.iter().map(|word| fill_in(word.as_bytes(), point)).collect();
    // `./script` means the one beside the user, if there is one.
    if let Some(program) = words.first_mut().filter(|word| word.as_bytes().contains(&b'/') && Path::new(word).exists())
    {
        *program = std::path::absolute(&program).map_or(program.clone(), OsString::from);
    }
    words
}

/// Runs `words` in the mount at `point`, and returns the exit code as a shell would give it.
pub fn run(point: &Path, words: &[OsString]) -> Result<i32> {
    let mut supervisor = supervised(point, &resolve(point, words));
    let status = in_new_namespace(|| crate::sys::programs::wait(&mut die_with_parent(&mut supervisor).spawn()?))?;
    Ok(status.code().unwrap_or_else(|| SIGNALLED + status.signal().unwrap_or(0)))
}

/// The command for [`in_new_namespace`], which starts in `point`.
pub fn supervised(point: &Path, words: &[impl AsRef<OsStr>]) -> Command {
    let mut supervisor = crate::sys::programs::fsage();
    supervisor.args(["image", "supervise", "--"]).args(words);
    supervisor.current_dir(point).env("PWD", point).env("FSAGE_MOUNT", point);
    supervisor
}

pub fn in_new_namespace<T: Send>(run: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // A thread that has left its PID namespace can start only one family of children, so this one is thrown away.
    let work = || unshare(CloneFlags::CLONE_NEWPID).context("cannot make a PID namespace").and_then(|()| run());
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("the command's supervisor was lost"))?
}

/// Puts `point` in place of each `{}`.
fn fill_in(mut word: &[u8], point: &Path) -> OsString {
    let mut filled = Vec::new();
    while let Some(at) = word.windows(2).position(|pair| pair == b"{}") {
        filled.extend([&word[..at], point.as_os_str().as_bytes()].concat());
        word = &word[at + 2..];
    }
    filled.extend(word);
    OsString::from_vec(filled)
}

/// The work of the namespace's first process: start the command, reap orphans, and pass a request to stop on.
pub fn supervise(command: &mut Command) -> io::Result<i32> {
    if std::process::id() == 1 && unshare(CloneFlags::CLONE_NEWNS).is_ok() {
        // Where this is denied the command still runs, but /proc shows the outer namespace's numbers.
        let _ = mount(Some("proc"), "/proc", Some("proc"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, None::<&str>);
    }
    let terminate = std::sync::Arc::default();
    signal_hook::flag::register(Signal::SIGTERM as i32, std::sync::Arc::clone(&terminate))?;
    let child = Pid::from_raw(command.spawn()?.id() as i32);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(pid, code) if pid == child => return Ok(code),
            WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(SIGNALLED + signal as i32),
            WaitStatus::StillAlive => std::thread::sleep(Duration::from_millis(20)),
            _ => {}
        }
        if terminate.swap(false, std::sync::atomic::Ordering::Relaxed) {
            kill(child, Signal::SIGTERM)?;
        }
    }
}
