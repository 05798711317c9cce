//! Tells a case's own filesystem from any other that has taken its place.
//!
//! The UUID cannot, since it follows from the seed.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use sha2::{Digest, Sha256};

use crate::image::{self, Access, Mounted};
use crate::text::{hex, show};

/// On the root directory, where it takes no block and so moves no file.
const ATTRIBUTE: &str = "trusted.fsage";

/// Which case of which output folder. It is short enough to fit in an inode.
#[derive(Clone)]
pub struct Stamp {
    study: String,
    case: String,
}

impl Stamp {
    pub fn new(study: u32, case: &str) -> Self {
        Self { study: format!("{study:08x}"), case: hex(&Sha256::digest(case)[..8]) }
    }

    fn text(&self) -> String {
        format!("{} {}", self.study, self.case)
    }

    pub fn put_on_filesystem(&self, root: &Path) -> Result<()> {
        setxattr(root, ATTRIBUTE, self.text().as_bytes(), XattrFlags::empty())
            .context("cannot mark the filesystem as this study's")
    }

    /// Leaves the calling thread in a mount namespace of its own.
    pub fn is_on_device(&self, device: &Path) -> Result<bool> {
        let file = File::open(device).with_context(|| format!("cannot open {}", show(device)))?;
        if !image::identify(&file).is_some_and(|identity| identity.made_by_fsage && !identity.restored) {
            return Ok(false);
        }
        let mounted = Mounted::new(device, Access::ReadOnly, "")?;
        let mut found = [0; 64];
        Ok(getxattr(mounted.path(), ATTRIBUTE, &mut found)
            .is_ok_and(|length| found[..length] == *self.text().as_bytes()))
    }
}
