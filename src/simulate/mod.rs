//! Allocators in memory, as a yardstick for real filesystems.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::plan::{Budget, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Allocator {
    Fat,
    Limefs,
}

/// The layout of the live files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Simulated {
    pub allocator: Allocator,
    pub mean_fragments: Option<f64>,
}

pub struct Simulator {
    allocator: Allocator,
}

impl Simulator {
    pub fn new(_allocator: Allocator, _budget: &Budget) -> Result<Self> {
        anyhow::bail!("--simulate is not built yet")
    }

    pub fn apply(&mut self, _op: &Op<'_>) -> Result<()> {
        Ok(())
    }

    pub fn summary(&self) -> Simulated {
        Simulated { allocator: self.allocator, mean_fragments: None }
    }
}
