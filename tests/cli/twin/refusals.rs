use super::{capture, fixture, twin, used_disk};
use crate::support::{Disk, Scratch, fsage};

#[test]
fn a_damaged_layout_is_refused_before_an_image_is_made() {
    let (scratch, whole) = (Scratch::new(), std::fs::read(fixture()).unwrap());
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    for bytes in [&whole[..whole.len() / 2], &whole[..whole.len() - 1], &flipped] {
        twin(scratch.write("bad.layout", bytes)).inside(scratch.path()).refused("damaged or cut short");
    }
    twin(fixture()).words("--fill 0.5").inside(scratch.path()).refused("--fill is for a histogram");
    twin("absent").inside(scratch.path()).refused("cannot read absent");
    fsage("frag bad.layout --layout new.layout").inside(scratch.path()).refused("give directories");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_filesystem_that_is_in_use_too_small_or_unfit_is_left_as_it_was() {
    let source = used_disk("ext4", 32, "");
    let layout = capture(&source);
    let large = Disk::new("ext4", 256);
    nix::fcntl::posix_fallocate(std::fs::File::create(large.join("one")).unwrap(), 0, 200 << 20).unwrap();
    let one_file = capture(&large);
    let head =
        r#"{"geometry":{"filesystem":"xfs","size":8192,"block_size":4096},"capacity":8192,"fill":0.5,"unallocated":0}"#;
    let sparse =
        large.scratch.write("sparse.layout", format!("fsage layout version 1\n{head}\nfile 0 {}\nend\n", 1_u64 << 50));
    for (disk, layout, cause) in [
        (&Disk::new("ext4", 16), &sparse, "too large for this filesystem"),
        (&source, &layout, "holds other data"),
        (&Disk::with_options("ext4", 32, "-N 64", "defaults"), &layout, "inodes"),
        (&Disk::new("ext4", 16), &one_file, "too small"),
        (&Disk::with_options("ext4", 32, "", "data=journal"), &layout, "cannot move extents"),
        (&Disk::new("tmpfs", 32), &layout, "needs one of ext4, xfs, btrfs"),
    ] {
        twin(layout).arg(disk.path()).arg("--yes").refused(cause);
        assert!(!disk.join("fsage-data").exists());
    }
    twin(&layout).arg(source.join("secret-7")).arg("--require-mount").refused("nothing is mounted");
    let image = source.scratch.join("new.img");
    twin(&one_file).words("--image-size 16M --image").arg(&image).refused("too small");
    assert!(!image.exists());
}
