//! Histogram profiles as people write and save them.

use super::*;
use crate::support::{Scratch, warning_codes};

const PLAN: &str = "--capacity 256M --churn 2x";
const TOML: &str = "sizes = [[4096, 3], [\"64k\", 1]]\ndepths = [[0, 1, 0], [2, 3, 4]]\nages = [[1, 1], [10.5, 2]]\n";
const FOLDER: [(&str, &str); 3] = [
    ("size_distribution.txt", "2\n4096 3\n65536 1\n\nFormat:\n<size> <weight>\n"),
    ("dir_distribution.txt", "2\n0 1 0\n2 3 4\n"),
    ("age_distribution.txt", "2\n1 1\n10.5 2"),
];

fn plan_of(profile: &Path) -> Run {
    fsage("age --dry-run").words(PLAN).arg("--profile").arg(profile)
}

fn folder(scratch: &Scratch, save: impl Fn(&str) -> String) -> PathBuf {
    FOLDER.iter().for_each(|(name, text)| drop(scratch.write(&format!("folder/{name}"), save(text))));
    scratch.join("folder")
}

/// These can never change: a published profile and seed must always give the same operations.
#[test]
fn built_in_profiles_keep_their_digests() {
    let golden = [
        ("agrawal", "f5bce9530750ced8c87cee41a350c9ae70e614eabe105b9c0b8f3343579ec61e"),
        ("douceur", "7599e6d4e5968c8a6d7e3370770c8d4e7b2775a5c8be63977bca051542f518f4"),
        ("meyer", "694d547dffe1b71c2589bf7e60ceb3be8573dca56120cc4f2f767c6f8aabf67d"),
        ("wang_os", "b9a8fe2b9727afa42ae14d5c6d8ca82a3944d644a8ee03567d6a3529000d574e"),
        ("wang_lanl", "e9f8ccddb894fab4d7bf0f8f8698ada686b3a8ee38796e038b4f5486f0889d0d"),
        ("dabre", "42e4fdd4c3eb9dde8462223e52c335f8cb23c7f0c80d18309b7ceb5f791f8f65"),
        ("pramod", "9589912427c2f63cfc2255941647a08bc7fdafc802625f9bb78bad9003534b6c"),
        ("grundman", "e860a2a925e58722b5e90f83c8f38f6469c78ce814951fba1d2227ff55a3ad5a"),
    ];
    let listed = fsage("profile list").ok().stdout;
    for (name, digest) in golden {
        assert_eq!(planned(&format!("--capacity 128M --profile {name}"))["digest"], digest, "{name}");
        assert!(listed.contains(name));
    }
}

#[test]
fn every_form_of_one_profile_gives_one_digest() {
    let scratch = Scratch::new();
    let digest = plan_of(&scratch.write("clean.toml", TOML)).json()["digest"].clone();
    let saved_by_people =
        |text: &str| format!("\u{feff}\r\n{}", text.to_uppercase().replace(' ', "\t").replace('\n', " \r\n\r\n"));
    assert_eq!(plan_of(&scratch.write("saved.toml", saved_by_people(TOML))).json()["digest"], digest);
    assert_eq!(plan_of(&folder(&scratch, str::to_owned)).json()["digest"], digest);
    let geriatrix = folder(&scratch, saved_by_people);
    assert_eq!(plan_of(&geriatrix).json()["digest"], digest);
    let shown = fsage("profile show").arg(geriatrix).ok().stdout;
    assert_eq!(plan_of(&scratch.write("shown.toml", shown)).json()["digest"], digest);
    let overridden = TOML.lines().fold(plan_of("AGRAWAL".as_ref()), |run, line| run.arg("--set").arg(line));
    assert_eq!(overridden.json()["digest"], digest);
}

#[test]
fn a_flag_beats_the_profile_and_the_profile_the_default() {
    let scratch = Scratch::new();
    let profile = scratch.write("half.toml", format!("fill = \"50%\"\n{TOML}"));
    assert_eq!(plan_of(&profile).json()["fill"]["target"], 0.5);
    assert_eq!(plan_of(&profile).words("--fill 0.25").json()["fill"]["target"], 0.25);
}

#[test]
fn rows_past_the_declared_count_are_left_out_with_a_warning() {
    let scratch = Scratch::new();
    let digest = plan_of(&folder(&scratch, str::to_owned)).json()["digest"].clone();
    let result = plan_of(&folder(&scratch, |text| text.replace("65536 1\n", "65536 1\n131072 9\n"))).json();
    assert_eq!(result["digest"], digest);
    assert!(warning_codes(&result).contains(&"profile_row_count"));
    plan_of(&folder(&scratch, |text| text.replace("65536 1\n", "")))
        .refused("size_distribution.txt line 1 declares 2 rows");
    plan_of(&folder(&scratch, |text| text.replace("2 3 4", "2 -3 4"))).refused("dir_distribution.txt line 3");
}

#[test]
fn a_bad_profile_names_its_line() {
    let scratch = Scratch::new();
    let many_rows: Vec<[u32; 2]> = (0..1001).map(|size| [size, 1]).collect();
    for (text, cause) in [
        (format!("{TOML}colour = 3"), "line 4: unknown key colour"),
        (TOML.replace("ages", "agse"), "line 3: unknown key agse"),
        (TOML.replace("[[1, 1], [10.5, 2]]", "[[1, 0], [10.5, 0]]"), "line 3: the weights of ages are all zero"),
        (TOML.replace("[2, 3, 4]", "\n[999, 3, 4]"), "line 3: '999'"),
        (TOML.replace("[2, 3, 4]", "[2, 3, 999999], [3, 1, 999999]"), "line 2: the rows so far pass the limit"),
        (
            TOML.replace("[[4096, 3], [\"64k\", 1]]", &format!("{many_rows:?}")),
            "line 1: there are more rows than the limit",
        ),
        (TOML.replace("[4096, 3]", "[4096, nan]"), "line 1: 'nan' is not a weight"),
        (format!("{TOML}fill = 1.5"), "line 4: fill"),
        (format!("format_version = 2\n{TOML}"), "use a newer"),
        (format!("{TOML}]"), "line 4"),
        ("#".repeat(2 << 20), "larger than the limit"),
    ] {
        plan_of(&scratch.write("bad.toml", text)).refused(cause);
    }
}

#[test]
fn sizes_above_a_tenth_of_the_budget_are_left_out_with_a_warning() {
    let result = planned("--capacity 16M --churn 2x");
    assert!(warning_codes(&result).contains(&"sizes_left_out"));
    assert_eq!(result["histograms"]["size"][9]["files"], 0);
    assert!(number(&result["fill"]["planned"]) > 0.799);
}

#[test]
fn a_built_in_that_hides_a_local_profile_says_so() {
    let scratch = Scratch::new();
    scratch.write("meyer/size_distribution.txt", "1\n4096 1\n");
    let result = fsage("age --dry-run --capacity 64M --churn 1x --profile meyer").inside(scratch.path()).json();
    assert!(crate::support::warning_codes(&result).contains(&"profile_shadowed"));
    assert!(result["histograms"]["size"][1]["bound"].is_u64());
    assert_eq!(planned("--profile interleave --capacity 64M --threads 4")["options"]["threads"], 1);
}
