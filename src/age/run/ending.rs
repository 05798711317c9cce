//! However a run stops, it leaves a checkpoint and a result.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::Run;
use crate::age::diagnosis;
use crate::age::materialize::materialize;
use crate::age::result::{AgeBody, AgeResult, Stopped, fill_warning};
use crate::age::watch::Cadence;
use crate::base::error::Interrupted;
use crate::base::text::encode_path;
use crate::disk::filesystems::Facts;
use crate::disk::space::Space;
use crate::exec::Failure;
use crate::frag::{FileSummary, FreeSummary};
use crate::plan::{Backend, Planned, Style};
use crate::result::{Code, RunResult, Warning};

/// What was measured after the last operation.
#[derive(Default)]
struct Aftermath {
    df: Option<f64>,
    files: Option<FileSummary>,
    free: Option<FreeSummary>,
}

impl Run<'_> {
    pub(super) fn end(mut self, planned: Planned) -> Result<AgeResult> {
        if self.failure.is_none() {
            self.failure = self.settle().err();
        }
        if planned.complete && self.failure.is_none() {
            (self.record.stopped, self.record.finished) = (Stopped::Finished, true);
        }
        let advice = (self.record.stopped == Stopped::Duration).then(|| self.churn_advice());
        // What follows is not aging, so the clock stops here.
        self.resumed.1.seconds = self.seconds();
        let has_worked = std::mem::take(&mut self.has_begun);
        self.executor.hand_over_latencies(&mut self.interval);

        let mut aftermath = Aftermath::default();
        if self.failure.is_none() && self.record.stopped != Stopped::Interrupted {
            self.failure = self.wind_up(has_worked, &mut aftermath).err();
        }
        if let Some(finished) = self.trace.take().map(|trace| trace.finish(&self.position.digest.hex())) {
            self.failure = self.failure.take().or(finished.err());
        }
        self.animate_maps();
        let mut error = self.failure.take().and_then(|failure| self.classify(&failure));
        // A flush could take long, and Ctrl-C must not. An unflushed checkpoint is safe to resume from.
        let is_hurried = self.record.stopped == Stopped::Interrupted;
        if let Err(unsaved) = self.save().and_then(|()| if is_hurried { Ok(()) } else { self.site()?.state.flush() })
            && error.is_none()
        {
            error = self.classify(&unsaved);
        }

        let mut result = self.result();
        let (job, body) = (&self.record.job, &mut result.body);
        body.error = error;
        body.fill.df = aftermath.df.or_else(|| Space::of(self.target.open().ok()?).ok()?.fill());
        body.fill.measured = job.measured_fill(&self.record.tally, body.fill.df);
        (body.files, body.free) = (aftermath.files, aftermath.free);
        if let Some(df) = aftermath.df.filter(|_| job.fills_by_df() && job.options.shard.is_none()) {
            result.warnings.extend(fill_warning(df, job.planned_fill(&self.record.tally)));
        }
        result
            .warnings
            .extend(advice.map(|advice| {
                Warning::new(Code::DurationReached, format!("--duration ended the run early. {advice}"))
            }));
        if let Some(until) = self.request.until.as_ref().filter(|until| !until.holds_at_end_of(&self.record)) {
            result.warnings.add(Code::UntilNotReached, format!("the run ended before {until} held"));
        }
        result.add_findings(planned.findings);
        Ok(result)
    }

    fn wind_up(&mut self, has_worked: bool, aftermath: &mut Aftermath) -> Result<()> {
        let tree = self.site()?.tree.clone();
        nix::unistd::syncfs(&tree).context("the final sync failed")?;
        let job = &self.record.job;
        if job.options.materialize
            && job.options.backend == Backend::Fallocate
            && (has_worked || !self.record.materialized)
        {
            let settings = job.executor_settings(Style::default(), self.position.tally.ops);
            self.record.materialized = false;
            self.save()?;
            let moved =
                materialize(&tree, settings, self.position.tally.live_bytes, &mut self.latencies, self.console)?;
            self.record.warnings.extend(moved);
            self.record.materialized = true;
        }
        aftermath.df = settled_space(&tree)?.fill();
        drop(tree);
        (aftermath.files, aftermath.free) = self.layout(usize::MAX)?;
        let tally = self.position.tally;
        let is_sampled = self.record.history.samples.last().is_some_and(|last| {
            (last.churn_bytes, last.live_files, last.marks) == (tally.churn_bytes, tally.live_files, tally.marks)
        });
        if has_worked && !is_sampled && self.sampler.cadence != Cadence::Never {
            self.sample(self.seconds(), (aftermath.files.clone(), aftermath.free.clone()))?;
        }
        Ok(())
    }

    /// Sets why the run stopped, and returns the message if that is an error.
    fn classify(&mut self, error: &anyhow::Error) -> Option<String> {
        let failure = error.downcast_ref::<Failure>();
        if error.is::<Interrupted>() || failure.is_some_and(|failure| failure.errno == Errno::ECANCELED) {
            self.record.stopped = Stopped::Interrupted;
            return None;
        }
        let Some(failure) = failure.filter(|failure| diagnosis::is_lack_of_space(failure)) else {
            self.record.stopped = Stopped::Error;
            return Some(format!("{error:#}"));
        };
        self.record.stopped = Stopped::NoSpace;
        let tally = self.settled.as_ref().unwrap_or(&self.position).tally;
        let cause =
            self.target.open().and_then(|directory| diagnosis::explain(failure, &self.record.job, &tally, &directory));
        Some(format!("{failure}: {}", cause.unwrap_or_else(|_| "the cause is unknown".to_owned())))
    }

    /// The result as of the last `update_record`.
    pub(super) fn result(&self) -> AgeResult {
        let record = &self.record;
        let mut body = AgeBody::new(&record.job, &record.tally, record.digest.clone(), record.stopped);
        body.target = Some(encode_path(self.target.name()));
        body.materialized = record.materialized;
        body.history = record.history.clone();
        let mut result = RunResult::new(record.job.command(), self.env.clone(), body);
        result.label.clone_from(&self.request.label);
        result.warnings.clone_from(&record.warnings);
        result.latency.clone_from(&record.latency);
        result
    }
}

fn settled_space(tree: &std::os::fd::OwnedFd) -> Result<Space> {
    let mut space = Space::of(tree)?;
    for _ in 0..if Facts::of(tree).frees_late { 25 } else { 0 } {
        std::thread::sleep(Duration::from_millis(20));
        if std::mem::replace(&mut space, Space::of(tree)?).used == space.used {
            break;
        }
    }
    Ok(space)
}
