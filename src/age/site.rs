//! A run's place on disk: its state file and its tree, inside `fsage-data`.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::stat::mkdirat;

use super::shard::{AGREEMENT, Shard};
use super::state::{Checkpoint, StateFile};
use crate::base::text::show;
use crate::disk::data_dir::{self, DataDir};
use crate::disk::target::Target;
use crate::exec::DIRECTORY_MODE;
use crate::sys::walk::{describe, open_directory_inside};

pub const TREE: &str = "tree";
/// A twin's record, that record until the twin is finished, and the folder of the space that is no file's.
pub const TWIN: [&str; 3] = ["twin", "twin.new", "filler"];
const STATE: &str = "state";

pub fn state_name(shard: Option<Shard>) -> String {
    shard.map_or(STATE.to_owned(), |shard| format!("{STATE}-{}", shard.index))
}

/// Whether `name` is the state of a run, or of one of its shards.
pub fn is_state_name(name: &str) -> bool {
    name == STATE || name.strip_prefix("state-").is_some_and(|index| index.parse::<u64>().is_ok())
}

/// Whether a run cannot go on without the contents of this file in `fsage-data`.
pub fn describes_run(name: &str) -> bool {
    name == AGREEMENT || name == TWIN[0] || is_state_name(name)
}

/// Whether fsage makes an entry of this name in `fsage-data`.
pub fn is_own_name(name: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    [TREE, AGREEMENT].contains(&name)
        || TWIN.contains(&name)
        || is_state_name(name.strip_suffix(".new").unwrap_or(name))
        || name.starts_with(data_dir::SCRATCH_PREFIX)
        || name.strip_prefix("shards.new-").is_some_and(|index| index.parse::<u64>().is_ok())
}

/// The folders from `fsage-data` down to the tree.
fn tree_names(shard: Option<Shard>) -> Vec<String> {
    std::iter::once(TREE.to_owned()).chain(shard.map(|shard| format!("shard-{}", shard.index))).collect()
}

pub fn tree_path(target: &Target, shard: Option<Shard>) -> PathBuf {
    let mut path = target.path().join(data_dir::NAME);
    path.extend(tree_names(shard));
    path
}

/// `None` if the tree is not there and `make` is false.
pub fn open_tree(data: &DataDir, shard: Option<Shard>, make: bool) -> Result<Option<OwnedFd>> {
    let mut tree = data.as_fd().try_clone_to_owned()?;
    let mut path = data.path.clone();
    for name in tree_names(shard) {
        path.push(&name);
        if make {
            let made = mkdirat(&tree, name.as_str(), DIRECTORY_MODE)
                .or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) });
            made.with_context(|| format!("cannot create {}", show(&path)))?;
        }
        tree = match open_directory_inside(&tree, name.as_str()) {
            Ok(next) => next,
            Err(Errno::ENOENT) => return Ok(None),
            Err(Errno::ENOTDIR | Errno::ELOOP) => refuse!("{} is not the directory that fsage made", show(&path)),
            Err(errno) => refuse!("cannot open {}: {}", show(&path), describe(errno)),
        };
    }
    Ok(Some(tree))
}

/// Holding it keeps other runs, and `clean`, away.
pub struct Site {
    pub state: StateFile,
    pub tree: Arc<OwnedFd>,
    pub data: DataDir,
}

impl Site {
    pub fn new(data: DataDir, state: StateFile, shard: Option<Shard>) -> Result<Self> {
        let tree = open_tree(&data, shard, true)?.context("the tree vanished as it was made")?;
        Ok(Self { state, tree: Arc::new(tree), data })
    }

    /// The stored run, if there is one.
    pub fn find(target: &Target, shard: Option<Shard>) -> Result<Option<(Self, Checkpoint)>> {
        let Some(data) = DataDir::find(target)? else { return Ok(None) };
        let Some((state, checkpoint)) = StateFile::open(&data, &state_name(shard), true)? else { return Ok(None) };
        Ok(Some((Self::new(data, state, shard)?, checkpoint)))
    }
}
