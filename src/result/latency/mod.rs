//! The per-operation latency recorder that `age`, `frag` and `bench` share.
//!
//! Each thread has its own [`Recorder`], and they are merged at the end.

mod log;
mod summary;

use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use strum::VariantArray;

pub use log::LatencyLog;
pub use summary::{Latencies, LatencySummary};

/// Samples above an hour are recorded as an hour, and counted as overflows.
const LONGEST_NS: u64 = 3_600_000_000_000;
/// Three digits keep every percentile within 0.1% of the true sample.
const SIGNIFICANT_DIGITS: u8 = 3;

/// What is timed. The names are keys of `latency` in a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Timed {
    Append,
    Bulk,
    Clone,
    Close,
    Create,
    Delete,
    DropSnapshot,
    Fallocate,
    Fdatasync,
    Fiemap,
    Flush,
    FreeSpace,
    Fsync,
    Hardlink,
    Materialize,
    Mkdir,
    Open,
    Punch,
    RandomRead,
    RandomWrite,
    Read,
    Readdir,
    Remount,
    Rename,
    Rmdir,
    Snapshot,
    Softlink,
    Stat,
    Sync,
    Truncate,
    Write,
}

impl Timed {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One operation's samples. The extremes and the total are exact.
#[derive(Clone)]
struct Samples {
    histogram: Histogram<u64>,
    min_ns: u64,
    max_ns: u64,
    total_ns: u64,
    overflows: u64,
    errors: u64,
}

impl Samples {
    fn new() -> Self {
        Self {
            histogram: Histogram::new_with_bounds(1, LONGEST_NS, SIGNIFICANT_DIGITS).expect("the bounds are valid"),
            min_ns: u64::MAX,
            max_ns: 0,
            total_ns: 0,
            overflows: 0,
            errors: 0,
        }
    }

    fn add(&mut self, other: &Self) {
        for bucket in other.histogram.iter_recorded() {
            self.histogram.saturating_record_n(bucket.value_iterated_to(), bucket.count_at_value());
        }
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.overflows = self.overflows.saturating_add(other.overflows);
        self.errors = self.errors.saturating_add(other.errors);
    }
}

pub struct Recorder {
    samples: Vec<Option<Samples>>,
    log: Option<log::Rows>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Recorder {
    pub fn new(log: Option<LatencyLog>) -> Self {
        Self { samples: vec![None; Timed::VARIANTS.len()], log: log.map(log::Rows::new) }
    }

    /// An empty recorder with the same log, for another thread or another test.
    pub fn fork(&self) -> Self {
        Self::new(self.log.as_ref().map(log::Rows::destination))
    }

    /// Times `work`, which moves or allocates `bytes`. A failure is counted, not timed.
    #[inline]
    pub fn time<T, E>(&mut self, operation: Timed, bytes: u64, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let start = Instant::now();
        let outcome = work();
        self.record_since(operation, start, bytes, outcome.is_ok());
        outcome
    }

    /// For work that is not one call, such as a queued request.
    #[inline]
    pub fn record_since(&mut self, operation: Timed, start: Instant, bytes: u64, succeeded: bool) {
        let nanos = u64::try_from(start.elapsed().as_nanos()).unwrap_or(u64::MAX);
        self.record(operation, start, nanos, bytes, succeeded);
    }

    #[inline]
    pub fn record(&mut self, operation: Timed, start: Instant, nanos: u64, bytes: u64, succeeded: bool) {
        let samples = self.samples_of(operation);
        if succeeded {
            samples.histogram.saturating_record(nanos);
            samples.min_ns = samples.min_ns.min(nanos);
            samples.max_ns = samples.max_ns.max(nanos);
            samples.total_ns = samples.total_ns.saturating_add(nanos);
            samples.overflows += u64::from(nanos > LONGEST_NS);
        } else {
            samples.errors += 1;
        }
        if let Some(log) = &mut self.log {
            log.push(operation, start, nanos, bytes, succeeded);
        }
    }

    fn samples_of(&mut self, operation: Timed) -> &mut Samples {
        self.samples[operation as usize].get_or_insert_with(Samples::new)
    }

    fn recorded(&self) -> impl Iterator<Item = (Timed, &Samples)> {
        Timed::VARIANTS
            .iter()
            .zip(&self.samples)
            .filter_map(|(&operation, samples)| Some((operation, samples.as_ref()?)))
    }

    /// Moves the samples of `other` here, and leaves it empty for reuse.
    pub fn absorb(&mut self, other: &mut Self) {
        for (operation, samples) in other.recorded() {
            self.samples_of(operation).add(samples);
        }
        other.samples.fill(None);
    }

    /// Adds the samples of a saved result.
    pub fn absorb_saved(&mut self, saved: &Latencies) -> Result<()> {
        for (name, summary) in saved {
            let Some(&operation) = Timed::VARIANTS.iter().find(|operation| operation.name() == name) else {
                refuse!("latency.{name} is not an operation that this version knows");
            };
            let Some(samples) = summary.samples() else {
                refuse!("latency.{name}.histogram is missing or damaged");
            };
            self.samples_of(operation).add(&samples);
        }
        Ok(())
    }

    pub fn summary(&self) -> Latencies {
        self.recorded().map(|(operation, samples)| (operation.name().to_owned(), LatencySummary::of(samples))).collect()
    }

    /// The summary of this recorder and `other` together.
    pub fn summary_with(&self, other: &Self) -> Latencies {
        let mut both = Self { samples: self.samples.clone(), log: None };
        other.recorded().for_each(|(operation, samples)| both.samples_of(operation).add(samples));
        both.summary()
    }

    /// The summary without its mergeable histograms, for places that hold many.
    pub fn brief_summary(&self) -> Latencies {
        self.recorded()
            .map(|(operation, samples)| (operation.name().to_owned(), LatencySummary::brief(samples)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn recorder_of(samples: &[u64]) -> Recorder {
        let mut recorder = Recorder::default();
        for &nanos in samples {
            recorder.record(Timed::Read, Instant::now(), nanos, 0, true);
        }
        recorder
    }

    #[test]
    fn long_samples_keep_their_size() {
        let read = &recorder_of(&[1_000_000, 40 * SECOND, 94 * SECOND]).summary()["read"];
        assert!(read.p50_ns.unwrap().abs_diff(40 * SECOND) < SECOND / 20);
        assert_eq!((read.min_ns, read.max_ns), (Some(1_000_000), Some(94 * SECOND)));
    }

    #[test]
    fn percentiles_of_equal_samples_equal_them() {
        let read = &recorder_of(&[123_456_789; 100]).summary()["read"];
        assert_eq!([read.p50_ns, read.p90_ns, read.p99_ns, read.p999_ns, read.mean_ns], [Some(123_456_789); 5]);
    }

    #[test]
    fn failures_are_counted_and_not_timed() {
        let mut recorder = Recorder::default();
        assert!(recorder.time(Timed::Delete, 0, || Err::<(), _>("gone")).is_err());
        let delete = &recorder.summary()["delete"];
        assert_eq!((delete.count, delete.errors, delete.p50_ns), (0, 1, None));
    }

    #[test]
    fn saved_halves_add_up_to_the_whole() {
        let all: Vec<u64> = (1..=1000).map(|n| n * n * 37).chain([2 * LONGEST_NS]).collect();
        let mut merged = recorder_of(&all[..400]);
        merged.absorb_saved(&recorder_of(&all[400..]).summary()).unwrap();
        assert_eq!(merged.summary(), recorder_of(&all).summary());
        assert_eq!(merged.summary()["read"].overflows, 1);
    }
}
