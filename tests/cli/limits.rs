//! Caps on memory, and waits that must end.

use nix::sys::signal::Signal;

use crate::support::{Disk, Ran, Scratch, fsage, fsage_under, signal, tool, wait_until};

/// 400 MB of address space, and a minute of CPU.
const CAP: &str = "-v 400000; ulimit -t 60";

#[test]
fn a_plan_too_large_is_refused_under_a_cap() {
    for profile in ["fs-drift", "pvr", "refill", "agrawal"] {
        fsage_under(CAP, "age --dry-run --capacity 1P --profile").arg(profile).refused("limit of 256 TiB");
    }
    fsage_under("-v 120000", "age --dry-run --capacity 10T --sync-every never").refused("too many for");
}

#[test]
fn a_result_of_half_a_million_extents_is_read_under_a_cap() {
    let scratch = Scratch::new();
    let mut result = fsage("frag").arg(scratch.write("file", [1; 9000])).json();
    let extent = result["extents"][0].to_string();
    result["extents"] = "EXTENTS".into();
    let list = format!("[{}]", vec![extent; 500_000].join(",\n"));
    scratch.write("big.json", result.to_string().replace("\"EXTENTS\"", &list));
    fsage_under(CAP, "compare big.json big.json").inside(scratch.path()).ok();
    fsage_under(CAP, "report big.json -o big.html").inside(scratch.path()).ok();
}

#[test]
fn a_fifo_with_no_other_end_yields_to_a_signal() {
    let scratch = Scratch::new();
    tool("mkfifo fifo").inside(scratch.path()).ok();
    let dry_run = "age --dry-run --capacity 8M";
    for (command, words) in
        [(dry_run, "--trace"), (dry_run, "--out"), (dry_run, "--profile"), ("report", "-o page.html")]
    {
        for stop in [Signal::SIGINT, Signal::SIGTERM] {
            let child = fsage(command).words(words).arg("./fifo").inside(scratch.path()).spawn();
            let waits = || tool("grep -rs wait_for_partner --include wchan").arg(format!("/proc/{}/task", child.id()));
            wait_until("it waits at the FIFO", || !waits().run().stdout.is_empty());
            signal(&child, stop);
            assert_eq!(Ran::from(child.wait_with_output().unwrap()).code, Some(130), "{command} {words}");
        }
    }
}

#[test]
#[ignore = "needs root, strace"]
fn a_kill_leaves_no_draft() {
    let disk = Disk::new("ext4", 200);
    let killed_at = |call: &str, words: &str| {
        let strace = tool(&format!("strace -f -o /dev/null -e trace={call} -e inject={call}:signal=KILL"));
        assert_eq!(
            strace.arg(env!("CARGO_BIN_EXE_fsage")).words(words).inside(disk.path()).run().code,
            None,
            "{words}"
        );
    };
    let names = || tool("ls -A").inside(disk.path()).ok().stdout;
    fsage("image create whole.img --fs ext4 --image-size 32M").inside(disk.path()).ok();
    fsage("image save whole.img whole.dump").inside(disk.path()).ok();
    let before = names();
    for words in [
        "image create new.img --fs ext4 --image-size 32M",
        "image save whole.img new.dump",
        "image restore whole.dump new.img",
        "age --dry-run --capacity 8M --out new.json",
    ] {
        killed_at("linkat", words);
        assert_eq!(names(), before, "{words}");
    }
    killed_at("statfs,fstatfs", "age --dry-run --image new.img --fs ext4 --image-size 32M");
    assert_eq!(names(), before);
}
