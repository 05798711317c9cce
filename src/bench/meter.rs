//! Times the repeats of a test, whatever the test does.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::device::{Device, Traffic, drop_caches};
use super::doubts::{Doubts, Findings};
use super::seeks::SeekTally;
use super::series::Series;
use super::tracer::{Traced, Tracer};
use super::{Options, Repeat, Test, TestResult};
use crate::base::console::Console;
use crate::base::interrupt;
use crate::result::latency::Recorder;

const PROGRESS_GAP_MS: u64 = 250;

/// What a test works on. A repeat is one pass, or as many as `--duration` has time for.
pub trait Subject {
    /// Gets ready for a pass, off the clock.
    fn prepare(&mut self, pace: &Pace<'_>) -> Result<()>;

    fn pass(&mut self, pace: &Pace<'_>) -> Result<Moved>;

    /// Looks at the files of the pass just made, off the clock.
    fn inspect(&mut self, pace: &Pace<'_>) -> Result<Findings>;

    fn hand_over_latencies(&mut self, recorder: &mut Recorder, series: &mut Series);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moved {
    pub bytes: u64,
    /// The part of `bytes` that was written.
    pub written: u64,
    pub operations: u64,
    pub files: u64,
}

impl std::ops::AddAssign for Moved {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.written += other.written;
        self.operations += other.operations;
        self.files += other.files;
    }
}

/// Runs `work` for each worker at once, the first on this thread, and adds up what they moved.
pub fn side_by_side<W: Send>(workers: &mut [W], work: impl Fn(&mut W) -> Result<Moved> + Sync) -> Result<Moved> {
    let Some((first, others)) = workers.split_first_mut() else { return Ok(Moved::default()) };
    std::thread::scope(|scope| {
        let spawn = |worker| std::thread::Builder::new().spawn_scoped(scope, || work(worker));
        let threads = others.iter_mut().map(spawn).collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
        let mut moved = work(first)?;
        for thread in threads {
            moved += thread.join().map_err(|_| anyhow!("a test thread failed"))??;
        }
        Ok(moved)
    })
}

/// Tells a pass when to stop, and shows its progress.
pub struct Pace<'a> {
    meter: &'a Meter<'a>,
    status: &'a str,
    deadline: Option<Instant>,
    /// When the test would have begun, had all its time on the clock been in one piece. `None` off the clock.
    pub origin: Option<Instant>,
    /// How far the repeat has come, given how far the pass has.
    share_of_repeat: &'a (dyn Fn(f64) -> f64 + Sync),
}

impl Pace<'_> {
    /// Whether to go on. Ask after each request, so that a pass is never empty.
    #[inline]
    pub fn allows(&self, now: Instant, share_of_pass: impl FnOnce() -> f64) -> bool {
        let meter = self.meter;
        let millis = now.saturating_duration_since(meter.started).as_millis() as u64;
        if millis >= meter.next_progress_ms.load(Ordering::Relaxed) {
            meter.next_progress_ms.store(millis + PROGRESS_GAP_MS, Ordering::Relaxed);
            let done = meter.repeats_done as f64 + (self.share_of_repeat)(share_of_pass()).min(1.0);
            meter.console.progress(Some(done / meter.repeats_planned as f64), self.status);
        }
        !interrupt::requested() && self.deadline.is_none_or(|deadline| now < deadline)
    }
}

/// The measurements of one test at one size and block.
#[derive(Default)]
pub struct Cell {
    result: TestResult,
    recorder: Recorder,
    seeks: SeekTally,
    series: Series,
    on_clock: Duration,
    doubts: Doubts,
}

impl Cell {
    pub fn new(test: Test, size: Option<u64>, block: u64) -> Self {
        let result = TestResult { test, size, block, ..TestResult::default() };
        Self { result, ..Self::default() }
    }

    pub fn test(&self) -> Test {
        self.result.test
    }

    /// Moves the latencies to `all`. `None` if no repeat was completed.
    pub fn finish(mut self, all: &mut Recorder, options: &Options) -> Option<(TestResult, Doubts)> {
        let latency = self.recorder.brief_summary();
        all.absorb(&mut self.recorder);
        let (seeks, series) = (options.seeks.then(|| self.seeks.finish()), self.series.finish(self.on_clock));
        let result = TestResult { latency, seeks, series, ..self.result }.summarised()?;
        self.doubts.judge_result(&result);
        Some((result, self.doubts))
    }
}

pub struct Meter<'a> {
    options: &'a Options,
    device: &'a Device,
    console: &'a dyn Console,
    tracer: Option<&'a Tracer>,
    started: Instant,
    next_progress_ms: AtomicU64,
    repeats_done: u64,
    repeats_planned: u64,
}

impl<'a> Meter<'a> {
    pub fn new(options: &'a Options, device: &'a Device, console: &'a dyn Console, tracer: Option<&'a Tracer>) -> Self {
        let sizes_of = |test: &Test| if test.uses_test_file() { options.sizes.len() } else { 1 };
        let cells = options.tests.iter().map(sizes_of).sum::<usize>() * options.blocks.len();
        Self {
            options,
            device,
            console,
            tracer,
            started: Instant::now(),
            next_progress_ms: AtomicU64::new(0),
            repeats_done: 0,
            repeats_planned: cells as u64 * u64::from(options.repeat),
        }
    }

    /// Adds one repeat to `cell`. A repeat that fails or is interrupted leaves no rate.
    pub fn repeat(&mut self, cell: &mut Cell, subject: &mut impl Subject) -> Result<()> {
        let test = cell.test();
        let last = cell.result.repeats.last().map(|last| format!(", last {:.0} MiB/s", last.mib_per_s()));
        let (number, of) = (cell.result.repeats.len() + 1, self.options.repeat);
        let status = format!("{}: repeat {number} of {of}{}", cell.result.title(), last.unwrap_or_default());
        let duration = self.options.duration_seconds.map(Duration::from_secs_f64);
        let began = Instant::now();
        let share_of_time = || duration.map(|duration| began.elapsed().div_duration_f64(duration));
        let (so_far, with_pass) = (|_| share_of_time().unwrap_or(0.0), |share| share_of_time().unwrap_or(share));
        let mut untimed = Pace { meter: self, status: &status, deadline: None, origin: None, share_of_repeat: &so_far };

        let mut total = Total { traffic: self.device.believed(Some(Traffic::default())), ..Total::default() };
        let mut findings = None;
        let mut first_pass_ended = began;
        loop {
            subject.prepare(&untimed)?;
            if self.options.drop_caches && test.reads() {
                drop_caches()?;
            }
            interrupt::check()?;
            let left = duration.map(|duration| duration.saturating_sub(total.time));
            let on_clock = cell.on_clock + total.time;
            let mut pass = || {
                total.clock(self.device, |start| {
                    let deadline = left.map(|left| start + left);
                    subject.pass(&Pace {
                        deadline,
                        origin: start.checked_sub(on_clock),
                        share_of_repeat: &with_pass,
                        ..untimed
                    })
                })
            };
            match self.tracer {
                Some(tracer) => {
                    let traced = tracer.watch(&mut cell.seeks, self.options.disk.as_ref(), pass)?;
                    cell.doubts.judge_trace(&traced);
                    total.traced = Some(total.traced.map_or(traced, |earlier| earlier.and(traced)));
                }
                None => pass()?,
            }
            interrupt::check()?;
            // Only the last pass can be cut short, so the first shows a whole file if any does.
            if findings.is_none() {
                untimed.share_of_repeat = if duration.is_some() { &so_far } else { &|_| 1.0 };
                findings = Some(subject.inspect(&untimed)?);
                first_pass_ended = Instant::now();
            }
            // Getting ready for a tiny pass can take far longer than the pass.
            if duration.is_none_or(|duration| total.time >= duration || first_pass_ended.elapsed() >= 3 * duration) {
                break;
            }
        }

        let findings = findings.unwrap_or_default();
        subject.hand_over_latencies(&mut cell.recorder, &mut cell.series);
        cell.on_clock += total.time;
        cell.doubts.judge_repeat(
            total.moved.bytes - total.moved.written,
            total.moved.written,
            total.traffic,
            &findings,
        );
        cell.result.fragments.push(findings.layout.fragments());
        let repeat = Repeat {
            bytes: total.moved.bytes,
            seconds: total.time.max(Duration::from_nanos(1)).as_secs_f64(),
            operations: total.moved.operations,
            files: (!test.uses_test_file()).then_some(total.moved.files),
            cpu_user_seconds: total.cpu_micros[0] as f64 / 1e6,
            cpu_system_seconds: total.cpu_micros[1] as f64 / 1e6,
            device_read_bytes: total.traffic.map(|traffic| traffic.read),
            seeks: total.traced.map(|traced| traced.seeks),
            requests: total.traced.map(|traced| traced.requests),
            modelled_seconds: total.traced.and_then(|traced| traced.modelled_seconds),
        };
        if self.options.disk.is_some() {
            cell.result.modelled_mib_per_s.push(repeat.modelled_mib_per_s());
        }
        cell.result.repeats.push(repeat);
        self.repeats_done += 1;
        Ok(())
    }
}

/// The passes of one repeat, added up.
#[derive(Default)]
struct Total {
    moved: Moved,
    time: Duration,
    /// User, then system.
    cpu_micros: [i64; 2],
    traffic: Option<Traffic>,
    traced: Option<Traced>,
}

impl Total {
    fn clock(&mut self, device: &Device, pass: impl FnOnce(Instant) -> Result<Moved>) -> Result<()> {
        let (traffic_before, cpu_before) = (device.traffic(), cpu_micros()?);
        let start = Instant::now();
        self.moved += pass(start)?;
        self.time += start.elapsed();
        for ((total, after), before) in self.cpu_micros.iter_mut().zip(cpu_micros()?).zip(cpu_before) {
            *total += after - before;
        }
        let added = device.traffic().zip(traffic_before).map(|(after, before)| after.since(before));
        self.traffic = (self.traffic.zip(added)).map(|(total, added)| Traffic {
            read: total.read + added.read,
            written: total.written + added.written,
            ..total
        });
        Ok(())
    }
}

fn cpu_micros() -> Result<[i64; 2]> {
    let usage = getrusage(UsageWho::RUSAGE_SELF).context("cannot read the CPU time")?;
    Ok([usage.user_time().num_microseconds(), usage.system_time().num_microseconds()])
}
