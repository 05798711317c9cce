//! Plans with nothing but the digest, for `benches/planner.rs`.

use anyhow::Result;

use crate::plan::{Budget, Digest, Op, Schedule, Tally};
use crate::profile::{BUILT_IN, Profile};

pub fn profiles() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|&(name, _)| name)
}

/// Plans and digests `churn` capacities at the profile's own fill. Returns the operations and the live files.
pub fn plan(name: &str, capacity: u64, churn: u64) -> Result<(u64, u64)> {
    let profile = Profile::load(name.as_ref(), &[])?;
    let budget = Budget::portable(capacity, profile.fill);
    let epochs = vec![Some(churn * capacity)];
    let schedule = Schedule { budget, seed: 1, shard: 0, sync_every: Some(capacity / 100), epochs };
    let mut digest = Digest::default();
    let planned = schedule.run(&*profile.workload, &mut |op: &Op<'_>, _: &Tally| {
        digest.add(op);
        Ok(())
    })?;
    std::hint::black_box(digest.hex());
    Ok((planned.tally.ops, planned.tally.live_files))
}
