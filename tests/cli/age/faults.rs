//! Real filesystems that run out of something.

use super::*;
use crate::support::{Disk, FILESYSTEMS, Scratch};

/// Runs `script` in the aged directory at the first sample, and expects the run to stop for lack of space.
fn starved_by(disk: &Disk, plan: &str, script: &str) -> String {
    let hook = format!("[ $FSAGE_SAMPLE != 1 ] || {{ cd \"$FSAGE_DIR\" && {script}; }}");
    let ran = age(disk.path(), plan).words("--sample-every 10% --format json --on-sample").arg(hook).exits(1);
    assert_eq!(ran.json()["stopped"], "no_space");
    assert!(ran.stderr.contains("--resume") && ran.stderr.contains(ran.json()["error"].as_str().unwrap()));
    ran.stderr
}

#[test]
#[ignore = "needs root"]
fn a_neighbour_that_fills_the_disk_is_named_and_left_whole() {
    for (filesystem, way) in FILESYSTEMS.into_iter().zip(["--threads 1", "--threads 3", "--backend write"]) {
        let disk = Disk::new(filesystem, 300);
        let plan = format!("--churn 1.2x --sync-every 10% {way}");
        let digest = age(disk.path(), &plan).arg("--dry-run").json()["digest"].clone();
        let message = starved_by(&disk, &plan, "echo precious > theirs && fallocate -l 110M big");
        assert!(
            message.contains("someone else's data") && message.contains("would fit with --fill"),
            "{filesystem}: {message}"
        );
        assert_eq!(
            (std::fs::read(disk.join("theirs")).unwrap(), disk.join("big").metadata().unwrap().len()),
            (b"precious\n".to_vec(), 110 << 20)
        );
        std::fs::remove_file(disk.join("big")).unwrap();
        assert_eq!(age(disk.path(), "--resume").json()["digest"], digest);
        fsage("verify").arg(disk.path()).ok();
    }
}

#[test]
#[ignore = "needs root"]
fn running_out_of_inodes_is_named() {
    let disk = Disk::with_options("ext4", 64, "-N 4096", "defaults");
    let message = starved_by(
        &disk,
        "--churn 2x --sync-every 10%",
        "mkdir theirs && cd theirs && seq 4096 | xargs touch 2>/dev/null; true",
    );
    assert!(message.contains("out of inodes"), "{message}");
    // The failed operation left nothing behind.
    fsage("verify").arg(disk.path()).ok();
    std::fs::remove_dir_all(disk.join("theirs")).unwrap();
    assert_eq!(age(disk.path(), "--resume").json()["stopped"], "finished");
}

#[test]
#[ignore = "needs root"]
fn a_filesystem_gone_read_only_stops_the_run_at_a_named_operation() {
    let disk = Disk::with_options("ext4", 64, "", "errors=remount-ro");
    let trigger = Path::new("/sys/fs/ext4").join(disk.device.file_name().unwrap()).join("trigger_fs_error");
    let ran = age(disk.path(), SMALL).arg("--on-sample").arg(format!("echo test > {}", trigger.display())).exits(1);
    let message = ran.stderr.lines().find(|line| line.starts_with("fsage: ")).unwrap();
    assert!(
        (message.contains(" d0/") || message.contains("fsage-data/state"))
            && (message.contains("Read-only") || message.contains("I/O error")),
        "{message}"
    );
}

#[test]
fn low_limits_on_open_files_and_file_size_are_handled() {
    let scratch = Scratch::new();
    let limited = |limit: &str| {
        let shell =
            tool("sh -c").arg(format!("ulimit {limit}; exec \"$@\"")).arg("sh").arg(env!("CARGO_BIN_EXE_fsage"));
        shell.arg("age").arg(scratch.path()).words("--capacity 128M --churn 1x --sync-every never --threads 4")
    };
    assert_eq!(limited("-n 24").json()["digest"], planned("--capacity 128M --churn 1x --sync-every never")["digest"]);
    fsage("verify").arg(scratch.path()).ok();
    fsage("clean").arg(scratch.path()).ok();
    assert!(limited("-f 1024").exits(1).stderr.contains("File too large"));
}

#[test]
#[ignore = "needs root"]
fn btrfs_out_of_metadata_is_not_taken_for_a_full_disk() {
    let disk = Disk::new("btrfs", 160);
    // Data chunks take the whole device, and stay because each is left half full. Then inline files take the metadata.
    let script = "mkdir theirs && cd theirs && for n in $(seq 99); do fallocate -l 1M $n; done 2>/dev/null; sync -f .; \
                  rm *[02468]; sync -f .; yes | split -a 5 -b 2000 2>/dev/null; sync -f .; yes | split -a 5 -b 2000 - y 2>/dev/null; true";
    let message =
        starved_by(&disk, "--capacity 8M --churn 0.8x --set sizes=[[0,20],[4096,1]] --sync-every 10%", script);
    assert!(message.contains("Btrfs has no room for metadata"), "{message}");
}
