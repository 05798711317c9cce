//! Whether a tree holds real data. A copy of zeros says nothing of speed or of compression.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::text::show;
use crate::base::units::format_percent;
use crate::bench::NOTABLE_SHARE;
use crate::disk::filler::is_blank;
use crate::result::{Code, Warning};
use crate::sys::fiemap::{Extent, ExtentReader};

/// `files` are relative to `tree`, each with its size.
pub fn doubt(tree: &Path, files: &[(PathBuf, u64)]) -> Result<Option<Warning>> {
    let mut reader = ExtentReader::default();
    let (mut bytes, mut unwritten, mut zeros) = (0, 0, 0);
    for (path, size) in files {
        crate::base::interrupt::check()?;
        let file = File::open(tree.join(path)).with_context(|| format!("cannot open {}", show(path)))?;
        let mut written = 0;
        let mapped = reader.read(&file, true, |extent| {
            if !extent.has(Extent::UNWRITTEN) {
                written += extent.length.min(size.saturating_sub(extent.logical));
            }
        });
        bytes += size;
        unwritten += mapped.map_or(0, |()| size.saturating_sub(written));
        // A copy turns unwritten extents into real zeros.
        zeros += if is_blank(&file, 0).with_context(|| format!("cannot read {}", show(path)))? { *size } else { 0 };
    }
    let warning = |code: Code, part: u64, what: &str| {
        let share = Some(part as f64 / bytes.max(1) as f64).filter(|&share| share >= NOTABLE_SHARE)?;
        let message = format!(
            "{} of the tree is {what}, so its timed copy gets no verdict and gives no space saved; \
             --materialize in the age step gives it real data",
            format_percent(share)
        );
        Some(Warning::new(code, message))
    };
    Ok(warning(Code::UnwrittenExtents, unwritten, "unwritten extents or holes")
        .or_else(|| warning(Code::ZeroData, zeros, "zeros")))
}
