//! The copy of an image that a command runs on, so that the image itself never changes.

use std::path::Path;

use anyhow::Result;

use crate::base::draft::Draft;
use crate::base::outfile::folder_of;
use crate::base::text::show;

/// An empty file on the disk of `image`, where that can be written, since the clock times that disk.
pub fn beside(image: &Path) -> Result<Draft> {
    let draft =
        Draft::new(folder_of(&image.canonicalize()?), 0o600).or_else(|_| Draft::new(&std::env::temp_dir(), 0o600));
    draft.map_err(|error| bad_input!("cannot make a copy of {}: {error}", show(image)))
}
