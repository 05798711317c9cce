//! Bad input is refused before any I/O.

use super::*;
use crate::support::{Disk, Scratch, fsage_as_nobody};

#[test]
fn flags_that_cannot_work_are_refused() {
    let scratch = Scratch::new();
    for (words, cause) in [
        ("--size 0", "above zero"),
        ("--size 1M,", "not a size"),
        ("--block 0", "above zero"),
        ("--block 2G", "above the limit"),
        ("--repeat 0", "--repeat"),
        ("--threads 0", "--threads"),
        ("--iodepth 0", "--iodepth"),
        ("--duration 0", "not a duration"),
        ("--test copy", "possible values"),
        ("--compress-ratio nan", "ratio from 1"),
        ("--size 1E --threads 256", "not enough free space"),
        ("--test files --files 18446744073709551615", "not enough free space"),
        ("--block 1G --iodepth 4096 --threads 256", "memory"),
        ("--size 1M --odirect --block 4000", "alignment"),
        ("--size 1M --odirect --test strided-read --stride 1000", "--stride 1000"),
        ("--test tree", "no data to read"),
        ("--test tree --verify", "--verify"),
        ("--test tree --size 1M", "--size would have no effect"),
        ("--test tree --compress-ratio 2", "--compress-ratio would have no effect"),
        ("--test tree --seed 2", "--seed would have no effect"),
        ("--test read --stride 8k", "--stride would have no effect"),
        ("--test write --files 9", "--files would have no effect"),
        ("--test write --file-size 9", "--file-size would have no effect"),
        ("--test write --drop-caches", "--drop-caches would have no effect"),
        ("--test tree --threads 2", "--threads"),
        ("--test files --iodepth 2", "--iodepth"),
        ("--size 1M --out missing/r.json", "no such directory"),
    ] {
        fsage("bench --latency-log log.csv").words(words).inside(scratch.path()).refused(cause);
    }
    bench(&scratch.join("missing"), "").refused("missing");
    let limited = tool("sh -c").arg("ulimit -f 100; exec \"$0\" bench --size 1M").arg(env!("CARGO_BIN_EXE_fsage"));
    limited.inside(scratch.path()).refused("ulimit -f");
    assert_eq!(names_in(scratch.path()), [""; 0]);

    scratch.write("fsage-data/mine", "");
    bench(scratch.path(), "--test write,files --size 1M").refused("fsage did not make it");
}

#[test]
#[ignore = "needs root"]
fn targets_that_cannot_work_are_refused() {
    let disk = Disk::with_options("ext4", 32, "-N 64", "defaults");
    bench(disk.path(), "--size 1M,64M").refused("try --size 16M");
    bench(disk.path(), "--size 16M --threads 2").refused("the test needs 32 MiB");
    bench(disk.path(), "--test files --files 100").refused("inodes");
    let as_nobody = |words: &str| fsage_as_nobody(disk.scratch.path(), "bench mnt --size 1M").words(words);
    as_nobody("").refused("permission denied");
    as_nobody("--seeks").refused("needs root");
    as_nobody("--drop-caches").refused("needs root");
    bench(Disk::with_options("ext4", 32, "", "ro").path(), "--size 1M").refused("read-only");
    bench(Disk::new("tmpfs", 8).path(), "--size 1M --seeks").refused("not on a block device");
    // Btrfs would accept 512 and use its cache.
    bench(Disk::new("btrfs", 128).path(), "--size 1M --odirect --block 512").refused("multiple of 4096");

    let scratch = Scratch::new();
    fsage("bench --image new.img --image-size 32M").inside(scratch.path()).refused("not enough free space in new.img");
    fsage("bench --image new.img --test tree").inside(scratch.path()).refused("cannot open the image");
    assert_eq!(names_in(scratch.path()), [""; 0]);
}
