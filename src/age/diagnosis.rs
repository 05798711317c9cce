//! Why a filesystem that was budgeted for ran out of space.

use std::fs::File;

use anyhow::Result;
use nix::errno::Errno;

use super::job::Job;
use super::prepare::Footprint;
use crate::base::units::{MIB, format_bytes, format_count, format_percent};
use crate::exec::Failure;
use crate::plan::Tally;

/// What one more try should stay under, as a share of what fitted this time.
const MARGIN: f64 = 0.95;

pub fn is_lack_of_space(failure: &Failure) -> bool {
    matches!(failure.errno, Errno::ENOSPC | Errno::EDQUOT)
}

/// The cause, and a fill that would fit.
pub fn explain(failure: &Failure, job: &Job, tally: &Tally, directory: &File) -> Result<String> {
    let footprint = Footprint::of(directory)?;
    let space = footprint.space;
    let shards = job.options.shards();
    let ours = match job.options.shard {
        None => footprint.bytes_for(tally),
        // The other shards may be anywhere within their budgets.
        Some(_) => job.budget.bytes.saturating_mul(shards),
    };
    let others = space.used.saturating_sub(job.used_before.saturating_add(ours));
    let btrfs_room = btrfs_data_room(directory);
    let room = space.available.max(btrfs_room.unwrap_or(0));
    let has_blocks = room > failure.length.saturating_mul(job.options.threads as u64).saturating_add(8 * MIB);
    let available = format_bytes(room);
    let cause = if failure.errno == Errno::EDQUOT {
        "the disk quota is used up".to_owned()
    } else if space.free_inodes == Some(0) {
        format!(
            "the filesystem is out of inodes, with {available} still available; the tree holds {}",
            format_count(tally.inodes())
        )
    } else if others > space.capacity() / 50 && !has_blocks {
        format!(
            "the filesystem is out of blocks, because someone else's data has grown by about {} since the run began",
            format_bytes(others)
        )
    } else if has_blocks && btrfs_room.is_some() {
        format!(
            "Btrfs has no room for metadata, though {available} is available for data; btrfs balance may free a chunk"
        )
    } else if has_blocks {
        format!("{available} is available, but in pieces too small for new inodes, or beyond a project quota")
    } else {
        format!(
            "the filesystem is out of blocks, at {} full",
            space.fill().map_or("unknown".to_owned(), format_percent)
        )
    };
    if job.options.replay.is_some() {
        return Ok(cause);
    }
    let fitting = Tally {
        used: (tally.used as f64 * MARGIN) as u64,
        live_bytes: (tally.live_bytes as f64 * MARGIN) as u64,
        ..*tally
    };
    // A new run counts the newcomer's data in its fill, but it cannot count on the inodes or quota being back.
    let newcomer = if job.fills_by_df() { others as f64 / space.capacity().max(1) as f64 } else { 0.0 };
    let fill = ((job.planned_fill(&fitting) + newcomer).min(job.budget.fill) * 100.0).floor() / 100.0;
    Ok(if fill > 0.0 { format!("{cause}. As things are, a new run would fit with --fill {fill}") } else { cause })
}

/// The free space in Btrfs's data chunks. df hides it, and shows none at all, once the metadata is full.
fn btrfs_data_room(directory: &File) -> Option<u64> {
    let uuid = crate::base::text::uuid(&crate::sys::btrfs::info(directory)?.id);
    let figure = |name: &str| {
        std::fs::read_to_string(format!("/sys/fs/btrfs/{uuid}/allocation/data/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    figure("total_bytes")?.checked_sub(figure("bytes_used")?)
}
