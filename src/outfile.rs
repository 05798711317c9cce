//! Files that the user names for output.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

use crate::text::show;

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses, before any work is done, an output that could not be written.
pub fn check(flag: &str, path: &Path) -> Result<()> {
    let name = show(path);
    let needs_write_access = match path.metadata().map(|metadata| metadata.file_type()) {
        Ok(kind) if kind.is_dir() => refuse!("{flag} {name} is a directory"),
        Ok(kind) if kind.is_block_device() => refuse!("{flag} {name} is a block device"),
        Ok(kind) if kind.is_file() && crate::image::is_own(path) => refuse!("{flag} {name} is a filesystem image"),
        Ok(kind) if !kind.is_file() => path,
        _ if !folder_of(path).is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            refuse!("{flag} {name}: no such directory")
        }
        _ => folder_of(path),
    };
    access(needs_write_access, AccessFlags::W_OK).map_err(|errno| bad_input!("{flag} {name}: {}", errno.desc()))
}

/// Checks every output, and refuses one that is also an input or another output.
pub fn check_all(outputs: &[(&str, Option<&Path>)], inputs: &[&Path]) -> Result<()> {
    let mut taken: Vec<Identity> = inputs.iter().filter_map(|path| Identity::of(path)).collect();
    for (flag, path) in outputs {
        let Some(path) = path else { continue };
        check(flag, path)?;
        if let Some(identity) = Identity::of(path) {
            if taken.contains(&identity) {
                refuse!("{flag} {} would overwrite another file of this command", show(path));
            }
            taken.push(identity);
        }
    }
    Ok(())
}

#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    Unborn(PathBuf),
}

impl Identity {
    /// `None` for a pipe or a device, which several outputs may share.
    fn of(path: &Path) -> Option<Self> {
        match path.metadata() {
            Ok(metadata) => metadata.is_file().then(|| Self::Inode(metadata.dev(), metadata.ino())),
            Err(_) => Some(Self::Unborn(folder_of(path).canonicalize().ok()?.join(path.file_name()?))),
        }
    }
}

/// Opens an output that is written as the work goes.
pub fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| format!("cannot create {}", show(path)))
}

/// Replaces `path` so that a reader, or a crash, finds the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file())
            || path.starts_with("/dev/fd")
            || path == Path::new("/dev/stdout")
        {
            // A rename would replace the pipe or device itself.
            return File::options().append(true).open(path)?.write_all(content);
        }
        let destination = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let permissions = existing.map_or(fs::Permissions::from_mode(0o666), |metadata| metadata.permissions());
        let mut draft = tempfile::Builder::new()
            .prefix(".fsage-draft-")
            .permissions(permissions)
            .tempfile_in(folder_of(&destination))?;
        draft.write_all(content)?;
        draft.as_file().sync_data()?;
        draft.persist(&destination)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", show(path)))
}
