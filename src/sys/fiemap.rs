//! FIEMAP: where a file's bytes lie on the device.

use std::ops::Range;
use std::os::fd::AsFd;

/// Records fetched by one call.
const PAGE: usize = 256;
const REQUEST_SYNC: u32 = 0x1;

/// `struct fiemap_extent`. Addresses and lengths are bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub logical: u64,
    pub physical: u64,
    pub length: u64,
    reserved_words: [u64; 2],
    pub flags: u32,
    reserved: [u32; 3],
}

impl Extent {
    pub const LAST: u32 = 0x1;
    pub const UNKNOWN: u32 = 0x2;
    pub const DELALLOC: u32 = 0x4;
    pub const ENCODED: u32 = 0x8;
    pub const INLINE: u32 = 0x200;
    pub const UNWRITTEN: u32 = 0x800;
    pub const SHARED: u32 = 0x2000;

    pub fn new(logical: u64, physical: u64, length: u64, flags: u32) -> Self {
        Self { logical, physical, length, flags, ..Self::default() }
    }

    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Whether its address is known, and it takes its own length there.
    pub fn is_placed(&self) -> bool {
        !self.has(Self::INLINE | Self::ENCODED | Self::UNKNOWN)
    }
}

/// Counts a file's fragments by filefrag's rule: a record carries on a fragment if it starts where the previous one
/// ended, or where it would have ended but for a hole.
#[derive(Default)]
pub struct Fragments {
    pub count: u64,
    previous: Option<(Extent, Option<u64>)>,
}

impl Fragments {
    /// Takes the records in order. True if this one starts a fragment. After a compressed record, that is only where it must.
    pub fn add(&mut self, record: &Extent) -> bool {
        self.add_stored(record, None)
    }

    /// The same, given what a compressed record takes on the device.
    pub fn add_stored(&mut self, record: &Extent, stored: Option<u64>) -> bool {
        const LARGEST_COMPRESSED: u64 = 128 * 1024;
        let continues = self.previous.replace((*record, stored)).is_some_and(|(previous, stored)| {
            let distance = record.physical.wrapping_sub(previous.physical);
            match stored {
                Some(stored) => distance == 0 || distance == stored,
                None if previous.has(Extent::ENCODED) => distance <= LARGEST_COMPRESSED,
                None => distance == previous.length || distance == record.logical.wrapping_sub(previous.logical),
            }
        });
        self.count += u64::from(!continues);
        !continues
    }
}

/// `struct fiemap` with room for a page of records.
#[repr(C)]
struct Request {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    capacity: u32,
    reserved: u32,
    records: [Extent; PAGE],
}

const _: () = assert!(size_of::<Extent>() == 56 && size_of::<Request>() == 32 + 56 * PAGE);

/// Reuses one request buffer for many files.
pub struct ExtentReader(Box<Request>);

impl Default for ExtentReader {
    fn default() -> Self {
        let records = [Extent::default(); PAGE];
        Self(Box::new(Request { start: 0, length: 0, flags: 0, mapped: 0, capacity: 0, reserved: 0, records }))
    }
}

impl ExtentReader {
    /// Hands each record of `file` to `visit`, in order. `sync` flushes the file first.
    /// EOPNOTSUPP means that the filesystem does not report layouts, and EINTR is Ctrl-C.
    pub fn read(&mut self, file: impl AsFd, sync: bool, visit: impl FnMut(&Extent)) -> nix::Result<()> {
        self.read_range(file, 0..u64::MAX, sync, visit)
    }

    /// The same, for a range of the file that is not empty.
    pub fn read_range(
        &mut self,
        file: impl AsFd,
        Range { mut start, end: limit }: Range<u64>,
        sync: bool,
        mut visit: impl FnMut(&Extent),
    ) -> nix::Result<()> {
        let request = &mut *self.0;
        loop {
            (request.start, request.length) = (start, limit - start);
            request.flags = if sync && start == 0 { REQUEST_SYNC } else { 0 };
            (request.mapped, request.capacity) = (0, PAGE as u32);
            // SAFETY: `Request` is a `struct fiemap` followed by the `capacity` records that it promises.
            unsafe { super::ioctl(&file, linux_raw_sys::ioctl::FS_IOC_FIEMAP, request) }?;
            let records = &request.records[..PAGE.min(request.mapped as usize)];
            records.iter().for_each(&mut visit);
            let Some(last) = records.last() else { return Ok(()) };
            let end = last.logical.saturating_add(last.length);
            if last.has(Extent::LAST) || end <= start || end >= limit {
                return Ok(());
            }
            if crate::base::interrupt::requested() {
                return Err(nix::errno::Errno::EINTR);
            }
            start = end;
        }
    }
}
