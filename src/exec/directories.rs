//! Open handles on the tree's directories. Each is reached one name at a time,
//! so no symlink is ever followed, and no mount entered.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;

use crate::plan::path::split;
use crate::sys::walk::open_inside;

pub struct Directories {
    root: Option<Arc<OwnedFd>>,
    open: HashMap<Box<[u8]>, Arc<OwnedFd>>,
    most_open: usize,
}

impl Directories {
    pub fn new(most_open: usize) -> Self {
        Self { root: None, open: HashMap::new(), most_open }
    }

    pub fn set_root(&mut self, root: Option<Arc<OwnedFd>>) {
        self.open.clear();
        self.root = root;
    }

    pub fn root(&self) -> nix::Result<Arc<OwnedFd>> {
        self.root.clone().ok_or(Errno::EBADF)
    }

    /// The directory that holds `path`, and the name in it.
    pub fn parent<'a>(&mut self, path: &'a [u8]) -> nix::Result<(Arc<OwnedFd>, &'a [u8])> {
        let (directory, name) = split(path);
        Ok((self.get(directory)?, name))
    }

    pub fn get(&mut self, path: &[u8]) -> nix::Result<Arc<OwnedFd>> {
        let mut known = path;
        let mut handle = loop {
            match self.open.get(known) {
                Some(handle) => break Arc::clone(handle),
                None if known.is_empty() => break self.root()?,
                None => known = split(known).0,
            }
        };
        if known.len() == path.len() {
            return Ok(handle);
        }
        for name in path[known.len()..].split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            handle = Arc::new(open_inside(&handle, name, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
        }
        if self.open.len() >= self.most_open {
            self.open.clear();
        }
        if self.most_open > 0 {
            self.open.insert(path.into(), Arc::clone(&handle));
        }
        Ok(handle)
    }

    /// An open handle would keep a removed directory's blocks in use.
    pub fn forget(&mut self, path: &[u8]) {
        self.open.remove(path);
    }

    /// Closes every handle, and keeps fewer from now on.
    pub fn shrink(&mut self) {
        self.most_open = self.open.len() / 2;
        self.open.clear();
    }
}
