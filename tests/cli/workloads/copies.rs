//! `replay --loop`, `--copies` and `--fill`.

use std::path::PathBuf;

use super::sharing::df;
use super::tree::{replayed, walked};
use crate::support::{Disk, Scratch, fsage};

/// It writes 300 KiB, takes 256 KiB at most, and leaves 200 KiB in a file that is still open.
fn recording(scratch: &Scratch) -> PathBuf {
    let rows = [
        "mkdir,d,,,",
        "create,d/journal,,57344,",
        "create,d/new,,102400,",
        "rename,d/new,,,d/db",
        "softlink,link,,,d/db",
        "hardlink,d/db,,,other",
        "open,d/db,,,",
        "append,d/db,102400,102400,",
        "delete,d/journal,,,",
        "write,d/db,0,45056,",
        "readdir,,,,",
    ];
    let rows: String = rows.iter().enumerate().map(|(seq, row)| format!("{seq},{row}\n")).collect();
    scratch.write("recorded.csv", format!("seq,op,path,offset,length,to\n{rows}"))
}

#[test]
fn copies_interleave_and_the_oldest_makes_room() {
    let scratch = Scratch::new();
    let (recorded, trace) = (recording(&scratch), scratch.join("trace.csv"));
    let replay = |words: &str| fsage("replay --capacity 2000k --fill 1").arg(&recorded).words(words);
    let aged = replay("--loop 5 --copies 3 --trace").arg(&trace).arg(scratch.path()).json();
    assert_eq!((&aged["marks"], &aged["churn_bytes"]), (&15.into(), &(15 * 300 * 1024).into()));
    let tree = scratch.join("fsage-data/tree");
    assert!(walked(&tree) == replayed(&trace));
    assert_eq!(std::fs::read(tree.join("copy14/link")).unwrap().len(), 200 * 1024);
    assert!((8..=10).contains(&tree.read_dir().unwrap().count()) && !tree.join("copy0").exists());

    let rows = std::fs::read_to_string(&trace).unwrap();
    let folders = |kind: &str| -> Vec<&str> {
        let cells =
            rows.lines().map(|row| row.split(',').collect::<Vec<_>>()).filter(|cells| cells.get(1) == Some(&kind));
        cells.map(|cells| cells[2].split('/').next().unwrap()).collect()
    };
    let mut retired = folders("rmdir");
    retired.dedup();
    assert!(retired.len() >= 5 && folders("close").starts_with(&retired), "{retired:?}");
    assert!(folders("create").chunks(2).any(|pair| pair[0] != pair[1]));
    fsage("verify").arg(scratch.path()).ok();

    let further = fsage("age --resume --churn 6000k").arg(scratch.path()).json();
    assert_eq!(further["marks"], 20);
    fsage("verify").arg(scratch.path()).ok();
    assert_eq!(replay("--dry-run").json()["marks"], 7);
    assert_eq!(replay("--dry-run --churn 3000k --loop 100").json()["marks"], 10);
    assert_ne!(replay("--dry-run --loop 5 --copies 3 --seed 2").json()["digest"], aged["digest"]);
    replay("--dry-run --copies 8").refused("enough for 7");
    replay("--resume --loop 4").arg(scratch.path()).refused("--loop contradicts");
    fsage("replay --dry-run --seed 2").arg(&recorded).refused("--loop");
    let with_snapshots = crate::layers::project("tests/fixtures/trace-v2.csv");
    fsage("replay --dry-run --capacity 1G --loop 2").arg(with_snapshots).refused("replay it once");
}

#[test]
#[ignore = "needs root"]
fn copies_hold_the_fill_by_df_through_a_stop() {
    let disk = Disk::new("ext4", 48);
    let replay =
        |words: &str| fsage("replay --fill 0.7 --churn 3x").arg(recording(&disk.scratch)).arg(disk.path()).words(words);
    let planned = replay("--dry-run").json();
    assert_eq!(replay("--ops 3000").json()["stopped"], "ops");
    assert_eq!(replay("--resume").json()["digest"], planned["digest"]);
    assert!((0.65..0.71).contains(&df(disk.path())), "{}", df(disk.path()));
    fsage("verify --data").arg(disk.path()).ok();
}
