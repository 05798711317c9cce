use super::{figure, steps, study};
use crate::support::{Disk, fsage, warning_codes};

const MATRIX: &str = "[matrix]\ndirectory = 'mnt'\nfill = 0.2\nchurn = '1x'\nseed = [1, 2]\nage_args = '--sample-every never --sync-every never'\n";

#[test]
#[ignore = "needs root"]
fn each_case_in_a_directory_starts_afresh_and_only_the_studys_own_data_is_removed() {
    let disk = Disk::new("ext4", 32);
    let mine = disk.scratch.write("mnt/mine", "mine");
    let run = || study(&disk.scratch, &format!("{MATRIX}{}", steps(&["frag", "age", "frag"]))).arg("--yes");
    fsage("age --fill 0.2 --churn 1x --yes").arg(disk.path()).ok();
    run().refused("fsage-data is not this study's");
    fsage("verify").arg(disk.path()).ok();
    assert!(!disk.scratch.join("out").exists());

    fsage("clean").arg(disk.path()).ok();
    let summary = run().arg("--keep-images").json();
    assert_eq!(figure(&summary, "custom seed=2 / fresh", "files.count"), 1.0);
    assert!(figure(&summary, "custom seed=2 / aged", "files.count") > 10.0);
    fsage("verify").arg(disk.path()).ok();
    run().words("--set seed=3").ok();
    assert!(mine.exists() && !disk.join("fsage-data").exists());
}

#[test]
#[ignore = "needs root"]
fn a_tree_that_was_there_is_treated_and_stays() {
    let disk = Disk::new("ext4", 32);
    fsage("age --fill 0.2 --churn 1x --yes").arg(disk.path()).ok();
    let run = || study(&disk.scratch, &format!("{MATRIX}{}", steps(&["free\nshare = 0.5"]))).arg("--yes");
    run().refused("is not this study's");
    run().words("--set seed=1").ok();
    assert!(disk.join("fsage-data/tree").exists());
}

#[test]
#[ignore = "needs root"]
fn a_directory_is_not_passed_off_as_another_filesystem_or_mount() {
    let disk = Disk::new("tmpfs", 1);
    let run = |words: &str| fsage("study streams --dry-run --set directory=.").words(words).inside(disk.path());
    run("").refused("is on tmpfs, not ext4");
    run("--set filesystem=tmpfs").refused("mount_options: this has no effect");
    assert!(run("--set filesystem=tmpfs --set mount_options=").ok().stdout.starts_with("tmpfs streams=1: write in ."));
    let plain = study(&disk.scratch, &steps(&["frag"])).words("--dry-run --set directory=mnt").ok().stdout;
    assert!(plain.starts_with("custom: "), "{plain}");
    let prepared = format!("[matrix]\nfilesystem = 'xfs'\ndirectory = 'mnt'\nprepare = 'true'\n{}", steps(&["frag"]));
    assert!(study(&disk.scratch, &prepared).arg("--yes").exits(1).stdout.contains("is on tmpfs, not xfs"));
}

#[test]
#[ignore = "needs root"]
fn a_mount_that_failed_is_noticed_and_can_be_required() {
    let disk = Disk::new("ext4", 32);
    std::fs::create_dir(disk.join("empty")).unwrap();
    let run = |keys: &str| study(&disk.scratch, &format!("[matrix]\n{keys}\n{}", steps(&["trim"]))).arg("--yes");
    run("directory = 'mnt/empty'").arg("--require-mount").refused("nothing is mounted on mnt/empty");
    run("prepare = 'true'").arg("--require-mount").refused("mountpoint -q");
    assert!(!disk.scratch.join("out").exists());
    assert_eq!(warning_codes(&run("directory = 'mnt/empty'").json()), ["not_a_mount_point"]);
    std::fs::remove_dir_all(disk.scratch.join("out")).unwrap();
    assert_eq!(warning_codes(&run("directory = 'mnt'").arg("--require-mount").json()), [""; 0]);
}

#[test]
#[ignore = "needs root, ntfs-3g"]
fn a_daemon_is_sent_no_trim() {
    let disk = Disk::new("ntfs", 16);
    let ran = study(&disk.scratch, &format!("[matrix]\ndirectory = 'mnt'\n{}", steps(&["trim"]))).arg("--yes").exits(1);
    assert!(ran.stdout.contains("cannot trim: EOPNOTSUPP"), "{}", ran.stdout);
}
