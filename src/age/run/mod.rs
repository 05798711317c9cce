//! Takes the plan's operations one by one, and between them watches, saves and stops.

mod clock;
mod ending;
mod pace;
mod pin;
mod sampling;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::prepare::{Prepared, Preview};
use super::request::Request;
use super::result::{AgeResult, History, Stopped};
use super::site::Site;
use super::state::{Checkpoint, OpenRound};
use super::watch::Round;
use crate::base::console::Console;
use crate::disk::target::Target;
use crate::exec::Executor;
use crate::plan::{Digest, Kind, Op, Sink, Stop, Tally};
use crate::result::Env;
use crate::result::latency::{Recorder, Timed};
use crate::trace;
use clock::{Clock, Throttle};
use pin::Pin;

/// Checkpoints take at most about half a percent of the run.
const CHECKPOINT_SPACING: u32 = 200;
const FIRST_CHECKPOINT: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
struct Position {
    tally: Tally,
    digest: Digest,
}

struct Run<'a> {
    request: &'a Request,
    target: &'a Target,
    console: &'a dyn Console,
    env: Env,
    preview: Preview,
    /// `None` only while the image is being remounted.
    site: Option<Site>,
    executor: Executor,
    trace: Option<trace::Writer>,
    pin: Pin,

    /// After the last operation handed to the executor.
    position: Position,
    /// Before the operations that still wait for threads, if any do.
    settled: Option<Position>,
    last_kind: Option<Kind>,
    /// Where this sitting began, and the history up to there.
    resumed: (Tally, History),
    has_begun: bool,
    /// The next checkpoint, which holds the history and the warnings as they grow.
    record: Checkpoint,
    /// Why the run stopped, if something went wrong.
    failure: Option<anyhow::Error>,

    clock: Clock,
    checkpoints: Throttle,
    pace: pace::Pace,
    sampler: sampling::Sampler,
    /// The latencies up to the last sample, and those since.
    latencies: Recorder,
    interval: Recorder,
}

pub fn run(
    prepared: Prepared,
    request: &Request,
    target: &Target,
    mut latencies: Recorder,
    console: &dyn Console,
) -> Result<AgeResult> {
    let Prepared { site, checkpoint, workload, preview } = prepared;
    let (job, style) = (&checkpoint.job, workload.style());
    let schedule = job.schedule();
    latencies.absorb_saved(&checkpoint.latency)?;
    let mut run = Run {
        request,
        target,
        console,
        env: Env::of(&site.tree),
        preview,
        executor: Executor::new(&job.executor_settings(style, checkpoint.tally.ops), &latencies)?,
        trace: request.trace.as_deref().map(|path| trace::Writer::create(path, &job.origin(style))).transpose()?,
        // Shards share a machine's CPUs, and their layout does not repeat in any case.
        pin: if job.options.threads == 1 && job.options.shard.is_none() {
            Pin::to_current_cpu()
        } else {
            Pin::default()
        },
        site: Some(site),
        position: Position::default(),
        settled: None,
        last_kind: None,
        resumed: (checkpoint.tally, History { samples: Vec::new(), rounds: Vec::new(), ..checkpoint.history.clone() }),
        has_begun: false,
        failure: None,
        clock: Clock::start(),
        checkpoints: Throttle::new(CHECKPOINT_SPACING, FIRST_CHECKPOINT),
        pace: pace::Pace::default(),
        sampler: sampling::Sampler::new(request, &checkpoint, &preview),
        interval: latencies.fork(),
        latencies,
        record: checkpoint,
    };
    let planned = schedule.run(&*workload, &mut run)?;
    run.end(planned)
}

impl Sink for Run<'_> {
    fn accept(&mut self, op: &Op<'_>, after: &Tally) -> Result<()> {
        if after.ops <= self.resumed.0.ops {
            crate::base::interrupt::check()?;
            self.executor.note(op);
            return self.advance(op, after);
        }
        match self.step(op, after) {
            Ok(None) => return Ok(()),
            Ok(Some(reason)) => self.record.stopped = reason,
            Err(error) => self.failure = Some(error),
        }
        Err(Stop.into())
    }
}

impl Run<'_> {
    /// Carries out `op`, or returns the reason to stop before it.
    fn step(&mut self, op: &Op<'_>, after: &Tally) -> Result<Option<Stopped>> {
        if !self.has_begun {
            self.begin()?;
        }
        if let Some(reason) = self.between_operations()? {
            return Ok(Some(reason));
        }
        let used = self.position.tally.used;
        let growth = after.used.saturating_sub(used);
        if self.settled.is_some() && !self.executor.has_room_for(op, growth) {
            self.settle()?;
        }
        if self.executor.queues(op) {
            self.settled.get_or_insert_with(|| self.position.clone());
            self.executor.enqueue(op, used, growth);
        } else if op.kind == Kind::Remount {
            self.remount()?;
        } else {
            self.executor.run(op)?;
        }
        self.advance(op, after)?;
        self.last_kind = Some(op.kind);
        if op.kind == Kind::Mark {
            self.end_round();
        }
        Ok(None)
    }

    fn begin(&mut self) -> Result<()> {
        self.has_begun = true;
        let tree = self.site()?.tree.clone();
        self.executor.attach(&tree)?;
        if self.resumed.0.ops > 0 {
            // The state must not go on saying "stopped" or "materialized" once the tree moves.
            (self.record.stopped, self.record.materialized) = (Stopped::Running, false);
            self.save()?;
            self.site()?.state.flush()?;
        }
        self.clock = Clock::start();
        Ok(())
    }

    fn between_operations(&mut self) -> Result<Option<Stopped>> {
        if crate::base::interrupt::requested() {
            return Ok(Some(Stopped::Interrupted));
        }
        if self.request.ops.is_some_and(|limit| self.position.tally.ops >= limit) {
            return Ok(Some(Stopped::Ops));
        }
        if self.sample_if_due()? {
            return Ok(Some(Stopped::Until));
        }
        let now = Instant::now();
        // After a sync, all that a checkpoint claims is on the disk, and it costs no commit of its own.
        if (self.last_kind == Some(Kind::Sync) || !self.preview.syncs) && self.checkpoints.is_due(now) {
            self.settle()?;
            let start = Instant::now();
            self.save()?;
            self.checkpoints.done(start.elapsed());
            self.clock.checkpointing += start.elapsed();
        }
        self.keep_pace(now)
    }

    fn advance(&mut self, op: &Op<'_>, after: &Tally) -> Result<()> {
        self.position.tally = *after;
        self.position.digest.add(op);
        self.sampler.file_sample.follow(op);
        self.trace.as_mut().map_or(Ok(()), |trace| trace.push(op))
    }

    /// Waits for the threads. If they fail, the run stands where it did before their operations.
    fn settle(&mut self) -> Result<()> {
        if self.settled.is_some() {
            self.executor.drain()?;
            self.settled = None;
        }
        Ok(())
    }

    fn site(&mut self) -> Result<&mut Site> {
        self.site.as_mut().context("the image could not be mounted again")
    }

    /// Runs `work` with nothing open on the filesystem, if that is an image.
    fn released<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        if self.target.image().is_none() {
            return Ok(work(self));
        }
        self.executor.detach();
        self.site = None;
        let outcome = work(self);
        let (site, _) = Site::find(self.target, None)?.context("the run's state is gone from the image")?;
        let tree = self.site.insert(site).tree.clone();
        self.executor.attach(&tree)?;
        Ok(outcome)
    }

    fn remount(&mut self) -> Result<()> {
        let image = self.target.image().context("the plan remounts, and fsage remounts only its own images")?;
        self.released(|run| run.interval.time(Timed::Remount, 0, || image.remount()))?
    }

    fn end_round(&mut self) {
        let Tally { marks, churn_bytes, .. } = self.position.tally;
        let next = OpenRound { start_seconds: self.seconds(), start_churn_bytes: churn_bytes, write_nanos: 0 };
        let ended = std::mem::replace(&mut self.record.open_round, next);
        let round = Round {
            mark: marks,
            marks: 1,
            seconds: (next.start_seconds - ended.start_seconds).max(0.0),
            write_seconds: ended.write_nanos.saturating_add(self.executor.take_write_nanos()) as f64 / 1e9,
            bytes: churn_bytes.saturating_sub(ended.start_churn_bytes),
        };
        round.add_to(&mut self.record.history.rounds);
    }

    fn seconds(&self) -> f64 {
        self.resumed.1.seconds + if self.has_begun { self.clock.aging().as_secs_f64() } else { 0.0 }
    }

    /// Brings the record up to the last operation that is known to be done.
    fn update_record(&mut self) {
        let position = self.settled.as_ref().unwrap_or(&self.position);
        (self.record.tally, self.record.digest) = (position.tally, position.digest.hex());
        self.executor.hand_over_latencies(&mut self.interval);
        let round = &mut self.record.open_round;
        round.write_nanos = round.write_nanos.saturating_add(self.executor.take_write_nanos());
        self.record.latency = self.latencies.summary_with(&self.interval);
        let (seconds, before, history) = (self.seconds(), &self.resumed.1, &mut self.record.history);
        history.seconds = seconds;
        history.sampling_seconds = before.sampling_seconds + self.clock.sampling.as_secs_f64();
        history.paused_seconds = before.paused_seconds + self.clock.paused.as_secs_f64();
        history.checkpoint_seconds = before.checkpoint_seconds + self.clock.checkpointing.as_secs_f64();
    }

    fn save(&mut self) -> Result<()> {
        self.update_record();
        self.site.as_mut().context("the image could not be mounted again")?.state.save(&self.record)
    }
}
