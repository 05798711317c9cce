//! Whether what the command read and wrote reached the device.
//!
//! Watching it read would slow it. But it starts from a cold cache, so afterwards the files that it read are those
//! with cached pages, or with a new access time.

use std::fs::File;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::stopwatch::Lap;
use crate::base::units::KIB;
use crate::bench::{Device, Doubts, survey};
use crate::disk::target::Target;
use crate::sys::file::cached_bytes;

/// Files are stamped by a clock that lags by up to a tick.
const TICK: Duration = Duration::from_millis(10);
/// Any program reads about this much of its libraries and settings.
const LEAST_BYTES: u64 = 256 * KIB;

pub fn judge(target: &Target, device: &Device, started: SystemTime, lap: &Lap, doubts: &mut Doubts) -> Result<()> {
    let (started, mut cached, mut written) = (started - TICK, 0, 0_u64);
    let was_read = |file: &File| {
        let facts =
            file.metadata().and_then(|metadata| Ok((metadata.accessed()?, metadata.modified()?, metadata.len())));
        let Ok((accessed, modified, size)) = facts else { return false };
        if modified >= started {
            written = written.saturating_add(size);
        }
        // The pages of a file that it wrote say nothing.
        let read = if modified < started { cached_bytes(file).unwrap_or(0) } else { 0 };
        cached += read;
        read > 0 || accessed > started.max(modified)
    };
    let findings = survey(target.open()?, device, false, was_read)?.findings;
    if device.facts.is_pooled {
        // ZFS's cache is not the kernel's, so only the access times tell.
        cached = findings.layout.bytes;
    }
    // What cannot be evicted is cached though the command never asked for it.
    let read = lap.traffic.map_or(cached, |traffic| traffic.asked.min(cached));
    if read >= LEAST_BYTES {
        doubts.judge_reads(read, device.believed(lap.traffic), &findings.layout);
    }
    doubts.judge_data(&findings.layout);
    doubts.writes_uncounted = device.facts.in_memory && written >= LEAST_BYTES;
    Ok(())
}
