//! XFS's own calls.

use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};

const GEOMETRY_V4: u32 = nix::request_code_read!(b'X', 124, size_of::<[u64; 14]>()) as u32;

const FREE_EOFBLOCKS: u32 = nix::request_code_read!(b'X', 58, size_of::<[u32; 32]>()) as u32;

/// Gives back the blocks that XFS took ahead of appends and of writes to shared blocks, as it does itself every five
/// minutes. It needs root, and covers the whole filesystem.
pub fn free_speculative_blocks(file: impl AsFd) -> nix::Result<()> {
    let mut request = [0_u32; 32];
    // The version, and the flag to wait.
    request[..2].fill(1);
    // SAFETY: the call reads a `struct xfs_fs_eofblocks`, which is 128 bytes of integers.
    unsafe { super::ioctl(file, FREE_EOFBLOCKS, &mut request) }.map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Geometry {
    pub blocks: u64,
    pub group_blocks: u32,
    pub log_blocks: u32,
    pub sector_size: u32,
    pub inode_size: u32,
    pub inode_percent: u32,
    pub directory_block_size: u32,
    pub flags: u32,
}

pub fn geometry(file: impl AsFd) -> nix::Result<Geometry> {
    let mut reply = [0_u64; 14];
    // SAFETY: the call writes a `struct xfs_fsop_geom_v4`, which is 112 bytes of integers.
    unsafe { super::ioctl(file, GEOMETRY_V4, &mut reply) }?;
    let bytes = reply.map(u64::to_ne_bytes);
    let word = |index: usize| u32::from_ne_bytes(bytes.as_flattened().as_chunks().0[index]);
    Ok(Geometry {
        blocks: reply[4],
        group_blocks: word(2),
        log_blocks: word(4),
        sector_size: word(5),
        inode_size: word(6),
        inode_percent: word(7),
        directory_block_size: word(26),
        flags: word(23),
    })
}

impl Geometry {
    /// The allocation group that holds an inode.
    pub fn group_of(&self, inode: u64, block_size: u64) -> u64 {
        inode / (u64::from(self.group_blocks).next_power_of_two() * block_size / u64::from(self.inode_size))
    }
}
