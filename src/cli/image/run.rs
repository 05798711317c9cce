//! `fsage image run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::base::text::show;
use crate::cli::terminal::say;
use crate::disk::image::{Access, Mounted, contain};

/// A shell's codes for a command that it could not start.
const NOT_RUNNABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

const EXAMPLES: &str = "\
The command starts in the mounted image. Its path is in FSAGE_MOUNT, and replaces each {} in the
arguments. The exit code is the command's.

Examples:
  fsage image run disk.img -- fio --name=test --directory={} --size=64M --rw=write
  fsage image run disk.img --read-only -- du -sh .";

/// Mount an image where only one command can see it, and run that command (needs root)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The image
    file: PathBuf,

    /// Mount it read-only, which is allowed on images that fsage did not make too
    #[arg(long)]
    read_only: bool,

    /// Options for mounting the image, as for mount -o
    #[arg(long, value_name = "LIST")]
    mount_options: Option<String>,

    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The first process of the namespace that `image run` makes
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fsage image run disk.img -- true")]
pub struct Supervise {
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<i32> {
    let access = if args.read_only { Access::ReadOnly } else { Access::ReadWrite };
    let mounted = Mounted::new(&args.file, access, args.mount_options.as_deref().unwrap_or_default())?;
    let code = contain::run(mounted.path(), &args.command)?;
    if code != 0 {
        crate::base::interrupt::check()?;
    }
    Ok(code)
}

pub fn supervise(args: &Supervise) -> i32 {
    let program = &args.command[0];
    contain::supervise(Command::new(program).args(&args.command[1..])).unwrap_or_else(|error| {
        say(&format!("fsage: cannot run {}: {error}", show(program)));
        if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE }
    })
}
