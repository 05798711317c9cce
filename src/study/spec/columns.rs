//! The figures that a study's table can show.

use crate::base::units::Unit;
use crate::result::figures::{Better, FILL, Figure, SECONDS, SPACE_SAVED};

/// Stands for a column for each timed test.
pub const RATES: &str = "rates";
const USUAL_COLUMNS: [&str; 8] = [
    FILL,
    "files.fragmented_share",
    "files.mean_fragments",
    "free.score",
    "disk_estimate.relative_speed",
    SECONDS,
    SPACE_SAVED,
    RATES,
];

pub fn named(key: &str) -> Result<Figure, String> {
    if key == RATES {
        return Ok(rate_column(RATES, ""));
    }
    Figure::find(key)
        .ok_or_else(|| format!("'{key}' is not a figure such as {} or latency.create.p99_ns", USUAL_COLUMNS.join(", ")))
}

pub fn usual() -> Vec<Figure> {
    USUAL_COLUMNS.iter().filter_map(|key| named(key).ok()).collect()
}

pub fn rate_column(key: &str, title: &str) -> Figure {
    Figure::new(key.to_owned(), title.to_owned(), Unit::MibPerS, Better::Higher)
}
