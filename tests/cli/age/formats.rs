//! What users have stored must always open. The fixtures are never regenerated:
//! a new format version adds its own beside them.

use super::*;
use crate::support::Scratch;

/// The run that the version 1 fixtures come from. Its state was saved at operation 400.
const PLAN: &str = "--profile wang_os --capacity 4M --churn 4x --sync-every 25%";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A data folder that holds the stored state, and an empty tree for `--resume` to rebuild.
fn with_stored_state(edit: impl FnOnce(&mut Vec<u8>)) -> Scratch {
    let scratch = Scratch::new();
    let mut state = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(std::fs::File::open(fixture("state-v1.gz")).unwrap()), &mut state)
        .unwrap();
    edit(&mut state);
    scratch.write("fsage-data/made-by-fsage", "");
    scratch.write("fsage-data/state", state);
    scratch
}

#[test]
fn version_1_of_the_state_trace_and_result_open() {
    let digest = planned(PLAN)["digest"].clone();
    let scratch = with_stored_state(|_| {});
    let resumed = age(scratch.path(), "--resume").json();
    assert_eq!((&resumed["digest"], &resumed["samples"][0]["live_files"].is_u64()), (&digest, &true));
    fsage("verify").arg(scratch.path()).ok();
    assert_eq!(fsage("replay --dry-run").arg(fixture("trace-v1.csv.gz")).json()["digest"], digest);
    let merged = fsage("merge").arg(fixture("age-result-v1.json")).json();
    assert_eq!(merged["latency"], crate::support::read_json(fixture("age-result-v1.json"))["latency"]);
    fsage("report").arg(fixture("age-result-v1.json")).arg("-o").arg(scratch.join("page.html")).ok();
}

#[test]
fn a_damaged_or_newer_state_is_refused_and_can_be_cleaned() {
    type Edit = fn(&mut Vec<u8>);
    let edits: [(Edit, &str); 5] = [
        (|state| state[20] = b'2', "use a newer fsage"),
        (|state| state[0] = 0, "damaged"),
        (|state| state.truncate(5000), "cut short"),
        (|state| state.clear(), "damaged"),
        (|state| state[4096..].iter_mut().step_by(100).for_each(|byte| *byte ^= 1), "checksum"),
    ];
    for (edit, cause) in edits {
        let scratch = with_stored_state(edit);
        age(scratch.path(), "--resume").refused(cause);
        fsage("verify").arg(scratch.path()).refused(cause);
        fsage("clean").arg(scratch.path()).ok();
    }
}

#[test]
fn a_torn_checkpoint_falls_back_on_the_one_before() {
    for slot in [4096, 4096 + 126 * 1024] {
        let scratch = with_stored_state(|state| state[slot + 100] ^= 1);
        assert_eq!(age(scratch.path(), "--resume").json()["digest"], planned(PLAN)["digest"]);
    }
}
