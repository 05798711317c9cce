//! The recorded machine's paths. They are absolute and have no `.`, `..` or last slash, so `/` is empty.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::plan::path::split;

/// The kernel's limit on the symlinks in one path.
const MOST_LINKS: usize = 40;
/// Twice what a call can be given, since that may be relative.
const LONGEST: usize = 8192;

/// The rest of `path`, if it lies inside `directory`.
pub fn below<'a>(directory: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    path.strip_prefix(directory)?.strip_prefix(b"/")
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    [directory, b"/", name].concat()
}

/// Where `path` leads from `start`. `link_at` gives the text of a symlink. `None` if there is no end to it.
pub fn resolve(
    start: &[u8],
    path: &[u8],
    follows_last: bool,
    link_at: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut reached = if path.starts_with(b"/") { Vec::new() } else { start.to_vec() };
    let (mut path, mut at, mut links) = (path.to_vec(), 0, 0);
    while at < path.len() {
        let name = path[at..].split(|&byte| byte == b'/').next()?;
        at += name.len() + 1;
        if name == b".." {
            reached.truncate(split(&reached).0.len());
        } else if !name.is_empty() && name != b"." {
            let parent = reached.len();
            reached.push(b'/');
            reached.extend_from_slice(name);
            let rest = path.get(at..).unwrap_or_default();
            if (follows_last || rest.iter().any(|&byte| byte != b'/'))
                && let Some(text) = link_at(&reached)
            {
                reached.truncate(if text.starts_with(b"/") { 0 } else { parent });
                (path, at, links) = (join(&text, rest), 0, links + 1);
            }
        }
        if links > MOST_LINKS || reached.len() > LONGEST {
            return None;
        }
    }
    Some(reached)
}

/// The text of the symlink that this machine has at `path`.
pub fn link_here(path: &[u8]) -> Option<Vec<u8>> {
    std::fs::read_link(OsStr::from_bytes(path)).ok().map(|text| text.into_os_string().into_vec())
}

/// As [`resolve`], taking nothing for a symlink.
pub fn plain(start: &[u8], path: &[u8]) -> Option<Vec<u8>> {
    resolve(start, path, false, |_| None)
}
