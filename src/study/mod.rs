//! Studies: a matrix of filesystems and settings, the same steps on each, and a summary of what they showed.
//!
//! `spec` reads the study, `run` carries its steps out, mostly as runs of fsage itself, and `folder` remembers which
//! are finished. `summary` reads only the saved results.

mod folder;
mod run;
mod spec;
mod summary;

pub use folder::{REPORT, SUMMARIES, SUMMARY_CSV, keeps};
pub use run::{Options, run};
pub use spec::check::Checked;
pub use spec::file::{BUILT_IN, Source};
pub use spec::plan::{Plan, slug};
pub use summary::{StudyOptions, Summary};
