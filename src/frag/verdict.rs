//! A scan in plain words, and what would help.

use super::{DirectorySummary, FileSummary, FreeSummary};
use crate::base::text::printable;
use crate::base::units::{format_bytes, format_count, format_percent};
use crate::disk::filesystems::Facts;

/// Less of the data than this is not worth any work.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_PIECES: u64 = 10;
const BROKEN_UP: f64 = 20.0;
const IN_SMALL_PIECES: f64 = 50.0;

pub fn about_directories(directories: &DirectorySummary) -> Option<String> {
    let worst = directories.worst.as_deref().filter(|_| directories.max_fragments > NOTABLE_PIECES)?;
    Some(format!("The directory {} is in {} pieces.", printable(worst), format_count(directories.max_fragments)))
}

/// `None` where fsage does not know the filesystem, or there is nothing to judge.
pub fn advice(files: &FileSummary, free: Option<&FreeSummary>, facts: &Facts) -> Option<String> {
    let (defragmenter, fragmented) =
        (facts.image.as_ref()?.defragmenter.unwrap_or("Copying the files anew"), files.fragmented_data()?);
    // Btrfs can take more chunks.
    let score =
        free.filter(|free| free.unallocated_bytes.is_none_or(|bytes| bytes <= free.bytes)).and_then(|free| free.score);
    let pinned =
        files.pinned_bytes.zip(files.disk_bytes).filter(|&(pinned, all)| pinned as f64 > all as f64 * NOTABLE_SHARE);
    let mut gains: Vec<String> = Vec::new();
    if fragmented >= NOTABLE_SHARE && files.max_fragments > Some(NOTABLE_PIECES) {
        let limit = if score >= Some(IN_SMALL_PIECES) { ", as far as it finds long free runs" } else { "" };
        gains.push(format!("join the files' pieces{limit}"));
    }
    gains.extend(pinned.map(|(pinned, _)| format!("free up to {} that overwritten extents pin", format_bytes(pinned))));
    let mut text = if !gains.is_empty() {
        format!("{defragmenter} would {}", gains.join(" and "))
    } else if files.bounded > 0 {
        "A scan as root would tell whether defragmenting helps".to_owned()
    } else {
        "Defragmenting would gain little".to_owned()
    };
    match files.shared_bytes {
        Some(0) => {}
        Some(bytes) => text += &format!(", and would unshare up to {} of snapshots and reflinks", format_bytes(bytes)),
        None => text += ", and would unshare any snapshots",
    }
    if score >= Some(BROKEN_UP) {
        text += ". Defragmenting does nothing for free space: deleting files would help, and copying them to a new filesystem most";
    }
    Some(text + ".")
}

pub fn verdict(files: Option<&FileSummary>, free: Option<&FreeSummary>) -> String {
    let mut about_files = files.map_or_else(|| "This filesystem does not report layouts".to_owned(), about_files);
    if let Some(files) = files.filter(|files| files.bounded > 0) {
        about_files +=
            &format!(", or more: {} in compressed files has only a lower bound", format_bytes(files.compressed_bytes));
    }
    match free {
        Some(free) => format!("{about_files}; {}.", about_free_space(free)),
        None => format!("{about_files}."),
    }
}

fn about_files(files: &FileSummary) -> String {
    let (Some(share), Some(most)) = (files.fragmented_share, files.max_fragments) else {
        return "No file has a layout to measure".to_owned();
    };
    let (count, most) = (format_count(files.count), format_count(most));
    match (files.count, files.fragmented) {
        (1, 0) => "The one file with a layout is in one piece".to_owned(),
        (1, _) => format!("The one file with a layout is in {most} pieces"),
        (_, 0) => format!("All {count} files are in one piece each"),
        _ => {
            let amount = match share {
                ..0.05 => "Few",
                ..0.25 => "Some",
                ..=0.5 => "Many",
                _ => "Most",
            };
            let data = files.fragmented_data().map(|share| format!(" with {} of the data,", format_percent(share)));
            let (fragmented, data) = (format_count(files.fragmented), data.unwrap_or_default());
            format!("{amount} files are fragmented ({fragmented} of {count},{data} the worst in {most} pieces)")
        }
    }
}

fn about_free_space(free: &FreeSummary) -> String {
    let unallocated = free.unallocated_bytes.filter(|&bytes| bytes > free.bytes);
    let Some(score) = free.score else {
        return unallocated
            .map_or("no space is free".into(), |bytes| format!("{} is unallocated", format_bytes(bytes)));
    };
    let state = match score {
        ..BROKEN_UP => "mostly in long runs",
        ..IN_SMALL_PIECES => "partly broken up",
        _ => "mostly in small pieces",
    };
    let apart = unallocated.map(|bytes| format!(", and {} is unallocated", format_bytes(bytes))).unwrap_or_default();
    format!("free space is {state} (score {score:.0} of 100){apart}")
}
