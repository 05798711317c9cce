//! Reasons to doubt a figure, and the warnings that they become.

use std::collections::BTreeMap;

use super::device::Traffic;
use super::layout::Layout;
use super::summary::median;
use super::tree::Skipped;
use super::{Bench, Test, TestResult};
use crate::result::Warning;
use crate::units::{format_count, format_percent};

/// A cold read that fetched less than this share of its bytes was helped by a cache.
const LEAST_FROM_DEVICE: f64 = 0.9;
/// Below this share of the bytes, holes and the like hardly move a rate.
pub const NOTABLE_SHARE: f64 = 0.01;
const SHORTEST_SECONDS: f64 = 0.1;
/// How far the confidence interval may reach to either side, as a share of the mean.
const WIDEST_INTERVAL: f64 = 0.25;

/// Makes the run one that was done in part.
pub const UNREADABLE: &str = "unreadable";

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
    by_code: BTreeMap<&'static str, String>,
    writes_uncounted: bool,
}

impl Doubts {
    fn raise(&mut self, code: &'static str, explanation: impl Into<String>) {
        self.by_code.entry(code).or_insert_with(|| explanation.into());
    }

    pub fn judge_repeat(&mut self, test: Test, bytes: u64, traffic: Option<Traffic>, findings: &Findings) {
        let layout = &findings.layout;
        let notable = |bytes| Some(layout.share(bytes)).filter(|&share| share >= NOTABLE_SHARE).map(format_percent);
        if findings.direct_ignored {
            self.raise("direct_ignored", "the filesystem accepts O_DIRECT and uses its cache all the same");
        }
        if let Some(share) = notable(layout.compressed) {
            self.raise(
                "compressed",
                format!("{share} of the data is compressed, so the device moved less than the rate says"),
            );
        }
        if !test.reads() {
            self.writes_uncounted |= traffic.is_some_and(|traffic| traffic.written < bytes / 2);
            return;
        }
        match traffic.map(|traffic| traffic.read as f64 / bytes.max(1) as f64) {
            None => self.raise("cache_unchecked", "without /proc/self/io, reads from a cache cannot be told apart"),
            Some(share) if share < LEAST_FROM_DEVICE * layout.share_on_device() - NOTABLE_SHARE => self.raise(
                "reads_cached",
                format!("the device supplied {} of the bytes read, and memory the rest", format_percent(share)),
            ),
            Some(_) => {}
        }
        if let Some(share) = notable(layout.unwritten) {
            self.raise(
                "unwritten_extents",
                format!(
                    "{share} of the data is unwritten extents or holes, which read as zeros without the device; \
                     `fsage age --materialize` gives an aged tree real data"
                ),
            );
        }
        if let Some(share) = notable(layout.hollow) {
            self.raise(
                "image_holes",
                format!(
                    "{share} of the data lies in holes of the image file, or was left out of a metadata dump; \
                     those reads return zeros and may reach no disk, so the rate is not a disk's"
                ),
            );
        }
        let Skipped { unreadable, first_unreadable, mounts } = &findings.skipped;
        if let Some(first) = first_unreadable {
            let count = format_count(*unreadable);
            self.raise(UNREADABLE, format!("left out what could not be opened ({count} in all), such as {first}"));
        }
        if *mounts > 0 {
            self.raise(
                "mounts_skipped",
                format!("left out other mounts and subvolumes ({} in all)", format_count(*mounts)),
            );
        }
    }

    pub fn judge_result(&mut self, result: &TestResult) {
        let seconds: Vec<f64> = result.repeats.iter().map(|repeat| repeat.seconds).collect();
        if median(&seconds).is_some_and(|seconds| seconds < SHORTEST_SECONDS) {
            self.raise(
                "short_run",
                format!(
                    "a repeat took under {SHORTEST_SECONDS} s, too short to mean much; give it more data, or --duration"
                ),
            );
        }
        let reach = result.ci95_mib_per_s.map_or(0.0, |[_, high]| high / result.mean_mib_per_s - 1.0);
        // Two values give a wide interval however close they are.
        if seconds.len() > 2 && reach > WIDEST_INTERVAL {
            self.raise(
                "noisy",
                format!(
                    "the repeats differ so much that the mean is not known to within {:.0}%; \
                     raise --repeat, or quieten the machine",
                    WIDEST_INTERVAL * 100.0
                ),
            );
        }
        if result.seeks.as_ref().is_some_and(|seeks| seeks.lost_events.is_some_and(|lost| lost > 0)) {
            self.raise("lost_events", "the trace lost requests, so the seek figures are not exact");
        }
    }

    fn judge_target(&mut self, test: Test, bench: &Bench<'_>) {
        if bench.device.is_cached_loop {
            self.raise(
                "loop_cached",
                "the loop device can answer from memory; attach it with direct I/O to a file on a disk",
            );
        }
        // On a block device the count proves nothing: a journal may do the writing.
        if self.writes_uncounted && bench.device.sysfs.is_none() {
            self.raise(
                "writes_cached",
                "the filesystem has no block device, and the writes were not seen to leave memory",
            );
        }
        if test == Test::Tree && bench.target.image().is_none() && !bench.options.drop_caches {
            self.raise(
                "metadata_cached",
                "the files were evicted, but directories and inodes may be cached; \
                 --drop-caches empties the whole machine's caches",
            );
        }
    }
}

/// Gives each result its codes, and makes one warning of each code that names the tests concerned.
pub fn settle(judged: Vec<(TestResult, Doubts)>, bench: &Bench<'_>) -> (Vec<TestResult>, Vec<Warning>) {
    let mut concerned: BTreeMap<&str, (String, Vec<&str>)> = BTreeMap::new();
    let mut results = Vec::new();
    for (mut result, mut doubts) in judged {
        doubts.judge_target(result.test, bench);
        for (code, explanation) in doubts.by_code {
            result.warnings.push(code.to_owned());
            let (_, tests) = concerned.entry(code).or_insert((explanation, Vec::new()));
            if !tests.contains(&result.test.name()) {
                tests.push(result.test.name());
            }
        }
        results.push(result);
    }
    let warning = |(code, (explanation, tests)): (&str, (String, Vec<&str>))| {
        Warning::new(code, format!("{}: {explanation}", tests.join(", ")))
    };
    (results, concerned.into_iter().map(warning).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::{Repeat, Seeks};

    fn codes(seconds: &[f64], lost_events: u64) -> Vec<&'static str> {
        let repeats = seconds.iter().map(|&seconds| Repeat { bytes: 1 << 30, seconds, ..Repeat::default() }).collect();
        let seeks = Some(Seeks { lost_events: Some(lost_events), ..Seeks::default() });
        let mut doubts = Doubts::default();
        doubts.judge_result(&TestResult { repeats, seeks, ..TestResult::default() }.summarised().unwrap());
        doubts.by_code.into_keys().collect()
    }

    #[test]
    fn steady_long_repeats_raise_no_doubt_and_others_do() {
        assert!(codes(&[1.0, 1.1, 0.9, 1.05, 0.95], 0).is_empty());
        assert!(codes(&[1.0, 1.1], 0).is_empty());
        assert_eq!(codes(&[1.0, 3.0, 0.5, 1.0, 2.0], 0), ["noisy"]);
        assert_eq!(codes(&[0.01; 5], 0), ["short_run"]);
        assert_eq!(codes(&[1.0; 5], 3), ["lost_events"]);
    }
}
