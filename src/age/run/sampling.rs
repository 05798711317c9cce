//! Taking a sample, and doing what the user asked for at each.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use super::clock::Throttle;
use crate::age::prepare::Preview;
use crate::age::request::Request;
use crate::age::site::tree_path;
use crate::age::state::Checkpoint;
use crate::age::watch::{self, Cadence, FileSample, Maps, Sample, hook};
use crate::base::units::MIB;
use crate::disk::space::Space;
use crate::frag::{FileSummary, FreeSummary, snapshot};
use crate::plan::Tally;
use crate::result::Code;

/// Default sampling skips a turn rather than pass this share of the run.
const DEFAULT_COST_SHARE: f64 = 0.04;
/// What a short run may spend on samples all the same.
const DEFAULT_COST_FLOOR: Duration = Duration::from_millis(150);
/// Looking at a file costs about a fifth of an operation, so this keeps it to 2%.
const OPS_PER_SAMPLED_FILE: u64 = 10;
const FEWEST_SAMPLED_FILES: u64 = 200;
const BENCH_FILE_SIZE: u64 = 64 * MIB;
const SAVE_SPACING: u32 = 100;

pub struct Sampler {
    pub file_sample: FileSample,
    pub cadence: Cadence,
    maps: Option<Maps>,
    /// Nothing was asked of sampling, so its cost comes first.
    is_default: bool,
    /// Where the plan stood when a sample last fell due.
    last_due: Tally,
    /// The operations, churn and seconds at which the interval began.
    interval_start: (u64, u64, f64),
    saves: Throttle,
}

impl Sampler {
    pub fn new(request: &Request, checkpoint: &Checkpoint, preview: &Preview) -> Self {
        let job = &checkpoint.job;
        Self {
            file_sample: FileSample::new(job.options.seed),
            cadence: watch::cadence(request, job, preview),
            maps: request.sample_maps.as_deref().map(Maps::new),
            is_default: job.options.sample_every.is_none() && watch::flag_needing_samples(request, job).is_none(),
            last_due: checkpoint.tally,
            interval_start: (checkpoint.tally.ops, checkpoint.tally.churn_bytes, checkpoint.history.seconds),
            saves: Throttle::new(SAVE_SPACING, Duration::ZERO),
        }
    }
}

impl Run<'_> {
    /// True if the sample meets `--until`.
    pub(super) fn sample_if_due(&mut self) -> Result<bool> {
        let (sampler, tally) = (&mut self.sampler, self.position.tally);
        let Preview { churn_bytes, syncs, .. } = self.preview;
        if !self
            .last_kind
            .is_some_and(|kind| sampler.cadence.is_due(kind, &tally, &sampler.last_due, churn_bytes, syncs))
        {
            return Ok(false);
        }
        sampler.last_due = tally;
        if sampler.is_default
            && self.clock.sampling > self.clock.aging().mul_f64(DEFAULT_COST_SHARE).max(DEFAULT_COST_FLOOR)
        {
            return Ok(false);
        }
        let file_limit = match sampler.is_default {
            true => ((tally.ops - sampler.interval_start.0) / OPS_PER_SAMPLED_FILE).max(FEWEST_SAMPLED_FILES) as usize,
            false => usize::MAX,
        };
        self.settle()?;
        let (seconds, start) = (self.seconds(), Instant::now());
        let layout = self.layout(file_limit)?;
        self.clock.sampling += start.elapsed();
        self.sample(seconds, layout)?;
        Ok(self.request.until.as_ref().is_some_and(|until| until.holds_at_end_of(&self.record)))
    }

    pub(super) fn layout(&mut self, file_limit: usize) -> Result<(Option<FileSummary>, Option<FreeSummary>)> {
        let tree = self.site()?.tree.clone();
        Ok((
            snapshot::files_of(tree.as_fd(), self.sampler.file_sample.paths(file_limit)),
            snapshot::free_space(&self.target.open()?),
        ))
    }

    /// Records a sample, as of `seconds` of aging, and runs what goes with it.
    pub(super) fn sample(
        &mut self,
        seconds: f64,
        (files, free): (Option<FileSummary>, Option<FreeSummary>),
    ) -> Result<()> {
        let start = Instant::now();
        let tally = self.position.tally;
        let (ops_then, churn_then, seconds_then) =
            std::mem::replace(&mut self.sampler.interval_start, (tally.ops, tally.churn_bytes, seconds));
        let rate = |amount: u64| (seconds > seconds_then).then(|| amount as f64 / (seconds - seconds_then));
        self.executor.hand_over_latencies(&mut self.interval);
        let space = Space::of(&self.site()?.tree)?;
        let mut sample = Sample {
            ops: tally.ops,
            seconds,
            churn_bytes: tally.churn_bytes,
            marks: tally.marks,
            live_files: tally.live_files,
            live_bytes: tally.live_bytes,
            fill: self.record.job.measured_fill(&tally, space.fill()),
            df: space.fill(),
            ops_per_s: rate(tally.ops - ops_then),
            bytes_per_s: rate(tally.churn_bytes - churn_then),
            latency: self.interval.brief_summary(),
            files,
            free,
            ..Sample::default()
        };
        self.latencies.absorb(&mut self.interval);
        let treated = self.treat(&mut sample, &space);
        self.record.history.samples.push(sample);
        self.clock.sampling += start.elapsed();
        treated?;
        self.publish();
        Ok(())
    }

    fn tolerate<T>(&mut self, code: Code, flag: &str, outcome: Result<T>) -> Option<T> {
        let is_news = !crate::base::interrupt::requested() && !self.record.warnings.has(&code);
        if let Some(error) = outcome.as_ref().err().filter(|_| is_news) {
            let message = format!("{flag} failed, and the run went on: {error:#}");
            self.console.note(&message);
            self.record.warnings.add(code, message);
        }
        outcome.ok()
    }

    fn treat(&mut self, sample: &mut Sample, space: &Space) -> Result<()> {
        let (target, number) = (self.target, self.record.history.samples.len() + 1);
        let tree = tree_path(target, self.record.job.options.shard);
        if let Some(drawn) = self.sampler.maps.as_mut().map(|maps| maps.draw(target.path(), number)) {
            self.tolerate(Code::SampleMapFailed, "--sample-maps", drawn);
        }
        if self.record.job.options.trim {
            let start = Instant::now();
            let trimmed = crate::sys::file::trim(target.open()?).map_err(anyhow::Error::from);
            sample.trim_seconds =
                self.tolerate(Code::TrimFailed, "--trim", trimmed).map(|()| start.elapsed().as_secs_f64());
        }
        let tests = self.record.job.options.sample_bench.clone();
        if !tests.is_empty() {
            let size = (space.available / 2 / MIB * MIB).clamp(MIB, BENCH_FILE_SIZE);
            let benched = self.released(|run| run.pin.lifted(|| crate::bench::sample(target, &tree, &tests, size)))?;
            if let Some((results, warnings)) = self.tolerate(Code::SampleBenchFailed, "--sample-bench", benched) {
                sample.bench = Some(results);
                for warning in warnings {
                    self.record.warnings.add_once(warning.code, warning.message);
                }
            }
        }
        Ok(())
    }

    /// Hands the newest sample to `--out`, then to `--on-sample`.
    fn publish(&mut self) {
        let (start, request) = (Instant::now(), self.request);
        let saved = request.out.as_deref().filter(|out| out.is_file() || !out.exists());
        if let Some(out) = saved.filter(|_| request.on_sample.is_some() || self.sampler.saves.is_due(start)) {
            self.update_record();
            let saved = self.result().save(out);
            self.tolerate(Code::OutNotUpdated, "Updating --out", saved);
            self.sampler.saves.done(start.elapsed());
        }
        if let Some((command, sample)) = request.on_sample.as_deref().zip(self.record.history.samples.last()) {
            let (number, tree) =
                (self.record.history.samples.len(), tree_path(self.target, self.record.job.options.shard));
            let ran = self.pin.lifted(|| hook::run(command, sample, number, self.target.path(), &tree));
            self.tolerate(Code::OnSampleFailed, "--on-sample", ran);
        }
        self.clock.sampling += start.elapsed();
    }

    pub(super) fn animate_maps(&mut self) {
        if let Some(animated) = self.sampler.maps.as_ref().map(Maps::animate) {
            self.tolerate(Code::SampleMapFailed, "--sample-maps", animated);
        }
    }
}
