//! Runs one step on one disk.

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};

use super::disk::Disk;
use crate::base::error::Exit;
use crate::base::text::show;
use crate::result::Code;
use crate::study::spec::step::{Action, Step};
use crate::sys::child::die_with_parent;
use crate::sys::programs;

pub struct StepRun<'a> {
    pub step: &'a Step,
    pub disk: &'a Disk<'a>,
    pub label: String,
    pub capacity: Option<u64>,
    pub quiet: bool,
    /// An earlier attempt did not finish.
    pub is_retry: bool,
}

impl StepRun<'_> {
    /// `destination` appears only if the step finishes.
    pub fn perform(&self, destination: &Path) -> Result<()> {
        if matches!(self.step.action, Action::Age(_) | Action::Treat(_)) {
            self.disk.claim_data()?;
        }
        let Action::Treat(treatment) = &self.step.action else { return self.perform_command(destination) };
        let mut result = treatment.apply(self.disk)?;
        result.label = Some(self.label.clone());
        if self.is_retry {
            result.warnings.add(Code::StepRepeated, "the time leaves out an attempt that did not finish");
        }
        result.save(destination)
    }

    fn perform_command(&self, destination: &Path) -> Result<()> {
        let (name, words) = self.step.action.command().context("a treatment is no command of fsage")?;
        let draft = std::path::absolute(destination.with_extension("unfinished"))?;
        let is_aging = matches!(self.step.action, Action::Age(_));
        let mut ran = self.run_fsage(name, words, &draft, is_aging && self.is_retry)?;
        if is_aging && self.is_retry && ran.status.code() == Some(Exit::BadInput as i32) {
            // The earlier attempt ended before it had anything to resume.
            ran = self.run_fsage(name, words, &draft, false)?;
        }
        crate::base::interrupt::check()?;
        // A measurement that left something out says so in its warnings.
        if !ran.status.success() && (is_aging || ran.status.code() != Some(Exit::Partial as i32)) {
            let stderr = String::from_utf8_lossy(&ran.stderr);
            let cause =
                stderr.split_once("fsage: ").map_or(ran.status.to_string(), |(_, cause)| cause.trim().to_owned());
            bail!("{} failed: {cause}", self.step.kind);
        }
        fs::rename(&draft, destination).with_context(|| format!("cannot write {}", show(destination)))
    }

    fn run_fsage(&self, name: &str, words: &[String], out: &Path, resume: bool) -> Result<Output> {
        let mut command = programs::fsage();
        command.arg(name).args(words).arg(format!("--label={}", self.label)).arg("--out").arg(out).stdin(Stdio::null());
        if name == "age" {
            // For --on-sample.
            command.envs(self.disk.variables.iter().cloned());
            command.arg("--yes").args(resume.then_some("--resume"));
            command.args(self.capacity.map(|bytes| format!("--capacity={bytes}")));
        }
        if !matches!(self.step.action, Action::Simulate(_)) || self.capacity.is_none() {
            command.args(self.disk.arguments()?);
        }
        if self.quiet || self.disk.is_image() {
            return programs::capture(command.arg("--quiet"));
        }
        // A step on a real disk can take hours, so it shows its own progress.
        let status = programs::wait(&mut die_with_parent(command.stdout(Stdio::null())).spawn()?)?;
        Ok(Output { status, stdout: Vec::new(), stderr: Vec::new() })
    }
}
