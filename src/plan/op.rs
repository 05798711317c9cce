//! The operations that every workload is made of.

use sha2::{Digest as _, Sha256};

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident = $code:literal $name:literal,)*) => {
        /// The codes go into digests and the names into traces, so neither ever changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($(#[$doc])* $variant = $code,)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

kinds! {
    Mkdir = 1 "mkdir",
    Rmdir = 2 "rmdir",
    /// A new file of `length` bytes.
    Create = 3 "create",
    /// Removes a file or a link.
    Delete = 4 "delete",
    /// Adds `length` bytes at `offset`, which is the file's size.
    Append = 5 "append",
    /// Writes over a range, and extends the file if the range passes its end.
    Write = 6 "write",
    RandomWrite = 7 "random_write",
    Read = 8 "read",
    RandomRead = 9 "random_read",
    /// Moves a file or a link to `to`, replacing any that is there.
    Rename = 10 "rename",
    Readdir = 11 "readdir",
    /// Sets the size to `length`.
    Truncate = 12 "truncate",
    /// Makes `path` a symbolic link to `to`.
    Softlink = 13 "softlink",
    /// Makes `to` another name for `path`.
    Hardlink = 14 "hardlink",
    Punch = 15 "punch",
    Fsync = 16 "fsync",
    Fdatasync = 17 "fdatasync",
    /// Holds a file open until `close`. Its data is then written back only by `flush` or a sync.
    Open = 18 "open",
    Flush = 19 "flush",
    Close = 20 "close",
    Sync = 21 "sync",
    Remount = 22 "remount",
    /// Ends a round or a commit.
    Mark = 23 "mark",
}

impl Kind {
    /// Whether `length` counts as churn.
    pub fn writes(self) -> bool {
        matches!(self, Self::Create | Self::Append | Self::Write | Self::RandomWrite)
    }
}

/// Paths are relative to the tree, and empty where the kind has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op<'a> {
    pub kind: Kind,
    pub path: &'a [u8],
    pub offset: u64,
    pub length: u64,
    pub to: &'a [u8],
}

impl<'a> Op<'a> {
    pub fn new(kind: Kind, path: &'a [u8]) -> Self {
        Self { kind, path, offset: 0, length: 0, to: b"" }
    }

    pub fn range(self, offset: u64, length: u64) -> Self {
        Self { offset, length, ..self }
    }

    pub fn to(self, to: &'a [u8]) -> Self {
        Self { to, ..self }
    }
}

/// A running hash of operations.
#[derive(Clone, Default)]
pub struct Digest(Sha256);

impl Digest {
    pub fn add(&mut self, op: &Op<'_>) {
        let mut fixed = [0_u8; 25];
        fixed[0] = op.kind as u8;
        fixed[1..9].copy_from_slice(&op.offset.to_le_bytes());
        fixed[9..17].copy_from_slice(&op.length.to_le_bytes());
        fixed[17..21].copy_from_slice(&(op.path.len() as u32).to_le_bytes());
        fixed[21..25].copy_from_slice(&(op.to.len() as u32).to_le_bytes());
        self.0.update(fixed);
        self.0.update(op.path);
        self.0.update(op.to);
    }

    pub fn hex(&self) -> String {
        crate::text::hex(&self.0.clone().finalize())
    }
}
