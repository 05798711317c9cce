//! The btrfs interface.
