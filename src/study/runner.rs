//! Carries out the steps that are not finished yet.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::disk::Disk;
use super::folder::{Folder, Progress};
use super::perform::Job;
use super::plan::{Capacity, Case, Plan};
use super::step::{Action, Step};
use super::summary::{self, Summary};
use super::treatment::archive_of;
use super::turns::{self, Timing};
use crate::console::Console;
use crate::error::Interrupted;
use crate::image::{Device, Recipe};
use crate::result::{RunResult, Saved, Warning};
use crate::space::Space;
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
    // The states that are compared with each other are timed together.
    let together = if plan.compares_cases { plan.cases.len() } else { 1 };
    'study: for cases in plan.cases.chunks(together) {
        for case in cases.iter().map(Some).chain([None]) {
            let outcome = match case {
                Some(case) => runner.run_case(case).with_context(|| case.name.clone()),
                None => runner.time_what_was_set_aside(cases),
            };
            let Err(error) = outcome else { continue };
            if error.is::<Interrupted>() || crate::interrupt::requested() {
                warnings.push(Warning::new("interrupted", "the study was stopped; the same command carries on"));
                break 'study;
            }
            console.note(&format!("{error:#}"));
            warnings.push(Warning::new(STEP_FAILED, format!("{error:#}")));
            // The next case may need the device or directory that holds this one's state.
            if case.is_some_and(|case| runner.disk(case).is_ok_and(|disk| !disk.is_image())) {
                break 'study;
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
    case.steps.iter().take(progress.finished.len()).all(|step| !step.changes_disk())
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
        let mut identity = json!({"state": step.state, "action": step.action, "turns": step.turns});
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
        for (index, (step, then)) in case.steps.iter().zip(&progress.finished).enumerate() {
            if !then["turns"].is_null() && self.awaits_turns(case, index) {
                continue;
            }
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
                let later = if step.turns.is_some() && disk.is_image() { "set aside for " } else { "" };
                self.console.note(&format!("{} ({position}): {later}{}", case.label(&step.state), step.describe()));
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

    fn job<'a>(&self, case: &'a Case, index: usize, disk: &'a Disk<'a>) -> Job<'a> {
        let step = &case.steps[index];
        let (label, capacity) = (case.label(&step.state), self.capacity(case));
        Job { step, disk, label, capacity, quiet: self.options.quiet, is_retry: false }
    }

    fn run_step(&self, case: &Case, index: usize, disk: &Disk<'_>, is_retry: bool) -> Result<()> {
        if case.steps[index].turns.is_none() {
            Job { is_retry, ..self.job(case, index, disk) }.perform(&self.folder.result(case, index))
        } else if disk.is_image() {
            let is_final = !self.options.keep_images && !case.steps[index..].iter().any(Step::changes_disk);
            disk.set_aside(&self.folder.copy_for(case, index), is_final)
        } else {
            self.take_turns(&[Timing { case, index, copy: None }])
        }
    }

    /// Until then the step has only set an image aside, and may still be changed.
    fn awaits_turns(&self, case: &Case, index: usize) -> bool {
        case.steps[index].turns.is_some() && !self.folder.result(case, index).exists()
    }

    fn time_what_was_set_aside(&self, cases: &[Case]) -> Result<()> {
        let mut timings = Vec::new();
        for case in cases {
            let reached = 0..self.folder.progress(case)?.finished.len().min(case.steps.len());
            let waiting = reached.filter(|&index| self.awaits_turns(case, index));
            timings.extend(waiting.map(|index| Timing { case, index, copy: Some(self.folder.copy_for(case, index)) }));
        }
        for &Timing { case, index, .. } in &timings {
            let mut progress = self.folder.progress(case)?;
            progress.finished[index] = self.identity(case, &case.steps[index]);
            self.folder.save_progress(case, &progress)?;
        }
        self.take_turns(&timings)?;
        let copies: BTreeSet<PathBuf> = timings.into_iter().filter_map(|timing| timing.copy).collect();
        copies
            .iter()
            .try_for_each(|copy| fs::remove_file(copy).with_context(|| format!("cannot remove {}", show(copy))))
    }

    fn take_turns(&self, timings: &[Timing<'_>]) -> Result<()> {
        let counts: Vec<u64> =
            timings.iter().map(|timing| timing.case.steps[timing.index].turns.unwrap_or(1)).collect();
        let order = turns::schedule(&counts);
        let mut results: Vec<Vec<Saved>> = timings.iter().map(|_| Vec::new()).collect();
        for (done, &next) in order.iter().enumerate() {
            let Timing { case, index, ref copy } = timings[next];
            let disk = match copy {
                Some(copy) => self.disk(case)?.moved_to(copy)?,
                None => self.disk(case)?,
            };
            let (job, turn) = (self.job(case, index, &disk), self.folder.of(case).join("turn.json"));
            self.console.progress(Some(done as f64 / order.len() as f64), &format!("timing in turns: {}", job.label));
            job.perform(&turn).with_context(|| format!("{} ({})", job.label, job.step.origin))?;
            results[next].push(Saved::read(&turn)?);
            fs::remove_file(turn)?;
        }
        timings.iter().zip(&results).try_for_each(|(timing, own)| {
            crate::outfile::replace(&self.folder.result(timing.case, timing.index), turns::merge(own)?.as_bytes())
        })
    }
}
