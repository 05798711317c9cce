//! Every command that reads a result finds the same figures in it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Disk, Scratch, fsage, read_json, tool, warning_codes};

/// What `compare` finds in a result: each key with its row.
fn compared(scratch: &Scratch, file: &str) -> (BTreeMap<String, Value>, Value) {
    let result = fsage("compare").arg(file).arg(file).inside(scratch.path()).json();
    let rows = result["figures"].as_array().unwrap().iter();
    (rows.map(|row| (row["key"].as_str().unwrap().to_owned(), row.clone())).collect(), result)
}

fn report(scratch: &Scratch, files: &str) -> String {
    fsage("report -o page.html").words(files).inside(scratch.path()).ok();
    std::fs::read_to_string(scratch.join("page.html")).unwrap()
}

#[test]
#[ignore = "needs root"]
fn compare_report_a_study_and_until_agree_on_every_figure() {
    let scratch = Scratch::new();
    let plan = "--fill=0.9 --churn=3x --seed=1 --sync-every 50% --sample-every 100%";
    let steps = "[[step]]\ndo = 'age'\nargs = '--sync-every 50% --sample-every 100%'\n";
    scratch.write("s.toml", format!("[matrix]\nimage_size = '32M'\nfill = 0.9\nchurn = '3x'\nseed = 1\n{steps}"));
    let summary = fsage("study s.toml -o out").inside(scratch.path()).json();
    let file = format!("out/{}", summary["rows"][0]["results"][0].as_str().unwrap());
    let ((figures, _), saved) = (compared(&scratch, &file), read_json(scratch.join(&file)));
    assert!(figures.len() > 30 && figures["files.fragmented"]["values"][0].as_u64() > Some(0));

    let in_study = summary["rows"][0]["figures"].as_object().unwrap();
    assert!(in_study.keys().eq(figures.keys()));
    for (key, row) in &figures {
        assert_eq!(in_study[key], row["values"][0], "{key}");
        let own = saved.pointer(&format!("/{}", key.replace('.', "/"))).and_then(Value::as_f64);
        assert!(own.is_none() || own == row["values"][0].as_f64(), "{key}");
    }

    // Each column of both pages is a row of compare's text, to the letter.
    let text = fsage("compare").arg(&file).arg(&file).inside(scratch.path()).ok().stdout;
    for page in [report(&scratch, &file), std::fs::read_to_string(scratch.join("out/report.html")).unwrap()] {
        let table = page.split_once("<table").unwrap().1.split_once("</table>").unwrap().0;
        let cells: Vec<&str> = table
            .split('<')
            .filter_map(|part| part.split_once('>'))
            .map(|cut| cut.1)
            .filter(|cell| !cell.is_empty() && *cell != "result")
            .collect();
        let (titles, values) = cells.split_at(cells.len() / 2);
        assert!(titles.len() >= 5);
        for (title, value) in titles.iter().zip(&values[1..]) {
            let is_row = |line: &str| line.trim().starts_with(title) && line.ends_with(&format!("  {value}"));
            assert!(text.lines().any(is_row), "{title} {value}\n{text}");
        }
    }

    // The same seed gives the same blocks, so a new run meets each condition at its last sample.
    let repeatable =
        |key: &str| ["files.", "free.", "live_", "churn_", "fill"].iter().any(|start| key.starts_with(start));
    for (key, row) in figures.iter().filter(|(key, _)| repeatable(key) && *key != "fill.target") {
        let until = format!("--until={key}=={}", row["values"][0]);
        let result =
            fsage("age --image until.img --image-size 32M").words(plan).arg(until).inside(scratch.path()).json();
        assert!(!warning_codes(&result).contains(&"until_not_reached"), "{key}");
        std::fs::remove_file(scratch.join("until.img")).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_without_samples_has_a_layout_and_fill_is_always_dfs() {
    let (disk, scratch) = (Disk::new("ext4", 64), Scratch::new());
    let age = |words: &str| {
        fsage("age --capacity 8M --fill 0.95 --churn 2x").arg(disk.path()).words(words).inside(scratch.path()).ok()
    };
    age("--sync-every never --out plain");
    let (figures, _) = compared(&scratch, "plain");
    assert_eq!(figures["files.count"]["values"][0], read_json(scratch.join("plain"))["files"]["count"]);
    let scanned = fsage("frag").arg(disk.path()).json()["fill"].as_f64().unwrap();
    assert!((figures["fill"]["values"][0].as_f64().unwrap() - scanned).abs() < 0.01 && scanned < 0.2);
    assert!(figures["capacity_share"]["values"][0].as_f64() > Some(0.9));

    fsage("clean").arg(disk.path()).ok();
    age("--sync-every 50% --sample-every 25% --out sampled");
    let page = report(&scratch, "sampled");
    let chart = |title: &str| page.split_once(title).unwrap().1.split_once("</figure>").unwrap().0;
    assert!(!chart("Fill over time").contains(">80%<") && chart("Share of --capacity over time").contains(">80%<"));
}

#[test]
#[ignore = "needs root"]
fn a_count_of_some_files_is_not_given_as_the_total() {
    let (disk, scratch) = (Disk::with_options("ext4", 128, "-N 40000", "defaults"), Scratch::new());
    let plan = "--capacity 100M --churn 0.8x --set sizes=[[4096,1]] --sync-every never --yes --out big";
    fsage("age").arg(disk.path()).words(plan).inside(scratch.path()).ok();
    let (figures, result) = compared(&scratch, "big");
    assert!(
        figures["live_files"]["values"][0].as_u64() > Some(20_000) && figures.contains_key("files.fragmented_share")
    );
    assert!(!figures.contains_key("files.count") && warning_codes(&result).contains(&"files_sampled"));
    assert!(report(&scratch, "big").contains("In a sample of its 20,"));
}

#[test]
#[ignore = "needs root, chattr"]
fn other_mount_options_or_attributes_are_other_options() {
    let (disk, scratch) = (Disk::new("btrfs", 160), Scratch::new());
    let bench = |name: &str| fsage("bench --size 64k --repeat 1 --out").arg(scratch.join(name)).arg(disk.path()).ok();
    let difference = |words: &str| {
        let result = fsage("compare").words(words).inside(scratch.path()).json();
        let found = result["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == "options_differ");
        found.map(|warning| warning["message"].as_str().unwrap().to_owned()).unwrap_or_default()
    };
    bench("plain");
    tool("chattr +C").arg(disk.path()).ok();
    bench("nocow");
    tool("mount -o remount,noatime").arg(disk.path()).ok();
    bench("noatime");
    assert_eq!(difference("plain plain"), "");
    assert!(difference("plain nocow").ends_with("chattr attributes '' against 'C'"));
    assert!(difference("nocow noatime").ends_with("mount options 'relatime' against 'noatime'"));
}
