//! An image as the user described it, which may have to be made first.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Result;

use super::memory::Memory;
use super::{Access, Mounted, Recipe, copy, create, identify};
use crate::base::draft::Draft;
use crate::base::error::Exit;
use crate::base::text::show;
use crate::base::units::format_bytes;
use crate::disk::filesystems::Filesystem;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedRecipe {
    pub filesystem: Option<Filesystem>,
    pub size: Option<u64>,
    pub mkfs_options: Option<String>,
}

impl WantedRecipe {
    pub fn with_seed(&self, seed: u64) -> Recipe {
        Recipe {
            filesystem: self.filesystem.unwrap_or_default(),
            size: self.size.unwrap_or(Recipe::DEFAULT_SIZE),
            seed,
            mkfs_options: self.mkfs_options.iter().flat_map(|all| all.split_whitespace()).map(str::to_owned).collect(),
        }
    }

    /// An image that exists is never made again, so the flags must describe it.
    fn check_against(&self, mounted: &Mounted) -> Result<()> {
        const ADVICE: &str = "remove it, or choose another name with --image";
        let (name, found) = (show(mounted.file()), mounted.filesystem());
        if let Some(wanted) = self.filesystem.filter(|&wanted| wanted != found) {
            refuse!("--fs {}: {name} exists and holds {}; {ADVICE}", wanted.name(), found.name());
        }
        let size = File::open(mounted.file())?.seek(SeekFrom::End(0))?;
        if self.size.is_some_and(|wanted| wanted != size) {
            refuse!("--image-size: {name} exists and is {}; {ADVICE}", format_bytes(size));
        }
        if self.mkfs_options.is_some() {
            refuse!("--mkfs-options: {name} exists and is formatted already");
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub file: PathBuf,
    pub recipe: WantedRecipe,
    pub mount_options: String,
}

impl Wanted {
    pub fn is_to_be_made(&self) -> bool {
        self.file.symlink_metadata().is_err() && crate::sys::is_root()
    }

    /// Makes the image and mounts it, with its blocks in memory if that is wanted and there is room.
    pub fn make(&self, access: Access, seed: u64, in_memory: bool) -> Result<Mounted> {
        let recipe = self.recipe.with_seed(seed);
        recipe.filesystem.check_mountable()?;
        create(&self.file, &recipe)?;
        let mounted = if in_memory && recipe.filesystem.image.suits_memory && Memory::has_room_for(recipe.size) {
            Mounted::in_memory(&self.file, &self.mount_options)
        } else {
            Mounted::new(&self.file, access, &self.mount_options)
        };
        let mut mounted = mounted.inspect_err(|_| _ = std::fs::remove_file(&self.file))?;
        mounted.is_new = true;
        Ok(mounted)
    }

    /// Given `create_with_seed`, an image that does not exist is made.
    pub fn mount(&self, access: Access, create_with_seed: Option<u64>) -> Result<Mounted> {
        if let Some(seed) = create_with_seed.filter(|_| self.is_to_be_made()) {
            return self.make(access, seed, false);
        }
        let mounted = Mounted::new(&self.file, access, &self.mount_options)?;
        self.recipe.check_against(&mounted)?;
        Ok(mounted)
    }

    /// An image that a crash cut off cannot replay its journal while read-only. Returns whether it was left unread.
    pub fn mount_to_scan(&self) -> Result<(Mounted, bool)> {
        let error = match self.mount(Access::ReadOnly, None) {
            Err(error) if Exit::for_error(&error) == Exit::Failed => error,
            mounted => return Ok((mounted?, false)),
        };
        let no_replay = identify(&File::open(&self.file)?).map_or("", |found| found.filesystem.image.no_replay);
        let without = Self { mount_options: format!("{},{no_replay}", self.mount_options), ..self.clone() };
        Ok((without.mount(Access::ReadOnly, None).map_err(|_| error)?, true))
    }

    /// A throwaway with the same free space: a copy of the image, or else a new one.
    /// The image itself will not do, since XFS shows more free space when it is mounted read-only.
    pub fn mount_stand_in(&self, as_copy: bool, seed: u64) -> Result<Mounted> {
        let draft = Draft::new(&std::env::temp_dir(), 0o600)?;
        if as_copy {
            copy(&self.file, &draft.path, true)?;
        } else if crate::sys::is_root() {
            self.recipe.with_seed(seed).format_draft(&draft)?;
        }
        let mounted = Mounted::known_as(&self.file, &draft.path, Access::ReadWrite, &self.mount_options)?;
        if as_copy {
            self.recipe.check_against(&mounted)?;
        }
        Ok(mounted)
    }
}
