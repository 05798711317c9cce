//! Each workload on real filesystems.

use super::tree::{replayed, walked};
use crate::support::{Disk, Scratch, fsage, tool};

const SHORT_RUNS: [&str; 12] = [
    "database --churn 1.2x --threads 2",
    "holes --churn 2x --threads 2",
    "logs --churn 1x --set sync_appends=50",
    "logs --churn 1x --set sync_appends=0 --set keep_size=true --backend fallocate --threads 2",
    "fs-drift --churn 2x --threads 3 --set weights.punch=1 --set weights.hardlink=1 --set weights.softlink=1 \
     --set weights.truncate=1 --set fsync_percent=2 --set fdatasync_percent=2",
    "fs-drift --churn 1x --set direct=true --set access=gaussian --set fsync_percent=0 --set fdatasync_percent=0",
    "fsfb --set rounds=4 --set directories=50",
    "git --set commits=25",
    "pvr --set files=45 --threads 2",
    "refill --set rounds=2 --backend fallocate",
    "mail --set rounds=2 --set operations=40 --set messages=10 --set boxes=3",
    "interleave --set files=4 --set fragments=6",
];

fn each_workload_leaves_the_tree_of_its_trace(filesystem: &str) {
    let disk = Disk::new(filesystem, 320);
    let trace = disk.scratch.join("trace.csv");
    for run in SHORT_RUNS {
        let flags = format!("age --capacity 12M --sync-every 25% --sample-every never --profile {run}");
        let aged = fsage(&flags).arg(disk.path()).words("--yes --trace").arg(&trace).json();
        assert_eq!(aged["stopped"], "finished", "{run}");
        assert!(walked(&disk.join("fsage-data/tree")) == replayed(&trace), "{run}");
        assert_eq!(aged["digest"], fsage(&flags).words("--dry-run").json()["digest"], "{run}");
        fsage("verify").arg(disk.path()).ok();
        fsage("clean").arg(disk.path()).ok();
    }
}

#[test]
#[ignore = "needs root"]
fn on_ext4() {
    each_workload_leaves_the_tree_of_its_trace("ext4");
}

#[test]
#[ignore = "needs root"]
fn on_xfs() {
    each_workload_leaves_the_tree_of_its_trace("xfs");
}

#[test]
#[ignore = "needs root"]
fn on_btrfs() {
    each_workload_leaves_the_tree_of_its_trace("btrfs");
}

#[test]
#[ignore = "needs root"]
fn df_ends_just_under_each_workloads_own_fill() {
    let disk = Disk::new("ext4", 64);
    for (name, fill) in [("fs-drift", 0.8), ("fsfb", 0.95), ("git", 0.97), ("pvr", 0.95), ("refill", 0.97)] {
        fsage("age --yes --churn 1.5x --backend fallocate --sync-every 10% --profile").arg(name).arg(disk.path()).ok();
        let df = tool("df --output=used,avail").arg(disk.path()).ok().stdout;
        let blocks: Vec<f64> = df.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let used = blocks[0] / (blocks[0] + blocks[1]);
        assert!(used > 0.7 && used < fill + 0.005, "{name}: {used}");
        fsage("clean").arg(disk.path()).ok();
    }
}

#[test]
#[ignore = "needs root"]
fn a_mix_remounts_an_image() {
    let scratch = Scratch::new();
    let flags = "age --yes --profile fs-drift --set weights.remount=0.5 --capacity 4M --churn 1x --sync-every never --fs ext4 --image-size 64M --image";
    let aged = fsage(flags).arg(scratch.join("disk.img")).json();
    assert!(aged["stopped"] == "finished" && aged["latency"]["remount"]["count"].as_u64() > Some(0), "{aged}");
}

#[test]
fn a_key_that_cannot_work_is_named() {
    for (keys, cause) in [
        ("fsfb --set size=2M..1M", "the smaller size comes first"),
        ("fsfb --set round=3", "unknown key round"),
        ("pvr --set streams=0", "--set streams"),
        ("fs-drift --set fsync_percent=95", "more than 100"),
        ("fs-drift --set levels=30", "1,000,000 directories"),
        ("git --set copies=many", "or auto"),
        ("git --set revision=main", "needs --repo"),
        ("interleave --set fragment_size=1G", "too small"),
        ("database --set page=1G", "too small"),
        ("vm-host --set discard=1", "the limit is 90%"),
        ("agrawal --set snapshots.every=never", "neither a share"),
        ("agrawal --set snapshots.keep=2 --materialize", "--backend write"),
        ("vm-host --simulate fat", "share no blocks"),
    ] {
        fsage("age --dry-run --capacity 1G --profile").words(keys).refused(cause);
    }
}
