//! What the engines may ask of the terminal. Only `cli` prints.

use anyhow::Result;

pub trait Console: Sync {
    /// Shows where the work stands. `done` runs from 0 to 1, if it is known.
    /// Call it a few times a second at most.
    fn progress(&self, done: Option<f64>, status: &str);

    /// Tells the user something that is not part of the result.
    fn note(&self, text: &str);

    /// Shows `plan` and fails unless the user agrees, or gave `--yes`.
    fn confirm(&self, plan: &str) -> Result<()>;
}

/// For work that runs inside other work, such as a sample.
pub struct Silent;

impl Console for Silent {
    fn progress(&self, _done: Option<f64>, _status: &str) {}

    fn note(&self, _text: &str) {}

    fn confirm(&self, _plan: &str) -> Result<()> {
        Ok(())
    }
}
