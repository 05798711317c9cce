//! Deciding what to do. A planner sees no clock, no filesystem and no hash-map
//! order, so the same inputs always give the same operations.

mod backend;
mod budget;
mod dice;
pub mod histograms;
mod ledger;
pub mod model;
mod op;
pub mod path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::result::Warnings;
pub use backend::Backend;
pub use budget::{BLOCK, Budget, PLAN_VERSION};
pub use dice::{Dice, Seed, Strata, Urn, Weighted};
pub use ledger::{Effect, Holding, Ledger, Sink, Stop, Tally};
pub use op::{Digest, Kind, Op};

/// A profile's checked settings.
pub trait Workload {
    /// Refuses a budget that the workload cannot work in.
    fn planner(&self, budget: Budget, seed: Seed) -> Result<Box<dyn Planner + '_>>;

    fn style(&self) -> Style {
        Style::default()
    }
}

pub trait Planner {
    /// The churn that `auto` stands for, or `None` if the workload counts rounds and not bytes.
    fn natural_churn(&self) -> Option<u64> {
        None
    }

    /// Plans one epoch: until the ledger's churn is about `goal`, or, with no goal, the
    /// workload's own number of rounds. A later call carries on from the same tree.
    fn epoch(&mut self, goal: Option<u64>, ledger: &mut Ledger<'_>) -> Result<()>;

    /// What the planner has to say of the tree as it stands.
    fn findings(&self) -> Findings {
        Findings::default()
    }
}

/// How a workload's operations are carried out. It is no part of the digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Style {
    /// The order is the workload's point, so threads may not change it.
    pub ordered: bool,
    /// The most bytes in one read or write call. 1 MiB if `None`.
    pub record_size: Option<u64>,
    /// O_DIRECT. Every offset and length must then be a multiple of [`BLOCK`].
    pub direct: bool,
}

#[derive(Default)]
pub struct Findings {
    pub histograms: Option<histograms::Histograms>,
    pub predicted_fragments: Option<f64>,
    pub warnings: Warnings,
}

/// With the workload, everything that decides the operations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub budget: Budget,
    pub seed: u64,
    pub shard: u64,
    /// Bytes of churn between syncs.
    pub sync_every: Option<u64>,
    /// The total churn at which each epoch ends. `None` is the workload's own length.
    pub epochs: Vec<Option<u64>>,
}

pub struct Planned {
    pub tally: Tally,
    /// False if the sink stopped the plan.
    pub complete: bool,
    pub findings: Findings,
}

impl Schedule {
    pub fn planner<'a>(&self, workload: &'a dyn Workload) -> Result<Box<dyn Planner + 'a>> {
        workload.planner(self.budget, Seed { seed: self.seed, shard: self.shard })
    }

    /// Sends the plan to `sink`, from its first operation.
    pub fn run(&self, workload: &dyn Workload, sink: &mut dyn Sink) -> Result<Planned> {
        let mut planner = self.planner(workload)?;
        let mut ledger = Ledger::new(self.budget, self.sync_every, sink);
        let outcome = self.epochs.iter().try_for_each(|&goal| {
            planner.epoch(goal, &mut ledger)?;
            ledger.sync()
        });
        let complete = match outcome {
            Ok(()) => true,
            Err(error) if error.is::<Stop>() => false,
            Err(error) => return Err(error),
        };
        Ok(Planned { tally: *ledger.tally(), complete, findings: planner.findings() })
    }
}
