use std::fs;
use std::path::Path;

use super::{fixture, new_image, shell_in};
use crate::support::{FILESYSTEMS, Scratch, fsage, tool, warning_codes};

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
#[ignore = "needs root, filefrag, e2image, xfs_metadump, btrfs-image"]
fn a_restored_image_has_the_same_extents_and_free_space() {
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
        for options in ["defaults", options] {
            let timed =
                fsage("bench --test tree --repeat 1 --mount-options").arg(options).arg("--image").arg(&copy).run();
            assert!((timed.stdout + &timed.stderr).contains("metadata dump"), "{filesystem}");
        }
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
#[ignore = "needs root, e2image, xfs_metadump, btrfs-image"]
fn a_restored_tree_can_be_materialized_and_aged_further() {
    for filesystem in FILESYSTEMS {
        let scratch = Scratch::new();
        let run = |words: &str| fsage(words).inside(scratch.path());
        let image = new_image(&scratch, filesystem);
        run("age --capacity 8M --churn 2x --sync-every never --image").arg(&image).ok();
        run("image save").arg(&image).arg("dump").ok();
        run("image restore dump copy.img").ok();
        run("age --materialize --image copy.img").ok();
        let timed = run("bench --test tree --repeat 1 --image copy.img").json();
        assert!(!warning_codes(&timed).iter().any(|code| ["image_holes", "unwritten_extents"].contains(code)));
        let further = |image: &Path| run("age --resume --churn 3x --image").arg(image).json()["digest"].clone();
        assert_eq!(further("copy.img".as_ref()), further(&image), "{filesystem}");
        run("verify --image copy.img").ok();
    }
}

#[test]
#[ignore = "needs root, e2image"]
fn journalled_file_contents_stay_out_of_a_dump() {
    let scratch = Scratch::new();
    let image = new_image(&scratch, "ext4");
    let script = "yes PRIVATE | head -c 100000 >file; sync -f .";
    fsage("image run --mount-options data=journal,exec,atime,loop").arg(&image).words("-- sh -c").arg(script).ok();
    fsage("image save").arg(&image).arg(scratch.join("dump")).ok();
    fsage("image restore dump copy.img").inside(scratch.path()).ok();
    tool("grep -q PRIVATE").arg(&image).ok();
    tool("grep -q PRIVATE").arg(scratch.join("copy.img")).exits(1);
}

#[test]
#[ignore = "needs mkfs.ext4"]
fn mkfs_options_that_disown_the_image_leave_none() {
    let scratch = Scratch::new();
    for options in ["-U random", "-n"] {
        let create = fsage("image create new.img --image-size 16M").arg(format!("--mkfs-options={options}"));
        create.inside(scratch.path()).refused("--mkfs-options");
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs debugfs"]
fn a_dump_of_version_1_always_opens() {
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
#[ignore = "needs mkfs.ext4"]
fn no_file_is_ever_overwritten() {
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
#[ignore = "needs root"]
fn a_missing_tool_names_its_package() {
    let scratch = Scratch::new();
    let mut save = fsage("image save").arg(new_image(&scratch, "ext4")).arg(scratch.join("dump"));
    save.0.env("PATH", scratch.path());
    assert!(save.exits(1).stderr.contains("e2fsprogs"));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}
