//! Where the command runs, and how that is made the same for each repeat.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Options, copy, unaged};
use crate::base::console::Console;
use crate::base::draft::Draft;
use crate::base::text::{encode_path, show};
use crate::base::units::GIB;
use crate::bench::{Device, Doubts, Tracer, evict_tree};
use crate::disk::filesystems::Facts;
use crate::disk::image::{self, Access, Mounted};
use crate::disk::target::Target;
use crate::result::{Code, Env, Warnings};

/// A hole costs the host an allocation to write and nothing to read, which would tell two images apart by the clock.
/// So the copies have none, unless an image is larger than this.
const LARGEST_FILLED: u64 = 2 * GIB;

pub enum Place {
    Directory(PathBuf),
    Image(PathBuf),
}

pub struct Site {
    pub label: String,
    pub is_unaged: bool,
    /// The directory, device or image, as the user named it.
    path: PathBuf,
    kind: Kind,
}

enum Kind {
    Directory,
    Device,
    Image { source: File, copy: Draft, has_holes_to_fill: bool, mkfs_options: Option<String> },
}

impl Site {
    /// Each unaged copy comes before its image.
    pub fn open_all(
        places: &[Place],
        options: &Options,
        warnings: &mut Warnings,
        console: &dyn Console,
    ) -> Result<Vec<Self>> {
        let opened = places.iter().map(|place| Self::open(place, options)).collect::<Result<Vec<_>>>()?;
        let mut sites: Vec<Self> = Vec::new();
        let is_small = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.len() <= LARGEST_FILLED);
        let fills_holes = opened.iter().all(|site| is_small(&site.path));
        for mut site in opened {
            let name = site.label.clone();
            for number in 2.. {
                if sites.iter().all(|other| other.label != site.label) {
                    break;
                }
                site.label = format!("{name} ({number})");
            }
            if let Kind::Image { has_holes_to_fill, .. } = &mut site.kind {
                *has_holes_to_fill = fills_holes;
            }
            if options.unaged && !matches!(site.kind, Kind::Directory) {
                console.progress(None, &format!("{name}: making its unaged copy"));
                let copy = site.unaged_copy(options, fills_holes, warnings);
                sites.push(copy.with_context(|| format!("cannot make the unaged copy of {name}"))?);
            }
            sites.push(site);
        }
        Ok(sites)
    }

    fn open(place: &Place, options: &Options) -> Result<Self> {
        let (path, kind) = match place {
            Place::Directory(path) => {
                let directory = Target::directory(path)?.open()?;
                if options.disk.is_some() {
                    Tracer::on(&Device::under(&directory), path, "--disk")?;
                }
                (path, Kind::Directory)
            }
            Place::Image(path) => (path, open_image(path, options)?),
        };
        Ok(Self { label: encode_path(path), is_unaged: false, path: path.clone(), kind })
    }

    fn unaged_copy(&mut self, options: &Options, has_holes_to_fill: bool, warnings: &mut Warnings) -> Result<Self> {
        let aged = self.reset(options)?;
        let (source, mkfs_options) = unaged::make(&self.path, aged.path(), options, warnings)?;
        let copy = copy::beside(&self.path)?;
        let kind = Kind::Image { source, copy, has_holes_to_fill, mkfs_options: Some(mkfs_options) };
        Ok(Self { label: format!("{} (unaged)", self.label), is_unaged: true, path: self.path.clone(), kind })
    }

    /// Brings an image's copy back to the image's bytes, and mounts it.
    pub fn reset(&mut self, options: &Options) -> Result<Target> {
        let file = match &mut self.kind {
            Kind::Directory => return Target::directory(&self.path),
            Kind::Device => self.path.clone(),
            Kind::Image { source, copy, has_holes_to_fill, .. } => {
                // The lock is held only this long, so that an image can be timed against itself.
                image::lock(source, &show(&self.path))?;
                let restored = image::mirror(&copy.file, source, std::mem::take(has_holes_to_fill), || {
                    Ok(crate::base::interrupt::check()?)
                });
                source.unlock()?;
                restored.context("cannot copy the image")?;
                copy.path.clone()
            }
        };
        Mounted::known_as(&self.path, &file, Access::ReadWrite, options.mount_options.as_deref().unwrap_or_default())
            .map(Target::mounted)
    }

    pub fn judge(&self, device: &Device, doubts: &mut Doubts) {
        doubts.judge_device(device);
        let kept = "each repeat finds what the last one left, unless --prepare undoes it";
        match &self.kind {
            Kind::Directory => doubts.found.add(
                Code::NotReset,
                format!("{kept}. The files were evicted, but directories and inodes may be cached"),
            ),
            Kind::Device => doubts.found.add(Code::NotReset, format!("a device is not copied, so {kept}")),
            Kind::Image { copy, .. } if Facts::of(&copy.file).in_memory => {
                doubts.found.add_once(Code::LoopCached, "the image's copy lies in memory; keep the image on a disk");
            }
            Kind::Image { .. } => {}
        }
    }

    pub fn env(&self, target: &Target) -> Result<Env> {
        let env = Env::of(target.open()?);
        let Kind::Image { mkfs_options, .. } = &self.kind else { return Ok(env) };
        Ok(Env { mkfs_options: mkfs_options.clone(), ..env })
    }
}

fn open_image(path: &Path, options: &Options) -> Result<Kind> {
    let name = show(path);
    let source = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    let source = source.map_err(|error| bad_input!("cannot open the image {name}: {error}"))?;
    if !crate::sys::is_root() {
        refuse!("mounting the image {name} needs root");
    }
    // Even a copy of another filesystem could write to its external journal, or to its other devices.
    if !image::identify(&source).is_some_and(|identity| identity.made_by_fsage) {
        refuse!("{name} is not an image that fsage made: mount it yourself, and give the directory");
    }
    if !image::is_device(path) {
        let copy = copy::beside(path)?;
        return Ok(Kind::Image { source, copy, has_holes_to_fill: false, mkfs_options: image::mkfs_options(path) });
    }
    if options.unaged {
        refuse!("--unaged: {name} is a device, and a copy in a file would be timed on another disk");
    }
    Ok(Kind::Device)
}

/// A new mount is cold already, unless it has been used.
pub fn empty_caches(target: &Target, is_used: bool) -> Result<()> {
    match target.image() {
        Some(image) if is_used => image.remount(),
        Some(_) => Ok(()),
        None => evict_tree(target.open()?, |_| {}),
    }
}
