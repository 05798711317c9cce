//! `fsage verify` and `fsage clean`: looking after a stored run.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::result::Stopped;
use super::state::StateFile;
use super::{audit, lost_data, site};
use crate::base::console::Console;
use crate::base::text::{encode_path, encode_with, show};
use crate::disk::data_dir::DataDir;
use crate::disk::target::Target;
use crate::plan::Backend;
use crate::result::{Code, Env, RunResult};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrongSize {
    pub path: String,
    pub expected: u64,
    pub found: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VerifyBody {
    pub target: String,
    pub ok: bool,
    /// `None` for a sharded run, whose digest comes from `merge`.
    pub digest: Option<String>,
    pub ops: u64,
    pub live_files: u64,
    pub missing: Vec<String>,
    pub extra: Vec<String>,
    pub wrong_size: Vec<WrongSize>,
    /// `None` without `--data`.
    pub lost_data: Option<Vec<String>>,
}

impl VerifyBody {
    pub fn add(&mut self, found: &audit::Differences, prefix: &str) {
        let encode = |path: &[u8]| format!("{prefix}{}", encode_with(path, |_| false));
        self.missing.extend(found.missing.iter().map(|path| encode(path)));
        self.extra.extend(found.extra.iter().map(|extra| encode(&extra.path)));
        let wrong_sizes = found.wrong_size.iter();
        self.wrong_size.extend(wrong_sizes.map(|file| WrongSize {
            path: encode(&file.path),
            expected: file.expected,
            found: file.found,
        }));
    }
}

fn state_names(data: &DataDir) -> Result<Vec<String>> {
    let names = data.contents()?.into_iter().filter_map(|entry| entry.name.into_string().ok());
    let mut names: Vec<String> = names.filter(|name| site::is_state_name(name)).collect();
    names.sort();
    Ok(names)
}

/// The files that the stored run reads, which a command on it does not name again. Only a whole run replays a trace.
pub fn stored_inputs(target: &Target) -> Result<Option<PathBuf>> {
    let Some(data) = DataDir::find(target)? else { return Ok(None) };
    Ok(StateFile::open(&data, &site::state_name(None), false)?.and_then(|(_, stored)| stored.job.replayed_trace()))
}

/// Checks the tree of the run, or of each of its shards, against its plan.
pub fn verify(target: &Target, reads_data: bool, console: &dyn Console) -> Result<RunResult<VerifyBody>> {
    let nothing = || bad_input!("{} holds no fsage run", show(target.name()));
    let data = DataDir::find(target)?.ok_or_else(nothing)?;
    let names = state_names(&data)?;
    if names.is_empty() {
        return Err(nothing());
    }
    let body = VerifyBody { target: encode_path(target.name()), ..VerifyBody::default() };
    let mut result = RunResult::new("verify", Env::of(&data), body);
    for name in &names {
        let (_lock, checkpoint) = StateFile::open(&data, name, false)?.ok_or_else(nothing)?;
        let shard = checkpoint.job.options.shard;
        if reads_data && checkpoint.job.options.backend == Backend::Fallocate && !checkpoint.materialized {
            refuse!("--data: this run wrote no data, as it used fallocate: fsage age --materialize gives it some");
        }
        let model = audit::expected_tree(&checkpoint, &*checkpoint.job.workload()?, console)?;
        let tree = site::open_tree(&data, shard, false)?;
        let found = audit::compare(&model, tree.as_ref())?;
        let prefix = shard.map(|shard| format!("shard-{}/", shard.index)).unwrap_or_default();
        let body = &mut result.body;
        if reads_data {
            let lost = tree
                .map(|tree| lost_data::find(&model, &tree, checkpoint.job.shape(), i64::MIN, console))
                .transpose()?;
            body.lost_data
                .get_or_insert_default()
                .extend(lost.iter().flatten().map(|path| format!("{prefix}{}", encode_with(path, |_| false))));
        }
        body.digest = shard.is_none().then_some(checkpoint.digest);
        body.ops += checkpoint.tally.ops;
        body.live_files += checkpoint.tally.live_files;
        body.add(&found, &prefix);
        if !checkpoint.finished {
            let cut_off = if checkpoint.stopped == Stopped::Running {
                ". It was cut off, so differences are to be expected, and --resume mends them"
            } else {
                ""
            };
            let message = format!(
                "{name} is of an unfinished run, and was checked at operation {}{cut_off}",
                checkpoint.tally.ops
            );
            result.warnings.add(Code::Unfinished, message);
        }
        if let Some(shard) = shard.filter(|shard| shard.count > names.len() as u64) {
            let message = format!("only {} of {} shards have started", names.len(), shard.count);
            result.warnings.add(Code::ShardsMissing, message);
        }
    }
    let body = &mut result.body;
    if let Some(tree) = site::open_tree(&data, None, false)?
        && body.digest.is_none()
    {
        let listed =
            crate::sys::walk::list(&tree)?.into_iter().map(|entry| encode_with(entry.name.to_bytes(), |_| false));
        let has_state =
            |name: &str| name.strip_prefix("shard-").is_some_and(|index| names.contains(&format!("state-{index}")));
        body.extra.extend(listed.filter(|name| !has_state(name)));
    }
    body.extra.sort();
    body.wrong_size.sort_by(|one, other| one.path.cmp(&other.path));
    body.ok = body.lost_data.as_ref().is_none_or(Vec::is_empty)
        && body.missing.is_empty()
        && body.extra.is_empty()
        && body.wrong_size.is_empty();
    Ok(result)
}

/// The number of files removed, and what was left because fsage did not make it. `None` if there was nothing.
pub fn clean(target: &Target) -> Result<Option<(u64, Vec<PathBuf>)>> {
    DataDir::find(target)?.map(|data| data.clean(site::is_own_name)).transpose()
}
