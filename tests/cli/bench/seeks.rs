//! `--seeks`, against filefrag's list of extents.

use nix::fcntl::{FallocateFlags, fallocate};

use super::*;
use crate::support::{Disk, wait_until};

fn has_instance(process: u32) -> bool {
    let list = "mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; ls /sys/kernel/tracing/instances";
    tool("unshare --mount sh -c").arg(list).ok().stdout.lines().any(|name| name == format!("fsage-{process}"))
}

#[test]
#[ignore = "needs root, filefrag, unshare"]
fn the_seeks_of_a_fragmented_file_are_the_gaps_between_its_extents() {
    let disk = Disk::new("ext4", 64);
    let path = disk.join("fragmented");
    write_synced(&path, 8 * MIB);
    let file = File::options().write(true).open(&path).unwrap();
    for cut in 1..=60 {
        fallocate(&file, FallocateFlags::FALLOC_FL_COLLAPSE_RANGE, cut << 16, (1 + cut % 7) << 12).unwrap();
    }
    disk.sync();
    let extents = extents_of(&path);
    let gaps: Vec<u64> = (extents.windows(2).map(|pair| (pair[0].0 + pair[0].1).abs_diff(pair[1].0) * 4096))
        .filter(|&gap| gap > 0)
        .collect();
    assert!(gaps.len() >= 60);

    let mut killed = bench(disk.path(), "--test tree --seeks --duration 60").spawn();
    wait_until("the tracing starts", || has_instance(killed.id()));
    killed.kill().unwrap();
    killed.wait().unwrap();

    // Blocks smaller than the extents, so that there are more requests than seeks.
    let child = bench(disk.path(), "--test tree --odirect --block 16k --repeat 2 --seeks --format json").spawn();
    let process = child.id();
    let result = crate::support::Ran::from(child.wait_with_output().unwrap()).json();
    assert!(!has_instance(process) && !has_instance(killed.id()));

    let (test, count) = (&result["tests"][0], gaps.len() as u64);
    let seeks = &test["seeks"];
    assert_eq!([&test["repeats"][0]["seeks"], &test["repeats"][1]["seeks"]], [count; 2]);
    assert_eq!((number(&test["fragments"][0]), number(&seeks["lost_events"])), (count + 1, 0));
    assert_eq!(seeks["mean_distance"], gaps.iter().sum::<u64>() / count);
    assert_eq!(seeks["max_distance"], *gaps.iter().max().unwrap());
    let blocks: u64 = extents.iter().map(|(_, length)| length).sum();
    assert_eq!(seeks["bytes"], 2 * blocks * 4096);
    assert_eq!(seeks["dynamic_layout_score"], 1.0 - count as f64 / (blocks - 1) as f64);
    assert_eq!(seeks["series"][0]["offset"], extents[0].0 * 4096);
    assert_eq!(2 * each(&seeks["series"]).len() as u64, number(&seeks["requests"]));
}
