//! The results in sentences. Every claim about speed is `compare`'s.

use super::chart::number;
use super::subjects::{Collection, Subject};
use crate::compare::{self, Comparison, Input, Kind};
use crate::result::Warning;
use crate::units::{format_bytes, format_count, format_percent, format_seconds};

/// Tests named in one sentence.
const MOST_NAMED: usize = 4;

#[derive(Default)]
pub struct Findings {
    /// Differences first, then each result by itself.
    pub sentences: Vec<String>,
    /// Reasons to doubt the comparisons.
    pub doubts: Vec<Warning>,
}

impl Findings {
    pub fn of(all: &Collection) -> Self {
        let mut findings = Self::default();
        for group in all.groups() {
            for kind in [Kind::Bench, Kind::Frag, Kind::Age] {
                let mut inputs = group.iter().filter_map(|subject| subject.input(kind));
                let Some(baseline) = inputs.next() else { continue };
                inputs.for_each(|other| findings.compare(baseline, other));
            }
        }
        findings.sentences.extend(all.comparisons.iter().flat_map(|(_, saved)| saved.body.findings.iter().cloned()));
        for subject in &all.subjects {
            let is_compared = all
                .subjects
                .iter()
                .any(|other| other.name != subject.name && other.group == subject.group && !other.tests().is_empty());
            let own = [about_aging(subject), about_layout(subject), about_throughput(subject).filter(|_| !is_compared)];
            findings.sentences.extend(own.into_iter().flatten().map(|text| format!("{}: {text}", subject.name)));
        }
        findings.sentences = super::subjects::distinct(findings.sentences);
        findings
    }

    fn compare(&mut self, baseline: &Input, other: &Input) {
        match compare::compare(&[baseline.clone(), other.clone()]) {
            Ok(result) => {
                // The page lists each result's own warnings itself.
                self.doubts.extend(result.warnings.into_iter().filter(|warning| warning.code != "result_has_warnings"));
                if baseline.kind == Kind::Bench {
                    let outcome = outcome(&result.body.comparisons);
                    self.sentences.push(format!("{} against {}: {outcome}.", other.name, baseline.name));
                } else {
                    self.sentences.extend(result.body.findings);
                }
            }
            Err(error) => self.doubts.push(Warning::new("tests_unmatched", error.to_string())),
        }
    }
}

/// The differences that were shown, largest first, and how many tests showed none.
fn outcome(comparisons: &[Comparison]) -> String {
    let (mut shown, unshown): (Vec<_>, Vec<_>) = comparisons.iter().partition(|one| one.difference.claim().is_some());
    let size = |one: &Comparison| one.difference.ratio.map_or(0.0, |ratio| ratio.ln().abs());
    shown.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let mut parts = some_of(shown.iter().map(|one| format!("{} ({})", one.sentence, one.title())).collect());
    for sentence in super::subjects::distinct(unshown.iter().map(|one| &one.sentence)) {
        let tests: Vec<_> = unshown.iter().filter(|one| one.sentence == *sentence).collect();
        parts.push(match tests[..] {
            [only] => format!("for {}, {sentence}", only.title()),
            _ if tests.len() == comparisons.len() => format!("in all {} tests, {sentence}", tests.len()),
            _ => format!("in {} other tests, {sentence}", tests.len()),
        });
    }
    parts.join("; ")
}

fn some_of(mut parts: Vec<String>) -> Vec<String> {
    if parts.len() > MOST_NAMED + 1 {
        let more = parts.split_off(MOST_NAMED).len();
        parts.push(format!("and {more} more below"));
    }
    parts
}

fn about_throughput(subject: &Subject) -> Option<String> {
    subject.bench.as_ref()?;
    let medians =
        subject.tests().iter().map(|test| format!("{} MiB/s for {}", number(test.median_mib_per_s), test.title()));
    Some(match some_of(medians.collect()) {
        medians if medians.is_empty() => "no test finished.".to_owned(),
        medians => format!("the median is {}.", medians.join("; ")),
    })
}

fn about_layout(subject: &Subject) -> Option<String> {
    if subject.frag.is_none() && subject.files().is_none() && subject.free().is_none() {
        return None;
    }
    let mut text = crate::frag::verdict(subject.files(), subject.free());
    if let Some(estimate) = subject.scan().and_then(|scan| scan.disk_estimate.as_ref()) {
        let speed = format_percent(estimate.relative_speed);
        text += &format!(" A hard disk would read it at an estimated {speed} of contiguous speed.");
    }
    if subject.scan().is_some_and(|scan| !scan.complete && scan.files.is_some()) {
        text += " The scan was partial.";
    }
    Some(text)
}

fn about_aging(subject: &Subject) -> Option<String> {
    let run = &subject.age.as_ref()?.body;
    let (operations, churn, files) =
        (format_count(run.ops), format_bytes(run.churn_bytes), format_count(run.live_files));
    let time = run.seconds.map(|seconds| format!(" in {}", format_seconds(seconds))).unwrap_or_default();
    let fill = run.fill.measured.map(|fill| format!(" at {} full", format_percent(fill))).unwrap_or_default();
    let early = run.stopped.as_deref().filter(|&stopped| stopped != "finished");
    let early = early.map(|cause| format!(" The run stopped early ({cause}).")).unwrap_or_default();
    Some(format!("{operations} operations churned {churn}{time}, and left {files} files{fill}.{early}"))
}
