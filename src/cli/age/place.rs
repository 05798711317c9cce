//! Where a run goes when the user names no directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::age::Request;
use crate::cli::image_args::ImageArgs;
use crate::image::{Access, Recipe};
use crate::sys::is_root;
use crate::target::Target;
use crate::units::GIB;

pub const DEFAULT_IMAGE: &str = "fsage.img";

/// With no directory and no image, root gets `fsage.img`, and others a bounded folder here.
pub fn choose_default(
    directory: Option<&Path>,
    image: &mut ImageArgs,
    request: &mut Request,
    dry_run: bool,
) -> Result<()> {
    if request.shard.is_some() && !dry_run && directory.is_none() {
        refuse!("--shard needs the directory that all ranks share");
    }
    if directory.is_some() || image.image.is_some() {
        return Ok(());
    }
    let continues = request.resume || request.materialize;
    let has_run_here = || Path::new(crate::data_dir::NAME).exists() && !Path::new(DEFAULT_IMAGE).exists();
    if (is_root() || image.recipe.any_given()) && !(continues && has_run_here()) {
        image.image = Some(DEFAULT_IMAGE.into());
    } else if request.replay.is_none() && !(continues && has_run_here()) {
        request.capacity.get_or_insert(Recipe::DEFAULT_SIZE);
    }
    Ok(())
}

/// For `verify` and `clean`: the place that a plain `fsage age` used.
pub fn stored_run(directory: Option<&Path>, image: Option<PathBuf>, access: Access) -> Result<Target> {
    let is_default_image = directory.is_none() && is_root() && crate::image::is_own(DEFAULT_IMAGE.as_ref());
    let image = image.or(is_default_image.then(|| DEFAULT_IMAGE.into()));
    ImageArgs { image, ..ImageArgs::default() }.target(directory, access, None)
}

/// What a dry run takes its budget from, if it needs anything. No image is made or changed.
pub fn for_dry_run(
    directory: Option<&Path>,
    image: &ImageArgs,
    is_default: bool,
    request: &Request,
    seed: u64,
) -> Result<Option<Target>> {
    let has_budget = request.capacity.is_some() || request.replay.is_some();
    let Some(file) = image.image.as_ref().filter(|_| directory.is_none()) else {
        return (directory.is_some() || !has_budget)
            .then(|| image.target(directory, Access::ReadOnly, None))
            .transpose();
    };
    if has_budget && (is_default || !file.exists()) {
        return Ok(None);
    }
    let existing = file.metadata().ok().filter(|_| !is_default);
    if existing.as_ref().is_some_and(|metadata| metadata.blocks() * 512 > GIB || !crate::image::is_own(file)) {
        return image.target(None, Access::ReadOnly, None).map(Some);
    }
    // XFS shows more free space when it is mounted read-only, so a throwaway stands in.
    let scratch = tempfile::tempdir()?;
    let stand_in = scratch.path().join(file.file_name().unwrap_or(DEFAULT_IMAGE.as_ref()));
    if existing.is_some() {
        crate::tools::run(crate::tools::command("cp")?.args(["--sparse=always", "--"]).arg(file).arg(&stand_in))?;
    }
    ImageArgs { image: Some(stand_in), ..image.clone() }.target(None, Access::ReadWrite, Some(seed)).map(Some)
}
