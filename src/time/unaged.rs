//! The control: the same files on a filesystem that has no past.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Options, copy};
use crate::base::text::show;
use crate::disk::image::{self, Access, Mounted, Recipe};
use crate::result::{Code, Warnings};
use crate::sys::programs;

/// Btrfs cannot mount two filesystems of one UUID at once, and few images are made with this seed.
const SEED: u64 = u64::MAX;

/// The word of these options that names a file or a device, which mkfs would format too.
pub fn file_named_in(options: &str) -> Option<&str> {
    let mut words = options.split_whitespace().chain(options.split([' ', '\t', '\n', ',', '=']));
    words.find(|word| {
        ["/", "UUID=", "LABEL="].iter().any(|sign| word.contains(sign))
            || Path::new(word).metadata().is_ok_and(|found| !found.is_dir())
    })
}

/// Copies the files at `mount`, which are those of `image`. Returns the new image and its mkfs options.
pub fn make(image: &Path, mount: &Path, options: &Options, warnings: &mut Warnings) -> Result<(File, String)> {
    let aged = File::open(image)?;
    let filesystem = image::identify(&aged).context("the image has changed")?.filesystem;
    let words = options.mkfs_options.clone().or_else(|| image::mkfs_options(image)).unwrap_or_default();
    if let Some(word) = file_named_in(&words) {
        refuse!("the mkfs option '{word}' names a file or device: give --mkfs-options without it");
    }
    let size = aged.metadata()?.len();
    let fresh = copy::beside(image)?;
    let mkfs_options = words.split_whitespace().map(str::to_owned).collect();
    Recipe { filesystem, size, seed: SEED, mkfs_options }.format_draft(&fresh)?;

    let mounted = Mounted::new(&fresh.path, Access::ReadWrite, options.mount_options.as_deref().unwrap_or_default())?;
    programs::run(
        programs::command("cp")?.args(["-a", "--reflink=never", "--"]).arg(mount.join(".")).arg(mounted.path()),
    )?;
    nix::unistd::syncfs(File::open(mounted.path())?).context("cannot sync the copy")?;
    drop(mounted);

    let geometry = |file: &File| {
        let field = |&(offset, length): &(u64, usize)| {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        filesystem.image.geometry.iter().map(field).collect::<std::io::Result<Vec<_>>>()
    };
    if geometry(&aged)? != geometry(&fresh.file)? {
        let message = format!(
            "{} and its unaged copy differ in their superblocks: give --mkfs-options as the image was made",
            show(image)
        );
        warnings.add(Code::OptionsDiffer, message);
    }
    Ok((fresh.file, words))
}
