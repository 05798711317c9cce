//! What kind of disk a case asks for.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::step::Step;
use crate::image::{Filesystem, Recipe};
use crate::profile::{Keys, switch, whole};
use crate::units::{format_bytes, parse_nonzero_size};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskSpec {
    /// fsage formats and mounts it.
    Own {
        filesystem: Filesystem,
        size: u64,
        seed: u64,
        mkfs_options: String,
        mount_options: String,
        sparse: bool,
    },
    Custom {
        directory: Option<String>,
        prepare: Option<String>,
        remount: Option<String>,
        release: Option<String>,
    },
}

impl DiskSpec {
    pub fn read(keys: &mut Keys, steps: &[Step]) -> Result<Self> {
        let seed = keys.optional("seed", whole(0..=u64::MAX))?.unwrap_or(1);
        let mut text = |key: &str| keys.optional(key, |text| Ok(text.to_owned()));
        let (directory, prepare, remount, release) =
            (text("directory")?, text("prepare")?, text("remount")?, text("release")?);
        if directory.is_some() || prepare.is_some() {
            if prepare.is_none() && steps.iter().any(|step| step.kind == "copy") {
                return Err(keys.fault("directory", "a copy needs a prepare command, to make the fresh filesystem"));
            }
            return Ok(Self::Custom { directory, prepare, remount, release });
        }
        if let Some(key) = remount.map(|_| "remount").or(release.map(|_| "release")) {
            return Err(keys.fault(key, "this needs prepare or directory as well"));
        }
        let spec = Self::Own {
            filesystem: keys.get("filesystem", |text| {
                let unknown = |_| format!("'{text}' is not ext4, xfs or btrfs; any other needs a prepare command");
                Filesystem::from_str(text, true).map_err(unknown)
            })?,
            size: keys.optional("image_size", parse_nonzero_size)?.unwrap_or(Recipe::DEFAULT_SIZE),
            seed,
            mkfs_options: keys.optional("mkfs_options", names_no_file)?.unwrap_or_default(),
            mount_options: keys.optional("mount_options", names_no_file)?.unwrap_or_default(),
            sparse: keys.optional("sparse", switch)?.unwrap_or(false),
        };
        if let Some(Err(error)) = spec.recipe().map(|recipe| recipe.check()) {
            return Err(keys.fault("image_size", error.to_string().trim_start_matches("--image-size ")));
        }
        Ok(spec)
    }

    pub fn recipe(&self) -> Option<Recipe> {
        let Self::Own { filesystem, size, seed, ref mkfs_options, .. } = *self else { return None };
        Some(Recipe {
            filesystem,
            size,
            seed,
            mkfs_options: mkfs_options.split_whitespace().map(str::to_owned).collect(),
        })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Own { filesystem, size, mkfs_options, mount_options, .. } => {
                let options = [("mkfs", mkfs_options), ("mount -o", mount_options)];
                let options = options.iter().filter(|(_, words)| !words.is_empty());
                let options: String = options.map(|(tool, words)| format!(", {tool} {words}")).collect();
                format!("{} of {}{options}", format_bytes(*size), filesystem.name())
            }
            Self::Custom { .. } => self.commands().join("; "),
        }
    }

    pub fn commands(&self) -> Vec<String> {
        let Self::Custom { directory, prepare, remount, release } = self else { return Vec::new() };
        let lines = [("write in", directory), ("prepare:", prepare), ("remount:", remount), ("release:", release)];
        lines.iter().filter_map(|(what, text)| Some(format!("{what} {}", text.as_ref()?))).collect()
    }
}

/// mkfs would format a second device or file that its options named, and only the command line may choose one.
fn names_no_file(options: &str) -> Result<String, String> {
    let mut words = options.split_whitespace().chain(options.split([' ', '\t', '\n', ',', '=']));
    match words.find(|word| word.contains('/') || Path::new(word).metadata().is_ok_and(|found| !found.is_dir())) {
        Some(word) => Err(format!("'{word}' names a file or device, which a study may not; use a prepare command")),
        None if ["UUID=", "LABEL="].iter().any(|form| options.contains(form)) => {
            Err("a study may not name another device; use a prepare command".to_owned())
        }
        None => Ok(options.to_owned()),
    }
}
