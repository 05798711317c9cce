//! Progress, pausing, and `--duration`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use crate::age::result::Stopped;
use crate::base::units::{format_count, format_percent, format_seconds};

const TICK: Duration = Duration::from_millis(100);
/// The rate has settled enough by now for an estimate.
const ESTIMATE_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Pace {
    next_tick: Option<Instant>,
    has_filled: bool,
    has_estimated: bool,
}

impl Run<'_> {
    pub(super) fn keep_pace(&mut self, now: Instant) -> Result<Option<Stopped>> {
        if self.pace.next_tick.is_some_and(|next| now < next) {
            return Ok(None);
        }
        self.wait_while_paused()?;
        let left = self.request.duration.map(|limit| limit.saturating_sub(self.clock.running()));
        self.pace.next_tick = Some(Instant::now() + left.unwrap_or(TICK).min(TICK));
        self.show_progress();
        Ok(if crate::base::interrupt::requested() {
            Some(Stopped::Interrupted)
        } else {
            left.filter(Duration::is_zero).map(|_| Stopped::Duration)
        })
    }

    fn wait_while_paused(&mut self) -> Result<()> {
        let Some(file) = self.request.pause_file.as_deref().filter(|file| file.exists()) else { return Ok(()) };
        self.settle()?;
        self.console.note(&format!("Paused until {} is removed.", crate::base::text::show(file)));
        let start = Instant::now();
        while file.exists() && !crate::base::interrupt::requested() {
            std::thread::sleep(TICK);
        }
        self.clock.paused += start.elapsed();
        Ok(())
    }

    /// Bytes of churn a second in this sitting, samples included.
    fn churn_rate(&self) -> Option<f64> {
        let churned = self.position.tally.churn_bytes - self.resumed.0.churn_bytes;
        (churned > 0).then(|| churned as f64 / self.clock.running().as_secs_f64())
    }

    fn show_progress(&mut self) {
        let (tally, job) = (self.position.tally, &self.record.job);
        self.pace.has_filled |= tally.churn_bytes >= self.preview.peak.live_bytes;
        let seconds_left =
            self.churn_rate().map(|rate| self.preview.churn_bytes.saturating_sub(tally.churn_bytes) as f64 / rate);
        let running = self.clock.running();
        let status = format!(
            "{}: fill {}, churn {:.1}x, {} ops/s{}",
            if self.pace.has_filled { "aging" } else { "filling" },
            format_percent(job.planned_fill(&tally)),
            tally.churn_bytes as f64 / job.budget.capacity as f64,
            format_count(((tally.ops - self.resumed.0.ops) as f64 / running.as_secs_f64()) as u64),
            seconds_left.map(|left| format!(", {} left", format_seconds(left.round()))).unwrap_or_default()
        );
        self.console
            .progress(Some((tally.churn_bytes as f64 / self.preview.churn_bytes.max(1) as f64).min(1.0)), &status);

        let is_time = running >= self.request.duration.map_or(ESTIMATE_AFTER, |limit| ESTIMATE_AFTER.min(limit / 2));
        if let Some(left) = seconds_left.filter(|_| is_time && !self.pace.has_estimated) {
            self.pace.has_estimated = true;
            let total = running.as_secs_f64() + left;
            let is_too_long = self.request.duration.is_some_and(|limit| total > limit.as_secs_f64());
            let advice = if is_too_long {
                format!(", which passes --duration. {}", self.churn_advice())
            } else {
                ".".to_owned()
            };
            self.console.note(&format!("Estimated time: about {}{advice}", format_seconds(total.round())));
        }
    }

    /// A churn that would end within `--duration`, with a tenth to spare.
    pub(super) fn churn_advice(&self) -> String {
        let budget = &self.record.job.budget;
        let seconds = self.request.duration.unwrap_or_default().as_secs_f64();
        let fitting = self.churn_rate().unwrap_or(0.0) * seconds * 0.9;
        let times = fitting / budget.capacity as f64;
        let times = if times >= 10.0 { times.floor() } else { (times * 10.0).floor() / 10.0 };
        if self.record.job.options.replay.is_some() {
            "--resume carries on from where it stops.".to_owned()
        } else if times * (budget.capacity as f64) < budget.bytes as f64 {
            "No --churn would fit: the first filling alone takes longer.".to_owned()
        } else {
            format!("A new run with --churn {times}x would fit.")
        }
    }
}
