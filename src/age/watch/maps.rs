//! `--sample-maps`: a disk map a sample, and an animation of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::outfile::replace;
use crate::base::text::show;
use crate::frag::snapshot::{DiskMap, animation, disk_map};

const MOST_FRAMES: usize = 128;

pub struct Maps {
    folder: PathBuf,
    frames: Vec<DiskMap>,
    /// One map in this many becomes a frame.
    stride: usize,
}

impl Maps {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), frames: Vec::new(), stride: 1 }
    }

    pub fn draw(&mut self, directory: &Path, number: usize) -> Result<()> {
        let map = disk_map(directory)?;
        std::fs::create_dir_all(&self.folder).with_context(|| format!("cannot create {}", show(&self.folder)))?;
        replace(&self.folder.join(format!("map-{number:04}.png")), &map.png()?)?;
        if number.is_multiple_of(self.stride) {
            self.frames.push(map);
        }
        if self.frames.len() > MOST_FRAMES {
            self.frames = std::mem::take(&mut self.frames).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        Ok(())
    }

    pub fn animate(&self) -> Result<()> {
        if self.frames.is_empty() { Ok(()) } else { replace(&self.folder.join("aging.png"), &animation(&self.frames)?) }
    }
}
