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
use crate::plan::model::{Model, Node};
use crate::plan::path::shown;
use crate::plan::{BLOCK, Backend, Digest, Op};
use crate::result::{Code, Env, RunResult, Warnings};
use crate::trace::{Origin, Writer};
use calls::Follower;
use files::Files;
use lines::Lines;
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
        Ok(Self { follower, env: Env::default(), warnings: Warnings::default(), log_lines: 0, surveyed_files: 0 })
    }

    pub fn run(&mut self, words: &[OsString]) -> Result<()> {
        let strace = Strace::find()?;
        self.env = Env::of_machine();
        let tree = &mut self.follower.tree;
        // Labels hold real paths. The root need not exist yet.
        let given = std::mem::replace(&mut tree.root, b"\0".to_vec());
        tree.is_live = true;
        let Some(root) = tree.resolve(b"", &given, true) else {
            refuse!("--root {} is a loop of symlinks", shown(&given))
        };
        if Path::new(std::ffi::OsStr::from_bytes(&root)).metadata().is_ok_and(|found| !found.is_dir()) {
            refuse!("--root {} is not a directory", shown(&given));
        }
        tree.root = root;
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
        self.env = Env::of_machine();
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

    /// Visits the trace's operations. Returns the tree that they leave.
    pub fn play(&mut self, visit: impl FnMut(&Op<'_>) -> Result<()>) -> Result<Model> {
        self.follower.tree.files.spool.play(visit)
    }

    pub fn save(mut self, trace: &Path, options: Options) -> Result<RunResult<Recorded>> {
        // Only real writes make a copy-on-write filesystem move what the program overwrote.
        let origin = Origin { backend: Some(Backend::Write), ..Origin::default() };
        let mut writer = Writer::create(trace, &origin, self.follower.tree.files.spool.version)?;
        let (mut digest, mut ops, mut churn_bytes) = (Digest::default(), 0, 0_u64);
        let model = self.play(|op| {
            digest.add(op);
            ops += 1;
            churn_bytes = churn_bytes.saturating_add(if op.kind.writes() { op.length } else { 0 });
            writer.push(op)
        })?;
        writer.finish(&digest.hex())?;

        let Self { follower: Follower { tree, unseen, .. }, env, mut warnings, log_lines, surveyed_files } = self;
        let found = tree.files.spool.found.values();
        let guessed = found.clone().filter(|found| found.is_guess).count() as u64;
        if guessed > 0 {
            let message =
                "files that the program did not make, and whose size it did not show, are as small as its calls allow";
            warnings.add(Code::SizesGuessed, format!("{message}: {}", format_count(guessed)));
        }
        unseen.warn(&mut warnings);
        let (mut inodes, mut directories) = (std::collections::HashSet::new(), 0);
        for (_, node) in model.nodes() {
            match *node {
                Node::File { inode } => _ = inodes.insert(inode),
                Node::Directory { .. } => directories += 1,
                Node::Symlink { .. } => {}
            }
        }
        let recorded = Recorded {
            options,
            log_lines,
            ops,
            digest: digest.hex(),
            earlier_files: surveyed_files + found.filter(|found| found.was_there && found.is_file).count() as u64,
            churn_bytes,
            live_files: inodes.len() as u64,
            live_bytes: inodes
                .iter()
                .fold(0, |sum, &inode| model.size(inode).next_multiple_of(BLOCK).saturating_add(sum)),
            directories,
            unseen,
        };
        Ok(RunResult { warnings, ..RunResult::new("record", env, recorded) })
    }
}
