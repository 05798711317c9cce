//! Where a run goes when the user names no directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::age::Request;
use crate::base::units::GIB;
use crate::cli::image_args::ImageArgs;
use crate::disk::image::{Access, Recipe};
use crate::disk::target::Target;
use crate::sys::is_root;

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
    let has_run_here = || Path::new(crate::disk::data_dir::NAME).exists() && !Path::new(DEFAULT_IMAGE).exists();
    if (is_root() || image.recipe.any_given()) && !(continues && has_run_here()) {
        image.image = Some(DEFAULT_IMAGE.into());
    } else if !(request.plays_once() || (continues && has_run_here())) {
        request.capacity.get_or_insert(Recipe::DEFAULT_SIZE);
    }
    Ok(())
}

/// For `verify` and `clean`: the place that a plain `fsage age` used.
pub fn stored_run(directory: Option<&Path>, image: Option<PathBuf>, access: Access) -> Result<Target> {
    let is_default_image = directory.is_none() && is_root() && crate::disk::image::is_own(DEFAULT_IMAGE.as_ref());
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
    let has_budget = request.capacity.is_some() || request.plays_once();
    let Some(wanted) = image.wanted(directory)? else {
        let is_needed = directory.is_some() || !has_budget;
        return is_needed.then(|| image.target(directory, Access::ReadOnly, None)).transpose();
    };
    let exists = !is_default && wanted.file.exists();
    if has_budget && !exists {
        return Ok(None);
    }
    let is_read_in_place =
        exists && (wanted.file.metadata()?.blocks() * 512 > GIB || !crate::disk::image::is_own(&wanted.file));
    let mounted =
        if is_read_in_place { wanted.mount(Access::ReadOnly, None) } else { wanted.mount_stand_in(exists, seed) };
    Ok(Some(Target::mounted(mounted?)))
}
