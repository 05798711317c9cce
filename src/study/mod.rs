//! Studies: a matrix of filesystems and settings, the same steps on each, and a summary of what they showed.
//!
//! `file` and `matrix` read the study, `plan` turns it into steps, and `check` tries them before anything is written.
//! `runner` carries the steps out, mostly as runs of fsage itself, and `folder` remembers which are finished.
//! `summary` and `findings` read only the saved results.

mod check;
mod disk;
mod disk_spec;
mod file;
mod findings;
mod folder;
mod matrix;
mod perform;
mod plan;
mod rates;
mod runner;
mod settings;
mod stamp;
mod step;
mod summary;
mod treatment;
mod turns;
mod zeros;

pub use check::Checked;
pub use file::{BUILT_IN, Source};
pub use folder::{REPORT, SUMMARY_CSV};
pub use plan::Plan;
pub use runner::{Options, run};
pub use summary::{StudyOptions, Summary};
