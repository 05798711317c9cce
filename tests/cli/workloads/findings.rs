//! The papers' findings, at a small scale.

use crate::support::{Disk, fsage};

#[test]
fn fsfb_fragments_a_full_ext4_and_not_a_larger_one() {
    need_root!();
    let fragmented_share = |mebibytes| {
        let disk = Disk::new("ext4", mebibytes);
        let flags = "--profile fsfb --set rounds=30 --set directories=100 --capacity 50M --backend fallocate";
        fsage("age --yes --sync-every 5% --sample-every never").words(flags).arg(disk.path()).ok();
        fsage("frag --no-free").arg(disk.join("fsage-data/tree")).json()["files"]["fragmented_share"].as_f64().unwrap()
    };
    let (full, roomy) = (fragmented_share(64), fragmented_share(640));
    assert!(full > 0.1 && roomy < 0.01, "{full} against {roomy}");
}

#[test]
fn a_dry_run_gives_the_simulated_fragments_beside_the_predicted() {
    let flags = "age --dry-run --profile pvr --set streams=1 --set writeback=1G --capacity 250G --simulate limefs";
    let result = fsage(flags).json();
    let predicted = result["predicted_fragments"].as_f64().unwrap();
    assert!((predicted - 11.2).abs() < 0.05);
    assert!((result["simulated"]["mean_fragments"].as_f64().unwrap() / predicted - 1.0).abs() < 0.35);
}
