use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{new_image, shell_in};
use crate::support::{Scratch, fsage, tool, wait_until};

fn is_attached(image: &Path) -> bool {
    !tool("losetup --associated").arg(image).ok().stdout.is_empty()
}

/// Returns once a command with a child of its own is running in the image.
fn start_family(image: &Path) -> Child {
    let mut run = shell_in(image, "setsid sleep 600 & echo ready; sleep 600").spawn();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    run
}

#[test]
#[ignore = "needs root"]
fn the_command_works_in_the_image_and_its_exit_code_is_passed_on() {
    let scratch = Scratch::new();
    let image = new_image(&scratch, "ext4");
    let script =
        r#"echo kept >note; test "$FSAGE_MOUNT" = "$PWD"; test -f {}/note; grep -qx sh /proc/$$/comm; exit 42"#;
    shell_in(&image, script).exits(42);
    assert_eq!(fsage("image run").arg(&image).words("-- cat note").ok().stdout, "kept\n");
    fsage("image run --read-only").arg(&image).words("-- rm note").exits(1);
    shell_in(&image, "kill -KILL $$").exits(137);
    fsage("image run").arg(&image).words("-- no-such-program").exits(127);
    // What the command leaves running goes with it.
    shell_in(&image, "sleep 600 &").ok();
    wait_until("the image is let go", || !is_attached(&image));
}

#[test]
#[ignore = "needs root, setsid"]
fn nothing_outlives_a_killed_or_interrupted_fsage() {
    let scratch = Scratch::new();
    let image = new_image(&scratch, "ext4");
    for (signal, code) in [(Signal::SIGKILL, None), (Signal::SIGINT, Some(130))] {
        let mut run = start_family(&image);
        kill(Pid::from_raw(run.id() as i32), signal).unwrap();
        assert_eq!(run.wait().unwrap().code(), code);
        wait_until("the image is let go", || !is_attached(&image));
        // The pipe closes only when every process of the family has gone.
        run.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_strangers_image_is_mounted_only_read_only() {
    let scratch = Scratch::new();
    let image = scratch.join("theirs.img");
    tool("mkfs.ext4 -q").arg(&image).arg("16M").ok();
    shell_in(&image, "true").refused("not an image that fsage made");
    fsage("image run --read-only").arg(&image).words("-- test -d lost+found").ok();
}

#[test]
#[ignore = "needs root"]
fn an_xfs_image_mounts_after_a_reflinked_copy_on_an_xfs_host() {
    let host = crate::support::Disk::new("xfs", 600);
    let created = fsage("image create -q first.img --fs xfs --image-size 300M").inside(host.path()).ok();
    assert_eq!(created.stderr, "");
    tool("cp --reflink=always first.img second.img").inside(host.path()).ok();
    for name in ["first.img", "second.img"] {
        shell_in(&host.join(name), "touch file").ok();
    }
}

#[test]
#[ignore = "needs root"]
fn mount_options_mean_what_they_mean_to_mount() {
    let scratch = Scratch::new();
    let image = new_image(&scratch, "ext4");
    for option in
        ["norelatime", "iversion", "nosymfollow", "_netdev", "noatime,atime", "nofail,x-own=1", "lazytime,commit=7"]
    {
        let list = "findmnt -no OPTIONS -T . | tr , '\\n' | grep -v 'nodev\\|nosuid\\|_netdev'";
        let ours = fsage("image run --mount-options").arg(option).arg(&image).words("-- sh -c").arg(list).ok().stdout;
        std::fs::create_dir_all(scratch.join("mnt")).unwrap();
        let _mount = crate::support::Mount::new(tool("mount -o").arg(option).arg(&image), &scratch.join("mnt"));
        assert_eq!(ours, tool("sh -c").arg(list).inside(scratch.join("mnt")).ok().stdout, "{option}");
    }
}
