//! The commands that fsage suggests must run.

use crate::support::{Disk, tool};

#[test]
#[ignore = "needs root"]
fn every_next_step_after_aging_runs() {
    for (filesystem, mebibytes) in [("ext4", 40), ("tmpfs", 40), ("btrfs", 200)] {
        let disk = Disk::new(filesystem, mebibytes);
        let first = crate::support::fsage("age --yes --churn 1x").arg(disk.path()).ok();
        let steps: Vec<&str> = first
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("To ")?.split_once(':'))
            .map(|(_, step)| step)
            .collect();
        assert!(!steps.is_empty(), "{}", first.stderr);
        for step in steps {
            tool("sh -c").arg(step).ok();
        }
    }
}
