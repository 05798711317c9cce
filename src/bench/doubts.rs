//! Reasons to doubt a figure, and the warnings that they become.

use std::collections::BTreeMap;

use super::device::{Device, Traffic};
use super::layout::Layout;
use super::tracer::Traced;
use super::tree::Skipped;
use super::{Bench, Test, TestResult};
use crate::base::units::{format_count, format_percent};
use crate::result::{Code, Warning, Warnings};
use crate::stats::summary::{Summary, median};

/// A cold read that fetched less than this share of its bytes was helped by a cache.
const LEAST_FROM_DEVICE: f64 = 0.9;
/// Below this share of the bytes, holes and the like hardly move a rate.
pub const NOTABLE_SHARE: f64 = 0.01;
const SHORTEST_SECONDS: f64 = 0.1;
/// How far the confidence interval may reach to either side, as a share of the mean.
const WIDEST_INTERVAL: f64 = 0.25;

/// What a look at a test's files showed.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub layout: Layout,
    pub direct_ignored: bool,
    pub skipped: Skipped,
}

/// One test's doubts: the first explanation found for each code.
#[derive(Default)]
pub struct Doubts {
    pub found: Warnings,
    pub writes_uncounted: bool,
}

impl Doubts {
    pub fn judge_repeat(&mut self, read: u64, written: u64, traffic: Option<Traffic>, findings: &Findings) {
        let layout = &findings.layout;
        if findings.direct_ignored {
            self.found.add_once(Code::DirectIgnored, "the filesystem accepts O_DIRECT and uses its cache all the same");
        }
        if let Some(share) = notable(layout, layout.compressed) {
            self.found.add_once(
                Code::Compressed,
                format!("{share} of the data is compressed, so the device moved less than the rate says"),
            );
        }
        self.writes_uncounted |= traffic.is_some_and(|traffic| traffic.written < written / 2);
        if read == 0 {
            return;
        }
        self.judge_reads(read, traffic, layout);
        self.judge_data(layout);
        let Skipped { unreadable, first_unreadable, mounts } = &findings.skipped;
        if let Some(first) = first_unreadable {
            let count = format_count(*unreadable);
            self.found.add_once(
                Code::Unreadable,
                format!("left out what could not be opened ({count} in all), such as {first}"),
            );
        }
        if *mounts > 0 {
            self.found.add_once(
                Code::MountsSkipped,
                format!("left out other mounts and subvolumes ({} in all)", format_count(*mounts)),
            );
        }
    }

    pub fn judge_reads(&mut self, read: u64, traffic: Option<Traffic>, layout: &Layout) {
        match traffic.map(|traffic| traffic.read as f64 / read as f64) {
            None => self.found.add_once(
                Code::CacheUnchecked,
                "fsage cannot count what the device supplied here, so it could not check for caching",
            ),
            Some(share) if share < LEAST_FROM_DEVICE * layout.share_on_device() - NOTABLE_SHARE => self.found.add_once(
                Code::ReadsCached,
                format!("the device supplied {} of the bytes read, and memory the rest", format_percent(share)),
            ),
            Some(_) => {}
        }
    }

    /// `layout` is that of the files that were read.
    pub fn judge_data(&mut self, layout: &Layout) {
        if let Some(share) = notable(layout, layout.unwritten) {
            self.found.add_once(
                Code::UnwrittenExtents,
                format!(
                    "{share} of the data is unwritten extents or holes, which read as zeros without the device; \
                     `fsage age --materialize` gives an aged tree real data"
                ),
            );
        }
        if let Some(share) = notable(layout, layout.hollow) {
            self.found.add_once(
                Code::ImageHoles,
                format!(
                    "{share} of the data lies in holes of the image file, or was left out of a metadata dump; \
                     those reads return zeros and may reach no disk, so the rate is not a disk's"
                ),
            );
        }
    }

    pub fn judge_trace(&mut self, traced: &Traced) {
        if !traced.is_whole {
            let message = "the trace lost requests, so the seeks are not exact, and that repeat has no modelled figure";
            self.found.add_once(Code::LostEvents, message);
        }
    }

    pub fn judge_result(&mut self, result: &TestResult) {
        let seconds: Vec<f64> = result.repeats.iter().map(|repeat| repeat.seconds).collect();
        self.found.extend(shortness(&seconds, "give it more data, or --duration"));
        self.found.extend(noise(&result.mib_per_s));
    }

    pub fn judge_device(&mut self, device: &Device) {
        if device.is_cached_loop {
            self.found.add_once(
                Code::LoopCached,
                "the loop device can answer from memory; attach it with direct I/O to a file on a disk",
            );
        }
        if device.facts.hides_io || !(device.is_seen() || device.facts.in_memory) {
            self.found.add_once(
                Code::CacheUnchecked,
                "fsage cannot see the device under this mount, so it could not check for caching below it",
            );
        }
        // On a block device the count proves nothing: a journal may do the writing.
        if self.writes_uncounted && !device.is_seen() {
            self.found.add_once(
                Code::WritesCached,
                "the filesystem has no block device, and the writes were not seen to leave memory",
            );
        }
    }

    fn judge_target(&mut self, test: Test, bench: &Bench<'_>) {
        self.judge_device(&bench.device);
        if test == Test::Tree && bench.target.image().is_none() && !bench.options.drop_caches {
            self.found.add_once(
                Code::MetadataCached,
                "the files were evicted, but directories and inodes may be cached; \
                 --drop-caches empties the whole machine's caches",
            );
        }
    }
}

fn notable(layout: &Layout, bytes: u64) -> Option<String> {
    let share = layout.share(bytes);
    (share >= NOTABLE_SHARE).then(|| format_percent(share))
}

pub fn shortness(seconds: &[f64], advice: &str) -> Option<Warning> {
    let message = format!("a repeat took under {SHORTEST_SECONDS} s, too short to mean much; {advice}");
    (median(seconds)? < SHORTEST_SECONDS).then(|| Warning::new(Code::ShortRun, message))
}

pub fn noise(repeats: &[f64]) -> Option<Warning> {
    let summary = Summary::of(repeats)?;
    let reach = summary.interval?[1] / summary.mean - 1.0;
    let message = format!(
        "the repeats differ so much that the mean is not known to within {:.0}%; raise --repeat, or quieten the machine",
        WIDEST_INTERVAL * 100.0
    );
    // Two values give a wide interval however close they are.
    (repeats.len() > 2 && reach > WIDEST_INTERVAL).then(|| Warning::new(Code::Noisy, message))
}

/// Gives each result its codes, and makes one warning of each code that names the tests concerned.
pub fn settle(judged: Vec<(TestResult, Doubts)>, bench: &Bench<'_>) -> (Vec<TestResult>, Warnings) {
    let mut concerned: BTreeMap<Code, (String, Vec<&str>)> = BTreeMap::new();
    let mut results = Vec::new();
    for (mut result, mut doubts) in judged {
        doubts.judge_target(result.test, bench);
        for Warning { code, message: explanation } in doubts.found {
            result.warnings.push(code.clone());
            let (_, tests) = concerned.entry(code).or_insert((explanation, Vec::new()));
            if !tests.contains(&result.test.name()) {
                tests.push(result.test.name());
            }
        }
        result.warnings.sort();
        results.push(result);
    }
    let mut warnings = Warnings::default();
    for (code, (explanation, tests)) in concerned {
        warnings.add(code, format!("{}: {explanation}", tests.join(", ")));
    }
    (results, warnings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Repeat;

    fn codes(seconds: &[f64], lost_events: u64) -> Vec<Code> {
        let repeats = seconds.iter().map(|&seconds| Repeat { bytes: 1 << 30, seconds, ..Repeat::default() }).collect();
        let mut doubts = Doubts::default();
        doubts.judge_trace(&Traced { requests: 1, seeks: 0, is_whole: lost_events == 0, modelled_seconds: None });
        doubts.judge_result(&TestResult { repeats, ..TestResult::default() }.summarised().unwrap());
        doubts.found.codes().cloned().collect()
    }

    #[test]
    fn steady_long_repeats_raise_no_doubt_and_others_do() {
        assert!(codes(&[1.0, 1.1, 0.9, 1.05, 0.95], 0).is_empty());
        assert!(codes(&[1.0, 1.1], 0).is_empty());
        assert_eq!(codes(&[1.0, 3.0, 0.5, 1.0, 2.0], 0), [Code::Noisy]);
        assert_eq!(codes(&[0.01; 5], 0), [Code::ShortRun]);
        assert_eq!(codes(&[1.0; 5], 3), [Code::LostEvents]);
    }
}
