//! Carries out the steps that are not finished yet.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::disk::Disk;
use super::folder::{Folder, Progress};
use super::plan::{Capacity, Case, Plan};
use super::step::{Action, Step};
use super::summary::{self, Summary};
use super::treatment::archive_of;
use crate::console::Console;
use crate::error::{Exit, Interrupted};
use crate::image::{Device, Recipe};
use crate::result::{RunResult, Saved, Warning};
use crate::space::Space;
use crate::sys::child::die_with_parent;
use crate::text::show;
use crate::tools;
use crate::units::MIB;

pub const STEP_FAILED: &str = "step_failed";
/// A shared budget leaves this much of the smallest filesystem for its metadata.
const METADATA_SHARE: f64 = 0.03;

pub struct Options {
    pub folder: PathBuf,
    pub erase_device: Option<PathBuf>,
    pub keep_images: bool,
    pub quiet: bool,
}

/// A step that fails ends its case, and becomes a warning of the summary. Ctrl-C ends them all.
pub fn run(plan: &Plan, options: &Options, console: &dyn Console) -> Result<RunResult<Summary>> {
    check_needs(plan, options)?;
    let commands = plan.commands();
    if !commands.is_empty() {
        console.confirm(&format!(
            "The study {} does this with your rights:\n  {}",
            plan.source.name,
            commands.join("\n  ")
        ))?;
    }
    let mut runner = Runner { folder: Folder::claim(&options.folder, plan)?, options, console };
    // The first pass refuses a changed study before a measurement of space formats anything.
    for measure in [false, true] {
        if measure {
            runner.measure_space(plan)?;
        }
        plan.cases.iter().try_for_each(|case| runner.check_unchanged(case))?;
    }
    let mut warnings = Vec::new();
    for case in &plan.cases {
        match runner.run_case(case) {
            Ok(()) => {}
            Err(error) if error.is::<Interrupted>() || crate::interrupt::requested() => {
                warnings.push(Warning::new("interrupted", "the study was stopped; the same command carries on"));
                break;
            }
            Err(error) => {
                console.note(&format!("{}: {error:#}", case.name));
                warnings.push(Warning::new(STEP_FAILED, format!("{}: {error:#}", case.name)));
                // The next case may need the device or directory that holds this one's state.
                if !runner.disk(case)?.is_image() {
                    break;
                }
            }
        }
    }
    summary::write(plan, &runner.folder, options.erase_device.is_some(), warnings)
}

fn check_needs(plan: &Plan, options: &Options) -> Result<()> {
    let formats = plan.cases.iter().any(|case| case.disk.recipe().is_some());
    if formats && !crate::sys::is_root() {
        refuse!("this study formats and mounts filesystems, which needs root");
    }
    if let Some(device) = &options.erase_device {
        if !formats {
            refuse!("--erase-device: every case of this study provides its own filesystem");
        }
        Device::claim_to_erase(device)?;
    }
    for case in &plan.cases {
        let filesystem = case.disk.recipe().map(|recipe| recipe.filesystem);
        filesystem.map(|filesystem| tools::command(&format!("mkfs.{}", filesystem.name()))).transpose()?;
        for step in &case.steps {
            if let Action::Treat(treatment) = &step.action {
                treatment.program(filesystem).map(tools::command).transpose()?;
            }
        }
    }
    Ok(())
}

struct Runner<'a> {
    folder: Folder,
    options: &'a Options,
    console: &'a dyn Console,
}

/// The cases that share a budget have the same group. `None` if the case needs no measurement.
fn group_of(case: &Case) -> Option<String> {
    let ages = case.steps.iter().any(|step| matches!(step.action, Action::Age(_) | Action::Simulate(_)));
    match case.capacity {
        Capacity::Auto if ages => {
            Some(case.disk.recipe().map_or(Recipe::DEFAULT_SIZE, |recipe| recipe.size).to_string())
        }
        Capacity::Smallest if ages => Some("all".to_owned()),
        _ => None,
    }
}

/// Whether the finished steps only measured, so that a new filesystem can stand in for theirs.
fn is_pristine(case: &Case, progress: &Progress) -> bool {
    case.steps
        .iter()
        .take(progress.finished.len())
        .all(|step| !matches!(step.action, Action::Age(_) | Action::Treat(_)))
}

impl Runner<'_> {
    fn disk<'a>(&self, case: &'a Case) -> Result<Disk<'a>> {
        Disk::new(&case.disk, &self.folder.of(case), self.options.erase_device.as_deref(), &case.variables)
    }

    fn make_disk(&mut self, case: &Case, disk: &Disk<'_>) -> Result<()> {
        if disk.is_on_device() {
            self.folder.marker.on_device = Some(case.folder_name());
            self.folder.save_marker()?;
        }
        disk.make()
    }

    /// Makes each kind of filesystem once, to learn how much the smallest holds.
    fn measure_space(&mut self, plan: &Plan) -> Result<()> {
        for case in &plan.cases {
            let (Some(group), kind) = (group_of(case), case.disk.describe()) else { continue };
            let mut progress = self.folder.progress(case)?;
            let is_known = self.folder.marker.available.get(&group).is_some_and(|kinds| kinds.contains_key(&kind));
            if is_known || progress.made {
                continue;
            }
            progress.disk = self.identity_of_disk(case);
            self.folder.save_progress(case, &progress)?;
            let disk = self.disk(case)?;
            self.make_disk(case, &disk).with_context(|| case.name.clone())?;
            let available = disk.visit(|root| {
                Ok(Space::of(File::open(root).with_context(|| format!("cannot open {}", show(root)))?)?.available)
            });
            disk.discard()?;
            let available = available.with_context(|| case.name.clone())?;
            self.folder.marker.available.entry(group).or_default().insert(kind, available);
            self.folder.save_marker()?;
        }
        Ok(())
    }

    /// The value for `--capacity`. A filesystem that is compared with no other, nor with a simulation, needs none.
    fn capacity(&self, case: &Case) -> Option<u64> {
        if let Capacity::Bytes(bytes) = case.capacity {
            return Some(bytes);
        }
        let kinds = self.folder.marker.available.get(&group_of(case)?)?;
        let simulates = case.steps.iter().any(|step| matches!(step.action, Action::Simulate(_)));
        let least = *kinds.values().min().filter(|_| kinds.len() > 1 || simulates)?;
        Some((least as f64 * (1.0 - METADATA_SHARE)) as u64 / MIB * MIB)
    }

    fn identity_of_disk(&self, case: &Case) -> Value {
        json!({"spec": case.disk, "device": self.options.erase_device.as_deref().map(show)})
    }

    /// All that decides a step's result, given the steps before it.
    fn identity(&self, case: &Case, step: &Step) -> Value {
        let mut identity = json!({"state": step.state, "action": step.action});
        match &step.action {
            Action::Age(_) | Action::Simulate(_) => {
                identity["capacity"] = json!(self.capacity(case));
                identity["profile"] = json!(step.profile_digest);
            }
            _ if step.kind == "command" => {
                let used = case.variables.iter().filter(|(name, _)| step.describe().contains(name));
                identity["variables"] = json!(used.collect::<Vec<_>>());
            }
            _ => {}
        }
        identity
    }

    fn check_unchanged(&self, case: &Case) -> Result<()> {
        let progress = self.folder.progress(case)?;
        let advice = format!("Remove {} to run that case again, or choose another folder", show(self.folder.of(case)));
        if progress.finished.is_empty() {
            return Ok(());
        }
        if progress.disk != self.identity_of_disk(case) {
            refuse!("the study has changed: '{}' was run on another kind of disk. {advice}", case.name);
        }
        for (step, then) in case.steps.iter().zip(&progress.finished) {
            let now = self.identity(case, step);
            if let Some((part, _)) = now.as_object().into_iter().flatten().find(|(part, value)| then[part] != **value) {
                refuse!(
                    "the study has changed: for '{}', the step at {} was finished with {part} {}, and now has {}. {advice}",
                    case.name,
                    step.origin,
                    then[part],
                    now[part]
                );
            }
        }
        let is_whole = progress.finished.len() >= case.steps.len();
        if !is_whole && !is_pristine(case, &progress) && !self.still_has_disk(case, &progress)? {
            refuse!(
                "'{}' has steps left, but the filesystem that its finished steps left is gone. {advice}",
                case.name
            );
        }
        Ok(())
    }

    fn still_has_disk(&self, case: &Case, progress: &Progress) -> Result<bool> {
        let disk = self.disk(case)?;
        let holds_case = !disk.is_on_device() || self.folder.marker.on_device == Some(case.folder_name());
        Ok(archive_of(&disk).exists() || (progress.made && holds_case && (disk.exists() || !disk.is_image())))
    }

    fn run_case(&mut self, case: &Case) -> Result<()> {
        let (disk, mut progress) = (self.disk(case)?, self.folder.progress(case)?);
        if progress.finished.len() >= case.steps.len() {
            self.console.note(&format!("{}: finished already", case.name));
            return Ok(());
        }
        let next = self.identity(case, &case.steps[progress.finished.len()]);
        let is_stale =
            progress.disk != self.identity_of_disk(case) || progress.begun.as_ref().is_some_and(|begun| *begun != next);
        if is_pristine(case, &progress) && (is_stale || !self.still_has_disk(case, &progress)?) {
            self.console.note(&format!("{}: making the filesystem", case.name));
            if progress.made {
                disk.discard()?;
            }
            progress = Progress { disk: self.identity_of_disk(case), made: false, begun: None, ..progress };
            self.folder.save_progress(case, &progress)?;
            self.make_disk(case, &disk)?;
            disk.fill_holes()?;
            progress.made = true;
        }
        for (index, step) in case.steps.iter().enumerate().skip(progress.finished.len()) {
            crate::interrupt::check()?;
            let identity = self.identity(case, step);
            let is_retry = progress.begun.replace(identity.clone()).is_some();
            self.folder.save_progress(case, &progress)?;
            if !(step.unless_settled && self.has_settled(case, index)?) {
                let position = format!("step {} of {}", index + 1, case.steps.len());
                self.console.note(&format!("{} ({position}): {}", case.label(&step.state), step.describe()));
                self.run_step(case, index, &disk, is_retry).with_context(|| format!("{position} ({})", step.origin))?;
            }
            progress.begun = None;
            progress.finished.push(identity);
            self.folder.save_progress(case, &progress)?;
        }
        if !self.options.keep_images && !disk.is_on_device() {
            progress.made = false;
            self.folder.save_progress(case, &progress)?;
            disk.discard()?;
        }
        Ok(())
    }

    /// Whether the last two scans before step `index` found the same fragments.
    fn has_settled(&self, case: &Case, index: usize) -> Result<bool> {
        let scans = (0..index).rev().filter(|&earlier| case.steps[earlier].kind == "frag");
        let scans = scans.map(|earlier| self.folder.result(case, earlier)).filter(|path| path.exists());
        let count = |path: PathBuf| Ok(Saved::read(&path)?.decode::<Value>()?.body["files"]["fragments"].as_u64());
        let counts = scans.take(2).map(count).collect::<Result<Vec<_>>>()?;
        Ok(matches!(counts[..], [last, before] if last == before))
    }

    fn run_step(&self, case: &Case, index: usize, disk: &Disk<'_>, is_retry: bool) -> Result<()> {
        let (step, destination) = (&case.steps[index], self.folder.result(case, index));
        if let Action::Treat(treatment) = &step.action {
            let mut result = treatment.apply(disk)?;
            result.label = Some(case.label(&step.state));
            if is_retry {
                result
                    .warnings
                    .push(Warning::new("step_repeated", "the time leaves out an attempt that did not finish"));
            }
            return result.save(&destination);
        }
        let draft = destination.with_extension("unfinished");
        let resumes = is_retry && step.kind == "age";
        let mut ran = self.run_fsage(case, step, disk, &draft, resumes)?;
        if resumes && ran.status.code() == Some(Exit::BadInput as i32) {
            self.console.note("The attempt before left nothing to resume, so the step starts over.");
            ran = self.run_fsage(case, step, disk, &draft, false)?;
        }
        crate::interrupt::check()?;
        // A measurement that left something out says so in its warnings.
        if !ran.status.success() && (ran.status.code() != Some(Exit::Partial as i32) || step.kind == "age") {
            let stderr = String::from_utf8_lossy(&ran.stderr);
            let cause =
                stderr.split_once("fsage: ").map_or(ran.status.to_string(), |(_, cause)| cause.trim().to_owned());
            bail!("{} failed: {cause}", step.kind);
        }
        fs::rename(&draft, &destination).with_context(|| format!("cannot write {}", show(&destination)))
    }

    fn run_fsage(&self, case: &Case, step: &Step, disk: &Disk<'_>, out: &Path, resume: bool) -> Result<Output> {
        let Some((name, words)) = step.action.command() else { bail!("a treatment is no command of fsage") };
        let mut command = tools::fsage();
        command.arg(name).args(words).arg(format!("--label={}", case.label(&step.state)));
        command.arg("--out").arg(std::path::absolute(out)?);
        if name == "age" {
            command.arg("--yes").args(resume.then_some("--resume"));
            command.args(self.capacity(case).map(|bytes| format!("--capacity={bytes}")));
        }
        if step.kind != "simulate" || self.capacity(case).is_none() {
            command.args(disk.arguments()?);
        }
        command.stdin(Stdio::null());
        if self.options.quiet || disk.is_image() {
            return tools::capture(command.arg("--quiet"));
        }
        // A step on a real disk can take hours, so it shows its own progress.
        let status = tools::wait(&mut die_with_parent(command.stdout(Stdio::null())).spawn()?)?;
        Ok(Output { status, stdout: Vec::new(), stderr: Vec::new() })
    }
}
