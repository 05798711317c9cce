//! The flags that put an image in place of a directory.

use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use crate::image::{self, Access, Filesystem, Mounted, Recipe};
use crate::target::Target;
use crate::text::show;
use crate::units::{format_bytes, parse_nonzero_size};

/// How to make a new image.
#[derive(Args, Clone, Debug, Default)]
pub struct RecipeArgs {
    /// Filesystem of a new image [default: ext4]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Image")]
    pub fs: Option<Filesystem>,

    /// Size of a new image [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_nonzero_size, help_heading = "Image")]
    pub image_size: Option<u64>,

    /// More options for mkfs, for a new image
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, help_heading = "Image")]
    pub mkfs_options: Option<String>,
}

impl RecipeArgs {
    pub fn any_given(&self) -> bool {
        self.fs.is_some() || self.image_size.is_some() || self.mkfs_options.is_some()
    }

    pub fn recipe(&self, seed: u64) -> Recipe {
        Recipe {
            filesystem: self.fs.unwrap_or_default(),
            size: self.image_size.unwrap_or(Recipe::DEFAULT_SIZE),
            seed,
            mkfs_options: self
                .mkfs_options
                .iter()
                .flat_map(|words| words.split_whitespace())
                .map(str::to_owned)
                .collect(),
        }
    }

    /// An image that exists is never made again, so the flags must describe it.
    fn check_against(&self, mounted: &Mounted) -> Result<()> {
        let name = show(mounted.file());
        if let Some(wanted) = self.fs.filter(|&wanted| wanted != mounted.filesystem()) {
            refuse!(
                "--fs {}: {name} exists and holds {}; remove it, or choose another name with --image",
                wanted.name(),
                mounted.filesystem().name()
            );
        }
        let size = std::fs::File::open(mounted.file())?.seek(SeekFrom::End(0))?;
        if self.image_size.is_some_and(|wanted| wanted != size) {
            refuse!(
                "--image-size: {name} exists and is {}; remove it, or choose another name with --image",
                format_bytes(size)
            );
        }
        if self.mkfs_options.is_some() {
            refuse!("--mkfs-options: {name} exists and is formatted already");
        }
        Ok(())
    }
}

#[derive(Args, Clone, Debug, Default)]
pub struct ImageArgs {
    /// Work on this image file in place of a directory (needs root)
    #[arg(long, value_name = "FILE", help_heading = "Image")]
    pub image: Option<PathBuf>,

    #[command(flatten)]
    pub recipe: RecipeArgs,

    /// Options for mounting the image, as for mount -o
    #[arg(long, value_name = "LIST", help_heading = "Image")]
    pub mount_options: Option<String>,
}

impl ImageArgs {
    /// The image if one is named, or else `directory`, or else the current one.
    /// Given `create_with_seed`, an image that does not exist is made.
    pub fn target(&self, directory: Option<&Path>, access: Access, create_with_seed: Option<u64>) -> Result<Target> {
        let Some(file) = &self.image else {
            if self.recipe.any_given() || self.mount_options.is_some() {
                refuse!("--fs, --image-size, --mkfs-options and --mount-options describe an image: add --image FILE");
            }
            return Target::directory(directory.unwrap_or(Path::new(".")));
        };
        if let Some(directory) = directory {
            refuse!("give either the directory {} or --image, not both", show(directory));
        }
        let seed = create_with_seed.filter(|_| file.symlink_metadata().is_err() && crate::sys::is_root());
        if let Some(seed) = seed {
            image::create(file, &self.recipe.recipe(seed))?;
        }
        let mounted = Mounted::new(file, access, self.mount_options.as_deref().unwrap_or_default());
        match (&mounted, seed) {
            (Ok(mounted), None) => self.recipe.check_against(mounted)?,
            (Err(_), Some(_)) => std::fs::remove_file(file)?,
            _ => {}
        }
        Ok(Target::Image(mounted?))
    }
}
