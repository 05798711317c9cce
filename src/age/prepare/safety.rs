//! The checks and questions that come before a run writes anything.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::footprint::Footprint;
use super::preview::Preview;
use crate::age::job::Job;
use crate::base::outfile::folder_of;
use crate::base::text::show;
use crate::base::units::{GIB, KIB, TIB, format_bytes, format_count};
use crate::disk::data_dir::{self, DataDir};
use crate::disk::space::Space;
use crate::disk::target::Target;
use crate::exec::{Kernel, Storage};
use crate::plan::{Backend, Stop, Tally};
use crate::sys::walk::{Event, walk};

/// The folders and files that a run makes outside its plan.
const OWN_INODES: u64 = 5;

/// Refuses a plan that cannot fit.
pub fn check_room(job: &Job, preview: &Preview, target: &Target, footprint: &Footprint) -> Result<()> {
    let (space, name) = (&footprint.space, show(target.name()));
    let is_replay = job.options.replay.is_some();
    let needed = footprint.bytes_for(&preview.peak).max(if is_replay { 0 } else { job.budget.bytes });
    // A trace's overheads are a guess, and it may have been made to fill this very disk.
    let needed = if is_replay && job.budget.file_overhead > 0 { preview.peak.live_bytes } else { needed };
    // The first shard answers for all. Later ones find part of the space taken by their own run.
    let is_first = target.path().join(data_dir::NAME).symlink_metadata().is_err();
    let shards = if is_first { job.options.shards() } else { 1 };
    let needed = needed.saturating_mul(shards);
    if !job.fills_by_df() && space.capacity() > 0 && needed > space.available {
        let remedy = if is_replay { "use a larger filesystem" } else { "lower --capacity or --fill" };
        refuse!(
            "the plan needs {}, but {name} has {} available: {remedy}",
            format_bytes(needed),
            format_bytes(space.available)
        );
    }
    let inodes = (preview.peak_inodes + OWN_INODES) * shards;
    if let Some(free) = space.free_inodes.filter(|&free| free < inodes) {
        refuse!(
            "the plan needs {} inodes, but {name} has {} free: lower --fill or --capacity, or make the filesystem with more inodes",
            format_count(inodes),
            format_count(free)
        );
    }
    Ok(())
}

/// What the user must agree to, if anything, before the run goes on from `done`.
pub fn concerns(
    job: &Job,
    preview: &Preview,
    done: &Tally,
    target: &Target,
    footprint: &Footprint,
) -> Result<Option<String>> {
    let of_all_shards = |bytes: u64| bytes.saturating_mul(job.options.shards());
    let taken = of_all_shards(footprint.bytes_for(&preview.peak).saturating_sub(footprint.bytes_for(done)));
    let written = of_all_shards(match job.options.backend {
        Backend::Write => preview.churn_bytes.saturating_sub(done.churn_bytes),
        Backend::Fallocate if job.options.materialize => preview.peak.live_bytes,
        Backend::Fallocate => 0,
    });
    let crowding = match target.image() {
        None => crowding(&target.open()?, taken, target)?,
        // An image is sparse, so only written data takes room on the filesystem that holds it.
        Some(image) if written > 0 && image.file().is_file() => {
            let metadata = image.file().metadata()?;
            let growth = written.min(metadata.len().saturating_sub(metadata.blocks() * 512));
            let host = File::open(folder_of(&image.file().canonicalize()?))?;
            let available = Space::of(&host)?.available;
            if growth > available {
                refuse!(
                    "the image would grow by {}, but the filesystem that holds it has {} available",
                    format_bytes(growth),
                    format_bytes(available)
                );
            }
            crowding(&host, growth, target)?
        }
        Some(_) => None,
    };
    let wear = (written > TIB).then(|| format!("This run will write {}, which wears an SSD.", format_bytes(written)));
    let all: Vec<String> = crowding.into_iter().chain(wear).collect();
    Ok((!all.is_empty()).then(|| all.join("\n")))
}

fn crowding(directory: &File, taken: u64, target: &Target) -> Result<Option<String>> {
    let space = Space::of(directory)?;
    let is_much = taken > GIB || taken > space.available / 2;
    let own_image = target.image().and_then(|image| image.file().metadata().ok()).map(|metadata| metadata.ino());
    Ok((is_much && holds_other_data(directory, own_image)).then(|| {
        format!(
            "Aging {} will take up to {} of the {} available on a filesystem that holds other data.",
            show(target.name()),
            format_bytes(taken.min(space.available)),
            format_bytes(space.available)
        )
    }))
}

/// Whether anything but empty folders and fsage's own is there. In doubt, it is.
fn holds_other_data(directory: &File, own_image: Option<u64>) -> bool {
    let Some(mount) = crate::sys::mounts::containing(directory).filter(|mount| mount.shows_whole_filesystem) else {
        return true;
    };
    let Ok(root) = File::open(&mount.point) else { return true };
    let is_own = |path: &[u8]| path.split(|&byte| byte == b'/').any(|name| name == data_dir::NAME.as_bytes());
    let walked = walk(root, |event| match event {
        Event::Enter | Event::Leave(_) => Ok(()),
        Event::Unreadable(entry, _) if entry.path == b"lost+found" => Ok(()),
        Event::Leaf(entry, _) | Event::Unreadable(entry, _) if is_own(entry.path) => Ok(()),
        Event::Leaf(entry, _) if own_image.is_some() && entry.stat().ok().map(|stat| stat.st_ino) == own_image => {
            Ok(())
        }
        _ => Err(Stop.into()),
    });
    walked.is_err()
}

/// Whether fallocate really takes blocks here. On ZFS it succeeds and takes none.
pub fn can_fallocate(data: &DataDir, probe_name: &str) -> Result<bool> {
    // ext4 would serve a smaller file from a pool tied to whichever CPU this runs on.
    const PROBE: u64 = 128 * KIB;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let file = openat(data, probe_name, flags, Mode::from_bits_truncate(0o644))
        .map_err(|errno| bad_input!("cannot create a file in {}: {}", show(&data.path), errno.desc()))?;
    let file = File::from(file);
    let outcome = Kernel.allocate(file.as_fd(), 0, PROBE);
    let taken = file.metadata().map(|metadata| metadata.blocks() * 512);
    drop(file);
    unlinkat(data, probe_name, UnlinkatFlags::NoRemoveDir)?;
    match outcome {
        Ok(()) => Ok(taken? >= PROBE),
        Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EINVAL) => Ok(false),
        Err(errno) => refuse!("cannot allocate space in {}: {}", show(&data.path), errno.desc()),
    }
}
