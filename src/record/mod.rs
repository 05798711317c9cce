//! Turns what a program did, as strace saw it, into a trace.
//!
//! `lines`, `syntax` and `log` read the log. `calls` follows each call through `processes`, `tree` and `files`, whose
//! operations wait in `spool`. `strace` runs a command, and `survey` looks at its root before and after.

mod calls;
mod files;
mod lines;
mod log;
mod paths;
mod processes;
mod result;
mod spool;
mod strace;
mod survey;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::base::console::Console;
use crate::base::interrupt;
use crate::base::outfile::{folder_of, is_stream};
use crate::base::text::show;
use crate::base::units::format_count;
use crate::plan::path::shown;
use crate::plan::{Backend, Digest, Op, Sink, Tally};
use crate::result::{Code, Env, RunResult, Warnings};
use crate::trace::{Origin, Writer};
use calls::Follower;
use files::Files;
use lines::Lines;
use result::Doubt;
pub use result::{Options, Recorded};
use spool::Spool;
use strace::Strace;
use tree::Tree;

/// Calls between looks at the interrupt flag and the progress line.
const CALLS_A_STEP: u64 = 1 << 16;

/// A program's operations, not yet written.
pub struct Recording {
    follower: Follower,
    env: Env,
    warnings: Warnings,
    log_lines: u64,
    surveyed_files: u64,
}

/// Beside the trace, since the temporary folder may be in memory.
pub fn scratch_file(trace: &Path) -> Result<File> {
    let folder = if is_stream(trace) { std::env::temp_dir() } else { folder_of(trace).to_owned() };
    tempfile::tempfile_in(&folder).with_context(|| format!("cannot make a temporary file in {}", show(&folder)))
}

impl Recording {
    pub fn new(root: &Path, keep_names: bool, scratch: File) -> Result<Self> {
        let absolute = std::path::absolute(root).map_err(|error| bad_input!("--root {}: {error}", show(root)))?;
        let Some(root) = paths::plain(b"", absolute.as_os_str().as_bytes()) else { refuse!("--root is too long") };
        let follower = Follower::new(Tree::new(root, Files::new(Spool::new(scratch)), keep_names));
        Ok(Self { follower, env: Env::of_machine(), warnings: Warnings::default(), log_lines: 0, surveyed_files: 0 })
    }

    pub fn run(&mut self, words: &[OsString]) -> Result<()> {
        let strace = Strace::find()?;
        let tree = &mut self.follower.tree;
        // Labels hold real paths. The root need not exist yet.
        let given = tree.root.clone();
        let Some(root) = paths::resolve(b"", &given, true, paths::link_here) else {
            refuse!("--root {} is a loop of symlinks", shown(&given))
        };
        if Path::new(std::ffi::OsStr::from_bytes(&root)).metadata().is_ok_and(|found| !found.is_dir()) {
            refuse!("--root {} is not a directory", shown(&given));
        }
        (tree.root, tree.is_live) = (root, true);
        survey::align(tree, || Ok(interrupt::check()?))?;
        let surveyed = tree.files.spool.with_paths;
        self.surveyed_files = tree.files.count();

        let (ending, status) = strace
            .run(words, |log| log::read(Lines::new(log, "strace's log"), &mut |event| self.follower.follow(event)))?;
        if !self.follower.has_started {
            refuse!("strace could not run {}", show(words.first().map_or(Path::new(""), Path::new)));
        }
        self.log_lines = ending.lines;
        let was_interrupted = interrupt::requested();
        let tree = &mut self.follower.tree;
        tree.files.close_all();
        let what = "paths that are not as the calls left them, and that the trace's last operations put right";
        survey::align(tree, || Ok(()))?.warn(&mut self.warnings, Code::ChangesUnseen, what);
        if tree.files.spool.with_paths == surveyed && !self.follower.unseen.may_have_written() {
            interrupt::check()?;
            bail!("no trace was written: the command ({status}) did nothing below {}", shown(&given));
        }
        if was_interrupted {
            self.warnings.add(Code::Interrupted, "the trace holds what the command did until it was interrupted");
        } else if !status.success() {
            self.warnings
                .add(Code::CommandFailed, format!("the command ended with {status}, and the trace holds what it did"));
        }
        Ok(())
    }

    pub fn read_file(&mut self, log: &Path, console: &dyn Console) -> Result<()> {
        let owned = log.to_owned();
        let opened = interrupt::wait_for(move || File::open(owned))?;
        let file = opened.map_err(|error| bad_input!("cannot read the log {}: {error}", show(log)))?;
        self.read(BufReader::new(file), &show(log), console)
    }

    pub fn read(&mut self, log: impl BufRead, name: &str, console: &dyn Console) -> Result<()> {
        let mut calls: u64 = 0;
        let ending = log::read(Lines::new(log, name), &mut |event| {
            calls += 1;
            if calls.is_multiple_of(CALLS_A_STEP) {
                interrupt::check()?;
                console.progress(None, &format!("{} calls read", format_count(calls)));
            }
            self.follower.follow(event)
        })?;
        interrupt::check()?;
        let tree = &mut self.follower.tree;
        tree.files.close_all();
        tree.files.spool.check()?;
        if tree.files.spool.with_paths == 0 {
            let root = shown(&paths::join(&tree.root, b""));
            refuse!("nothing in {name} happens below {root}: --root is the real path on the machine that made the log");
        }
        self.log_lines = ending.lines;
        ending.skipped.warn(
            &mut self.warnings,
            Code::LogLinesSkipped,
            "lines that are not strace's, or are mixed with other output",
        );
        if ending.is_cut {
            self.warnings
                .add(Code::LogCutShort, format!("{name} ends at line {}, before the program did", ending.lines));
        }
        if ending.lacks_children {
            self.warnings.add(
                Code::CallsMissed,
                "the program's threads and children are not in the log: make it with strace -f",
            );
        }
        Ok(())
    }

    pub fn play(&mut self, sink: &mut dyn Sink) -> Result<Tally> {
        self.follower.tree.files.spool.play(sink)
    }

    pub fn save(mut self, trace: &Path, options: Options) -> Result<RunResult<Recorded>> {
        // Only real writes make a copy-on-write filesystem move what the program overwrote.
        let origin = Origin { backend: Some(Backend::Write), ..Origin::default() };
        let mut writer = Writer::create(trace, &origin, self.follower.tree.files.spool.version)?;
        let mut digest = Digest::default();
        let Tally { ops, churn_bytes, live_files, live_bytes, directories, .. } =
            self.play(&mut |op: &Op<'_>, _: &Tally| {
                digest.add(op);
                writer.push(op)
            })?;
        let digest = digest.hex();
        writer.finish(&digest)?;

        let Self { follower: Follower { tree, unseen, .. }, env, mut warnings, log_lines, surveyed_files } = self;
        let (mut earlier_files, mut guessed) = (surveyed_files, Doubt::default());
        for found in tree.files.spool.found.values() {
            earlier_files += u64::from(found.was_there && found.is_file);
            if found.is_guess {
                guessed.note(|| shown(&found.path));
            }
        }
        let what =
            "files that the program did not make and whose size it did not show, made as small as its calls allow";
        guessed.warn(&mut warnings, Code::SizesGuessed, what);
        unseen.warn(&mut warnings);
        let recorded = Recorded {
            options,
            log_lines,
            ops,
            digest,
            earlier_files,
            churn_bytes,
            live_files,
            live_bytes,
            directories,
            unseen,
        };
        Ok(RunResult { warnings, ..RunResult::new("record", env, recorded) })
    }
}
