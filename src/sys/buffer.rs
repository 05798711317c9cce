//! Memory that O_DIRECT accepts.

use std::ops::{Deref, DerefMut};

/// The largest page, and the largest sector.
pub const ALIGNMENT: usize = 64 * 1024;

/// A page-aligned buffer with every page touched: Btrfs quietly serves a
/// direct read into untouched memory from the cache.
pub struct AlignedBuffer {
    storage: Vec<u8>,
    start: usize,
    length: usize,
}

impl AlignedBuffer {
    pub fn new(length: usize) -> Self {
        let storage = vec![0xa5_u8; length + ALIGNMENT];
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { storage, start, length }
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..self.start + self.length]
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.start + self.length]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_buffer_suits_pages_and_sectors_of_64_kib() {
        let buffers = [1, 4096, 100_000].map(super::AlignedBuffer::new);
        assert!(buffers.iter().all(|buffer| buffer.as_ptr().addr() % 65_536 == 0));
    }
}
