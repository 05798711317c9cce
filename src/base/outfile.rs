//! Files that the user names for output.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::text::show;

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A name for something that the caller has open, which is added to and never replaced.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start))
}

fn open_to_append(path: &Path) -> std::io::Result<File> {
    // Opened afresh, a redirected stream would have a position of its own, and the two would write over each other.
    match path.to_str() {
        Some("/dev/stdout") => std::io::stdout().as_fd().try_clone_to_owned().map(File::from),
        Some("/dev/stderr") => std::io::stderr().as_fd().try_clone_to_owned().map(File::from),
        _ => File::options().append(true).open(path),
    }
}

/// Opens an output that is written as the work goes.
pub fn create(path: &Path) -> Result<File> {
    let opened = if is_descriptor(path) { open_to_append(path) } else { File::create(path) };
    opened.with_context(|| format!("cannot create {}", show(path)))
}

/// Replaces `path` so that a reader, or a crash, finds the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) || is_descriptor(path) {
            // A rename would replace the pipe or device itself.
            return open_to_append(path)?.write_all(content);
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
