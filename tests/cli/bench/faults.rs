//! Slow and failing system calls, injected with strace.

use super::*;
use crate::support::{Scratch, read_json};

/// `fault` is as for `strace --inject`, and starts with the name of the call.
fn bench_with(fault: &str, scratch: &Scratch, words: &str) -> Run {
    let call = fault.split(':').next().unwrap();
    let strace = tool(&format!("strace --output=/dev/null --trace={call} --inject={fault}"));
    strace.arg(env!("CARGO_BIN_EXE_fsage")).arg("bench").words(words).inside(scratch.path())
}

#[test]
#[ignore = "needs strace"]
fn a_slow_fsync_counts_and_uneven_repeats_are_called_noisy() {
    let words = "--test write --size 64k --repeat 3";
    let result = bench_with("fsync:delay_exit=1s:when=2", &Scratch::new(), words).json();
    let test = &result["tests"][0];
    assert!(test["repeats"][1]["seconds"].as_f64().unwrap() >= 1.0);
    assert!(number(&test["latency"]["fsync"]["max_ns"]) >= 1_000_000_000);
    let seconds = each(&test["repeats"]).iter().map(|repeat| repeat["seconds"].as_f64().unwrap());
    // A busy disk can make the other repeats as slow.
    assert!(warning_codes(&result).contains(&"noisy") || seconds.fold(1.0, f64::min) > 0.5, "{test}");
}

#[test]
#[ignore = "needs strace"]
fn a_denied_io_uring_is_explained() {
    for call in ["io_uring_setup", "io_uring_enter"] {
        bench_with(&format!("{call}:error=EPERM"), &Scratch::new(), "--size 1M --iodepth 2").refused("needs io_uring");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_failed_write_or_sync_keeps_the_earlier_repeats_and_leaves_nothing() {
    for (fault, test, cause) in [
        ("pwrite64:error=ENOSPC:when=10", "write", "No space left"),
        ("pwrite64:error=ENOSPC:when=10", "files", "No space left"),
        ("fsync:error=EIO:when=3", "write", "cannot sync"),
    ] {
        let scratch = Scratch::new();
        let ran = bench_with(fault, &scratch, &format!("--test {test} --size 16k --block 4k --out r.json")).exits(1);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
        let result = read_json(scratch.join("r.json"));
        assert_eq!((result["stopped"].as_str(), each(&result["tests"][0]["mib_per_s"]).len()), (Some("error"), 2));
        assert_eq!(names_in(scratch.path()), ["r.json"]);
    }
}
