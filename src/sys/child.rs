//! Children that cannot outlive fsage.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;

/// Has the kernel kill the child when the thread that started it ends.
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) }
}
