use std::fs;

use super::{steps, study};
use crate::support::{Scratch, fsage, tool};

#[test]
fn a_bad_study_names_its_line_before_anything_is_made() {
    let scratch = Scratch::new();
    for (text, line, cause) in [
        ("[matrix]\nfill = [0.5,\n  1.5]", 3, "fill"),
        ("[matrix]\n\nfilesystem = 'jfs'", 3, "needs a prepare command"),
        ("[matrix]\nfilesystem = 'xfs'\nimage_size = '64M'", 3, "at least 300 MiB"),
        ("[matrix]\nprofil = 'meyer'", 2, "unknown key profil"),
        ("[matrix]\nprofile = 'nobody'", 2, "built-in profile"),
        ("[matrix]\nseed = []", 2, "the list is empty"),
        ("[matrix]\nseed = ", 2, ""),
        ("[matrix]\nerase_device = 'spare'", 2, "--erase-device on the command line"),
        ("[matrix]\nmkfs_options = '-J device=./spare'", 2, "names a file or device"),
        ("[matrix]\nmkfs_options = 'study.toml'", 2, "names a file or device"),
        ("[[case]]\n[[case]]", 2, "two cases are called"),
        ("\nformat_version = 2", 2, "use a newer"),
        ("columns = [\n'speed']", 2, "is not a figure"),
        ("[[step]]\ndo = 'polish'", 2, "is not one of"),
        ("[[step]]\ndo = 'free'", 1, "share is missing"),
        ("[[step]]\ndo = 'trim'\nshare = 0.5", 3, "unknown key share"),
        ("[[step]]\ndo = 'trim'\nagainst = 'old'", 3, "no earlier step"),
        ("[[step]]\ndo = 'trim'\n[[step]]\ndo = 'copy'\nstate = 'trimmed'", 5, "called 'trimmed' too"),
        ("[[step]]\ndo = 'frag'\n[[step]]\ndo = 'trim'\n[[step]]\ndo = 'frag'\nstate = 'fresh'", 7, "its own name"),
        ("[[step]]\ndo = 'bench'\nargs = '--size huge'", 3, "'huge' is not a size"),
        ("[[step]]\ndo = 'bench'\nargs = '--size {size}'", 3, "{size} is not a key"),
        ("[[step]]\ndo = 'bench'\nargs = '--image other.img'", 3, "cannot be given here"),
        ("[[step]]\ndo = 'bench'\nargs = 'elsewhere'", 3, "elsewhere"),
        ("[[step]]\ndo = 'age'\nargs = '--set colour=red'", 3, "unknown key colour"),
        ("compare = 'cases'\n[[case]]\nname = 'a'\n[[case]]\nagainst = 'b'", 5, "no case is called 'b'"),
        ("[[case]]\nname = 'a'\nagainst = 'a'\n[[step]]\ndo = 'frag'", 3, "this needs compare"),
        ("[[step]]\ndo = 'bench'\nargs = '--test tree --iodepth 4'", 3, "--iodepth does not apply"),
        ("[[step]]\ndo = 'bench'\nargs = '--size 8G'", 3, "needs 8 GiB"),
        ("[[step]]\ndo = 'bench'\nargs = '--size 300M --threads 4'", 3, "the whole disk of 'ext4' has 1 GiB"),
        ("[[step]]\ndo = 'time-file-copy'\nsize = '600M'", 1, "of free space"),
        ("[[step]]\ndo = 'frag'\nargs = '--exclude ['", 3, "--exclude"),
        ("[[step]]\ndo = 'free'\nshare = 0.5", 1, "an age step must come first"),
        ("[[step]]\ndo = 'time-tree-copy'", 1, "an age step must come first"),
        ("[[step]]\ndo = 'bench'\nargs = '--test tree'", 3, "an age step must come first"),
        ("[[step]]\ndo = 'age'", 3, "aged already"),
        ("[[step]]\ndo = 'age'\nargs = '--dry-run'", 3, "would age nothing"),
        ("[[step]]\ndo = 'age'\nargs = '--compress-ratio 2'", 3, "add --backend write"),
        ("[[step]]\ndo = 'age'\nargs = '--churn 0.1x'", 3, "churn"),
        ("[matrix]\nx = 1\n[[step]]\ndo = 'command'\nrun = 'echo {x}'", 5, "write \"$FSAGE_X\""),
        ("[matrix]\nx = 1\nprepare = 'echo {x}'", 3, "write \"$FSAGE_X\""),
        ("[matrix]\nx = 1\n[[step]]\ndo = 'age'\nargs = ['--on-sample', 'echo {x}']", 5, "write \"$FSAGE_X\""),
        ("[matrix]\nx = 1\n[[step]]\ndo = 'command'\nrun = 'echo ${x} $FSAGE_XY'", 2, "unknown key x"),
        ("[matrix]\nx = '../spare'\nmkfs_options = '-J device={x}'", 3, "names a file or device"),
        ("[matrix]\nmount_options = 'compress={algo}'", 2, "{algo} is not a key"),
    ] {
        let stderr = study(&scratch, &format!("{text}\n{}", steps(&["age"]))).exits(2).stderr;
        assert!(stderr.contains(&format!("study.toml line {line}: ")) && stderr.contains(cause), "{text}\n{stderr}");
    }
    study(&scratch, "[matrix]").refused("at least one [[step]]");
    study(&scratch, &steps(&["age"])).words("--set colour=red").refused("--set colour: this study has no such key");
    fsage("study nothing -o out").inside(scratch.path()).refused("countermeasures");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
fn a_files_commands_are_shown_and_run_only_if_agreed_to() {
    let scratch = Scratch::new();
    let text = format!(
        "[matrix]\ndirectory = '.'\nword = '$(touch hacked)'\n{}",
        steps(&["command\nrun = 'echo \"$FSAGE_WORD\" >ran'"])
    );
    study(&scratch, &text).refused(">ran");
    assert!(!scratch.join("ran").exists() && !scratch.join("out").exists());
    study(&scratch, &text).arg("--yes").ok();
    assert_eq!(fs::read_to_string(scratch.join("ran")).unwrap(), "$(touch hacked)\n");
}

#[test]
fn nothing_of_the_users_is_replaced() {
    let text = format!("[matrix]\ndirectory = '.'\n{}", steps(&["command\nrun = 'true'"]));
    for name in ["out/report.html", "out/custom/notes"] {
        let scratch = Scratch::new();
        let precious = scratch.write(name, "mine");
        study(&scratch, &text).arg("--yes").refused("is not this study's");
        assert_eq!(fs::read(precious).unwrap(), b"mine");
    }
}

#[test]
fn no_output_replaces_an_input_a_link_or_a_protected_file() {
    let scratch = Scratch::new();
    let profile = fsage("profile show meyer").ok().stdout;
    scratch.write("mine.toml", &profile);
    scratch.write("disk.toml", fsage("time --show-disk ssd").ok().stdout);
    let reading = format!(
        "[matrix]\nprofile = 'mine.toml'\ndisk = 'disk.toml'\n{}",
        steps(&["age", "bench\nargs = '--size 1M'"])
    );
    for input in ["study.toml", "mine.toml", "disk.toml"] {
        study(&scratch, &reading).words("--dry-run --out").arg(input).refused("would overwrite");
        study(&scratch, &reading).arg("--out").arg(input).refused("would overwrite");
    }

    let run =
        || study(&scratch, &format!("[matrix]\ndirectory = '.'\n{}", steps(&["command\nrun = 'true'"]))).arg("-y");
    run().ok();
    for name in ["out/summary.json", "out/summary.csv", "out/report.html"] {
        tool("chmod a-w").arg(scratch.join(name)).ok();
        run().refused("write-protected");
        tool("ln -sf ../mine.toml").arg(scratch.join(name)).ok();
        run().refused("is a link");
        fs::remove_file(scratch.join(name)).unwrap();
    }
    scratch.write("out/report.html", &profile);
    study(&scratch, &reading).words("--set profile=out/report.html").refused("would overwrite");
    assert_eq!(fs::read_to_string(scratch.join("mine.toml")).unwrap(), profile);
}
