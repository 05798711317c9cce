//! What only Btrfs has.

use std::fs;

use super::{left_out, number, scan};
use crate::support::{Disk, fsage, fsage_as_nobody, tool, warning_codes};

#[test]
#[ignore = "needs root, btrfs"]
fn subvolumes_are_scanned_once_and_snapshots_are_listed() {
    let disk = Disk::new("btrfs", 200);
    let run = |line: &str| tool(line).inside(disk.path()).ok();
    // The first file of each subvolume has the same inode number.
    for volume in ["one", "two"] {
        run(&format!("btrfs subvolume create {volume}"));
        fs::write(disk.join(format!("{volume}/file")), [1; 50_000]).unwrap();
        run(&format!("ln {volume}/file {volume}/link"));
    }
    run("btrfs subvolume snapshot -r one copy");
    run("mkdir two-again");
    run("mount --bind two two-again");
    for paths in [".", ". one", "one two"] {
        let result = fsage("frag").words(paths).inside(disk.path()).json();
        assert_eq!((number(&result["files"]["count"]), number(&result["files"]["shared"])), (2, 1), "{paths}");
    }
    assert_eq!(scan(disk.join("copy"))["files"]["count"], 1);

    let result = fsage_as_nobody(disk.scratch.path(), "frag mnt").json();
    assert_eq!(left_out(&result, "skipped"), ["mnt/copy: snapshot"]);
    assert_eq!((number(&result["files"]["count"]), warning_codes(&result)), (2, vec!["free_space_needs_root"]));
    assert!(result["free"].is_null() && result["map"]["shows_free"] == false);
}

#[test]
#[ignore = "needs root, btrfs"]
fn a_live_snapshot_is_scanned_and_a_scan_of_nothing_says_so() {
    let disk = Disk::new("btrfs", 200);
    let run = |line: &str| tool(line).inside(disk.path()).ok();
    run("btrfs subvolume create old");
    fs::write(disk.join("old/file"), [1; 50_000]).unwrap();
    run("btrfs subvolume snapshot old @");
    run("btrfs subvolume delete old");
    disk.unmount();
    let result = fsage("frag --image").arg(disk.image()).json();
    assert_eq!((number(&result["files"]["count"]), warning_codes(&result)), (1, vec![]));

    let mut disk = disk;
    disk.mount();
    tool("btrfs property set @ ro true").inside(disk.path()).ok();
    assert_eq!(warning_codes(&scan(disk.path())), ["nothing_scanned"]);
}

#[test]
#[ignore = "needs root"]
fn an_image_with_duplicated_data_is_as_full_as_when_mounted() {
    let disk = Disk::with_options("btrfs", 600, "-d dup", "defaults");
    tool("fallocate -l 70M").arg(disk.join("file")).ok();
    disk.sync();
    let printed = tool("df --output=pcent").arg(disk.path()).ok().stdout;
    let percent: f64 = printed.lines().nth(1).unwrap().trim_matches([' ', '%']).parse().unwrap();
    disk.unmount();
    let fill = fsage("frag --image").arg(disk.image()).json()["fill"].as_f64().unwrap();
    assert!((fill * 100.0 - percent).abs() < 2.0, "{fill} against {percent}%");
}

#[test]
#[ignore = "needs root"]
fn compressed_and_inline_files_are_not_called_fragmented_or_whole() {
    let disk = Disk::with_options("btrfs", 200, "", "compress=zstd");
    fs::write(disk.join("zeros"), vec![0; 4 << 20]).unwrap();
    fs::write(disk.join("tiny"), [b'x'; 1000]).unwrap();
    let result = scan(disk.path());
    let counts = ["count", "fragmented", "contiguous", "compressed", "inline"].map(|key| number(&result["files"][key]));
    assert_eq!((counts, warning_codes(&result)), ([0, 0, 0, 1, 1], vec!["compressed_files"]));
    assert!(result["files"]["layout_score"].is_null() && result["worst"][0].is_null());
    let first = &scan(disk.join("zeros"))["extents"][0];
    assert!(first["fragment"].is_null() && first["flags"][0] == "compressed");

    tool("fallocate -l 8k").arg(disk.join("plain")).ok();
    let result = scan(disk.path());
    assert_eq!((number(&result["files"]["count"]), number(&result["files"]["compressed_bytes"])), (1, 4 << 20));
    assert!(result["disk_estimate"].is_null() && result["tree"].is_null());
    assert!(result["verdict"].as_str().unwrap().contains("4 MiB in compressed files"));
}

#[test]
#[ignore = "needs root, btrfs"]
fn several_devices_have_no_disk_estimate() {
    let (disk, spare) = (Disk::new("btrfs", 200), crate::support::Scratch::new());
    fs::write(disk.join("file"), [1; 50_000]).unwrap();
    fs::File::create(spare.join("second.img")).unwrap().set_len(300 << 20).unwrap();
    let device = tool("losetup --find --show").arg(spare.join("second.img")).ok().stdout;
    let added = tool("btrfs device add -K").arg(device.trim()).arg(disk.path()).run();
    tool("losetup --detach").arg(device.trim()).ok();
    assert_eq!(added.code, Some(0), "{}", added.stderr);
    let result = scan(disk.path());
    assert!(result["disk_estimate"].is_null() && number(&result["free"]["unallocated_bytes"]) > 300 << 20);
    assert_eq!((number(&result["files"]["count"]), warning_codes(&result)), (1, vec!["several_devices"]));
}
