//! mkfs, with everything that would differ between runs pinned down.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Filesystem, UUID_PREFIX};
use crate::outfile::folder_of;
use crate::text::show;
use crate::tools;
use crate::units::{GIB, MIB, format_bytes};

#[derive(Clone, Debug)]
pub struct Recipe {
    pub filesystem: Filesystem,
    pub size: u64,
    pub seed: u64,
    /// Extra words for mkfs.
    pub mkfs_options: Vec<String>,
}

impl Recipe {
    pub const DEFAULT_SIZE: u64 = GIB;

    pub fn check(&self) -> Result<()> {
        let smallest = match self.filesystem {
            Filesystem::Ext4 => 16 * MIB,
            Filesystem::Xfs => 300 * MIB,
            Filesystem::Btrfs => 128 * MIB,
        };
        if self.size < smallest {
            refuse!("--image-size must be at least {} for {}", format_bytes(smallest), self.filesystem.name());
        }
        Ok(())
    }

    fn uuid(&self, purpose: &str) -> String {
        let mut bytes = Sha256::digest(format!("{purpose} {}", self.seed));
        bytes[..4].copy_from_slice(&UUID_PREFIX);
        crate::text::uuid(&std::array::from_fn(|index| bytes[index]))
    }

    /// Formats a file or a device. The caller has made sure that it may.
    pub fn format(&self, path: &Path) -> Result<()> {
        match self.run_mkfs(path, &self.uuid("uuid")) {
            // mkfs.btrfs will not reuse the UUID of an attached image. It plays no part in the layout.
            Err(error) if self.filesystem == Filesystem::Btrfs && error.to_string().contains("non-unique") => {
                self.run_mkfs(path, &self.uuid(&format!("{:?}", std::time::SystemTime::now())))
            }
            outcome => outcome,
        }?;
        if !super::identify(&std::fs::File::open(path)?).is_some_and(|identity| identity.made_by_fsage) {
            refuse!("--mkfs-options must make a filesystem and leave its UUID alone, by which fsage knows its own");
        }
        Ok(())
    }

    fn run_mkfs(&self, path: &Path, uuid: &str) -> Result<()> {
        let mut mkfs = tools::command(&format!("mkfs.{}", self.filesystem.name()))?;
        mkfs.args(["-q", "-L", "fsage"]);
        match self.filesystem {
            Filesystem::Ext4 => {
                let mut extended = format!("hash_seed={},lazy_itable_init=0,lazy_journal_init=0", self.uuid("hash"));
                // mke2fs would give a small image 1 KiB blocks, unlike any disk.
                mkfs.args(["-F", "-b", "4096", "-U", uuid]);
                let mut words = self.mkfs_options.iter();
                while let Some(word) = words.next() {
                    // Only the last -E counts, so the user's joins this one.
                    match word.strip_prefix("-E") {
                        Some("") => extended = format!("{extended},{}", words.next().map_or("", String::as_str)),
                        Some(attached) => extended = format!("{extended},{attached}"),
                        None => drop(mkfs.arg(word)),
                    }
                }
                mkfs.args(["-E", &extended])
            }
            Filesystem::Xfs => mkfs.args(["-f", "-m", &format!("uuid={uuid}")]).args(&self.mkfs_options),
            Filesystem::Btrfs => mkfs.args(["-f", "-U", uuid]).args(&self.mkfs_options),
        };
        tools::run(mkfs.arg(std::path::absolute(path)?)).map(drop)
    }
}

/// Makes a sparse image file.
pub fn create(path: &Path, recipe: &Recipe) -> Result<()> {
    recipe.check()?;
    create_whole(path, 0o644, |draft| {
        draft
            .as_file()
            .set_len(recipe.size)
            .map_err(|error| bad_input!("--image-size {}: {error}", format_bytes(recipe.size)))?;
        recipe.format(draft.path())
    })
}

/// Makes a new file, which appears under its name only once `fill` has made it whole.
pub(super) fn create_whole<T>(path: &Path, mode: u32, fill: impl FnOnce(&NamedTempFile) -> Result<T>) -> Result<T> {
    if path.symlink_metadata().is_ok() {
        refuse!("{} already exists", show(path));
    }
    let draft = tempfile::Builder::new()
        .prefix(".fsage-draft-")
        .permissions(std::fs::Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))
        .map_err(|error| bad_input!("cannot create {}: {}", show(path), error.kind()))?;
    let filled = fill(&draft)?;
    draft
        .as_file()
        .sync_all()
        .and_then(|()| draft.persist_noclobber(path).map_err(|failure| failure.error))
        .with_context(|| format!("cannot create {}", show(path)))?;
    Ok(filled)
}
