//! Where a case runs: an image, a device, or a directory that the user's commands provide.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use rustix::fs::{SeekFrom, seek};
use serde::Serialize;

use super::step::Step;
use crate::image::{self, Access, Device, Filesystem, Mounted, Recipe, contain};
use crate::profile::{Keys, switch, whole};
use crate::sys::child::die_with_parent;
use crate::text::show;
use crate::tools;
use crate::units::{MIB, format_bytes, parse_nonzero_size};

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

pub struct Disk<'a> {
    pub spec: &'a DiskSpec,
    /// The image file, the device or the directory.
    path: PathBuf,
    on_device: bool,
    /// The case's own folder of results.
    pub folder: PathBuf,
    variables: &'a [(String, String)],
}

impl<'a> Disk<'a> {
    pub fn new(
        spec: &'a DiskSpec,
        folder: &Path,
        device: Option<&Path>,
        variables: &'a [(String, String)],
    ) -> Result<Self> {
        let device = device.filter(|_| matches!(spec, DiskSpec::Own { .. }));
        let path = match spec {
            DiskSpec::Own { .. } => device.map_or_else(|| folder.join("disk.img"), Path::to_owned),
            DiskSpec::Custom { directory, .. } => {
                directory.as_ref().map_or_else(|| folder.join("mount"), PathBuf::from)
            }
        };
        let (path, folder) = (std::path::absolute(path)?, std::path::absolute(folder)?);
        Ok(Self { spec, path, on_device: device.is_some(), folder, variables })
    }

    pub fn is_image(&self) -> bool {
        matches!(self.spec, DiskSpec::Own { .. }) && !self.on_device
    }

    /// The same disk, as a copy of its image has it.
    pub fn moved_to(self, copy: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(copy)?, ..self })
    }

    /// Keeps the image as it is now. One that will not change again needs only a second name.
    pub fn set_aside(&self, copy: &Path, is_final: bool) -> Result<()> {
        if copy.exists() || (is_final && fs::hard_link(&self.path, copy).is_ok()) {
            return Ok(());
        }
        let draft = std::path::absolute(copy.with_extension("part"))?;
        let holes = if matches!(self.spec, DiskSpec::Own { sparse: true, .. }) { "auto" } else { "never" };
        // Writes to a reflink would cost the host a copy, and so time.
        let mut cp = tools::command("cp")?;
        tools::run(cp.arg("--reflink=never").arg(format!("--sparse={holes}")).arg(&self.path).arg(&draft))?;
        File::open(&draft)?.sync_all()?;
        Ok(fs::rename(draft, copy)?)
    }

    pub fn is_on_device(&self) -> bool {
        self.on_device
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Makes an empty filesystem.
    pub fn make(&self) -> Result<()> {
        match (self.spec, self.spec.recipe()) {
            (_, Some(recipe)) if self.on_device => Device::claim_to_erase(&self.path)?.format(&recipe),
            (_, Some(recipe)) => self.discard().and_then(|()| image::create(&self.path, &recipe)),
            (DiskSpec::Custom { directory, prepare, .. }, _) => {
                if directory.is_none() {
                    fs::create_dir_all(&self.path)?;
                }
                self.run_hook("prepare", prepare)
            }
            _ => Ok(()),
        }
    }

    /// Writes out an image's holes. A first write to one costs the host an allocation, which would make a
    /// fresh filesystem seem slower than an aged one.
    pub fn fill_holes(&self) -> Result<()> {
        if self.on_device || !matches!(self.spec, DiskSpec::Own { sparse: false, .. }) {
            return Ok(());
        }
        let file = File::options().write(true).open(&self.path)?;
        let (size, zeros) = (file.metadata()?.len(), vec![0; 4 * MIB as usize]);
        let mut offset = seek(&file, SeekFrom::Hole(0))?;
        while offset < size {
            crate::interrupt::check()?;
            let end = seek(&file, SeekFrom::Data(offset)).unwrap_or(size).min(offset + zeros.len() as u64);
            let written = file.write_all_at(&zeros[..(end - offset) as usize], offset);
            written.with_context(|| format!("cannot write {}", show(&self.path)))?;
            offset = seek(&file, SeekFrom::Hole(end)).unwrap_or(size);
        }
        Ok(file.sync_all()?)
    }

    /// Gives the filesystem up. A device keeps what it holds.
    pub fn discard(&self) -> Result<()> {
        match self.spec {
            DiskSpec::Own { .. } if self.on_device => Ok(()),
            DiskSpec::Own { .. } => match fs::remove_file(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.with_context(|| format!("cannot remove {}", show(&self.path))),
            },
            DiskSpec::Custom { release, .. } => self.run_hook("release", release),
        }
    }

    /// Readies the disk for a run of fsage, and returns the arguments that name it.
    pub fn arguments(&self) -> Result<Vec<OsString>> {
        match self.spec {
            DiskSpec::Own { mount_options, .. } => {
                Ok(vec!["--image".into(), self.path.clone().into(), format!("--mount-options={mount_options}").into()])
            }
            DiskSpec::Custom { remount, .. } => {
                self.run_hook("remount", remount).map(|()| vec![self.path.clone().into()])
            }
        }
    }

    /// Runs `work` on the freshly mounted filesystem, whose path it is given.
    pub fn visit<T: Send>(&self, work: impl FnOnce(&Path) -> Result<T> + Send) -> Result<T> {
        match self.spec {
            // On a thread of its own, so that the user's commands never find themselves in a private namespace.
            DiskSpec::Own { mount_options, .. } => std::thread::scope(|scope| {
                let thread = scope.spawn(|| work(Mounted::new(&self.path, Access::ReadWrite, mount_options)?.path()));
                thread.join().map_err(|_| anyhow!("the work on {} was lost", show(&self.path)))?
            }),
            DiskSpec::Custom { remount, .. } => self.run_hook("remount", remount).and_then(|()| work(&self.path)),
        }
    }

    /// The part of the filesystem at `root` that a treatment may change.
    pub fn own_part(&self) -> &'static str {
        if matches!(self.spec, DiskSpec::Own { .. }) { "." } else { crate::data_dir::NAME }
    }

    /// Runs a user's treatment. Call it within `visit`.
    pub fn run_command(&self, root: &Path, script: &str) -> Result<()> {
        if matches!(self.spec, DiskSpec::Custom { .. }) {
            return self.run_hook("treatment", &Some(script.to_owned()));
        }
        let mut command = contain::supervised(root, &["/bin/sh", "-ec", script]);
        self.equip(&mut command, root);
        let code = contain::wait_for(command)?;
        crate::interrupt::check()?;
        ensure!(code == 0, "the command failed with exit code {code}");
        Ok(())
    }

    fn run_hook(&self, name: &str, script: &Option<String>) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let mut command = Command::new("/bin/sh");
        self.equip(command.arg("-ec").arg(script), &self.path);
        let status = tools::wait(&mut die_with_parent(&mut command).spawn().context("cannot run /bin/sh")?)?;
        if !status.success() {
            crate::interrupt::check()?;
        }
        ensure!(status.success(), "the {name} command failed ({status})");
        Ok(())
    }

    fn equip(&self, command: &mut Command, root: &Path) {
        command.envs(self.variables.iter().cloned()).env("FSAGE_MOUNT", root).env("FSAGE_FOLDER", &self.folder);
        // Standard output is the summary's.
        command.stdin(Stdio::null()).stdout(std::io::stderr());
    }
}
