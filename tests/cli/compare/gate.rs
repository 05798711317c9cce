//! `--fail-if`.

use serde_json::json;

use super::{AGED, FRESH, reads, save};
use crate::support::{Scratch, fsage};

#[test]
fn a_gate_fails_on_what_is_shown_or_missing_and_names_it() {
    let scratch = Scratch::new();
    save(
        &scratch,
        "old",
        "frag",
        json!({"free": {"score": 20, "largest": 4 << 20}, "files": {"count": 1, "bytes": 5}}),
    );
    save(
        &scratch,
        "new",
        "frag",
        json!({"free": {"score": 26, "largest": 1 << 20, "extents": 9}, "files": {"bytes": 7}}),
    );
    save(&scratch, "fresh", "bench", reads(&FRESH));
    save(&scratch, "aged", "bench", reads(&AGED));
    save(&scratch, "noisy", "bench", reads(&[60.0, 120.0, 70.0, 110.0, 80.0]));
    let timed = |seconds: f64| json!({"targets": [{"seconds": [1, 2, 3, 4], "modelled_seconds": vec![seconds; 4]}]});
    for (name, seconds) in [("before", 10.0), ("stray", 10.1), ("after", 15.0)] {
        save(&scratch, name, "time", timed(seconds));
    }
    for (results, condition, code, said) in [
        ("old new", "free.score>+5", 1, "FAILED free.score>+5: free.score is 26.0 in new, against 20.0 in old"),
        ("old new", "free.score>+6", 0, "passed"),
        ("old new", "free.score>=+30%", 1, "FAILED"),
        ("old new", "free.score>30", 0, "passed"),
        ("old new", "free.largest<-2M", 1, "1 MiB"),
        ("old new", "files.bytes>+1", 1, "FAILED"),
        ("old new", "files.count>9", 1, "files.count is missing or unknown in new"),
        ("old new", "free.extents>+1", 1, "missing or unknown in old"),
        ("old new", "free.scor>1", 1, "missing or unknown"),
        ("fresh aged", "read.mib_per_s<-20%", 1, "mib_per_s of read 4 MiB"),
        ("fresh aged", "mib_per_s<-30%", 0, "passed"),
        ("fresh aged", "mib_per_s<90", 1, "FAILED"),
        ("fresh noisy", "mib_per_s<-10%", 0, "the statistics do not show it"),
        ("fresh noisy", "mib_per_s<90", 0, "the statistics do not show it"),
        ("fresh aged", "write.mib_per_s<-1%", 1, "missing or unknown"),
        ("fresh aged", "modelled_mib_per_s<-1%", 1, "whose timed figures are mib_per_s"),
        ("before after", "modelled_seconds>+10%", 1, "FAILED"),
        ("before stray", "modelled_seconds>+0", 0, "the statistics do not show it"),
        ("before after", "seconds>+10%", 0, "passed"),
    ] {
        let run = || fsage("compare").words(results).arg("--fail-if").arg(condition).inside(scratch.path());
        let text = run().exits(code).stdout;
        assert!(text.contains(said), "{condition}: {text}");
        let ran = run().words("--format json").exits(code);
        assert_eq!((ran.json()["checks"][0]["failed"] == true, ran.stderr.contains("FAILED")), (code == 1, code == 1));
    }
    fsage("compare old new --fail-if free.score").inside(scratch.path()).refused("FIGURE>=NUMBER");
}
