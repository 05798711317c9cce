use std::fs;
use std::path::Path;

use super::{fixture, new_image, shell_in};
use crate::support::{FILESYSTEMS, Scratch, fsage, tool};

/// Leaves holes between files, then a file that has to thread through them.
const SCATTER: &str = "
    for n in $(seq 60); do fallocate -l 64k small-$n; done; sync -f .
    rm small-*[02468]; sync -f .
    for n in 1 2 3 4; do for name in a b; do head -c 40k /dev/urandom >>$name; sync $name; done; done";

/// Every file's extents by filefrag, and the free extents by the filesystem's own tool.
fn layout(image: &Path, filesystem: &str) -> (String, String) {
    let extents = fsage("image run --read-only").arg(image).words("-- sh -c").arg("filefrag -v a b small-*").ok();
    let free = match filesystem {
        "ext4" => tool("dumpe2fs").arg(image),
        "xfs" => tool("xfs_db -r -f -c").arg("freesp -d").arg(image),
        _ => tool("btrfs inspect-internal dump-tree -t extent").arg(image),
    };
    let free = free.ok().stdout;
    // On Btrfs the data extents stand for the gaps between them.
    let telling = |line: &&str| match filesystem {
        "ext4" => line.contains("Free blocks"),
        "xfs" => true,
        _ => line.contains("EXTENT_ITEM"),
    };
    let lines = free.lines().filter(telling).map(|line| line.split(['(', ')']).nth(1).unwrap_or(line));
    (extents.stdout, lines.collect::<Vec<_>>().join("\n"))
}

#[test]
fn a_restored_image_has_the_same_extents_and_free_space() {
    need_root!("filefrag", "e2image", "xfs_metadump", "btrfs-image");
    for filesystem in FILESYSTEMS {
        let scratch = Scratch::new();
        let image = new_image(&scratch, filesystem);
        shell_in(&image, SCATTER).ok();
        let (dump, copy) = (scratch.join("dump"), scratch.join("copy.img"));
        fsage("image save").arg(&image).arg(&dump).ok();
        assert!(dump.metadata().unwrap().len() < 2 << 20);
        let restored = fsage("image restore").arg(&dump).arg(&copy).ok();
        assert!(restored.stderr.contains(if filesystem == "btrfs" { "unreadable" } else { "zeros" }));

        assert_eq!(copy.metadata().unwrap().len(), image.metadata().unwrap().len());
        let original = layout(&image, filesystem);
        assert!(original.0.contains("small-59") && original.1.lines().count() > 1, "{original:?}");
        assert_eq!(layout(&copy, filesystem), original, "{filesystem}");
        let options = if filesystem == "btrfs" { "rescue=ignoredatacsums" } else { "defaults" };
        fsage("image run --read-only --mount-options")
            .arg(options)
            .arg(&copy)
            .words("-- cmp -n 163840 a /dev/zero")
            .ok();
        // The old files' read rate is never passed off as a disk's.
        let timed = fsage("bench --test tree --repeat 1 --image").arg(&copy).run();
        assert!((timed.stdout + &timed.stderr).contains("metadata dump"), "{filesystem}");
        shell_in(&copy, "echo new >new; sync -f .").ok();
        let check = match filesystem {
            "ext4" => "e2fsck -fn",
            "xfs" => "xfs_repair -n -f",
            _ => "btrfs check",
        };
        tool(check).arg(&copy).ok();
    }
}

#[test]
fn a_dump_of_version_1_always_opens() {
    need!("debugfs");
    let scratch = Scratch::new();
    let restored = fsage("image restore").arg(fixture()).arg(scratch.join("old.img")).ok();
    assert!(restored.stdout.contains("ext4, 16 MiB"), "{}", restored.stdout);
    let listing = tool("debugfs -R").arg("stat notes/hello.txt").arg(scratch.join("old.img")).ok();
    assert!(listing.stdout.contains("Size: 12288"), "{}", listing.stdout);
}

#[test]
fn a_damaged_or_newer_dump_is_refused_and_leaves_nothing() {
    let sound = fs::read(fixture()).unwrap();
    let flipped = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x10;
        bytes
    };
    let cases = [
        (Vec::new(), "not a dump"),
        ([b"fsage-dump 2\n", &sound[13..]].concat(), "use a newer fsage"),
        (sound[..20].to_vec(), "damaged"),
        (sound[..sound.len() / 2].to_vec(), "damaged"),
        (sound[..sound.len() - 1].to_vec(), "damaged"),
        (flipped(sound.len() / 2), "damaged"),
        (flipped(sound.len() - 6), "damaged"),
    ];
    for (bytes, cause) in cases {
        let scratch = Scratch::new();
        fsage("image restore").arg(scratch.write("dump", bytes)).arg(scratch.join("new.img")).refused(cause);
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}

#[test]
fn no_file_is_ever_overwritten() {
    need!("mkfs.ext4");
    let scratch = Scratch::new();
    let precious = scratch.write("precious", "mine");
    let image = new_image(&scratch, "ext4");
    fsage("image create").arg(&precious).refused("already exists");
    fsage("image restore").arg(fixture()).arg(&precious).refused("already exists");
    fsage("image save").arg(&image).arg(&precious).refused("already exists");
    fsage("image save").arg(&precious).arg(scratch.join("dump")).refused("not an image");
    fsage("image create --erase-device").arg(&precious).refused("not a block device");
    assert_eq!(fs::read(&precious).unwrap(), b"mine");
}

#[test]
fn a_missing_tool_names_its_package() {
    need_root!();
    let scratch = Scratch::new();
    let mut save = fsage("image save").arg(new_image(&scratch, "ext4")).arg(scratch.join("dump"));
    save.0.env("PATH", scratch.path());
    assert!(save.exits(1).stderr.contains("e2fsprogs"));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}
