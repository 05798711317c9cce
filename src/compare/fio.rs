//! fio's JSON as a result of `bench`. Each group of jobs, in each run that the file holds, is one repeat.

use anyhow::Result;
use serde_json::json;

use crate::base::units::{KIB, parse_size};
use crate::bench::{Test, TestResult};
use crate::result::{Env, RunResult, Saved};
use crate::time::fio::{Flow, groups};

/// Stands in the place of `options`, whose keys are fsage's.
pub const OPTIONS: &str = "fio_options";
/// Options that name a job or its place, and do not shape it.
const INCIDENTAL: [&str; 4] = ["name", "directory", "filename", "description"];

pub fn read(name: &str, text: &str) -> Result<Saved> {
    let groups = groups(text).map_err(|cause| bad_input!("{name} is not fio's JSON of a sound run: {cause}"))?;
    let mut tests: Vec<TestResult> = Vec::new();
    for group in &groups {
        let mut own: Vec<TestResult> = Vec::new();
        for flow in group {
            let test = test_of(flow);
            // The reads and writes of a mixed job make one rate.
            match own.iter_mut().find(|known| known.is_same_test(&test)) {
                Some(known) => known.mib_per_s[0] += flow.mib_per_s,
                None => own.push(test),
            }
        }
        for test in own {
            match tests.iter_mut().find(|known| known.is_same_test(&test)) {
                Some(known) => known.mib_per_s.extend(test.mib_per_s),
                None => tests.push(test),
            }
        }
    }
    let tests: Vec<TestResult> = tests.into_iter().filter_map(|test| test.clone().with_rates(test.mib_per_s)).collect();
    let first = groups.iter().flatten().next().and_then(|flow| flow.options.as_object());
    let mut options = first.cloned().unwrap_or_default();
    options.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
    let is_direct = options.get("direct").is_some_and(|direct| direct != "0");
    options.insert("odirect".to_owned(), is_direct.into());
    Saved::imported(name, "fio", &RunResult::new("bench", Env::default(), json!({"tests": tests, OPTIONS: options})))
}

fn test_of(flow: &Flow) -> TestResult {
    let option = |names: [&str; 2]| names.into_iter().find_map(|name| flow.options[name].as_str());
    let pattern = option(["rw", "readwrite"]).and_then(|pattern| pattern.split(':').next()).unwrap_or("read");
    let test = match (pattern, flow.reads) {
        ("randrw", _) => Test::Mixed,
        ("randread" | "randwrite", true) => Test::RandomRead,
        ("randread" | "randwrite", false) => Test::RandomWrite,
        (_, true) => Test::Read,
        (_, false) => Test::Write,
    };
    // A block size may be a list, for reads and then for writes.
    let size = |names: [&str; 2]| parse_size(option(names)?.split(',').next()?).ok();
    let (size, block) = (size(["size", "filesize"]), size(["bs", "blocksize"]).unwrap_or(4 * KIB));
    TestResult { test, size, block, mib_per_s: vec![flow.mib_per_s], ..TestResult::default() }
}
