//! The library behind the `fsage` binary. The product is the binary: nothing
//! here is an interface. See docs/architecture.md for the map.

#[macro_use]
mod error;

mod age;
mod bench;
mod cli;
mod compare;
mod console;
mod data_dir;
mod distinct;
mod exec;
mod filesystems;
mod filler;
mod frag;
#[doc(hidden)]
pub mod harness;
mod image;
mod interrupt;
mod latency;
mod mounts;
mod outfile;
mod plan;
mod profile;
mod report;
mod result;
mod simulate;
mod space;
mod stats;
mod study;
#[allow(unsafe_code)]
mod sys;
mod target;
mod text;
mod tools;
mod trace;
mod units;
mod walk;

#[doc(hidden)]
pub use cli::{command, main};
